// What the programs share with user space. The skeleton turns these into Rust types.
// docs/architecture.md defines wait, total, rule, copy and checkpoint.
#pragma once

#define MAX_WAIT_FRAMES 256
#define MAX_SAMPLE_FRAMES 1024
#define MAX_HINTS 2040
#define MAX_KERNEL_FRAMES 127
#define MAX_WAIT_KERNEL_FRAMES 64
#define MAX_COPY_PAGES 256
#define MAX_LINKS 128
#define MAX_COMMAND_LINE 4096
#define REGISTER_WORDS 33
#define CHUNK_BYTES 512
#define RULES_PER_CHUNK 32
#define QUICK_TOTAL_BITS 10

enum message_kind {
    MESSAGE_WAIT,
    MESSAGE_STACK,
    MESSAGE_SAMPLE,
    MESSAGE_COPY,
    MESSAGE_PIECE,
    MESSAGE_LINKS,
    MESSAGE_OBJECT,
    MESSAGE_HINTS,
    MESSAGE_FACTS,
    MESSAGE_COMMAND_LINE,
};

enum scope { SCOPE_NOBODY, SCOPE_PROCESSES, SCOPE_THREADS, SCOPE_COMMAND, SCOPE_EVERYTHING };

// Rules

enum rule_kind {
    // Only user space can follow it.
    RULE_NEEDS_COPY,
    RULE_FROM_SP,
    RULE_FROM_FP,
    RULE_FRAME_POINTER,
    // Like RULE_FROM_SP, but the caller's sp is stored at the CFA, and the next pc is exact.
    RULE_SIGNAL,
    RULE_OUTERMOST,
    // A Go function has left its caller's stack, as `SwitchKind` in dwell-symbols describes.
    // `fp_offset` is not 0 if it had pushed the frame pointer.
    RULE_GO_SYSTEM_STACK,
    RULE_GO_GROWS_STACK,
    RULE_GO_CALLS_C,
    RULE_GO_KEEPS_FP,
};

// The CFA, or canonical frame address, is the caller's stack pointer.
struct rule {
    s32 cfa_offset;
    // Bytes from the CFA; 0 when the frame pointer is unchanged.
    s16 fp_offset;
    // Words from the CFA, or on aarch64 from a saved frame pointer; 0 when the return address is in
    // the link register.
    s8 return_offset;
    u8 kind;
};

// User space numbers the binaries from BINARY_FIRST on.
enum binary_number { BINARY_UNKNOWN, BINARY_JIT, BINARY_FIRST };

// The top byte of a binary's number says which language's runtime it holds.
#define MARK_SHIFT 24
enum mark { MARK_NONE, MARK_HOTSPOT, MARK_FIRST_PYTHON };

struct chunk_key {
    u32 binary;
    // The file offset divided by CHUNK_BYTES.
    u32 index;
};

// The rules for CHUNK_BYTES of a binary's code, in whichever process it is mapped.
struct chunk {
    u8 rule_of_byte[CHUNK_BYTES];
    struct rule rules[RULES_PER_CHUNK];
};

// Stacks

// A stack travels once in a MESSAGE_STACK, and waits name it by its id. An even id is a hash of
// the frames. An odd id also names a copy, and serves one wait or sample alone.
enum stack_id { STACK_EMPTY = 0, STACK_LOST = 2, STACK_UNREADABLE = 4 };

enum stack_end {
    END_COMPLETE,
    END_TOO_DEEP,
    END_FAILED,
    // The rest is in the copy that has the stack's id.
    END_COPIED,
    END_LOST,
    // Complete, but a caller was a guess.
    END_GUESSED,
};

// Followed by the frames, innermost first.
struct stack_header {
    u8 kind;
    u8 end;
    u16 frames;
    u32 is_kernel;
    u64 id;
    // The id of a MESSAGE_HINTS, STACK_LOST, or 0 without hints.
    u64 hints;
};

// Followed by the user frames, then the kernel frames.
struct sample_header {
    u8 kind;
    u8 is_in_kernel;
    u16 kernel_frames;
    u32 cpu;
    u32 pid;
    u32 tid;
    u64 time;
    // The id of the perf event's descriptor.
    u64 event;
    u64 ip;
    u64 period;
    u64 address;
    u64 cgroup;
    struct stack_header user;
};

// Where a walk found no rule, and what is mapped there.
struct miss {
    u64 address;
    // Equal to the address in what may be a copy of a file's text, until its place is known.
    u64 offset;
    // A hash that stands for the file as it is now, or for such a copy; 0 for other anonymous memory.
    u64 file;
    // Stands for the mappings of the process at that moment.
    u64 space;
};

// How the Go runtime's `g` begins, in all its releases.
struct goroutine {
    u64 bottom, top;
    u64 unused[4];
    // The address of the `m` that runs it.
    u64 thread;
    // Where it left its stack.
    u64 sp, pc;
    u64 unused_too[2];
    // On aarch64 its link register is the first from Go 1.25. Before, that is 0 and it is the second.
    u64 links[2];
};

// Followed by whole pages of stack. A MESSAGE_PIECE is a second stack of a MESSAGE_COPY to come.
struct copy_header {
    u8 kind;
    // The walk got this far: only pc, sp, fp and link are known.
    u8 is_resumed;
    u8 is_return_address;
    // The stack goes on past the pages.
    u8 is_partial;
    u32 pid;
    u64 id;
    u64 time;
    // As in a stack's header. Those of a resumed copy go with the frames before it.
    u64 hints;
    // Stands for the process from one exec to the next.
    u64 image;
    u64 thread_pointer;
    u32 tid;
    // How often the thread has left a CPU.
    u32 switches;
    // The walk that it resumes has guessed a caller.
    u64 is_after_guess;
    u64 address;
    struct miss miss;
    u64 missing_pages[MAX_COPY_PAGES / 64];
    u64 pc, sp, fp, link;
    u64 registers[REGISTER_WORDS];
    struct goroutine goroutine;
};

struct frame_record {
    u64 caller_fp;
    u64 return_address;
};

// The chain of frame pointers from where it leaves a MESSAGE_COPY to come.
struct links {
    u8 kind;
    u8 unused[3];
    u32 count;
    u64 id;
    u64 first_address;
    struct frame_record records[MAX_LINKS];
};

// Runtimes

// Each runtime has its own kinds, and its header says what they carry.
enum hint_kind {
    HINT_PYTHON_HOST,
    HINT_PYTHON_FRAME,
    HINT_PYTHON_ENTRY,
    HINT_PYTHON_GIL,
    HINT_PYTHON_END,
    HINT_FIRST_OF_HOTSPOT = 16,
};

struct hint {
    u64 value;
    u32 more;
    u16 depth;
    u16 kind;
};

// Followed by the hints.
struct hints_header {
    u8 kind;
    u8 unused[3];
    u32 pid;
    u64 id;
};

enum subject { SUBJECT_PYTHON_CODE, SUBJECT_PYTHON_THREAD, SUBJECT_FIRST_OF_HOTSPOT = 16 };

struct facts_header {
    u8 kind;
    u8 subject;
    u8 unused[6];
    u32 pid;
    u32 tid;
    u64 time;
};

// Waits

enum wait_state { STATE_INTERRUPTIBLE, STATE_UNINTERRUPTIBLE, STATE_PREEMPTED, STATE_COUNT };

enum wait_flag {
    // It was open when the recording began.
    WAIT_FOUND = 1,
    // It lasted from the thread's birth to its first turn on a CPU.
    WAIT_FIRST = 2,
    // The kernel did not report one of its two switches.
    WAIT_ESTIMATED = 4,
    // The thread's cgroup had used up its quota of CPU time.
    WAIT_THROTTLED = 8,
    // It had not ended by the checkpoint.
    WAIT_OPEN = 16,
};

enum wake_cause {
    CAUSE_NONE,
    CAUSE_UNKNOWN,
    CAUSE_THREAD,
    // A task that is not followed.
    CAUSE_OUTSIDER,
    CAUSE_TIMER,
    CAUSE_DISK,
    CAUSE_NETWORK,
    CAUSE_INTERRUPT,
};

// One wait, or a total of those that agree in all fields up to `kernel_stack`.
struct wait {
    u8 kind;
    u8 state;
    u16 flags;
    u32 cpu;
    u32 pid;
    u32 tid;
    // Tells apart the threads that used one tid.
    u32 serial;
    // A hash of the thread's name.
    u32 name;
    u64 cgroup;
    u64 user_stack;
    u64 kernel_stack;
    u64 begin;
    u64 end;
    u64 duration;
    u64 runnable;
    u64 count;
};

struct quick_total {
    // 0 while the slot is free.
    u64 key;
    struct wait total;
};

// What ended a wait. It follows the wait in its message when wakers are recorded.
struct wake {
    u32 cause;
    // How many of the thread's waits before this one found the ring full.
    u32 lost_before;
    u32 pid;
    u32 tid;
    // The waker's stack id in the first word, or an outsider's name in both.
    u64 stack_or_name[2];
};

// What the system call of a long wait was about. It comes just before its wait.
struct object {
    u8 kind;
    // Whether the thread knows ids as the recorder does.
    u8 shares_ids;
    // Of the file that the first argument names, if it is a descriptor; else 0.
    u16 mode;
    u32 serial;
    u32 pid;
    s32 syscall;
    u64 arguments[2];
    u64 inode;
    // The word 8 bytes past a futex, where glibc's mutexes keep their owner. It is given only for
    // a wait that has no waker to name: one that is open, or whose thread is being killed.
    u32 owner;
    u16 family;
    u16 local_port;
    u8 peer[16];
    u8 peer_port[2];
    u8 file_name[62];
};

// What the iterator of checkpoints writes for each open wait. The kernel frames follow.
struct open_wait {
    struct wait wait;
    struct wake wake;
    struct object object;
    u64 kernel_frames;
};

// Followed by the arguments, each ending in NUL.
struct command_line_header {
    u8 kind;
    u8 is_cut;
    u16 unused;
    u32 pid;
    u64 time;
};

// What the programs could not do, since the recording began.
struct losses {
    u64 unfollowed_threads;
    u64 samples;
    u64 estimated_waits;
    u64 estimated_time;
    // Waits that were due a message of their own, and went into a total.
    u64 summed_waits;
    // Time that neither the ring nor the totals had room for.
    u64 unplaced_time[STATE_COUNT];
};
