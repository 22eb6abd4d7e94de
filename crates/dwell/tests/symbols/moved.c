// Replaces a page of its own code, and then waits and runs there: main, run, serve, nap and spin.
// usage: moved HOW [LIBRARY]. With a library, which is this file too, it is that one's page.
// It goes on until the file `stop` exists.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef PAGE
#define PAGE 4096
#endif
#define QUOTE(text) #text
#define TEXT_OF(macro) QUOTE(macro)
#define MOVED __attribute__((section("moved"), noinline))

MOVED __attribute__((aligned(PAGE))) static void nap(void) {
    usleep(10000);
    asm volatile("");
}

MOVED static void spin(void) {
    for (volatile int count = 0; count < 2000000; count++);
}

MOVED static void serve(void) {
    for (int round = 0; round < 20 || access("stop", F_OK); round++) {
        nap();
        spin();
    }
}

// Keeps other code off the page.
asm(".section moved, \"ax\"\n.subsection 1\n.balign " TEXT_OF(PAGE) "\n.text");

static void *map(void *place, int protection, int flags, int descriptor) {
    void *page = mmap(place, PAGE, protection, flags | (place ? MAP_FIXED : 0) | (descriptor < 0 ? MAP_ANONYMOUS : 0), descriptor, 0);
    if (page == MAP_FAILED) abort();
    return page;
}

static void move(const char *how, void *page) {
    void *copy = memcpy(map(0, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1), page, PAGE);
    int huge = PAGE > 4096;
    if (!strcmp(how, "over")) {
        mprotect(memcpy(map(page, PROT_READ | PROT_WRITE, MAP_PRIVATE | huge * MAP_HUGETLB, -1), copy, PAGE), PAGE, PROT_READ | PROT_EXEC);
    } else if (!strcmp(how, "remap")) {
        mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
        if (mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page) != page) abort();
    } else {
        // As libhugetlbfs does it.
        int file = huge ? open("huge/text", O_RDWR | O_CREAT, 0600) : memfd_create("text", 0);
        unlink("huge/text");
        if (ftruncate(file, PAGE)) abort();
        memcpy(map(0, PROT_READ | PROT_WRITE, MAP_SHARED, file), copy, PAGE);
        map(page, PROT_READ | PROT_EXEC, MAP_SHARED, file);
    }
}

__attribute__((noinline)) void *run(const char *how) {
    void *page = (void *)((long)nap & -PAGE);
    if (!how) return page;
    move(how, page);
    puts("moved");
    fflush(stdout);
    serve();
    return page;
}

// Generates other code where the library's was.
static void generate(void *library, void *page) {
    // mov $0x20000000, %ecx; dec %ecx; jnz back; ret
    static const char code[] = "\xb9\0\0\0\x20\xff\xc9\x75\xfc\xc3";
    dlclose(library);
    memcpy(map(page, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1), code, sizeof code);
    mprotect(page, PAGE, PROT_READ | PROT_EXEC);
    ((void (*)(void))page)();
}

int main(int count, char **arguments) {
    void *library = count > 2 ? dlopen(arguments[2], RTLD_NOW) : 0;
    void *(*chosen)(const char *) = library ? dlsym(library, "run") : run;
    if (strcmp(arguments[1], "generate"))
        chosen(arguments[1]);
    else
        generate(library, chosen(0));
    return 0;
}
