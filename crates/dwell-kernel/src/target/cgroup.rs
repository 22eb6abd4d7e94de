//! Control groups, version 2.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Error;

/// An open cgroup. Its descriptor is what `perf_event_open` takes in place of a pid.
#[derive(Debug)]
pub struct Cgroup {
    /// As the user wrote it.
    pub name: String,
    pub path: PathBuf,
    /// The id that the kernel puts in samples and gives to BPF programs.
    pub id: u64,
    directory: File,
}

impl Cgroup {
    /// Opens `name`, which is relative to `mount` or a whole path under it.
    pub fn open(mount: &Path, name: &str) -> Result<Self, Error> {
        let relative = Path::new(name).strip_prefix(mount);
        let path = mount.join(relative.unwrap_or(Path::new(name.trim_start_matches('/'))));
        let missing =
            || Error::NoCgroup { name: name.to_owned(), mount: mount.display().to_string() };
        let failed = |cause: std::io::Error| match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => missing(),
            _ => Error::io(format!("open the cgroup '{name}'"), cause),
        };
        let path = path.canonicalize().map_err(failed)?;
        if name.is_empty() || !path.starts_with(mount) {
            return Err(missing());
        }
        let directory = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(&path);
        let directory = directory.map_err(failed)?;
        let id = directory.metadata().map_err(failed)?.ino();
        Ok(Self { name: name.to_owned(), path, id, directory })
    }

    /// The id of every cgroup under `mount`, with its path from there (`/` for the root).
    pub fn list(mount: &Path) -> Vec<(u64, PathBuf)> {
        let mut found = Vec::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(relative) = pending.pop() {
            let path = mount.join(&relative);
            let (Ok(metadata), Ok(entries)) = (path.metadata(), path.read_dir()) else { continue };
            let children = entries.flatten().filter(|e| e.file_type().is_ok_and(|t| t.is_dir()));
            pending.extend(children.map(|child| relative.join(child.file_name())));
            found.push((metadata.ino(), Path::new("/").join(relative)));
        }
        found
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_under_the_mount_only() {
        let scratch = tempfile::tempdir().unwrap();
        let mount = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(mount.join("a/b")).unwrap();
        let id = mount.join("a/b").metadata().unwrap().ino();
        for name in ["a/b", "/a/b", mount.join("a/b").to_str().unwrap()] {
            assert_eq!(Cgroup::open(&mount, name).unwrap().id, id);
        }
        for name in ["c", "..", ""] {
            assert!(matches!(Cgroup::open(&mount, name), Err(Error::NoCgroup { .. })));
        }
        let list = Cgroup::list(&mount);
        assert_eq!((list.len(), &list[2]), (3, &(id, PathBuf::from("/a/b"))));
    }
}
