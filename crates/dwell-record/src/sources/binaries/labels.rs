//! Gives each version of a path a label of its own, so that a map record leads to the right note.
//!
//! The first version with a build id is labelled by that id, which perf reads too. Any other keeps
//! its inode, with upper bits changed where an earlier version had the same one.

use std::path::{Path, PathBuf};

use dwell_symbols::{FileNote, Fingerprint, Seen};
use hashbrown::HashMap;

/// Where in an inode number the version goes.
const VERSION_SHIFT: u32 = 40;

/// A recording without an end remembers about so many versions.
const MOST_VERSIONS: usize = 1024;

#[derive(Default)]
pub struct Labels {
    by_path: HashMap<PathBuf, Vec<Version>>,
    /// Lower numbers of versions may stand for files that have been forgotten.
    first_number: u64,
}

struct Version {
    /// As the kernel reported it.
    inode: u64,
    note: FileNote,
}

impl Labels {
    /// The note about what was mapped from `path`, and whether it is a new one.
    pub fn note(
        &mut self,
        path: &Path,
        inode: u64,
        build_id: &[u8],
        seen: Seen,
    ) -> (&FileNote, bool) {
        let versions = self.by_path.entry_ref(path).or_default();
        let is_it = |version: &Version| match (version.note.seen, seen) {
            (Seen::Missed { cause: old, .. }, Seen::Missed { cause: new, .. }) => {
                old == new && version.inode == inode
            }
            (old, new) => old == new,
        };
        if let Some(index) = versions.iter().rposition(is_it) {
            return (&versions[index].note, false);
        }
        let notes = || versions.iter().map(|version| &version.note);
        let has_own_id =
            build_id.iter().any(|&byte| byte != 0) && notes().all(|note| note.build_id != build_id);
        let numbers =
            [0].into_iter().chain(versions.len() as u64..).map(|it| self.first_number + it);
        let mut labels = numbers.map(|number| inode ^ number << VERSION_SHIFT);
        let is_free = |label: &u64| *label != 0 && notes().all(|note| note.inode != *label);
        let label = if has_own_id { 0 } else { labels.find(is_free).unwrap_or(inode) };
        let note = FileNote { path: path.into(), inode: label, build_id: build_id.to_vec(), seen };
        versions.reserve_exact(1);
        versions.push(Version { inode, note });
        (&versions[versions.len() - 1].note, true)
    }

    /// A file that is mapped again then gets a new note, and a label that no other has had.
    pub fn forget_if_many(&mut self) {
        let counts = || self.by_path.values().map(Vec::len);
        if counts().sum::<usize>() > MOST_VERSIONS {
            self.first_number += 2 * counts().max().unwrap_or(0) as u64;
            self.by_path.clear();
        }
    }

    /// Whether `path` has ever been seen to hold anything else.
    pub fn has_held_other_than(&self, path: &Path, fingerprint: Fingerprint) -> bool {
        self.by_path.get(path).is_some_and(|versions| {
            versions.iter().any(|version| version.note.seen != Seen::Read(fingerprint))
        })
    }
}
