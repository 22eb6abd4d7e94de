//! A setting of the C library's allocator.

#![allow(unsafe_code)]

/// Makes large allocations go back to the kernel when they are freed. glibc otherwise comes to
/// keep them in each thread's heap, where the next stage's larger ones cannot use them.
pub fn return_large_allocations() {
    // SAFETY: the call takes plain numbers, and the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}
