//! Records in time order, from blocks in any order and in bounded memory.
//!
//! Each block is sorted alone and the blocks are merged. One that is not due yet gives up its
//! bytes when memory is short, and is read again, from the recording or from a spill file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use dwell_format::features::bit;
use dwell_format::{Block, Place, Reader, Result};

use super::loader::Loader;
use super::scan::{Entry, Plain, Rounds, Samples, Scan};

pub(crate) const MEMORY_BUDGET: usize = 64 << 20;

/// A record's key, the number of its block, and its position there.
type Order = (u64, u64, u32);

/// What the records go to.
pub(super) trait Taker {
    /// How many more bytes of records it wants for now.
    fn room(&self) -> usize;

    fn take_entry(&mut self, run: &mut Run, entry: Entry) -> Result<()>;

    /// Plain samples with no entry among them, as a range of each run's. They are still to be
    /// merged by time, and of two at one time the earlier run's comes first.
    fn take_stretch<'a>(&mut self, pieces: impl Iterator<Item = (&'a mut Run, Range<usize>)>);
}

/// A block that is being merged.
pub(super) struct Run {
    pub samples: Arc<Samples>,
    /// For the skim: the batch that last took this block, and where that keeps it.
    pub taken_by: Option<(u64, u32)>,
    number: u64,
    next_sample: usize,
    /// Latest first.
    entries: Vec<Entry>,
}

enum Content {
    Loaded(Box<Run>),
    Dropped(Box<Dropped>),
}

struct Dropped {
    place: Place,
    length: usize,
    spilled_at: Option<u64>,
    rounds: Rounds,
}

struct Pending {
    /// The key of its next record, then its place in the file.
    order: Reverse<(u64, u64)>,
    content: Content,
}

impl Ord for Pending {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.order.cmp(&other.order)
    }
}

impl PartialOrd for Pending {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Pending {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl Eq for Pending {}

pub(crate) struct Sorter {
    pub loader: Loader,
    heap: BinaryHeap<Pending>,
    rounds: Rounds,
    pub(super) has_ended: bool,
    /// Held back until every record before it is out.
    failure: Option<dwell_format::Error>,
    budget: usize,
    held: usize,
    spill: Option<(File, u64)>,
    pub late_records: u64,
    /// Of the plain samples so far, whatever the filter: how many by event, and the earliest time.
    pub(super) plain_samples: Vec<u64>,
    pub(super) first_stamp: u64,
}

impl Sorter {
    pub fn new(loader: Loader, budget: usize) -> Self {
        let (header, mut rounds) = (loader.reader.header(), Rounds::default());
        rounds.are_honoured =
            loader.planned_time().is_none() && header.features.get(bit::DIR_FORMAT).is_none();
        Self {
            plain_samples: vec![0; header.events.len()],
            first_stamp: u64::MAX,
            loader,
            heap: BinaryHeap::new(),
            rounds,
            has_ended: false,
            failure: None,
            budget,
            held: 0,
            spill: None,
            late_records: 0,
        }
    }

    /// Gives `taker` the records that are due, until it has no room or none is left. `false` if
    /// more must be read first.
    pub(super) fn release(&mut self, taker: &mut impl Taker) -> Result<bool> {
        let last_due = match self.loader.planned_time() {
            _ if self.has_ended => Some(u64::MAX),
            Some(next) => next.map_or(Some(u64::MAX), |time| time.checked_sub(1)),
            None => Some(self.rounds.limit),
        };
        let Some(due) = last_due.map(|key| (key, u64::MAX, u32::MAX)) else { return Ok(false) };
        while taker.room() > 0 {
            if !self.has_loaded_before(due)? {
                return Ok(false);
            }
            let Some(mut top) = self.heap.peek_mut() else { break };
            let Content::Loaded(run) = &mut top.content else { break };
            let next_sample = run.sample_order(run.next_sample);
            if run.entry_order().is_none_or(|entry| next_sample.is_some_and(|next| next < entry)) {
                drop(top);
                self.release_stretch(due, taker)?;
                continue;
            }
            run.entries.pop().map_or(Ok(()), |entry| taker.take_entry(run, entry))?;
            match run.next_key() {
                Some(key) => top.order.0.0 = key,
                None => {
                    self.held -= run.footprint();
                    PeekMut::pop(top);
                }
            }
        }
        Ok(true)
    }

    /// Takes plain samples by the range, so that the cost does not follow their number. The more
    /// runs there are, the fewer each may give.
    fn release_stretch(&mut self, mut cut: Order, taker: &mut impl Taker) -> Result<()> {
        let mut runs = Vec::new();
        while self.has_loaded_before(cut)?
            && let Some(Pending { content: Content::Loaded(run), .. }) = self.heap.pop()
        {
            let quota = (taker.room() / run.samples.mean_size / (runs.len() + 1)).max(1);
            let end = run.samples.list.len().min(run.next_sample + quota);
            let last = (end > run.next_sample).then(|| run.sample_order(end - 1)).flatten();
            let behind_last = last.map(|(key, number, position)| (key, number, position + 1));
            cut = behind_last.into_iter().chain(run.entry_order()).fold(cut, Order::min);
            runs.push((run, end));
        }
        runs.sort_unstable_by_key(|(run, _)| run.number);
        taker.take_stretch(runs.iter_mut().filter_map(|(run, end)| {
            let (start, number) = (run.next_sample, run.number);
            let is_before = |sample: &Plain| (sample.time, number, sample.position) < cut;
            run.next_sample += run.samples.list[start..*end].partition_point(is_before);
            let range = start..run.next_sample;
            (!range.is_empty()).then_some((&mut **run, range))
        }));
        for (run, _) in runs {
            match run.next_key() {
                Some(key) => {
                    let order = Reverse((key, run.number));
                    self.heap.push(Pending { order, content: Content::Loaded(run) });
                }
                None => self.held -= run.footprint(),
            }
        }
        Ok(())
    }

    /// Whether the first run begins before `cut`. If so, it has its bytes.
    #[inline]
    fn has_loaded_before(&mut self, cut: Order) -> Result<bool> {
        let Some(mut top) = self.heap.peek_mut() else { return Ok(false) };
        let Reverse((key, number)) = top.order;
        let is_before = (key, number, 0) < cut;
        if let (true, Content::Dropped(dropped)) = (is_before, &top.content) {
            let block = reload(&self.loader.reader, self.spill.as_ref(), dropped)?;
            let scan = self.loader.scan(block);
            let scan = self.loader.scanner.settle(scan, &mut { dropped.rounds }, &mut 0);
            let run = Run::new(scan.samples, scan.entries, number);
            if run.next_key() != Some(key) {
                let cause = "it changed while being read";
                return Err(dwell_format::Error::damaged(dropped.place.offset, cause));
            }
            self.held += run.footprint();
            top.content = Content::Loaded(run);
        }
        Ok(is_before)
    }

    /// Reads on, for want of records that are due. `false` once there is no more to come.
    pub(super) fn read_more(&mut self) -> Result<bool> {
        if self.has_ended {
            return self.failure.take().map_or(Ok(false), Err);
        }
        let result = self.loader.next().and_then(|next| {
            let Some((first, scans)) = next else { return Ok(false) };
            (first..).zip(scans).try_for_each(|(number, scan)| self.admit(scan, number))?;
            Ok(true)
        });
        self.has_ended = !matches!(result, Ok(true));
        self.failure = result.err();
        Ok(true)
    }

    /// Adds records that are not in the input, to follow all that were.
    pub(super) fn append(&mut self, records: Vec<u8>) -> Result<()> {
        self.rounds = Rounds::default();
        self.admit(self.loader.scan(Block::new(records, Place::default())), u64::MAX)
    }

    fn admit(&mut self, scan: Scan, number: u64) -> Result<()> {
        let rounds = self.rounds;
        let scan = self.loader.scanner.settle(scan, &mut self.rounds, &mut self.late_records);
        self.first_stamp = self.first_stamp.min(scan.first_stamp());
        for source in &scan.samples.sources {
            self.plain_samples[usize::from(source.event)] += u64::from(source.count);
        }
        let run = Run::new(scan.samples, scan.entries, number);
        let Some(key) = run.next_key() else { return scan.outcome };
        let content = if self.held + run.footprint() <= self.budget {
            self.held += run.footprint();
            Content::Loaded(run)
        } else {
            let (place, bytes) = (run.samples.block.place(), run.samples.block.bytes());
            let is_stored = self.loader.reader.storage().holds(place);
            let spilled_at = if is_stored { None } else { Some(self.spill(bytes)?) };
            Content::Dropped(Box::new(Dropped { place, length: bytes.len(), spilled_at, rounds }))
        };
        self.heap.push(Pending { order: Reverse((key, number)), content });
        scan.outcome
    }

    fn spill(&mut self, bytes: &[u8]) -> std::io::Result<u64> {
        let explain = |error: std::io::Error| {
            let directory = std::env::temp_dir();
            let remedy = "set TMPDIR to a directory with room for the inflated recording";
            std::io::Error::other(format!(
                "cannot sort its records in {}: {error}; {remedy}",
                directory.display()
            ))
        };
        let (file, length) = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert((tempfile::tempfile().map_err(explain)?, 0)),
        };
        file.write_all(bytes).map_err(explain)?;
        Ok(std::mem::replace(length, *length + bytes.len() as u64))
    }
}

impl Run {
    fn new(samples: Samples, entries: Vec<Entry>, number: u64) -> Box<Self> {
        Box::new(Self { samples: samples.into(), taken_by: None, number, next_sample: 0, entries })
    }

    fn sample_order(&self, index: usize) -> Option<Order> {
        self.samples.list.get(index).map(|sample| (sample.time, self.number, sample.position))
    }

    fn entry_order(&self) -> Option<Order> {
        self.entries.last().map(|entry| (entry.key, self.number, entry.position))
    }

    fn next_key(&self) -> Option<u64> {
        let orders = self.sample_order(self.next_sample).into_iter().chain(self.entry_order());
        orders.map(|(key, ..)| key).min()
    }

    fn footprint(&self) -> usize {
        let Samples { block, list, .. } = &*self.samples;
        let entries = self.entries.capacity() * size_of::<Entry>();
        block.footprint() + list.capacity() * size_of::<Plain>() + entries
    }
}

fn reload(reader: &Reader, spill: Option<&(File, u64)>, dropped: &Dropped) -> Result<Block> {
    let Some(((file, _), offset)) = spill.zip(dropped.spilled_at) else {
        return reader.storage().reread(dropped.place, dropped.length);
    };
    let mut bytes = vec![0; dropped.length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(Block::new(bytes, dropped.place))
}
