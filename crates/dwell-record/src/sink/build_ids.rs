//! The table of build ids at the end of a file.

use std::collections::BTreeSet;

use dwell_format::features::BuildIdEntry;
use dwell_format::record::{OwnedFileId, misc};
use dwell_tasks::Mapping;
use hashbrown::HashSet;

use crate::sources::binaries::KERNEL_NAME;

#[derive(Default)]
pub struct BuildIds {
    table: BTreeSet<BuildIdEntry>,
    /// Paths of which some map carries no build id.
    unidentified: HashSet<Vec<u8>>,
}

impl BuildIds {
    pub fn observe(&mut self, map: &Mapping) {
        if map.place.misc & misc::MMAP_DATA != 0 {
            return;
        }
        let is_kernel = map.place.misc & misc::CPUMODE == misc::KERNEL;
        let is_image = is_kernel && map.path.starts_with(KERNEL_NAME.as_bytes());
        let path = if is_image { KERNEL_NAME.as_bytes() } else { &map.path };
        if let OwnedFileId::BuildId(id) = &map.file {
            self.table.insert(BuildIdEntry { is_kernel, path: path.to_vec(), id: id.clone() });
        } else if !self.unidentified.contains(path) {
            self.unidentified.insert(path.to_vec());
        }
    }

    /// A reader gives a map without an id the one listed for its path, so a path that was shared
    /// with such a map is left out.
    pub fn entries(&self) -> Vec<BuildIdEntry> {
        self.table.iter().filter(|it| !self.unidentified.contains(&it.path)).cloned().collect()
    }
}
