// Walks a user stack by the rules that user space has loaded.
//
// The tests compile this file for user space too, so it takes from the kernel only bpf_loop,
// bpf_probe_read_user and the functions declared below.
#pragma once

#define STACK_PAGE 4096
// The most that one read of a walk brings in, and the most that one span of a trail covers.
#define WINDOW_BYTES 2048
#define SPAN_BYTES 8192
#define WORDS_PER_SPAN 32
// Words are compared this many at a time, since a branch for each would cost more.
#define WORDS_PER_TURN 4
#define MAX_SPANS 16
// Further than this, a read of its own is cheaper than the bytes in between. It is less than a
// page, so a span never covers a page that the thread has not touched.
#define MAX_GAP_BYTES 1024
#define MAPPING_SLOT_BITS 7

// A chunk has these beside the index of each byte's rule. The walker's `last_rule` has them beside
// its kind.
enum byte_mark {
    BYTE_GUESSED = 0x20,
    // What a return address just after the byte is, unless it simply follows a call.
    BYTE_ENDS_DIRECT_CALL = 0x40,
    BYTE_BEFORE_TRAMPOLINE = 0x80,
    BYTE_ENDS_NO_CALL = 0xc0,
    BYTE_MARKS = 0xe0,
};

struct cursor {
    u64 pc, sp, fp, link;
    // Where `fp` was read from: 0 while it is the register's value.
    u64 fp_slot;
    bool is_return_address;
    // A frame record gives the caller's stack pointer only where a call pushes its return address.
    bool is_sp_estimated;
};

// A range of a process's memory, in one version of its address space.
struct mapping {
    u64 space;
    u64 start, end;
    // An address less this is its offset in the file.
    u64 bias;
    u64 file;
    u32 binary;
};

// Some words of a stack that lie close together.
struct span {
    // From the stack pointer at the top.
    s64 offset;
    u16 bytes;
    u16 count;
    // A word that points into the stack is kept relative to its top, so that one trail serves all
    // threads of a pool.
    u8 is_relative[WORDS_PER_SPAN];
    u16 places[WORDS_PER_SPAN];
    u64 values[WORDS_PER_SPAN];
};

// Every word on which a walk depended. While they all hold, so does its result.
struct trail {
    u64 tag;
    u64 id;
    // The frame pointer and the link register at the top, if the walk used them.
    u64 fp, link;
    bool uses_fp, uses_link;
    // More than MAX_SPANS when the words did not fit.
    u16 span_count;
    struct span spans[MAX_SPANS];
};

// Where a copy begins, if the walk needs one.
enum restart { RESTART_BY_SIZE, RESTART_AT_CURSOR, RESTART_AT_TOP };

struct walker {
    // Here and not on the BPF stack, which spares the verifier from tracking them.
    struct cursor cursor;
    u64 top_sp, top_fp, top_link;
    u64 space;
    // A runtime raises it, since its frames may take several native ones each.
    u32 max_frames;
    u8 slot;
    u8 restart;
    // The mark of the first Python binary on the stack.
    u8 python;
    u32 hint_count;
    u64 hint_hash;
    struct miss miss;
    struct goroutine goroutine, system_stack;
    // The rule that was used last, which recursion uses again.
    u64 last_address;
    struct rule last_rule;
    u8 has_guessed;
    // The space that was last found to have generated code that keeps frame pointers.
    u64 space_of_frame_pointers;
    struct mapping mapping;
    struct mapping mappings[1 << MAPPING_SLOT_BITS];
    u64 window_address;
    u64 window_length;
    u64 window[SPAN_BYTES / 8];
    struct trail trail;
    bool has_diverged;
    // The result, laid out as its message.
    struct sample_header sample;
    u64 frames[MAX_SAMPLE_FRAMES + MAX_KERNEL_FRAMES];
};

struct walk {
    struct walker *walker;
};

// Sets `walker->mapping`, or returns false if nothing is mapped at the address.
static bool find_mapping(struct walker *walker, u64 address);
// Sets `walker->last_rule` from the binary of that mapping, or returns false if it has no such chunk.
static bool find_loaded_rule(struct walker *walker, u64 offset);
// The rule at the cursor, in generated code.
static struct rule generated_rule(struct walker *walker);
// Moves the cursor by one of the RULE_GO kinds, or ends the walk and returns 1.
int step_across_go_stacks(struct walker *walker);

// Sees each frame in a marked binary or in generated code. Gives VISIT_NATIVE to leave it to the
// rules. Else it has kept the frame and moved the cursor, and gives what walk_frame would.
#define VISIT_NATIVE (-1)
static long visit_runtime_frame(struct walker *walker, u64 depth);

static __always_inline u64 mix(u64 word) {
    word = (word ^ (word >> 32)) * 0x9e3779b97f4a7c15ULL;
    return (word ^ (word >> 29)) * 0xbf58476d1ce4e5b9ULL;
}

// Keeps the compiler from dropping a bound that the verifier needs to see.
static __always_inline u64 opaque(u64 value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Reads through a window, since each read of user memory is dear. The window ends with its
// page, since a read fails whole at a page that is not resident.
static __always_inline bool read_word(struct walker *walker, u64 address, u64 *word) {
    if (address & 7) return false;
    if (address - walker->window_address >= walker->window_length) {
        u64 length = opaque(STACK_PAGE - (address & (STACK_PAGE - 1)));
        if (length > WINDOW_BYTES) length = WINDOW_BYTES;
        walker->window_length = 0;
        if (bpf_probe_read_user(walker->window, length, (void *)address)) return false;
        walker->window_address = address;
        walker->window_length = length;
    }
    *word = walker->window[(address - walker->window_address) / 8 & (WINDOW_BYTES / 8 - 1)];
    return true;
}

// The word also fills the rest of its turn, until others take those places.
static __always_inline void add_word(struct span *span, u64 place, u64 value, bool is_relative) {
    u64 index = span->count++;
#pragma unroll
    for (u64 ahead = 0; ahead < WORDS_PER_TURN; ahead++) {
        u64 slot = opaque(index | ahead) & (WORDS_PER_SPAN - 1);
        span->places[slot] = place;
        span->values[slot] = value;
        span->is_relative[slot] = is_relative;
    }
    if (place * 8 >= span->bytes) span->bytes = place * 8 + 8;
}

// Adds a word of the stack to the trail.
static __always_inline void depend_on(struct walker *walker, u64 address, u64 value, bool is_relative) {
    struct trail *trail = &walker->trail;
    s64 offset = address - walker->top_sp;
    struct span *span = &trail->spans[(trail->span_count - 1) & (MAX_SPANS - 1)];
    u64 place = offset - span->offset;
    if (!trail->span_count || span->count == WORDS_PER_SPAN || place >= SPAN_BYTES || place > span->bytes + MAX_GAP_BYTES) {
        span = &trail->spans[trail->span_count++ & (MAX_SPANS - 1)];
        // A saved frame pointer, which is noted only when it is used, lies a word lower.
        place = address & (STACK_PAGE - 1) ? 8 : 0;
        span->offset = offset - place;
        span->bytes = span->count = 0;
    }
    add_word(span, place / 8, value - (is_relative ? walker->top_sp : 0), is_relative);
}

static __always_inline void depend_on_fp(struct walker *walker) {
    struct cursor *cursor = &walker->cursor;
    if (cursor->fp_slot)
        depend_on(walker, cursor->fp_slot, cursor->fp, cursor->fp != 0);
    else
        walker->trail.uses_fp = true;
}

static __always_inline long end_walk(struct walker *walker, enum stack_end end) {
    walker->sample.user.end = end;
    return 1;
}

static __always_inline struct rule rule_in(struct chunk *chunk, u64 offset) {
    u8 byte = chunk->rule_of_byte[offset % CHUNK_BYTES];
    struct rule rule = chunk->rules[byte % RULES_PER_CHUNK];
    rule.kind |= byte & BYTE_MARKS;
    return rule;
}

// Sets `last_rule` to the rule for an address, or returns false if nothing is mapped there.
static __always_inline bool find_rule(struct walker *walker, u64 address) {
    struct mapping *mapping = &walker->mapping;
    if (address == walker->last_address) return true;
    if (address - mapping->start >= mapping->end - mapping->start && !find_mapping(walker, address)) return false;
    walker->last_address = address;
    walker->last_rule = (struct rule){.kind = mapping->binary == BINARY_JIT ? RULE_FRAME_POINTER : RULE_NEEDS_COPY};
    if (mapping->binary == BINARY_JIT) return true;
    u64 offset = address - mapping->bias;
    if (!find_loaded_rule(walker, offset)) walker->miss = (struct miss){address, offset, mapping->file, walker->space};
    return true;
}

// Moves the cursor to the caller of a native frame.
static __always_inline long step_native(struct walker *walker, struct rule rule) {
    struct cursor *cursor = &walker->cursor;
    bool follows_record = rule.kind == RULE_FRAME_POINTER;
    if (follows_record) {
        rule = (struct rule){.kind = RULE_FROM_FP, .cfa_offset = 16, .fp_offset = -16, .return_offset = HAS_LINK_REGISTER ? 1 : -1};
    } else if (HAS_LINK_REGISTER && cursor->is_sp_estimated && rule.kind == RULE_FROM_SP && rule.fp_offset) {
        rule.kind = RULE_FROM_FP;
        rule.cfa_offset = -rule.fp_offset;
    }
    if (rule.kind == RULE_FROM_FP) depend_on_fp(walker);
    if (follows_record) {
        // Zero marks the outermost frame, but interrupted code may use the register for anything.
        if (!cursor->fp) return end_walk(walker, cursor->is_return_address ? END_COMPLETE : END_FAILED);
        // The chain may hop to another stack, as Go's does, but never down this one.
        if (cursor->fp >= walker->top_sp && cursor->fp < cursor->sp) return end_walk(walker, END_FAILED);
    }
    u64 cfa = (rule.kind == RULE_FROM_FP ? cursor->fp : cursor->sp) + rule.cfa_offset;
    if (!follows_record && cfa < cursor->sp + cursor->is_return_address) return end_walk(walker, END_FAILED);

    cursor->sp = cfa;
    // The lowest address first, so that one window holds them all.
    if (rule.fp_offset) {
        cursor->fp_slot = cfa + rule.fp_offset;
        if (!read_word(walker, cursor->fp_slot, &cursor->fp)) return end_walk(walker, END_FAILED);
    }
    if (rule.kind == RULE_SIGNAL) {
        if (!read_word(walker, cfa, &cursor->sp)) return end_walk(walker, END_FAILED);
        depend_on(walker, cfa, cursor->sp, true);
    }
    if (rule.return_offset) {
        u64 slot = cfa + (HAS_LINK_REGISTER ? rule.fp_offset : 0) + rule.return_offset * 8;
        if (!read_word(walker, slot, &cursor->pc)) return end_walk(walker, END_FAILED);
        depend_on(walker, slot, cursor->pc, false);
    } else {
        if (!cursor->link) return end_walk(walker, END_FAILED);
        cursor->pc = cursor->link;
        walker->trail.uses_link = true;
    }
    cursor->link = 0;
    // The interrupted code may have kept its caller in the register that follows the frame pointer.
    if (HAS_LINK_REGISTER && rule.kind == RULE_SIGNAL && read_word(walker, cursor->fp_slot + 8, &cursor->link))
        depend_on(walker, cursor->fp_slot + 8, cursor->link, false);
    cursor->pc = code_address(cursor->pc);
    cursor->is_return_address = rule.kind != RULE_SIGNAL;
    cursor->is_sp_estimated = follows_record;
    return cursor->pc || !cursor->is_return_address ? 0 : end_walk(walker, END_COMPLETE);
}

// Readers look every caller up one byte early, which an address that no call precedes must make up for.
static __always_inline void keep_frame(struct walker *walker, u64 depth, bool is_exact) {
    struct stack_header *stack = &walker->sample.user;
    walker->frames[depth & (MAX_SAMPLE_FRAMES - 1)] = walker->cursor.pc + (depth && is_exact);
    stack->frames = depth + 1;
    stack->id = mix(stack->id ^ walker->cursor.pc) + walker->mapping.binary;
}

// Ends a walk that has come to a word which is no return address. If the table of the interrupted
// function has led there, it may be wrong, and user space has other ways.
static __always_inline long reject_caller(struct walker *walker, u64 depth) {
    return end_walk(walker, depth == 1 && !walker->cursor.is_sp_estimated ? END_COPIED : END_FAILED);
}

// Records the frame at the cursor and moves to its caller. A callback of bpf_loop.
static long walk_frame(u64 depth, struct walk *walk) {
    struct walker *walker = walk->walker;
    struct cursor *cursor = &walker->cursor;
    if (depth >= walker->max_frames) return 1;
    // A call can be the last instruction of its function.
    if (!find_rule(walker, cursor->pc - cursor->is_return_address)) return reject_caller(walker, depth);
    // No direct call leads to generated code: then the frame pointer was not its own but its caller's.
    u8 kind = walker->last_rule.kind, guesses = BYTE_GUESSED | BYTE_ENDS_DIRECT_CALL * cursor->is_sp_estimated;
    if (__builtin_expect(kind & (guesses | BYTE_BEFORE_TRAMPOLINE), 0)) {
        if (kind & BYTE_BEFORE_TRAMPOLINE && cursor->is_return_address) {
            if ((kind & BYTE_ENDS_NO_CALL) == BYTE_BEFORE_TRAMPOLINE) {
                keep_frame(walker, depth, true);
                return end_walk(walker, END_COMPLETE);
            }
            if ((kind & ~BYTE_MARKS) != RULE_NEEDS_COPY) return reject_caller(walker, depth);
        }
        walker->has_guessed |= kind & guesses;
    }
    if (walker->mapping.binary >> MARK_SHIFT || walker->mapping.binary == BINARY_JIT) {
        long verdict = visit_runtime_frame(walker, depth);
        if (verdict != VISIT_NATIVE) return verdict != 0;
        if (walker->mapping.binary == BINARY_JIT) walker->last_rule = generated_rule(walker);
    }
    struct rule rule = walker->last_rule;
    rule.kind &= ~BYTE_MARKS;
    if (rule.kind == RULE_NEEDS_COPY) return end_walk(walker, END_COPIED);
    keep_frame(walker, depth, !cursor->is_return_address || rule.kind == RULE_SIGNAL);
    if (rule.kind == RULE_OUTERMOST) return end_walk(walker, END_COMPLETE);
    if (rule.kind >= RULE_GO_SYSTEM_STACK && rule.kind <= RULE_GO_KEEPS_FP) return step_across_go_stacks(walker) ? 1 : 0;
    return step_native(walker, rule);
}

static __always_inline void rewind_cursor(struct walker *walker, u64 pc) {
    walker->cursor = (struct cursor){.pc = pc, .sp = walker->top_sp, .fp = walker->top_fp, .link = walker->top_link};
    walker->sample.user.frames = 0;
}

// Walks from `pc` and the three registers at the top. The id is a hash of `seed` and the frames.
static __always_inline void walk_stack(struct walker *walker, u64 pc, u64 seed) {
    struct walk walk = {walker};
    rewind_cursor(walker, pc);
    walker->last_address = -1;
    walker->mapping.start = walker->mapping.end = 0;
    walker->miss.address = 0;
    walker->has_guessed = 0;
    walker->window_length = 0;
    walker->trail.span_count = 0;
    walker->trail.uses_fp = walker->trail.uses_link = false;
    walker->sample.user.id = seed;
    walker->sample.user.end = END_TOO_DEEP;
    bpf_loop(MAX_SAMPLE_FRAMES, walk_frame, &walk, 0);
    if (walker->has_guessed && walker->sample.user.end == END_COMPLETE) walker->sample.user.end = END_GUESSED;
    walker->sample.user.id = mix(walker->sample.user.id ^ walker->sample.user.end) & ~1ULL;
}

// Whether the words of a span are those in `window`, of a stack whose top is at `sp`.
static __always_inline bool span_matches(struct span *span, u64 *window, u64 sp) {
    u64 differences = 0, count = span->count;
#pragma unroll
    for (u64 i = 0; i < WORDS_PER_SPAN; i++) {
        if (i % WORDS_PER_TURN == 0 && opaque(count) <= i) break;
        u64 word = window[span->places[i] & (SPAN_BYTES / 8 - 1)];
        differences |= (word - sp * span->is_relative[i]) ^ span->values[i];
    }
    return !differences;
}

static __always_inline bool span_holds(struct walker *walker, struct span *span) {
    u64 bytes = opaque(span->bytes);
    return bytes <= SPAN_BYTES && !bpf_probe_read_user(walker->window, bytes, (void *)(walker->top_sp + span->offset)) &&
           span_matches(span, walker->window, walker->top_sp);
}

struct check {
    struct walker *walker;
    struct trail *trail;
};

// Checks a span after the first, and notes a failure in the walker. A callback of bpf_loop.
static long check_later_span(u64 index, struct check *check) {
    check->walker->has_diverged = !span_holds(check->walker, &check->trail->spans[(index + 1) & (MAX_SPANS - 1)]);
    return check->walker->has_diverged;
}

// Whether a walk from the registers at the top would go as the one that left this trail. Most have
// one span, and a call costs as much as checking it.
static __always_inline bool trail_holds(struct walker *walker, struct trail *trail) {
    struct check check = {walker, trail};
    if (trail->uses_fp && trail->fp != walker->top_fp - walker->top_sp) return false;
    if (trail->uses_link && trail->link != walker->top_link) return false;
    if (!trail->span_count) return true;
    if (!span_holds(walker, &trail->spans[0])) return false;
    walker->has_diverged = false;
    bpf_loop(trail->span_count - 1, check_later_span, &check, 0);
    return !walker->has_diverged;
}
