//! Build ids: reading and comparing them.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use dwell_format::text::hex;
use object::Endianness;

use crate::elf::{Elf, build_id_in_notes};

/// perf.data has room for this many bytes. It pads shorter ids with zeros and cuts longer ones.
const RECORDED_LENGTH: usize = 20;

pub fn file_build_id(file: &File) -> Option<Vec<u8>> {
    let elf = Elf::from_file(file.try_clone().ok()?, Path::new(""), &Arc::default()).ok()?;
    Some(elf.build_id).filter(|id| !id.is_empty())
}

pub fn vdso_build_id() -> Option<Vec<u8>> {
    let elf = Elf::from_bytes(crate::vdso::running()?, Path::new(""), &Arc::default()).ok()?;
    Some(elf.build_id).filter(|id| !id.is_empty())
}

pub fn kernel_build_id() -> Option<Vec<u8>> {
    in_sysfs("/sys/kernel/notes")
}

/// The id of a loaded module, by its name in /proc/modules.
pub fn module_build_id(name: &str) -> Option<Vec<u8>> {
    if name.contains('/') {
        return None;
    }
    in_sysfs(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
}

fn in_sysfs(path: &str) -> Option<Vec<u8>> {
    build_id_in_notes(&std::fs::read(path).ok()?, Endianness::default(), 4)
}

/// The part of an id that survives a recording, less the padding. Empty means unknown.
pub(crate) fn significant(id: &[u8]) -> &[u8] {
    let id = &id[..id.len().min(RECORDED_LENGTH)];
    &id[..id.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

pub(crate) fn is_known(id: &[u8]) -> bool {
    !significant(id).is_empty()
}

pub(crate) fn same(one: &[u8], other: &[u8]) -> bool {
    significant(one) == significant(other)
}

/// The id as its file has it: old recordings pad the 8 or 16 bytes of other hashes to 20.
pub(crate) fn unpadded(id: &[u8]) -> &[u8] {
    match significant(id).len() {
        ..=8 if id.len() == RECORDED_LENGTH => &id[..8],
        ..=16 if id.len() == RECORDED_LENGTH => &id[..16],
        _ => id,
    }
}

/// `.build-id/ab/cdef`, as debug directories and perf's cache spell an id.
pub(crate) fn link_name(id: &[u8]) -> String {
    let (first, rest) = id.split_at(id.len().min(1));
    format!(".build-id/{}/{}", hex(first), hex(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_cutting_do_not_tell_ids_apart() {
        let padded = [[7; 8].as_slice(), &[0; 12]].concat();
        assert!(same(&padded, &[7; 8]));
        assert_eq!(unpadded(&padded), [7; 8]);
        assert!(same(&[7; 32], &[7; 20]));
        assert!(!same(&[7; 8], &[7; 20]));
        assert!(!is_known(&[0; 20]));
    }
}
