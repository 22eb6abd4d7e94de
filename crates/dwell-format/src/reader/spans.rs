//! Reading a plain file side by side, in spans of one length.
//!
//! Only the record before it tells where a record starts. So a span is read on a guess, and
//! [`Reader::pass_over`] accepts it only if the records before it end just there.

use std::ops::Range;

use super::block::BUFFER_SIZE;
use super::stream::{is_ordinary, peek};
use super::{Block, Place, Reader, Storage, window};
use crate::Result;
use crate::features::bit;
use crate::record::{HEADER_SIZE, kind};

/// Leaves room in a buffer for the end of all but the longest records.
pub const SPAN_BYTES: u64 = (BUFFER_SIZE - (16 << 10)) as u64;
/// So many headers in a row are hardly chance.
const CONVINCING: usize = 8;

impl Reader {
    /// Where the records are that are still to come, if they are stored as they are given.
    pub fn plain_rest(&self) -> Option<Range<u64>> {
        let header = &self.header;
        let is_plain = !header.is_swapped
            && header.features.get(bit::COMPRESSED).is_none()
            && self.storage.parts.is_empty()
            && self.stream.is_between_records();
        Some(self.stream.window.offset()..header.data.as_ref().filter(|_| is_plain)?.end)
    }

    /// Goes on behind `block`, if that holds the very next records.
    pub fn pass_over(&mut self, block: &Block) -> bool {
        let length = block.bytes().len() as u64;
        let is_next = self.plain_rest().is_some_and(|rest| rest.start == block.place().offset);
        if is_next {
            self.stream.window.skip(length);
        }
        is_next && length > 0
    }
}

impl Storage {
    /// The records that start in `span`, which is at most [`SPAN_BYTES`] long, up to the first that
    /// needs more than reading or that passes `limit`. Unless `is_exact`, the first is guessed.
    pub fn read_span(&self, span: Range<u64>, limit: u64, is_exact: bool) -> Result<Block> {
        let (file, room) = (self.file(0)?, (limit - span.start) as usize);
        let length = (span.end - span.start) as usize;
        let (mut buffer, filled) = (self.pool.take(), room.min(length + HEADER_SIZE));
        window::read_at(&file, &mut buffer[..filled], span.start)?;
        let start = if is_exact { 0 } else { guess_start(&buffer[..filled]).unwrap_or(length) };
        let mut end = start;
        while end < length
            && let Some((kind, size)) = peek(&buffer[end..filled], false)
            && is_ordinary(kind)
            && (HEADER_SIZE..=room - end).contains(&size)
        {
            end += size;
        }
        if end > filled {
            buffer.reserve_exact(end.saturating_sub(buffer.len()));
            buffer.resize(end.max(buffer.len()), 0);
            window::read_at(&file, &mut buffer[filled..end], span.start + filled as u64)?;
        }
        let place = Place { file: 0, offset: span.start + start as u64, is_verbatim: true };
        Ok(self.pool.block(buffer, start..end, place))
    }
}

fn guess_start(bytes: &[u8]) -> Option<usize> {
    let leads_on = |&start: &usize| {
        let mut at = start;
        (0..CONVINCING).all(|_| {
            let header = bytes.get(at..).and_then(|rest| peek(rest, false));
            header.is_none_or(|(kind, size)| {
                at += size;
                kind::name(kind).is_some() && size >= HEADER_SIZE && size % 8 == 0
            })
        })
    };
    (0..bytes.len().min(u16::MAX.into())).step_by(8).find(leads_on)
}
