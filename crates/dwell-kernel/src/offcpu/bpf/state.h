// The maps, the settings and what is kept for each thread.
#pragma once

#define STACK_PAGE 4096
#define WINDOW_BYTES 1024
#define SPACE_SLOT_BITS 14
// User space is woken each time this much more is waiting in the ring.
#define WAKE_UP_SHIFT 17

const volatile enum scope scope;
const volatile u64 threshold;
const volatile u64 ring_bytes;
const volatile bool frame_pointers_only;
const volatile bool filter_cpus;
const volatile bool filter_cgroups;
const volatile bool key_by_cgroup;
const volatile bool key_by_cpu;

// Written by user space.
u32 current_half;
bool targets_are_marked;
bool copies_paused;

// Written by the iterators.
u64 started_at;
u64 stopped_at;
u64 own_namespace;
u32 own_namespace_level;
u32 own_process;

u32 last_serial;
u64 unfollowed_threads;
// Time that neither the ring nor the totals had room for.
u64 unplaced_time[STATE_COUNT];

// Where a walk has got to. It lives in map memory, which spares the verifier from tracking it.
struct cursor {
    u64 pc, sp, fp, link;
    u64 space;
    u64 window_address;
    u32 window_length;
    bool is_return_address;
};

struct thread {
    // When the open wait began; 0 while the thread runs.
    u64 since;
    // The CPU time that it had used by then.
    u64 runtime;
    // The wait in which the recording found the thread. It stands only if the thread has not
    // switched since, so the iterator never writes what the switch program may be writing.
    u64 found_since;
    u64 found_switches;
    u16 found_cpu;
    u8 found_state;
    u8 found_end;
    bool found_on_cpu;
    bool awaits_exec;
    bool is_in_cgroups;
    // The tid in the initial namespace for which wait.key holds the ids.
    u32 global_tid;
    u64 checked_cgroup;
    // A hash of the address of its mm_struct.
    u64 memory;
    struct cursor cursor;
    struct wait_header wait;
    u64 frames[MAX_USER_FRAMES + MAX_KERNEL_FRAMES];
    u64 window[WINDOW_BYTES / 8];
};

struct space_slot {
    u64 generation;
    u64 executable_pages;
};

// A thread is followed exactly when it has an entry here, so a reused pid inherits nothing.
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} messages SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << RULE_BUCKET_BITS);
    __type(key, u32);
    __type(value, struct rule_bucket);
} rules SEC(".maps");

// Address spaces that share a slot merely forget their rules more often.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << SPACE_SLOT_BITS);
    __type(key, u32);
    __type(value, struct space_slot);
} spaces SEC(".maps");

// Waits go to one half while user space empties the other.
struct totals {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 32768);
    __type(key, struct wait_key);
    __type(value, struct total);
} even_totals SEC(".maps"), odd_totals SEC(".maps");

struct id_set {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, u64);
    __type(value, u8);
} target_ids SEC(".maps"), target_cpus SEC(".maps"), target_cgroups SEC(".maps");

static __always_inline bool contains(struct id_set *set, u64 id) {
    return bpf_map_lookup_elem(set, &id) != NULL;
}

// User space computes the same function to place rules.
static __always_inline u64 mix(u64 word) {
    word = (word ^ (word >> 32)) * 0x9e3779b97f4a7c15ULL;
    return (word ^ (word >> 29)) * 0xbf58476d1ce4e5b9ULL;
}

// Waking user space for every message would itself add a switch to every switch.
static __always_inline u64 wake_up_flags(u64 waiting, u64 added) {
    bool crosses = waiting >> WAKE_UP_SHIFT != (waiting + added) >> WAKE_UP_SHIFT;
    return crosses ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

static __always_inline bool send(void *message, u64 length) {
    u64 waiting = bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA);
    return !bpf_ringbuf_output(&messages, message, length, wake_up_flags(waiting, length + 8));
}
