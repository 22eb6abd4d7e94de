//! Where a recording goes.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dwell_format::output::PendingFile;

use crate::Error;

/// Recordings hold addresses, paths and, with `--keep-stacks`, memory.
pub(super) const MODE: u32 = 0o600;

pub struct Output {
    /// For messages.
    pub(crate) name: String,
    pub(super) path: PathBuf,
    file: File,
    /// A regular file, which has no name until the recording has started.
    pending: Option<PendingFile>,
    is_pipe: bool,
}

impl Output {
    /// `-` is standard output. Nothing is replaced yet, so a start that fails loses nothing.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let is_stdout = path == Path::new("-");
        let name = if is_stdout { "standard output".into() } else { path.display().to_string() };
        let open = || -> io::Result<(File, _)> {
            if is_stdout {
                return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None));
            }
            let pending = PendingFile::create(path, MODE)?;
            Ok((pending.file().try_clone()?, Some(pending).filter(PendingFile::is_regular)))
        };
        let (file, pending) = open().map_err(|cause| Error::io(format!("create {name}"), cause))?;
        if file.is_terminal() {
            return Err(Error::Unsupported(format!(
                "{name} is a terminal: redirect it, or name a file with -o"
            )));
        }
        Ok(Self { name, path: path.to_owned(), file, is_pipe: pending.is_none(), pending })
    }

    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    pub(crate) fn file(&self) -> Result<File, Error> {
        self.file.try_clone().map_err(|cause| Error::writing(&self.name, cause))
    }

    /// Gives the file its name, and `.old` to the recording that had it.
    pub(crate) fn publish(&mut self) -> Result<(), Error> {
        let published = self.pending.take().map_or(Ok(()), PendingFile::commit_keeping_old);
        published.map_err(|cause| Error::io(format!("create {}", self.name), cause))
    }

    pub(crate) fn check_has_name(self) -> Result<(), Error> {
        if self.is_pipe || !self.file.metadata().is_ok_and(|file| file.nlink() == 0) {
            return Ok(());
        }
        let cause = "it was removed while it was written, perhaps with its directory; record again";
        Err(Error::io(format!("keep {}", self.name), io::Error::other(cause)))
    }
}
