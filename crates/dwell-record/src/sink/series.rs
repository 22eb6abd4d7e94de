//! A sink that writes a series of files, each of which stands alone.

use std::fs::File;

use super::prologue::Prologue;
use super::shelf::Shelf;
use super::{Blueprint, FileSink, Sink};
use crate::remote::Request;
use crate::stream::{Ask, Checkpoint, Event, Kind};
use crate::{Ending, Error, Files, Finished, Kept, Output, Remote, Report};

pub struct Series {
    blueprint: Blueprint,
    shelf: Shelf,
    prologue: Prologue,
    /// `None` only after a failure.
    part: Option<Part>,
    /// Of the finished parts.
    bytes: u64,
    size: Option<u64>,
    remote: Remote,
    /// The time and the names of the latest checkpoint.
    latest: (u64, Kept),
}

struct Part {
    sink: FileSink,
    file: File,
    begin: u64,
    /// At this size it asks to be finished, once.
    full_at: Option<u64>,
}

impl Series {
    /// Also gives back the output, which is published once the recording has started.
    pub fn create(
        blueprint: Blueprint,
        Files { output, size, report, .. }: Files,
        begin: u64,
        remote: Remote,
    ) -> Result<(Self, Output), Error> {
        let shelf = Shelf::at(&output.path, report);
        let part = Part::create(&blueprint, &output.name, output.file()?, begin)?;
        let (prologue, latest) = (Prologue::new(&[]), (begin, Kept::default()));
        let part = Some(part);
        Ok((Self { blueprint, shelf, prologue, part, bytes: 0, size, remote, latest }, output))
    }

    fn part(&mut self) -> &mut Part {
        self.part.as_mut().expect("a sink that has failed is not used again")
    }

    fn start_part(&mut self, events: Vec<Event>) -> Result<(), Error> {
        let (size, part) = (self.size, self.part());
        part.sink.start(events)?;
        // A file that was full with its threads and maps alone would never get to its samples.
        part.full_at = size.map(|size| size.max(2 * part.sink.bytes_written()));
        Ok(())
    }

    /// Gives the plain name that the part had.
    fn finish_part(&mut self) -> Result<String, Error> {
        let Part { sink, file, begin, .. } = self.part.take().expect("a part");
        let (end, kept) = self.latest.clone();
        let mut summary = sink.finish_span(Some(begin..end))?;
        self.bytes += summary.bytes;
        let path = self.shelf.end_part(&file)?;
        let plain_name = std::mem::replace(&mut summary.name, path.display().to_string());
        (self.shelf.report)(Report::Finished(Finished {
            path,
            summary,
            reasons: Vec::new(),
            kept,
        }));
        Ok(plain_name)
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.latest = (checkpoint.at, checkpoint.kept.clone());
        self.prologue.tidy();
        if checkpoint.asks.is_empty() || checkpoint.is_last {
            return Ok(());
        }
        let name = self.finish_part()?;
        let file = self.shelf.begin_part()?;
        self.part = Some(Part::create(&self.blueprint, &name, file, checkpoint.at)?);
        self.start_part(self.prologue.events(checkpoint.at))
    }
}

impl Part {
    fn create(blueprint: &Blueprint, name: &str, file: File, begin: u64) -> Result<Self, Error> {
        let copy = file.try_clone().map_err(|cause| Error::writing(name, cause))?;
        let sink = FileSink::create(&blueprint.beginning_at(begin), name, copy, false)?;
        Ok(Self { sink, file, begin, full_at: None })
    }
}

impl Sink for Series {
    fn start(&mut self, existing: Vec<Event>) -> Result<(), Error> {
        self.prologue = Prologue::new(&existing);
        self.start_part(existing)
    }

    fn write(&mut self, events: Vec<Event>, horizon: u64) -> Result<(), Error> {
        if events.is_empty() {
            self.part().sink.append(&[], horizon)?;
        }
        for run in events.split_inclusive(|event| matches!(event.kind, Kind::Checkpoint(_))) {
            run.iter().for_each(|event| self.prologue.observe(event));
            self.part().sink.append(run, horizon)?;
            if let Some(Event { kind: Kind::Checkpoint(checkpoint), .. }) = run.last() {
                self.checkpoint(checkpoint)?;
            }
        }
        let Part { sink, full_at, .. } = self.part();
        if full_at.take_if(|size| sink.bytes_written() >= *size).is_some() {
            self.remote.send(Request::Ask(Ask::FILE));
        }
        Ok(())
    }

    fn bytes_written(&self) -> u64 {
        self.bytes + self.part.as_ref().map_or(0, |part| part.sink.bytes_written())
    }

    fn finish(mut self: Box<Self>) -> Result<Ending, Error> {
        self.finish_part().map(|_| Ending::default())
    }
}
