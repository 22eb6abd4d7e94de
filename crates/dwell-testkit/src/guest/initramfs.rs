//! The guest's only file system, as a cpio archive in the "newc" format.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

const DIRECTORY: usize = 0o040_755;
const EXECUTABLE_FILE: usize = 0o100_755;

/// Modes and contents by path. The order puts each directory before what it holds.
#[derive(Default)]
pub(super) struct Initramfs(BTreeMap<PathBuf, (usize, Vec<u8>)>);

impl Initramfs {
    pub(super) fn add(&mut self, path: &Path, contents: Vec<u8>) {
        for directory in path.ancestors().skip(1) {
            self.0.insert(directory.to_owned(), (DIRECTORY, Vec::new()));
        }
        self.0.insert(path.to_owned(), (EXECUTABLE_FILE, contents));
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut archive = Vec::new();
        for (path, (mode, contents)) in &self.0 {
            append(&mut archive, &format!(".{}", path.display()), *mode, contents);
        }
        append(&mut archive, "TRAILER!!!", 0, &[]);
        archive
    }
}

fn append(archive: &mut Vec<u8>, name: &str, mode: usize, contents: &[u8]) {
    let (inode, links, name_size) = (archive.len(), 1, name.len() + 1);
    archive.extend(b"070701");
    // The zeros are owner, group, time, four device numbers and a checksum.
    for field in [inode, mode, 0, 0, links, 0, contents.len(), 0, 0, 0, 0, name_size, 0] {
        write!(archive, "{field:08x}").expect("room in memory");
    }
    for part in [format!("{name}\0").as_bytes(), contents] {
        archive.extend(part);
        archive.resize(archive.len().next_multiple_of(4), 0);
    }
}
