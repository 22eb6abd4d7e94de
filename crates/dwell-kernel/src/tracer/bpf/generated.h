// The rule for a frame in generated code that no runtime has claimed.
#pragma once

// The first `bytes` of some x86-64 code, which read as a number are in reverse.
static __always_inline bool begins_with(u64 code, u64 pattern, int bytes) {
    return !((code ^ pattern) << (64 - 8 * bytes));
}

static __always_inline struct rule frame_of(s32 size, s16 fp_offset) {
    return (struct rule){.kind = RULE_FROM_SP, .cfa_offset = size, .fp_offset = fp_offset, .return_offset = -1};
}

// The rule that the next instructions show, or one of size 0. That covers every instruction of the
// two kinds of trampoline of `python -X perf`, and the ends of functions that keep a frame pointer:
//     sub $8, %rsp; call *%rcx; add $8, %rsp; ret
//     push %rbp; mov %rsp, %rbp; call *%rcx; pop %rbp; ret
static __always_inline struct rule evident_rule(u64 code, bool is_return_address) {
    u64 after_call = begins_with(code, 0xd1ff, 2) ? code >> 16 : code;
    if (begins_with(after_call, 0xc308c48348, 5)) return frame_of(16, 0);
    if (begins_with(after_call, 0xc35d, 2)) return frame_of(16, -16);
    if (is_return_address) return frame_of(0, 0);
    if (begins_with(code, 0xd1ff08ec8348, 6) || begins_with(code, 0xe5894855, 4) || begins_with(code, 0xc3, 1))
        return frame_of(8, 0);
    return frame_of(begins_with(code, 0xe58948, 3) ? 16 : 0, 0);
}

static __always_inline struct rule generated_rule(struct walker *walker) {
    struct rule by_record = {.kind = RULE_FRAME_POINTER};
    if (frame_pointers_only) return by_record;
    // A failed read leaves zeros.
    u64 code;
    bpf_probe_read_user(&code, sizeof code, (void *)walker->cursor.pc);
    struct rule evident = evident_rule(code, walker->cursor.is_return_address);
    if (!HAS_LINK_REGISTER && evident.cfa_offset) return evident;
    if (walker->space_of_frame_pointers == walker->space) return by_record;
    // A process stands in for a file here. User space names it, unless its jitdump has unwind records.
    u64 image = image_of(bpf_get_current_task_btf());
    if (bpf_map_lookup_elem(&binaries, &image)) {
        walker->space_of_frame_pointers = walker->space;
        return by_record;
    }
    walker->miss = (struct miss){walker->last_address, -1, image, walker->space};
    return (struct rule){.kind = RULE_NEEDS_COPY};
}
