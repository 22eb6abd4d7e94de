// churn SECONDS: what makes a recorder's tables grow, for that long. Some thirty times a second it
// starts a child that generates and names code, and then execs a new and different copy of this
// program, from its main thread or from another. The copies go into the working directory.
//
//     cc -O2 -g -pthread churn.c -o churn
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern char __start_jitted[], __stop_jitted[];
static char copy[64];

__attribute__((section("jitted"), used, no_stack_protector)) static void model(void) {
    for (volatile int i = 0; i < 200000; i++) {}
}

static void run_generated_code(void) {
    size_t size = __stop_jitted - __start_jitted;
    char path[64], *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, __start_jitted, size);
    __builtin___clear_cache(code, code + size);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int i = 0; i < 200; i++) fprintf(map, "%lx %zx generated_%d\n", (unsigned long)code + i * size, size, i);
    if (fclose(map) || mprotect(code, size, PROT_READ | PROT_EXEC)) exit(1);
    ((void (*)(void))code)();
    usleep(15000);
    unlink(path);
}

// A loader ignores what follows a program, but the bytes are another binary's.
static void make_copy(long number) {
    snprintf(copy, sizeof copy, "./churn-%d-%ld", getpid(), number);
    int from = open("/proc/self/exe", O_RDONLY), to = open(copy, O_WRONLY | O_CREAT | O_EXCL, 0755);
    if (sendfile(to, from, NULL, 1 << 30) <= 0 || dprintf(to, "%s", copy) <= 0) exit(1);
    close(from);
    close(to);
}

static void *exec_copy(void *unused) {
    execl(copy, copy, NULL);
    exit(1);
}

int main(int argc, char **argv) {
    if (argc < 2) return usleep(15000);
    time_t end = time(NULL) + atoi(argv[1]);
    for (long number = 0; time(NULL) < end; number++) {
        make_copy(number);
        if (!fork()) {
            pthread_t thread;
            run_generated_code();
            if (number % 2) exec_copy(NULL);
            pthread_create(&thread, NULL, exec_copy, NULL);
            pause();
        }
        int status;
        if (wait(&status) < 0 || status || unlink(copy)) return 1;
    }
}
