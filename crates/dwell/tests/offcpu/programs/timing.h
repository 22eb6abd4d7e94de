// Lets a test program measure its own waits, and print them as waits.c does.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
// After a call, this keeps the caller's frame on the stack.
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static __thread int64_t waited;

static inline int64_t now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static inline int64_t off_clock(void) { return now(CLOCK_MONOTONIC) - now(CLOCK_THREAD_CPUTIME_ID); }

FRAME void nap(int microseconds) {
    int64_t start = off_clock();
    usleep(microseconds);
    waited += off_clock() - start;
}

// Prints the time that this thread has waited since it last printed.
static inline void say(const char *function) {
    dprintf(STDOUT_FILENO, "%s off %lld\n", function, (long long)waited);
    waited = 0;
}

static inline int wait_for_children(void) {
    int status, failed = 0;
    while (wait(&status) > 0) failed |= status;
    return failed != 0;
}
