// Gets the running task's user stack: from a trail that still holds, by a walk, or as a copy.
#pragma once

#include "generated.h"

#define TRAIL_SET_BITS 6
// A copy from the top has every register. Past this depth it starts at the cursor instead.
#define RESUME_BYTES (48 << 10)

// An instruction and a stack pointer do not identify a stack, so each pair has room for two.
struct trail_set {
    struct trail trails[2];
    u32 last_used;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1 << TRAIL_SET_BITS);
    __type(key, u32);
    __type(value, struct trail_set);
} trail_sets SEC(".maps");

// Tells user space the frames behind the id of the walker's stack, unless it knows them.
static __always_inline bool define_stack(struct walker *walker) {
    struct stack_header *stack = &walker->sample.user;
    u64 *sent = sent_slot(stack->id);
    u64 mark = stack->id ^ epoch, frames = opaque(stack->frames);
    if (!sent || frames > MAX_SAMPLE_FRAMES) return false;
    if (*sent == mark) return true;
    stack->kind = MESSAGE_STACK;
    if (!send(stack, sizeof *stack + frames * 8)) return false;
    *sent = mark;
    return true;
}

// Kernel threads and io_uring's workers have none, nor has a process in the midst of exec.
static __always_inline bool has_user_stack(struct task_struct *task, struct pt_regs *regs) {
    return task->mm->end_code && user_pc(regs);
}

static __always_inline void take_top_registers(struct walker *walker, struct pt_regs *regs) {
    walker->top_sp = user_sp(regs);
    walker->top_fp = user_fp(regs);
    walker->top_link = user_link(regs);
}

static __always_inline void keep_only_pc(struct walker *walker, u64 pc, u64 seed, enum stack_end end) {
    walker->frames[0] = pc;
    walker->sample.user = (struct stack_header){.end = end, .frames = 1, .id = mix(seed ^ pc) & ~1ULL};
}

// Leaves the running task's user stack in a walker, whose time and limit on frames are set.
// It is global so that the verifier goes through it once for each program.
__noinline int walk_user_stack(u32 slot) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct pt_regs *regs = user_registers(task);
    struct walker *walker = walker_in(slot);
    if (!walker) return 0;
    struct stack_header *stack = &walker->sample.user;
    u64 pc = user_pc(regs);
    *stack = (struct stack_header){.end = END_COMPLETE};
    walker->trail.span_count = MAX_SPANS + 1;
    if (!has_user_stack(task, regs)) return 0;
    walker->space = space_of(task);
    if (!is_64_bit(regs)) {
        keep_only_pc(walker, pc, walker->space, END_FAILED);
        return 0;
    }
    take_top_registers(walker, regs);
    walker->slot = slot;
    walker->restart = RESTART_BY_SIZE;
    walker->python = MARK_NONE;
    drop_hints(walker);
    // Without the binaries' numbers, only the space tells apart two programs at one address.
    walk_stack(walker, pc, frame_pointers_only ? walker->space : image_of(task));
    if (stack->end == END_FAILED) {
        // Nothing marks the end of a chain of frame pointers but its breaking off. And with nothing
        // mapped at the top, the registers are still those of the program that an exec has dropped.
        if (frame_pointers_only || !stack->frames) stack->end = END_COMPLETE;
        // A page that could not be read is not on the trail.
        walker->trail.span_count = MAX_SPANS + 1;
    }
    add_runtime_frames(walker, task);
    if (walker->hint_count) {
        stack->hints = define_hints(walker, task);
        stack->id = mix(stack->id ^ stack->hints) & ~1ULL;
        walker->trail.span_count = MAX_SPANS + 1;
    }
    bool may_resume = walker->restart != RESTART_AT_TOP;
    bool goes_on = stack->end == END_TOO_DEEP && walker->max_frames == MAX_SAMPLE_FRAMES && may_resume;
    if (stack->end != END_COPIED && !goes_on) return 0;

    bool is_far = walker->restart == RESTART_AT_CURSOR || walker->cursor.sp - walker->top_sp > RESUME_BYTES;
    struct copy_request request = {walker, task, .is_resumed = goes_on || (may_resume && is_far)};
    u16 walked = stack->frames;
    if (!walker->miss.address) walker->miss.file = 0;
    if (!request.is_resumed) rewind_cursor(walker, pc);
    stack->end = END_COPIED;
    if (send_copy_of_current(&request)) return 0;
    stack->frames = walked;
    stack->end = END_LOST;
    return 0;
}

// The id by which waits name the stack that is in a walker.
static __always_inline u64 stack_id(struct walker *walker) {
    struct stack_header *stack = &walker->sample.user;
    if (stack->end == END_LOST) return STACK_LOST;
    if (!stack->frames) return stack->end == END_COPIED ? stack->id : STACK_EMPTY;
    return define_stack(walker) ? stack->id : STACK_LOST;
}

static __always_inline u64 walk_for_wait(struct walker *walker, u32 slot, u64 now) {
    walker->max_frames = MAX_WAIT_FRAMES;
    walker->sample.time = now;
    walk_user_stack(slot);
    return stack_id(walker);
}

static __always_inline struct trail_set *trail_set_of(u64 tag) {
    u32 index = tag >> (64 - TRAIL_SET_BITS);
    return bpf_map_lookup_elem(&trail_sets, &index);
}

// Tries the older trail of a set, and else walks and replaces it. Leaves the id in the scheduler's
// walker, which has the registers at the top.
__noinline int find_user_stack(u64 tag, u64 now) {
    struct walker *walker = walker_in(WALKER_OF_SCHEDULER);
    struct trail_set *set = trail_set_of(tag);
    if (!walker || !set) return 0;
    struct trail *older = &set->trails[opaque(set->last_used ^ 1) & 1];
    if (older->tag == tag && trail_holds(walker, older)) {
        set->last_used ^= 1;
        walker->sample.user.id = older->id;
        return 0;
    }
    u64 id = walker->sample.user.id = walk_for_wait(walker, WALKER_OF_SCHEDULER, now);
    u64 spans = opaque(walker->trail.span_count);
    if (id & 1 || id == STACK_LOST || spans > MAX_SPANS) return 0;
    walker->trail.tag = tag;
    walker->trail.id = id;
    walker->trail.fp = walker->top_fp - walker->top_sp;
    walker->trail.link = walker->top_link;
    set->last_used ^= 1;
    u64 bytes = __builtin_offsetof(struct trail, spans) + spans * sizeof(struct span);
    bpf_probe_read_kernel(older, bytes, &walker->trail);
    return 0;
}

// The id of the running task's user stack. Waits start from few places, and to check a trail takes a
// fraction of the time of a walk. Interrupts must be off, as the scheduler's walker is used.
static __always_inline u64 recall_user_stack(struct walker *walker, struct task_struct *task, u64 now) {
    struct pt_regs *regs = user_registers(task);
    // The threads of a pool have their stacks at different pages, but at one place within those.
    u64 tag = mix(space_of(task) ^ user_pc(regs) ^ user_sp(regs) << 52);
    struct trail_set *set = trail_set_of(tag);
    if (!set) return STACK_LOST;
    take_top_registers(walker, regs);
    struct trail *latest = &set->trails[opaque(set->last_used) & 1];
    if (latest->tag == tag && trail_holds(walker, latest)) return latest->id;
    find_user_stack(tag, now);
    return walker->sample.user.id;
}
