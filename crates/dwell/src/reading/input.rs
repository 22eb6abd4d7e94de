//! Which recording to read.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use dwell_analysis::{Options, Session};
use dwell_format::Reader;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;

#[derive(clap::Args, Clone)]
pub struct InputArgs {
    /// The recording, or - for standard input [default: a pipe on standard input, else perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Accept another user's recording, and replace an existing output
    #[arg(short, long)]
    pub force: bool,
}

impl InputArgs {
    /// The same flags, for another recording.
    pub fn with(&self, path: PathBuf) -> Self {
        Self { input: Some(path), force: self.force }
    }

    pub fn open(&self, options: Options) -> anyhow::Result<Session> {
        super::open(&self.path()?, options)
    }

    /// A recording names files for us to parse, so another user's is refused without `-f`.
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        let default = || if is_piped_in() { "-" } else { "perf.data" }.into();
        let path = self.input.clone().unwrap_or_else(default);
        if path == Path::new("-") {
            return Ok(path);
        }
        let owner = match path.metadata() {
            Ok(metadata) => metadata.uid(),
            Err(error) => bail!(
                "cannot read {}: {error}; name a recording with -i, or make one with `dwell record`",
                path.display()
            ),
        };
        if !self.force && owner != 0 && owner != rustix::process::geteuid().as_raw() {
            bail!(
                "{} belongs to another user (uid {owner}); use -f to read it all the same",
                path.display()
            );
        }
        Ok(path)
    }

    /// For commands that need no samples understood.
    pub fn reader(&self) -> anyhow::Result<(Reader, PathBuf)> {
        let path = self.path()?;
        let reader =
            Reader::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok((reader, path))
    }
}

/// Whether standard input is a pipe that brings something. Waits to see.
fn is_piped_in() -> bool {
    let stdin = rustix::stdio::stdin();
    rustix::fs::fstat(stdin)
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
        && rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None).is_ok()
        && rustix::io::ioctl_fionread(stdin).is_ok_and(|bytes| bytes > 0)
}
