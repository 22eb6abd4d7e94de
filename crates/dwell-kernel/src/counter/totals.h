// What both counting programs add up. totals.rs reads it.
#pragma once

#include "kernel.h"

struct total {
    u64 value;
    u64 running;
    // Time enabled but not running. A read that races with an update could mistake "enabled"
    // for multiplexing, whereas this stays 0.
    u64 waiting;
};

// Whether the kernel has the helper that gives a counter's times. See helper.rs.
const volatile bool has_times = true;

// False if there is no such counter on this CPU.
static __always_inline bool read_counter(void *counters, u64 index, struct bpf_perf_event_value *reading) {
    if (has_times) return bpf_perf_event_read_value(counters, index, reading, sizeof(*reading)) == 0;
    // A pinned event that has no counter answers "busy", and any other has run all the time.
    const long long busy = -16;
    long long value = bpf_perf_event_read(counters, index);
    reading->counter = value;
    reading->enabled = bpf_ktime_get_ns();
    reading->running = value < 0 ? 0 : reading->enabled;
    return value >= 0 || value == busy;
}

static __always_inline void set_change(struct total *change, const struct bpf_perf_event_value *from,
                                       const struct bpf_perf_event_value *to) {
    u64 enabled = to->enabled - from->enabled;
    change->value = to->counter - from->counter;
    change->running = to->running - from->running;
    if (!has_times && !(from->running && to->running)) change->value = change->running = 0;
    change->waiting = enabled > change->running ? enabled - change->running : 0;
}

static __always_inline void add_change(void *totals, u32 key, const struct total *change) {
    struct total *total = bpf_map_lookup_elem(totals, &key);
    if (!total) return;
    total->value += change->value;
    total->running += change->running;
    total->waiting += change->waiting;
}
