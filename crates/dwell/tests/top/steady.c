#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define PHASE __attribute__((noinline, noclone))

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t started;
static volatile sig_atomic_t must_release;

static void release(int signal) { must_release = signal; }

static void begin(const char *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&started);
}

PHASE static void *spin(void *unused) {
    sigset_t own;
    sigemptyset(&own);
    sigaddset(&own, SIGUSR2);
    pthread_sigmask(SIG_UNBLOCK, &own, NULL);
    pthread_mutex_lock(&ledger);
    begin("spinner");
    while (!must_release) {}
    pthread_mutex_unlock(&ledger);
    for (;;) {}
    return unused;
}

PHASE static void *nap(void *unused) {
    for (begin("napper");;) usleep(50000);
    return unused;
}

PHASE static void *rest(void *unused) {
    for (begin("spare");;) pause();
    return unused;
}

PHASE static void settle(void) {
    pthread_mutex_lock(&ledger);
    dprintf(STDOUT_FILENO, "settled\n");
}

int main(void) {
    void *(*bodies[])(void *) = {spin, nap, rest, rest, rest};
    sigset_t signals;
    int received;
    pthread_t thread;
    alarm(200);
    signal(SIGUSR2, release);
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_barrier_init(&started, NULL, 6);
    for (int at = 0; at < 5; at++) pthread_create(&thread, NULL, bodies[at], NULL);
    pthread_barrier_wait(&started);
    dprintf(STDERR_FILENO, "ready\n");
    sigdelset(&signals, SIGUSR2);
    sigwait(&signals, &received);
    settle();
    for (;;) pause();
}
