//! The C library's allocator, with huge pages for the commands that ask.
//!
//! Reading a recording fills tables of tens of megabytes within a fraction of a second. In small
//! pages, their faults and TLB misses take a fifth of that time.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const HUGE_PAGE: usize = 2 << 20;
/// The sizes that come from the calling thread's heap. A smaller allocation may be one that another
/// thread freed, and a larger one may be a mapping of its own.
const OWN_HEAP: Range<usize> = 4 << 10..256 << 10;
/// What the heaps of all workers hold in reserve.
const ALL_RESERVES: usize = 64 << 20;

/// How much of each thread's heap is in huge pages. 0 turns all advice off.
static RESERVE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_HEAP_ADVISED: Cell<bool> = const { Cell::new(false) };
}

pub struct Allocator;

/// From now on, heaps start with a reserve in huge pages. What is large and does not fit there
/// goes back to the kernel when it is freed, so that the next stage of the work can have it.
pub fn use_huge_pages(workers: usize) {
    let reserve = (ALL_RESERVES / workers.max(2)).max(2 * HUGE_PAGE);
    // SAFETY: the calls take plain numbers or their own allocation, and the allocator's lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, reserve as i32);
        // This thread's heap exists already, and gets its reserve only when it has to grow.
        libc::mallopt(libc::M_MMAP_THRESHOLD, HUGE_PAGE as i32);
        libc::free(std::hint::black_box(libc::malloc(HUGE_PAGE / 2)));
        libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_HEAP.end as i32);
    }
    RESERVE.store(reserve, Relaxed);
}

#[inline]
fn advised(start: *mut u8, size: usize) -> *mut u8 {
    if size >= OWN_HEAP.start && !start.is_null() {
        advise(start, size);
    }
    start
}

fn advise(start: *mut u8, size: usize) {
    let length = match RESERVE.load(Relaxed) {
        0 => return,
        _ if size >= HUGE_PAGE => size,
        _ if size >= OWN_HEAP.end || IS_HEAP_ADVISED.replace(true) => return,
        reserve => reserve,
    };
    // SAFETY: this advice changes no content, wherever the range ends. A refusal only costs time.
    unsafe {
        // rustix would need /proc for the size of a page.
        let lead = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(start.wrapping_sub(lead).cast(), lead + length, libc::MADV_HUGEPAGE);
    }
}

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.realloc(old, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}
