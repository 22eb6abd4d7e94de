// A process to attach to. It prints "ready" and the id of an idle thread. At SIGUSR1 it starts a
// thread and a child that each wait, prints "done" and waits for ever.
static volatile pid_t idle_thread;

FRAME static void *old_thread(void *unused) {
    idle_thread = gettid();
    for (;;) pause();
    return unused;
}

FRAME static void *new_thread(void *unused) {
    nap(200000);
    say(__func__);
    return unused;
}

FRAME static void new_child(void) {
    nap(200000);
    say(__func__);
    exit(0);
}

int main(void) {
    pthread_t thread;
    sigset_t signals = {};
    alarm(120);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    pthread_create(&thread, NULL, old_thread, NULL);
    while (!idle_thread) usleep(1000);
    dprintf(STDOUT_FILENO, "ready %d\n", idle_thread);
    sigwaitinfo(&signals, NULL);

    if (fork() == 0) new_child();
    pthread_create(&thread, NULL, new_thread, NULL);
    pthread_join(thread, NULL);
    wait(NULL);
    dprintf(STDOUT_FILENO, "done\n");
    for (;;) pause();
}
