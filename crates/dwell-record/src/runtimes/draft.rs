//! A stack while the runtimes put their frames into it.

use std::sync::Arc;

use dwell_format::notes::RuntimeFrame;
use dwell_kernel::tracer::Hint;

use crate::stream::{End, Frame};

pub struct Draft<'a> {
    pub pid: u32,
    pub hints: &'a [Hint],
    /// Innermost first, so a hint's depth is an index.
    pub slots: Vec<Slot>,
    pub end: End,
}

/// A native frame, and what follows it.
pub struct Slot {
    /// As a call chain has it: for all but the first, a byte past what it stands for.
    pub address: u64,
    /// The frames that it was running, which are shown in its place. Innermost first.
    pub hosted: Vec<Arc<RuntimeFrame>>,
    /// Frames that are shown after it, and hide nothing.
    pub free: Vec<Arc<RuntimeFrame>>,
}

impl<'a> Draft<'a> {
    pub fn new(pid: u32, hints: &'a [Hint], addresses: &[u64], end: End) -> Self {
        let slot = |&address| Slot { address, hosted: Vec::new(), free: Vec::new() };
        Self { pid, hints, slots: addresses.iter().map(slot).collect(), end }
    }

    pub fn frames(self) -> Vec<Frame> {
        let frames = self.slots.into_iter().flat_map(|Slot { address, hosted, free }| {
            let hosted = hosted.into_iter().map(|frame| Frame::Runtime { frame, is_hosted: true });
            let free = free.into_iter().map(|frame| Frame::Runtime { frame, is_hosted: false });
            std::iter::once(Frame::Native(address)).chain(hosted).chain(free)
        });
        frames.collect()
    }
}
