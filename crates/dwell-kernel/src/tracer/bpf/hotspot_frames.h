// Finds the caller of each kind of frame in HotSpot's generated code, on x86-64.
//
// A frame that has called another is easy. An interrupted one may be half built or half gone, which
// its instructions or its registers show.
#pragma once

#define INTERPRETED_BELOW_FP __builtin_offsetof(struct interpreted_frame, record)
// Below those slots lies one more, which the interpreter pushes last.
#define INTERPRETED_FIXED_BYTES (INTERPRETED_BELOW_FP + 8)
#define SMALLEST_COMPILED_FRAME 32
// The most that the arguments and locals of a method are taken to need.
#define MAX_LOCALS_BYTES (64 << 10)
#define MAX_STUB_FRAME_BYTES 8192
#define MAX_STUB_PUSHES 16
#define MAX_METHOD_PUSHES 4
// The check that ends a prologue, once the frame is built.
#define ENTRY_BARRIER_BYTES 18
#define NO_PLACE (-1)

#if defined(__TARGET_ARCH_x86)
struct pt_regs___java {
    unsigned long ax, bx, di, r11, r13;
} __attribute__((preserve_access_index));
#define java_register(name) (((struct pt_regs___java *)user_registers(bpf_get_current_task_btf()))->name)
#else
#define java_register(name) 0
#endif

// Instructions and names, as the little-endian numbers that begin with them.
enum {
    OP_PUSH_RBP = 0x55,
    OP_POP_RBP = 0x5d,
    OP_POP_TO_STACK = 0x8f,
    OP_RET = 0xc3,
    OP_LEAVE = 0xc9,
    OP_CALL = 0xe8,
    OP_JUMP_IF = 0x800f,
    OP_JUMP_RCX = 0xe1ff,
    OP_LOAD_ENTRY = 0x4b8b48,
    OP_LEA_R13 = 0x6c8d4c,
    OP_MOV_R13_RSP = 0xec8b4c,
    OP_MOV_RBP_RSP = 0xec8b48,
    OP_SUB_RSP = 0xec8348,
    OP_SUB_RSP_LONG = 0xec8148,
    OP_ADD_8_TO_RSP = 0x08c48348,
    OP_STORE_RBP = 0x6c8948,
    OP_STORE_RBP_LONG = 0xac8948,
    OP_STORE_EAX = 0x248489,
    OP_COMPARE_RSP = 0x673b49,
    OP_COMPARE_RSP_LONG = 0xa73b49,
    OP_COMPARE_THREAD = 0x7f8349,
    OP_COMPARE_THREAD_LONG = 0x7f8149,
};
#define NAME(a, b, c, d) ((a) | (b) << 8 | (c) << 16 | (d) << 24)
#define NAME_OF_ADAPTERS NAME('I', '2', 'C', '/')
#define NAME_OF_HANDLE_ADAPTERS NAME('M', 'e', 't', 'h')
#define NAME_OF_DISPATCH NAME('v', 't', 'a', 'b')
#define NAME_OF_INLINE_CACHES NAME('I', 'n', 'l', 'i')
#define NAME_OF_UPCALL NAME('u', 'p', 'c', 'a')
#define NAME_OF_CACHE_FLUSH NAME('f', 'l', 'u', 's')
#define NAME_OF_JNI_GETTERS NAME('j', 'n', 'i', '_')
#define NAME_OF_DEOPTIMISER NAME('D', 'e', 'o', 'p')
#define NAME_OF_TRAP NAME('U', 'n', 'c', 'o')

static __always_inline bool go_to_caller(struct walker *walker, u64 pc, u64 sp, u64 fp) {
    walker->cursor = (struct cursor){.pc = pc, .sp = sp, .fp = fp, .is_return_address = true};
    return true;
}

// Java code is only ever called by generated code.
static __always_inline bool try_caller(struct walker *walker, struct hotspot_jvm *jvm, u64 pc, u64 sp, u64 fp) {
    return is_within(&jvm->code, pc) && go_to_caller(walker, pc, sp, fp);
}

// For a frame that ends at `sp` with the caller's frame pointer and the return address.
static __noinline bool try_frame_end(struct walker *walker, struct hotspot_jvm *jvm, u64 sp) {
    struct frame_record *record = &java_step_of(walker)->record;
    bpf_probe_read_user(record, sizeof *record, (void *)sp - sizeof *record);
    return try_caller(walker, jvm, record->return_address, sp, record->caller_fp);
}

// The same where the frame pointer is still the caller's.
static __noinline bool try_return_before(struct walker *walker, struct hotspot_jvm *jvm, u64 sp) {
    return try_caller(walker, jvm, word_at(sp - 8), sp, walker->cursor.fp);
}

// If the instruction at `pc` builds or removes a frame, the bytes of that frame so far.
static __noinline s64 unfinished_frame_bytes(u64 pc) {
    u64 next = word_at(pc), before = word_at(pc - 8);
    u32 op = next & 0xffffff;
    u8 first = next, seventh = next >> 48, last = before >> 56;
    bool probes_stack = op == OP_STORE_EAX && seventh == 0xff;
    bool may_return = (next & 0xf0ff) == OP_JUMP_IF && seventh == OP_RET;
    if (first == OP_PUSH_RBP || first == OP_RET || probes_stack || may_return) return 8;
    if (first == OP_POP_RBP || op == OP_MOV_RBP_RSP) return 16;
    if (op == OP_SUB_RSP || op == OP_SUB_RSP_LONG)
        return last == OP_PUSH_RBP || before >> 32 == ((u64)OP_MOV_RBP_RSP << 8 | OP_PUSH_RBP) ? 16 : NO_PLACE;
    bool polls = op == OP_COMPARE_RSP || op == OP_COMPARE_RSP_LONG || op == OP_COMPARE_THREAD || op == OP_COMPARE_THREAD_LONG;
    return polls && (last == OP_POP_RBP || last == OP_LEAVE) ? 8 : NO_PLACE;
}

static __always_inline bool leave_unfinished(struct walker *walker, struct hotspot_jvm *jvm, s64 bytes) {
    u64 end = walker->cursor.sp + bytes;
    return bytes == 8 ? try_return_before(walker, jvm, end) : try_frame_end(walker, jvm, end);
}

// Compiled methods

static __always_inline bool is_deoptimiser(struct java_step *step, struct hotspot_jvm *jvm, u64 pc) {
    if (!jvm->has_offsets)
        return pc == BLOB_FIELD(u64, step, jvm, nmethod_deoptimiser) || pc == BLOB_FIELD(u64, step, jvm, nmethod_handle_deoptimiser);
    pc -= step->blob;
    return pc == BLOB_FIELD(u32, step, jvm, nmethod_deoptimiser) || pc == BLOB_FIELD(u32, step, jvm, nmethod_handle_deoptimiser);
}

// The place that the frame has reached. One that awaits deoptimisation keeps it in a slot.
static __always_inline u64 compiled_pc(struct walker *walker, struct hotspot_jvm *jvm) {
    struct java_step *step = java_step_of(walker);
    if (!is_deoptimiser(step, jvm, walker->cursor.pc)) return walker->cursor.pc;
    return word_at(walker->cursor.sp + BLOB_FIELD(s32, step, jvm, nmethod_original_pc));
}

// `is_innermost` says that it has called no other Java method, and so may have pushed some words.
static __always_inline bool leave_compiled(struct walker *walker, struct hotspot_jvm *jvm, bool is_innermost) {
    struct java_step *step = java_step_of(walker);
    u64 pc = walker->cursor.pc, sp = walker->cursor.sp;
    u64 end = sp + 8 * (u64)BLOB_FIELD(u32, step, jvm, blob_frame_words);
    // What links a method handle to its target has no frame.
    if (end == sp) return try_return_before(walker, jvm, sp + 8);
    if (!walker->cursor.is_return_address) {
        s64 unfinished = unfinished_frame_bytes(pc);
        if (unfinished != NO_PLACE) return leave_unfinished(walker, jvm, unfinished);
        // A whole frame is aligned. A return address of its own on top is that of a call on its way out.
        if (sp & 8 && !is_in_blob(step, word_at(sp)) && try_return_before(walker, jvm, sp + 8)) return true;
        u64 code = BLOB_FIELD(u64, step, jvm, blob_code), entry = BLOB_FIELD(u64, step, jvm, nmethod_entry);
        if (jvm->has_offsets) {
            code = step->blob + (u32)code;
            entry = code + (u16)entry;
        }
        u64 prologue_end = code + BLOB_FIELD(s16, step, jvm, blob_prologue_end);
        u32 op = word_at(pc) & 0xffffff;
        if (pc < prologue_end) {
            if (op == OP_STORE_RBP || op == OP_STORE_RBP_LONG) return try_return_before(walker, jvm, end);
            if (pc <= entry || pc + ENTRY_BARRIER_BYTES < prologue_end) return try_return_before(walker, jvm, sp + 8);
        }
        if ((u8)op == OP_POP_TO_STACK) end += 8;
    }
    for (u32 pushed = 0; pushed <= MAX_METHOD_PUSHES; pushed++) {
        if (try_frame_end(walker, jvm, end + 8 * pushed)) return true;
        if (!is_innermost) break;
    }
    return false;
}

// The interpreter

static __always_inline bool is_near_above(u64 address, u64 sp) {
    return address - sp < MAX_LOCALS_BYTES;
}

// On its way into a method or out of one, the interpreter keeps the caller's stack pointer in one
// of three registers. 0 if none fits.
static __always_inline u64 caller_sp_in_registers(u64 sp) {
    u64 leaving = java_register(bx), entering = java_register(r13), leaving_native = java_register(r11);
    if (is_near_above(leaving, sp)) return leaving;
    if (is_near_above(entering, sp)) return entering;
    return is_near_above(leaving_native, sp) ? leaving_native : 0;
}

// For code that was interrupted while the frame pointer was its caller's.
static __always_inline bool leave_frameless(struct walker *walker, struct hotspot_jvm *jvm) {
    u64 sp = walker->cursor.sp, fp = walker->cursor.fp, caller_sp = caller_sp_in_registers(sp);
    if (!caller_sp) return false;
    if ((word_at(walker->cursor.pc) & 0xffffff) == OP_MOV_RBP_RSP) return try_caller(walker, jvm, word_at(sp + 8), caller_sp, fp);
    return try_caller(walker, jvm, java_register(r13), caller_sp, fp) ||
           (caller_sp != sp && try_caller(walker, jvm, word_at(sp), caller_sp, fp)) ||
           try_caller(walker, jvm, java_register(ax), caller_sp, fp) || try_caller(walker, jvm, java_register(di), caller_sp, fp);
}

// Whether the frame pointer is that of a frame whose slots are not all pushed yet.
static __always_inline bool is_building_frame(struct walker *walker) {
    return walker->cursor.fp - walker->cursor.sp < INTERPRETED_FIXED_BYTES;
}

// Whether interrupted code belongs to the frame that the step holds, and not to one that it called.
static __always_inline bool is_running_frame(struct walker *walker) {
    u64 sp = walker->cursor.sp, fp = walker->cursor.fp, calling_sp = java_step_of(walker)->frame.calling_sp;
    if (fp < sp || is_building_frame(walker)) return false;
    // From JDK 22 it counts words from the frame pointer.
    u64 address = (s64)calling_sp < 0 ? fp + 8 * calling_sp : calling_sp;
    return !calling_sp || address - sp < SMALLEST_COMPILED_FRAME;
}

static __always_inline bool leave_between_methods(struct walker *walker, struct hotspot_jvm *jvm) {
    struct interpreted_frame *frame = &java_step_of(walker)->frame;
    u64 sp = walker->cursor.sp, fp = walker->cursor.fp, caller_sp = caller_sp_in_registers(sp);
    // Under -XX:+PreserveFramePointer a compiled caller's frame pointer can be as near.
    if (!is_building_frame(walker) || (caller_sp && caller_sp <= fp)) return leave_frameless(walker, jvm);
    return try_caller(walker, jvm, frame->record.return_address, fp == sp ? caller_sp : frame->caller_sp, frame->record.caller_fp);
}

// Stubs

// Whether the instruction before `address` calls into the step's blob, directly or by a constant.
static __noinline bool calls_blob(struct java_step *step, u64 address) {
    u64 before = word_at(address - 8);
    u64 target = (u8)(before >> 24) == OP_CALL ? address + ((s64)before >> 32) : word_at(address - 11);
    return is_in_blob(step, target);
}

// Whether two bytes of an instruction stand for memory at rsp and some offset.
static __always_inline bool is_stack_operand(u16 bytes) {
    return (bytes & 0xff07) == 0x2404;
}

// Whether an adapter has come to moving the arguments, for which it may use rax.
static __always_inline bool moves_arguments(u64 next) {
    u32 op = next & 0xffffff;
    bool uses_stack = is_stack_operand(next >> 8) || is_stack_operand(next >> 16) || is_stack_operand(next >> 24);
    return (uses_stack && op != OP_LEA_R13) || op == OP_LOAD_ENTRY || (u16)op == OP_JUMP_RCX;
}

// An adapter from compiled code puts the return address in rax and the caller's stack pointer in
// r13. It then makes room for the arguments, with the return address on top of them.
static __always_inline bool leave_adapter(struct walker *walker, struct hotspot_jvm *jvm) {
    u64 sp = walker->cursor.sp, next = word_at(walker->cursor.pc);
    u64 caller_sp = (next & 0xffffff) == OP_MOV_R13_RSP ? sp : java_register(r13);
    if (!is_near_above(caller_sp, sp)) return try_return_before(walker, jvm, sp + 8);
    return try_caller(walker, jvm, java_register(ax), caller_sp, walker->cursor.fp) ||
           try_caller(walker, jvm, word_at(sp), moves_arguments(next) ? caller_sp : sp + 8, walker->cursor.fp);
}

// Most stubs keep a frame pointer. That of the entry barrier has a word more above it.
static __always_inline bool leave_by_frame_pointer(struct walker *walker, struct hotspot_jvm *jvm) {
    u64 fp = walker->cursor.fp, end = fp + (word_at(fp + 8) == -1 ? 24 : 16), pc = word_at(end - 8);
    return fp - walker->cursor.sp < MAX_STUB_FRAME_BYTES && calls_blob(java_step_of(walker), pc) &&
           try_caller(walker, jvm, pc, end, word_at(fp));
}

// For the stubs through which native code calls Java.
static __always_inline bool leave_to_native(struct walker *walker) {
    u64 fp = walker->cursor.fp, pc = word_at(fp + 8);
    return pc && is_near_above(fp, walker->cursor.sp) && go_to_caller(walker, pc, fp + 16, word_at(fp));
}

// Stubs have no common shape, so a word counts as the return address only if it follows a call of
// this very blob. `has_registers` holds for the frame that was interrupted last.
static __always_inline bool leave_stub(struct walker *walker, struct hotspot_jvm *jvm, bool has_registers) {
    struct java_step *step = java_step_of(walker);
    u64 pc = walker->cursor.pc, sp = walker->cursor.sp;
    u32 name = word_at(BLOB_FIELD(u64, step, jvm, blob_name));
    s64 bytes = 8 * (s64)BLOB_FIELD(s32, step, jvm, blob_frame_words);
    if (walker->cursor.is_return_address) {
        if (name == NAME_OF_UPCALL) return leave_to_native(walker);
        if ((bytes > 0 && try_frame_end(walker, jvm, sp + bytes)) || leave_by_frame_pointer(walker, jvm)) return true;
        // Those that pass an exception on have no frame, and only align the stack for their call.
        return (u32)word_at(pc) == OP_ADD_8_TO_RSP && try_return_before(walker, jvm, sp + 16);
    }
    // These two rewrite the frames of their callers.
    if (name == NAME_OF_DEOPTIMISER || name == NAME_OF_TRAP) return false;
    if (name == NAME_OF_CACHE_FLUSH || name == NAME_OF_JNI_GETTERS) return go_to_caller(walker, word_at(sp), sp + 8, walker->cursor.fp);
    if (name == NAME_OF_DISPATCH || name == NAME_OF_INLINE_CACHES) return try_return_before(walker, jvm, sp + 8);
    if (name == NAME_OF_ADAPTERS) return has_registers && leave_adapter(walker, jvm);
    if (name == NAME_OF_HANDLE_ADAPTERS) return has_registers && leave_frameless(walker, jvm);
    s64 unfinished = unfinished_frame_bytes(pc);
    if (unfinished != NO_PLACE && leave_unfinished(walker, jvm, unfinished)) return true;
    if (leave_by_frame_pointer(walker, jvm)) return true;
    // The interpreter calls through registers.
    if (is_within(&jvm->interpreter, word_at(sp))) return try_return_before(walker, jvm, sp + 8);
    // The JVM's own code calls those that copy arrays.
    if (walker->cursor.fp == sp && !is_within(&jvm->code, word_at(sp + 8))) return leave_to_native(walker);
    for (u32 pushed = 0; pushed < MAX_STUB_PUSHES; pushed++)
        if (calls_blob(step, word_at(sp + 8 * pushed))) return try_return_before(walker, jvm, sp + 8 * pushed + 8);
    return bytes > 0 && try_frame_end(walker, jvm, sp + bytes);
}
