// The functions that read a stack for a copy. copy.h includes this file twice.

static __noinline bool COPIER(send_pages)(struct copy_request *request, u64 sp, u8 kind) {
    struct task_struct *task = request->task;
    struct walker *walker = request->walker;
    struct bpf_dynptr message;
    u64 address = sp & -STACK_PAGE;
    u32 pages = (copy_end(request, sp) - address + STACK_PAGE - 1) / STACK_PAGE;
    u32 length = sizeof(struct copy_header) + pages * STACK_PAGE;
    u64 waiting = bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA);
    bpf_ringbuf_reserve_dynptr(&messages, length, 0, &message);
    struct copy_header *header = bpf_dynptr_data(&message, 0, sizeof *header);
    if (!header) {
        bpf_ringbuf_discard_dynptr(&message, BPF_RB_NO_WAKEUP);
        return false;
    }
    header->kind = kind;
    header->is_resumed = request->is_resumed;
    header->is_return_address = walker->cursor.is_return_address;
    header->is_after_guess = request->is_resumed && walker->has_guessed;
    header->is_partial = !stack_top(request, sp);
    header->pid = visible_id(task->group_leader);
    header->id = walker->sample.user.id;
    header->time = walker->sample.time;
    header->hints = request->is_resumed ? 0 : walker->sample.user.hints;
    header->image = image_of(task);
    header->thread_pointer = thread_pointer(task);
    header->tid = visible_id(task);
    header->switches = task->nvcsw + task->nivcsw;
    header->address = address;
    header->miss = walker->miss;
    __builtin_memset(header->missing_pages, 0, sizeof header->missing_pages);
    header->pc = walker->cursor.pc;
    header->sp = walker->cursor.sp;
    header->fp = walker->cursor.fp;
    header->link = walker->cursor.link;
    header->goroutine = walker->goroutine;
    bpf_probe_read_kernel(header->registers, SAVED_REGISTER_WORDS * 8, user_registers(task));
    for (u32 page = 0; page < MAX_COPY_PAGES; page++) {
        void *to = bpf_dynptr_data(&message, sizeof *header + page * STACK_PAGE, STACK_PAGE);
        if (!to) break;
        // A frame with a large buffer can leave pages in the middle of a stack untouched.
        u64 error = READ_USER(task, to, STACK_PAGE, address + page * STACK_PAGE);
        header->missing_pages[page / 64] |= error >> 63 << page % 64;
    }
    bpf_ringbuf_submit_dynptr(&message, copy_wake_up_flags(walker, waiting, length + 8));
    return true;
}

// A signal frame names the alternate stack that it lies on. A callback of bpf_loop.
static long COPIER(find_signal_frame)(u64 index, struct search *search) {
    struct task_struct *task = search->request.task;
    struct {
        u64 start, flags, size;
    } stack;
    u64 address = search->end - (index + 2) * 16;
    if (READ_USER(search->request.task, &stack, sizeof stack, address)) return 0;
    if (stack.start != task->sas_ss_sp || stack.size != task->sas_ss_size) return 0;
    READ_USER(search->request.task, &search->found, 8, address + UC_STACK_TO_SP);
    return 1;
}

// Under a handler on an alternate stack, the interrupted code's frames lie elsewhere. 0 if not.
static __noinline u64 COPIER(interrupted_sp)(struct copy_request *request) {
    struct task_struct *task = request->task;
    if (request->walker->cursor.sp - task->sas_ss_sp >= task->sas_ss_size) return 0;
    struct search search = {.request = *request, .end = (task->sas_ss_sp + task->sas_ss_size) & -16};
    bpf_loop(MAX_SIGNAL_FRAME_BYTES / 16, COPIER(find_signal_frame), &search, 0);
    return search.found;
}

// Follows a frame pointer that is still inside the copy. A callback of bpf_loop.
static long COPIER(skip_link)(u64 index, struct search *search) {
    if (search->found < search->start || search->found >= search->end) return 1;
    READ_USER(search->request.task, &search->found, 8, search->found);
    return 0;
}

// A callback of bpf_loop.
static long COPIER(add_link)(u64 index, struct search *search) {
    if (index >= MAX_LINKS) return 1;
    struct frame_record *record = &search->links->records[index];
    if (READ_USER(search->request.task, record, sizeof *record, search->found)) return 1;
    search->links->count = index + 1;
    search->found = record->caller_fp;
    return 0;
}

// Go's frame pointers lead from a thread's own stack to that of a goroutine.
static __noinline void COPIER(send_links)(struct copy_request *request) {
    struct cursor *cursor = &request->walker->cursor;
    struct search search = {
        .request = *request,
        .start = cursor->sp,
        .end = copy_end(request, cursor->sp),
        .found = cursor->fp,
    };
    bpf_loop(MAX_WAIT_FRAMES, COPIER(skip_link), &search, 0);
    if (search.found < STACK_PAGE || search.found & 7) return;
    u64 waiting = bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA);
    struct links *links = bpf_ringbuf_reserve(&messages, sizeof *links, 0);
    if (!links) return;
    links->kind = MESSAGE_LINKS;
    links->count = 0;
    links->id = request->walker->sample.user.id;
    links->first_address = search.found;
    search.links = links;
    bpf_loop(MAX_LINKS, COPIER(add_link), &search, 0);
    bpf_ringbuf_submit(links, wake_up_flags(waiting, sizeof *links + 8));
}

// The frames of one of Go's threads lie on its goroutine's stack and on its own.
static __noinline void COPIER(send_go_stacks)(struct copy_request *request) {
    struct walker *walker = request->walker;
    struct goroutine *goroutine = &walker->goroutine;
    find_goroutine(walker, request->task, IS_OTHER_TASK);
    if (!goroutine->top) return;
    u64 sp = user_sp(user_registers(request->task));
    if (!is_on_stack_of(goroutine, sp)) sp = goroutine->sp;
    if (is_on_stack_of(goroutine, sp) && !is_on_stack_of(goroutine, walker->cursor.sp)) COPIER(send_pages)(request, sp, MESSAGE_PIECE);
    // C may have called back.
    if (is_thread_of_c(walker, request->task) && !is_on_stack_of(&walker->system_stack, walker->cursor.sp))
        COPIER(send_pages)(request, walker->system_stack.sp, MESSAGE_PIECE);
}

// Sends all that user space needs to unwind from the cursor on, and gives the walker's stack the
// id of this copy.
static __always_inline bool COPIER(send_copy)(struct copy_request *request) {
    struct walker *walker = request->walker;
    // Copies leave the last quarter of the ring to the waits and samples themselves.
    if (bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA) > ring_bytes - ring_bytes / 4) return false;
    walker->sample.user.id = __sync_add_and_fetch(&last_copy, 2) | 1;
    COPIER(send_go_stacks)(request);
    u64 interrupted_sp = COPIER(interrupted_sp)(request);
    if (interrupted_sp) COPIER(send_pages)(request, interrupted_sp - RED_ZONE_BYTES, MESSAGE_PIECE);
    COPIER(send_links)(request);
    return COPIER(send_pages)(request, walker->cursor.sp - RED_ZONE_BYTES, MESSAGE_COPY);
}

#undef COPIER
#undef IS_OTHER_TASK
#undef READ_USER
