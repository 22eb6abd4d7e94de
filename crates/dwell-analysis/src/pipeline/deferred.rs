//! Samples whose user frames come in a later record.

use std::sync::Arc;

use dwell_format::record::{MAX_SIZE, Record};
use dwell_format::{Attr, Block, Place, Sample, Words, callchain};

use super::batch::{Batch, Role, Task, Thread};

/// A copy of a sample that waits, and where its place is kept.
pub(super) struct Waiting {
    pub record: Vec<u8>,
    pub cookie: u64,
    pub thread: Thread,
    pub event: u16,
    pub roles: Vec<Role>,
    pub batch: u64,
    pub first_task: usize,
}

/// The cookie that ends the chain of `sample`, if its user frames are deferred.
pub(super) fn cookie(sample: &Sample<'_>) -> Option<u64> {
    let mut words = sample.callchain.iter().rev();
    words.next().filter(|_| words.next() == Some(callchain::USER_DEFERRED))
}

impl Waiting {
    /// Puts `frames` in place of the cookie.
    pub fn complete(&mut self, attr: &Attr, frames: Words<'_>) {
        let Some(Ok(sample)) =
            Record::first(&self.record).map(|record| Sample::parse(attr, record))
        else {
            return;
        };
        let mut chain: Vec<_> = sample.callchain.iter().take(sample.callchain.len() - 2).collect();
        chain.push(callchain::USER);
        let room = (MAX_SIZE.saturating_sub(self.record.len()) / 8).saturating_sub(2);
        chain.extend(frames.iter().take(room));
        if room == 0 {
            return;
        } else if frames.len() > room {
            chain.push(callchain::TRUNCATED);
        }
        let mut merged = Vec::new();
        Sample { callchain: Words::new(&chain), ..sample }.encode(attr, &mut merged);
        self.record = merged;
    }

    /// Adds the sample to `batch`: in its kept place, or else at the end.
    pub fn deliver(self, batch: &mut Batch, is_in_place: bool) {
        let block = batch.add_block(Arc::new(Block::new(self.record, Place::default())));
        let thread = batch.add_thread(self.thread);
        for (index, role) in (self.first_task..).zip(self.roles) {
            let task = Task { block, position: 0, thread, event: self.event, role };
            if is_in_place { batch.tasks[index] = task } else { batch.tasks.push(task) }
        }
    }
}
