// What user space has found out about each JVM, and how its code and methods are looked up.
#pragma once

#define MAX_CODE_HEAPS 4
#define MAX_BLOB_BYTES 512
#define MAX_SEGMENT_HOPS 4096
#define FREE_SEGMENT 0xff
#define BYTECODE_SHIFT 48

enum hotspot_state {
    // The process has no JVM, or one that is still starting.
    HOTSPOT_ABSENT,
    HOTSPOT_REFUSED,
    HOTSPOT_READY,
};

// The comments say what `value` and `more` hold.
enum hotspot_hint {
    // Is this process a JVM? An address in its library, if the walk met one.
    HINT_JAVA_QUESTION = HINT_FIRST_OF_HOTSPOT,
    // The method, below the bytecode's index; the method's fingerprint.
    HINT_JAVA_INTERPRETED,
    // The last byte of a call in compiled code; the number of the compilation.
    HINT_JAVA_CALLING,
    // The same for an interrupted instruction.
    HINT_JAVA_INTERRUPTED,
    // The address of the stub's name, or 0.
    HINT_JAVA_STUB,
    HINT_JAVA_BETWEEN_METHODS,
    HINT_JAVA_UNKNOWN,
};

enum hotspot_subject {
    // No bytes: it makes user space read the hints while the process lives.
    SUBJECT_JAVA_NEWS = SUBJECT_FIRST_OF_HOTSPOT,
    // The thread pointer of a thread whose name may have been cut.
    SUBJECT_JAVA_THREAD,
};

struct hotspot_range {
    u64 start, end;
};

// Each segment has a byte that says how many to go back, towards the start of its block.
struct hotspot_heap {
    struct hotspot_range range;
    u64 segments;
};

struct hotspot_jvm {
    struct hotspot_range code, interpreter;
    // The archive of classes. It is never freed, and its pages may not be resident.
    struct hotspot_range archive;
    struct hotspot_heap heaps[MAX_CODE_HEAPS];
    // Where Java code returns to when native code called it.
    u64 call_stub_return;
    u16 state;
    u16 segment_shift;
    // From JDK 23, places in a blob are given as offsets, and no longer as addresses.
    u16 has_offsets;
    // The rest are sizes of structures, and offsets in them. A block of the heap holds a blob,
    // and an nmethod is the blob of a compiled method.
    u16 block_bytes, block_is_used;
    u16 blob_bytes, blob_name, blob_header_bytes, blob_code, blob_frame_words, blob_prologue_end;
    u16 nmethod_bytes, nmethod_number, nmethod_entry, nmethod_original_pc;
    u16 nmethod_deoptimiser, nmethod_handle_deoptimiser;
    u16 method_body;
    u16 body_bytes, body_pool, body_code_bytes, body_name;
    u16 pool_bytes, pool_class;
    u16 class_name;
    u16 unused[3];
};

// By the image of the process.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, u64);
    __type(value, struct hotspot_jvm);
} jvms SEC(".maps");

// Never used: it puts these types into the skeleton.
const volatile struct {
    enum hotspot_state state;
    enum hotspot_hint hint;
    enum hotspot_subject subject;
} hotspot_types;

// The slots of an interpreted frame, up to its return address.
struct interpreted_frame {
    u64 bytecode, locals, cache, profile, mirror, method;
    // Not 0 while it calls another Java method.
    u64 calling_sp;
    u64 caller_sp;
    struct frame_record record;
};

// What a step works on. It lies in the part of the walker's window that walks do not use.
struct java_step {
    u64 segment;
    u64 blob;
    u64 blob_end;
    bool is_found;
    struct interpreted_frame frame;
    struct frame_record record;
    // The start of a blob's block, or of a method's body.
    u8 bytes[MAX_BLOB_BYTES * 2 + 8];
};

_Static_assert(WINDOW_BYTES + sizeof(struct java_step) <= SPAN_BYTES, "the window is too small");

static __always_inline struct java_step *java_step_of(struct walker *walker) {
    return (void *)walker->window + WINDOW_BYTES;
}

static __always_inline bool is_within(struct hotspot_range *range, u64 address) {
    return address - range->start < range->end - range->start;
}

#define STEP_FIELD(type, step, offset) (*(type *)&(step)->bytes[opaque(offset) & (MAX_BLOB_BYTES - 1)])
#define BLOB_FIELD(type, step, jvm, name) STEP_FIELD(type, step, (jvm)->block_bytes + (jvm)->name)

// A callback of bpf_loop.
static long hop_to_block(u64 index, struct walk *walk) {
    struct java_step *step = java_step_of(walk->walker);
    u8 hop;
    if (bpf_probe_read_user(&hop, 1, (void *)step->segment) || hop == FREE_SEGMENT) return 1;
    step->segment -= hop;
    step->is_found = !hop;
    return !hop;
}

// Reads the start of the blob that holds an address.
static __always_inline bool read_blob(struct walker *walker, struct hotspot_jvm *jvm, u64 address) {
    struct java_step *step = java_step_of(walker);
    struct walk walk = {walker};
    u64 index = 0;
#pragma unroll
    for (u64 later = 1; later < MAX_CODE_HEAPS; later++)
        if (is_within(&jvm->heaps[later].range, address)) index = later;
    struct hotspot_heap *heap = &jvm->heaps[index];
    u64 start = heap->range.start, segments = heap->segments;
    step->segment = segments + ((address - start) >> jvm->segment_shift);
    step->is_found = false;
    bpf_loop(MAX_SEGMENT_HOPS, hop_to_block, &walk, 0);
    if (!step->is_found) return false;

    u64 block = start + ((step->segment - segments) << jvm->segment_shift);
    step->blob = block + jvm->block_bytes;
    // The page after a small blob may not be resident.
    if (bpf_probe_read_user(step->bytes, (jvm->block_bytes + jvm->nmethod_bytes) & (MAX_BLOB_BYTES - 1), (void *)block))
        bpf_probe_read_user(step->bytes, (jvm->block_bytes + jvm->blob_bytes) & (MAX_BLOB_BYTES - 1), (void *)block);
    // A block begins with its length in segments.
    step->blob_end = block + ((u64)STEP_FIELD(u32, step, 0) << jvm->segment_shift);
    return STEP_FIELD(u8, step, jvm->block_is_used);
}

static __always_inline bool is_in_blob(struct java_step *step, u64 address) {
    return address - step->blob < step->blob_end - step->blob;
}

// A symbol begins with a count of references, a random hash and its length.
static __always_inline u64 mix_symbol(struct hotspot_jvm *jvm, u64 hash, u64 symbol) {
    return mix(mix(hash ^ symbol) ^ (is_within(&jvm->archive, symbol) ? 0 : word_at(symbol) >> 16));
}

// Tells apart the methods that come to lie at one address. The step holds the start of its body.
static __always_inline u32 method_fingerprint(struct java_step *step, struct hotspot_jvm *jvm, u64 body) {
    if (is_within(&jvm->archive, body)) return 0;
    u64 pool = STEP_FIELD(u64, step, jvm->body_pool);
    u64 hash = mix(body ^ (u64)STEP_FIELD(u16, step, jvm->body_code_bytes) << BYTECODE_SHIFT);
    hash = mix_symbol(jvm, hash, word_at(pool + jvm->pool_bytes + 8 * STEP_FIELD(u16, step, jvm->body_name)));
    return mix_symbol(jvm, hash, word_at(word_at(pool + jvm->pool_class) + jvm->class_name)) >> 32;
}
