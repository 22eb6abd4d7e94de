//! How long a recording lasts: from its first sample, or the begin of its earliest wait, to its last.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::features::bit;
use dwell_format::notes::Note;
use dwell_format::offcpu::{self, PLACEHOLDER_TIME};
use dwell_format::record::{Record, kind};
use dwell_format::{Block, Events, Header, Place, Reader, Result, Sample, TooShort};

use crate::Waited;
use crate::notes::Notes;

/// Where a recording is read from.
#[derive(Clone)]
pub(crate) enum Source {
    /// A file or a directory.
    Stored(PathBuf),
    /// What standard input or a FIFO brought, in a file.
    Kept(Arc<File>),
    /// Standard input or a FIFO, which can be read only once.
    Stream(PathBuf),
}

impl Source {
    /// With `is_read_twice`, a stream is first read to its end.
    pub fn new(path: &Path, is_read_twice: bool) -> Result<Self> {
        if !Self::is_stream(path) {
            return Ok(Self::Stored(path.to_owned()));
        }
        if !is_read_twice {
            return Ok(Self::Stream(path.to_owned()));
        }
        let mut stream = match path == Path::new("-") {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => File::open(path)?,
        };
        if stream.metadata()?.is_file() {
            return Ok(Self::Kept(stream.into()));
        }
        let copy = tempfile::tempfile().and_then(|mut copy| {
            io::copy(&mut stream, &mut copy)?;
            Ok(Arc::new(copy))
        });
        Ok(Self::Kept(copy.map_err(|error| {
            io::Error::other(format!(
                "a percentage in --time needs a copy of the pipe in {}: {error}; set TMPDIR to a \
                 directory with room, or give seconds",
                std::env::temp_dir().display()
            ))
        })?))
    }

    pub fn is_stream(path: &Path) -> bool {
        path == Path::new("-") || !path.is_file() && !path.is_dir()
    }

    pub fn open(&self) -> Result<Reader> {
        match self {
            Self::Stored(path) | Self::Stream(path) => Reader::open(path),
            Self::Kept(file) => Reader::from_file(file.try_clone()?, None),
        }
    }

    /// May take a pass of its own. Of a stream, only what its header states is known.
    pub fn span(&self, header: &Header) -> Result<Option<(u64, u64)>> {
        let stated = stated(header);
        // Older recorders and `data index` state the first stamp, which is the end of a wait.
        let is_indexed = header.features.get(bit::INDEX).is_some();
        let mut waits = header.events.iter().filter(|event| offcpu::is_wait(event));
        let is_whole = waits.all(|event| offcpu::has_extent(event) && !is_indexed);
        if stated.is_some() && is_whole || matches!(self, Self::Stream(_)) {
            return Ok(stated);
        }
        measure(self.open()?, stated)
    }
}

/// The times of the first and the last sample, if the header gives them.
pub(crate) fn stated(header: &Header) -> Option<(u64, u64)> {
    let stated = header.features.sample_times();
    stated.filter(|&(first, last)| 0 < first && first <= last && last < PLACEHOLDER_TIME)
}

/// Widens `span` by a walk over all records.
fn measure(mut reader: Reader, mut span: Option<(u64, u64)>) -> Result<Option<(u64, u64)>> {
    let header = reader.header().clone();
    let are_waits: Vec<_> = header.events.iter().map(offcpu::is_wait).collect();
    let mut widen = |block: &Block, notes: &mut Notes| -> Result<()> {
        for (position, record) in block.records() {
            let damaged = |cause: TooShort| block.damaged(position, cause);
            if record.kind != kind::SAMPLE {
                if let Some(note) = Note::parse(record).map_err(damaged)? {
                    notes.observe(note).map_err(damaged)?;
                }
                continue;
            }
            let origin =
                header.events.origin(record).map_err(|cause| block.damaged(position, cause))?;
            if origin.time < PLACEHOLDER_TIME {
                let begin = match are_waits[origin.event] {
                    true => known_begin(&header.events, origin.event, record).map_err(damaged)?,
                    false => origin.time,
                };
                let (first, last) = span.unwrap_or((begin, origin.time));
                span = Some((first.min(begin), last.max(origin.time)));
            }
        }
        Ok(())
    };
    let mut notes = Notes::default();
    while let Some(block) = reader.next_block()? {
        widen(&block, &mut notes)?;
    }
    let open_waits = Block::new(notes.take_open_waits(&header.events), Place::default());
    widen(&open_waits, &mut notes)?;
    Ok(span)
}

/// A sum that does not say when it began must not stretch the recording by a guess.
fn known_begin(events: &Events, event: usize, record: Record<'_>) -> Result<u64, TooShort> {
    let event = &events[event];
    let mut sample = Sample::parse(&event.attr, record)?;
    if offcpu::is_embedded(event) {
        offcpu::unpack(&mut sample)?;
    }
    Ok(Waited::of(event, &sample, u64::MAX).begin)
}
