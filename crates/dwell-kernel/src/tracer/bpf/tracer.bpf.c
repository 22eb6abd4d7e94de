// Walks the stacks of samples, and times every wait of the followed threads.
#include "kernel.h"

#include "arch.h"
#include "shared.h"

#include "timeline.h"
#include "walk.h"

#include "state.h"

#include "goroutine.h"
#include "mappings.h"
#include "targets.h"

#include "copy.h"
#include "runtimes.h"
#include "user_stack.h"

#include "kernel_stack.h"
#include "wakers.h"

#include "book.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Never used: it puts the types that no map holds into the skeleton.
const volatile struct {
    struct copy_header copy;
    struct links links;
    struct open_wait open_wait;
    struct command_line_header command_line;
    struct facts_header facts;
    enum message_kind kind;
    enum mark mark;
    enum hint_kind hint_kind;
    enum subject subject;
    enum binary_number binary;
    enum rule_kind rule_kind;
    enum stack_id stack_id;
    enum stack_end end;
    enum wait_state state;
    enum wait_flag flag;
    enum wake_cause cause;
} shared_types;

// Samples

// Sends a sample of the running task, and says whether the ring had room.
static __always_inline bool send_sample(void *context, u32 pid, u32 tid) {
    struct walker *walker = walker_in(WALKER_OF_SAMPLES);
    if (!walker) return false;
    // The verifier shows the context as another struct, so the kernel's own is read as memory.
    struct bpf_perf_event_data_kern kernel_context;
    bpf_probe_read_kernel(&kernel_context, sizeof kernel_context, context);
    struct pt_regs *regs = kernel_context.regs;
    struct perf_sample_data *data = kernel_context.data;
    struct perf_event *event = kernel_context.event, *parent = BPF_CORE_READ(event, parent);
    if (parent) event = parent;
    struct sample_header *sample = &walker->sample;
    sample->kind = MESSAGE_SAMPLE;
    sample->is_in_kernel = !interrupted_user_code(regs);
    sample->cpu = bpf_get_smp_processor_id();
    sample->pid = pid;
    sample->tid = tid;
    sample->time = bpf_ktime_get_ns();
    sample->event = BPF_CORE_READ(event, id);
    sample->ip = interrupted_pc(regs);
    sample->period = BPF_CORE_READ(data, period);
    sample->address = BPF_CORE_READ(data, addr);
    if (key_by_cgroup) sample->cgroup = cgroup_id(bpf_get_current_task_btf());
    walker->max_frames = MAX_SAMPLE_FRAMES;
    walk_user_stack(WALKER_OF_SAMPLES);

    u64 frames = opaque(sample->user.frames);
    if (frames > MAX_SAMPLE_FRAMES) return false;
    long bytes = sample->is_in_kernel ? bpf_get_stack(context, &walker->frames[frames], MAX_KERNEL_FRAMES * 8, 0) : 0;
    sample->kernel_frames = bytes > 0 ? bytes / 8UL : 0;
    frames = opaque(frames + sample->kernel_frames);
    return frames <= MAX_SAMPLE_FRAMES + MAX_KERNEL_FRAMES && send(sample, sizeof *sample + frames * 8);
}

// For an event that samples the target alone. What the ring refuses, the kernel samples as usual.
SEC("perf_event")
int on_sample(void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    bool is_gone = !BPF_CORE_READ(task, thread_pid);
    return !send_sample(context, is_gone ? -1 : visible_id(task->group_leader), is_gone ? -1 : visible_id(task));
}

// For an event that samples a whole CPU. Nothing is read of a task that is not followed.
SEC("perf_event")
int on_cpu_sample(void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread || thread->awaits_exec || !started_at || stopped_at) return 0;
    refresh_ids(thread, task);
    if (!send_sample(context, thread->wait.pid, thread->wait.tid)) __sync_fetch_and_add(&losses.samples, 1);
    return 0;
}

// Waits

static __always_inline void switch_out(void *context, struct thread *thread, struct task_struct *task, u32 state, u64 now) {
    u32 cpu = bpf_get_smp_processor_id();
    struct walker *walker = walker_in(WALKER_OF_SCHEDULER);
    if (thread->timeline.phase != PHASE_RUNNING) end_wait(thread, task, now, true);
    if (!walker || !wait_counts(thread, task, cpu)) return enter_phase(&thread->timeline, PHASE_UNCOUNTED, now, 0);
    struct wait *wait = &thread->wait;
    wait->state = state_of(state);
    wait->flags = with_wakers && !state && is_throttled(task) ? WAIT_THROTTLED : 0;
    wait->user_stack = recall_user_stack(walker, task, now);
    wait->kernel_stack = wait->state == STATE_UNINTERRUPTIBLE ? own_kernel_stack(context, walker) : STACK_EMPTY;
    if (with_wakers && state) note_futex_owner(thread, task);
    begin_wait(thread, task, cpu, now);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, struct task_struct *prev, struct task_struct *next, u32 prev_state) {
    u64 now = 0;
    if (!started_at) return 0;
    struct thread *leaving = bpf_task_storage_get(&threads, prev, 0, 0);
    if (leaving) {
        now = bpf_ktime_get_ns();
        // When a signal cancels a sleep, older kernels still pass the sleep's state. The task is
        // then on its run queue, whose lock keeps wakers from changing `__state`.
        bool can_run = preempt || (prev->on_rq && !prev->__state);
        switch_out(ctx, leaving, prev, can_run ? 0 : prev_state, now);
    }
    struct thread *arriving = bpf_task_storage_get(&threads, next, 0, 0);
    if (arriving) {
        if (!now) now = bpf_ktime_get_ns();
        end_wait(arriving, next, now, false);
        enter_phase(&arriving->timeline, PHASE_RUNNING, now, next->se.sum_exec_runtime);
    }
    return 0;
}

SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct *sleeper) {
    struct thread *thread = bpf_task_storage_get(&threads, sleeper, 0, 0);
    // A thread that was preempted on its way to sleep waits for a CPU, whoever wakes it.
    if (!thread || !started_at || thread->timeline.phase == PHASE_RUNNABLE) return 0;
    u64 now = bpf_ktime_get_ns();
    if (with_wakers) note_waker(thread, sleeper, now);
    thread->timeline.woken_at = now;
    return 0;
}

static __always_inline struct thread *follow_child(struct thread *creator, struct task_struct *parent, struct task_struct *child) {
    if (scope == SCOPE_THREADS) return NULL;
    bool belongs = scope == SCOPE_EVERYTHING ? is_target(child) : creator || is_target(parent);
    return belongs ? follow(child) : NULL;
}

// A new thread is runnable from birth, and its wait for a CPU is part of its life.
SEC("tp_btf/task_newtask")
int BPF_PROG(on_new_task, struct task_struct *child) {
    struct task_struct *parent = bpf_get_current_task_btf();
    struct thread *creator = bpf_task_storage_get(&threads, parent, 0, 0);
    struct thread *thread = follow_child(creator, parent, child);
    struct walker *walker = walker_in(WALKER_OF_BIRTHS);
    u32 cpu = bpf_get_smp_processor_id();
    if (!thread || !walker || !wait_counts(thread, child, cpu)) return 0;

    u64 now = bpf_ktime_get_ns();
    struct pt_regs *regs = user_registers(child);
    bool shares_frames = creator && user_sp(regs) == user_sp(user_registers(parent));
    u64 stack = creator && (shares_frames || with_wakers) ? walk_for_wait(walker, WALKER_OF_BIRTHS, now) : STACK_EMPTY;
    if (with_wakers) name_waker(&thread->wake, creator, parent, stack);
    if (!has_user_stack(child, regs)) {
        stack = STACK_EMPTY;
    } else if (!shares_frames) {
        keep_only_pc(walker, user_pc(regs), image_of(child), END_COMPLETE);
        stack = stack_id(walker);
    }
    thread->wait.user_stack = stack;
    thread->wait.state = STATE_PREEMPTED;
    thread->wait.flags = WAIT_FIRST;
    begin_wait(thread, child, cpu, now);
    return 0;
}

// From Linux 7.0 a program can be preempted, and is then skipped on that CPU until it goes on.
// A child that the program above missed would be lost for good, with all its descendants.
SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child) {
    follow_child(bpf_task_storage_get(&threads, parent, 0, 0), parent, child);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task) {
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread) return 0;
    thread->awaits_exec = false;
    refresh_ids(thread, task);
    if (with_command_lines) send_command_line(thread, task);
    return 0;
}

SEC("tp_btf/sys_exit")
int BPF_PROG(on_syscall_exit, struct pt_regs *regs) {
    notice_remapping(regs);
    return 0;
}

// Iterators, which user space runs over all tasks

// Writes the ids of each followed thread. It runs in the recorder, so it also learns which process
// and which PID namespace that is.
SEC("iter/task")
int mark_targets(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!own_process) {
        struct task_struct *recorder = bpf_get_current_task_btf();
        own_namespace_level = recorder->thread_pid->level;
        own_namespace = id_at_level(recorder, own_namespace_level).ns;
        own_process = recorder->tgid;
    }
    if (!task || scope == SCOPE_NOBODY) return 0;
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread && is_target(task)) {
        thread = follow(task);
        if (thread) thread->awaits_exec = scope == SCOPE_COMMAND;
    }
    if (thread) bpf_seq_write(context->meta->seq, &thread->wait.pid, 8);
    return 0;
}

// Sleepable programs may move between CPUs, so the iterators have walkers of their own: one for each
// thread of the recorder that runs them.
enum { WALKER_OF_SOURCES, WALKER_OF_RULES };

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 2);
    __type(key, u32);
    __type(value, struct walker);
} iterator_walkers SEC(".maps");

static __always_inline struct walker *iterator_walker(u32 slot) {
    return bpf_map_lookup_elem(&iterator_walkers, &slot);
}

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct miss);
} question SEC(".maps");

// Fills in the miss that a walk would have at the question's address, if its space still stands. So
// one copy can teach the rules of all binaries on its stack.
SEC("iter/task")
int foresee_miss(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct walker *walker = iterator_walker(WALKER_OF_RULES);
    u32 only = 0;
    struct miss *miss = bpf_map_lookup_elem(&question, &only);
    if (!task || !walker || !miss || miss->file || space_of(task) != miss->space) return 0;
    if (!read_mapping(walker, (u64)BPF_CORE_READ(task, mm), miss->address) || space_of(task) != miss->space) return 0;
    miss->offset = miss->address - walker->mapping.bias;
    miss->file = walker->mapping.file;
    return 0;
}

// Opens a wait for each thread that has not switched since the recording began.
SEC("iter.s/task")
int find_waits(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct walker *walker = iterator_walker(WALKER_OF_SOURCES);
    if (!task || !walker) return 0;
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    u32 cpu = task->thread_info.cpu;
    if (!thread || thread->timeline.phase != PHASE_UNSEEN || !wait_counts(thread, task, cpu)) return 0;

    thread->timeline.found_runtime = task->se.sum_exec_runtime;
    thread->timeline.found_on_cpu = task->on_cpu;
    thread->found_cpu = cpu;
    thread->found_state = state_of(task->__state);
    // One that was woken since the start was asleep at the start.
    if (thread->timeline.woken_at) thread->found_state = STATE_INTERRUPTIBLE;
    thread->found_stack = STACK_EMPTY;
    struct pt_regs *regs = user_registers(task);
    if (has_user_stack(task, regs)) {
        struct copy_request request = {walker, task};
        if (with_wakers && syscall_number(regs) == SYSCALL_FUTEX)
            bpf_copy_from_user_task(&thread->futex_owner, 4, (void *)first_argument(regs) + FUTEX_OWNER_OFFSET, task, 0);
        take_top_registers(walker, regs);
        rewind_cursor(walker, user_pc(regs));
        walker->sample.time = bpf_ktime_get_ns();
        thread->found_stack = !is_64_bit(regs) ? STACK_UNREADABLE : send_copy_of_other(&request) ? walker->sample.user.id : STACK_LOST;
    }
    asm volatile("" ::: "memory");
    thread->timeline.found_since = started_at;
    // A byte for each thread lets user space drain the ring as the copies come.
    bpf_seq_write(context->meta->seq, &cpu, 1);
    return 0;
}

// Writes each wait that is open at a checkpoint, as far as it had come by then.
SEC("iter.s/task")
int list_open_waits(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct walker *walker = iterator_walker(WALKER_OF_SOURCES);
    if (!task || !walker) return 0;
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread) return 0;
    struct timeline line = thread->timeline;
    struct open_wait *open = (void *)walker->window;
    bool has_run = task->on_cpu;
    if (line.phase == PHASE_RUNNING) return 0;
    bpf_probe_read_kernel(open, sizeof open->wait + sizeof open->wake, &thread->wait);
    if (!measure_wait(&line, &open->wait, bpf_ktime_get_ns(), task->se.sum_exec_runtime, has_run, checkpoint_at)) return 0;
    if (open->wait.begin >= report_waits_before || (has_run && !stopped_at)) return 0;

    open->wait.flags = (open->wait.flags & ~WAIT_ESTIMATED) | WAIT_OPEN;
    describe_wait(thread, &open->wait, task, line.phase);
    if (open->wait.state == STATE_PREEMPTED) open->wait.runnable = 0;
    open->object.syscall = -1;
    if (with_wakers) settle_wake(thread, &open->wait, &open->wake);
    if (with_wakers && !has_run && report_waits_before == -1ULL) {
        describe_object(&open->object, &open->wait, task);
        if (open->object.syscall == SYSCALL_FUTEX)
            bpf_copy_from_user_task(&open->object.owner, 4, (void *)open->object.arguments[0] + FUTEX_OWNER_OFFSET, task, 0);
    }
    long bytes = 0;
    if (!has_run && !open->wait.kernel_stack && open->wait.begin >= report_frames_after)
        bytes = bpf_get_task_stack(task, open + 1, MAX_WAIT_KERNEL_FRAMES * 8, 0);
    u64 frames = opaque(bytes > 0 ? bytes / 8UL : 0);
    open->kernel_frames = frames;
    // If the thread has switched meanwhile, what was read is a mixture, and its wait is booked anyway.
    if (frames > MAX_WAIT_KERNEL_FRAMES || *(volatile u64 *)&thread->timeline.since != line.since) return 0;
    // A write that does not fit is tried again, with the same task.
    if (!bpf_seq_write(context->meta->seq, open, sizeof *open + frames * 8) && stopped_at) thread->is_closed = true;
    return 0;
}
