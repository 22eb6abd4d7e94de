// steer WORD...: sends each word to the FIFO `ctl`, and reads its acknowledgement from `ack`. The
// words below are done instead: `before`, `wanted` and `after` sleep for 400 ms in a function of
// that name, `inlined` does so in an inlined one, and `spin` and `unwanted_spin` run for 100 ms.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STEP __attribute__((noinline, noclone, no_icf))
#define KEEP_FRAME asm volatile("")
#define SPIN for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;)

STEP static void before(void) { usleep(400000); KEEP_FRAME; }
STEP static void wanted(void) { usleep(400000); KEEP_FRAME; }
STEP static void after(void) { usleep(400000); KEEP_FRAME; }
STEP static void spin(void) { SPIN; }
STEP static void unwanted_spin(void) { SPIN; }
static inline __attribute__((always_inline)) void inlined(void) { usleep(400000); }

int main(int argc, char **argv) {
    int commands = open("ctl", O_RDWR), acks = open("ack", O_RDWR);
    for (char **word = argv + 1; *word; word++) {
        char ack[5];
        if (!strcmp(*word, "before")) before();
        else if (!strcmp(*word, "wanted")) wanted();
        else if (!strcmp(*word, "after")) after();
        else if (!strcmp(*word, "inlined")) inlined();
        else if (!strcmp(*word, "spin")) spin();
        else if (!strcmp(*word, "unwanted_spin")) unwanted_spin();
        else if (dprintf(commands, "%s\n", *word) < 0 || read(acks, ack, 5) != 5 || memcmp(ack, "ack\n", 5))
            return 9;
    }
}
