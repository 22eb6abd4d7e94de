//! Scanned blocks in the order in which they are needed, read side by side where that can be done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use dwell_format::{Block, Reader, Result, SPAN_BYTES, Storage};

use super::lock;
use super::scan::{Scan, Scanner};

/// A block that an index points to.
pub(crate) struct Planned {
    pub first_time: u64,
    pub range: Range<u64>,
}

/// Some reading that any worker can do, outside the lock.
pub(crate) struct Chore {
    storage: Storage,
    scanner: Arc<Scanner>,
    range: Range<u64>,
    /// For a span of a plain file: where the records end.
    limit: Option<u64>,
    stage: Mutex<Stage>,
}

enum Stage {
    Waiting,
    Done(Result<Vec<Scan>>),
    Taken,
}

impl Chore {
    pub(super) fn run(&self) {
        let mut stage = lock(&self.stage);
        if matches!(*stage, Stage::Waiting) {
            *stage = Stage::Done(self.load());
        }
    }

    fn load(&self) -> Result<Vec<Scan>> {
        let blocks = match self.limit {
            Some(limit) => vec![self.storage.read_span(self.range.clone(), limit, false)?],
            None => self.storage.read_range(self.range.clone())?,
        };
        Ok(blocks.into_iter().map(|block| self.scanner.scan(block.into(), true)).collect())
    }

    fn is_done(&self) -> bool {
        self.stage.try_lock().is_ok_and(|stage| matches!(*stage, Stage::Done(_)))
    }

    /// Waits for the worker that has begun it, if any has.
    fn take(&self) -> Result<Vec<Scan>> {
        match std::mem::replace(&mut *lock(&self.stage), Stage::Taken) {
            Stage::Done(scans) => scans,
            Stage::Waiting | Stage::Taken => self.load(),
        }
    }
}

/// What has not been given out yet, the chores in hand included.
enum Route {
    Planned {
        blocks: VecDeque<Planned>,
        total: u64,
    },
    Spans(Range<u64>),
    /// A pipe, a zstd stream and the like can only be read from their start.
    Serial,
}

pub(crate) struct Loader {
    pub reader: Reader,
    pub(super) scanner: Arc<Scanner>,
    route: Route,
    chores: VecDeque<Arc<Chore>>,
    most_chores: usize,
    blocks_read: u64,
}

impl Loader {
    pub fn new(reader: Reader, scanner: Scanner, plan: Option<Vec<Planned>>, jobs: usize) -> Self {
        let route = match plan {
            Some(mut plan) => {
                plan.sort_by_key(|block| (block.first_time, block.range.start));
                Route::Planned { total: plan.len() as u64, blocks: plan.into() }
            }
            None => reader.plain_rest().map_or(Route::Serial, Route::Spans),
        };
        let (scanner, chores) = (Arc::new(scanner), VecDeque::new());
        Self { reader, scanner, route, chores, most_chores: jobs + 4, blocks_read: 0 }
    }

    /// The work done and the work in all, if that is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        match &self.route {
            Route::Planned { blocks, total } => (total - blocks.len() as u64, Some(*total)),
            _ => self.reader.progress(),
        }
    }

    /// With an index: the earliest time in the blocks to come, if any is.
    pub(super) fn planned_time(&self) -> Option<Option<u64>> {
        match &self.route {
            Route::Planned { blocks, .. } => Some(blocks.front().map(|block| block.first_time)),
            _ => None,
        }
    }

    /// Something better to do than to call [`Self::next`] now.
    pub(super) fn chore(&mut self) -> Option<Arc<Chore>> {
        let ahead = self.chores.len();
        if ahead >= self.most_chores || self.chores.front().is_some_and(|first| first.is_done()) {
            return None;
        }
        let (range, limit) = match &self.route {
            Route::Planned { blocks, .. } => (blocks.get(ahead)?.range.clone(), None),
            Route::Spans(rest) => {
                let start = Some(rest.start + ahead as u64 * SPAN_BYTES);
                let start = start.filter(|&start| start < rest.end)?;
                (start..rest.end.min(start + SPAN_BYTES), Some(rest.end))
            }
            Route::Serial => return None,
        };
        let (storage, scanner) = (self.reader.storage().clone(), self.scanner.clone());
        let stage = Mutex::new(Stage::Waiting);
        self.chores.push_back(Arc::new(Chore { storage, scanner, range, limit, stage }));
        self.chores.back().cloned()
    }

    /// The next blocks, and a number for the first that tells its place in the file. Call this only
    /// once [`Self::chore`] has nothing.
    pub(super) fn next(&mut self) -> Result<Option<(u64, Vec<Scan>)>> {
        let chore = self.chores.pop_front();
        if let Route::Planned { blocks, .. } = &mut self.route {
            blocks.pop_front();
            return chore.map(|chore| Ok((chore.range.start, chore.take()?))).transpose();
        }
        self.blocks_read += 1;
        let scan = match chore.and_then(|chore| self.take_span(&chore)) {
            Some(scan) => Some(scan),
            // The reader knows every kind of record, and how to tell of damage.
            None => {
                self.route = Route::Serial;
                self.chores.clear();
                self.reader.next_block()?.map(|block| self.scan(block))
            }
        };
        Ok(scan.map(|scan| (self.blocks_read, vec![scan])))
    }

    fn take_span(&mut self, chore: &Chore) -> Option<Scan> {
        let (span, rest) = (&chore.range, self.reader.plain_rest()?);
        self.route = Route::Spans(span.end..rest.end);
        let guessed = chore.take().ok()?.pop()?;
        if self.reader.pass_over(&guessed.samples.block) {
            return Some(guessed);
        }
        let exact = span.contains(&rest.start).then_some(rest.start..span.end)?;
        let block = chore.storage.read_span(exact, rest.end, true).ok()?;
        self.reader.pass_over(&block).then(|| self.scan(block))
    }

    pub(super) fn scan(&self, block: Block) -> Scan {
        self.scanner.scan(block.into(), true)
    }
}
