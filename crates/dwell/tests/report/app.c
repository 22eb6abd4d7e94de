/* Code for made-up samples to point into. It never runs. */
#define BODY __asm__ volatile(".rept 32\n nop\n .endr")
#define FUNCTION(name) void name(void) { BODY; }

static inline __attribute__((always_inline)) void checksum(void) { BODY; }
void store(void) { checksum(); }

FUNCTION(start)
FUNCTION(serve)
FUNCTION(parse)
FUNCTION(descend)
FUNCTION(fetch)
FUNCTION(idle)
