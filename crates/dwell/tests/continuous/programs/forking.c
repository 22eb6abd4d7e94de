// forking ROUNDS: in each round it enables the recording, calls getppid once, disables it and calls
// getppid ten times. It forks as each command is on its way, as a shell does that pipes the answer.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int commands, acks;

static void ask(const char *word) {
    char ack[5];
    dprintf(commands, "%s\n", word);
    if (!fork()) _exit(read(acks, ack, 5) != 5);
    int status;
    if (wait(&status) < 0 || status) exit(9);
}

int main(int argc, char **argv) {
    commands = open("ctl", O_RDWR), acks = open("ack", O_RDWR);
    for (int round = atoi(argv[1]); round > 0; round--) {
        ask("enable");
        getppid();
        ask("disable");
        for (int call = 0; call < 10; call++) getppid();
    }
}
