// The settings, what is kept for each thread, and the ring to user space.
#pragma once

#define SENT_SLOT_BITS 16
// User space is woken each time this much more is waiting in the ring.
#define WAKE_UP_SHIFT 18

const volatile enum scope scope;
const volatile u64 threshold;
const volatile u64 ring_bytes;
const volatile bool with_descendants;
const volatile bool with_wakers;
const volatile bool with_command_lines;
const volatile bool with_runtimes;
const volatile bool frame_pointers_only;
const volatile bool filter_cpus;
const volatile bool filter_cgroups;
const volatile bool key_by_cgroup;
const volatile bool key_by_cpu;

// Written by user space.
u64 started_at;
u64 stopped_at;
u64 checkpoint_at;
// The number of checkpoints so far. All that the programs remember of stacks dies with it.
u32 epoch;
bool targets_are_marked;
// A checkpoint reports the waits that began before the first time, and adds their kernel frames
// if they began after the second.
u64 report_waits_before;
u64 report_frames_after;

// Written by the programs.
u64 own_namespace;
u32 own_namespace_level;
u32 own_process;
u32 last_serial;
struct losses losses;

struct thread {
    struct timeline timeline;
    // The stack and state with which the recording found it waiting.
    u64 found_stack;
    u32 found_cpu;
    u8 found_state;
    bool awaits_exec;
    // The last checkpoint has taken its open wait.
    bool is_closed;
    bool is_in_cgroups;
    u64 checked_cgroup;
    // The tid in the initial namespace for which `wait` holds the ids.
    u32 global_tid;
    bool was_woken_throttled;
    // What `struct object` calls the owner, as the wait began.
    u32 futex_owner;
    // Side by side, as in their message.
    struct wait wait;
    struct wake wake;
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

// Programs that can interrupt each other on one CPU have a walker each.
enum walker_slot { WALKER_OF_SCHEDULER, WALKER_OF_SAMPLES, WALKER_OF_BIRTHS, WALKER_OF_EXECS, WALKER_COUNT };

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, WALKER_COUNT);
    __type(key, u32);
    __type(value, struct walker);
} walkers SEC(".maps");

// What user space has heard of lately, each as its id xor a time. One that drops out is merely sent again.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << SENT_SLOT_BITS);
    __type(key, u32);
    __type(value, u64);
} sent_ids SEC(".maps");

static __always_inline struct walker *walker_in(u32 slot) {
    return bpf_map_lookup_elem(&walkers, &slot);
}

static __always_inline u64 *sent_slot(u64 id) {
    u32 index = id >> (64 - SENT_SLOT_BITS);
    return bpf_map_lookup_elem(&sent_ids, &index);
}

static __always_inline struct pt_regs *user_registers(struct task_struct *task) {
    return (struct pt_regs *)bpf_task_pt_regs(task);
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
