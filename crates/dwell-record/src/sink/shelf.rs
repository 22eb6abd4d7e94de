//! Gives finished files their names, and makes their directory again if it has vanished.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::output::{Directory, PendingFile, Place};
use jiff::{SignedDuration, Timestamp};

use super::output::MODE;
use crate::{Error, Report};

/// A name holds its time to this precision, as perf's do.
const STAMP_STEP: SignedDuration = SignedDuration::from_millis(10);

#[derive(Clone)]
pub struct Shelf {
    path: PathBuf,
    /// So that names sort in the order of their files.
    earliest_stamp: Timestamp,
    pub report: Arc<dyn Fn(Report) + Send + Sync>,
}

impl Shelf {
    pub fn at(path: &Path, report: Box<dyn Fn(Report) + Send + Sync>) -> Self {
        Self { path: path.to_owned(), earliest_stamp: Timestamp::MIN, report: report.into() }
    }

    /// A new file under the plain name, where it can be read if the recorder is killed.
    pub fn begin_part(&self) -> Result<File, Error> {
        let failed = |cause| Error::io(format!("create {}", self.path.display()), cause);
        let pending = self.create(&self.path).map_err(failed)?;
        let file = pending.file().try_clone().map_err(failed)?;
        pending.commit_keeping_old().map_err(failed)?;
        Ok(file)
    }

    /// Moves a finished part from the plain name to its own.
    pub fn end_part(&mut self, file: &File) -> Result<PathBuf, Error> {
        let path = self.next_path();
        if self.rename(file, &path).is_ok() {
            return Ok(path);
        }
        // We still hold it open, whatever has become of its name.
        let copy = || {
            let (mut source, mut pending) = (file, self.create(&path)?);
            source.rewind()?;
            io::copy(&mut source, &mut pending)?;
            pending.commit()
        };
        copy().map_err(|cause| Error::io(format!("create {}", path.display()), cause))?;
        (self.report)(Report::Trouble(format!(
            "{} was removed or moved while it was written; all of it is in {}",
            self.path.display(),
            path.display()
        )));
        Ok(path)
    }

    fn rename(&self, file: &File, path: &Path) -> io::Result<()> {
        let (from, to) = (Place::of(&self.path)?, Place::of(path)?);
        let (named, ours) = (fs::symlink_metadata(from.path())?, file.metadata()?);
        if (named.dev(), named.ino()) != (ours.dev(), ours.ino()) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(rustix::fs::renameat(&from.directory, &from.name, &to.directory, &to.name)?)
    }

    /// The plain name with the present time in UTC, or the first one after it that is free.
    pub fn next_path(&mut self) -> PathBuf {
        loop {
            let stamp = Timestamp::now().max(self.earliest_stamp);
            self.earliest_stamp = stamp + STAMP_STEP;
            let mut name = self.path.clone().into_os_string();
            let hundredths = stamp.subsec_millisecond() / 10;
            name.push(format!(".{}{hundredths:02}", stamp.strftime("%Y%m%d%H%M%S")));
            if fs::symlink_metadata(&name).is_err() {
                return name.into();
            }
        }
    }

    pub fn create(&self, path: &Path) -> io::Result<PendingFile> {
        let directory = path.parent().filter(|parent| *parent != Path::new(""));
        // Always a regular file, whatever has taken the name meanwhile.
        let create =
            || Place::of(path).and_then(|it| PendingFile::create_in(it.directory, &it.name, MODE));
        match (create(), directory) {
            (Err(cause), Some(directory)) if cause.kind() == io::ErrorKind::NotFound => {
                let name = directory.display();
                Directory::create_all(directory, 0o700).map_err(|cause| {
                    let text = format!("{name} has vanished, and cannot be made again: {cause}");
                    io::Error::new(cause.kind(), text)
                })?;
                let text = format!("the directory {name} has vanished, and was made again");
                (self.report)(Report::Trouble(text));
                create()
            }
            (Err(cause), None) if cause.kind() == io::ErrorKind::NotFound => {
                Err(io::Error::new(cause.kind(), "the working directory has vanished"))
            }
            (outcome, _) => outcome,
        }
    }
}
