// Wakes its child through a system call in assembly that has no table.
#include <sys/wait.h>

void raw_write(int file, const char *bytes, long length);
__asm__(".text\n.type raw_write, @function\nraw_write: mov $1, %eax\n syscall\n ret\n.size raw_write, . - raw_write");

FRAME void wake(int file) {
    raw_write(file, "", 1);
    NO_TAIL_CALL;
}

int main(void) {
    int ends[2];
    char byte;
    if (pipe(ends)) return 1;
    if (!fork()) {
        close(ends[1]);
        while (read(ends[0], &byte, 1) == 1) {}
        return 0;
    }
    for (int turn = 0; turn < 8; turn++) nap(), wake(ends[1]);
    close(ends[1]);
    return wait(0) < 0;
}
