//! A window of records in time order, with all that a worker needs to understand them.

use std::ops::Range;
use std::sync::Arc;

use dwell_format::Block;
use dwell_tasks::Space;
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::scan::Samples;
use crate::{Input, Waited};

pub(crate) struct Batch {
    pub input: Arc<Input>,
    /// Without the plain samples, until [`Batch::expand`].
    pub tasks: Vec<Task>,
    pub blocks: Vec<Arc<Block>>,
    pub threads: Vec<Thread>,
    /// For [`Role::Clipped`].
    pub parts: Vec<Waited>,
    pub cgroups: Arc<HashMap<u64, Arc<str>>>,
    /// The size of its records.
    pub bytes: usize,
    pub(super) pieces: Vec<Piece>,
    /// Pairs of a source in a piece's block and its index in `threads`.
    pub(super) sources: Vec<(u32, u32)>,
}

/// The plain samples that one block has in a stretch.
pub(super) struct Piece {
    /// How many tasks come before the stretch, and which is its first piece.
    pub stretch: (usize, usize),
    pub samples: Arc<Samples>,
    pub range: Range<usize>,
    pub block: u32,
    /// In [`Batch::sources`].
    pub sources: Range<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub block: u32,
    pub position: u32,
    pub thread: u32,
    pub event: u16,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Sample,
    /// A sample that stands for one counter read with it.
    Counter {
        event: u16,
        period: u64,
    },
    /// The part of a wait that `--time` keeps: an index into [`Batch::parts`].
    Clipped(u32),
    Other,
    /// The place of a sample that still waits for its user frames.
    Reserved,
}

/// A thread as it was at one time.
#[derive(Clone)]
pub(crate) struct Thread {
    pub pid: i32,
    pub tid: i32,
    pub comm: Arc<str>,
    pub space: Arc<Space>,
    pub kernel: Arc<Space>,
    pub is_wanted: bool,
}

impl Thread {
    /// Equal for snapshots in which an address and a name mean the same.
    pub fn fingerprint(&self) -> u64 {
        let words = [self.pid as u64, self.tid as u64, self.space.version, self.kernel.version];
        let bytes = dwell_format::Words::new(&words).as_bytes();
        xxh3_64_with_seed(self.comm.as_bytes(), xxh3_64_with_seed(bytes, 0))
    }
}

impl Batch {
    pub(super) fn new(input: Arc<Input>) -> Self {
        let (tasks, blocks, threads, parts, cgroups, pieces, sources) = Default::default();
        Self { input, tasks, blocks, threads, parts, cgroups, bytes: 0, pieces, sources }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.pieces.is_empty()
    }

    /// Makes tasks of the plain samples. Without `keeps_order` they stay block by block.
    pub(super) fn expand(&mut self, keeps_order: bool) {
        let count: usize = self.pieces.iter().map(|piece| piece.range.len()).sum();
        let mut tasks = Vec::with_capacity(self.tasks.len() + count);
        let (mut threads, mut merged, mut taken) = (Vec::new(), Vec::new(), 0);
        for stretch in self.pieces.chunk_by(|one, other| one.stretch == other.stretch) {
            let before = stretch[0].stretch.0;
            tasks.extend(&self.tasks[std::mem::replace(&mut taken, before)..before]);
            for Piece { samples, range, block, sources, .. } in stretch {
                threads.resize(samples.sources.len().max(threads.len()), 0);
                for &(source, thread) in &self.sources[sources.clone()] {
                    threads[source as usize] = thread;
                }
                merged.extend(samples.list[range.clone()].iter().map(|sample| {
                    let source = sample.source as usize;
                    let event = samples.sources[source].event;
                    (sample.time, *block, sample.position, threads[source], event)
                }));
            }
            if keeps_order && stretch.len() > 1 {
                merged.sort_by_key(|&(time, ..)| time);
            }
            tasks.extend(merged.drain(..).map(|(_, block, position, thread, event)| Task {
                block,
                position,
                thread,
                event,
                role: Role::Sample,
            }));
        }
        tasks.extend(&self.tasks[taken..]);
        self.tasks = tasks;
    }

    /// Fetches the start of every record into the cache. They were read a round ago, and a tight
    /// loop waits for many at once where decoding would wait for each in turn.
    pub(super) fn warm(&self) {
        let start = |task: &Task| {
            let bytes = &self.blocks[task.block as usize].bytes()[task.position as usize..];
            bytes.first().unwrap_or(&0) ^ bytes.get(63).unwrap_or(&0)
        };
        std::hint::black_box(self.tasks.iter().fold(0, |sum, task| sum ^ start(task)));
    }

    pub fn add_block(&mut self, block: Arc<Block>) -> u32 {
        self.blocks.push(block);
        self.blocks.len() as u32 - 1
    }

    pub fn add_thread(&mut self, thread: Thread) -> u32 {
        self.threads.push(thread);
        self.threads.len() as u32 - 1
    }
}
