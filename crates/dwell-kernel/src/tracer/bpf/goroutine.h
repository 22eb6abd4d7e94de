// Follows Go from a thread's own stack to that of the goroutine which it works for.
//
// The runtime's structures are known by their pointing at each other, so nothing has to be taught,
// and the first copy of a stack is as good as a walk.
#pragma once

// Where a thread's `m` holds its goroutine: at the first from Go 1.25, and at the second before.
#define GO_CURRENT_IN_THREAD 184
#define GO_CURRENT_PLACES 2
// A thread that Go made by itself has its thread pointer within so many bytes of its `m`.
#define GO_THREAD_BYTES 1024

// `is_other` must be a constant, since only programs that may sleep can read another task.
static __always_inline bool read_go(struct task_struct *task, bool is_other, void *to, u32 length, u64 from) {
    if (from < STACK_PAGE || from & 7) return false;
    return !(is_other ? bpf_copy_from_user_task(to, length, (void *)from, task, 0) : bpf_probe_read_user(to, length, (void *)from));
}

// Sets `system_stack`, if `address` is that of a `g` which has a thread.
static __always_inline bool find_system_stack(struct walker *walker, struct task_struct *task, bool is_other, u64 address) {
    struct goroutine *found = &walker->system_stack;
    if (!read_go(task, is_other, found, sizeof *found, address)) return false;
    u64 thread = found->thread;
    return read_go(task, is_other, &address, 8, thread) && read_go(task, is_other, found, sizeof *found, address) &&
           found->thread == thread && found->bottom < found->top;
}

// Sets `system_stack` and `goroutine`. The latter has no thread if this is not one of Go's, and no
// top if it works for no goroutine now.
static __always_inline void find_goroutine(struct walker *walker, struct task_struct *task, bool is_other) {
    struct goroutine *found = &walker->goroutine;
    u64 address = 0;
    found->thread = found->top = 0;
    // C's thread-local variables can displace Go's. Compiled Go code also has it in a register.
    read_go(task, is_other, &address, 8, thread_pointer(task) + GO_THREAD_LOCAL);
    if (!find_system_stack(walker, task, is_other, address) && !find_system_stack(walker, task, is_other, go_register(user_registers(task)))) return;
    u64 thread = walker->system_stack.thread;
    for (u32 place = 0; place < GO_CURRENT_PLACES; place++) {
        if (!read_go(task, is_other, &address, 8, thread + GO_CURRENT_IN_THREAD + 8 * place)) continue;
        if (!read_go(task, is_other, found, sizeof *found, address)) continue;
        u64 size = found->top - found->bottom;
        if (found->thread == thread && size && !(size & (size - 1))) return;
    }
    *found = (struct goroutine){.thread = thread};
}

static __always_inline bool is_on_stack_of(struct goroutine *goroutine, u64 sp) {
    return goroutine->thread && sp >= goroutine->bottom && sp < goroutine->top;
}

// Whether C code may run on this thread.
static __always_inline bool is_thread_of_c(struct walker *walker, struct task_struct *task) {
    // There Go itself needs no thread pointer.
    if (HAS_LINK_REGISTER) return thread_pointer(task);
    return thread_pointer(task) - walker->goroutine.thread > GO_THREAD_BYTES;
}

// The top of the stack that holds `sp`, if Go made that stack; else 0. It only estimates the others.
static __always_inline u64 top_of_go_stack(struct walker *walker, struct task_struct *task, u64 sp) {
    if (is_on_stack_of(&walker->goroutine, sp)) return walker->goroutine.top;
    bool is_own = walker->goroutine.thread && !is_thread_of_c(walker, task) && task->pid != task->tgid;
    return is_own && is_on_stack_of(&walker->system_stack, sp) ? walker->system_stack.top : 0;
}

// The stack pointer that the function at the cursor had before it left its stack, or 0.
static __always_inline u64 sp_before_switch(struct walker *walker, struct rule rule) {
    struct goroutine *goroutine = &walker->goroutine;
    if (rule.kind == RULE_GO_CALLS_C) {
        // A callback may move the goroutine's stack, so its depth is saved. Without a goroutine
        // that word is the stack pointer itself.
        struct {
#if HAS_LINK_REGISTER
            u64 goroutine, depth;
#else
            u64 depth, goroutine;
#endif
        } saved;
        if (!read_go(0, false, &saved, sizeof saved, walker->cursor.sp + (HAS_LINK_REGISTER ? 0 : rule.cfa_offset))) return 0;
        if (!saved.goroutine) return saved.depth;
        return read_go(0, false, goroutine, sizeof *goroutine, saved.goroutine) ? goroutine->top - saved.depth : 0;
    }
    if (rule.kind != RULE_GO_KEEPS_FP) {
        find_goroutine(walker, bpf_get_current_task_btf(), false);
        if (is_on_stack_of(goroutine, goroutine->sp)) return goroutine->sp;
    }
    if (HAS_LINK_REGISTER) return rule.kind == RULE_GO_KEEPS_FP ? walker->cursor.fp + 8 : 0;
    return rule.fp_offset ? walker->cursor.fp : 0;
}

// It is global so that the verifier goes through it once, and not at each turn of a walk.
__noinline int step_across_go_stacks(struct walker *walker) {
    if (!walker) return 1;
    struct cursor *cursor = &walker->cursor;
    struct rule rule = walker->last_rule;
    // The result depends on more than the words of one stack.
    walker->trail.span_count = MAX_SPANS + 1;
    u64 sp = sp_before_switch(walker, rule);
    cursor->is_return_address = true;
    if (HAS_LINK_REGISTER) cursor->link = cursor->is_sp_estimated = 0;
    if (rule.kind == RULE_GO_GROWS_STACK) {
        if (!sp) return end_walk(walker, walker->goroutine.thread && !walker->goroutine.top ? END_COMPLETE : END_FAILED);
        cursor->sp = sp;
        cursor->pc = walker->goroutine.pc;
        if (HAS_LINK_REGISTER) {
            // The function has no frame yet, so it stands as if it had been interrupted.
            cursor->link = walker->goroutine.links[0] ? walker->goroutine.links[0] : walker->goroutine.links[1];
            cursor->is_return_address = false;
        }
        return 0;
    }
    // There the frame record lies across the stack pointer, and `cfa_offset` is the size of the frame.
    if (HAS_LINK_REGISTER) sp -= 8;
    if (rule.fp_offset) {
        if (!read_go(0, false, &cursor->fp, 8, sp)) return end_walk(walker, END_FAILED);
        sp += 8;
    }
    if (!read_go(0, false, &cursor->pc, 8, sp)) return end_walk(walker, END_FAILED);
    cursor->sp = sp + (HAS_LINK_REGISTER ? rule.cfa_offset : 8);
    return 0;
}
