// The seam for language runtimes. Each has a header, and is called from here alone.
//
// User space marks a runtime's binary when it numbers it, so no walk passes through one unawares,
// and other programs pay one comparison for each frame.
#pragma once

#include "hints.h"

#include "hotspot.h"
#include "python.h"

static __always_inline long visit_runtime_frame(struct walker *walker, u64 depth) {
    if (!with_runtimes) return VISIT_NATIVE;
    u32 mark = walker->mapping.binary >> MARK_SHIFT;
    return mark >= MARK_FIRST_PYTHON ? visit_python_frame(walker, depth, mark) : visit_hotspot_frame(walker, depth);
}

// After the native walk, for the runtimes whose frames are not on the machine's stack.
static __always_inline void add_runtime_frames(struct walker *walker, struct task_struct *task) {
    if (with_runtimes) add_python_frames(walker, task);
}
