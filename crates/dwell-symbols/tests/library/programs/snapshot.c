// Prints its own registers, maps and stack from the end of a known chain of calls.
// usage: snapshot plain|realigned|by-register|signal|bare-signal|vdso|jit
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline, noclone))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

static char *stack_top;
static char stack[1 << 16], maps[1 << 16];

FUNCTION void snapshot(void)
{
	static ucontext_t context;
	getcontext(&context);
	greg_t *registers = context.uc_mcontext.gregs;
	size_t size = stack_top - (char *)registers[REG_RSP];
	memcpy(stack, (char *)registers[REG_RSP], size);

	int file = open("/proc/self/maps", O_RDONLY);
	for (ssize_t got, at = 0; (got = read(file, maps + at, sizeof maps - 1 - at)) > 0;)
		at += got;
	printf("%llx %llx %llx %llx\n", registers[REG_RBX], registers[REG_RBP], registers[REG_RSP],
	       registers[REG_RIP]);
	for (size_t at = 0; at < size; at++)
		printf("%02hhx", stack[at]);
	printf("\n%s", maps);
	fflush(stdout);
	_exit(0);
}

// Only an expression can find this frame: it is realigned, of variable size, and has stack arguments.
FUNCTION void realigned(int size, long a, long b, long c, long d, long e, long f)
{
	_Alignas(64) char aligned[64];
	__asm__ volatile("" ::"r"(aligned), "r"(alloca(size)), "r"(a + b + c + d + e + f));
	snapshot();
	NO_TAIL_CALL;
}

FUNCTION void handler(int signal)
{
	snapshot();
	NO_TAIL_CALL;
}

// Faults at its first byte, so that looking it up at one byte less would name another function.
FUNCTION void trap(void)
{
	__asm__ volatile("ud2");
}

// A signal return without tables, as musl's is.
void bare_return(void);
__asm__(".text\n nop\n .type bare_return, @function\n"
	"bare_return: movq $15, %rax\n syscall\n .size bare_return, . - bare_return");

// Keeps its frame's address in %rbx, as the dynamic linker's resolver does.
void by_register(void);
__asm__(".text\n .type by_register, @function\n by_register: .cfi_startproc\n"
	"push %rbx\n .cfi_def_cfa_offset 16\n .cfi_offset %rbx, -16\n"
	"mov %rsp, %rbx\n .cfi_def_cfa_register %rbx\n and $-64, %rsp\n call snapshot@plt\n"
	".cfi_endproc\n .size by_register, . - by_register");

FUNCTION void through_jit(void)
{
	// push %rbp; mov %rsp, %rbp; sub $32, %rsp; call *%rdi; leave; ret
	static const char code[] = "\x55\x48\x89\xe5\x48\x83\xec\x20\xff\xd7\xc9\xc3";
	void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
	((void (*)(void (*)(void)))memcpy(page, code, sizeof code))(snapshot);
	NO_TAIL_CALL;
}

FUNCTION void choose(const char *mode, int count)
{
	struct { void *handler; long flags; void *restorer; long mask; } bare = {
		handler, 0x04000000 /* SA_RESTORER */, bare_return
	};
	signal(SIGILL, handler);
	signal(SIGSEGV, handler);
	if (!strcmp(mode, "bare-signal"))
		syscall(SYS_rt_sigaction, SIGILL, &bare, 0, sizeof bare.mask);
	if (strstr(mode, "signal"))
		trap();
	if (!strcmp(mode, "realigned"))
		realigned(count * 100, count, count, count, count, count, count);
	if (!strcmp(mode, "by-register"))
		by_register();
	if (!strcmp(mode, "vdso"))
		time((time_t *)8);
	if (!strcmp(mode, "jit"))
		through_jit();
	snapshot();
	NO_TAIL_CALL;
}

int main(int count, char **words)
{
	stack_top = (char *)words;
	choose(words[1], count);
	return 1;
}
