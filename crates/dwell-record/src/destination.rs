//! Where a recording goes: to one file, to a series of them, or to a ring in memory.

use std::path::PathBuf;
use std::time::Duration;

use crate::sink::{Blueprint, FileSink, Ring, Series, Sink};
use crate::{Error, Kept, Output, Remote, Snapshot, Summary};

pub enum Destination {
    File(Output),
    /// The output holds the current part, and each finished one gets a timestamp after its name.
    Series(Files),
    Ring(RingOptions),
}

impl Destination {
    pub(crate) fn window(&self) -> Option<Duration> {
        if let Self::Ring(ring) = self { Some(ring.window) } else { None }
    }

    pub(crate) fn files(&self) -> Option<&Files> {
        match self {
            Self::File(_) => None,
            Self::Series(files) => Some(files),
            Self::Ring(ring) => ring.files.as_ref(),
        }
    }

    /// Also gives the output that is to be published once the recording has started.
    pub(crate) fn open(
        self,
        blueprint: Blueprint,
        begin: u64,
        remote: &Remote,
    ) -> Result<(Box<dyn Sink>, Option<Output>), Error> {
        Ok(match self {
            Self::File(output) => {
                let sink =
                    FileSink::create(&blueprint, &output.name, output.file()?, output.is_pipe())?;
                (Box::new(sink), Some(output))
            }
            Self::Series(files) => {
                let (sink, output) = Series::create(blueprint, files, begin, remote.clone())?;
                (Box::new(sink), Some(output))
            }
            Self::Ring(options) => (Box::new(Ring::create(blueprint, options, begin)), None),
        })
    }
}

/// Files that are finished while the recording goes on.
pub struct Files {
    /// It must be no pipe.
    pub output: Output,
    /// One is finished this often.
    pub every: Option<Duration>,
    /// A part of a series is finished when it has this many bytes.
    pub size: Option<u64>,
    /// It must not block.
    pub report: Box<dyn Fn(Report) + Send + Sync>,
}

pub struct RingOptions {
    pub window: Duration,
    /// In bytes. The window is shortened to fit.
    pub memory: usize,
    /// Without them, snapshots can only be had through [`crate::Remote::snapshot`].
    pub files: Option<Files>,
}

impl Default for RingOptions {
    fn default() -> Self {
        Self { window: Duration::from_secs(30), memory: 256 << 20, files: None }
    }
}

pub enum Report {
    Finished(Finished),
    /// Something went wrong, and the recording goes on.
    Trouble(String),
}

/// A file that is whole, under its last name.
pub struct Finished {
    pub path: PathBuf,
    pub summary: Summary,
    /// The triggers that it was written for.
    pub reasons: Vec<String>,
    pub kept: Kept,
}

/// How a recording ended.
#[derive(Default)]
pub struct Ending {
    /// Of a recording that is one file.
    pub summary: Option<Summary>,
    /// What a ring held at the end.
    pub last: Option<Snapshot>,
    /// Whether a request or the limit on size ended it.
    pub was_stopped: bool,
    /// How many snapshots could not be written.
    pub failed_files: u64,
    pub warnings: Vec<String>,
}
