//! How much of a command's CPU time further cores could not share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The default one is off, and costs nothing.
#[derive(Default)]
pub struct Stopwatch {
    is_on: bool,
    /// Nanoseconds that workers spent one at a time.
    in_turn: AtomicU64,
    /// Nanoseconds that the main thread spent as one of the workers.
    beside: AtomicU64,
}

impl Stopwatch {
    pub fn started() -> Self {
        Self { is_on: true, ..Self::default() }
    }

    /// The serial CPU time and all of it. Serial is what the workers do under a lock, and all that
    /// the main thread, which must be the caller, does by itself.
    pub fn read(&self) -> Option<(Duration, Duration)> {
        let alone = now(ClockId::ThreadCPUTime).saturating_sub(self.beside.load(Relaxed));
        let times = [alone + self.in_turn.load(Relaxed), now(ClockId::ProcessCPUTime)];
        self.is_on.then(|| times.map(Duration::from_nanos).into())
    }

    pub(super) fn in_turn<T>(&self, work: impl FnOnce() -> T) -> T {
        self.time(&self.in_turn, work)
    }

    pub(super) fn beside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.time(&self.beside, work)
    }

    fn time<T>(&self, sum: &AtomicU64, work: impl FnOnce() -> T) -> T {
        let start = self.is_on.then(|| now(ClockId::ThreadCPUTime));
        let result = work();
        if let Some(start) = start {
            sum.fetch_add(now(ClockId::ThreadCPUTime) - start, Relaxed);
        }
        result
    }
}

fn now(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
