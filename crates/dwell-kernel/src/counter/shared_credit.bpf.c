// Credits one command's target with its part of counters that many commands read.
//
// Counters only grow and are never reset, so readers cannot disturb each other. Whenever the
// owner of a CPU may change, "settling" gives the growth since the last time to the current task.
#include "totals.h"

#define MAX_CGROUP_DEPTH 32

const volatile u32 event_count = 1;
// The target is a set of threads, each with a slot of totals. Otherwise slot 0 gets everything,
// and each watched cgroup has a slot of its own.
const volatile bool by_thread = false;
const volatile bool by_cgroup = false;
const volatile bool from_exec = false;

bool has_execed;
u32 namespace_level;
u64 namespace;

// For each event, its shared array of one counter a CPU.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(u32));
} events SEC(".maps");

struct progress {
    struct bpf_perf_event_value last;
    struct total change;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __type(key, u32);
    __type(value, struct progress);
} progress SEC(".maps");

// Event E of slot S is at S * event_count + E.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __type(key, u32);
    __type(value, struct total);
} totals SEC(".maps");

// Slots by cgroup id, or by the id that a thread not yet seen has in dwell's PID namespace.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, u64);
    __type(value, u32);
} wanted SEC(".maps");

// Slots by task address, which unlike a thread id survives an exec.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, u64);
    __type(value, u32);
} members SEC(".maps");

// How many threads did not fit in `members`.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, u64);
} overflow SEC(".maps");

// A read arrives as an interrupt, which can land in the middle of settling.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, u32);
} settling SEC(".maps");

static __always_inline struct upid id_at(struct pid *pid, u32 level) {
    struct upid id = {};
    void *numbers = (void *)pid + bpf_core_field_offset(pid->numbers);
    bpf_probe_read_kernel(&id, sizeof(id), numbers + level * sizeof(id));
    return id;
}

static __always_inline void add_member(u64 task, u32 slot) {
    if (bpf_map_update_elem(&members, &task, &slot, BPF_ANY) == 0) return;
    u32 zero = 0;
    u64 *count = bpf_map_lookup_elem(&overflow, &zero);
    if (count) __sync_fetch_and_add(count, 1);
}

static __always_inline bool current_slot(u32 *slot) {
    u64 task = bpf_get_current_task();
    u32 *found = bpf_map_lookup_elem(&members, &task);
    if (found) {
        *slot = *found;
        return true;
    }
    struct pid *pid = BPF_CORE_READ((struct task_struct *)task, thread_pid);
    if (!pid || BPF_CORE_READ(pid, level) < namespace_level) return false;
    struct upid id = id_at(pid, namespace_level);
    u64 tid = id.nr;
    found = id.ns == namespace ? bpf_map_lookup_elem(&wanted, &tid) : NULL;
    if (!found) return false;
    *slot = *found;
    add_member(task, *slot);
    bpf_map_delete_elem(&wanted, &tid);
    return true;
}

// Global, so that the verifier checks it once and not for every level of cgroups.
__noinline int credit(u32 slot) {
    for (u32 event = 0; event < event_count; event++) {
        u32 key = event;
        struct progress *state = bpf_map_lookup_elem(&progress, &key);
        if (!state) return 0;
        add_change(&totals, slot * event_count + event, &state->change);
    }
    return 0;
}

static __always_inline void credit_cgroups(void) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    for (u32 depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
        u64 id = BPF_CORE_READ(cgroup, kn, id);
        u32 *slot = bpf_map_lookup_elem(&wanted, &id);
        if (slot) credit(*slot);
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
}

__noinline int read_counters(void) {
    for (u32 event = 0; event < event_count; event++) {
        u32 key = event;
        struct progress *state = bpf_map_lookup_elem(&progress, &key);
        void *counters = bpf_map_lookup_elem(&events, &key);
        if (!state || !counters) return 0;
        struct bpf_perf_event_value now;
        // On a hybrid machine, an event has no counter on the other kind of CPU.
        if (!read_counter(counters, BPF_F_CURRENT_CPU, &now)) now = state->last;
        set_change(&state->change, &state->last, &now);
        state->last = now;
    }
    return 0;
}

static __always_inline void settle(void) {
    u32 slot = 0;
    volatile u32 *busy = bpf_map_lookup_elem(&settling, &slot);
    if (!busy || *busy) return;
    *busy = true;
    read_counters();
    if (!by_thread || (current_slot(&slot) && (has_execed || !from_exec))) credit(slot);
    if (by_cgroup) credit_cgroups();
    *busy = false;
}

// Also run on each CPU before a read, for the task that is on it then.
SEC("raw_tp/sched_switch")
int dwell_switch(void *context) {
    settle();
    return 0;
}

SEC("raw_tp/sched_process_fork")
int dwell_fork(struct bpf_raw_tracepoint_args *context) {
    u32 slot;
    if (current_slot(&slot)) add_member(context->args[1], slot);
    return 0;
}

SEC("raw_tp/sched_process_exec")
int dwell_exec(void *context) {
    u32 slot;
    if (has_execed || !current_slot(&slot)) return 0;
    settle();
    has_execed = true;
    return 0;
}

SEC("raw_tp/sched_process_exit")
int dwell_task_exit(void *context) {
    u64 task = bpf_get_current_task();
    settle();
    bpf_map_delete_elem(&members, &task);
    return 0;
}

// Run once by dwell itself, whose PID namespace gives the ids in `wanted` their meaning.
SEC("raw_tp")
int dwell_namespace(void *context) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    namespace_level = BPF_CORE_READ(pid, level);
    namespace = id_at(pid, namespace_level).ns;
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
