// +build cgo

#include <unistd.h>

#include "_cgo_export.h"

#ifndef STORAGE
#define STORAGE __thread
#endif

// As __thread, it moves Go's own thread-local variable away from its usual place.
STORAGE volatile long turns[4];

__attribute__((noinline)) void c_hot(void) {
    for (turns[1] = 0; turns[1] < 200000; turns[1]++);
}

void c_spins(void) {
    c_hot();
    turns[2]++;
}

void c_calls_back(void) {
    calledBack();
    c_hot();
    turns[2]++;
}

void c_naps(void) {
    usleep(20000);
    turns[2]++;
}
