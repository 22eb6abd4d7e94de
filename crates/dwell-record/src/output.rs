//! Where a recording goes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use dwell_format::output::PendingFile;

use crate::Error;

/// Recordings hold addresses, paths and, with `--keep-stacks`, memory.
const MODE: u32 = 0o600;

pub struct Output {
    /// For messages.
    pub(crate) name: String,
    file: File,
    /// A regular file, which has no name until the recording has started.
    pending: Option<(PendingFile, PathBuf)>,
}

impl Output {
    /// `-` is standard output. Nothing is replaced yet, so a start that fails loses nothing.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let is_stdout = path == Path::new("-");
        let name = if is_stdout { "standard output".into() } else { path.display().to_string() };
        let open = || match fs::metadata(path) {
            _ if is_stdout => Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None)),
            Ok(existing) if !existing.is_file() => {
                Ok((File::options().write(true).open(path)?, None))
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => {
                let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
                let pending = PendingFile::create(&path, MODE)?;
                Ok((pending.file().try_clone()?, Some((pending, path))))
            }
        };
        let (file, pending) = open().map_err(|cause| Error::io(format!("create {name}"), cause))?;
        if file.is_terminal() {
            return Err(Error::Unsupported(format!(
                "{name} is a terminal: redirect it, or name a file with -o"
            )));
        }
        Ok(Self { name, file, pending })
    }

    pub(crate) fn is_pipe(&self) -> bool {
        self.pending.is_none()
    }

    pub(crate) fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Gives the file its name, and `.old` to the recording that had it.
    pub(crate) fn publish(self) -> Result<(), Error> {
        let Some((pending, path)) = self.pending else { return Ok(()) };
        if fs::metadata(&path).is_ok_and(|earlier| earlier.len() > 0) {
            let mut old = path.clone().into_os_string();
            old.push(".old");
            let failed = |cause| {
                Error::io(format!("keep the earlier recording as {}", old.display()), cause)
            };
            fs::rename(&path, &old).map_err(failed)?;
        }
        pending.commit().map_err(|cause| Error::io(format!("create {}", self.name), cause))
    }
}
