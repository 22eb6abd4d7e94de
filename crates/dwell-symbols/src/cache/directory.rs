//! The cache's directory: finding, adding, listing and evicting.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use dwell_format::output::{Directory, PendingFile};
use dwell_format::text::printable;
use rustix::fs::RenameFlags;

use super::layout::{
    BINARY, BY_BUILD_ID, BY_RECORDING, KALLSYMS, LABEL, Member, VERSION, build_id_entry,
    contested_kind, is_by_build_id, label_of, recording_entry, variant,
};
use crate::diagnostics::{DESCRIPTOR_REMEDY, lacks_descriptors};
use crate::elf::{Contents, Elf};
use crate::environment::{cache_home, path_variable};
use crate::{Error, Fingerprint};

const DEFAULT_LIMIT: u64 = 2 << 30;
/// What an entry's directory and label take.
pub(super) const ENTRY_OVERHEAD: u64 = 8192;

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

impl CacheEntry {
    fn remove(&self) -> io::Result<()> {
        let parent = Directory::open(&self.directory.with_file_name(""))?;
        fs::remove_dir_all(parent.path().join(self.directory.file_name().unwrap_or_default()))
    }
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
    pub(super) added: Arc<AtomicU64>,
    /// Bytes that can be added without a check.
    room: Arc<AtomicU64>,
    /// The entry that is evicted last.
    spared: Option<PathBuf>,
}

impl Cache {
    /// `None` when the environment has no home directory. Touches no file.
    pub fn from_environment() -> Option<Self> {
        let directory =
            path_variable("DWELL_CACHE_DIR").or_else(|| Some(cache_home()?.join("dwell")))?;
        let size = std::env::var("DWELL_CACHE_SIZE").ok().filter(|size| !size.is_empty());
        let limit = size.map_or(Ok(DEFAULT_LIMIT), |size| parse_size(&size));
        let limit = limit.map_err(|cause| Error(format!("DWELL_CACHE_SIZE: {cause}")));
        Some(Self { limit, ..Self::at(directory) })
    }

    pub fn at(directory: impl Into<PathBuf>) -> Self {
        let (added, room, spared) = Default::default();
        Self { directory: directory.into(), limit: Ok(DEFAULT_LIMIT), added, room, spared }
    }

    /// For the recorder, whose own entry must outlast a stream of binaries that are all newer.
    pub fn sparing(self, recording_id: &[u8; 16]) -> Self {
        Self { spared: Some(self.directory.join(recording_entry(recording_id))), ..self }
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
        let _ = Directory::open(path.parent()?)
            .and_then(|entry| File::open(entry.path())?.set_modified(SystemTime::now()));
        Some(path)
    }

    /// The files of one kind under a build id, the first to have come first.
    pub(crate) fn all_of_kind(&self, id: &[u8], kind: &str) -> Vec<PathBuf> {
        let entry = build_id_entry(id);
        let files = fs::read_dir(self.directory.join(&entry)).into_iter().flatten().flatten();
        let mut names: Vec<_> = files.map(|file| file.file_name()).collect();
        names.retain(|name| {
            name.as_bytes().split(|&byte| byte == b'-').next() == Some(kind.as_bytes())
        });
        names.sort();
        names.iter().filter_map(|name| self.find(&entry.join(name))).collect()
    }

    /// Whether a binary in the cache was copied from `original`.
    pub(crate) fn is_copy_of(cached: &Path, original: &Path) -> bool {
        fs::read(label_of(cached)).is_ok_and(|label| label == original.as_os_str().as_bytes())
    }

    /// The kernel's symbols from some boot.
    pub(crate) fn any_kallsyms(&self, id: &[u8]) -> Option<PathBuf> {
        self.all_of_kind(id, KALLSYMS).into_iter().next()
    }

    pub(crate) fn add(&self, member: &Member) -> Result<(), Error> {
        let (length, limit) = (member.contents.length(), self.limit()?);
        let label = member.label.display();
        if length > limit {
            return Err(Error(format!(
                "{label} is larger than the whole cache; raise DWELL_CACHE_SIZE"
            )));
        }
        let copy = |name: &Path| {
            self.make_room(name, length, limit).map_err(|Error(text)| io::Error::other(text))?;
            self.write(name, member.contents.reader(), length)
        };
        self.admit(member, copy).map_err(|cause| {
            let remedy = if lacks_descriptors(&cause) {
                format!("; {DESCRIPTOR_REMEDY}")
            } else {
                String::new()
            };
            let directory = self.directory.display();
            Error(format!("cannot copy {label} to the cache in {directory}: {cause}{remedy}"))
        })
    }

    /// Evicts before a file comes, so that the limit holds at all times.
    fn make_room(&self, name: &Path, length: u64, limit: u64) -> Result<(), Error> {
        let needed = length + ENTRY_OVERHEAD;
        let take = |room: u64| room.checked_sub(needed);
        if self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok() {
            return Ok(());
        }
        if !is_by_build_id(name) {
            self.thin_out(&name.with_file_name(""), (limit / 2).saturating_sub(needed));
        }
        let used = || Ok(self.entries()?.iter().map(|entry| entry.bytes).sum::<u64>());
        let mut room = limit.checked_sub(used()? + needed);
        // Measuring is slow, so it should not come to it again with the very next file.
        if room.is_none() {
            self.prune((limit - limit / 16).saturating_sub(needed), None)?;
            room = limit.checked_sub(used()? + needed);
        }
        // Other processes may be filling the cache too.
        self.room.store(room.unwrap_or(0).min(limit / 8), Ordering::Relaxed);
        Ok(())
    }

    /// Removes the oldest files of a recording that is still being made. It would otherwise push
    /// out all other entries in time, and then be evicted whole.
    fn thin_out(&self, entry: &Path, most_bytes: u64) {
        let Ok(directory) = Directory::open(&self.directory.join(entry)) else { return };
        let files = fs::read_dir(directory.path()).into_iter().flatten().flatten();
        let files = files.filter(|file| file.file_name() != KALLSYMS).filter_map(|file| {
            let metadata = file.metadata().ok()?;
            Some((
                metadata.modified().ok()?,
                metadata.len().max(512 * metadata.blocks()),
                file.path(),
            ))
        });
        let mut files = Vec::from_iter(files);
        files.sort();
        let mut bytes: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, size, path) in files {
            if bytes > most_bytes && fs::remove_file(path).is_ok() {
                bytes -= size;
            }
        }
    }

    /// Has `put` create the file, unless the cache holds it already. Where several files can lay
    /// claim to a name, each is put under its fingerprint, and the first then takes the plain name.
    pub(super) fn admit(
        &self,
        member: &Member,
        put: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let length = member.contents.length();
        let Some(kind) = contested_kind(&member.name) else {
            if self.has(&member.name, length) {
                return Ok(());
            }
            put(&member.name)?;
            return self.label_entry(&member.name, &member.label);
        };
        let fingerprint = match member.fingerprint {
            Some(fingerprint) => fingerprint,
            None => Fingerprint::of(&Elf::parse(
                member.contents.clone(),
                &member.label,
                &Arc::default(),
            )?)?,
        };
        let (plain, own) = (member.name.with_file_name(kind), variant(kind, fingerprint));
        let is_same = |cached: PathBuf| {
            let elf = Elf::open(&cached, &Arc::default());
            elf.and_then(|elf| Fingerprint::of(&elf)).is_ok_and(|cached| cached == fingerprint)
        };
        if self.has(&plain.with_file_name(&own), length) || self.find(&plain).is_some_and(is_same) {
            return Ok(());
        }
        put(&plain.with_file_name(&own))?;
        let entry = self.create_entry(&plain)?;
        let is_first =
            rustix::fs::renameat_with(&entry, &own, &entry, kind, RenameFlags::NOREPLACE).is_ok();
        if kind == BINARY {
            let name = if is_first { plain.clone() } else { plain.with_file_name(&own) };
            self.write_label(&label_of(&name), &member.label)?;
        }
        self.label_entry(&plain, &member.label)
    }

    /// Only entries by build id have a label: the files of a recording's entry name themselves.
    fn label_entry(&self, file: &Path, label: &Path) -> io::Result<()> {
        let name = file.with_file_name(LABEL);
        let is_due = is_by_build_id(file) && !self.directory.join(&name).exists();
        if is_due { self.write_label(&name, label) } else { Ok(()) }
    }

    fn write_label(&self, name: &Path, label: &Path) -> io::Result<()> {
        let label = label.as_os_str().as_bytes();
        self.write(name, label, label.len() as u64)
    }

    /// A JIT's file grows, and is copied again. Of a binary's debug files the larger tells more.
    fn has(&self, name: &Path, length: u64) -> bool {
        let cached = self.find(name).and_then(|path| path.metadata().ok());
        cached.is_some_and(|cached| {
            cached.len() == length || cached.len() > length && is_by_build_id(name)
        })
    }

    /// Always a copy: a hard link would change when a linker overwrites the original.
    pub(super) fn write(&self, name: &Path, bytes: impl Read, length: u64) -> io::Result<()> {
        let file_name = name.file_name().unwrap_or_default();
        let mut file = PendingFile::create_in(self.create_entry(name)?, file_name, 0o600)?;
        if io::copy(&mut bytes.take(length), &mut file)? != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.commit()?;
        self.added.fetch_add(length, Ordering::Relaxed);
        Ok(())
    }

    /// Creates the entry that holds `name`. It is private, as kallsyms gives the kernel's layout away.
    pub(super) fn create_entry(&self, name: &Path) -> io::Result<Directory> {
        Directory::create_all(&self.directory.join(name).with_file_name(""), 0o700)
    }

    /// A file of the cache, to be read in pieces.
    pub(super) fn contents(&self, name: &Path) -> io::Result<Arc<Contents>> {
        Contents::open(crate::open_regular(&self.directory.join(name))?).map(Arc::new)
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
            entries.sort_by_key(|entry| Some(&entry.directory) != self.spared.as_ref());
            let (mut total, count_before) = (size(&entries), count);
            let is_stale =
                |entry: &CacheEntry| cutoff.is_some_and(|cutoff| entry.last_used < cutoff);
            while let Some(entry) = entries.pop_if(|entry| total > limit || is_stale(entry)) {
                match entry.remove() {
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{JitNote, Library, Options, Source};

    const RECORDING: [u8; 16] = [1; 16];

    /// Keeps a JIT map of some 20 KB that gives address 0x10 this name.
    fn keep_map(cache: &Cache, pid: i32, began: SystemTime, name: &str) {
        let mut map = tempfile::tempfile().unwrap();
        write!(map, "10 1 {name}\n{}", "20 1 rest\n".repeat(2000)).unwrap();
        cache.store_dated(&RECORDING, &Source::JitMap { pid }, &map, Some(began)).unwrap();
    }

    fn name_in(cache: &Cache, pid: i32, began: SystemTime) -> Option<String> {
        let (cache, recording_id) = (Some(cache.clone()), Some(RECORDING));
        let library = Library::new(Options { cache, recording_id, ..Options::default() });
        let mut note = Vec::new();
        JitNote { pid, user: 0, began }.encode(&mut note);
        let record = dwell_format::record::Record::first(&note).unwrap();
        library.observe_note(dwell_format::notes::Note::parse(record).unwrap().unwrap());
        Some(library.binary(Source::JitMap { pid }).symbol(0x10, 0)?.name.to_string())
    }

    #[test]
    fn a_recordings_names_outlast_newer_files_that_fill_the_cache() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { limit: Ok(1 << 20), ..Cache::at(directory.path()) }.sparing(&RECORDING);
        keep_map(&cache, i32::MAX, SystemTime::UNIX_EPOCH, "kept");
        for id in 1..=40 {
            let contents = Arc::new(Contents::Memory(vec![0; 100_000]));
            let name = build_id_entry(&[id; 20]).join(KALLSYMS);
            cache.add(&Member::new(name, Path::new("other"), contents)).unwrap();
        }
        assert!(cache.entries().unwrap().len() < 12);
        assert_eq!(name_in(&cache, i32::MAX, SystemTime::UNIX_EPOCH), Some("kept".into()));
    }

    #[test]
    fn a_long_recording_stays_within_the_limit_and_tells_namesakes_apart() {
        const LIMIT: u64 = 1 << 20;
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { limit: Ok(LIMIT), ..Cache::at(directory.path()) };
        let second = |number| SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(number);
        for number in 0..200 {
            keep_map(&cache, i32::MAX, second(number), &format!("of_{number}"));
            assert!(cache.entries().unwrap().iter().map(|entry| entry.bytes).sum::<u64>() <= LIMIT);
        }
        let names = [0, 198, 199].map(|number| name_in(&cache, i32::MAX, second(number)));
        assert_eq!(names, [None, Some("of_198".into()), Some("of_199".into())]);
    }
}
