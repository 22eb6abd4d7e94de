//! The one stage that goes through time in order, and does all that depends on that order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use dwell_format::attr::{field, flag};
use dwell_format::features::BuildIdEntry;
use dwell_format::notes::Note;
use dwell_format::offcpu::{self, PLACEHOLDER_TIME};
use dwell_format::record::{Body, Record, kind, misc, records};
use dwell_format::{Attr, Result, Sample, TooShort, Words, callchain, wakes};
use dwell_tasks::Tasks;
use hashbrown::HashMap;

use super::Step;
use super::batch::{Batch, Piece, Role, Task, Thread};
use super::deferred::Waiting;
use super::scan::{Entry, NO_CPU, Scanner};
use super::sorter::{Run, Sorter, Taker};
use crate::windows::Clipped;
use crate::{Input, Summary, Waited, span};

/// Small enough that a batch's output stays in a core's cache.
pub(crate) const BATCH_BYTES: usize = 192 << 10;
/// How many batches wait for a deferred chain before its sample is left to come late.
const MAX_HELD_BATCHES: usize = 128;

pub(crate) struct Skim {
    pub sorter: Sorter,
    pub state: State,
    failure: Option<dwell_format::Error>,
    has_ended: bool,
}

pub(crate) struct State {
    pub tasks: Tasks,
    pub summary: Summary,
    pub passes_other_records: bool,
    /// Whether the samples that carry wakers count as samples.
    pub passes_wakes: bool,
    pub keeps_waits_whole: bool,
    pub batch_bytes: usize,
    scanner: Arc<Scanner>,
    /// The stamp of the recording's first sample, once it is known.
    first_stamp: u64,
    /// How many events the records have declared.
    declared: usize,
    batch: Batch,
    batch_number: u64,
    /// The snapshots in `batch` that still hold, and the one that was asked for last.
    snapshots: HashMap<(i32, i32), u32>,
    last_snapshot: Option<((i32, i32), u32)>,
    /// The batches before `batch` that have not left yet.
    held: VecDeque<Batch>,
    waiting: BTreeMap<i32, Vec<Waiting>>,
    /// How many samples wait in each batch that has any.
    reservations: BTreeMap<u64, usize>,
    /// The last value of each counter, by id and for inherited ones by thread.
    counters: HashMap<(u64, i32), u64>,
}

impl Skim {
    /// `tasks` and `summary` may hold what earlier files left.
    pub fn new(input: Arc<Input>, sorter: Sorter, tasks: Tasks, summary: Summary) -> Self {
        let state = State {
            tasks,
            summary,
            passes_other_records: false,
            passes_wakes: false,
            batch_bytes: BATCH_BYTES,
            keeps_waits_whole: false,
            first_stamp: span::stated(&input.header).map_or(u64::MAX, |(first, _)| first),
            scanner: sorter.loader.scanner.clone(),
            declared: 0,
            batch: Batch::new(input),
            batch_number: 0,
            snapshots: HashMap::new(),
            last_snapshot: None,
            held: VecDeque::new(),
            waiting: BTreeMap::new(),
            reservations: BTreeMap::new(),
            counters: HashMap::new(),
        };
        Self { sorter, state, failure: None, has_ended: false }
    }

    /// An error comes only after every batch that precedes it.
    pub fn next_step(&mut self) -> Result<Option<Step>> {
        loop {
            if let Some(batch) = self.state.take_finished() {
                return Ok(Some(Step::Batch(batch)));
            }
            if self.has_ended {
                return self.failure.take().map_or(Ok(None), Err);
            }
            let outcome = match self.fill_batch() {
                Ok(false) => match self.sorter.loader.chore().filter(|_| !self.sorter.has_ended) {
                    Some(chore) => return Ok(Some(Step::Chore(chore))),
                    None => self.read_more(),
                },
                outcome => outcome,
            };
            if !matches!(outcome, Ok(true)) {
                self.state.finish(&self.sorter.plain_samples);
                (self.has_ended, self.failure) = (true, outcome.err());
            }
        }
    }

    /// `false` if more must be read first.
    fn fill_batch(&mut self) -> Result<bool> {
        let state = &mut self.state;
        let is_full = self.sorter.release(state)?;
        // A pipe may stay silent for long, so what is due goes out first.
        let may_block = state.scanner.header.metadata.is_none() && state.reservations.is_empty();
        let goes_out = is_full || may_block && !state.batch.is_empty();
        if goes_out {
            state.close_batch();
        }
        Ok(goes_out)
    }

    fn read_more(&mut self) -> Result<bool> {
        if self.sorter.read_more()? {
            self.state.first_stamp = self.state.first_stamp.min(self.sorter.first_stamp);
            return Ok(true);
        }
        let open_waits = self.state.take_open_waits();
        let has_more = !open_waits.is_empty();
        self.sorter.append(open_waits).map(|()| has_more)
    }
}

impl Taker for State {
    #[inline]
    fn room(&self) -> usize {
        self.batch_bytes.saturating_sub(self.batch.bytes)
    }

    #[inline]
    fn take_entry(&mut self, run: &mut Run, entry: Entry) -> Result<()> {
        if entry.kind == kind::SAMPLE && !self.scanner.needs_parsing[usize::from(entry.event)] {
            self.summary.samples[usize::from(entry.event)] += 1;
            if self.is_selected(&entry) {
                self.push(run, &entry, Role::Sample);
            }
            return Ok(());
        }
        let (block, position) = (run.samples.block.clone(), entry.position as usize);
        let record = Record::first(&block.bytes()[position..]).ok_or(TooShort);
        let outcome = record.and_then(|record| match record.kind {
            kind::SAMPLE => self.accept_sample(run, entry, record),
            _ => self.accept_other(run, entry, record),
        });
        outcome.map_err(|cause| block.damaged(position, cause))?;
        self.declared += usize::from(entry.kind == kind::ATTR);
        if self.declared > self.scanner.header.events.len() {
            return Err(block.damaged(position, "an event is declared after samples began"));
        }
        Ok(())
    }

    fn take_stretch<'a>(&mut self, pieces: impl Iterator<Item = (&'a mut Run, Range<usize>)>) {
        let stretch = (self.batch.tasks.len(), self.batch.pieces.len());
        for (run, range) in pieces {
            let (samples, first_source) = (run.samples.clone(), self.batch.sources.len());
            let add_source = |source: u32| {
                let ids = &samples.sources[source as usize];
                let thread = self.thread_index(ids.pid, ids.tid);
                self.batch.sources.push((source, thread));
            };
            // Whichever are fewer: a storm of forks cuts a block of many threads into short pieces.
            if range.len() < samples.sources.len() {
                samples.list[range.clone()].iter().map(|sample| sample.source).for_each(add_source);
            } else {
                (0..samples.sources.len() as u32).for_each(add_source);
            }
            self.batch.bytes += range.len() * samples.mean_size;
            let (block, sources) = (self.block_index(run), first_source..self.batch.sources.len());
            self.batch.pieces.push(Piece { stretch, samples, range, block, sources });
        }
    }
}

impl State {
    fn close_batch(&mut self) {
        let next = Batch::new(self.batch.input.clone());
        let batch = std::mem::replace(&mut self.batch, next);
        self.held.push_back(Batch { cgroups: self.tasks.cgroups().clone(), ..batch });
        self.batch_number += 1;
        self.forget_snapshots();
    }

    /// The samples that a killed recorder never wrote. Empty from the second call on.
    fn take_open_waits(&mut self) -> Vec<u8> {
        let events = &self.scanner.header.events;
        let samples = self.summary.notes.take_open_waits(events);
        for record in records(&samples) {
            let Ok(origin) = events.origin(record) else { continue };
            let Ok(sample) = Sample::parse(&events[origin.event].attr, record) else { continue };
            let total = &mut self.summary.open_waits[origin.event];
            total.samples += 1;
            total.period = total.period.saturating_add(sample.period);
        }
        samples
    }

    fn forget_snapshots(&mut self) {
        self.snapshots.clear();
        self.last_snapshot = None;
    }

    fn take_finished(&mut self) -> Option<Batch> {
        let oldest = self.batch_number - self.held.len() as u64;
        if self.reservations.contains_key(&oldest) && self.held.len() <= MAX_HELD_BATCHES {
            return None;
        }
        self.held.pop_front()
    }

    fn finish(&mut self, plain_samples: &[u64]) {
        self.summary.samples.iter_mut().zip(plain_samples).for_each(|(sum, more)| *sum += more);
        for sample in std::mem::take(&mut self.waiting).into_values().flatten() {
            self.summary.undelivered_chains += 1;
            self.deliver(sample);
        }
        self.close_batch();
    }

    #[inline]
    fn is_selected(&mut self, entry: &Entry) -> bool {
        self.first_stamp = self.first_stamp.min(entry.time);
        let is_in_time = self.scanner.windows.contains(entry.time);
        if !is_in_time && entry.time >= PLACEHOLDER_TIME {
            self.summary.timeless_totals += 1;
        }
        is_in_time && self.is_on_wanted_cpu(entry)
    }

    #[inline]
    fn is_on_wanted_cpu(&self, entry: &Entry) -> bool {
        self.scanner.filter.admits_cpu((entry.cpu != NO_CPU).then_some(entry.cpu))
    }

    /// Takes the part of a wait that lies in the windows, wherever its stamp does.
    fn accept_part(&mut self, run: &mut Run, entry: &Entry, wait: Waited) {
        let clipped = self.scanner.windows.clip(wait).filter(|_| self.is_on_wanted_cpu(entry));
        let Some(Clipped { part, is_estimate }) = clipped else { return };
        if self.keeps_waits_whole {
            return self.push(run, entry, Role::Sample);
        }
        self.push(run, entry, Role::Clipped(self.batch.parts.len() as u32));
        self.batch.parts.push(part);
        let thread = self.last_snapshot.map(|(_, thread)| &self.batch.threads[thread as usize]);
        if is_estimate && thread.is_some_and(|thread| thread.is_wanted) {
            let estimates = &mut self.summary.estimates;
            estimates.sums += 1;
            estimates.nanoseconds = estimates.nanoseconds.saturating_add(part.duration);
            estimates.longest_span = estimates.longest_span.max(wait.end - wait.begin);
        }
    }

    fn snapshot(&self, pid: i32, tid: i32) -> Thread {
        let comm = self.tasks.comm(tid);
        let is_wanted = self.scanner.filter.admits_thread(pid, tid, &comm);
        let (space, kernel) = (self.tasks.space(pid).clone(), self.tasks.kernel().clone());
        Thread { pid, tid, comm, space, kernel, is_wanted }
    }

    #[inline]
    fn thread_index(&mut self, pid: i32, tid: i32) -> u32 {
        let ids = (pid, tid);
        let thread = match self.last_snapshot {
            Some((last, thread)) if last == ids => thread,
            _ => self.snapshots.get(&ids).copied().unwrap_or_else(|| {
                let thread = self.batch.add_thread(self.snapshot(pid, tid));
                self.snapshots.insert(ids, thread);
                thread
            }),
        };
        self.last_snapshot = Some((ids, thread));
        thread
    }

    #[inline]
    fn block_index(&mut self, run: &mut Run) -> u32 {
        let block = match run.taken_by {
            Some((batch, block)) if batch == self.batch_number => block,
            _ => {
                // A sparse selection must not keep a file's worth of blocks alive.
                self.batch.bytes += self.batch_bytes / 64;
                self.batch.add_block(run.samples.block.clone())
            }
        };
        run.taken_by = Some((self.batch_number, block));
        block
    }

    #[inline]
    fn push(&mut self, run: &mut Run, entry: &Entry, role: Role) {
        let (thread, block) = (self.thread_index(entry.pid, entry.tid), self.block_index(run));
        self.batch.bytes += usize::from(entry.size);
        self.batch.tasks.push(Task {
            block,
            position: entry.position,
            thread,
            event: entry.event,
            role,
        });
    }

    fn accept_sample(
        &mut self,
        run: &mut Run,
        mut entry: Entry,
        record: Record<'_>,
    ) -> Result<(), TooShort> {
        let scanner = self.scanner.clone();
        let event = &scanner.header.events[usize::from(entry.event)];
        if wakes::is_event(event) {
            if self.passes_wakes {
                self.push(run, &entry, Role::Sample);
            }
            return Ok(());
        }
        let mut sample = Sample::parse(&event.attr, record)?;
        if offcpu::is_embedded(event) {
            offcpu::unpack(&mut sample)?;
            (entry.pid, entry.tid) = (sample.pid, sample.tid);
        }
        self.summary.samples[usize::from(entry.event)] += 1;
        if !self.scanner.windows.keeps_all()
            && entry.time < PLACEHOLDER_TIME
            && offcpu::is_wait(event)
        {
            self.first_stamp = self.first_stamp.min(entry.time);
            self.accept_part(run, &entry, Waited::of(event, &sample, self.first_stamp));
            return Ok(());
        }
        let roles = if event.attr.samples(field::READ) {
            self.counter_roles(&event.attr, &sample)
        } else {
            vec![Role::Sample]
        };
        if !self.is_selected(&entry) {
            return Ok(());
        }
        let cookie = callchain::deferred_cookie(sample.callchain)
            .filter(|_| event.attr.has_flag(flag::DEFER_CALLCHAIN));
        let first_task = self.batch.tasks.len();
        roles.iter().for_each(|&role| {
            self.push(run, &entry, if cookie.is_some() { Role::Reserved } else { role })
        });
        if let Some(cookie) = cookie {
            let (record, thread) = (record.bytes.to_vec(), self.snapshot(entry.pid, entry.tid));
            let (event, batch) = (entry.event, self.batch_number);
            let sample = Waiting { record, cookie, thread, event, roles, batch, first_task };
            self.waiting.entry(entry.tid).or_default().push(sample);
            *self.reservations.entry(batch).or_default() += 1;
        }
        Ok(())
    }

    /// Each counter that moved since its last read is a sample of its own event.
    fn counter_roles(&mut self, attr: &Attr, sample: &Sample<'_>) -> Vec<Role> {
        let thread = if attr.has_flag(flag::INHERIT) { sample.tid } else { -1 };
        let role = |(id, value): (u64, u64)| {
            let event = self.scanner.header.events.by_id(id)? as u16;
            let before = self.counters.insert((id, thread), value).unwrap_or(0);
            // A counter that went back is a new one, in a thread that reuses an id.
            let period = value.checked_sub(before).unwrap_or(value);
            (period != 0).then_some(Role::Counter { event, period })
        };
        sample.counters(attr).filter_map(role).collect()
    }

    fn accept_other(
        &mut self,
        run: &mut Run,
        mut entry: Entry,
        record: Record<'_>,
    ) -> Result<(), TooShort> {
        self.summary.count_record(record.kind);
        if let Some(note) = Note::parse(record)? {
            if self.summary.notes.observe(note)? {
                self.tasks.observe_note(note);
            }
            return Ok(());
        }
        if record.kind == kind::BUILD_ID {
            let entry = BuildIdEntry::parse(record)?;
            self.summary.build_ids.insert(entry.clone());
            self.tasks.learn_build_id(entry);
            self.forget_snapshots();
        }
        let body = Body::parse(record)?;
        match body {
            Some(Body::Lost { count, .. }) => {
                self.summary.lost_records = self.summary.lost_records.saturating_add(count)
            }
            Some(Body::LostSamples { count }) if record.misc & misc::LOST_SAMPLES_BPF == 0 => {
                let lost = &mut self.summary.lost_samples[usize::from(entry.event)];
                *lost = lost.saturating_add(count);
            }
            Some(Body::DeferredChain { cookie, chain }) => {
                self.release_waiting(entry.tid, Some((cookie, chain)))
            }
            Some(body) => {
                if let Body::Exit(task) = body {
                    self.release_waiting(task.tid, None);
                }
                self.tasks.apply(&body);
                self.forget_snapshots();
            }
            None => {}
        }
        if self.passes_other_records
            && kind::is_kernel(record.kind)
            && kind::name(record.kind).is_some()
        {
            (entry.pid, entry.tid) = match body {
                Some(Body::Mmap(mmap)) if !record.is_kernel_mode() => (mmap.pid, mmap.tid),
                Some(Body::Comm(comm)) => (comm.pid, comm.tid),
                Some(Body::Fork(task) | Body::Exit(task)) => (task.pid, task.tid),
                _ => (entry.pid, entry.tid),
            };
            self.push(run, &entry, Role::Other);
        }
        Ok(())
    }

    fn release_waiting(&mut self, tid: i32, chain: Option<(u64, Words<'_>)>) {
        for mut sample in self.waiting.remove(&tid).unwrap_or_default() {
            match chain.filter(|&(cookie, _)| cookie == sample.cookie) {
                Some((_, frames)) => {
                    sample.complete(
                        &self.scanner.header.events[usize::from(sample.event)].attr,
                        frames,
                    );
                    // The frames were taken just now, which after an exec is in the new program.
                    sample.thread.space = self.tasks.space(sample.thread.pid).clone();
                }
                None => self.summary.undelivered_chains += 1,
            }
            self.deliver(sample);
        }
    }

    fn deliver(&mut self, sample: Waiting) {
        let count = self.reservations.entry(sample.batch).or_insert(1);
        *count -= 1;
        if *count == 0 {
            self.reservations.remove(&sample.batch);
        }
        let age = (self.batch_number - sample.batch) as usize;
        match self.held.len().checked_sub(age) {
            Some(index) => {
                sample.deliver(self.held.get_mut(index).unwrap_or(&mut self.batch), true)
            }
            None => sample.deliver(&mut self.batch, false),
        }
    }
}
