//! A directory that takes its name only once the trace in it is whole.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};
use dwell_kernel::target::is_ignored;
use rustix::fs::{CWD, RenameFlags};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::TempDir;

pub struct TraceDirectory {
    temporary: TempDir,
    target: PathBuf,
}

impl TraceDirectory {
    pub fn create(target: &Path, force: bool) -> anyhow::Result<Self> {
        check_replaceable(target, force)?;
        let cannot_write = || format!("cannot write {}", target.display());
        // Through a link, it is the directory behind that is meant.
        let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
        // A signal that comes before the thread starts waits for it.
        let mut signals = Signals::new(
            [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)),
        )?;
        let temporary = tempfile::Builder::new()
            .prefix(".dwell-")
            .tempdir_in(super::parent(&target))
            .with_context(cannot_write)?;
        let path = temporary.path().to_owned();
        std::thread::spawn(move || {
            let Some(signal) = signals.forever().next() else { return };
            // The conversion goes on adding files until the directory is gone.
            let is_refilled = |error: io::Error| error.kind() == io::ErrorKind::DirectoryNotEmpty;
            while fs::remove_dir_all(&path).is_err_and(is_refilled) {}
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        });
        Ok(Self { temporary, target })
    }

    pub fn path(&self) -> &Path {
        self.temporary.path()
    }

    pub fn commit(self, force: bool) -> anyhow::Result<()> {
        // A long conversion gives the target time to change.
        check_replaceable(&self.target, force)?;
        let (new, target) = (self.temporary.path(), &self.target);
        // After an exchange it is the old trace that goes with the temporary name.
        if rustix::fs::renameat_with(CWD, new, CWD, target, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
        let cleared = if target.exists() { fs::remove_dir_all(target) } else { Ok(()) };
        cleared
            .and_then(|()| fs::rename(new, target))
            .with_context(|| format!("cannot write {}", target.display()))
    }
}

fn check_replaceable(target: &Path, force: bool) -> anyhow::Result<()> {
    if target.symlink_metadata().is_err() {
        return Ok(());
    }
    let name = target.display();
    let is_empty = target.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        is_empty || dwell_export::ctf::is_trace(target),
        "{name} exists and holds something other than a CTF trace; name another directory"
    );
    ensure!(is_empty || force, "{name} exists; name another directory, or replace it with -f");
    Ok(())
}
