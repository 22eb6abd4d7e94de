// crowd THREADS: parks that many threads, while others come and go, and prints "ready".
// At SIGUSR1 every thread then alive calls getppid once, and so do a new thread and a new child.
// It prints how many calls that made, and exits.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static pthread_attr_t small;
static atomic_int alive, calls, stopping;

static void start(void *(*run)(void *)) {
    pthread_t thread;
    alive++;
    if (pthread_create(&thread, &small, run, NULL)) exit(1);
}

__attribute__((noinline, noclone)) static void *answer(void *unused) {
    getppid();
    calls++;
    alive--;
    return unused;
}

static void *parked(void *unused) {
    pthread_rwlock_rdlock(&gate);
    return answer(unused);
}

// Lives half a second, unless the signal comes first.
static void *visitor(void *unused) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += until.tv_nsec >= 500000000;
    until.tv_nsec = (until.tv_nsec + 500000000) % 1000000000;
    if (pthread_rwlock_timedrdlock(&gate, &until) == 0) return answer(unused);
    alive--;
    return unused;
}

static void *host(void *unused) {
    for (; !stopping; usleep(1000)) start(visitor);
    return answer(unused);
}

int main(int argc, char **argv) {
    sigset_t go;
    int received;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
    pthread_rwlock_wrlock(&gate);
    // One host is among the first threads that a recorder meets, and one among the last.
    start(host);
    for (int i = atoi(argv[argc - 1]); i > 0; i--) start(parked);
    start(host);
    dprintf(STDOUT_FILENO, "ready\n");

    sigwait(&go, &received);
    stopping = 1;
    pthread_rwlock_unlock(&gate);
    start(answer);
    while (alive) usleep(1000);
    if (fork() == 0) _exit(getppid() == 0);
    wait(NULL);
    getppid();
    dprintf(STDOUT_FILENO, "calls %d\n", calls + 2);
    return 0;
}
