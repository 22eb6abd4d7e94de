//! Takes messages and totals from the kernel.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dwell_kernel::offcpu::{Counters, Half, Message, Total, Tracer, WaitKey};

use super::Error;

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// A program that was running when the halves were swapped is long done after this.
const SETTLING_TIME: Duration = Duration::from_millis(20);

/// What one pass took from the kernel.
pub struct Batch {
    pub(super) messages: Vec<Message>,
    /// Halves of the totals that are complete, given the messages.
    pub(super) flushes: Vec<(Half, Vec<(WaitKey, Total)>)>,
    /// In the last batch: when the recording stopped, and what the programs could not do.
    pub(super) ending: Option<(u64, Counters)>,
    pub(super) backlog: Backlog,
}

impl Batch {
    /// The time of its last stack copy: unwinding that needs every change of maps until then.
    pub fn newest(&self) -> u64 {
        copies(&self.messages).map(|copy| copy.time).max().unwrap_or(0)
    }
}

fn copies(messages: &[Message]) -> impl Iterator<Item = &dwell_kernel::offcpu::StackCopy> {
    messages.iter().filter_map(|message| match message {
        Message::Copy(copy) => Some(copy),
        Message::Wait(_) => None,
    })
}

/// A batch's share of the bytes of stack that wait to be unwound.
pub(super) struct Backlog {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub struct Collector {
    tracer: Tracer,
    last_swap: Instant,
    /// The half that the programs left at the last swap, until it is emptied.
    settling: Option<Half>,
    backlog: Arc<AtomicUsize>,
    max_backlog: usize,
}

impl Collector {
    pub(super) fn new(tracer: Tracer, ring_bytes: usize) -> Self {
        Self {
            tracer,
            last_swap: Instant::now(),
            settling: None,
            backlog: Arc::default(),
            max_backlog: 2 * ring_bytes,
        }
    }

    /// Starts to count waits, those that have begun already included.
    pub fn start(&mut self) -> Result<(), Error> {
        self.last_swap = Instant::now();
        Ok(self.tracer.start()?)
    }

    /// Call this before draining the perf rings, which then hold the maps that the batch needs.
    pub fn collect(&mut self) -> Result<Batch, Error> {
        let elapsed = self.last_swap.elapsed();
        let mut batch = self.take_messages();
        // Never both in one pass: a flush ends a round, and all that is written before that round
        // ends must be older than the next swap.
        if let Some(half) = self.settling.take_if(|_| elapsed >= SETTLING_TIME) {
            batch.flushes.push((half, self.tracer.take_totals(half)?));
        } else if self.settling.is_none() && elapsed >= FLUSH_INTERVAL {
            self.settling = Some(self.tracer.swap_halves());
            self.last_swap = Instant::now();
        }
        Ok(batch)
    }

    /// Ends the waits that are still open, and takes all that is left.
    pub fn finish(&mut self) -> Result<Batch, Error> {
        self.tracer.stop()?;
        let mut batch = self.take_messages();
        for half in [Half::Even, Half::Odd] {
            batch.flushes.push((half, self.tracer.take_totals(half)?));
        }
        batch.ending = Some((self.tracer.stopped_at(), self.tracer.counters()));
        Ok(batch)
    }

    fn take_messages(&mut self) -> Batch {
        let messages = self.tracer.take_messages();
        let bytes = copies(&messages).map(|copy| copy.size()).sum();
        // Losing stacks, and saying so, is better than growing without bound.
        let waiting = self.backlog.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.tracer.pause_copies(waiting > self.max_backlog);
        let backlog = Backlog { bytes, total: Arc::clone(&self.backlog) };
        Batch { messages, flushes: Vec::new(), ending: None, backlog }
    }
}

impl AsFd for Collector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tracer.as_fd()
    }
}
