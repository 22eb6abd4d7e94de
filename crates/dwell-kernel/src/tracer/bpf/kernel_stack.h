// Gets the kernel stack of a wait.
#pragma once

#define KERNEL_TRAIL_BITS 8
#define KERNEL_SCAN_BYTES 2048
// The least size of a kernel stack, to which it is aligned.
#define KERNEL_STACK_BYTES 16384
#define MAX_OWN_FRAMES 8

// The kernel takes about 2 us to unwind a stack. The waits of one user stack mostly have one kernel
// stack, so its return addresses are looked for where they lay before.
struct kernel_trail {
    u64 user_stack;
    u64 id;
    u32 epoch;
    struct span span;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1 << KERNEL_TRAIL_BITS);
    __type(key, u32);
    __type(value, struct kernel_trail);
} kernel_trails SEC(".maps");

// The return address in __schedule below the tracepoint; the frames above it are ours.
u64 scheduler_address;

// A callback of bpf_loop.
static long hash_kernel_frame(u64 index, struct walk *walk) {
    if (index >= MAX_WAIT_KERNEL_FRAMES) return 1;
    walk->walker->sample.user.id = mix(walk->walker->sample.user.id ^ walk->walker->frames[index]);
    return 0;
}

// The id of the kernel stack that takes up `bytes` of the walker's frames.
static __always_inline u64 kernel_stack_id(struct walker *walker, long bytes) {
    struct walk walk = {walker};
    struct stack_header *stack = &walker->sample.user;
    if (bytes <= 0) return STACK_EMPTY;
    *stack = (struct stack_header){.end = END_COMPLETE, .frames = bytes / 8UL, .is_kernel = true};
    bpf_loop(stack->frames, hash_kernel_frame, &walk, 0);
    stack->id &= ~1ULL;
    return define_stack(walker) ? stack->id : STACK_EMPTY;
}

// Finds the scheduler among the frames in the window, and leaves its index as the window's length.
// It asks the kernel for the name, which needs no access to kallsyms. A callback of bpf_loop.
static long find_scheduler(u64 index, struct walk *walk) {
    static const char scheduler[] = "__schedule";
    char name[sizeof scheduler] = {};
    if (index >= MAX_OWN_FRAMES) return 1;
    u64 *frame = &walk->walker->window[index];
    if (!scheduler_address) {
        bpf_snprintf(name, sizeof name, "%ps", frame, sizeof *frame);
        if (!bpf_strncmp(name, sizeof name, scheduler)) scheduler_address = *frame;
    }
    if (*frame != scheduler_address) return 0;
    walk->walker->window_length = index;
    return 1;
}

// Unlike the stack of a sleeping task, this one shows mutex_lock, io_schedule and their like.
static __noinline u64 own_kernel_stack(void *context, struct walker *walker) {
    struct walk walk = {walker};
    long bytes = bpf_get_stack(context, walker->window, MAX_WAIT_KERNEL_FRAMES * 8, 0);
    walker->window_length = 0;
    bpf_loop(MAX_OWN_FRAMES, find_scheduler, &walk, 0);
    u64 own = walker->window_length % MAX_OWN_FRAMES;
    bpf_probe_read_kernel(walker->frames, MAX_WAIT_KERNEL_FRAMES * 8, &walker->window[own]);
    return kernel_stack_id(walker, bytes - own * 8);
}

struct scan {
    struct walker *walker;
    struct span *span;
};

// Finds the place of each frame but the outermost, which may lie past a gap of random size.
// A callback of bpf_loop.
static long place_kernel_frame(u64 place, struct scan *scan) {
    struct span *span = scan->span;
    u64 index = opaque(span->count);
    if (place >= KERNEL_SCAN_BYTES / 8 || index >= WORDS_PER_SPAN || index + 1 >= scan->walker->sample.user.frames) return 1;
    // The verifier of Linux 6.12.122 forgets the index's bound at the comparison of index + 1.
    if (scan->walker->window[place] != scan->walker->frames[opaque(index) % WORDS_PER_SPAN]) return 0;
    add_word(span, place, scan->walker->window[place], false);
    return 0;
}

static __always_inline struct kernel_trail *kernel_trail_of(u64 user_stack) {
    u32 index = mix(user_stack) >> (64 - KERNEL_TRAIL_BITS);
    return bpf_map_lookup_elem(&kernel_trails, &index);
}

// Whether the kernel stack at `sp` is the one that went with this user stack before. If so, the
// scheduler's walker has its id.
__noinline int recall_kernel_stack(u64 user_stack, u64 sp) {
    struct walker *walker = walker_in(WALKER_OF_SCHEDULER);
    struct kernel_trail *trail = kernel_trail_of(user_stack);
    if (!walker || !trail || trail->user_stack != user_stack || trail->epoch != epoch) return false;
    u64 bytes = opaque(trail->span.bytes);
    if (!bytes || bytes > KERNEL_SCAN_BYTES || bpf_probe_read_kernel(walker->window, bytes, (void *)sp)) return false;
    walker->sample.user.id = trail->id;
    return span_matches(&trail->span, walker->window, 0);
}

// Gives an id to the kernel stack at `sp`, whose frames take up `bytes` in the scheduler's walker.
__noinline int learn_kernel_stack(u64 user_stack, u64 sp, long bytes) {
    struct walker *walker = walker_in(WALKER_OF_SCHEDULER);
    struct kernel_trail *trail = kernel_trail_of(user_stack);
    if (!walker || !trail) return 0;
    u64 id = walker->sample.user.id = kernel_stack_id(walker, bytes);
    // A scan costs more than unwinding, so a slot is filled once in an epoch.
    if ((trail->id && trail->epoch == epoch) || !id || user_stack & 1) return 0;
    u64 length = opaque(KERNEL_STACK_BYTES - sp % KERNEL_STACK_BYTES);
    if (length > KERNEL_SCAN_BYTES) length = KERNEL_SCAN_BYTES;
    struct scan scan = {walker, &trail->span};
    trail->span.count = trail->span.bytes = 0;
    if (!bpf_probe_read_kernel(walker->window, length, (void *)sp)) bpf_loop(length / 8, place_kernel_frame, &scan, 0);
    if (!trail->span.count || trail->span.count + 1 != walker->sample.user.frames) trail->span.bytes = 0;
    trail->user_stack = user_stack;
    trail->id = id;
    trail->epoch = epoch;
    return 0;
}

// The stack of a task that is about to run again.
static __always_inline u64 sleeping_kernel_stack(struct walker *walker, struct task_struct *task, u64 user_stack) {
    u64 sp = saved_kernel_sp(task);
    if (!recall_kernel_stack(user_stack, sp))
        learn_kernel_stack(user_stack, sp, bpf_get_task_stack(task, walker->frames, MAX_WAIT_KERNEL_FRAMES * 8, 0));
    return walker->sample.user.id;
}
