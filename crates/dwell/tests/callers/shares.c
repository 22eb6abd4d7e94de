// shares MILLISECONDS: spends that much CPU time in each of seven parts. Four are under
// heavy, two under middling and one under light, and all end in the same function.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

FRAME static void work(long milliseconds) {
    clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
    volatile uint64_t x = 1;
    while (clock() < end)
        for (int i = 0; i < 500000; i++) x = x * 31 + i;
}

FRAME static void light(long part) { work(part); }
FRAME static void middling(long part) { work(2 * part); }
FRAME static void inner(long part) { work(4 * part); }
FRAME static void heavy(long part) { inner(part); }

int main(int argc, char **argv) {
    long part = atol(argv[argc - 1]);
    heavy(part);
    middling(part);
    light(part);
    return 0;
}
