// Steps through the frames of HotSpot's generated code, and notes what names each.
//
// User space reads the names from the process a moment later. So each hint carries what tells its
// code from any that takes the same address meanwhile.
#pragma once

#include "hotspot_jvm.h"

#include "hotspot_frames.h"

#define SEEN_SLOT_BITS 15
#define NEWS_INTERVAL_NANOSECONDS 2000000

// The methods and compilations that stacks have held. One that drops out is merely news again.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << SEEN_SLOT_BITS);
    __type(key, u32);
    __type(value, u64);
} seen_java_code SEC(".maps");

u64 last_java_news;
bool has_java_news;

static __always_inline bool see_for_first_time(u64 id) {
    u32 index = id >> (64 - SEEN_SLOT_BITS);
    u64 *seen = bpf_map_lookup_elem(&seen_java_code, &index);
    if (!seen || *seen == id) return false;
    *seen = id;
    return true;
}

static __always_inline void add_java_hint(struct walker *walker, enum hotspot_hint kind, u32 depth, u64 value, u32 more) {
    add_hint(walker, (enum hint_kind)kind, depth, value, more);
}

// Wakes user space, which would else look only ten times a second.
static __always_inline void tell_java_news(struct walker *walker) {
    struct facts_header *header = (void *)java_step_of(walker)->bytes;
    if (!has_java_news || walker->sample.time - last_java_news < NEWS_INTERVAL_NANOSECONDS) return;
    has_java_news = false;
    last_java_news = walker->sample.time;
    header->subject = SUBJECT_JAVA_NEWS;
    send_facts(header, sizeof *header, walker->sample.time);
}

// The kernel keeps 15 bytes of a thread's name, and user space can find the rest.
static __always_inline void tell_java_thread(struct walker *walker, struct task_struct *task) {
    struct facts_header *header = (void *)java_step_of(walker)->bytes;
    u64 *name = (u64 *)task->comm;
    if (!task->comm[14] || !see_for_first_time(mix(mix(name[0] ^ mix(name[1])) ^ task->pid))) return;
    header->subject = SUBJECT_JAVA_THREAD;
    *(u64 *)(header + 1) = thread_pointer(task);
    send_facts(header, sizeof *header + 8, walker->sample.time);
}

// Notes the method of the frame that the step holds. `bytecode` may be newer than the frame's own.
static __always_inline bool note_interpreted(struct walker *walker, struct hotspot_jvm *jvm, u32 depth, u64 bytecode) {
    struct java_step *step = java_step_of(walker);
    u64 method = step->frame.method, body = word_at(method + jvm->method_body);
    if (bpf_probe_read_user(step->bytes, jvm->body_bytes & (MAX_BLOB_BYTES - 1), (void *)body)) return false;
    u64 code = body + jvm->body_bytes, length = STEP_FIELD(u16, step, jvm->body_code_bytes);
    // A native method has no bytecode.
    u64 index = step->frame.bytecode || length ? step->frame.bytecode - code : 0;
    if (index > length) return false;
    if (bytecode - code < length) index = bytecode - code;
    u32 fingerprint = method_fingerprint(step, jvm, body);
    add_java_hint(walker, HINT_JAVA_INTERPRETED, depth, method | index << BYTECODE_SHIFT, fingerprint);
    if (see_for_first_time(mix(mix(method) ^ fingerprint ^ jvm->code.start))) has_java_news = true;
    return true;
}

static __always_inline bool step_in_interpreter(struct walker *walker, struct hotspot_jvm *jvm, u32 depth) {
    struct interpreted_frame *frame = &java_step_of(walker)->frame;
    u64 fp = walker->cursor.fp;
    bpf_probe_read_user(frame, sizeof *frame, (void *)fp - INTERPRETED_BELOW_FP);
    bool is_own = walker->cursor.is_return_address ? fp > walker->cursor.sp : is_running_frame(walker);
    if (is_own && note_interpreted(walker, jvm, depth, depth ? 0 : java_register(r13)))
        return frame->caller_sp > fp && try_caller(walker, jvm, frame->record.return_address, frame->caller_sp, frame->record.caller_fp);
    add_java_hint(walker, HINT_JAVA_BETWEEN_METHODS, depth, 0, 0);
    return !depth && leave_between_methods(walker, jvm);
}

static __always_inline bool step_in_blob(struct walker *walker, struct hotspot_jvm *jvm, u32 depth) {
    struct java_step *step = java_step_of(walker);
    bool is_calling = walker->cursor.is_return_address, is_innermost = walker->hint_count <= 1;
    if (!read_blob(walker, jvm, walker->cursor.pc - is_calling)) {
        add_java_hint(walker, HINT_JAVA_UNKNOWN, depth, 0, 0);
        return false;
    }
    if (BLOB_FIELD(u16, step, jvm, blob_header_bytes) != jvm->nmethod_bytes) {
        add_java_hint(walker, HINT_JAVA_STUB, depth, BLOB_FIELD(u64, step, jvm, blob_name), 0);
        return leave_stub(walker, jvm, !depth);
    }
    u32 number = BLOB_FIELD(u32, step, jvm, nmethod_number);
    u64 place = compiled_pc(walker, jvm) - is_calling;
    add_java_hint(walker, is_calling ? HINT_JAVA_CALLING : HINT_JAVA_INTERRUPTED, depth, place, number);
    if (see_for_first_time(mix(mix(is_calling ? place : step->blob) ^ number))) has_java_news = true;
    return leave_compiled(walker, jvm, is_innermost);
}

// As visit_runtime_frame, plus one. It is global so that the verifier goes through it once.
__noinline int step_in_jvm(u32 slot, u32 depth) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct walker *walker = walker_in(slot);
    if (!walker) return 0;
    u64 image = image_of(task), pc = walker->cursor.pc;
    struct hotspot_jvm *jvm = bpf_map_lookup_elem(&jvms, &image);
    bool is_in_library = walker->mapping.binary != BINARY_JIT;
    if (!jvm || (jvm->state == HOTSPOT_ABSENT && is_in_library)) {
        add_java_hint(walker, HINT_JAVA_QUESTION, depth, is_in_library ? pc : 0, 0);
        walker->restart = RESTART_AT_TOP;
        has_java_news = true;
        tell_java_news(walker);
        return 1 + end_walk(walker, END_COPIED);
    }
    // On aarch64 every JVM is refused, and what follows would not fit the stack of Linux 6.1.
    if (HAS_LINK_REGISTER || jvm->state != HOTSPOT_READY) return 0;
    // Every whole stack ends in the library, so little of the walk is left to do by then.
    if (is_in_library) {
        tell_java_thread(walker, task);
        tell_java_news(walker);
    }
    if (!is_within(&jvm->code, pc)) return 0;

    walker->max_frames = MAX_SAMPLE_FRAMES;
    if (!walker->restart) walker->restart = RESTART_AT_CURSOR;
    // The rest of so deep a stack would be dear to read from a copy, and then be dropped.
    if (depth == MAX_SAMPLE_FRAMES - 1) walker->restart = RESTART_AT_TOP;
    keep_frame(walker, depth, !walker->cursor.is_return_address);
    // Under a Java frame, readers hide it.
    if (pc == jvm->call_stub_return && !walker->hint_count) add_java_hint(walker, HINT_JAVA_STUB, depth, 0, 0);
    bool has_caller = pc == jvm->call_stub_return      ? leave_to_native(walker)
                      : is_within(&jvm->interpreter, pc) ? step_in_interpreter(walker, jvm, depth)
                                                         : step_in_blob(walker, jvm, depth);
    return 1 + (has_caller ? 0 : end_walk(walker, END_FAILED));
}

static __always_inline long visit_hotspot_frame(struct walker *walker, u64 depth) {
    return step_in_jvm(walker->slot, depth) - 1;
}
