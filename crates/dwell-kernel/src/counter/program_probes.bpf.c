// Reads this CPU's counters on the way into and out of one BPF program.
#include "totals.h"

const volatile u32 event_count = 1;
const volatile u32 cpu_count = 1;

// The counter of event E on CPU C is at E * cpu_count + C.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(u32));
} counters SEC(".maps");

struct entry {
    struct bpf_perf_event_value reading;
    bool valid;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __type(key, u32);
    __type(value, struct entry);
} entries SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __type(key, u32);
    __type(value, struct total);
} totals SEC(".maps");

static __always_inline bool read_event(u32 event, struct bpf_perf_event_value *reading) {
    u32 index = event * cpu_count + bpf_get_smp_processor_id();
    return read_counter(&counters, index, reading);
}

SEC("fentry")
int dwell_entry(void *context) {
    for (u32 event = 0; event < event_count; event++) {
        u32 key = event;
        struct entry *entry = bpf_map_lookup_elem(&entries, &key);
        if (!entry) return 0;
        entry->valid = read_event(event, &entry->reading);
    }
    return 0;
}

SEC("fexit")
int dwell_exit(void *context) {
    for (u32 event = 0; event < event_count; event++) {
        struct bpf_perf_event_value now;
        bool valid = read_event(event, &now);
        u32 key = event;
        struct entry *entry = bpf_map_lookup_elem(&entries, &key);
        if (!entry) return 0;
        // A run that began before the probes were attached has no entry.
        if (valid && entry->valid) {
            struct total change;
            set_change(&change, &entry->reading, &now);
            add_change(&totals, event, &change);
        }
        entry->valid = false;
    }
    return 0;
}

// A target for finding out whether this kernel accepts the two probes.
SEC("raw_tp")
int dwell_nothing(void *context) { return 0; }

char LICENSE[] SEC("license") = "Dual MIT/GPL";
