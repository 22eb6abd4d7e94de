// Each case runs and waits at the end of a known chain of calls.
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
#define TURNS 20000000

FRAME void spin(void) {
    for (volatile long turn = 0; turn < TURNS / 2; turn++) {}
}

// The first wait needs a copy and the later ones do not, so both ways are tried.
FRAME void nap(void) {
    for (int turn = 0; turn < 4; turn++) usleep(8000);
    NO_TAIL_CALL;
}

FRAME void work(void) {
    nap();
    spin();
    NO_TAIL_CALL;
}
