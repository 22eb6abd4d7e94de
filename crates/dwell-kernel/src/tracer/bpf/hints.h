// What the programs tell user space of a language's runtime: hints about one stack, and facts that
// hold for many.
#pragma once

struct hints_message {
    struct hints_header header;
    struct hint hints[MAX_HINTS];
};

// One for each walker, whose own value has no room left.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, WALKER_COUNT);
    __type(key, u32);
    __type(value, struct hints_message);
} hint_lists SEC(".maps");

// 0 if it cannot be read.
static __always_inline u64 word_at(u64 address) {
    u64 word;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}

static __always_inline struct hints_message *hints_of(struct walker *walker) {
    u32 slot = walker->slot;
    return bpf_map_lookup_elem(&hint_lists, &slot);
}

// Returns false if the list is full. `depth` is that of the native frame which the hint is about.
static __always_inline bool add_hint(struct walker *walker, enum hint_kind kind, u32 depth, u64 value, u32 more) {
    struct hints_message *message = hints_of(walker);
    u64 index = opaque(walker->hint_count);
    if (!message || index >= MAX_HINTS) return false;
    message->hints[index] = (struct hint){value, more, depth, kind};
    walker->hint_count = index + 1;
    walker->hint_hash = mix(mix(walker->hint_hash ^ value) ^ (u64)more << 32 ^ depth << 16 ^ kind);
    return true;
}

static __always_inline void drop_hints(struct walker *walker) {
    walker->hint_count = 0;
    walker->hint_hash = 0;
}

// Sends the hints unless user space has them, and gives their id, or STACK_LOST.
static __noinline u64 define_hints(struct walker *walker, struct task_struct *task) {
    struct hints_message *message = hints_of(walker);
    u64 id = mix(walker->hint_hash ^ image_of(task)) | 1, count = opaque(walker->hint_count);
    u64 *sent = sent_slot(id);
    if (!message || !sent || count > MAX_HINTS) return STACK_LOST;
    if (*sent == (id ^ epoch)) return id;
    message->header = (struct hints_header){MESSAGE_HINTS, .pid = visible_id(task->group_leader), .id = id};
    if (!send(message, sizeof message->header + count * sizeof(struct hint))) return STACK_LOST;
    *sent = id ^ epoch;
    return id;
}

// Sends `length` bytes that begin with a header, of which the caller has set `subject`. Facts with
// a time take their place in the stream, and wake user space. Those with 0 come before any stack
// that needs them.
static __always_inline bool send_facts(struct facts_header *header, u64 length, u64 time) {
    struct task_struct *task = bpf_get_current_task_btf();
    header->kind = MESSAGE_FACTS;
    header->pid = visible_id(task->group_leader);
    header->tid = visible_id(task);
    header->time = time;
    return time ? !bpf_ringbuf_output(&messages, header, length, BPF_RB_FORCE_WAKEUP) : send(header, length);
}
