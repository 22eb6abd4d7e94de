//! The stacks that the kernel names by id.

use std::sync::Arc;

use dwell_kernel::tracer::{StackEnd, StackId, Walked};
use hashbrown::HashMap;

use crate::budget::KNOWN_STACK_BYTES;
use crate::runtimes::Runtimes;
use crate::stream::{End, Frame, Stack};

/// The kernel sends a stack again in each epoch in which a wait begins with it, and a checkpoint
/// asks for those of the waits that are open for over a second. So none goes unused for this many.
const EPOCHS_KEPT: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Walked,
    Copied,
}

struct Entry {
    stack: Arc<Stack>,
    epoch: u32,
}

#[derive(Default)]
pub struct Known {
    entries: HashMap<(StackId, Part), Entry>,
    bytes: usize,
    epoch: u32,
}

impl Known {
    pub fn add_walked(&mut self, id: StackId, stack: Stack) {
        self.add((id, Part::Walked), stack);
    }

    pub fn add_copied(&mut self, id: StackId, stack: Stack) {
        self.add((id, Part::Copied), stack);
    }

    /// What does not fit is a lost stack to the waits that name it.
    fn add(&mut self, key: (StackId, Part), stack: Stack) {
        if self.bytes < KNOWN_STACK_BYTES {
            self.bytes += size(&stack);
            let replaced =
                self.entries.insert(key, Entry { stack: stack.into(), epoch: self.epoch });
            self.bytes -= replaced.map_or(0, |entry| size(&entry.stack));
        }
    }

    fn part(&mut self, id: StackId, part: Part) -> Option<Arc<Stack>> {
        let entry = self.entries.get_mut(&(id, part))?;
        entry.epoch = self.epoch;
        Some(entry.stack.clone())
    }

    /// `None` for a stack without frames. A walk that went on in a copy is joined with it.
    pub fn get(&mut self, id: StackId) -> Option<Arc<Stack>> {
        let without_frames = |end| Arc::new(Stack { key: id.0, frames: Vec::new(), end });
        let found = match id {
            StackId::EMPTY => return None,
            StackId::UNREADABLE => return Some(without_frames(End::CutUnwinding)),
            _ if !id.has_copy() => self.part(id, Part::Walked),
            _ => match (self.part(id, Part::Walked), self.part(id, Part::Copied)) {
                (Some(top), Some(rest)) => {
                    let frames = [&top.frames[..], &rest.frames].concat();
                    Some(Arc::new(Stack {
                        key: super::hash(&frames, rest.key),
                        frames,
                        end: rest.end.or(top.end),
                    }))
                }
                (_, copied) => copied,
            },
        };
        found.or_else(|| {
            Some(Arc::new(Stack { key: StackId::LOST.0, frames: Vec::new(), end: End::Lost }))
        })
    }

    /// For the id of a copy, which serves once.
    pub fn release(&mut self, id: StackId) {
        for part in [Part::Walked, Part::Copied].into_iter().filter(|_| id.has_copy()) {
            self.bytes -= self.entries.remove(&(id, part)).map_or(0, |entry| size(&entry.stack));
        }
    }

    pub fn begin_epoch(&mut self) {
        self.epoch += 1;
        let stale = self.entries.extract_if(|_, entry| entry.epoch + EPOCHS_KEPT < self.epoch);
        self.bytes -= stale.map(|(_, entry)| size(&entry.stack)).sum::<usize>();
    }
}

fn size(stack: &Stack) -> usize {
    2 * size_of::<((StackId, Part), Entry)>()
        + 2 * size_of::<Stack>()
        + size_of_val(&stack.frames[..])
}

pub fn stack_of(walked: &Walked, runtimes: &mut Runtimes) -> Stack {
    let frame = |&address: &u64| {
        if walked.is_kernel { Frame::Kernel(address) } else { Frame::Native(address) }
    };
    let end = match walked.end {
        StackEnd::Complete | StackEnd::Copied => End::Whole,
        StackEnd::Guessed => End::Guessed,
        StackEnd::TooDeep => End::CutAtDepth(walked.frames.len() as u16),
        StackEnd::Failed => End::CutUnwinding,
        StackEnd::Lost => End::Lost,
    };
    let (frames, end) = match walked.hints {
        hints if hints == 0 || walked.frames.is_empty() => {
            (walked.frames.iter().map(frame).collect(), end)
        }
        hints => runtimes.name_walked(hints, &walked.frames, end),
    };
    Stack { key: walked.id.0, frames, end }
}
