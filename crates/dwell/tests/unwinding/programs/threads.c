// For musl, whose own functions have neither tables nor frame pointers.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

static sem_t ready;

FRAME int compare(const void *one, const void *other) {
    work();
    return 0;
}

FRAME void *sorter(void *unused) {
    int pair[2] = {1, 2};
    qsort(pair, 2, sizeof *pair, compare);
    sem_post(&ready);
    return 0;
}

int main(void) {
    pthread_t thread;
    sem_init(&ready, 0, 0);
    pthread_create(&thread, 0, sorter, 0);
    sem_wait(&ready);
    work();
    return pthread_join(thread, 0);
}
