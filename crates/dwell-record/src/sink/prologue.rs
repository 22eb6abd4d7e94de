//! What a file must begin with to stand alone: all that earlier events said and that still holds.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use dwell_format::notes::{Note, kind};
use dwell_format::record::{FileId, OwnedFileId, records};
use dwell_format::wakes::Target;
use dwell_kernel::tracer::CommandLine;
use dwell_symbols::{FileNote, JitNote, Library, Options};
use dwell_tasks::{Change, Tasks};
use hashbrown::HashSet;

use crate::stream::{Event, Kind, Loss, Reporter};

/// So many facts of processes and files that are gone may pile up before they are looked for.
const SLACK: usize = 256;

/// What leads from a map to its note: the path, and an inode or else a build id.
type Label = (Vec<u8>, u64, Vec<u8>);

pub struct Prologue {
    tasks: Tasks,
    files: BTreeMap<Label, FileNote>,
    /// These two by process.
    jits: BTreeMap<i32, Vec<JitNote>>,
    command_lines: BTreeMap<i32, CommandLine>,
    targets: Vec<Target>,
    losses: Vec<Loss>,
    /// The number of facts at which it is next swept.
    crowded_at: usize,
}

impl Prologue {
    pub fn new(events: &[Event]) -> Self {
        let mut prologue = Self {
            tasks: Tasks::live(Arc::new(Library::new(Options::default()))),
            files: BTreeMap::new(),
            jits: BTreeMap::new(),
            command_lines: BTreeMap::new(),
            targets: Vec::new(),
            losses: Vec::new(),
            crowded_at: SLACK,
        };
        events.iter().for_each(|event| prologue.observe(event));
        prologue
    }

    pub fn observe(&mut self, event: &Event) {
        match &event.kind {
            Kind::Task(task) => {
                if let Change::Fork(task) = &task.1
                    && task.pid == task.tid
                    && task.time != 0
                {
                    self.command_lines.remove(&task.pid);
                }
                self.tasks.apply(&task.1.as_body());
            }
            Kind::Notes(notes) => records(notes)
                .filter_map(|record| Note::parse(record).ok()?)
                .for_each(|note| self.observe_note(note)),
            Kind::CommandLine(line) => {
                self.command_lines.insert(line.pid as i32, (**line).clone());
            }
            Kind::Target(target) => self.targets.push(*target),
            Kind::Loss(loss) if loss.outlasts_its_file() => {
                self.losses.retain(|old| !loss.replaces(old));
                self.losses.push((**loss).clone());
            }
            _ => {}
        }
    }

    fn observe_note(&mut self, note: Note<'_>) {
        if note.kind == kind::FILE
            && let Some(note) = FileNote::parse(note.payload)
        {
            let build_id = if note.inode == 0 { note.build_id.clone() } else { Vec::new() };
            self.files
                .insert((note.path.as_os_str().as_bytes().into(), note.inode, build_id), note);
        } else if note.kind == kind::JIT
            && let Some(note) = JitNote::parse(note.payload)
        {
            let notes = self.jits.entry(note.pid).or_default();
            notes.retain(|old| old.began == note.began && *old != note);
            notes.push(note);
        }
    }

    /// Keeps its memory in proportion to what lives. Call it at checkpoints, since anywhere else a
    /// note may still wait for its map.
    pub fn tidy(&mut self) {
        self.tasks.release_unmapped();
        if self.facts() >= self.crowded_at {
            let living = Living::of(&self.tasks.describe());
            self.files.retain(|label, _| living.labels.contains(label));
            self.jits.retain(|pid, _| living.pids.contains(pid));
            self.command_lines.retain(|pid, _| living.pids.contains(pid));
            self.targets.retain(|target| living.pids.contains(&target.pid));
            self.crowded_at = 2 * self.facts() + SLACK;
        }
    }

    fn facts(&self) -> usize {
        self.files.len() + self.jits.len() + self.command_lines.len()
    }

    /// The first events of a file that begins at `begin`.
    pub fn events(&self, begin: u64) -> Vec<Event> {
        let changes = self.tasks.describe();
        let Living { pids, labels } = Living::of(&changes);
        let mut notes = Vec::new();
        let files = self.files.iter().filter(|(label, _)| labels.contains(*label));
        files.for_each(|(_, note)| note.encode(&mut notes));
        let jits = self.jits.values().flatten().filter(|note| pids.contains(&note.pid));
        jits.for_each(|note| note.encode(&mut notes));

        let mut kinds = vec![Kind::Notes(notes)];
        kinds.extend(self.losses.iter().map(|loss| Kind::Loss(loss.clone().into())));
        // To a file that lacks its start, a command is like a process that was attached to.
        kinds.extend(self.targets.iter().filter(|it| pids.contains(&it.pid)).map(|target| {
            let is_command = target.is_command && begin <= target.time;
            Kind::Target(Target { time: target.time.max(begin), is_command, ..*target })
        }));
        let lines = self.command_lines.iter().filter(|(pid, _)| pids.contains(*pid));
        kinds.extend(lines.map(|(_, line)| {
            Kind::CommandLine(CommandLine { time: begin, ..line.clone() }.into())
        }));
        kinds.extend(changes.into_iter().map(|it| Kind::Task((Reporter::default(), it).into())));
        kinds.into_iter().map(|kind| kind.at(0)).collect()
    }
}

#[derive(Default)]
struct Living {
    pids: HashSet<i32>,
    labels: HashSet<Label>,
}

impl Living {
    fn of(changes: &[Change]) -> Self {
        let mut living = Self::default();
        for change in changes {
            let pid = match change {
                Change::Fork(task) => task.pid,
                Change::Name { pid, .. } => *pid,
                Change::Map(map) => {
                    let (inode, build_id) = match &map.file {
                        OwnedFileId::BuildId(id) => (0, id.clone()),
                        OwnedFileId::Other(FileId::Inode { inode, .. }) => (*inode, Vec::new()),
                        OwnedFileId::Other(_) => continue,
                    };
                    living.labels.insert((map.path.clone(), inode, build_id));
                    map.place.pid
                }
                _ => continue,
            };
            living.pids.insert(pid);
        }
        living
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::{exec, exit, map, note_of};

    #[test]
    fn what_is_gone_is_neither_restated_nor_kept() {
        let mut prologue = Prologue::new(&[]);
        for path in (0..10 * SLACK).map(|number| format!("/{number}")) {
            for event in [exit(1), exec(2, "next"), note_of(&path), map(3, 0x1000, &path)] {
                prologue.observe(&event);
            }
            prologue.tidy();
            assert!(prologue.facts() <= SLACK + 2);
        }
        let restated = Prologue::new(&prologue.events(5));
        let paths = Vec::from_iter(restated.files.values().map(|note| note.path.to_str().unwrap()));
        assert_eq!(paths, ["/2559"]);
    }
}
