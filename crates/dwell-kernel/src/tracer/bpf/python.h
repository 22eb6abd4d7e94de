// Reads the frames of CPython, which lie on its heap, and the code objects that name them.
//
// A code object may die, and its process exit, before user space could look. So its name, file and
// table of lines are sent from here. runtimes/python/live.rs reads a waiting thread the same way.
//
//   HINT_PYTHON_HOST   a native frame of the interpreter: its stack pointer; twice the mark, plus 1 in the loop
//   HINT_PYTHON_FRAME  a Python frame, innermost first: the id of its code; the offset in its bytecode
//   HINT_PYTHON_ENTRY  the frame before was entered from C: an address in the native frame that runs it
//   HINT_PYTHON_GIL    the thread waits for the GIL
//   HINT_PYTHON_END    there are no more frames: 1 if the chain broke off
#pragma once

// What runtimes/python/live.rs needs too.
enum python_constant {
    // Where in a `pthread_t` glibc keeps the value of the first key, and musl a pointer to all values.
    GLIBC_FIRST_VALUE = HAS_LINK_REGISTER ? 0x118 : 0x318,
    MUSL_VALUES = HAS_LINK_REGISTER ? 0x70 : 0x80,
    KEYS_PER_LIBRARY = 32,
    // On x86-64 the thread pointer is the `pthread_t`. On aarch64 it is the end of that structure,
    // whose size varies with glibc's version: so there are more places to try than keys.
    GLIBC_LARGEST_THREAD = HAS_LINK_REGISTER ? 0x800 : 0,
    MUSL_THREAD = HAS_LINK_REGISTER ? 200 : 0,
    GLIBC_PLACES = HAS_LINK_REGISTER ? (GLIBC_LARGEST_THREAD - GLIBC_FIRST_VALUE) / 16 : KEYS_PER_LIBRARY,
    STATE_TO_INTERPRETER = 16,
    GIL_BYTES = 208,
    OWNED_BY_C = 3,
};

#define FUTEX_COMMAND 0x7f
#define FUTEX_WAIT 0
#define FUTEX_WAIT_BITSET 9
#define FRAME_BYTES 112
#define CODE_BYTES 144
#define TEXT_WORDS 128
#define LINES_WORDS 2048
// Most names, and the start of any table of lines, come with one read of this many bytes.
#define GLANCE_BYTES 128
// A code object is sent again after this many epochs, so that user space may forget it.
#define CODE_EPOCH_SHIFT 4

enum python_style {
    // Until 3.10 each Python frame has a native one.
    PYTHON_ONE_EACH,
    // In 3.11 a frame says whether it was entered from C.
    PYTHON_FLAGGED,
    // From 3.12 each entry from C adds a frame that lies on the C stack.
    PYTHON_SHIMMED,
    // No interpreter, but the greenlet module. Its "loop" is the function in which a greenlet
    // begins. What lies beyond that on the stack is another greenlet's.
    PYTHON_GREENLET,
};

// Offsets in the structures of one build.
struct python_layout {
    // The start and length in the file of the interpreter's loop, and of its cold part.
    u32 loops[2][2];
    // In a thread's state. In 3.11 and 3.12 `top_frame` leads to a cframe, which has the frame.
    u8 thread_id, top_frame, has_cframe, cframe_frame;
    // In a frame. `owner` is the flag in 3.11.
    u8 caller, code, position, owner;
    u16 locals;
    // The GIL lies `gil_offset` bytes from a pointer in the interpreter's state.
    u16 gil_pointer, gil_offset;
    // In a code object. Where `version` is not 0, no two of them have the same one.
    u8 name, file, lines, first_line, version, bytecode;
    // In an ASCII string, and in any other.
    u8 ascii_text, wide_text;
    u8 style;
    u8 minor;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 256);
    __type(key, u32);
    __type(value, struct python_layout);
} python_layouts SEC(".maps");

// For a walk that ends before it reaches the interpreter's frames. Forks share an entry.
struct python_process {
    u32 mark;
    u32 key;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, u64);
    __type(value, struct python_process);
} python_processes SEC(".maps");

enum python_part { PYTHON_NAME, PYTHON_FILE, PYTHON_LINES };

// Followed by the objects: TEXT_WORDS for the name, as many for the file, and the table of lines.
struct python_code {
    u64 id;
    u64 addresses[3];
    // How much of each object was copied.
    u32 sizes[3];
    u32 first_line;
    u64 mark;
};

// The outermost frame of a thread, whose first variable may be its `threading.Thread`.
struct python_thread {
    u64 code;
    u64 first_variable;
    u64 time;
    u64 mark;
};

struct frame_reader {
    struct python_layout layout;
    struct python_process process;
    u64 state, frame, cframe, outermost;
    // Of the frame before, which recursion repeats, and whose file the next one often has too.
    u64 code, code_id, file_hash;
    u64 hash;
    u32 hashed_word;
    bool is_broken;
    u8 frame_bytes[256] __attribute__((aligned(8)));
    u8 code_bytes[256];
    struct facts_header thread_header;
    struct python_thread thread;
    struct facts_header header;
    struct python_code facts;
    u64 objects[2 * TEXT_WORDS + LINES_WORDS];
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, WALKER_COUNT);
    __type(key, u32);
    __type(value, struct frame_reader);
} python_readers SEC(".maps");

// Never used: it puts the types into the skeleton.
const volatile enum python_constant python_constants;
const volatile enum python_style python_styles;

struct reading {
    struct walker *walker;
    struct frame_reader *reader;
};

#define FIELD(type, bytes, offset) (*(type *)&(bytes)[opaque(offset) & (256 - sizeof(type))])

static __always_inline long visit_python_frame(struct walker *walker, u64 depth, u32 mark) {
    struct python_layout *layout = bpf_map_lookup_elem(&python_layouts, &mark);
    if (!layout) return VISIT_NATIVE;
    u32 offset = walker->last_address - walker->mapping.bias;
    bool is_loop = offset - layout->loops[0][0] < layout->loops[0][1] || offset - layout->loops[1][0] < layout->loops[1][1];
    if (layout->style == PYTHON_GREENLET) {
        if (!is_loop) return VISIT_NATIVE;
        keep_frame(walker, depth, !walker->cursor.is_return_address);
        return end_walk(walker, END_COMPLETE);
    }
    walker->python = mark;
    walker->max_frames = MAX_SAMPLE_FRAMES;
    if (is_loop || layout->style != PYTHON_ONE_EACH) add_hint(walker, HINT_PYTHON_HOST, depth, walker->cursor.sp, mark * 2 + is_loop);
    return VISIT_NATIVE;
}

// Tries a key of the C library for the thread's state. Python's own variable for it is null while
// the GIL is released. A callback of bpf_loop.
static long try_python_key(u64 key, struct reading *walk) {
    struct frame_reader *reader = walk->reader;
    u64 thread = thread_pointer(bpf_get_current_task_btf());
    u64 slot = key < GLIBC_PLACES ? thread - GLIBC_LARGEST_THREAD + GLIBC_FIRST_VALUE + 16 * key
                                  : word_at(thread - MUSL_THREAD + MUSL_VALUES) + 8 * (key - GLIBC_PLACES);
    u64 state = word_at(slot);
    if (!state) return 0;
    u64 owner = word_at(state + reader->layout.thread_id);
    bool holds_slot = slot - owner - GLIBC_FIRST_VALUE < 16 * KEYS_PER_LIBRARY;
    if (HAS_LINK_REGISTER && key < GLIBC_PLACES ? !holds_slot : owner != thread - MUSL_THREAD) return 0;
    reader->state = state;
    reader->process.key = key;
    return 1;
}

// A callback of bpf_loop.
static long hash_python_word(u64 index, struct reading *walk) {
    struct frame_reader *reader = walk->reader;
    reader->hash = mix(reader->hash ^ reader->objects[opaque(reader->hashed_word + index) & (4 * TEXT_WORDS - 1)]);
    return 0;
}

// Copies up to `most` bytes of a string or a table into its place, and gives a hash of its contents.
static __always_inline u64 copy_python_object(struct reading *walk, enum python_part part, u64 address, u64 most) {
    struct frame_reader *reader = walk->reader;
    u64 *object = &reader->objects[part * TEXT_WORDS];
    u64 glance = (address & (STACK_PAGE - 1)) + GLANCE_BYTES <= STACK_PAGE ? GLANCE_BYTES : 40;
    reader->facts.addresses[part] = address;
    reader->facts.sizes[part] = 0;
    if (bpf_probe_read_user(object, glance, (void *)address)) return mix(address);
    u64 start = 32, size = object[2];
    if (part != PYTHON_LINES) {
        start = object[4] & 0x40 ? reader->layout.ascii_text : reader->layout.wide_text;
        size *= object[4] >> 2 & 7;
    }
    size = opaque(start + size);
    if (size > most) size = most;
    if (size > glance && bpf_probe_read_user(object, size, (void *)address)) return mix(address);
    reader->facts.sizes[part] = size;
    reader->hash = object[2];
    reader->hashed_word = part * TEXT_WORDS + start / 8;
    // The bytes past the end of the last word can at worst give one code object two ids.
    if (most <= TEXT_WORDS * 8) bpf_loop((size + 7) / 8 - start / 8, hash_python_word, walk, 0);
    return reader->hash;
}

static __always_inline struct frame_reader *python_reader_in(u32 slot) {
    return bpf_map_lookup_elem(&python_readers, &slot);
}

// Copies the name and the file of the code in `code_bytes`, and leaves in `hash` one of all that
// it is shown with. Addresses would not do: they are used again, by code that may differ in one letter.
__noinline int hash_python_code(u32 slot) {
    struct frame_reader *reader = python_reader_in(slot);
    if (!reader) return 0;
    struct reading walk = {NULL, reader};
    struct python_layout *layout = &reader->layout;
    u64 file = FIELD(u64, reader->code_bytes, layout->file);
    if (file != reader->facts.addresses[PYTHON_FILE]) reader->file_hash = copy_python_object(&walk, PYTHON_FILE, file, TEXT_WORDS * 8);
    u64 name = copy_python_object(&walk, PYTHON_NAME, FIELD(u64, reader->code_bytes, layout->name), TEXT_WORDS * 8);
    u64 lines = copy_python_object(&walk, PYTHON_LINES, FIELD(u64, reader->code_bytes, layout->lines), GLANCE_BYTES);
    reader->facts.first_line = FIELD(u32, reader->code_bytes, layout->first_line);
    reader->hash = mix(mix(mix(name ^ reader->facts.first_line) ^ reader->file_hash) ^ lines) + layout->minor;
    return 0;
}

// Sends the code that was hashed last, with all of its table of lines.
__noinline int send_python_code(u32 slot) {
    struct frame_reader *reader = python_reader_in(slot);
    if (!reader) return 0;
    struct reading walk = {NULL, reader};
    copy_python_object(&walk, PYTHON_LINES, reader->facts.addresses[PYTHON_LINES], LINES_WORDS * 8);
    reader->header.subject = SUBJECT_PYTHON_CODE;
    reader->facts.id = reader->code_id;
    reader->facts.mark = reader->process.mark;
    u64 lines = opaque(reader->facts.sizes[PYTHON_LINES]), before = sizeof reader->header + sizeof reader->facts + 2 * TEXT_WORDS * 8;
    return lines <= LINES_WORDS * 8 && send_facts(&reader->header, before + lines, 0);
}

// Sets `code_id` for the code in `code_bytes`, and tells user space of it unless it knows.
static __always_inline void define_python_code(struct frame_reader *reader, u32 slot) {
    u64 version = reader->layout.version ? FIELD(u32, reader->code_bytes, reader->layout.version) : 0;
    if (!version) hash_python_code(slot);
    reader->code_id = version ? mix(mix(image_of(bpf_get_current_task_btf()) ^ reader->code) ^ version) : reader->hash;
    u64 *sent = sent_slot(reader->code_id), stamp = reader->code_id ^ epoch >> CODE_EPOCH_SHIFT;
    if (!sent || *sent == stamp) return;
    if (version) hash_python_code(slot);
    if (send_python_code(slot)) *sent = stamp;
}

// Notes one frame and moves to its caller. A callback of bpf_loop.
static long read_python_frame(u64 index, struct reading *walk) {
    struct walker *walker = walk->walker;
    struct frame_reader *reader = walk->reader;
    struct python_layout *layout = &reader->layout;
    u64 frame = reader->frame;
    if (!frame) return 1;
    // A newer frame is shorter, and may end its page.
    u64 bytes = layout->style == PYTHON_ONE_EACH ? FRAME_BYTES : 80;
    if ((reader->is_broken = bpf_probe_read_user(reader->frame_bytes, bytes, (void *)frame))) return 1;
    u8 owner = reader->frame_bytes[layout->owner];
    if (layout->style == PYTHON_SHIMMED && owner >= OWNED_BY_C) {
        if (!add_hint(walker, HINT_PYTHON_ENTRY, 0, frame, 0)) return 1;
        reader->frame = FIELD(u64, reader->frame_bytes, layout->caller);
        return 0;
    }

    // From 3.14 the low bits say how the reference is counted.
    u64 code = FIELD(u64, reader->frame_bytes, layout->code) & ~7ULL;
    if (code != reader->code || !code) {
        if ((reader->is_broken = bpf_probe_read_user(reader->code_bytes, CODE_BYTES, (void *)code))) return 1;
        reader->code = code;
        define_python_code(reader, walker->slot);
    }
    u32 position = FIELD(u32, reader->frame_bytes, layout->position);
    position = layout->bytecode ? position - code - layout->bytecode : position << (layout->minor == 10);
    if (!add_hint(walker, HINT_PYTHON_FRAME, 0, reader->code_id, position)) return 1;
    if (layout->style == PYTHON_FLAGGED && owner) {
        add_hint(walker, HINT_PYTHON_ENTRY, 0, reader->cframe, 0);
        reader->cframe = word_at(reader->cframe + layout->cframe_frame + 8);
    }
    reader->outermost = frame;
    reader->frame = FIELD(u64, reader->frame_bytes, layout->caller);
    return 0;
}

static __always_inline bool awaits_gil(struct frame_reader *reader, struct pt_regs *regs) {
    u32 command = second_argument(regs) & FUTEX_COMMAND;
    if (syscall_number(regs) != SYSCALL_FUTEX || (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET)) return false;
    u64 gil = word_at(word_at(reader->state + STATE_TO_INTERPRETER) + reader->layout.gil_pointer) + reader->layout.gil_offset;
    return first_argument(regs) - gil < GIL_BYTES;
}

// Once in an epoch, since a thread may be renamed. The first time cannot wait: it may soon end.
static __always_inline void announce_python_thread(struct walker *walker, struct frame_reader *reader, struct task_struct *task) {
    u64 id = mix(image_of(task) ^ (u64)task->pid << 32 ^ reader->code_id), *sent = sent_slot(id);
    if (task->pid == task->tgid || !sent || *sent == (id ^ epoch)) return;
    u64 variable = word_at(reader->outermost + reader->layout.locals) & ~7ULL;
    reader->thread = (struct python_thread){reader->code_id, variable, walker->sample.time, reader->process.mark};
    reader->thread_header.subject = SUBJECT_PYTHON_THREAD;
    u64 urgent = (*sent ^ id) > epoch ? walker->sample.time : 0;
    if (send_facts(&reader->thread_header, sizeof reader->thread_header + sizeof reader->thread, urgent)) *sent = id ^ epoch;
}

// The steps are global, so that the verifier goes through each once, and side by side, since
// Linux 6.1 allows few bytes of stack for a chain of calls.

// Finds the running thread's state and its top frame, and says whether there is a state.
__noinline int find_python_state(u32 slot) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct walker *walker = walker_in(slot);
    struct frame_reader *reader = python_reader_in(slot);
    if (!walker || !reader) return false;
    struct reading walk = {walker, reader};
    u64 lineage = mix(mix(task->mm->start_stack ^ task->self_exec_id << 48) ^ task->mm->start_brk);
    struct python_process *known = bpf_map_lookup_elem(&python_processes, &lineage);
    reader->process = known ? *known : (struct python_process){};
    if (walker->python) reader->process.mark = walker->python;
    struct python_layout *layout = bpf_map_lookup_elem(&python_layouts, &reader->process.mark);
    if (!reader->process.mark || !layout) return false;
    reader->layout = *layout;
    reader->state = 0;
    if (known) try_python_key(reader->process.key, &walk);
    if (!reader->state && walker->python) {
        bpf_loop(GLIBC_PLACES + KEYS_PER_LIBRARY, try_python_key, &walk, 0);
        if (reader->state) bpf_map_update_elem(&python_processes, &lineage, &reader->process, BPF_ANY);
    }
    if (!reader->state) return false;

    reader->frame = reader->cframe = word_at(reader->state + layout->top_frame);
    if (layout->has_cframe) reader->frame = word_at(reader->cframe + layout->cframe_frame);
    reader->code = reader->outermost = reader->facts.addresses[PYTHON_FILE] = reader->is_broken = 0;
    if (awaits_gil(reader, user_registers(task))) add_hint(walker, HINT_PYTHON_GIL, 0, 0, 0);
    walker->restart = RESTART_AT_TOP;
    return true;
}

__noinline int read_python_frames(u32 slot) {
    struct reading walk = {walker_in(slot), python_reader_in(slot)};
    if (walk.walker && walk.reader) bpf_loop(MAX_HINTS, read_python_frame, &walk, 0);
    return 0;
}

__noinline int end_python_frames(u32 slot) {
    struct walker *walker = walker_in(slot);
    struct frame_reader *reader = python_reader_in(slot);
    if (!walker || !reader) return 0;
    if (!reader->frame || reader->is_broken) add_hint(walker, HINT_PYTHON_END, 0, 0, reader->is_broken);
    if (!reader->frame && reader->outermost) announce_python_thread(walker, reader, bpf_get_current_task_btf());
    return 0;
}

// A whole stack without a frame of the interpreter has none of Python.
static __always_inline void add_python_frames(struct walker *walker, struct task_struct *task) {
    if (walker->python) walker->restart = RESTART_AT_TOP;
    if ((!walker->python && walker->sample.user.end == END_COMPLETE) || !find_python_state(walker->slot)) return;
    read_python_frames(walker->slot);
    end_python_frames(walker->slot);
}
