// Books a wait that has ended: as a message of its own, or in a total.
#pragma once

// A kernel stack costs about 2 us, which only a wait this long can pay for.
#define KERNEL_STACK_NANOSECONDS 100000
#define MAX_OWN_FRAMES 8

// The return address in __schedule below the tracepoint; the frames above it are ours.
u64 scheduler_address;

static __always_inline u64 *kernel_frames(struct thread *thread) {
    u64 first = thread->wait.user_frames;
    return &thread->frames[first < MAX_USER_FRAMES ? first : MAX_USER_FRAMES];
}

// A callback of bpf_loop.
static long hash_kernel_frame(u64 index, struct walk *walk) {
    if (index >= MAX_KERNEL_FRAMES) return 1;
    u64 address = kernel_frames(walk->thread)[index];
    if (address == scheduler_address && index < MAX_OWN_FRAMES) walk->thread->wait.own_frames = index;
    walk->thread->wait.key.stack = mix(walk->thread->wait.key.stack ^ address);
    return 0;
}

static __always_inline void keep_kernel_frames(struct thread *thread, long bytes) {
    struct walk walk = {thread};
    if (bytes <= 0) return;
    thread->wait.kernel_frames = bytes / 8UL;
    bpf_loop(bytes / 8UL, hash_kernel_frame, &walk, 0);
}

// Asks the kernel for the name, which needs no access to kallsyms. A callback of bpf_loop.
static long find_scheduler(u64 index, struct walk *walk) {
    static const char scheduler[] = "__schedule";
    char name[sizeof scheduler] = {};
    if (index >= MAX_OWN_FRAMES) return 1;
    u64 *frame = &kernel_frames(walk->thread)[index];
    bpf_snprintf(name, sizeof name, "%ps", frame, sizeof *frame);
    if (bpf_strncmp(name, sizeof name, scheduler)) return 0;
    scheduler_address = *frame;
    return 1;
}

// Unlike the stack of a sleeping task, this one shows mutex_lock, io_schedule and their like.
static __always_inline void capture_own_kernel_stack(void *context, struct thread *thread) {
    struct walk walk = {thread};
    long bytes = bpf_get_stack(context, kernel_frames(thread), MAX_KERNEL_FRAMES * 8, 0);
    if (!scheduler_address) bpf_loop(MAX_OWN_FRAMES, find_scheduler, &walk, 0);
    keep_kernel_frames(thread, bytes);
}

static __always_inline bool send_wait(struct thread *thread) {
    u64 frames = thread->wait.user_frames + thread->wait.kernel_frames;
    if (frames > MAX_USER_FRAMES + MAX_KERNEL_FRAMES) return false;
    return send(&thread->wait, sizeof thread->wait + frames * 8);
}

// No atomics: a key names its thread, and a thread ends one wait at a time.
static __always_inline bool add_to_total(struct totals *totals, struct wait_header *wait) {
    struct total *total = bpf_map_lookup_elem(totals, &wait->key);
    if (!total) return false;
    total->duration += wait->total.duration;
    total->time = wait->total.time;
    return true;
}

// The first wait of a total goes through the ring, and so tells user space the frames behind the
// key. No table of stacks is needed, and when the totals are full, waits just keep going that way.
static __always_inline void book(struct thread *thread) {
    struct wait_header *wait = &thread->wait;
    wait->kind = MESSAGE_WAIT;
    wait->is_short = wait->total.duration < threshold;
    wait->half = current_half;
    struct totals *totals = wait->half ? &odd_totals : &even_totals;
    if (wait->end != END_LOST) {
        bool is_summed = wait->is_short && wait->end < END_COPIED;
        if (is_summed && add_to_total(totals, wait)) return;
        if (send_wait(thread)) {
            struct total empty = {};
            if (is_summed) bpf_map_update_elem(totals, &wait->key, &empty, BPF_NOEXIST);
            return;
        }
    }
    wait->key.stack = 0;
    if (add_to_total(totals, wait)) return;
    if (!bpf_map_update_elem(totals, &wait->key, &wait->total, BPF_NOEXIST)) return;
    u32 state = wait->key.state;
    if (state < STATE_COUNT) __sync_fetch_and_add(&unplaced_time[state], wait->total.duration);
}

static __always_inline u64 switches(struct task_struct *task) {
    return task->nvcsw + task->nivcsw;
}

// Ends the thread's wait, if it has one. The switch program and the closing iterator may both
// try: the exchanges let only one of them book it.
//
// Now and then the kernel does not run the program at a switch. So a thread that `has_run` may
// still have a wait, which ended as long ago as the thread has run since.
static __noinline int end_wait(struct thread *thread, struct task_struct *task, u64 now, bool has_run, u64 later_switches) {
    struct wait_header *wait = &thread->wait;
    u64 since = __sync_lock_test_and_set(&thread->since, 0);
    if (!since) {
        if (!thread->found_since) return 0;
        since = __sync_lock_test_and_set(&thread->found_since, 0);
        if (!since || thread->found_switches + later_switches != switches(task)) return 0;
        if (has_run && thread->found_on_cpu) return 0;
        clear_stack(thread, thread->found_end);
        wait->key.state = thread->found_state;
        if (key_by_cpu) wait->key.cpu = thread->found_cpu;
        if (key_by_cgroup) wait->key.cgroup = cgroup_id(task);
    }
    if (has_run) now -= task->se.sum_exec_runtime - thread->runtime;
    u64 stopped = stopped_at;
    if (stopped && now > stopped) now = stopped;
    if (now <= since) return 0;
    wait->total.duration = now - since;
    wait->total.time = now;

    bool wants_kernel_stack = now - since >= KERNEL_STACK_NANOSECONDS ||
                              (!wait->user_frames && wait->end == END_COMPLETE);
    if (wants_kernel_stack && !has_run && !wait->kernel_frames && wait->end != END_LOST)
        keep_kernel_frames(thread, bpf_get_task_stack(task, kernel_frames(thread), MAX_KERNEL_FRAMES * 8, 0));
    refresh_ids(thread, task);
    book(thread);
    return 0;
}
