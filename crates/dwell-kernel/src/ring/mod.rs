//! The ring buffer through which the kernel delivers an event's records.

#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page as ControlPage;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

const HEADER_SIZE: usize = 8;

/// A mapped ring: one control page, then the data.
pub struct Ring {
    base: NonNull<u8>,
    size: usize,
    /// Joins the two parts of a record that wraps around the end.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone and is tied to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps `size` bytes, a power of two and at least a page. Past the limit on locked memory,
    /// the kernel answers `PermissionDenied`.
    pub fn map(event: impl AsFd, size: usize) -> io::Result<Self> {
        if !size.is_power_of_two() || size < page_size() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (length, access) = (page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, event, 0)? };
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { base, size, joined: Vec::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.head() == self.tail().load(Ordering::Relaxed)
    }

    /// Visits the records written so far, oldest first, and gives their room back.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) {
        let head = self.head();
        let mut tail = self.tail().load(Ordering::Relaxed);
        let mut joined = std::mem::take(&mut self.joined);
        while head.wrapping_sub(tail) >= HEADER_SIZE as u64 {
            // Records are aligned to 8 bytes, so a header never wraps.
            let header = self.bytes_from(tail, HEADER_SIZE);
            let &[.., low, high] = header else { break };
            let length = usize::from(u16::from_ne_bytes([low, high]));
            if length < HEADER_SIZE || length as u64 > head.wrapping_sub(tail) {
                break;
            }
            let first = self.bytes_from(tail, length);
            if first.len() == length {
                visit(first);
            } else {
                joined.clear();
                joined.extend_from_slice(first);
                joined.extend_from_slice(self.bytes_from(0, length - first.len()));
                visit(&joined);
            }
            tail = tail.wrapping_add(length as u64);
        }
        self.joined = joined;
        self.tail().store(head, Ordering::Release);
    }

    fn head(&self) -> u64 {
        self.position(offset_of!(ControlPage, data_head)).load(Ordering::Acquire)
    }

    fn tail(&self) -> &AtomicU64 {
        self.position(offset_of!(ControlPage, data_tail))
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words of the control page, which is mapped as long
        // as `self` lives and which the kernel accesses atomically.
        unsafe { AtomicU64::from_ptr(self.base.as_ptr().add(offset).cast()) }
    }

    /// Up to `length` bytes between the tail and the head, stopping at the end of the ring.
    fn bytes_from(&self, position: u64, length: usize) -> &[u8] {
        let start = position as usize & (self.size - 1);
        // SAFETY: the range lies in the data area, and the kernel leaves what is between the
        // tail and the head alone until the tail moves, which takes `&mut self`.
        unsafe {
            let first = self.base.as_ptr().add(page_size() + start);
            std::slice::from_raw_parts(first, length.min(self.size - start))
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `map`, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.base.as_ptr().cast(), page_size() + self.size) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A file plays the kernel's part.
    #[test]
    fn a_record_that_wraps_arrives_whole() {
        let page = page_size() as u64;
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * page).unwrap();
        let record =
            |fill: u8| [&[9, 0, 0, 0, 0, 0][..], &24_u16.to_ne_bytes(), &[fill; 16]].concat();
        let stream = [record(1), record(2), record(3)].concat();
        let tail = 3 * page - 40;
        file.write_all_at(&stream[..40], 2 * page - 40).unwrap();
        file.write_all_at(&stream[40..], page).unwrap();
        let set =
            |offset: usize, value: u64| file.write_all_at(&value.to_ne_bytes(), offset as u64);
        set(offset_of!(ControlPage, data_tail), tail).unwrap();
        set(offset_of!(ControlPage, data_head), tail + 72).unwrap();

        let mut ring = Ring::map(&file, page_size()).unwrap();
        let mut seen = Vec::new();
        ring.drain(|bytes| seen.push(bytes.to_vec()));
        ring.drain(|_| panic!("a record came twice"));
        assert_eq!(seen, [record(1), record(2), record(3)]);
    }
}
