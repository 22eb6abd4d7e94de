//! The parallel pipeline.
//!
//! There is no reading thread: a worker that needs a batch takes the skim and makes one, so one
//! job is one thread, and no core idles while another stage falls behind. Whatever follows the
//! number of bytes or of plain samples is left to the worker, for when it has let go of the skim.

mod batch;
mod deferred;
mod loader;
mod scan;
mod skim;
mod sorter;
mod stopwatch;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

pub(crate) use batch::{Batch, Role, Task, Thread};
use loader::Chore;
pub(crate) use loader::{Loader, Planned};
pub(crate) use scan::Scanner;
pub(crate) use skim::Skim;
pub(crate) use sorter::{MEMORY_BUDGET, Sorter};
pub use stopwatch::Stopwatch;

/// What a worker is to do next.
pub(crate) enum Step {
    Batch(Batch),
    Chore(Arc<Chore>),
}

/// Locks, leaving a panic to be reported by the thread that had it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Outputs on their way to being delivered in order.
struct Queue<Out, E> {
    /// Batches taken or about to be, less those delivered.
    in_flight: usize,
    next: u64,
    finished: BTreeMap<u64, (Out, Result<(), E>)>,
    spare: Vec<Out>,
    is_delivering: bool,
    is_stopped: bool,
    failure: Option<E>,
}

struct Shared<'a, Out, E, Next, Deliver> {
    source: Mutex<(Next, u64)>,
    queue: Mutex<Queue<Out, E>>,
    has_room: Condvar,
    deliver: Mutex<Deliver>,
    window: usize,
    stopwatch: &'a Stopwatch,
}

/// Has `jobs` workers turn the batches from `next` into outputs, and delivers those in order.
/// What comes before the first error is still delivered. Gives the workers back.
pub(crate) fn run<Worker: Send, Out: Default + Send, E: Send>(
    jobs: usize,
    stopwatch: &Stopwatch,
    next: impl FnMut() -> Result<Option<Step>, E> + Send,
    new_worker: impl Fn() -> Worker + Sync,
    work: impl Fn(&mut Worker, &Batch, &mut Out) -> Result<(), E> + Sync,
    deliver: impl FnMut(&mut Out) -> Result<(), E> + Send,
) -> Result<Vec<Worker>, E> {
    let queue = Queue {
        in_flight: 0,
        next: 0,
        finished: BTreeMap::new(),
        spare: Vec::new(),
        is_delivering: false,
        is_stopped: false,
        failure: None,
    };
    let shared = Shared {
        source: Mutex::new((next, 0)),
        queue: Mutex::new(queue),
        has_room: Condvar::new(),
        deliver: Mutex::new(deliver),
        // Outputs of no size cost nothing to hold, so a slow batch need not stall the others.
        window: if size_of::<Out>() == 0 { usize::MAX } else { jobs + 6 },
        stopwatch,
    };
    let job = || {
        let _guard = StopOnPanic(&shared.queue, &shared.has_room);
        let mut worker = new_worker();
        while shared.step(|batch, out| work(&mut worker, batch, out)) {}
        worker
    };
    let workers = std::thread::scope(|scope| {
        // Threads that the system refuses only make the work slower.
        let spawned: Vec<_> = (1..jobs)
            .map_while(|_| std::thread::Builder::new().spawn_scoped(scope, job).ok())
            .collect();
        let own = stopwatch.beside(job);
        let others = spawned
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        others.chain([own]).collect()
    });
    lock(&shared.queue).failure.take().map_or(Ok(workers), Err)
}

impl<Out, E, Next, Deliver> Shared<'_, Out, E, Next, Deliver>
where
    Out: Default,
    Next: FnMut() -> Result<Option<Step>, E>,
    Deliver: FnMut(&mut Out) -> Result<(), E>,
{
    /// Does one batch. `false` when there are no more.
    fn step(&self, work: impl FnOnce(&Batch, &mut Out) -> Result<(), E>) -> bool {
        let is_full =
            |queue: &mut Queue<Out, E>| queue.in_flight >= self.window && !queue.is_stopped;
        let mut queue = self
            .has_room
            .wait_while(lock(&self.queue), is_full)
            .unwrap_or_else(PoisonError::into_inner);
        if queue.is_stopped {
            return false;
        }
        queue.in_flight += 1;
        let mut out = queue.spare.pop().unwrap_or_default();
        drop(queue);

        let (batch, number) = self.take_batch();
        let has_more = matches!(batch, Ok(Some(_)));
        let outcome = batch.and_then(|batch| {
            let Some(mut batch) = batch else { return Ok(()) };
            batch.expand(size_of::<Out>() > 0);
            batch.warm();
            work(&batch, &mut out)
        });
        self.finish(number, out, outcome);
        has_more
    }

    /// With its number.
    fn take_batch(&self) -> (Result<Option<Batch>, E>, u64) {
        loop {
            let mut source = lock(&self.source);
            let batch = match self.stopwatch.in_turn(&mut source.0) {
                Ok(Some(Step::Chore(chore))) => {
                    drop(source);
                    chore.run();
                    continue;
                }
                Ok(Some(Step::Batch(batch))) => Ok(Some(batch)),
                Ok(None) => Ok(None),
                Err(error) => Err(error),
            };
            source.1 += 1;
            return (batch, source.1 - 1);
        }
    }

    fn finish(&self, number: u64, out: Out, outcome: Result<(), E>) {
        let mut queue = lock(&self.queue);
        queue.finished.insert(number, (out, outcome));
        if std::mem::replace(&mut queue.is_delivering, true) {
            return;
        }
        while let Some((mut out, outcome)) = {
            let next = queue.next;
            queue.finished.remove(&next)
        } {
            drop(queue);
            let outcome = self.stopwatch.in_turn(|| lock(&self.deliver)(&mut out)).and(outcome);
            queue = lock(&self.queue);
            self.has_room.notify_all();
            if outcome.is_err() {
                (queue.is_stopped, queue.failure) = (true, outcome.err());
                return;
            }
            queue.next += 1;
            queue.in_flight -= 1;
            queue.spare.push(out);
        }
        queue.is_delivering = false;
    }
}

/// Keeps the other workers from waiting for a batch that will never come.
struct StopOnPanic<'a, Out, E>(&'a Mutex<Queue<Out, E>>, &'a Condvar);

impl<Out, E> Drop for StopOnPanic<'_, Out, E> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            lock(self.0).is_stopped = true;
            self.1.notify_all();
        }
    }
}
