// What the programs share with user space. The skeleton turns these into Rust types.
#pragma once

#define MAX_USER_FRAMES 256
#define MAX_KERNEL_FRAMES 64
#define MAX_LINKS 128
#define REGISTER_WORDS 33
#define RULES_PER_BUCKET 4
#define RULE_BUCKET_BITS 16

enum message_kind { MESSAGE_WAIT, MESSAGE_COPY, MESSAGE_PIECE, MESSAGE_LINKS };

enum wait_state { STATE_INTERRUPTIBLE, STATE_UNINTERRUPTIBLE, STATE_PREEMPTED, STATE_COUNT };

// How the user frames of a wait end.
enum stack_end {
    END_COMPLETE,
    END_CUT,
    // The rest is in the copy that this thread sent last.
    END_COPIED,
    // All of it is in the copy that was taken when the recording found the thread waiting.
    END_FOUND,
    END_LOST,
};

enum rule_kind {
    RULE_NONE,
    RULE_FROM_SP,
    RULE_FROM_FP,
    RULE_FRAME_POINTER,
    // Like RULE_FROM_SP, but the caller's sp is stored at the CFA, and the next pc is exact.
    RULE_SIGNAL,
    RULE_OUTERMOST,
    RULE_NEEDS_COPY,
};

enum scope { SCOPE_PROCESSES, SCOPE_THREADS, SCOPE_COMMAND, SCOPE_EVERYTHING };

struct rule {
    s32 cfa_offset;
    // Bytes from the CFA; 0 when the frame pointer is unchanged.
    s16 fp_offset;
    // Words from the CFA; 0 when the return address is in the link register.
    s8 return_offset;
    u8 kind;
};

// User space writes slots with no lock. `check` is the tag xor the rule, so a torn slot is a miss.
struct rule_slot {
    u64 check;
    u64 rule;
};

struct rule_bucket {
    struct rule_slot slots[RULES_PER_BUCKET];
};

struct wait_key {
    // A hash of the address space and of every frame; 0 when the stack was lost.
    u64 stack;
    u64 cgroup;
    u32 pid;
    u32 tid;
    // Tells apart the threads that used one tid.
    u32 serial;
    u16 cpu;
    u16 state;
};

struct total {
    u64 duration;
    // When the last of its waits ended: the thread and its maps existed then.
    u64 time;
};

// Followed by the user frames, then the kernel frames.
struct wait_header {
    u8 kind;
    u8 end;
    // Whether it is below the threshold, and in which half of the totals it then belongs.
    u8 is_short;
    u8 half;
    u16 user_frames;
    u8 kernel_frames;
    // Leading kernel frames that are this program's and the tracepoint's.
    u8 own_frames;
    struct wait_key key;
    struct total total;
};

// Followed by whole pages of stack. A MESSAGE_PIECE is a second stack of the next MESSAGE_COPY.
struct copy_header {
    u8 kind;
    u8 is_found;
    // The walk got this far: only pc, sp, fp and link are known.
    u8 is_resumed;
    u8 is_return_address;
    u32 serial;
    u32 pid;
    u32 unused;
    u64 time;
    u64 space;
    u64 address;
    u64 missing_pages;
    u64 pc, sp, fp, link;
    u64 registers[REGISTER_WORDS];
};

struct frame_record {
    u64 caller_fp;
    u64 return_address;
};

// The chain of frame pointers from where it leaves the next MESSAGE_COPY.
struct links {
    u8 kind;
    u8 unused;
    u16 count;
    u32 serial;
    u64 first_address;
    struct frame_record records[MAX_LINKS];
};
