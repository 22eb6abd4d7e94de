//! The unwind records of a jitdump that is still being written, for the recorder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gimli::{CallFrameInstruction, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use super::dump::Unwinding;
use super::records::{Header, Record};

/// A runtime that has logged this many functions and no unwind record writes none.
const PATIENCE: usize = 1000;
/// Past this many functions, those at the lowest addresses are left to their frame pointers.
const MOST_FUNCTIONS: usize = 1 << 18;
/// CPython's trampolines have names like this, and are crossed without their records.
const PYTHON_PREFIX: &[u8] = b"py::";

pub struct Follower {
    file: File,
    header: Option<Header>,
    /// Of the next record.
    position: u64,
    loads: usize,
    next_table: Option<Arc<[u8]>>,
    /// The newest code, by start, where it has a table.
    functions: BTreeMap<u64, Unwinding>,
    needs_records: bool,
}

impl Follower {
    pub fn new(file: File) -> Self {
        let (header, position, loads, next_table, functions, needs_records) = Default::default();
        Self { file, header, position, loads, next_table, functions, needs_records }
    }

    pub fn unwinding(&mut self, address: u64) -> Option<Unwinding> {
        self.catch_up();
        let (_, found) = self.functions.range(..=address).next_back()?;
        found.code.contains(&address).then(|| found.clone())
    }

    /// Whether some of its code may be crossed only by a record.
    pub fn needs_records(&mut self) -> bool {
        self.catch_up();
        self.needs_records
    }

    /// Stops at a record that is not whole yet, and comes back to it.
    fn catch_up(&mut self) -> Option<()> {
        let is_hopeless = |it: &Self| it.loads >= PATIENCE && it.functions.is_empty();
        if is_hopeless(self) {
            return None;
        }
        let mut input = BufReader::new(ReadAt(&self.file, self.position));
        if self.header.is_none() {
            self.position = self.header.insert(Header::read(&mut input).ok()?).size;
        }
        while !is_hopeless(self) {
            let next = self.header.as_ref()?.next_record(&mut input)??;
            self.position += next.size;
            let (start, size) = match next.record {
                Record::Unwinding(table) => {
                    self.next_table = Some(table);
                    continue;
                }
                Record::Load { start, size, name, .. } => {
                    self.loads += 1;
                    self.needs_records = self.needs_records
                        || !name.starts_with(PYTHON_PREFIX)
                            && self.next_table.as_deref().is_some_and(lacks_frame_pointer);
                    (start, size)
                }
                Record::Move { start, size, .. } => (start, size),
                Record::Lines(_) | Record::Other => continue,
            };
            let code = start..start.saturating_add(size);
            while let Some((&old, function)) = self.functions.range(..code.end).next_back()
                && function.code.end > start
            {
                self.functions.remove(&old);
            }
            if self.functions.len() == MOST_FUNCTIONS {
                self.functions.pop_first();
            }
            let function = self.next_table.take().map(|table| Unwinding { code, table });
            self.functions.extend(function.map(|function| (start, function)));
        }
        None
    }
}

/// Whether a table describes a frame that grows, but never one that is found by the frame pointer.
fn lacks_frame_pointer(table: &[u8]) -> bool {
    let (section, bases) = (EhFrame::new(table, LittleEndian), gimli::BaseAddresses::default());
    let bases = bases.set_eh_frame(0);
    let (mut entries, mut grows) = (section.entries(&bases), false);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(entry) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let mut instructions = entry.instructions(&section, &bases);
        while let Ok(Some(instruction)) = instructions.next() {
            match instruction {
                CallFrameInstruction::DefCfa { register, .. }
                | CallFrameInstruction::DefCfaRegister { register }
                    if [gimli::X86_64::RBP, gimli::AArch64::X29].contains(&register) =>
                {
                    return false;
                }
                CallFrameInstruction::DefCfa { offset, .. }
                | CallFrameInstruction::DefCfaOffset { offset } => grows |= offset > 8,
                _ => {}
            }
        }
    }
    grows
}

/// Leaves alone the file's own position, which its other readers share.
struct ReadAt<'a>(&'a File, u64);

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&length| self.1 += length as u64)
    }
}
