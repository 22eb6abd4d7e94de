//! Names the cgroups that samples carry. The kernel announces only those that the target creates.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use dwell_kernel::system;
use dwell_kernel::target::Cgroup;
use dwell_tasks::Change;
use hashbrown::HashSet;

const SLACK: usize = 1024;

pub struct CgroupNames {
    mount: Option<PathBuf>,
    known: HashSet<u64>,
    /// With so many known, those that were removed are looked for.
    crowded_at: usize,
}

impl CgroupNames {
    pub fn new() -> Self {
        Self { mount: system::cgroup2_mount(), known: HashSet::new(), crowded_at: SLACK }
    }

    pub fn announced(&mut self, id: u64) {
        self.known.insert(id);
    }

    /// Appends what it takes to name `id`, if that can be found.
    pub fn ensure(&mut self, id: u64, out: &mut Vec<Change>) {
        if !self.known.contains(&id) {
            self.name_all(out);
            self.known.insert(id);
        }
    }

    /// The kernel tells of no removal. An empty path stands for one, and goes into no file.
    pub fn forget_removed(&mut self, out: &mut Vec<Change>) {
        if let Some(mount) = self.mount.as_ref().filter(|_| self.known.len() >= self.crowded_at) {
            let living: HashSet<_> = Cgroup::list(mount).into_iter().map(|(id, _)| id).collect();
            let removed = self.known.extract_if(|id| !living.contains(id));
            out.extend(removed.map(|id| Change::Cgroup { id, path: Vec::new() }));
            self.crowded_at = 2 * self.known.len() + SLACK;
        }
    }

    /// Appends a change for each cgroup that has had none.
    pub fn name_all(&mut self, out: &mut Vec<Change>) {
        for (id, path) in self.mount.iter().flat_map(|mount| Cgroup::list(mount)) {
            if self.known.insert(id) {
                out.push(Change::Cgroup { id, path: path.as_os_str().as_bytes().to_vec() });
            }
        }
    }
}
