// The rule for a frame in generated code that no runtime has claimed.
#pragma once

// The first `bytes` of some x86-64 code, which read as a number are in reverse.
static __always_inline bool begins_with(u64 code, u64 pattern, int bytes) {
    return !((code ^ pattern) << (64 - 8 * bytes));
}

// The size of the frame with its return address, where the next instructions show it; else 0.
// That covers the trampolines of `python -X perf`, which keep no frame pointer:
//     sub $8, %rsp; call *%rcx; add $8, %rsp; ret
static __always_inline u32 evident_frame_size(struct cursor *cursor) {
    u64 code;
    if (HAS_LINK_REGISTER || bpf_probe_read_user(&code, sizeof code, (void *)cursor->pc)) return 0;
    if (begins_with(code, 0xc308c48348, 5)) return 16;
    if (cursor->is_return_address) return 0;
    if (begins_with(code, 0xd1ff08ec8348, 6)) return 8;
    if (begins_with(code, 0xc308c48348d1ff, 7)) return 16;
    // Other code has no frame record yet at `push %rbp; mov %rsp, %rbp`, and has none left at `ret`.
    if (begins_with(code, 0xe5894855, 4) || begins_with(code, 0xc3, 1)) return 8;
    return begins_with(code, 0xe58948, 3) ? 16 : 0;
}

static __always_inline struct rule generated_rule(struct walker *walker) {
    struct rule by_record = {.kind = RULE_FRAME_POINTER};
    if (frame_pointers_only) return by_record;
    u32 size = evident_frame_size(&walker->cursor);
    if (size) return (struct rule){.kind = RULE_FROM_SP, .cfa_offset = size, .return_offset = -1};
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
