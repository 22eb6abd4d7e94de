// Walks a user stack by the rules that user space has learnt from earlier copies.
#pragma once

static __always_inline u64 memory_of(struct task_struct *task) {
    return mix((u64)BPF_CORE_READ(task, mm));
}

static __always_inline struct space_slot *space_slot(u64 memory) {
    u32 index = memory >> (64 - SPACE_SLOT_BITS);
    return bpf_map_lookup_elem(&spaces, &index);
}

// Names the code that a process has mapped. Rules are kept under it, and die when it changes.
static __always_inline u64 space_of(u64 memory) {
    struct space_slot *slot = space_slot(memory);
    return mix(memory + (slot ? slot->generation : 0));
}

// The kernel may have put the new address space where an old one was.
static __always_inline void enter_new_space(struct thread *thread, struct task_struct *task) {
    thread->memory = memory_of(task);
    struct space_slot *slot = space_slot(thread->memory);
    if (!slot) return;
    __sync_fetch_and_add(&slot->generation, 1);
    slot->executable_pages = task->mm->exec_vm;
}

static __always_inline u64 find_rule(u64 space, u64 address) {
    u64 tag = mix(space ^ address);
    u32 index = tag >> (64 - RULE_BUCKET_BITS);
    struct rule_bucket *bucket = bpf_map_lookup_elem(&rules, &index);
    if (!bucket) return 0;
    for (int i = 0; i < RULES_PER_BUCKET; i++) {
        u64 rule = *(volatile u64 *)&bucket->slots[i].rule;
        if ((bucket->slots[i].check ^ rule) == tag) return rule;
    }
    return 0;
}

// Reads through a window, since each read of user memory is dear. The window ends with its
// page, since a read fails whole at a page that is not resident.
static __noinline bool read_word(struct thread *thread, u64 address, u64 *word) {
    struct cursor *cursor = &thread->cursor;
    if (address & 7) return false;
    if (address - cursor->window_address >= cursor->window_length) {
        u64 length = STACK_PAGE - (address & (STACK_PAGE - 1));
        if (length > WINDOW_BYTES) length = WINDOW_BYTES;
        cursor->window_length = 0;
        if (bpf_probe_read_user(thread->window, length, (void *)address)) return false;
        cursor->window_address = address;
        cursor->window_length = length;
    }
    *word = thread->window[(address - cursor->window_address) / 8 & (WINDOW_BYTES / 8 - 1)];
    return true;
}

static __always_inline long end_walk(struct thread *thread, enum stack_end end) {
    thread->wait.end = end;
    return 1;
}

struct walk {
    struct thread *thread;
};

// Records the frame at the cursor and moves to its caller. A callback of bpf_loop.
static long walk_frame(u64 depth, struct walk *walk) {
    struct thread *thread = walk->thread;
    struct cursor *cursor = &thread->cursor;
    union {
        u64 word;
        struct rule fields;
    } found = {.fields.kind = RULE_FRAME_POINTER};
    if (depth >= MAX_USER_FRAMES) return 1;
    if (!frame_pointers_only) found.word = find_rule(cursor->space, cursor->pc - cursor->is_return_address);
    struct rule rule = found.fields;
    if (rule.kind == RULE_NONE || rule.kind == RULE_NEEDS_COPY) return end_walk(thread, END_COPIED);

    // Readers look every caller up one byte early, which an address that no call precedes must
    // make up for.
    bool is_exact = !cursor->is_return_address || rule.kind == RULE_SIGNAL;
    thread->frames[depth] = cursor->pc + (depth && is_exact);
    thread->wait.user_frames = depth + 1;
    thread->wait.key.stack = mix(thread->wait.key.stack ^ cursor->pc);
    if (rule.kind == RULE_OUTERMOST) return end_walk(thread, END_COMPLETE);
    if (rule.kind == RULE_FRAME_POINTER) {
        if (!cursor->fp) return end_walk(thread, cursor->is_return_address ? END_COMPLETE : END_CUT);
        rule = (struct rule){.kind = RULE_FROM_FP, .cfa_offset = 16, .fp_offset = -16, .return_offset = -1};
    }

    u64 cfa = (rule.kind == RULE_FROM_FP ? cursor->fp : cursor->sp) + rule.cfa_offset;
    u64 old_fp = cursor->fp;
    cursor->pc = cursor->link;
    cursor->link = 0;
    cursor->sp = cfa;
    // The lowest address first, so that one window holds them all.
    if (rule.fp_offset && !read_word(thread, cfa + rule.fp_offset, &cursor->fp)) return 1;
    if (rule.kind == RULE_SIGNAL && !read_word(thread, cfa, &cursor->sp)) return 1;
    if (rule.return_offset && !read_word(thread, cfa + rule.return_offset * 8, &cursor->pc)) return 1;
    if (rule.kind == RULE_FROM_FP && rule.fp_offset && cursor->fp == old_fp) return 1;
    cursor->pc = code_address(cursor->pc);
    cursor->is_return_address = rule.kind != RULE_SIGNAL;
    if (cursor->pc) return 0;
    return end_walk(thread, rule.return_offset ? END_COMPLETE : END_CUT);
}

static __always_inline void place_cursor(struct cursor *cursor, struct pt_regs *regs) {
    cursor->pc = user_pc(regs);
    cursor->sp = user_sp(regs);
    cursor->fp = user_fp(regs);
    cursor->link = user_link(regs);
    cursor->is_return_address = false;
    cursor->window_length = 0;
}

// Kernel threads and io_uring's workers have none, nor has a process in the midst of exec.
static __always_inline bool has_user_stack(struct task_struct *task, struct pt_regs *regs) {
    return task->mm->end_code && user_pc(regs);
}

static __always_inline void clear_stack(struct thread *thread, enum stack_end end) {
    thread->wait.user_frames = 0;
    thread->wait.kernel_frames = 0;
    thread->wait.own_frames = 0;
    thread->wait.key.stack = 1;
    thread->wait.end = end;
}

static __always_inline void keep_only_pc(struct thread *thread, struct pt_regs *regs, enum stack_end end) {
    clear_stack(thread, end);
    thread->frames[0] = user_pc(regs);
    thread->wait.user_frames = 1;
    thread->wait.key.stack = mix(space_of(thread->memory) ^ thread->frames[0]);
}

// Gives the thread's wait the user stack of `task`, which must be the running task.
static __always_inline void capture_user_stack(struct thread *thread, struct task_struct *task, u64 memory) {
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    struct cursor *cursor = &thread->cursor;
    struct walk walk = {thread};
    clear_stack(thread, END_COMPLETE);
    if (!has_user_stack(task, regs)) return;
    if (!is_64_bit(regs)) return keep_only_pc(thread, regs, END_CUT);

    place_cursor(cursor, regs);
    cursor->space = thread->wait.key.stack = space_of(memory);
    thread->wait.end = END_CUT;
    bpf_loop(MAX_USER_FRAMES, walk_frame, &walk, 0);
    // Nothing marks the end of a chain of frame pointers but its breaking off.
    if (frame_pointers_only && thread->wait.user_frames < MAX_USER_FRAMES) thread->wait.end = END_COMPLETE;
    if (thread->wait.end != END_COPIED) return;

    // A copy from the top has every register. One from here reaches a far or separate stack.
    bool is_resumed = cursor->sp - user_sp(regs) > MAX_COPY_BYTES / 4;
    if (!is_resumed) {
        thread->wait.user_frames = 0;
        place_cursor(cursor, regs);
    }
    struct copy_request request = {.thread = thread, .task = task, .is_resumed = is_resumed};
    if (!send_stack(&request, cursor)) thread->wait.end = END_LOST;
}
