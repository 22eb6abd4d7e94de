//! What follows a finished file: its closing line, `--on-output` and `--switch-max-files`.
//!
//! It all happens on a thread of its own, so that none of it holds the recording up.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dwell_record::{Finished, Kept, Report};

use super::hook::{Hook, Run};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const MOST_RUNNING: usize = 8;
/// Past this many, files go without the command, which would otherwise keep them all on the disk.
const MOST_WAITING: usize = 32;
/// The command may read the file, so it waits this long for the names to reach the cache.
const PATIENCE_FOR_NAMES: Duration = Duration::from_secs(30);

pub struct Aftercare {
    reports: Sender<Report>,
    /// Gives the number of files.
    worker: JoinHandle<u64>,
}

enum Stage {
    Waiting(Kept, Instant),
    Running(Run),
    Done,
}

struct Worker {
    hook: Option<Hook>,
    most_files: Option<u32>,
    is_quiet: bool,
    /// Those that may still need something, the oldest first.
    files: VecDeque<(PathBuf, Stage)>,
    count: u64,
}

impl Aftercare {
    /// Call it before the recording raises its thread's priority, which commands would inherit.
    pub fn start(hook: Option<Hook>, most_files: Option<u32>, is_quiet: bool) -> Self {
        let (reports, queue) = channel();
        let worker = Worker { hook, most_files, is_quiet, files: VecDeque::new(), count: 0 };
        Self { reports, worker: thread::spawn(move || worker.run(queue)) }
    }

    pub fn reporter(&self) -> Box<dyn Fn(Report) + Send + Sync> {
        let reports = self.reports.clone();
        // The worker outlives every sender.
        Box::new(move |report| drop(reports.send(report)))
    }

    /// Waits until all reporters are gone and the commands are over. Gives the number of files.
    pub fn finish(self) -> u64 {
        drop(self.reports);
        self.worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Worker {
    fn run(mut self, queue: Receiver<Report>) -> u64 {
        loop {
            match queue.recv_timeout(if self.is_busy() { LOOK_INTERVAL } else { Duration::MAX }) {
                Ok(Report::Finished(finished)) => self.admit(finished),
                Ok(Report::Trouble(text)) => crate::notice(text),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.advance(false);
        }
        let (ended, grace) = (Instant::now(), self.hook.as_ref().map(Hook::grace));
        while self.is_busy() {
            thread::sleep(LOOK_INTERVAL);
            self.advance(Some(ended.elapsed()) >= grace);
        }
        self.count
    }

    fn is_busy(&self) -> bool {
        self.count_of(|stage| !matches!(stage, Stage::Done)) > 0
    }

    fn count_of(&self, is_it: impl Fn(&Stage) -> bool) -> usize {
        self.files.iter().filter(|(_, stage)| is_it(stage)).count()
    }

    fn admit(&mut self, Finished { path, summary, reasons, kept }: Finished) {
        self.count += 1;
        reasons.iter().filter(|_| !self.is_quiet).for_each(crate::notice);
        if !self.is_quiet || summary.has_gaps() {
            crate::notice(summary);
        }
        let is_crowded = self.count_of(|stage| matches!(stage, Stage::Waiting(..))) >= MOST_WAITING;
        let stage = match &self.hook {
            Some(hook) if is_crowded => {
                hook.tell(&path, "is left out, since earlier ones have not finished");
                Stage::Done
            }
            Some(_) => Stage::Waiting(kept, Instant::now()),
            None => Stage::Done,
        };
        self.files.push_back((path, stage));
    }

    fn advance(&mut self, must_end: bool) {
        let mut running = self.count_of(|stage| matches!(stage, Stage::Running(_)));
        let newest = self.files.len().saturating_sub(1);
        for (index, (path, stage)) in self.files.iter_mut().enumerate() {
            let Some(hook) = &self.hook else { break };
            match stage {
                Stage::Running(run) => {
                    if hook.check(run, must_end) {
                        (*stage, running) = (Stage::Done, running - 1);
                    } else if index + 1 < newest {
                        hook.tell_if_new(run);
                    }
                }
                Stage::Waiting(..) if must_end => {
                    hook.tell(path, "is left out, since earlier ones have not finished");
                    *stage = Stage::Done;
                }
                Stage::Waiting(kept, since)
                    if running < MOST_RUNNING
                        && (kept.wait(Duration::ZERO) || since.elapsed() >= PATIENCE_FOR_NAMES) =>
                {
                    *stage = hook.start(path).map_or(Stage::Done, Stage::Running);
                    running += usize::from(matches!(stage, Stage::Running(_)));
                }
                _ => {}
            }
        }
        self.let_old_files_go();
    }

    /// A file stays as long as its command needs it.
    fn let_old_files_go(&mut self) {
        let mut old = self.files.len().saturating_sub(self.most_files.unwrap_or(0) as usize);
        self.files.retain(|(path, stage)| {
            let is_old = old > 0;
            old = old.saturating_sub(1);
            let goes = is_old && matches!(stage, Stage::Done);
            if goes
                && self.most_files.is_some()
                && let Err(cause) = std::fs::remove_file(path)
                // The command may have moved it away.
                && cause.kind() != ErrorKind::NotFound
            {
                crate::notice(format_args!("cannot remove {}: {cause}", path.display()));
            }
            !goes
        });
    }
}
