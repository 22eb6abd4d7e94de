//! What the files in the cache, and in an archive, are called.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use dwell_format::text::hex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Fingerprint;
use crate::build_id::{is_known, significant, unpadded};
use crate::elf::Contents;

/// A change that earlier versions would misread takes a new directory, and still reads this one.
pub(super) const VERSION: &str = "v1";
pub(super) const BY_BUILD_ID: &str = "build-id";
pub(super) const BY_RECORDING: &str = "recording";
pub(crate) const BINARY: &str = "elf";
pub(crate) const DEBUG: &str = "debug";
pub(crate) const PACKAGE: &str = "dwp";
pub(crate) const KALLSYMS: &str = "kallsyms";
/// Holds the path that a binary had.
pub(super) const LABEL: &str = "name";
/// Holds the fingerprint of a binary, for a recording that does not.
const PIN: &str = "pin";

pub(crate) fn build_id_entry(id: &[u8]) -> PathBuf {
    // Padded, cut and whole spellings of an id must meet in one entry.
    let mut padded = significant(id).to_vec();
    padded.resize(20, 0);
    [VERSION, BY_BUILD_ID, &hex(unpadded(&padded))].iter().collect()
}

pub(crate) fn recording_entry(id: &[u8; 16]) -> PathBuf {
    [VERSION, BY_RECORDING, &hex(id)].iter().collect()
}

/// The entry of a binary that may lack a build id.
pub(crate) fn entry_of(build_id: &[u8], recording_id: &[u8; 16]) -> PathBuf {
    if is_known(build_id) { build_id_entry(build_id) } else { recording_entry(recording_id) }
}

/// The name of one particular binary, or of its debug file or package.
pub(crate) fn variant(kind: &str, binary: Fingerprint) -> String {
    format!("{kind}-{:016x}", binary.whole)
}

/// What a binary without a build id was called in its recording's entry before there were
/// fingerprints.
pub(crate) fn file_name(path: &Path, inode: u64) -> String {
    format!("file-{:016x}-{inode}", xxh3_64(path.as_os_str().as_bytes()))
}

pub(crate) fn pin_name(path: &Path, build_id: &[u8], inode: u64) -> String {
    let hash = xxh3_64_with_seed(path.as_os_str().as_bytes(), xxh3_64(significant(build_id)));
    format!("{PIN}-{hash:016x}-{inode}")
}

pub(crate) fn jit_map_name(pid: i32) -> String {
    format!("perf-{pid}.map")
}

pub(crate) fn jit_dump_name(pid: i32) -> String {
    format!("jit-{pid}.dump")
}

/// The name of a JIT's file in a recording so long that several processes may have had its id.
pub(crate) fn dated(name: &str, began: SystemTime) -> String {
    format!(
        "{name}@{}",
        began.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
    )
}

/// A file's name, cut at its first hyphen.
fn kind_and_suffix(name: &Path) -> (&str, Option<&str>) {
    let file = name.file_name().and_then(|file| file.to_str()).unwrap_or_default();
    file.split_once('-').map_or((file, None), |(kind, suffix)| (kind, Some(suffix)))
}

pub(super) fn is_by_build_id(name: &Path) -> bool {
    name.iter().nth(1).is_some_and(|kind| kind == BY_BUILD_ID)
}

/// The kind of a file that others with the same build id may want the place of.
pub(super) fn contested_kind(name: &Path) -> Option<&str> {
    match kind_and_suffix(name) {
        (kind @ BINARY, _) | (kind @ (DEBUG | PACKAGE), None) if is_by_build_id(name) => Some(kind),
        _ => None,
    }
}

/// Each binary has a label of its own. The other files go by their entry's.
pub(super) fn label_of(name: &Path) -> PathBuf {
    match kind_and_suffix(name) {
        (BINARY, Some(fingerprint)) => name.with_file_name(format!("{LABEL}-{fingerprint}")),
        _ => name.with_file_name(LABEL),
    }
}

/// Whether a file holds names, and is not just about one that does.
pub(super) fn is_payload(name: &Path) -> bool {
    !matches!(kind_and_suffix(name).0, LABEL | PIN)
}

/// A file on its way into the cache or an archive.
pub(crate) struct Member {
    /// From the cache's directory.
    pub name: PathBuf,
    pub label: PathBuf,
    pub contents: Arc<Contents>,
    /// Of the contents, if it is known already.
    pub fingerprint: Option<Fingerprint>,
}

impl Member {
    pub fn new(name: PathBuf, label: &Path, contents: Arc<Contents>) -> Self {
        Self { name, label: label.to_owned(), contents, fingerprint: None }
    }

    /// Says which bytes a recording's binary held.
    pub fn pin(
        recording_id: &[u8; 16],
        path: &Path,
        build_id: &[u8],
        inode: u64,
        binary: Fingerprint,
    ) -> Self {
        let name = recording_entry(recording_id).join(pin_name(path, build_id, inode));
        Self::new(name, path, Arc::new(Contents::Memory(binary.to_bytes())))
    }
}
