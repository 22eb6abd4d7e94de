//! The cache of recorded binaries, which keeps a recording's names after its files have gone.
//!
//! An entry is a directory, `v1/build-id/HEX` or `v1/recording/HEX`, and is evicted as a whole,
//! least recently used first. Files appear by rename, so any number of processes can share it.

mod archive;
mod store;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use dwell_format::text::{hex, printable};

use crate::Error;
use crate::build_id::{significant, unpadded};
use crate::elf::Contents;
use crate::library::path_variable;

/// A change of layout takes a new directory, and still reads this one.
const VERSION: &str = "v1";
const BY_BUILD_ID: &str = "build-id";
const BY_RECORDING: &str = "recording";
pub(crate) const BINARY: &str = "elf";
pub(crate) const DEBUG: &str = "debug";
pub(crate) const PACKAGE: &str = "dwp";
pub(crate) const KALLSYMS: &str = "kallsyms";
/// Holds the path that an entry's binary had, for people to read.
const LABEL: &str = "name";

const DEFAULT_LIMIT: u64 = 2 << 30;
/// What an entry's directory and label take.
const ENTRY_OVERHEAD: u64 = 8192;

pub(crate) fn build_id_entry(id: &[u8]) -> PathBuf {
    // Padded, cut and whole spellings of an id must meet in one entry.
    let mut padded = significant(id).to_vec();
    padded.resize(20, 0);
    [VERSION, BY_BUILD_ID, &hex(unpadded(&padded))].iter().collect()
}

pub(crate) fn recording_entry(id: &[u8; 16]) -> PathBuf {
    [VERSION, BY_RECORDING, &hex(id)].iter().collect()
}

/// The name of a binary without a build id, within its recording's entry.
pub(crate) fn file_name(path: &Path, inode: u64) -> String {
    format!("file-{:016x}-{inode}", xxhash_rust::xxh3::xxh3_64(path.as_os_str().as_bytes()))
}

pub(crate) fn jit_map_name(pid: i32) -> String {
    format!("perf-{pid}.map")
}

pub(crate) fn jit_dump_name(pid: i32) -> String {
    format!("jit-{pid}.dump")
}

/// A file on its way into the cache or an archive.
pub(crate) struct Member {
    /// From the cache's directory.
    name: PathBuf,
    label: PathBuf,
    contents: Arc<Contents>,
}

impl Member {
    pub fn new(name: PathBuf, label: &Path, contents: Arc<Contents>) -> Self {
        Self { name, label: label.to_owned(), contents }
    }

    /// Only entries by build id have a label: the files of a recording's entry name themselves.
    fn label_name(&self) -> Option<PathBuf> {
        is_by_build_id(&self.name).then(|| self.name.with_file_name(LABEL))
    }
}

fn is_by_build_id(name: &Path) -> bool {
    name.iter().nth(1).is_some_and(|kind| kind == BY_BUILD_ID)
}

#[derive(Debug)]
pub struct CacheEntry {
    /// A build id or a recording's id, in hexadecimal.
    pub id: String,
    /// The binary's path, or the names of a recording's files. Printable.
    pub description: String,
    /// A file that several entries share is divided among them.
    pub bytes: u64,
    pub last_used: SystemTime,
    directory: PathBuf,
}

/// How much was packed, unpacked or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub count: usize,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Cache {
    directory: PathBuf,
    limit: Result<u64, Error>,
    /// Bytes added since the size was last checked.
    added: Arc<AtomicU64>,
}

impl Cache {
    /// `None` when the environment has no home directory. Touches no file.
    pub fn from_environment() -> Option<Self> {
        let base = || {
            let xdg = path_variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
            xdg.or_else(|| Some(path_variable("HOME")?.join(".cache")))
        };
        let directory = path_variable("DWELL_CACHE_DIR").or_else(|| Some(base()?.join("dwell")))?;
        let size = std::env::var("DWELL_CACHE_SIZE").ok().filter(|size| !size.is_empty());
        let limit = size.map_or(Ok(DEFAULT_LIMIT), |size| parse_size(&size));
        let limit = limit.map_err(|cause| Error(format!("DWELL_CACHE_SIZE: {cause}")));
        Some(Self { limit, ..Self::at(directory) })
    }

    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), limit: Ok(DEFAULT_LIMIT), added: Arc::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The size that the cache is kept under.
    pub fn limit(&self) -> Result<u64, Error> {
        self.limit.clone()
    }

    /// The path of a file that is in the cache. Its entry counts as used.
    pub(crate) fn find(&self, name: &Path) -> Option<PathBuf> {
        let path = Some(self.directory.join(name)).filter(|path| path.is_file())?;
        // A cache that cannot be written is still good to read.
        let _ = File::open(path.parent()?).and_then(|entry| entry.set_modified(SystemTime::now()));
        Some(path)
    }

    /// The kernel's symbols from some boot.
    pub(crate) fn any_kallsyms(&self, id: &[u8]) -> Option<PathBuf> {
        let entry = build_id_entry(id);
        let files = fs::read_dir(self.directory.join(&entry)).ok()?.flatten();
        let names = files.map(|file| file.file_name());
        self.find(
            &entry
                .join(names.filter(|name| name.as_bytes().starts_with(KALLSYMS.as_bytes())).min()?),
        )
    }

    pub(crate) fn add(&self, member: &Member) -> Result<(), Error> {
        let (length, limit) = (member.contents.length(), self.limit()?);
        if length > limit {
            let label = member.label.display();
            return Err(Error(format!(
                "{label} is larger than the whole cache; raise DWELL_CACHE_SIZE"
            )));
        }
        let failed = |cause| {
            let (label, directory) = (member.label.display(), self.directory.display());
            Error(format!("cannot copy {label} to the cache in {directory}: {cause}"))
        };
        if self.has(&member.name, length) {
            return Ok(());
        }
        self.write(&member.name, member.contents.reader(), length).map_err(failed)?;
        if let Some(name) = member.label_name() {
            let label = member.label.as_os_str().as_bytes();
            self.write(&name, label, label.len() as u64).map_err(failed)?;
        }
        // A long recording must not outgrow the limit by much before it ends.
        if self.added.load(Ordering::Relaxed) > limit / 4 { self.trim() } else { Ok(()) }
    }

    /// Of two files with one build id the larger is the less stripped. A JIT's file only grows.
    fn has(&self, name: &Path, length: u64) -> bool {
        let cached = self.find(name).and_then(|path| path.metadata().ok());
        cached.is_some_and(|cached| {
            cached.len() == length || cached.len() > length && is_by_build_id(name)
        })
    }

    /// Always a copy: a hard link would change when a linker overwrites the original.
    fn write(&self, name: &Path, bytes: impl Read, length: u64) -> io::Result<()> {
        let path = self.directory.join(name);
        let mut file = tempfile::NamedTempFile::new_in(self.create_entry(name)?)?;
        if io::copy(&mut bytes.take(length), &mut file)? != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.persist(path)?;
        self.added.fetch_add(length, Ordering::Relaxed);
        Ok(())
    }

    /// Creates the entry that holds `name`. It is private, as kallsyms gives the kernel's layout away.
    fn create_entry(&self, name: &Path) -> io::Result<PathBuf> {
        let entry = self.directory.join(name).with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&entry)?;
        Ok(entry)
    }

    /// Every entry, most recently used first.
    pub fn entries(&self) -> Result<Vec<CacheEntry>, Error> {
        let mut entries = Vec::new();
        for kind in [BY_BUILD_ID, BY_RECORDING] {
            let directory = self.directory.join(VERSION).join(kind);
            match fs::read_dir(&directory) {
                // Another process may remove an entry meanwhile.
                Ok(found) => {
                    entries.extend(found.flatten().filter_map(|entry| describe(&entry).ok()))
                }
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(Error::io("list", &directory)(cause)),
            }
        }
        entries.sort_by(|a, b| b.last_used.cmp(&a.last_used).then_with(|| a.id.cmp(&b.id)));
        Ok(entries)
    }

    /// Brings the cache under its limit, if anything was added.
    pub fn trim(&self) -> Result<(), Error> {
        if self.added.swap(0, Ordering::Relaxed) > 0 {
            self.prune(self.limit()?, None)?;
        }
        Ok(())
    }

    /// Removes the entries last used before `cutoff`, and then the oldest until `limit` is met.
    pub fn prune(&self, limit: u64, cutoff: Option<SystemTime>) -> Result<Totals, Error> {
        let size = |entries: &[CacheEntry]| entries.iter().map(|entry| entry.bytes).sum::<u64>();
        let mut entries = self.entries()?;
        let (before, mut count) = (size(&entries), 0);
        // Removing one link to a shared file frees nothing, so measure again until it holds.
        loop {
            let (mut total, count_before) = (size(&entries), count);
            let is_stale =
                |entry: &CacheEntry| cutoff.is_some_and(|cutoff| entry.last_used < cutoff);
            while let Some(entry) = entries.pop_if(|entry| total > limit || is_stale(entry)) {
                match fs::remove_dir_all(&entry.directory) {
                    Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                        return Err(Error::io("remove", &entry.directory)(cause));
                    }
                    _ => (total, count) = (total - entry.bytes, count + 1),
                }
            }
            if count == count_before {
                return Ok(Totals { count, bytes: before.saturating_sub(total) });
            }
            entries = self.entries()?;
        }
    }
}

fn describe(entry: &fs::DirEntry) -> io::Result<CacheEntry> {
    let (directory, metadata) = (entry.path(), entry.metadata()?);
    if !metadata.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let (mut bytes, mut names) = (ENTRY_OVERHEAD, Vec::new());
    for file in fs::read_dir(&directory)?.flatten() {
        bytes += file.metadata().map_or(0, |file| file.len() / file.nlink().max(1));
        names.push(file.file_name());
    }
    names.sort();
    let label = fs::read(directory.join(LABEL)).unwrap_or_else(|_| {
        let mut label = b"recording:".to_vec();
        label.extend(names.iter().take(4).flat_map(|name| [b" ", name.as_bytes()].concat()));
        if names.len() > 4 {
            label.extend(format!(" and {} more", names.len() - 4).bytes());
        }
        label
    });
    Ok(CacheEntry {
        id: printable(entry.file_name().as_bytes()).into(),
        description: printable(&label).into(),
        bytes,
        last_used: metadata.modified()?,
        directory,
    })
}

/// Bytes, from a number with an optional `K`, `M`, `G` or `T`, each 1024 times the last.
pub fn parse_size(text: &str) -> Result<u64, Error> {
    let upper = text.trim().to_ascii_uppercase();
    let digits = upper.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(upper.len());
    let (number, unit) = upper.split_at(digits);
    let unit = unit.trim_start();
    let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
    match (number.parse::<f64>(), ["", "K", "M", "G", "T"].iter().position(|known| *known == unit))
    {
        (Ok(number), Some(power)) => Ok((number * (1u64 << (10 * power)) as f64) as u64),
        _ => Err(Error(format!("`{text}` is not a size; write it like 500M or 2G"))),
    }
}
