//! Recognises text that a process has replaced by a copy, as programs do to get huge pages.
//!
//! No record tells of an unmapping, so memory that appears over a library may as well be a JIT's,
//! after a `dlclose`. The bytes decide.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use dwell_format::record::{Body, FileId, Mmap, OwnedFileId, misc};
use dwell_kernel::target::procfs;
use dwell_symbols::code_beside;
use dwell_tasks::{Mapping, is_jit_code};
use hashbrown::HashMap;

use super::roots::{Roots, has_inode_of, inode_of};

const PIECES: u64 = 16;
const PIECE: usize = 4096;
/// Breakpoints and relocations change a few words of a copy: at most one in so many.
const WORDS_PER_CHANGE: usize = 10;

/// A binary's code in a process.
#[derive(Clone)]
pub struct Text {
    addresses: Range<u64>,
    /// An address less this is its offset in the file.
    bias: u64,
    /// A map of the file, as the kernel reported it.
    pub source: Mapping,
    /// What records say of the file, once it has been identified.
    pub label: Option<OwnedFileId>,
    /// A process never unmaps its own program.
    is_program: bool,
}

#[derive(Default)]
pub struct Texts {
    by_process: HashMap<i32, Arc<Vec<Arc<Text>>>>,
    /// The maps of the process that is being listed, where they were needed.
    listed: Option<(i32, Vec<procfs::Mapping>)>,
}

/// libhugetlbfs copies to a file, which it has removed.
fn may_be_copy(map: &Mmap) -> bool {
    is_jit_code(map) || map.path.ends_with(b" (deleted)")
}

fn addresses_of(map: &Mmap) -> Range<u64> {
    map.start..map.start.saturating_add(map.length)
}

impl Text {
    fn overlap(&self, addresses: &Range<u64>) -> Range<u64> {
        self.addresses.start.max(addresses.start)..self.addresses.end.min(addresses.end)
    }

    /// The part of `copy` that holds this text, as a map of the file.
    pub fn in_place_of(&self, copy: &Mmap, file: OwnedFileId) -> Mapping {
        let Range { start, end } = self.overlap(&addresses_of(copy));
        let (length, pgoff) = (end - start, start.wrapping_sub(self.bias));
        let Mmap { pid, tid, prot, .. } = *copy;
        let place = Mmap { pid, tid, prot, start, length, pgoff, ..self.source.place };
        Mapping { place, file, path: self.source.path.clone() }
    }

    /// Whether `copy` holds the file's bytes. `None` if either cannot be read, or the copy is still empty.
    fn is_copied_to(&self, copy: &Mmap, roots: &mut Roots) -> Option<bool> {
        let memory = File::open(format!("/proc/{}/mem", copy.tid))
            .or_else(|_| File::open(format!("/proc/{}/mem", copy.pid)))
            .ok()?;
        let file = open(&Mmap { pid: copy.pid, tid: copy.tid, ..self.source.as_mmap() }, roots)?;
        let addresses = self.overlap(&addresses_of(copy));
        let step = ((addresses.end - addresses.start) / PIECES).next_multiple_of(PIECE as u64);
        let (mut compared, mut changed) = (0, 0);
        for address in addresses.step_by(PIECE.max(step as usize)) {
            let (mut ours, mut theirs) = ([0; PIECE], [0; PIECE]);
            memory.read_exact_at(&mut theirs, address).ok()?;
            file.read_at(&mut ours, address.wrapping_sub(self.bias)).ok()?;
            let words = theirs.as_chunks::<8>().0.iter().zip(ours.as_chunks().0);
            for (theirs, ours) in words.filter(|(theirs, _)| **theirs != [0; 8]) {
                compared += 1;
                changed += usize::from(theirs != ours);
            }
        }
        (compared > 0).then_some(changed * WORDS_PER_CHANGE <= compared)
    }
}

fn open(map: &Mmap, roots: &mut Roots) -> Option<File> {
    Some(roots.open_mapped(map, |file, _| has_inode_of(map, file)).ok()?.0)
}

impl Texts {
    pub fn task_changed(&mut self, body: &Body) {
        match *body {
            Body::Fork(task) if task.pid == task.tid => {
                let inherits = task.misc & misc::FORK_EXEC == 0;
                let texts = self.by_process.get(&task.parent_pid).filter(|_| inherits).cloned();
                self.by_process.insert(task.pid, texts.unwrap_or_default());
                self.listed = None;
            }
            Body::Comm(comm) if comm.is_exec => drop(self.by_process.remove(&comm.pid)),
            Body::Exit(task) if task.pid == task.tid => drop(self.by_process.remove(&task.pid)),
            _ => {}
        }
    }

    /// Takes each map of code that is no copy, with what its record will say of the file.
    pub fn mapped(&mut self, map: &Mmap, label: &OwnedFileId) {
        let is_file = map.path.starts_with(b"/") && !is_jit_code(map);
        if map.pid > 0 && (is_file || matches!(label, OwnedFileId::BuildId(_))) {
            let (addresses, bias) = (addresses_of(map), map.start.wrapping_sub(map.pgoff));
            let (source, label) = (Mapping::from(*map), Some(label.clone()));
            let is_program = self.is_program(map);
            self.add(map.pid, Text { addresses, bias, source, label, is_program });
        }
    }

    /// An exec maps the program first, and /proc lists it first.
    fn is_program(&self, map: &Mmap) -> bool {
        let first = self.by_process.get(&map.pid).and_then(|texts| texts.first());
        first.is_none_or(|first| first.is_program && first.source.path == map.path)
    }

    pub fn add(&mut self, pid: i32, text: Text) {
        let texts = self.by_process.entry(pid).or_default();
        // A change of protection reports a part anew.
        let has_it = |old: &Arc<Text>| {
            (old.bias, &old.label) == (text.bias, &text.label)
                && old.overlap(&text.addresses) == text.addresses
        };
        if !texts.iter().any(has_it) {
            let texts = Arc::make_mut(texts);
            texts.retain(|old| old.overlap(&text.addresses).is_empty());
            texts.push(text.into());
        }
    }

    /// The text of which `map` is a copy. `is_listed` says that it was there before the recording.
    pub fn original_of(&mut self, map: &Mmap, is_listed: bool, roots: &mut Roots) -> Option<Text> {
        if !may_be_copy(map) {
            return None;
        }
        let addresses = addresses_of(map);
        let is_under = |text: &Text| {
            !text.overlap(&addresses).is_empty()
                && inode_of(&text.source.as_mmap()) != inode_of(map)
        };
        if is_listed {
            let mut texts = self.texts_beside(map, roots)?;
            texts.retain(is_under);
            let is_sure = matches!(&texts[..], [only] if only.is_program);
            return texts.into_iter().find(|text| text.is_copied_to(map, roots).unwrap_or(is_sure));
        }
        let texts = self.by_process.get_mut(&map.pid)?;
        let index = texts.iter().position(|text| is_under(text))?;
        let text = &texts[index];
        match (text.is_copied_to(map, roots), text.is_program) {
            (Some(true), _) | (None, true) => return Some(Text::clone(text)),
            // It was unloaded, and a JIT will map its place over and over.
            (Some(false), false) => drop(Arc::make_mut(texts).remove(index)),
            _ => {}
        }
        None
    }

    /// Where the next file's code would be. Data follows code, so that is the file of a copy.
    fn texts_beside(&mut self, map: &Mmap, roots: &mut Roots) -> Option<Vec<Text>> {
        if self.listed.as_ref().is_none_or(|(pid, _)| *pid != map.pid) {
            self.listed = Some((map.pid, procfs::maps(map.tid as u32).unwrap_or_default()));
        }
        let maps = &self.listed.as_ref()?.1;
        let later = &maps[maps.partition_point(|other| other.start <= map.start)..];
        let is_copy = |other: &procfs::Mapping| other.is_executable() && other.offset == 0;
        let next = later.iter().find(|other| other.inode != 0 && !is_copy(other))?;
        if next.offset == 0 || next.inode == inode_of(map) {
            return None;
        }
        let (major, minor) = next.device;
        let source = Mmap {
            start: next.start,
            length: next.end - next.start,
            pgoff: next.offset,
            file: FileId::Inode { major, minor, inode: next.inode, generation: 0 },
            path: &next.path,
            ..*map
        };
        let is_program = self.is_program(&source);
        let places = code_beside(open(&source, roots)?, next.start, next.offset);
        let text = |(addresses, bias)| Text {
            addresses,
            bias,
            source: source.into(),
            label: None,
            is_program,
        };
        Some(places.into_iter().map(text).collect())
    }
}
