// Runs as many instructions as its argument says, beside those that start and end a program.
#include <stdlib.h>

int main(int count, char **arguments) {
    long turns = atol(arguments[count - 1]) / 2;
    __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(turns) : : "cc");
    return 0;
}
