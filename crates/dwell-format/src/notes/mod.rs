//! Notes: what dwell stores among the records, in a form that other tools pass over.
//!
//! perf stops at a record of a kind that it does not know, and a killed recorder writes no
//! features. So a note is the payload of a `FINISHED_INIT` record, which perf ignores: `DWELLNOT`,
//! a u16 kind, a u16 version, a u32 length and that many bytes. All of a note is little-endian.

mod gaps;
mod open_waits;
mod runtime_frame;

pub use gaps::{Cause, Gap, Gaps};
pub use open_waits::{OpenWait, OpenWaits};
pub use runtime_frame::{Place, RuntimeFrame};

use crate::TooShort;
use crate::cursor::Cursor;
use crate::record::{self, HEADER_SIZE, MAX_SIZE, Record};

const MAGIC: &[u8] = b"DWELLNOT";
pub const MAX_PAYLOAD: usize = MAX_SIZE - HEADER_SIZE - MAGIC.len() - 8;

/// Values of [`Note::kind`].
pub mod kind {
    pub const GAPS: u16 = 1;
    pub const WAIT_OPENED: u16 = 2;
    pub const WAIT_CLOSED: u16 = 3;
    pub const WAITS_STILL_OPEN: u16 = 4;
    /// Which bytes a mapped file held.
    pub const FILE: u16 = 5;
    /// Where a process's JIT code is named.
    pub const JIT: u16 = 6;
    pub const RUNTIME_FRAME: u16 = 7;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note<'a> {
    pub kind: u16,
    /// Of this kind's payload, from 1.
    pub version: u16,
    pub payload: &'a [u8],
}

impl<'a> Note<'a> {
    /// `None` for a record that is no note.
    pub fn parse(record: Record<'a>) -> Result<Option<Self>, TooShort> {
        let is_carrier = record.kind == record::kind::FINISHED_INIT;
        let Some(body) = record.body().strip_prefix(MAGIC).filter(|_| is_carrier) else {
            return Ok(None);
        };
        let mut fields = little_endian(body);
        let (kind, version, length) = (fields.u16()?, fields.u16()?, fields.u32()?);
        Ok(Some(Self { kind, version, payload: fields.take(length.into())? }))
    }

    /// Appends its record. The payload must fit [`MAX_PAYLOAD`].
    pub fn encode(&self, out: &mut Vec<u8>) {
        record::encode(record::kind::FINISHED_INIT, 0, out, |out| {
            out.extend(MAGIC);
            out.extend(self.kind.to_le_bytes());
            out.extend(self.version.to_le_bytes());
            out.extend((self.payload.len() as u32).to_le_bytes());
            out.extend(self.payload);
        });
    }

    pub(crate) fn fields(&self) -> Cursor<'a> {
        little_endian(self.payload)
    }
}

fn little_endian(bytes: &[u8]) -> Cursor<'_> {
    Cursor::with_order(bytes, cfg!(target_endian = "big"))
}

pub(crate) fn put_little_endian(out: &mut Vec<u8>, words: &[u64]) {
    out.extend(words.iter().flat_map(|word| word.to_le_bytes()));
}
