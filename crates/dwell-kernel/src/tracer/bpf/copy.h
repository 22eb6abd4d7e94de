// Sends a copy of a stack to user space, to be unwound there.
//
// Some kernels can deadlock when user memory is read into the ring. User space refuses those.
#pragma once

#define MAX_COPY_BYTES (MAX_COPY_PAGES * STACK_PAGE)
// For a stack whose end is unknown.
#define BLIND_COPY_BYTES (48 * STACK_PAGE)
// A function may keep data below the stack pointer, and tables written by hand read it there.
#define RED_ZONE_BYTES 128
// A signal frame with the largest set of vector registers fits in this.
#define MAX_SIGNAL_FRAME_BYTES 16384
#define URGENT_WAKE_UP_NANOSECONDS 500000

u64 last_copy;
u64 last_urgent_wake_up;

struct copy_request {
    struct walker *walker;
    struct task_struct *task;
    u64 is_resumed;
};

// Nothing records where a stack ends, but the arguments lie above the main one, and C libraries
// put a thread's control block above its stack. 0 if none of these is in reach.
static __always_inline u64 stack_top(struct copy_request *request, u64 sp) {
    struct task_struct *task = request->task;
    struct walker *walker = request->walker;
    u64 limit = (sp & -STACK_PAGE) + MAX_COPY_BYTES;
    u64 go_top = top_of_go_stack(walker, task, sp);
    if (go_top) return go_top < limit ? go_top : 0;
    u64 arguments = task->mm->start_stack + 8;
    u64 control_block = thread_pointer(task);
    if (sp - task->sas_ss_sp < task->sas_ss_size && task->sas_ss_sp + task->sas_ss_size < limit)
        return task->sas_ss_sp + task->sas_ss_size;
    if (arguments > sp && arguments < limit) return arguments;
    return control_block > sp && control_block < limit ? control_block : 0;
}

static __always_inline u64 copy_end(struct copy_request *request, u64 sp) {
    u64 top = stack_top(request, sp);
    return top ? top : (sp & -STACK_PAGE) + BLIND_COPY_BYTES;
}

// Until a missing rule is loaded, every stack through it is copied. So that cannot wait.
static __always_inline u64 copy_wake_up_flags(struct walker *walker, u64 waiting, u64 added) {
    if (!walker->miss.file || walker->sample.time < last_urgent_wake_up + URGENT_WAKE_UP_NANOSECONDS)
        return wake_up_flags(waiting, added);
    last_urgent_wake_up = walker->sample.time;
    return BPF_RB_FORCE_WAKEUP;
}

struct search {
    struct copy_request request;
    u64 start, end;
    u64 found;
    struct links *links;
};

// Another task's memory takes a helper that may sleep, and the verifier keeps every function that
// mentions it from the other programs.
#define COPIER(name) name##_of_current
#define IS_OTHER_TASK false
#define READ_USER(task, to, length, from) bpf_probe_read_user(to, length, (void *)(from))
#include "copier.h"

#define COPIER(name) name##_of_other
#define IS_OTHER_TASK true
#define READ_USER(task, to, length, from) bpf_copy_from_user_task(to, length, (void *)(from), task, 0)
#include "copier.h"
