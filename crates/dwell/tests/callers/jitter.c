// Runs generated code for ever, and names it in a jitdump at once. Node.js would hold the last
// records of its own back until it exits.
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern char __start_model[], __stop_model[];

__attribute__((section("model"), used, no_stack_protector)) static void loop(void) {
    for (volatile int i = 0; i < 1000000; i++) {}
}

int main(void) {
    static const char name[] = "generated_loop";
    uint64_t size = __stop_model - __start_model, pid = getpid();
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    memcpy(code, __start_model, size);
    __builtin___clear_cache(code, code + size);

    char path[64];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w+");
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, pid};
    uint64_t load[7] = {(sizeof load + sizeof name + size) << 32, now.tv_sec * 1000000000ULL + now.tv_nsec,
                        pid | pid << 32, (uintptr_t)code, (uintptr_t)code, size};
    fwrite(header, sizeof header, 1, dump);
    fwrite(load, sizeof load, 1, dump);
    fwrite(name, sizeof name, 1, dump);
    fwrite(code, size, 1, dump);
    fflush(dump);
    mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);

    dprintf(STDOUT_FILENO, "running\n");
    for (;;) ((void (*)(void))code)();
}
