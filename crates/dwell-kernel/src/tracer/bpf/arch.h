// What differs between architectures.
#pragma once

#if defined(__TARGET_ARCH_x86)

#define SYSCALL_MMAP 9
#define SYSCALL_MPROTECT 10
#define SYSCALL_MREMAP 25
#define SYSCALL_SHMAT 30
#define SYSCALL_PKEY_MPROTECT 329
#define SYSCALL_FUTEX 202
#define SAVED_REGISTER_WORDS 21
// From a ucontext's uc_stack to the stack pointer of the interrupted code.
#define UC_STACK_TO_SP 144
#define USER_CODE_SEGMENT 0x33
#define HAS_LINK_REGISTER false
// From the thread pointer to Go's thread-local variable, if there is no other.
#define GO_THREAD_LOCAL (-8)

#define user_pc(saved) ((saved)->ip)
#define user_sp(saved) ((saved)->sp)
#define user_fp(saved) ((saved)->bp)
#define user_link(saved) 0
#define go_register(saved) ((saved)->r14)
#define is_64_bit(saved) (((saved)->cs & 0xffff) == USER_CODE_SEGMENT)
#define syscall_number(saved) ((saved)->orig_ax)
#define first_argument(saved) ((saved)->di)
#define second_argument(saved) ((saved)->si)
#define third_argument(saved) ((saved)->dx)
#define interrupted_pc(saved) BPF_CORE_READ(saved, ip)
#define interrupted_user_code(saved) (BPF_CORE_READ(saved, cs) & 3)
#define thread_pointer(task) ((task)->thread.fsbase)
#define saved_kernel_sp(task) ((task)->thread.sp)
#define code_address(word) (word)

#elif defined(__TARGET_ARCH_arm64)

#define SYSCALL_MMAP 222
#define SYSCALL_MPROTECT 226
#define SYSCALL_MREMAP 216
#define SYSCALL_SHMAT 196
#define SYSCALL_PKEY_MPROTECT 288
#define SYSCALL_FUTEX 98
#define SAVED_REGISTER_WORDS 33
#define UC_STACK_TO_SP 416
#define PSTATE_32_BIT 0x10
#define PSTATE_LEVEL 0xf
#define HAS_LINK_REGISTER true
#define GO_THREAD_LOCAL 16

#define user_pc(saved) ((saved)->pc)
#define user_sp(saved) ((saved)->sp)
#define user_fp(saved) ((saved)->regs[29])
#define user_link(saved) ((saved)->regs[30])
#define go_register(saved) ((saved)->regs[28])
#define is_64_bit(saved) (!((saved)->pstate & PSTATE_32_BIT))
#define syscall_number(saved) ((saved)->syscallno)
#define first_argument(saved) ((saved)->orig_x0)
#define second_argument(saved) ((saved)->regs[1])
#define third_argument(saved) ((saved)->regs[2])
#define interrupted_pc(saved) BPF_CORE_READ(saved, pc)
#define interrupted_user_code(saved) (!(BPF_CORE_READ(saved, pstate) & PSTATE_LEVEL))
// The kernel copies the register here when it switches the thread out. So until then, a program's
// first thread has the value from before its exec.
#define thread_pointer(task) ((task)->thread.uw.tp_value)
#define saved_kernel_sp(task) ((task)->thread.cpu_context.sp)
// Pointer authentication keeps its signature in the top bits.
#define code_address(word) ((word) & ((1ULL << 48) - 1))

#else
#error "the tracer supports x86-64 and aarch64"
#endif
