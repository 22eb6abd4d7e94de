// Short functions of every shape, so that samples fall on each instruction of their prologues and
// epilogues. Each has one caller.
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

#define FRAME __attribute__((noipa))

static volatile long sum;

FRAME static void leaf(void) { sum++; }

FRAME static void leaf_with_locals(void) {
    volatile long local[4] = {sum};
    sum = local[0];
}

// Makes its frame on one of its paths alone.
FRAME static void shrink_wrapped(long turn) {
    if (turn & 1) return;
    leaf();
    sum++;
}

FRAME static void large(long turn) {
    volatile char buffer[3000];
    buffer[0] = 0;
    shrink_wrapped(turn);
    leaf_with_locals();
    sum += buffer[0];
}

FRAME static void reads_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    sum += now.tv_nsec;
}

FRAME static void handler(int number) {
    for (int i = 0; i < 20000; i++) sum += number;
}

FRAME static void outer(long turn) {
    large(turn);
    if (turn % 64 == 0) reads_clock();
    sum++;
}

int main(int count, char **arguments) {
    if (count > 2) {
        signal(SIGALRM, handler);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 5003}, {0, 5003}}, NULL);
    }
    for (long turn = atol(arguments[1]); turn > 0; turn--) outer(turn);
    return 0;
}
