// Generates a function that keeps no frame pointer. With an argument, it describes it in a jitdump.
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

// sub $40, %rsp; call *%rdi; add $40, %rsp; ret
static const char code[11] = "\x48\x83\xec\x28\xff\xd7\x48\x83\xc4\x28\xc3";

// A CIE, and an FDE of the 11 bytes that lie 16 before this table.
static const char eh_frame[48] = "\x14\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0"
                                 "\x14\0\0\0\x1c\0\0\0\xd0\xff\xff\xff\x0b\0\0\0\0\x44\x0e\x30\x46\x0e\x08";

static void add_record(FILE *dump, uint32_t kind, uint64_t *words, int count, const char *rest, int length) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t header[] = {kind | (16ULL + count * 8 + length) << 32, now.tv_sec * 1000000000ULL + now.tv_nsec};
    fwrite(header, 8, 2, dump);
    fwrite(words, 8, count, dump);
    fwrite(rest, 1, length, dump);
}

static void describe(uint64_t start) {
    char name[64], load[10 + sizeof code] = "generated";
    sprintf(name, "jit-%d.dump", getpid());
    FILE *dump = fopen(name, "w+");
    fwrite((uint32_t[10]){0x4a695444, 1, 40, 62, 0, getpid()}, 4, 10, dump);
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    // Line 7, then line 8 from the call on, in the same file.
    struct __attribute__((packed)) {
        uint64_t first, first_line;
        char file[9];
        uint64_t second, second_line;
        char same_file[2];
    } lines = {start, 7, "/app.foo", start + 4, 8, "\xff"};
    add_record(dump, 2, (uint64_t[]){start, 2}, 2, (char *)&lines, sizeof lines);
    add_record(dump, 4, (uint64_t[]){sizeof eh_frame, 0, 0}, 3, eh_frame, sizeof eh_frame);
    memcpy(load + 10, code, sizeof code);
    add_record(dump, 0, (uint64_t[]){getpid() * 0x100000001, start, start, sizeof code, 1}, 5, load, sizeof load);
    fflush(dump);
}

FRAME void caller(void (*generated)(void (*)(void))) {
    generated(work);
    NO_TAIL_CALL;
}

int main(int count, char **words) {
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (count > 1) describe((uint64_t)page);
    caller(memcpy(page, code, sizeof code));
    return 0;
}
