// Known counts. Each round calls getppid 100 times in the main thread, 200 times in a new thread
// and 300 times in a child, writes `watched` 50 times, and takes CPU time, faults and switches.
//
//     counted         one round
//     counted FIFO    prints the address of `watched`, then does a round for each byte but "q";
//                     "L" asks for a long one
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGES 1000

volatile long watched;

static void *call(void *times) {
    for (long i = 0; i < (long)times; i++) syscall(SYS_getppid);
    return NULL;
}

static long cpu_milliseconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static void one_round(long milliseconds) {
    pthread_t thread;
    call((void *)100);
    pthread_create(&thread, NULL, call, (void *)200);
    pthread_join(thread, NULL);
    if (fork() == 0) _exit(call((void *)300) != NULL);
    wait(NULL);
    for (int i = 0; i < 50; i++) watched = i;

    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory =
        mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, PAGES * page, MADV_NOHUGEPAGE);
    for (int i = 0; i < PAGES; i++) memory[i * page] = 1;
    for (int i = 0; i < 100; i++) usleep(500);
    for (long start = cpu_milliseconds(); cpu_milliseconds() - start < milliseconds;)
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(int count, char **arguments) {
    if (count < 2) return one_round(150), 0;
    // Open for writing too, so that writers may come and go.
    int orders = open(arguments[1], O_RDWR), rounds = 0;
    dprintf(STDOUT_FILENO, "ready %p\n", (void *)&watched);
    for (char order; read(orders, &order, 1) == 1 && order != 'q';) {
        one_round(order == 'L' ? 1000 : 150);
        dprintf(STDOUT_FILENO, "round %d\n", ++rounds);
    }
    return 0;
}
