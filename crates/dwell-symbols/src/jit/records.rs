//! The records of a jitdump, one after another.

use std::io::{self, Read};
use std::sync::Arc;

use dwell_format::text::{printable, until_nul};
use gimli::{EndianSlice, Reader, RunTimeEndian};
use object::elf::Machine;

use crate::SourceLine;

const HEADER_SIZE: u64 = 40;
const RECORD_HEADER_SIZE: u64 = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const UNWINDING_INFO: u32 = 4;
const FLAG_ARCH_TIMESTAMP: u64 = 1;
/// A record's name is within this many bytes. The machine code after it is skipped.
const LONGEST_PREFIX: u64 = 16 << 10;
/// Of one function's lines or unwind table. What lies beyond is skipped.
const LONGEST_TABLE: u64 = 16 << 20;
/// V8 fills the header's padding with this, and moves the address of each line by the size of the
/// ELF header that perf would put before the code.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_SHIFT: u64 = 0x40;

pub struct Header {
    endian: RunTimeEndian,
    line_shift: u64,
    pub size: u64,
    pub machine: Machine,
    /// Times are the CPU's counter instead of `CLOCK_MONOTONIC`.
    pub counts_cycles: bool,
}

/// Tables come before the code that they describe.
pub enum Record {
    Load {
        start: u64,
        size: u64,
        index: u64,
        name: Arc<[u8]>,
        /// How far into the record its machine code lies, if all of it is there.
        code_at: Option<u64>,
    },
    Move {
        start: u64,
        size: u64,
        index: u64,
    },
    /// Read with [`Header::lines`].
    Lines(Vec<u8>),
    /// An `.eh_frame`.
    Unwinding(Arc<[u8]>),
    Other,
}

pub struct Timed {
    pub record: Record,
    pub time: u64,
    /// In the file.
    pub size: u64,
}

impl Header {
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let foreign = || io::Error::new(io::ErrorKind::InvalidData, "not a jitdump file");
        let mut header = [0; HEADER_SIZE as usize];
        input.read_exact(&mut header).map_err(|_| foreign())?;
        let endian = match &header[..4] {
            b"DTiJ" => RunTimeEndian::Little,
            b"JiTD" => RunTimeEndian::Big,
            _ => return Err(foreign()),
        };
        let at = |offset: usize| EndianSlice::new(&header[offset..], endian);
        let [size, machine, padding] = [8, 12, 16].map(|it| at(it).read_u32().unwrap_or(0));
        skip(input, u64::from(size).checked_sub(HEADER_SIZE).ok_or_else(foreign)?)?;
        Ok(Self {
            endian,
            line_shift: if padding == V8_PADDING { V8_LINE_SHIFT } else { 0 },
            size: size.into(),
            machine: Machine(machine as u16),
            counts_cycles: at(32).read_u64().is_ok_and(|flags| flags & FLAG_ARCH_TIMESTAMP != 0),
        })
    }

    /// `Some(None)` after the last record, and `None` for one that is cut or malformed.
    pub fn next_record(&self, input: &mut impl Read) -> Option<Option<Timed>> {
        let mut body = Vec::new();
        if input.take(RECORD_HEADER_SIZE).read_to_end(&mut body).ok()? == 0 {
            return Some(None);
        }
        let mut header = EndianSlice::new(&body, self.endian);
        let (kind, size, time) =
            (header.read_u32().ok()?, u64::from(header.read_u32().ok()?), header.read_u64().ok()?);
        // Runtimes that write through a mapping leave zeros after their last record.
        if (kind, size, time) == (0, 0, 0) {
            return Some(None);
        }
        let is_table = matches!(kind, DEBUG_INFO | UNWINDING_INFO);
        let length = size.checked_sub(RECORD_HEADER_SIZE)?;
        let kept = length.min(if is_table { LONGEST_TABLE } else { LONGEST_PREFIX });
        body.clear();
        body.reserve(kept.min(LONGEST_PREFIX) as usize);
        input.take(kept).read_to_end(&mut body).ok().filter(|&read| read as u64 == kept)?;
        skip(input, length - kept).ok()?;

        let word = |index: usize| self.word(&body, index);
        // Loads and moves start with the process, the thread and an address that repeats the code's.
        let record = match kind {
            CODE_LOAD => {
                let name: Arc<[u8]> = until_nul(body.get(40..)?).into();
                let code_at = RECORD_HEADER_SIZE + 40 + name.len() as u64 + 1;
                let code_at = (code_at.saturating_add(word(3)?) <= size).then_some(code_at);
                Record::Load { start: word(2)?, size: word(3)?, index: word(4)?, name, code_at }
            }
            CODE_MOVE => Record::Move { start: word(3)?, size: word(4)?, index: word(5)? },
            DEBUG_INFO => Record::Lines(body),
            UNWINDING_INFO => self.eh_frame(&body).map_or(Record::Other, Record::Unwinding),
            _ => Record::Other,
        };
        Some(Some(Timed { record, time, size }))
    }

    fn word(&self, bytes: &[u8], index: usize) -> Option<u64> {
        EndianSlice::new(bytes.get(index * 8..)?, self.endian).read_u64().ok()
    }

    /// The specification puts `.eh_frame_hdr` first and runtimes put it last. Its first byte is 1,
    /// which that of a length never is.
    fn eh_frame(&self, body: &[u8]) -> Option<Arc<[u8]>> {
        let [size, header_size] = [0, 1].map(|index| self.word(body, index)?.try_into().ok());
        let (both, header_size): (_, usize) = (body.get(24..)?.get(..size?)?, header_size?);
        let table = match both.first()? {
            1 => both.get(header_size..)?,
            _ => &both[..both.len().checked_sub(header_size)?],
        };
        (!table.is_empty()).then(|| table.into())
    }

    /// The address of the code that a [`Record::Lines`] is about, and its lines by their distance
    /// from that. `name_file` shares the files' names. `None` if it is malformed, as V8's are when it
    /// writes a name from freed memory.
    pub fn lines(
        &self,
        body: &[u8],
        mut name_file: impl FnMut(&str) -> Arc<str>,
    ) -> Option<(u64, Vec<(u32, SourceLine)>)> {
        const SAME_FILE: &[u8] = b"\xff";
        let mut fields = EndianSlice::new(body, self.endian);
        let (start, count) = (fields.read_u64().ok()?, fields.read_u64().ok()?);
        let mut last: (&[u8], Arc<str>) = (b"", name_file(""));
        let entries = (0..count).map(|_| {
            let (address, line) = (fields.read_u64().ok()?, fields.read_u32().ok()?);
            let _column = fields.read_u32().ok()?;
            let file = fields.read_null_terminated_slice().ok()?.slice();
            if file != SAME_FILE && file != last.0 {
                last = (file, name_file(&printable(str::from_utf8(file).ok()?.as_bytes())));
            }
            let distance = address.wrapping_sub(self.line_shift).wrapping_sub(start);
            Some(distance.try_into().ok().map(|it| (it, SourceLine { file: last.1.clone(), line })))
        });
        let entries: Option<Vec<_>> = entries.collect();
        // Only padding may be left.
        let entries = entries.filter(|_| fields.iter().all(|&byte| byte == 0))?;
        let mut lines: Vec<(u32, SourceLine)> = entries.into_iter().flatten().collect();
        lines.sort_by_key(|&(distance, _)| distance);
        lines.dedup_by(|later, earlier| later.1 == earlier.1);
        Some((start, lines))
    }
}

fn skip(input: &mut impl Read, length: u64) -> io::Result<()> {
    let skipped = io::copy(&mut input.take(length), &mut io::sink())?;
    if skipped == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
