//! Copies files into the cache, on a thread of its own because a large one takes seconds.

use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use dwell_symbols::{Cache, Error, MappedFile, Source};

enum Job {
    Binary(PathBuf, MappedFile),
    Jit(Source, Arc<File>, Option<SystemTime>),
    Mark(Sender<()>),
}

/// Tells when the copies that were asked for up to some moment are in the cache.
#[derive(Clone, Default)]
pub struct Kept(Option<Arc<Mutex<Receiver<()>>>>);

impl Kept {
    /// Says whether they are.
    pub fn wait(&self, at_most: Duration) -> bool {
        let Some(Ok(reached)) = self.0.as_ref().map(|reached| reached.lock()) else { return true };
        // The keeper tells by hanging up.
        reached.recv_timeout(at_most) != Err(RecvTimeoutError::Timeout)
    }
}

pub struct Keeper {
    /// Whether a later process with the same id must not replace the files of a JIT.
    pub outlasts_pids: bool,
    jobs: Sender<Job>,
    /// Gives the first failure.
    worker: JoinHandle<Option<Error>>,
}

impl Keeper {
    pub fn start(cache: Cache, recording_id: [u8; 16], with_kernel: bool) -> Self {
        let (cache, (jobs, queue)) = (cache.sparing(&recording_id), channel());
        let worker = thread::spawn(move || {
            let mut failure = None;
            let mut note = |outcome: Result<(), Error>| failure = failure.take().or(outcome.err());
            note(cache.store_vdso());
            if with_kernel {
                note(cache.store_kernel(&recording_id));
            }
            for job in queue {
                note(match job {
                    Job::Binary(path, file) => cache.store_binary(&recording_id, &path, &file),
                    Job::Jit(source, file, began) => {
                        cache.store_dated(&recording_id, &source, &file, began)
                    }
                    // The kernel's symbols may have been evicted since the start.
                    Job::Mark(_reached) if with_kernel => cache.store_kernel(&recording_id),
                    Job::Mark(_) => Ok(()),
                });
            }
            note(cache.trim());
            failure
        });
        Self { outlasts_pids: false, jobs, worker }
    }

    pub(super) fn keep_binary(&self, path: PathBuf, file: MappedFile) {
        self.send(Job::Binary(path, file));
    }

    pub(super) fn keep_jit_file(&self, source: Source, file: Arc<File>, began: Option<SystemTime>) {
        self.send(Job::Jit(source, file, began.filter(|_| self.outlasts_pids)));
    }

    pub(super) fn mark(&self) -> Kept {
        let (sender, reached) = channel();
        self.send(Job::Mark(sender));
        Kept(Some(Mutex::new(reached).into()))
    }

    fn send(&self, job: Job) {
        // The worker outlives the sender, unless it has panicked, which `finish` passes on.
        let _ = self.jobs.send(job);
    }

    /// Waits for the copies, and gives the first failure.
    pub(super) fn finish(self) -> Option<Error> {
        drop(self.jobs);
        crate::join(self.worker)
    }
}
