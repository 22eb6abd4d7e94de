//! Outputs that appear whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use tempfile::TempPath;

/// A file that takes its name only at [`PendingFile::commit`].
///
/// Until then it has no name at all where the file system allows, so that not even SIGKILL leaves
/// a temporary behind.
pub struct PendingFile {
    file: File,
    target: PathBuf,
    place: Place,
}

enum Place {
    Nameless,
    Temporary(TempPath),
    /// A device or a FIFO, which a rename would replace.
    Direct,
}

impl PendingFile {
    /// `mode` is narrowed by the umask.
    pub fn create(target: &Path, mode: u32) -> io::Result<Self> {
        if fs::metadata(target).is_ok_and(|existing| !existing.is_file()) {
            let file = OpenOptions::new().write(true).open(target)?;
            return Ok(Self { file, target: target.to_owned(), place: Place::Direct });
        }
        // Through a link, such as /dev/stdout, it is the file behind that is meant.
        let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(directory(&target), flags, Mode::from_raw_mode(mode)) {
            Ok(file) if fs::exists(descriptor_path(&file)).unwrap_or(false) => {
                return Ok(Self { file: file.into(), target, place: Place::Nameless });
            }
            // A temporary would fail alike, and put its own name in the error.
            Err(error @ (Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::ROFS)) => {
                return Err(error.into());
            }
            _ => {}
        }
        let (file, path) = temporary()
            .permissions(fs::Permissions::from_mode(mode))
            .tempfile_in(directory(&target))?
            .into_parts();
        Ok(Self { file, target, place: Place::Temporary(path) })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its name, in place of any that had it.
    pub fn commit(self) -> io::Result<()> {
        let path = match self.place {
            Place::Direct => return Ok(()),
            Place::Temporary(path) => path,
            Place::Nameless => {
                let source = descriptor_path(&self.file);
                let link = |path: &Path| {
                    Ok(rustix::fs::linkat(CWD, &source, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
                };
                temporary().make_in(directory(&self.target), link)?.into_temp_path()
            }
        };
        path.persist(&self.target).map_err(|failure| failure.error)
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".dwell-");
    builder
}

fn directory(target: &Path) -> &Path {
    target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn descriptor_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_commit_touches_the_target() {
        let directory = tempfile::tempdir().unwrap();
        let target = directory.path().join("out");
        fs::write(&target, "old").unwrap();
        for (commit, expected) in [(false, "old"), (true, "new")] {
            let mut pending = PendingFile::create(&target, 0o600).unwrap();
            pending.write_all(b"new").unwrap();
            if commit {
                pending.commit().unwrap()
            } else {
                drop(pending)
            }
            assert_eq!(fs::read_to_string(&target).unwrap(), expected);
            assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn an_error_names_no_temporary() {
        let error = PendingFile::create(Path::new("/no/such/place"), 0o600).err().unwrap();
        assert_eq!(error.to_string(), "No such file or directory (os error 2)");
    }
}
