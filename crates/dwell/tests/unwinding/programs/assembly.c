// Assembly as people write it. usage: assembly CASE...
#include <string.h>
#include <ucontext.h>

#define FUNCTION(name, code) \
    void name(long);         \
    __asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" code "\n.size " #name ", . - " #name);
#define LOOP "1: imul %rsi, %rsi\n dec %rdi\n jnz 1b\n"

FUNCTION(leaf, LOOP "ret")

FUNCTION(calls_back, "push %rbp\n push %rbx\n sub $40, %rsp\n mov $1, %ebp\n call work\n add $40, %rsp\n pop %rbx\n pop %rbp\n ret")

// As in x264 and FFmpeg: the stack is aligned, and the old pointer kept on it.
FUNCTION(realigned, "push %rbp\n mov %rsp, %rax\n and $-64, %rsp\n sub $128, %rsp\n mov %rax, 120(%rsp)\n xor %ebp, %ebp\n"
                    "xor %eax, %eax\n" LOOP "call nap\n mov 120(%rsp), %rsp\n pop %rbp\n ret")

// As in OpenSSL: the table finds the frame by a pointer below the stack pointer. That is at the start
// of a page, so the red zone lies in another.
FUNCTION(red_zone, ".cfi_startproc\n mov %rsp, %rax\n .cfi_def_cfa %rax, 8\n sub $64, %rsp\n and $-4096, %rsp\n"
                   "mov %rax, 16(%rsp)\n mov %rax, -8(%rsp)\n .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\n"
                   "xor %eax, %eax\n" LOOP "mov 16(%rsp), %rsp\n .cfi_def_cfa %rsp, 8\n ret\n .cfi_endproc")

FUNCTION(saves_below, ".cfi_startproc\n mov %rbp, -8(%rsp)\n .cfi_offset %rbp, -16\n mov $1, %ebp\n" LOOP
                      "mov -8(%rsp), %rbp\n .cfi_restore %rbp\n ret\n .cfi_endproc")

// Its table forgets the push, which is of an address in code.
FUNCTION(wrong_table, ".cfi_startproc\n lea spin+1(%rip), %rax\n push %rax\n" LOOP "pop %rax\n ret\n .cfi_endproc")

// Nothing shows where its frame is, and the frame pointer is its caller's.
FUNCTION(opaque, "mov $64, %eax\n sub %rax, %rsp\n" LOOP "add %rax, %rsp\n ret")

// Enters `work` as if from the middle of `spin`, where no call is.
FUNCTION(forges, "push %rbx\n lea spin+1(%rip), %rax\n push %rax\n jmp forged")
FRAME void forged(void) {
    work();
    _exit(0);
}

FRAME void in_fiber(void) {
    work();
    NO_TAIL_CALL;
}

FRAME void fiber(long unused) {
    static char stack[1 << 16];
    static ucontext_t own, other;
    getcontext(&other);
    other.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    other.uc_link = &own;
    makecontext(&other, in_fiber, 0);
    swapcontext(&own, &other);
}

FRAME void caller(void (*function)(long)) {
    function(TURNS);
    NO_TAIL_CALL;
}

int main(int count, char **words) {
#define CASE(name) \
    if (!strcmp(words[index], #name)) caller(name);
    for (int index = 1; index < count; index++) {
        CASE(leaf) CASE(calls_back) CASE(realigned) CASE(red_zone) CASE(saves_below)
        CASE(wrong_table) CASE(opaque) CASE(forges) CASE(fiber)
    }
}
