#include "textflag.h"

TEXT ·Bare(SB), NOSPLIT, $0-0
	MOVD $100000, R0
again:
	SUBS $1, R0
	BNE  again
	RET

TEXT ·ClobbersFramePointer(SB), NOSPLIT, $200-0
	MOVD $100000, R29
again:
	SUBS $1, R29
	BNE  again
	SUB  $8, RSP, R29
	RET
