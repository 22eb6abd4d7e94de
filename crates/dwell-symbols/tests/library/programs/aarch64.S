// Never run: tests unwind made-up stacks through its tables.
	.macro function name
	.globl \name
	.hidden \name
	.type \name, %function
\name:
	.endm
	.macro label name
	.hidden \name
\name:
	.endm

	function start
	.cfi_startproc
	.cfi_undefined x30
	bl signing
	label after_signing
	brk #0
	.cfi_endproc
	.size start, . - start

	// Signs its return address, and keeps its frame record at the bottom of a 48-byte frame.
	function signing
	.cfi_startproc
	hint #25
	.cfi_negate_ra_state
	stp x29, x30, [sp, #-48]!
	.cfi_def_cfa_offset 48
	.cfi_offset x29, -48
	.cfi_offset x30, -40
	mov x29, sp
	bl leaf
	label after_leaf
	bl imported
	.cfi_endproc
	.size signing, . - signing

	function leaf
	.cfi_startproc
	nop
	ret
	.cfi_endproc
	.size leaf, . - leaf

	// Like the vDSO's, it has no tables.
	nop
	function sigreturn
	mov x8, #139
	svc #0
	.size sigreturn, . - sigreturn
