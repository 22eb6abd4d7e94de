//! Samples whose user frames come in a later record.

use std::sync::Arc;

use dwell_format::record::Record;
use dwell_format::{Attr, Block, Place, Words, callchain};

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

impl Waiting {
    /// Puts `frames` in place of the cookie.
    pub fn complete(&mut self, attr: &Attr, frames: Words<'_>) {
        let record = Record::first(&self.record);
        if let Some(joined) = record.and_then(|it| callchain::join_deferred(attr, it, frames)) {
            self.record = joined;
        }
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
