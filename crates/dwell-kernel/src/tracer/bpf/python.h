// Reads the frames of CPython.
#pragma once

static __always_inline long visit_python_frame(struct walker *walker, u64 depth, u32 mark) {
    return VISIT_NATIVE;
}

static __always_inline void add_python_frames(struct walker *walker, struct task_struct *task) {}
