//! What the recorder's notes tell a reader: the gaps, and the waits that never ended.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use dwell_format::index::Index;
use dwell_format::notes::{Cause, Gap, Gaps, Note, OpenWaits, kind};
use dwell_format::record::records;
use dwell_format::text::counted;
use dwell_format::{Block, Event, Reader, Result, TooShort};

/// Each kind of note that this release reads, with its newest version.
const KNOWN: [(u16, u16); 7] = [
    (kind::GAPS, 1),
    (kind::WAIT_OPENED, 1),
    (kind::WAIT_CLOSED, 1),
    (kind::WAITS_STILL_OPEN, 1),
    (kind::FILE, 1),
    (kind::JIT, 1),
    (kind::RUNTIME_FRAME, 1),
];

/// One cause of gaps, over several files.
#[derive(Debug)]
struct Repeated {
    files: u64,
    count: u64,
    worst: (PathBuf, Gap),
}

#[derive(Debug, Default)]
pub(crate) struct Notes {
    gaps: Gaps,
    /// Of several files, those that have ended.
    earlier: BTreeMap<Cause, Repeated>,
    open_waits: OpenWaits,
    never_ended: u64,
    not_understood: u64,
}

impl Notes {
    /// Takes every note, in the order of the file. `false` for one that no one else should read.
    pub fn observe(&mut self, note: Note<'_>) -> Result<bool, TooShort> {
        let is_known =
            KNOWN.iter().any(|&(kind, newest)| note.kind == kind && note.version <= newest);
        self.not_understood += u64::from(!is_known);
        // A later account starts as the first did, and a loss is worth saying even in part.
        if let Some(gaps) = Gaps::parse(note)? {
            self.gaps = gaps;
        }
        if is_known {
            self.open_waits.observe(note)?;
        }
        Ok(is_known)
    }

    /// At the end of the input: the samples of the waits that were never taken back.
    pub fn take_open_waits(&mut self, events: &[Event]) -> Vec<u8> {
        let samples = std::mem::take(&mut self.open_waits).samples(events);
        self.never_ended += records(&samples).count() as u64;
        samples
    }

    /// Each of several files has an account of its own.
    pub fn end_file(&mut self, path: &Path) {
        for gap in std::mem::take(&mut self.gaps).0 {
            let first = || Repeated { files: 0, count: 0, worst: (path.into(), gap.clone()) };
            let all = self.earlier.entry(gap.cause).or_insert_with(first);
            (all.files, all.count) = (all.files + 1, all.count.saturating_add(gap.count));
            if gap.count > all.worst.1.count {
                all.worst = (path.into(), gap);
            }
        }
    }

    /// How many things the recorder's account lays to these causes, if it names any of them.
    pub fn told(&self, causes: &[Cause]) -> Option<u64> {
        let gaps = self.gaps.0.iter().filter(|gap| causes.contains(&gap.cause));
        let earlier = causes.iter().filter_map(|cause| Some(self.earlier.get(cause)?.count));
        gaps.map(|gap| gap.count).chain(earlier).reduce(u64::saturating_add)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.gaps.0.iter().map(|gap| gap.text.clone()).collect();
        for Repeated { files, worst: (path, gap), .. } in self.earlier.values() {
            warnings.push(match files {
                1 => format!("{}: {}", path.display(), gap.text),
                _ => format!("{}, the worst of {files} such files: {}", path.display(), gap.text),
            });
        }
        if self.never_ended > 0 {
            warnings.push(format!(
                "{} still open when the recorder died, and counted only until it last looked",
                counted(self.never_ended, "wait")
                    + if self.never_ended == 1 { " was" } else { " were" }
            ));
        }
        if self.not_understood > 0 {
            warnings.push(format!(
                "{} by a newer dwell cannot be read in full, so losses or names may be missing; \
                 upgrade dwell",
                counted(self.not_understood, "note")
            ));
        }
        warnings
    }
}

/// What the recorder says that it lost, for a command that looks at no sample. Of an indexed
/// recording, only the blocks that can hold notes are read.
pub fn recorded_gaps(path: &Path) -> Result<Vec<String>> {
    let mut reader = Reader::open(path)?;
    let mut notes = Notes::default();
    let mut observe = |block: Block| {
        block.records().try_for_each(|(position, record)| {
            let note = Note::parse(record);
            note.and_then(|note| note.map_or(Ok(true), |note| notes.observe(note)))
                .map(drop)
                .map_err(|cause| block.damaged(position, cause))
        })
    };
    match Index::read(&reader).ok().flatten().filter(Index::is_split) {
        Some(index) => {
            let blocks = index.blocks.iter();
            // A note has no time.
            for block in blocks.filter(|it| !it.samples && it.count > 0 && it.first_time == 0) {
                let stored =
                    reader.storage().read_range(block.offset..block.offset + block.size)?;
                stored.into_iter().try_for_each(&mut observe)?;
            }
        }
        None => {
            while let Some(block) = reader.next_block()? {
                observe(block)?;
            }
        }
    }
    Ok(notes.warnings())
}
