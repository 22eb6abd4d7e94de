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

static __always_inline void set_change(struct total *change, const struct bpf_perf_event_value *from,
                                       const struct bpf_perf_event_value *to) {
    u64 enabled = to->enabled - from->enabled;
    change->value = to->counter - from->counter;
    change->running = to->running - from->running;
    change->waiting = enabled > change->running ? enabled - change->running : 0;
}

static __always_inline void add_change(void *totals, u32 key, const struct total *change) {
    struct total *total = bpf_map_lookup_elem(totals, &key);
    if (!total) return;
    total->value += change->value;
    total->running += change->running;
    total->waiting += change->waiting;
}
