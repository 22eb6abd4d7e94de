//! A sink that writes one perf.data, to a file or a pipe.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use dwell_format::notes::{self, Gaps, Note, OpenWait};
use dwell_format::record::{Body, Trailer, records};
use dwell_format::{Features, WriteOptions, Writer, offcpu, wakes};
use dwell_kernel::tracer::{self, StackId, State};
use dwell_tasks::Change;
use hashbrown::HashSet;

use super::build_ids::BuildIds;
use super::encode::Chains;
use super::ledger::Ledger;
use super::{Blueprint, Sink, Summary};
use crate::plan::Shape;
use crate::stream::{End, Event, Kind, Loss, Reporter, Stack, Wait};
use crate::{Ending, Error};

/// The kernel stamps a record a moment before we can see it. Rounds this far apart leave room.
const ROUND_INTERVAL: Duration = Duration::from_millis(50);
/// What a killed recorder may lose, on top of the time between passes.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
/// A reader releases a record at the second round marker after it.
const ROUNDS_TO_RELEASE: u8 = 2;

pub struct FileSink {
    /// For messages.
    name: String,
    writer: Writer,
    features: Features,
    shapes: Vec<Shape>,
    /// The descriptors that the file lists. The records of others pass for the first event's.
    descriptors: HashSet<u64>,
    /// For blocked and for preempted time.
    wait_events: Option<[dwell_format::Event; 2]>,
    edges: Option<wakes::Encoder>,
    chains: Chains,
    build_ids: BuildIds,
    /// The hashes of the notes on files, which may come again with each map.
    noted: HashSet<u128>,
    ledger: Ledger,
    written_gaps: Gaps,
    /// How many waits are noted as open.
    open_waits: usize,
    out: Vec<u8>,
    /// From the begin of the earliest sample to the latest one, and the time of the latest record.
    span: Option<(u64, u64)>,
    latest: u64,
    rounds_owed: u8,
    /// `None` if the next need not wait.
    last_round: Option<Instant>,
    last_flush: Instant,
}

impl FileSink {
    /// Writes the header.
    pub fn create(
        blueprint: &Blueprint,
        name: &str,
        file: File,
        is_pipe: bool,
    ) -> Result<Self, Error> {
        let Blueprint { sampled, features, layout, zstd_level, remedies, .. } = blueprint.clone();
        let stored = |(event, shape): (dwell_format::Event, Shape)| {
            (dwell_format::Event { attr: shape.stored.clone(), ..event }, shape)
        };
        let (mut events, shapes): (Vec<_>, Vec<_>) = sampled.into_iter().map(stored).unzip();
        let descriptors = events.iter().flat_map(|event| event.ids.iter().copied()).collect();
        let first = &shapes[0].stored;
        let wait_events = layout
            .map(|layout| [offcpu::blocked_event(first, layout), offcpu::preempted_event(first)]);
        let edge_event = remedies.has_edges.then(|| wakes::event(first));
        events.extend(wait_events.iter().flatten().chain(&edge_event).cloned());
        let write_options = WriteOptions { pipe: is_pipe, zstd_level };
        let writer = Writer::create(file, &events, &features, write_options)
            .map_err(|cause| Error::writing(name, cause))?;
        Ok(Self {
            name: name.to_owned(),
            writer,
            features,
            ledger: Ledger::new(remedies, shapes.iter().position(Shape::is_clock)),
            shapes,
            descriptors,
            wait_events,
            edges: edge_event.as_ref().map(wakes::Encoder::new),
            chains: Chains::default(),
            build_ids: BuildIds::default(),
            noted: HashSet::new(),
            written_gaps: Gaps::default(),
            open_waits: 0,
            out: Vec::new(),
            span: None,
            latest: 0,
            rounds_owed: 0,
            last_round: Some(Instant::now()),
            last_flush: Instant::now(),
        })
    }

    fn encode(&mut self, event: &Event) {
        let (time, out) = (event.time, &mut self.out);
        self.ledger.count(&event.kind);
        match (&event.kind, &mut self.edges) {
            (Kind::Task(task), _) if matches!(&task.1, Change::Cgroup { path, .. } if path.is_empty()) =>
                {}
            (Kind::Task(task), _) => {
                let (Reporter { pid, tid, cpu, .. }, change) = &**task;
                let trailer =
                    Trailer { pid: *pid, tid: *tid, time, cpu: *cpu, ..Trailer::default() };
                change.as_body().encode(&self.shapes[0].stored, &trailer, out);
                if let Change::Map(map) = change {
                    self.build_ids.observe(map);
                }
            }
            (Kind::Sample(sample), _) => {
                self.chains.sample(sample, &self.shapes[sample.event as usize], out);
                self.extend_span(time, time);
            }
            (Kind::Other(reporter, recorded), _) => {
                out.extend_from_slice(recorded.record().bytes);
                if let Some(id) = out
                    .last_chunk_mut()
                    .filter(|_| !self.descriptors.contains(&reporter.descriptor))
                {
                    *id = [0; 8];
                }
            }
            (Kind::Waited { wait, is_total }, _) => self.waited(wait, *is_total),
            (Kind::Opened(wait), _) => {
                self.chains.opened(wait, out);
                self.open_waits += 1;
            }
            (Kind::Closed { tid }, _) => {
                OpenWait::encode_closed(*tid as i32, out);
                self.open_waits -= 1;
            }
            (Kind::Edge(wait), Some(edges)) => self.chains.edge(wait, edges, out),
            (Kind::CommandLine(line), Some(edges)) => {
                edges.command_line(line.pid as i32, line.time, &line.words, out)
            }
            (Kind::Target(target), Some(edges)) => edges.target(*target, out),
            (Kind::Notes(notes), _) => self.note(notes),
            (Kind::Loss(loss), _) => self.lost(loss, time),
            (Kind::Checkpoint(checkpoint), _) => {
                return self.checkpoint(checkpoint.at, checkpoint.cuts);
            }
            _ => {}
        }
        self.latest = self.latest.max(time);
    }

    fn note(&mut self, notes: &[u8]) {
        for record in records(notes) {
            let is_on_file =
                matches!(Note::parse(record), Ok(Some(note)) if note.kind == notes::kind::FILE);
            if !is_on_file || self.noted.insert(xxhash_rust::xxh3::xxh3_128(record.bytes)) {
                self.out.extend_from_slice(record.bytes);
            }
        }
    }

    fn extend_span(&mut self, begin: u64, end: u64) {
        let (first, last) = self.span.unwrap_or((begin, end));
        self.span = Some((first.min(begin), last.max(end)));
    }

    fn waited(&mut self, wait: &Wait, is_total: bool) {
        let Some(events) = &self.wait_events else { return };
        self.chains.waited(wait, is_total, events, &mut self.out);
        self.extend_span(wait.measured.begin, wait.measured.end);
    }

    /// Lost records are also told of in perf's own way.
    fn lost(&mut self, loss: &Loss, time: u64) {
        let (count, cpu, id) = match *loss {
            Loss::Samples { count, cpu, descriptor } if self.descriptors.contains(&descriptor) => {
                (count, cpu, descriptor)
            }
            Loss::Samples { count, cpu, .. } | Loss::TaskRecords { count, cpu } => (count, cpu, 0),
            _ => return,
        };
        let trailer = Trailer { time, cpu, ..Trailer::default() };
        Body::Lost { id, count }.encode(&self.shapes[0].stored, &trailer, &mut self.out);
    }

    fn checkpoint(&mut self, at: u64, cuts: bool) {
        for (state, duration) in State::ALL
            .into_iter()
            .zip(self.ledger.take_unplaced_time())
            .filter(|(_, time)| *time > 0)
        {
            let (nobody, begin) = (u32::MAX, self.span.map_or(at, |(first, _)| first));
            let measured = tracer::Wait {
                pid: nobody,
                tid: nobody,
                state,
                begin,
                end: at,
                duration,
                ..Default::default()
            };
            let lost = Stack { key: StackId::LOST.0, frames: Vec::new(), end: End::Lost };
            self.waited(&Wait { user: Some(lost.into()), ..measured.into() }, true);
        }
        // Shares change all the time, so the account is written anew only when more is missing.
        let gaps = self.ledger.gaps();
        let amounts = |gaps: &Gaps| {
            Vec::from_iter(gaps.0.iter().map(|gap| (gap.cause, gap.count, gap.nanoseconds)))
        };
        if amounts(&gaps) != amounts(&self.written_gaps) || cuts && gaps != self.written_gaps {
            gaps.encode(&mut self.out);
            self.written_gaps = gaps;
        }
    }

    /// A total comes up to a checkpoint after its time, so with waits a round ends only there.
    fn put_out(&mut self, has_checkpoint: bool, horizon: u64) -> io::Result<()> {
        let may_end_round = self.last_round.is_none_or(|last| last.elapsed() >= ROUND_INTERVAL)
            && (has_checkpoint || self.wait_events.is_none());
        let flushes = self.last_flush.elapsed() >= FLUSH_INTERVAL;
        match &mut self.edges {
            Some(edges) if may_end_round => edges.end_round(self.latest, &mut self.out),
            Some(edges) if flushes || has_checkpoint => edges.flush(&mut self.out),
            _ => {}
        }
        if flushes && self.open_waits > 0 {
            OpenWait::encode_still_open(horizon, &mut self.out);
        }
        if !self.out.is_empty() {
            self.writer.write_records(&self.out)?;
            self.out.clear();
            self.rounds_owed = ROUNDS_TO_RELEASE;
        }
        if may_end_round && self.rounds_owed > 0 {
            self.writer.finish_round()?;
            self.rounds_owed -= 1;
            self.last_round = Some(Instant::now());
        }
        if flushes {
            self.writer.flush()?;
            self.last_flush = Instant::now();
        }
        Ok(())
    }

    /// As [`Sink::write`].
    pub fn append(&mut self, events: &[Event], horizon: u64) -> Result<(), Error> {
        events.iter().for_each(|event| self.encode(event));
        let has_checkpoint = events.iter().any(|event| matches!(event.kind, Kind::Checkpoint(_)));
        // The last pass has no horizon.
        let horizon = if horizon == u64::MAX { self.latest } else { horizon };
        self.put_out(has_checkpoint, horizon).map_err(|cause| Error::writing(&self.name, cause))
    }

    /// For events that are replayed: a checkpoint lay here, however little time has passed.
    pub fn end_round(&mut self) -> Result<(), Error> {
        self.last_round = None;
        self.put_out(true, self.latest).map_err(|cause| Error::writing(&self.name, cause))
    }

    /// `covered` is the span of a file that is one of several, by which readers put them together.
    pub fn finish_span(mut self, covered: Option<Range<u64>>) -> Result<Summary, Error> {
        self.features.set_build_ids(&self.build_ids.entries());
        if let Some((first, last)) = covered.map(|span| (span.start, span.end)).or(self.span) {
            self.features.set_sample_times(first, last);
        }
        let bytes = self
            .writer
            .finish(&self.features)
            .map_err(|cause| Error::writing(&self.name, cause))?;
        let (samples, gaps) = (self.ledger.samples, self.ledger.gaps());
        Ok(Summary { name: self.name, samples, bytes, gaps })
    }
}

impl Sink for FileSink {
    fn start(&mut self, existing: Vec<Event>) -> Result<(), Error> {
        existing.iter().for_each(|event| self.encode(event));
        self.ledger.settle_earlier();
        let written = self
            .writer
            .write_records(&std::mem::take(&mut self.out))
            .and_then(|()| self.writer.flush());
        written.map_err(|cause| Error::writing(&self.name, cause))
    }

    fn write(&mut self, events: Vec<Event>, horizon: u64) -> Result<(), Error> {
        self.append(&events, horizon)
    }

    fn bytes_written(&self) -> u64 {
        self.writer.offset()
    }

    fn finish(self: Box<Self>) -> Result<Ending, Error> {
        Ok(Ending { summary: Some(self.finish_span(None)?), ..Ending::default() })
    }
}
