// The label `probe` lies in innermost, inlined into middle, inlined into outer.
// Tests depend on the line numbers.
#include <stdio.h>
#include <string.h>

static inline __attribute__((always_inline)) void innermost(void)
{
	__asm__ volatile(".hidden probe\nprobe: nop");
}

static inline __attribute__((always_inline)) void middle(void)
{
	innermost();
}

static __attribute__((noinline)) void outer(void)
{
	middle();
}

int main(int count, char **words)
{
	outer();
	fflush(stdout);
	return puts(words[0]) + strlen(words[count - 1]);
}
