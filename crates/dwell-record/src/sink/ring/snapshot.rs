//! What a ring held at one checkpoint, and how that becomes a file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::segment::Segment;
use crate::sink::prologue::Prologue;
use crate::sink::shelf::Shelf;
use crate::sink::{Blueprint, FileSink, Sink};
use crate::stream::{Checkpoint, Event, Kind, Loss, Wait};
use crate::waits::clip;
use crate::{Error, Kept, Summary, nanoseconds};

/// So many events are unpacked at a time.
const BATCH: usize = 4096;
/// The first copies into the cache can take long, and the originals serve meanwhile.
const PATIENCE_FOR_NAMES: Duration = Duration::from_millis(500);

/// It shares its memory with the ring, and keeps that alive.
pub struct Snapshot {
    pub(super) blueprint: Arc<Blueprint>,
    /// Of the first segment.
    pub(super) prologue: Vec<Event>,
    /// Never empty.
    pub(super) segments: Vec<Arc<Segment>>,
    /// As far as they had come at the end.
    pub(super) open: Vec<Wait>,
    /// What the whole of it should cover.
    pub(super) wanted: Range<u64>,
    /// The ring's memory, if that is why it holds no earlier segment.
    pub(super) limited_by: Option<usize>,
    pub(super) kept: Kept,
}

impl Snapshot {
    /// What [`Self::write`] covers, on the recording's clock.
    pub fn span(&self, last: Option<Duration>) -> Range<u64> {
        self.segments[self.first_segment(last)].begin..self.wanted.end
    }

    fn wanted_begin(&self, last: Option<Duration>) -> u64 {
        last.map_or(self.wanted.start, |last| self.wanted.end.saturating_sub(nanoseconds(last)))
    }

    fn first_segment(&self, last: Option<Duration>) -> usize {
        let (wanted, all) = (self.wanted_begin(last), 0..self.segments.len());
        let begin = |index: &usize| self.segments[*index].begin;
        let first = match last {
            Some(_) => all.min_by_key(|index| begin(index).abs_diff(wanted)),
            None => all.rev().find(|index| begin(index) <= wanted),
        };
        first.unwrap_or(0)
    }

    /// Writes a recording that stands alone: of the whole window, or from the checkpoint that is
    /// nearest to `last` before the end. `name` is for messages.
    pub fn write(&self, last: Option<Duration>, name: &str, file: File) -> Result<Summary, Error> {
        let (earlier, segments) = self.segments.split_at(self.first_segment(last));
        let Range { start: begin, end } = self.span(last);
        let mut prologue = Prologue::new(&self.prologue);
        earlier.iter().flat_map(|it| it.facts()).for_each(|event| prologue.observe(event));
        let mut sink = FileSink::create(&self.blueprint.beginning_at(begin), name, file, false)?;
        sink.start(prologue.events(begin))?;
        let mut append = |events: &mut dyn Iterator<Item = Event>, ends_round: bool| {
            let mut events = events.filter_map(|event| from(begin, event)).peekable();
            while events.peek().is_some() {
                sink.append(&Vec::from_iter(events.by_ref().take(BATCH)), end)?;
            }
            if ends_round { sink.end_round() } else { Ok(()) }
        };
        for segment in segments {
            append(&mut segment.events(), segment.ends_at_checkpoint)?;
        }
        append(&mut self.ending(begin, self.wanted_begin(last)).map(|kind| kind.at(end)), false)?;
        self.kept.wait(PATIENCE_FOR_NAMES);
        sink.finish_span(Some(begin..end))
    }

    /// Writes the whole window to `output` with a timestamp after its name, and gives that path.
    pub fn save(&self, output: &Path) -> Result<PathBuf, Error> {
        self.shelve(&mut Shelf::at(output, Box::new(drop))).map(|(path, _)| path)
    }

    pub(super) fn shelve(&self, shelf: &mut Shelf) -> Result<(PathBuf, Summary), Error> {
        let path = shelf.next_path();
        let name = path.display().to_string();
        let failed = |cause| Error::io(format!("write {name}"), cause);
        let pending = shelf.create(&path).map_err(failed)?;
        let written = self.write(None, &name, pending.file().try_clone().map_err(failed)?);
        let summary = written.map_err(|error| match error {
            // Nothing of this file stays, and the recording goes on.
            Error::Full { cause, .. } => failed(io::Error::new(
                cause.kind(),
                format!("{cause}; free some space and ask again, or compress with -z"),
            )),
            other => other,
        })?;
        pending.commit().map_err(failed)?;
        Ok((path, summary))
    }

    /// What a recording that stopped here would have ended with.
    fn ending(&self, begin: u64, wanted_begin: u64) -> impl Iterator<Item = Kind> {
        let end = self.wanted.end;
        let waits = self.open.iter().flat_map(|wait| {
            let edge = self.blueprint.remedies.has_edges.then(|| Kind::Edge(wait.clone().into()));
            [Kind::Waited { wait: wait.clone().into(), is_total: false }].into_iter().chain(edge)
        });
        let is_short = wanted_begin < begin && begin == self.segments[0].begin;
        let shortened = self.limited_by.filter(|_| is_short).map(|memory| {
            let (held, wanted) = (end - begin, end - wanted_begin);
            Kind::Loss(Loss::WindowShortened { held, wanted, memory }.into())
        });
        let last = Checkpoint { at: end, cuts: true, ..Checkpoint::default() };
        waits.chain(shortened).chain([Kind::Checkpoint(last.into())])
    }
}

/// The event, without what a wait had before `begin`.
fn from(begin: u64, mut event: Event) -> Option<Event> {
    match &mut event.kind {
        Kind::Waited { wait, .. } | Kind::Edge(wait) => {
            clip(&mut wait.measured, begin).then_some(event)
        }
        _ => Some(event),
    }
}
