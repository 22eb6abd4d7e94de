//! Writes snapshots to files, on a thread of its own, so that the recording goes on meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use super::Snapshot;
use crate::sink::shelf::Shelf;
use crate::stream::Ask;
use crate::{Error, Finished, Report};

/// A snapshot that waits for its turn holds memory which the ring has given up.
const MOST_WAITING: usize = 1;

struct Job {
    snapshot: Snapshot,
    /// Whoever waits for these goes on when they are dropped.
    asks: Vec<Ask>,
}

pub struct Saver {
    jobs: SyncSender<Job>,
    /// Gives the number of failures.
    worker: JoinHandle<u64>,
    shelf: Shelf,
    bytes: Arc<AtomicU64>,
    refused: u64,
}

impl Saver {
    pub fn start(shelf: Shelf) -> Self {
        let (jobs, queue) = sync_channel::<Job>(MOST_WAITING);
        let bytes = Arc::<AtomicU64>::default();
        let (mut own, written) = (shelf.clone(), bytes.clone());
        let worker = thread::spawn(move || {
            let mut failures = 0;
            for job in queue {
                let report = match save(&mut own, &job) {
                    Ok(finished) => {
                        written.fetch_add(finished.summary.bytes, Ordering::Relaxed);
                        Report::Finished(finished)
                    }
                    Err(error) => {
                        failures += 1;
                        Report::Trouble(explain(error))
                    }
                };
                (own.report)(report);
            }
            failures
        });
        Self { jobs, worker, shelf, bytes, refused: 0 }
    }

    /// Only the last one of a recording may wait for room.
    pub fn save(&mut self, snapshot: Snapshot, asks: Vec<Ask>, may_wait: bool) {
        let job = Job { snapshot, asks };
        if !if may_wait { self.jobs.send(job).is_ok() } else { self.jobs.try_send(job).is_ok() } {
            self.refused += 1;
            (self.shelf.report)(Report::Trouble(
                "a snapshot was left out, since two earlier ones are still to be written; ask less \
                 often, or shorten --window"
                    .into(),
            ));
        }
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Waits for the files, and says how many are missing.
    pub fn finish(self) -> u64 {
        drop(self.jobs);
        self.refused + crate::join(self.worker)
    }
}

fn save(shelf: &mut Shelf, Job { snapshot, asks }: &Job) -> Result<Finished, Error> {
    let (path, summary) = snapshot.shelve(shelf)?;
    let reasons = asks.iter().filter_map(|ask| match ask {
        Ask::Triggered { reason, .. } => Some(reason.clone()),
        _ => None,
    });
    Ok(Finished { path, summary, reasons: reasons.collect(), kept: snapshot.kept.clone() })
}

fn explain(error: Error) -> String {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    format!("a snapshot is lost, and the recording goes on: {error}{}", cause.unwrap_or_default())
}
