//! Makes names last: opens each binary when it is mapped, notes which bytes it holds, and has it kept.

mod files;
mod jit;
mod keeper;
mod labels;
mod moved;
mod roots;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use dwell_format::record::{Body, FileId, Mmap, OwnedFileId, misc};
use dwell_symbols::{
    DESCRIPTOR_REMEDY, FileNote, Fingerprint, Holder, Library, MappedFile, Miss, Seen,
    vdso_build_id,
};
use dwell_tasks::{Mapping, is_jit_code, is_jitdump};
use hashbrown::HashSet;

use self::files::{Files, Found};
use self::jit::Jits;
pub use self::keeper::{Keeper, Kept};
use self::labels::Labels;
use self::moved::Texts;
use self::roots::{Roots, has_inode_of, inode_of, path_of};

/// What the records call the kernel's own image.
pub const KERNEL_NAME: &str = "[kernel.kallsyms]";
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The cache may evict a binary, so one that is mapped again after this long is offered again.
const KEEPING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Binaries {
    /// Whole records, made by `dwell_format::notes`.
    notes: Vec<u8>,
    /// The unwinder's, which is handed each file.
    library: Option<Arc<Library>>,
    keeper: Option<Arc<Keeper>>,
    files: Files,
    labels: Labels,
    holder: Holder,
    roots: Roots,
    jits: Jits,
    texts: Texts,
    /// When the record in hand was written, if we were told.
    time: Option<SystemTime>,
    last_upkeep: Instant,
    vdso: Option<Vec<u8>>,
    /// The recording has many files, and no end in sight. Each map then comes with its note, for
    /// whichever file it lands in, and nothing is remembered for ever.
    pub is_continuous: bool,
    kept: HashSet<Fingerprint>,
    kept_since: Instant,
    /// The processes that have exec'd and mapped no file since. Their next is the program.
    starting: HashSet<i32>,
    /// For each cause, the first file that could not be read, and how many more.
    missed: BTreeMap<Miss, (PathBuf, u64)>,
}

impl Binaries {
    pub fn new(library: Option<Arc<Library>>, keeper: Option<Keeper>) -> Self {
        let keeper = keeper.map(Arc::new);
        Self {
            notes: Vec::new(),
            files: Files::default(),
            labels: Labels::default(),
            holder: Holder::default(),
            roots: Roots::new(),
            jits: Jits::new(keeper.clone(), library.clone()),
            library,
            texts: Texts::default(),
            keeper,
            time: None,
            last_upkeep: Instant::now(),
            vdso: vdso_build_id(),
            is_continuous: false,
            kept: HashSet::new(),
            kept_since: Instant::now(),
            starting: HashSet::new(),
            missed: BTreeMap::new(),
        }
    }

    /// Says when the record that comes next was written.
    pub fn advance_to(&mut self, time: SystemTime) {
        self.time = Some(time);
    }

    fn time(&self) -> SystemTime {
        self.time.unwrap_or_else(SystemTime::now)
    }

    /// The maps to record for a new mapping of code. A copy of a binary's text becomes a map of
    /// that binary, so that every reader has its names.
    pub fn maps_for(&mut self, mut map: Mapping, before_start: bool) -> Vec<Mapping> {
        let mmap = map.as_mmap();
        let original = self.texts.original_of(&mmap, before_start, &mut self.roots);
        let restored = original.map(|mut text| {
            let identify = || self.identify(&text.source.as_mmap(), before_start);
            let label = text.label.get_or_insert_with(identify).clone();
            let restored = text.in_place_of(&mmap, label);
            self.texts.add(mmap.pid, text);
            restored
        });
        if restored.as_ref().is_some_and(|restored| restored.place.length == mmap.length) {
            return Vec::from_iter(restored);
        }
        let label = self.identify(&mmap, before_start);
        if restored.is_none() {
            self.texts.mapped(&mmap, &label);
        }
        map.file = label;
        [map].into_iter().chain(restored).collect()
    }

    /// What the record of a new mapping of code should say of its file.
    pub fn identify(&mut self, map: &Mmap, before_start: bool) -> OwnedFileId {
        // What /proc listed was mapped a moment ago, whenever that began.
        let time = if before_start { SystemTime::now() } else { self.time() };
        let is_kernel = map.misc & misc::CPUMODE == misc::KERNEL;
        let file = match map.path {
            _ if is_kernel => None,
            // A 32-bit process has another vDSO than ours.
            b"[vdso]" => {
                self.vdso.clone().filter(|_| map.start > u32::MAX.into()).map(OwnedFileId::BuildId)
            }
            _ => self.identify_code(map, time).map(|note| label(map, note)),
        };
        file.unwrap_or_else(|| map.file.into())
    }

    /// Appends the notes that the recording should hold before its next record.
    pub fn take_notes(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.notes);
        out.append(&mut self.jits.notes);
    }

    /// Does the work that is due by the clock. Call it after each pass over the rings.
    pub fn tick(&mut self) {
        if self.last_upkeep.elapsed() >= UPKEEP_INTERVAL {
            self.jits.refresh();
            self.files.forget_unused();
            self.last_upkeep = Instant::now();
        }
        if self.is_continuous && self.kept_since.elapsed() >= KEEPING_INTERVAL {
            self.labels.forget_if_many();
            self.kept.clear();
            self.kept_since = Instant::now();
        }
    }

    /// Has the names so far kept, for a file that is finished while the recording goes on.
    pub fn keep_now(&mut self) -> Kept {
        let Some(keeper) = self.keeper.as_ref().filter(|_| self.is_continuous) else {
            return Kept::default();
        };
        self.jits.keep_now();
        keeper.mark()
    }

    /// Takes forks, execs and exits, in time order with the mappings.
    pub fn task_changed(&mut self, body: &Body) {
        self.texts.task_changed(body);
        match *body {
            Body::Fork(task) if task.pid == task.tid => {
                let (child, parent) = (task.pid as u32, task.parent_pid as u32);
                if task.misc & misc::FORK_EXEC != 0 {
                    return self.roots.observe(child, child);
                }
                self.roots.inherit(child, parent);
                self.jits.forked(child, parent, self.time(), &mut self.roots);
            }
            Body::Comm(comm) if comm.is_exec => {
                self.roots.observe(comm.pid as u32, comm.tid as u32);
                self.jits.began_program(comm.pid as u32, self.time());
                self.starting.insert(comm.pid);
            }
            Body::Exit(task) if task.pid == task.tid => {
                self.jits.exited(task.pid as u32);
                self.roots.forget(task.pid as u32);
                self.starting.remove(&task.pid);
            }
            _ => {}
        }
    }

    /// The note about a map of a process, if that is, or may be, of a binary.
    fn identify_code(&mut self, map: &Mmap, time: SystemTime) -> Option<FileNote> {
        let is_memory = is_jit_code(map);
        let is_file = map.path.starts_with(b"/") && !map.path.starts_with(b"//");
        let is_program = is_file && self.starting.remove(&map.pid);
        let outcome = if is_jitdump(map) {
            self.open_jitdump(map).map(|()| None)
        } else if is_file {
            self.files.identify(map, time, &mut self.roots)
        } else {
            Ok(None)
        };
        // Where a path is known to be rewritten, the write may as well have followed the map.
        let is_suspect = |found: &Found| {
            found.is_close_call
                && self.labels.has_held_other_than(path_of(map), found.binary.fingerprint)
        };
        match outcome {
            Ok(Some(found)) if is_suspect(&found) => {
                Some(self.note_miss(map, time, Miss::Replaced))
            }
            Ok(Some(found)) => Some(self.note_binary(map, time, found)),
            Err(cause) if !is_memory || is_program => Some(self.note_miss(map, time, cause)),
            _ => {
                if is_memory {
                    self.jits.expect_map(map.pid as u32, map.tid as u32, &mut self.roots);
                }
                None
            }
        }
    }

    fn open_jitdump(&mut self, map: &Mmap) -> Result<(), Miss> {
        self.jits.expect_map(map.pid as u32, map.tid as u32, &mut self.roots);
        let (file, ..) = self.roots.open_mapped(map, |file, _| has_inode_of(map, file))?;
        self.jits.found_dump(map.pid as u32, path_of(map), file);
        Ok(())
    }

    /// Also says whether the note is new to the recording.
    fn note(&mut self, map: &Mmap, build_id: &[u8], seen: Seen) -> (FileNote, bool) {
        let (note, is_new) = self.labels.note(path_of(map), inode_of(map), build_id, seen);
        if is_new || self.is_continuous {
            note.encode(&mut self.notes);
        }
        (note.clone(), is_new)
    }

    fn note_miss(&mut self, map: &Mmap, mapped_at: SystemTime, cause: Miss) -> FileNote {
        let (note, is_new) = self.note(map, &[], Seen::Missed { cause, mapped_at });
        if is_new {
            let missed = self.missed.entry(cause).and_modify(|(_, others)| *others += 1);
            missed.or_insert_with(|| (note.path.clone(), 0));
        }
        if let Some(library) = &self.library {
            library.expect_map(&note);
        }
        note
    }

    /// Hands the file to whoever lacks it.
    fn note_binary(&mut self, map: &Mmap, time: SystemTime, found: Found) -> FileNote {
        let fingerprint = found.binary.fingerprint;
        let (note, _) = self.note(map, &found.binary.build_id, Seen::Read(fingerprint));
        let binary = self.library.as_ref().map(|library| library.expect_map(&note));
        let binary = binary.filter(|binary| binary.awaits_file());
        let keeper = self.keeper.clone().filter(|_| !self.kept.contains(&fingerprint));
        if binary.is_none() && keeper.is_none() {
            return note;
        }
        let file = found.file.or_else(|| self.files.reopen(map, time, &mut self.roots));
        let Some(mut file) = file.filter(|file| file.fingerprint == fingerprint) else {
            return note;
        };
        self.hold(map, &mut file, keeper.is_some());
        if let Some(keeper) = keeper {
            self.kept.insert(fingerprint);
            keeper.keep_binary(note.path.clone(), file.clone());
        }
        if let Some(binary) = binary {
            binary.supply_mapped(&file);
        }
        note
    }

    fn hold(&mut self, map: &Mmap, file: &mut MappedFile, is_to_be_kept: bool) {
        let Some(root) = self.roots.of(map.pid as u32) else { return };
        // The container's mounts may be gone by the time the keeper comes to it.
        if is_to_be_kept && self.roots.view(map.pid as u32).is_some() {
            self.holder.hold_debug_files(file, root, path_of(map));
        }
        self.holder.hold(file, root, path_of(map));
    }

    /// Waits until all is in the cache, and gives warnings about what is not.
    pub fn finish(self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.jits.finish());
        warnings.extend(self.library.and_then(|library| library.unwinding_notice()));
        if let Some(cause) = self.keeper.and_then(Arc::into_inner).and_then(Keeper::finish) {
            let shortage = format!(
                "; some were closed early for lack of file descriptors, so {DESCRIPTOR_REMEDY}"
            );
            let shortage = if self.holder.ran_short { shortage.as_str() } else { "" };
            warnings.push(format!("not every binary was kept (-N keeps none): {cause}{shortage}"));
        }
        for (cause, (path, others)) in self.missed {
            let others = if others == 0 { String::new() } else { format!(" and {others} more") };
            let remedy = match cause {
                Miss::NoDescriptors => DESCRIPTOR_REMEDY,
                Miss::Unreadable => "record as root",
                Miss::Replaced | Miss::Gone => {
                    "leave binaries in place for a moment after they have run"
                }
            };
            warnings.push(format!(
                "could not open {}{others} while mapped ({}), so names there may be missing; {remedy}",
                path.display(),
                cause.explanation()
            ));
        }
        warnings
    }
}

/// What a map's record must hold to lead to `note`.
fn label(map: &Mmap, note: FileNote) -> OwnedFileId {
    let (major, minor, generation) = match map.file {
        _ if note.inode == 0 => return OwnedFileId::BuildId(note.build_id),
        FileId::Inode { major, minor, generation, .. } => (major, minor, generation),
        _ => Default::default(),
    };
    OwnedFileId::Other(FileId::Inode { major, minor, inode: note.inode, generation })
}
