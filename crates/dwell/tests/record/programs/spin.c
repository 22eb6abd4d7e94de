// spin MILLISECONDS [CALLS]: uses that much CPU time in the function SPIN and prints what it took,
// then calls getppid so many times, for a tracepoint to count.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifndef SPIN
#define SPIN spin
#endif

static int64_t cpu_time(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

__attribute__((noinline, noclone)) static void SPIN(int64_t duration) {
    int64_t start = cpu_time();
    volatile uint64_t x = 1;
    while (cpu_time() - start < duration)
        for (int i = 0; i < 100000; i++) x = x * 31 + i;
    dprintf(STDOUT_FILENO, "%s on %lld\n", __func__, (long long)(cpu_time() - start));
}

// DEPTH frames of 512 bytes lie between main and the work.
__attribute__((noinline, noclone)) static int descend(int depth, int64_t duration) {
    volatile char frame[512];
    frame[depth] = 0;
    if (depth == 0) SPIN(duration); else descend(depth - 1, duration);
    return frame[depth];
}

// For a breakpoint to watch.
volatile long calls;

int main(int argc, char **argv) {
    const char *depth = getenv("DEPTH");
    // Something to find in a copy of the stack.
    char note[64];
    snprintf(note, sizeof note, "%s", getenv("SECRET") ?: "");
    __asm__ volatile("" : : "r"(note) : "memory");
    descend(depth ? atoi(depth) : 0, atoll(argv[1]) * 1000000);
    for (long left = argc > 2 ? atol(argv[2]) : 0; left > 0; left--) {
        getppid();
        calls = left;
    }
    return 0;
}
