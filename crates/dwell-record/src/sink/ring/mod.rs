//! A sink that keeps the latest span in memory, and gives snapshots of it.
//!
//! ```text
//!   dropped segments      segments, each from one checkpoint to the next      being filled
//!   . . . . . . . . . [==========][==========][==========][==========][=====
//!   folded into the   ^           '---------------- the window -------------'
//!   prologue ---------'
//! ```
//!
//! No wait is cut here. It stays whole in the segment where it ends, and a snapshot clips it.

mod saver;
mod segment;
mod snapshot;

use std::collections::VecDeque;
use std::sync::Arc;

use self::saver::Saver;
use self::segment::{Packer, Segment};
pub use self::snapshot::Snapshot;
use super::prologue::Prologue;
use super::shelf::Shelf;
use super::{Blueprint, Sink};
use crate::stream::{Ask, Checkpoint, Event, Kind};
use crate::{Ending, Error, RingOptions, nanoseconds};

/// A segment ends early once it has this part of the memory, so that little is dropped at a time.
const SEGMENTS_IN_MEMORY: usize = 16;
const LARGEST_SEGMENT: usize = 64 << 20;

pub struct Ring {
    /// For samples as they come, and as a segment gives them back.
    incoming: Blueprint,
    packed: Arc<Blueprint>,
    window: u64,
    memory: usize,
    /// Of the oldest segment.
    prologue: Prologue,
    segments: VecDeque<Arc<Segment>>,
    segment_bytes: usize,
    packer: Packer,
    /// What the pool held when the latest segment began.
    pool_bytes: usize,
    latest: u64,
    /// Whether the segment that was dropped last had to make room.
    is_limited: bool,
    saver: Option<Saver>,
    last: Option<Snapshot>,
}

impl Ring {
    pub fn create(blueprint: Blueprint, options: RingOptions, begin: u64) -> Self {
        let shelf = options.files.map(|files| Shelf::at(&files.output.path, files.report));
        let mut packed = blueprint.clone();
        packed.sampled.iter_mut().for_each(|(_, shape)| shape.opened = shape.stored.clone());
        Self {
            incoming: blueprint,
            packed: packed.into(),
            window: nanoseconds(options.window),
            memory: options.memory,
            prologue: Prologue::new(&[]),
            segments: VecDeque::new(),
            segment_bytes: 0,
            packer: Packer::new(begin),
            pool_bytes: 0,
            latest: begin,
            is_limited: false,
            saver: shelf.map(Saver::start),
            last: None,
        }
    }

    fn add(&mut self, event: Event) {
        self.latest = self.latest.max(event.time);
        let added = (self.packer.bytes() + self.packer.pool.bytes).saturating_sub(self.pool_bytes);
        // A note stays with the map that follows it.
        let may_end = !matches!(event.kind, Kind::Notes(_));
        self.packer.add(event, &self.incoming.sampled);
        if may_end && added >= (self.memory / SEGMENTS_IN_MEMORY).min(LARGEST_SEGMENT) {
            self.seal(self.latest, false);
        }
    }

    /// Leaves room for the next segment.
    fn seal(&mut self, end: u64, is_checkpoint: bool) {
        let segment = self.packer.seal(end, is_checkpoint);
        self.segment_bytes += segment.bytes;
        self.segments.push_back(segment.into());
        self.pool_bytes = self.packer.pool.bytes;
        let room = self.memory - self.memory / SEGMENTS_IN_MEMORY;
        while self.segments.len() > 1 && self.segment_bytes + self.pool_bytes > room {
            self.drop_oldest();
            self.is_limited = true;
        }
    }

    fn drop_oldest(&mut self) {
        let Some(segment) = self.segments.pop_front() else { return };
        segment.facts().for_each(|event| self.prologue.observe(event));
        self.prologue.tidy();
        self.segment_bytes -= segment.bytes;
        self.packer.pool.release_oldest();
        self.pool_bytes = self.packer.pool.bytes;
    }

    fn checkpoint(&mut self, mut checkpoint: Checkpoint) {
        let at = checkpoint.at.max(self.packer.begin());
        self.seal(at, true);
        let begin = at.saturating_sub(self.window);
        let needed_from = checkpoint.keeps_from.map_or(begin, |from| from.min(begin));
        while self.segments.get(1).is_some_and(|next| next.begin <= needed_from) {
            self.drop_oldest();
            self.is_limited = false;
        }

        let (mut for_file, mut file_begin) = (Vec::new(), begin);
        for ask in std::mem::take(&mut checkpoint.asks) {
            match ask {
                // Whoever asked may have given up.
                Ask::Snapshot(reply) => drop(reply.send(self.snapshot(&checkpoint, begin..at))),
                Ask::Look => {}
                Ask::File { .. } => for_file.push(ask),
                Ask::Triggered { since, .. } => {
                    file_begin = file_begin.min(since);
                    for_file.push(ask);
                }
            }
        }
        let snapshot = (!for_file.is_empty()).then(|| self.snapshot(&checkpoint, file_begin..at));
        if let Some((saver, snapshot)) = self.saver.as_mut().zip(snapshot) {
            saver.save(snapshot, for_file, checkpoint.is_last);
        }
        if checkpoint.is_last && self.saver.is_none() {
            self.last = Some(self.snapshot(&checkpoint, begin..at));
        }
    }

    fn snapshot(&self, checkpoint: &Checkpoint, wanted: std::ops::Range<u64>) -> Snapshot {
        Snapshot {
            blueprint: self.packed.clone(),
            prologue: self.prologue.events(self.segments[0].begin),
            segments: self.segments.iter().cloned().collect(),
            open: checkpoint.open.iter().map(|(wait, _)| wait.clone()).collect(),
            wanted,
            limited_by: self.is_limited.then_some(self.memory),
            kept: checkpoint.kept.clone(),
        }
    }
}

impl Sink for Ring {
    fn start(&mut self, existing: Vec<Event>) -> Result<(), Error> {
        self.prologue = Prologue::new(&existing);
        Ok(())
    }

    fn write(&mut self, events: Vec<Event>, _: u64) -> Result<(), Error> {
        for Event { time, kind } in events {
            match kind {
                Kind::Checkpoint(checkpoint) => self.checkpoint(*checkpoint),
                kind => self.add(kind.at(time)),
            }
        }
        Ok(())
    }

    fn bytes_written(&self) -> u64 {
        self.saver.as_ref().map_or(0, Saver::bytes_written)
    }

    fn finish(self: Box<Self>) -> Result<Ending, Error> {
        let failed_files = self.saver.map_or(0, Saver::finish);
        Ok(Ending { last: self.last, failed_files, ..Ending::default() })
    }
}
