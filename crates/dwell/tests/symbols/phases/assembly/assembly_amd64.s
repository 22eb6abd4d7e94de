#include "textflag.h"

TEXT ·Bare(SB), NOSPLIT, $0-0
	MOVQ $100000, CX
again:
	DECQ CX
	JNZ  again
	RET

// As the hashes of the standard library do.
TEXT ·ClobbersFramePointer(SB), NOSPLIT, $200-0
	MOVQ $100000, BP
again:
	DECQ BP
	JNZ  again
	RET
