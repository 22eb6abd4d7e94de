// A thread that sleeps 100 times for 5 ms, and then has to queue for a CPU behind three others.
// It prints the time for which the kernel says that it queued, and the rest of its time off the CPU.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static void *hog(void *unused) {
    for (;;) continue;
    return unused;
}

static long queued(int schedstat) {
    char text[100] = {};
    long ran, waited;
    if (pread(schedstat, text, 99, 0) <= 0 || sscanf(text, "%ld %ld", &ran, &waited) != 2) exit(1);
    return waited;
}

struct clocks {
    int64_t queued, off;
};

// Both at one instant: a single preemption between them would count as hundreds of milliseconds.
static struct clocks read_clocks(int schedstat) {
    struct clocks clocks;
    do {
        clocks.queued = queued(schedstat);
        clocks.off = off_clock();
    } while (clocks.queued != queued(schedstat));
    return clocks;
}

int main(void) {
    pthread_t thread;
    int file = open("/proc/thread-self/schedstat", O_RDONLY);
    for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, hog, NULL);
    // A batch thread does not preempt others when it wakes.
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    // Nor is a humble one picked at the very tick that woke it, which would leave it no queue.
    setpriority(PRIO_PROCESS, 0, 10);
    prctl(PR_SET_NAME, "sleeper");
    struct clocks before = read_clocks(file);
    for (int i = 0; i < 100; i++) nap(5000);
    struct clocks after = read_clocks(file);
    prctl(PR_SET_NAME, "starved");
    waited = after.off - before.off - (after.queued - before.queued);
    say("asleep");
    waited = after.queued - before.queued;
    say("queued");
}
