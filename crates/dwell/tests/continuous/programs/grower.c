// Runs for 1.2 s in its own code and in generated code, of which it makes and names more all the
// time. It removes its own file early, and its map of names at the end.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern char __start_jitted[], __stop_jitted[];

__attribute__((section("jitted"), used, no_stack_protector)) static void model(void) {
    for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noinline)) static void in_binary(void) {
    for (volatile int i = 0; i < 100001; i++) {}
}

int main(int argc, char **argv) {
    size_t size = __stop_jitted - __start_jitted;
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    // So many that later names hardly make the map grow.
    for (int i = 0; i < 1000; i++) fprintf(map, "%x 1 unused\n", 4096 + i);
    for (int round = 1; round <= 24; round++) {
        char *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, __start_jitted, size);
        __builtin___clear_cache(code, code + size);
        fprintf(map, "%lx %zx generated_%d\n", (unsigned long)code, size, round);
        if (fflush(map) || mprotect(code, size, PROT_READ | PROT_EXEC)) return 1;
        while (clock() < round * CLOCKS_PER_SEC / 20) ((void (*)(void))code)(), in_binary();
        if (round == 4) unlink(argv[0]);
    }
    return unlink(path);
}
