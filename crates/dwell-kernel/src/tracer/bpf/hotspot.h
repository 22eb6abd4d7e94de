// Steps through the frames of HotSpot's generated code.
#pragma once

static __always_inline long visit_hotspot_frame(struct walker *walker, u64 depth) {
    return VISIT_NATIVE;
}
