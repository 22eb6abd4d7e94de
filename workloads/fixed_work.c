// A fixed amount of work on each of some threads, twenty frames deep. It prints how long
// that took, so that a profiler's overhead shows.
//
//     fixed_work THREADS MILLIONS_OF_STEPS
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MOST_THREADS 64

static long steps;

__attribute__((noinline, noclone)) static uint64_t work(int depth) {
    volatile uint64_t result = 1;
    if (depth > 0) return work(depth - 1) + result;
    uint64_t x = result;
    for (long i = 0; i < steps; i++) x = x * 6364136223846793005u + i;
    return result = x;
}

static void *worker(void *unused) {
    work(20);
    return unused;
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int count = argc == 3 ? atoi(argv[1]) : 0;
    if (count < 1 || count > MOST_THREADS) return 2;
    steps = atol(argv[2]) * 1000000;
    pthread_t threads[MOST_THREADS];
    double start = now();
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, worker, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("Total time: %.6f\n", now() - start);
}
