// Which threads are followed, and under which ids.
#pragma once

#define PF_KTHREAD 0x00200000
#define PF_EXITING 0x4
#define MAX_CGROUP_DEPTH 64
#define MAX_ANCESTORS 64

struct id_set {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, u64);
    __type(value, u8);
} target_ids SEC(".maps"), target_cpus SEC(".maps"), target_cgroups SEC(".maps");

static __always_inline bool contains(struct id_set *set, u64 id) {
    return bpf_map_lookup_elem(set, &id) != NULL;
}

static __always_inline struct upid id_at_level(struct task_struct *task, u32 level) {
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    char *numbers = (char *)pid + bpf_core_field_offset(struct pid, numbers);
    struct upid id = {};
    if (level <= BPF_CORE_READ(pid, level))
        bpf_probe_read_kernel(&id, sizeof id, numbers + level * sizeof id);
    return id;
}

// The id as the recorder's PID namespace sees it, like those of perf events; 0 outside it.
static u32 visible_id(struct task_struct *task) {
    struct upid id = id_at_level(task, own_namespace_level);
    return id.ns == own_namespace ? id.nr : 0;
}

// The ids change only when a thread other than the leader calls exec.
static __always_inline void refresh_ids(struct thread *thread, struct task_struct *task) {
    if (thread->global_tid == task->pid) return;
    thread->global_tid = task->pid;
    thread->wait.tid = visible_id(task);
    thread->wait.pid = visible_id(task->group_leader);
}

static __always_inline bool descends_from_target(struct task_struct *task) {
    for (int depth = 0; depth < MAX_ANCESTORS; depth++) {
        task = BPF_CORE_READ(task, real_parent, group_leader);
        u32 process = BPF_CORE_READ(task, tgid);
        if (!process || process == own_process) break;
        if (contains(&target_ids, visible_id(task))) return true;
    }
    return false;
}

static bool is_target(struct task_struct *task) {
    // The recorder waits whenever it is told of a wait, so it must not watch itself.
    if (task->tgid == own_process) return false;
    if (scope == SCOPE_EVERYTHING) return !(task->flags & PF_KTHREAD) && visible_id(task);
    if (targets_are_marked) return false;
    if (contains(&target_ids, visible_id(scope == SCOPE_THREADS ? task : task->group_leader))) return true;
    return with_descendants && descends_from_target(task);
}

static struct thread *follow(struct task_struct *task) {
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread) {
        __sync_fetch_and_add(&losses.unfollowed_threads, 1);
        return NULL;
    }
    if (!thread->wait.serial) thread->wait.serial = __sync_add_and_fetch(&last_serial, 1);
    refresh_ids(thread, task);
    return thread;
}

// The cgroup that perf events report, which is another where perf_event is a v1 controller.
static u64 cgroup_id(struct task_struct *task) {
    struct cgroup_subsys_state *state = NULL;
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, perf_event_cgrp_id)) return 0;
    u64 index = bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id);
    char *states = (char *)BPF_CORE_READ(task, cgroups) + bpf_core_field_offset(struct css_set, subsys);
    bpf_probe_read_kernel(&state, sizeof state, states + index * sizeof state);
    return BPF_CORE_READ(state, cgroup, kn, id);
}

static bool is_under_target_cgroup(struct task_struct *task) {
    struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    for (int depth = 0; cgroup && depth < MAX_CGROUP_DEPTH; depth++) {
        if (contains(&target_cgroups, BPF_CORE_READ(cgroup, kn, id))) return true;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
    return false;
}

// Whether what the thread does on this CPU counts.
static __always_inline bool passes_filters(struct thread *thread, struct task_struct *task, u32 cpu) {
    if (thread->awaits_exec) return false;
    if (filter_cpus && !contains(&target_cpus, cpu)) return false;
    if (!filter_cgroups) return true;
    // User space may name other cgroups, so a verdict lasts for an epoch.
    u64 cgroup = task->cgroups->dfl_cgrp->kn->id ^ (u64)epoch << 40;
    if (cgroup != thread->checked_cgroup) {
        thread->is_in_cgroups = is_under_target_cgroup(task);
        thread->checked_cgroup = cgroup;
    }
    return thread->is_in_cgroups;
}

// An exiting thread has left the recording: its EXIT record may be written already.
static __always_inline bool wait_counts(struct thread *thread, struct task_struct *task, u32 cpu) {
    return started_at && !stopped_at && !(task->flags & PF_EXITING) && passes_filters(thread, task, cpu);
}
