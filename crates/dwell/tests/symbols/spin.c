// Spins for a fifth of a CPU second in `step`, which is inlined into `spin`.
// Tests depend on the line numbers.
#include <time.h>

static inline __attribute__((always_inline)) void step(void)
{
	for (volatile int count = 0; count < 100000; count++) {}
}

__attribute__((noinline)) void spin(void)
{
	while (clock() < CLOCKS_PER_SEC / 5) step();
}

int main(void)
{
	spin();
	return 0;
}
