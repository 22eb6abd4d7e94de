//! Adding samples up into a [`Profile`], with the work done once for each distinct stack.

use std::sync::{Arc, Mutex};

use dwell_format::attr::{field, kind};
use dwell_format::offcpu::{self, TimeKind};
use dwell_format::{Header, Result, Words};
use hashbrown::HashMap;
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::frames::FrameTable;
use crate::intern::{Interner, StackPlace, StackTable, Stacks};
use crate::item::Decoder;
use crate::pipeline::{Batch, lock};
use crate::{
    Detail, EventTotal, Frame, FrameId, Item, Labels, Options, Places, Profile, Resolver, Row,
    SampleView, StackId, State,
};

/// Over all workers. Each hands its counts over when it has its share, so that memory is bounded.
const CACHED_ROWS: usize = 7 << 16;

/// How many stacks one thread copies at a time.
const STACKS_AT_ONCE: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RowKey {
    labels: u32,
    leaf: FrameId,
    stack: StackPlace,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Count {
    pub samples: u64,
    pub period: u64,
    /// The part of the period that gets a row of its own in the end.
    runnable: u64,
}

impl Count {
    #[inline]
    fn of(view: &SampleView<'_>) -> Self {
        Self { samples: 1, period: view.sample.period, runnable: view.runnable() }
    }

    fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
        self.runnable = self.runnable.saturating_add(other.runnable);
    }
}

type Counts = Vec<(RowKey, Count)>;

/// The tables that all workers fill.
pub(crate) struct Tables<'a> {
    header: &'a Header,
    decoder: Decoder<'a>,
    detail: Detail,
    room: usize,
    labels: Interner<Labels, ()>,
    stacks: StackTable,
    /// As they were handed over, with repeats, and how many there were when those were last merged.
    rows: Mutex<(Vec<Counts>, usize)>,
    unfiltered: Mutex<Vec<Count>>,
}

/// One worker's counts.
pub(crate) struct Counter {
    /// By a hash of all that the row follows from, raw chain included.
    rows: HashMap<u128, (RowKey, Count)>,
    labels: HashMap<[u64; 6], u32>,
    unfiltered: Vec<Count>,
    fingerprints: Vec<u64>,
    pending: Vec<Pending>,
    text: Vec<u8>,
}

/// A sample whose row has not been looked for yet.
struct Pending {
    hash: u128,
    period: u64,
    runnable: u64,
    task: usize,
}

fn halves(hash: u128) -> [u64; 2] {
    [hash as u64, (hash >> 64) as u64]
}

impl<'a> Tables<'a> {
    pub fn new(header: &'a Header, detail: Detail, options: &Options) -> Self {
        let unfiltered = Mutex::new(vec![Count::default(); header.events.len()]);
        Self {
            header,
            decoder: Decoder::new(&header.events),
            detail,
            room: options.share_of(CACHED_ROWS),
            labels: Interner::default(),
            stacks: StackTable::default(),
            rows: Mutex::default(),
            unfiltered,
        }
    }

    pub fn counter(&self) -> Counter {
        let unfiltered = vec![Count::default(); self.header.events.len()];
        Counter {
            rows: HashMap::new(),
            labels: HashMap::new(),
            unfiltered,
            fingerprints: Vec::new(),
            pending: Vec::new(),
            text: Vec::new(),
        }
    }

    /// Hashes a batch first and looks its rows up afterwards: the table is larger than a core's
    /// cache, and only a tight loop overlaps the waits for it.
    pub fn count(
        &self,
        counter: &mut Counter,
        resolver: &mut Resolver<'_>,
        batch: &Batch,
    ) -> Result<()> {
        counter.fingerprints.clear();
        counter.fingerprints.extend(batch.threads.iter().map(|thread| thread.fingerprint()));
        let mut pending = std::mem::take(&mut counter.pending);
        for (index, task) in batch.tasks.iter().enumerate() {
            self.decoder.visit(batch, task, |item| {
                let Item::Sample(view) = item else { return };
                let count @ Count { period, runnable, .. } = Count::of(view);
                counter.unfiltered[view.event_index].add(count);
                if view.thread.is_wanted {
                    resolver.count(view);
                    let hash = self.hash(counter, resolver, view);
                    // A copy's frames would not last until later.
                    if resolver.has_unwound() {
                        self.count_sample(counter, resolver, view, hash);
                    } else {
                        pending.push(Pending { hash, period, runnable, task: index });
                    }
                }
            })?;
        }
        pending.retain(|&Pending { hash, period, runnable, .. }| {
            let row = counter.rows.get_mut(&hash);
            row.map(|row| row.1.add(Count { samples: 1, period, runnable })).is_none()
        });
        resolver.forget_unwound();
        for sample in pending.drain(..) {
            self.decoder.visit(batch, &batch.tasks[sample.task], |item| {
                if let Item::Sample(view) = item {
                    self.count_sample(counter, resolver, view, sample.hash);
                }
            })?;
        }
        counter.pending = pending;
        Ok(())
    }

    /// Equal for samples of one row, save where a JIT's addresses change meaning.
    #[inline]
    fn hash(
        &self,
        counter: &mut Counter,
        resolver: &mut Resolver<'_>,
        view: &SampleView<'_>,
    ) -> u128 {
        let mut words = [0; 12];
        words[..6].copy_from_slice(&self.label_words(counter, view));
        words[6..8].copy_from_slice(&[view.sample.ip, view.sample.misc.into()]);
        let mut length = 8;
        if !self.detail.callers && resolver.leaf_needs_chain(view) {
            words[8] = xxh3_64(view.sample.callchain.as_bytes());
            length += 1;
        }
        if self.detail.callers {
            for chain in [view.sample.callchain, resolver.prepare(view)] {
                if !chain.is_empty() {
                    words[length..length + 2].copy_from_slice(&halves(xxh3_128(chain.as_bytes())));
                    length += 2;
                }
            }
        }
        xxh3_128(Words::new(&words[..length]).as_bytes())
    }

    /// Words that are equal when the labels are. Leaves the text of a tracepoint in the counter.
    #[inline]
    fn label_words(&self, counter: &mut Counter, view: &SampleView<'_>) -> [u64; 6] {
        let mut trace = [0; 2];
        if self.has_trace(view) {
            counter.text.clear();
            if let Some(format) = self.header.formats.get(view.event.attr.config) {
                format.render(view.sample.raw, view, &mut counter.text);
            }
            trace = halves(xxh3_128(&counter.text));
        }
        [
            counter.fingerprints[view.thread_index],
            (view.event_index as u64) << 3 | view.state().map_or(0, |state| state as u64 + 1),
            view.cpu().filter(|_| self.detail.cpu).map_or(u64::MAX, u64::from),
            view.cgroup().map_or(0, |path| xxh3_64(path.as_bytes())),
            trace[0],
            trace[1],
        ]
    }

    fn has_trace(&self, view: &SampleView<'_>) -> bool {
        self.detail.trace && view.event.attr.kind == kind::TRACEPOINT && !view.sample.raw.is_empty()
    }

    #[inline(never)]
    fn count_sample(
        &self,
        counter: &mut Counter,
        resolver: &mut Resolver<'_>,
        view: &SampleView<'_>,
        hash: u128,
    ) {
        let count = Count::of(view);
        if let Some((_, total)) = counter.rows.get_mut(&hash) {
            return total.add(count);
        }
        let label_words = self.label_words(counter, view);
        if counter.rows.len() >= self.room {
            self.collect(counter);
        }
        let labels = *counter.labels.entry(label_words).or_insert_with(|| {
            let labels = Labels {
                event: view.event_index,
                pid: view.thread.pid,
                tid: view.thread.tid,
                comm: view.comm.clone(),
                cpu: view.cpu().filter(|_| self.detail.cpu),
                cgroup: view.cgroup().cloned(),
                state: view.state(),
                trace: self.has_trace(view).then(|| String::from_utf8_lossy(&counter.text).into()),
            };
            self.labels.intern(labels, || ())
        });
        resolver.used_time = false;
        let leaf = resolver.leaf(view);
        let stack = if self.detail.callers {
            self.stacks.intern(resolver.prepared_stack(view).ids)
        } else {
            (0, leaf.0)
        };
        let key = RowKey { labels, leaf, stack };
        // Where a JIT's addresses change meaning, the same chain may be another stack next time.
        let hash = if resolver.used_time {
            u128::from(labels) << 96
                | u128::from(leaf.0) << 64
                | u128::from(stack.0) << 32
                | u128::from(stack.1)
        } else {
            hash
        };
        counter.rows.entry(hash).or_insert((key, Count::default())).1.add(count);
    }

    /// Takes over a worker's counts.
    pub fn collect(&self, counter: &mut Counter) {
        let part: Counts = counter.rows.drain().map(|(_, row)| row).collect();
        let mut shared = lock(&self.rows);
        let is_long = shared.0.iter().map(Vec::len).sum::<usize>() > 2 * CACHED_ROWS.max(shared.1);
        let earlier = if is_long { std::mem::take(&mut shared.0) } else { Vec::new() };
        shared.0.push(part);
        drop(shared);
        if is_long {
            let mut rows: Counts = earlier.into_iter().flatten().collect();
            rows.sort_unstable_by_key(|row| row.0);
            merge_neighbours(&mut rows);
            rows.shrink_to_fit();
            let (parts, merged) = &mut *lock(&self.rows);
            *merged = rows.len();
            parts.push(rows);
        }
        counter.labels.clear();
        for (total, count) in lock(&self.unfiltered).iter_mut().zip(&mut counter.unfiltered) {
            total.add(std::mem::take(count));
        }
    }

    /// Names the frames, and numbers everything by its content.
    pub fn finish(self, table: &FrameTable, places: &Places) -> Profile {
        let (frames, frame_ids) = name_frames(table);
        let mut parts = std::mem::take(&mut lock(&self.rows).0);
        parts.par_iter_mut().for_each(|rows| {
            rows.retain_mut(|(key, _)| {
                key.leaf = frame_ids[key.leaf.0 as usize];
                places.is_empty() || places.admits(&frames[key.leaf.0 as usize])
            })
        });
        let shards = match self.detail.callers {
            true => self.stacks.into_shards(),
            false => vec![Stacks::of_single_frames(frames.len())],
        };
        let (stacks, stack_ids) = number_stacks(shards, &frame_ids, &parts);
        let mut labels: Vec<_> =
            self.labels.entries.into_iter().map(|(labels, ())| labels).zip(0..).collect();
        labels.par_sort_unstable();
        let label_ranks = ranks(labels.iter().map(|&(_, number)| number));
        let renumber = |(RowKey { labels, leaf, stack }, count)| {
            let stack: StackId = stack_ids[usize::from(stack.0)][stack.1 as usize];
            ((label_ranks[labels as usize], leaf, stack), count)
        };
        let mut rows = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        parts.into_iter().for_each(|part| rows.par_extend(part.into_par_iter().map(renumber)));
        rows.par_sort_unstable_by_key(|&(key, _)| key);
        merge_neighbours(&mut rows);

        let (mut totals, mut has_runnable) =
            (vec![Count::default(); self.header.events.len()], false);
        for &((rank, ..), count) in &rows {
            totals[labels[rank as usize].0.event].add(count);
            has_runnable |= count.runnable > 0;
        }
        if has_runnable {
            let split = |(key, count)| by_state(count).map(move |part| (key, part));
            rows = rows.into_iter().flat_map(split).collect();
        }
        // Each thread has its own copy of the labels, or they would fight over one reference count.
        let row = |own: &mut Option<((u32, bool), Arc<Labels>)>,
                   ((rank, leaf, stack), count): ((u32, _, _), Count)| {
            let (key, shared) = ((rank, count.runnable > 0), &labels[rank as usize].0);
            own.take_if(|(known, _)| *known != key);
            let state = if count.runnable > 0 { Some(State::Runnable) } else { shared.state };
            let (_, labels) =
                own.get_or_insert_with(|| (key, Labels { state, ..shared.clone() }.into()));
            Row {
                labels: labels.clone(),
                leaf,
                stack,
                samples: count.samples,
                period: count.period,
            }
        };
        let rows = rows.into_par_iter().map_init(|| None, row).collect();
        let unfiltered = lock(&self.unfiltered);
        let events = self.header.events.iter().zip(totals).zip(&*unfiltered).map(
            |((event, total), unfiltered)| EventTotal {
                name: event.name.clone(),
                time: TimeKind::of(event),
                has_stacks: event.attr.samples(field::CALLCHAIN | field::STACK_USER)
                    || offcpu::is_embedded(event),
                samples: total.samples,
                period: total.period,
                unfiltered_samples: unfiltered.samples,
                unfiltered_period: unfiltered.period,
            },
        );
        Profile { events: events.collect(), rows, frames, stacks }
    }
}

/// Gives the runnable part a count of its own. A sample counts once, where its period begins.
fn by_state(count: Count) -> impl Iterator<Item = Count> {
    let (first, second) = match count.period.saturating_sub(count.runnable) {
        asleep if asleep == 0 || count.runnable == 0 => (count, None),
        asleep => {
            let woken = Count { samples: 0, period: count.runnable, ..count };
            (Count { period: asleep, runnable: 0, ..count }, Some(woken))
        }
    };
    std::iter::once(first).chain(second)
}

fn merge_neighbours<Key: Eq>(rows: &mut Vec<(Key, Count)>) {
    rows.dedup_by(|later, kept| {
        let is_same = later.0 == kept.0;
        if is_same {
            kept.1.add(later.1);
        }
        is_same
    });
}

/// For each number, its place in `sorted`.
fn ranks(sorted: impl ExactSizeIterator<Item = usize>) -> Vec<u32> {
    let mut ranks = vec![0; sorted.len()];
    sorted.zip(0..).for_each(|(number, rank)| ranks[number] = rank);
    ranks
}

/// The frames in their final order, and the final id of each provisional one.
fn name_frames(table: &FrameTable) -> (Vec<Frame>, Vec<FrameId>) {
    let mut slots: Vec<_> = table
        .interner
        .entries
        .iter()
        .map(|(number, (key, slot))| (key, &slot.image, number))
        .collect();
    slots.par_sort_unstable_by_key(|&(key, ..)| (key.image, *key));
    // Binaries load side by side first, so that no thread waits for another's.
    let by_image: Vec<_> = slots.chunk_by(|one, other| one.0.image == other.0.image).collect();
    by_image.par_iter().with_max_len(1).for_each(|slots| drop(table.name(slots[0].0, slots[0].1)));
    let frames = slots.par_iter().map(|(key, image, _)| table.name(key, image)).collect();
    (frames, ranks(slots.iter().map(|slot| slot.2)).into_iter().map(FrameId).collect())
}

/// The stacks that `rows` use in their final order, and the final id of each by shard.
fn number_stacks(
    mut shards: Vec<Stacks>,
    frame_ids: &[FrameId],
    rows: &[Counts],
) -> (Stacks, Vec<Vec<StackId>>) {
    shards
        .par_iter_mut()
        .for_each(|shard| shard.frames.iter_mut().for_each(|id| *id = frame_ids[id.0 as usize]));
    let mut is_used: Vec<_> = shards.iter().map(|shard| vec![false; shard.len()]).collect();
    rows.iter()
        .flatten()
        .for_each(|(key, _)| is_used[usize::from(key.stack.0)][key.stack.1 as usize] = true);
    // The first frames ride along, so that most comparisons need not fetch the stacks.
    let first_frames = |stack: &[FrameId]| {
        let id = |depth: usize| u64::from(stack.get(depth).map_or(0, |frame| frame.0));
        (id(0) << 32 | id(1), id(2) << 32 | id(3))
    };
    let entries = |(shard, stacks): (usize, &Stacks)| {
        let entry = |index| {
            let stack = stacks.get(index);
            (first_frames(stack), (shard as u32, index as u32), stack.len())
        };
        (0..stacks.len()).filter(|&index| is_used[shard][index]).map(entry).collect::<Vec<_>>()
    };
    let mut used = Vec::with_capacity(shards.iter().map(Stacks::len).sum());
    for part in shards.par_iter().enumerate().map(entries).collect::<Vec<_>>() {
        used.par_extend(part);
    }
    let stack_of = |&(shard, index): &(u32, u32)| shards[shard as usize].get(index as usize);
    used.par_sort_unstable_by(|a, b| {
        a.0.cmp(&b.0).then_with(|| stack_of(&a.1).cmp(stack_of(&b.1)))
    });
    let mut ids: Vec<_> = shards.iter().map(|shard| vec![StackId(0); shard.len()]).collect();
    let mut stacks = Stacks { frames: Vec::new(), ends: Vec::with_capacity(used.len()) };
    let mut end = 0;
    for (number, &(_, (shard, index), length)) in (0..).zip(&used) {
        ids[shard as usize][index as usize] = StackId(number);
        end += length;
        stacks.ends.push(end);
    }
    let order: Vec<_> = used.into_par_iter().map(|(_, place, _)| place).collect();
    stacks.frames.par_extend(rayon::iter::repeat_n(FrameId(0), end));
    let (mut rest, mut parts, mut start) = (&mut stacks.frames[..], Vec::new(), 0);
    for (used, ends) in order.chunks(STACKS_AT_ONCE).zip(stacks.ends.chunks(STACKS_AT_ONCE)) {
        let end = ends[ends.len() - 1];
        parts
            .extend(rest.split_off_mut(..end - std::mem::replace(&mut start, end)).zip(Some(used)));
    }
    parts.into_par_iter().for_each(|(part, used)| {
        part.iter_mut().zip(used.iter().flat_map(stack_of)).for_each(|(to, from)| *to = *from);
    });
    (stacks, ids)
}
