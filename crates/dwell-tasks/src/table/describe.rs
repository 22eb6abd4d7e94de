//! Writes the state of a recording's table out again, so that a new file can start from it.

use std::collections::BTreeMap;

use dwell_format::record::{Body, Mmap, Task, misc};

use super::Tasks;
use crate::{Change, Mapping};

/// What the records said, where the table keeps only its meaning. A process's maps have theirs
/// with them.
#[derive(Default)]
pub(super) struct Origins {
    /// The kernel's code by address, and cgroups by id.
    kernel: BTreeMap<u64, Change>,
    cgroups: BTreeMap<u64, Change>,
    /// Of the live threads, by process and thread.
    threads: BTreeMap<(i32, i32), Birth>,
}

#[derive(Clone, Default)]
struct Birth {
    parent: Option<i32>,
    name: Option<Vec<u8>>,
}

impl Origins {
    pub fn apply(&mut self, body: &Body<'_>) {
        let change = || Change::of(*body);
        match *body {
            Body::Mmap(map) if map.misc & misc::CPUMODE == misc::KERNEL => {
                self.kernel.extend(change().map(|change| (map.start, change)));
            }
            Body::Ksymbol(code) if code.is_removed => drop(self.kernel.remove(&code.start)),
            Body::Ksymbol(code) => self.kernel.extend(change().map(|change| (code.start, change))),
            Body::Cgroup { id, path: [] } => drop(self.cgroups.remove(&id)),
            Body::Cgroup { id, .. } => self.cgroups.extend(change().map(|change| (id, change))),
            Body::Fork(task) => {
                let parent = self.threads.get(&(task.parent_pid, task.parent_tid));
                let name = parent.and_then(|parent| parent.name.clone());
                self.threads
                    .insert((task.pid, task.tid), Birth { parent: Some(task.parent_pid), name });
            }
            Body::Comm(comm) => {
                if comm.is_exec {
                    // The thread that called exec has taken its leader's id, and left no record.
                    let threads = self.threads.range((comm.pid, i32::MIN)..=(comm.pid, i32::MAX));
                    for key in threads
                        .map(|(&key, _)| key)
                        .filter(|key| key.1 != comm.tid)
                        .collect::<Vec<_>>()
                    {
                        self.threads.remove(&key);
                    }
                }
                self.threads.entry((comm.pid, comm.tid)).or_default().name =
                    Some(comm.name.to_vec());
            }
            Body::Exit(task) => drop(self.threads.remove(&(task.pid, task.tid))),
            _ => {}
        }
    }
}

impl Tasks {
    /// The changes that bring a new table to the state of this one, if it is [`Tasks::live`].
    pub fn describe(&self) -> Vec<Change> {
        let Some(origins) = &self.origins else { return Vec::new() };
        let mut changes: Vec<_> =
            origins.kernel.values().chain(origins.cgroups.values()).cloned().collect();
        let mut threads: Vec<_> =
            origins.threads.iter().map(|(&(pid, tid), birth)| (pid, tid, birth)).collect();
        // A leader's fork empties its process's maps, so it goes first.
        threads.sort_by_key(|&(pid, tid, _)| (pid, tid != pid));
        for process in threads.chunk_by(|a, b| a.0 == b.0) {
            let (pid, first_tid, _) = process[0];
            for &(_, tid, birth) in process {
                changes.extend(birth.parent.map(|parent| {
                    let (misc, parent_pid, parent_tid) = (misc::FORK_EXEC, parent, parent);
                    Change::Fork(Task { misc, pid, tid, parent_pid, parent_tid, time: 0 })
                }));
                changes.extend(birth.name.clone().map(|name| Change::Name {
                    pid,
                    tid,
                    name,
                    is_exec: false,
                }));
                if tid == first_tid {
                    changes.extend(self.describe_maps(pid, tid));
                }
            }
        }
        changes
    }

    fn describe_maps(&self, pid: i32, tid: i32) -> impl Iterator<Item = Change> {
        self.space(pid).maps().filter_map(move |map| {
            let origin = map.origin.as_deref()?;
            let pgoff = origin.place.pgoff.wrapping_add(map.start - origin.place.start);
            let place = Mmap {
                pid,
                tid,
                start: map.start,
                length: map.end - map.start,
                pgoff,
                ..origin.place
            };
            Some(Change::Map(Mapping { place, ..origin.clone() }))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dwell_format::record::{Comm, FileId};
    use dwell_symbols::{Library, Options};

    use super::*;

    fn table(changes: impl IntoIterator<Item = Change>) -> Tasks {
        let mut tasks = Tasks::live(Arc::new(Library::new(Options::default())));
        changes.into_iter().for_each(|change| tasks.apply(&change.as_body()));
        tasks
    }

    #[test]
    fn a_new_table_comes_to_the_same_state() {
        let map = |pid, start, length, path| {
            let (misc, file) = (misc::USER, FileId::BuildId(b"id"));
            Body::Mmap(Mmap {
                misc,
                pid,
                tid: pid,
                start,
                length,
                pgoff: 0x100,
                file,
                prot: 5,
                flags: 2,
                path,
            })
        };
        let task = |pid, tid, parent| Task {
            pid,
            tid,
            parent_pid: parent,
            parent_tid: parent,
            ..Task::default()
        };
        let history = [
            Body::Comm(Comm { pid: 7, tid: 7, name: b"shell\xff", is_exec: true }),
            map(7, 0x1000, 0x3000, b"/a"),
            Body::Fork(task(9, 9, 7)),
            map(9, 0x2000, 0x1000, b"/b"),
            Body::Fork(task(9, 3, 9)),
            Body::Exit(task(7, 7, 1)),
        ];
        let described = table(history.into_iter().filter_map(Change::of)).describe();
        let maps = described.iter().filter_map(|change| match change.as_body() {
            Body::Mmap(map) => {
                Some((map.pid, map.start, map.length, map.pgoff, map.prot, map.flags, map.path))
            }
            _ => None,
        });
        let expected: [(_, _, _, _, _, _, &[u8]); 3] = [
            (9, 0x1000, 0x1000, 0x100, 5, 2, b"/a"),
            (9, 0x2000, 0x1000, 0x100, 5, 2, b"/b"),
            (9, 0x3000, 0x1000, 0x2100, 5, 2, b"/a"),
        ];
        assert_eq!(maps.collect::<Vec<_>>(), expected);
        let fresh = table(described.clone());
        assert_eq!(
            [9, 3, 7].map(|tid| fresh.comm(tid).to_string()),
            ["shell\\xff", "shell\\xff", ":7"]
        );
        assert_eq!(fresh.describe(), described);
    }

    #[test]
    fn a_thread_that_execs_leaves_nothing_under_its_old_id() {
        let task = |tid| Task { pid: 7, tid, parent_pid: 7, parent_tid: 7, ..Task::default() };
        let exec = || Change::Name { pid: 7, tid: 7, name: b"a".into(), is_exec: true };
        let exit = || Change::Exit(task(7));
        let mut tasks = table([exec(), Change::Fork(task(8)), exit(), exec(), exit()]);
        tasks.release_unmapped();
        assert!(tasks.threads.is_empty() && tasks.processes.is_empty());
    }
}
