// Times every wait of the followed threads, from switch-out to switch-in.
#include "kernel.h"

#include "arch.h"
#include "shared.h"
#include "state.h"

#include "targets.h"

#include "copy.h"
#include "walk.h"

#include "book.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_NOLOAD 0x400
#define PF_EXITING 0x4
#define CLONE_VM 0x100
#define PROT_EXEC 0x4
#define MREMAP_FIXED 0x2

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Never used: it puts the types that no map holds into the skeleton.
const volatile struct {
    struct rule rule;
    struct copy_header copy;
    struct links links;
    enum message_kind kind;
    enum wait_state state;
    enum stack_end end;
    enum rule_kind rule_kind;
} shared_types;

static __always_inline enum wait_state state_of(u32 task_state) {
    if (!task_state) return STATE_PREEMPTED;
    // With TASK_NOLOAD it is an idle sleep that merely ignores signals.
    bool is_uninterruptible = (task_state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
    return is_uninterruptible ? STATE_UNINTERRUPTIBLE : STATE_INTERRUPTIBLE;
}

// An exiting thread has left the recording: its EXIT record may be written already.
static __always_inline bool counts(struct thread *thread, struct task_struct *task, u32 cpu) {
    return started_at && !stopped_at && !(task->flags & PF_EXITING) && passes_filters(thread, task, cpu);
}

static __always_inline void begin_wait(struct thread *thread, struct task_struct *task, u32 cpu, u64 now) {
    if (key_by_cpu) thread->wait.key.cpu = cpu;
    if (key_by_cgroup) thread->wait.key.cgroup = cgroup_id(task);
    thread->found_since = 0;
    thread->runtime = task->se.sum_exec_runtime;
    // Last, since the closing iterator may take the wait as soon as this is set.
    asm volatile("" ::: "memory");
    thread->since = now;
}

static __noinline int switch_out(void *context, struct thread *thread, struct task_struct *task, u32 state, u64 now) {
    u32 cpu = bpf_get_smp_processor_id();
    if (!counts(thread, task, cpu)) return 0;
    thread->wait.key.state = state_of(state);
    capture_user_stack(thread, task, thread->memory);
    if (thread->wait.key.state == STATE_UNINTERRUPTIBLE) capture_own_kernel_stack(context, thread);
    begin_wait(thread, task, cpu, now);
    return 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool preempt, struct task_struct *prev, struct task_struct *next) {
    u64 now = 0;
    struct thread *leaving = bpf_task_storage_get(&threads, prev, 0, 0);
    if (leaving) {
        now = bpf_ktime_get_ns();
        if (leaving->since | leaving->found_since) end_wait(leaving, prev, now, true, 1);
        // The task's own state, since the tracepoint's is stale when a signal cancelled the sleep.
        switch_out(ctx, leaving, prev, preempt ? 0 : prev->__state, now);
    }
    struct thread *arriving = bpf_task_storage_get(&threads, next, 0, 0);
    if (arriving) end_wait(arriving, next, now ? now : bpf_ktime_get_ns(), false, 0);
    return 0;
}

// A new thread is runnable from birth, and its wait for a CPU is part of its life.
SEC("tp_btf/task_newtask")
int BPF_PROG(on_new_task, struct task_struct *child, u64 clone_flags) {
    struct task_struct *parent = bpf_get_current_task_btf();
    if (scope == SCOPE_THREADS) return 0;
    if (scope == SCOPE_EVERYTHING) {
        if (!is_target(child)) return 0;
    } else if (!bpf_task_storage_get(&threads, parent, 0, 0) && !is_target(parent)) {
        return 0;
    }
    struct thread *thread = follow(child);
    if (!thread) return 0;
    if (clone_flags & CLONE_VM)
        thread->memory = memory_of(child);
    else
        enter_new_space(thread, child);

    u32 cpu = bpf_get_smp_processor_id();
    if (!counts(thread, child, cpu)) return 0;
    struct pt_regs *parent_regs = (struct pt_regs *)bpf_task_pt_regs(parent);
    struct pt_regs *child_regs = (struct pt_regs *)bpf_task_pt_regs(child);
    if (!has_user_stack(child, child_regs))
        clear_stack(thread, END_COMPLETE);
    else if (user_sp(child_regs) == user_sp(parent_regs) && visible_id(parent))
        capture_user_stack(thread, parent, memory_of(parent));
    else
        keep_only_pc(thread, child_regs, END_COMPLETE);
    thread->wait.key.state = STATE_PREEMPTED;
    begin_wait(thread, child, cpu, bpf_ktime_get_ns());
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task) {
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread) return 0;
    thread->awaits_exec = false;
    enter_new_space(thread, task);
    return 0;
}

// Rules must die before the new code can wait, which is sooner than user space hears of it.
// Any thread may remap, followed or not.
static __always_inline int notice_remapping(struct pt_regs *regs) {
    long number = syscall_number(regs);
    if (number != SYSCALL_MMAP && number != SYSCALL_MUNMAP && number != SYSCALL_MPROTECT && number != SYSCALL_MREMAP)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct space_slot *slot = space_slot(memory_of(task));
    if (!slot) return 0;
    u64 executable_pages = task->mm->exec_vm;
    bool adds_code = number == SYSCALL_MMAP && third_argument(regs) & PROT_EXEC;
    bool may_move_code = number == SYSCALL_MREMAP && fourth_argument(regs) & MREMAP_FIXED;
    // A JIT compiler takes the permission from its pages all the time, and they stay what they were.
    bool drops_code = number != SYSCALL_MPROTECT && executable_pages < slot->executable_pages;
    if (adds_code || may_move_code || drops_code) __sync_fetch_and_add(&slot->generation, 1);
    slot->executable_pages = executable_pages;
    return 0;
}

// User space attaches one of these two, whichever is cheaper on its kernel.
SEC("tp_btf/sys_exit")
int BPF_PROG(on_syscall_exit, struct pt_regs *regs) {
    return notice_remapping(regs);
}

SEC("tp_btf/mmap_lock_released")
int BPF_PROG(on_maps_unlocked) {
    return notice_remapping((struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf()));
}

// Runs in the recorder, so it also learns which process and which PID namespace that is.
SEC("iter/task")
int mark_targets(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!own_process) {
        struct task_struct *recorder = bpf_get_current_task_btf();
        own_namespace_level = recorder->thread_pid->level;
        own_namespace = id_at_level(recorder, own_namespace_level).ns;
        own_process = recorder->tgid;
    }
    if (!task || !is_target(task)) return 0;
    struct thread *thread = follow(task);
    if (!thread) return 0;
    thread->awaits_exec = scope == SCOPE_COMMAND;
    enter_new_space(thread, task);
    return 0;
}

// Starts the recording, and opens a wait for each thread that is off its CPU already. A thread
// that turns out to be running will switch before it can be booked, which voids that wait.
SEC("iter.s/task")
int open_waits(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!started_at) started_at = bpf_ktime_get_ns();
    if (!task) return 0;
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    u32 cpu = task->thread_info.cpu;
    if (!thread) return 0;
    thread->found_switches = switches(task);
    if (thread->since || !counts(thread, task, cpu)) return 0;

    thread->runtime = task->se.sum_exec_runtime;
    thread->found_on_cpu = task->on_cpu;
    thread->found_cpu = cpu;
    thread->found_state = state_of(task->__state);
    thread->found_end = END_COMPLETE;
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    if (has_user_stack(task, regs)) {
        struct copy_request request = {.thread = thread, .task = task, .is_found = true};
        struct cursor cursor = {.space = space_of(thread->memory)};
        place_cursor(&cursor, regs);
        if (is_64_bit(regs))
            thread->found_end = send_stack(&request, &cursor) ? END_FOUND : END_LOST;
        else
            thread->found_end = END_CUT;
    }
    asm volatile("" ::: "memory");
    thread->found_since = started_at;
    // A byte for each thread lets user space drain the ring as the copies come.
    bpf_seq_write(context->meta->seq, &cpu, 1);
    return 0;
}

// Stops the recording, and ends the waits that are still open.
SEC("iter/task")
int close_waits(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!stopped_at) stopped_at = bpf_ktime_get_ns();
    if (!task) return 0;
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread) return 0;
    end_wait(thread, task, stopped_at, task->on_cpu, 0);
    u8 progress = 0;
    bpf_seq_write(context->meta->seq, &progress, 1);
    return 0;
}
