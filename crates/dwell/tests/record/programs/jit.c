// jit NAME: runs code in anonymous memory for a fifth of a second of CPU time, and names it in
// /tmp/perf-PID.map unless NAME is "-". It removes the map at its exit if CLEAN is set.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern char __start_jitted[], __stop_jitted[];

__attribute__((section("jitted"), used, no_stack_protector)) static void model(void) {
    for (volatile int i = 0; i < 1000000; i++) {}
}

int main(int argc, char **argv) {
    size_t size = __stop_jitted - __start_jitted;
    char path[64];
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, __start_jitted, size);
    __builtin___clear_cache(code, code + size);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    if (strcmp(argv[argc - 1], "-")) {
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx %zx %s\n", (uintptr_t)code, size, argv[argc - 1]);
        fclose(map);
    }
    if (mprotect(code, size, PROT_READ | PROT_EXEC)) return 1;
    while (clock() < CLOCKS_PER_SEC / 5) ((void (*)(void))code)();
    if (getenv("CLEAN")) unlink(path);
    printf("pid %d\n", getpid());
    return 0;
}
