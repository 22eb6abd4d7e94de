// Sends a stack to user space, to be unwound there.
#pragma once

#define MAX_COPY_PAGES 48
#define MAX_COPY_BYTES (MAX_COPY_PAGES * STACK_PAGE)
// A signal frame with the largest set of vector registers fits in this.
#define MAX_SIGNAL_FRAME_BYTES 16384

struct copy_request {
    struct thread *thread;
    struct task_struct *task;
    // The task is not the running one: only a sleepable program may ask.
    u64 is_found;
    u64 is_resumed;
};

static __always_inline long read_user(struct copy_request *request, void *to, u32 length, u64 from) {
    if (request->is_found) return bpf_copy_from_user_task(to, length, (void *)from, request->task, 0);
    return bpf_probe_read_user(to, length, (void *)from);
}

// Nothing records where a stack ends, but the arguments lie above the main one, and C libraries
// put a thread's control block above its stack.
static __always_inline u64 stack_top(struct task_struct *task, u64 sp) {
    u64 limit = (sp & -STACK_PAGE) + MAX_COPY_BYTES;
    u64 arguments = task->mm->start_stack + 8;
    u64 control_block = thread_pointer(task);
    if (sp - task->sas_ss_sp < task->sas_ss_size && task->sas_ss_sp + task->sas_ss_size < limit)
        return task->sas_ss_sp + task->sas_ss_size;
    if (arguments > sp && arguments < limit) return arguments;
    return control_block > sp && control_block < limit ? control_block : limit;
}

static __noinline bool send_pages(struct copy_request *request, struct cursor *cursor, u64 sp, u8 kind) {
    struct task_struct *task = request->task;
    struct bpf_dynptr message;
    u64 address = sp & -STACK_PAGE;
    u32 pages = (stack_top(task, sp) - address + STACK_PAGE - 1) / STACK_PAGE;
    u32 length = sizeof(struct copy_header) + pages * STACK_PAGE;
    u64 waiting = bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA);
    bpf_ringbuf_reserve_dynptr(&messages, length, 0, &message);
    struct copy_header *header = bpf_dynptr_data(&message, 0, sizeof *header);
    if (!header) {
        bpf_ringbuf_discard_dynptr(&message, BPF_RB_NO_WAKEUP);
        return false;
    }
    header->kind = kind;
    header->is_found = request->is_found;
    header->is_resumed = request->is_resumed;
    header->is_return_address = cursor->is_return_address;
    header->serial = request->thread->wait.key.serial;
    header->pid = visible_id(task->group_leader);
    header->time = bpf_ktime_get_ns();
    header->space = cursor->space;
    header->address = address;
    header->missing_pages = 0;
    header->pc = cursor->pc;
    header->sp = cursor->sp;
    header->fp = cursor->fp;
    header->link = cursor->link;
    bpf_probe_read_kernel(header->registers, SAVED_REGISTER_WORDS * 8, (void *)bpf_task_pt_regs(task));
    for (u32 page = 0; page < MAX_COPY_PAGES; page++) {
        void *to = bpf_dynptr_data(&message, sizeof *header + page * STACK_PAGE, STACK_PAGE);
        if (!to) break;
        // A frame with a large buffer can leave pages in the middle of a stack untouched.
        u64 error = read_user(request, to, STACK_PAGE, address + page * STACK_PAGE);
        header->missing_pages |= error >> 63 << page;
    }
    bpf_ringbuf_submit_dynptr(&message, wake_up_flags(waiting, length + 8));
    return true;
}

struct search {
    struct copy_request request;
    u64 start, end;
    u64 found;
    struct links *links;
};

// A signal frame names the alternate stack that it lies on. A callback of bpf_loop.
static long find_signal_frame(u64 index, struct search *search) {
    struct task_struct *task = search->request.task;
    struct {
        u64 start, flags, size;
    } stack;
    u64 address = search->end - (index + 2) * 16;
    if (read_user(&search->request, &stack, sizeof stack, address)) return 0;
    if (stack.start != task->sas_ss_sp || stack.size != task->sas_ss_size) return 0;
    read_user(&search->request, &search->found, 8, address + UC_STACK_TO_SP);
    return 1;
}

// Under a handler on an alternate stack, the interrupted code's frames lie elsewhere.
static __noinline void send_interrupted_stack(struct copy_request *request, struct cursor *cursor) {
    struct task_struct *task = request->task;
    if (cursor->sp - task->sas_ss_sp >= task->sas_ss_size) return;
    struct search search = {.request = *request, .end = (task->sas_ss_sp + task->sas_ss_size) & -16};
    bpf_loop(MAX_SIGNAL_FRAME_BYTES / 16, find_signal_frame, &search, 0);
    if (search.found) send_pages(request, cursor, search.found, MESSAGE_PIECE);
}

// Follows a frame pointer that is still inside the copy. A callback of bpf_loop.
static long skip_link(u64 index, struct search *search) {
    if (search->found < search->start || search->found >= search->end) return 1;
    read_user(&search->request, &search->found, 8, search->found);
    return 0;
}

// A callback of bpf_loop.
static long add_link(u64 index, struct search *search) {
    if (index >= MAX_LINKS) return 1;
    struct frame_record *record = &search->links->records[index];
    if (read_user(&search->request, record, sizeof *record, search->found)) return 1;
    search->links->count = index + 1;
    search->found = record->caller_fp;
    return 0;
}

// Go's frame pointers lead from a thread's own stack to that of a goroutine.
static __noinline void send_links(struct copy_request *request, struct cursor *cursor) {
    struct search search = {
        .request = *request,
        .start = cursor->sp,
        .end = stack_top(request->task, cursor->sp),
        .found = cursor->fp,
    };
    bpf_loop(MAX_USER_FRAMES, skip_link, &search, 0);
    if (search.found < STACK_PAGE || search.found & 7) return;
    u64 waiting = bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA);
    struct links *links = bpf_ringbuf_reserve(&messages, sizeof *links, 0);
    if (!links) return;
    links->kind = MESSAGE_LINKS;
    links->count = 0;
    links->serial = request->thread->wait.key.serial;
    links->first_address = search.found;
    search.links = links;
    bpf_loop(MAX_LINKS, add_link, &search, 0);
    bpf_ringbuf_submit(links, wake_up_flags(waiting, sizeof *links + 8));
}

// Sends all that user space needs to unwind from the cursor on.
static __always_inline bool send_stack(struct copy_request *request, struct cursor *cursor) {
    // Copies leave the last quarter of the ring to the waits themselves.
    u64 waiting = bpf_ringbuf_query(&messages, BPF_RB_AVAIL_DATA);
    if (copies_paused || waiting > ring_bytes - ring_bytes / 4) return false;
    send_interrupted_stack(request, cursor);
    send_links(request, cursor);
    return send_pages(request, cursor, cursor->sp, MESSAGE_COPY);
}
