//! Compressed records: perf's one endless zstd stream, and independent frames such as ours.

use std::cell::RefCell;

use zstd::zstd_safe::{self, DCtx, InBuffer, OutBuffer};

use super::block::BUFFER_SIZE;
use crate::record::{HEADER_SIZE, kind};
use crate::{Error, Result, limits};

/// A larger frame is inflated bit by bit, like a stream.
const MAX_WHOLE_FRAME: u64 = 1 << 20;

/// The zstd bytes in a whole compressed record.
pub(super) fn payload(kind: u32, record: &[u8], swapped: bool) -> Option<&[u8]> {
    let mut body = crate::cursor::Cursor::with_order(&record[HEADER_SIZE..], swapped);
    if kind == kind::COMPRESSED {
        return Some(body.rest);
    }
    let length = body.u64().ok()?;
    body.take(length).ok()
}

/// What `payload` inflates to, if it is one modest frame that says so.
pub(super) fn frame_size(payload: &[u8]) -> Option<usize> {
    let size = zstd_safe::get_frame_content_size(payload).ok()??;
    let is_whole = zstd_safe::find_frame_compressed_size(payload) == Ok(payload.len());
    (is_whole && size <= MAX_WHOLE_FRAME).then_some(size as usize)
}

pub(super) fn inflate_frame(payload: &[u8], size: usize, offset: u64) -> Result<Vec<u8>> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    let mut out = Vec::with_capacity(size);
    let result = CONTEXT.with_borrow_mut(|context| context.decompress(&mut out, payload));
    result.map(|_| out).map_err(|code| undecodable(offset, code))
}

fn undecodable(offset: u64, code: usize) -> Error {
    let cause = zstd_safe::get_error_name(code);
    Error::damaged(offset, format_args!("a compressed record does not inflate ({cause})"))
}

/// The decoder of a stream that runs on from record to record.
#[derive(Default)]
pub(super) struct Inflater {
    context: Option<DCtx<'static>>,
    pub is_mid_frame: bool,
    input: Vec<u8>,
    consumed: usize,
    inflated: u64,
    /// Where the record being inflated is, until all of it has come out.
    pub offset: Option<u64>,
}

impl Inflater {
    pub fn feed(&mut self, payload: &[u8], offset: u64) {
        payload.clone_into(&mut self.input);
        (self.consumed, self.inflated, self.offset) = (0, 0, Some(offset));
    }

    /// The next bytes of the record at `offset`, which was fed.
    pub fn next(&mut self, offset: u64) -> Result<Vec<u8>> {
        let context = self.context.get_or_insert_with(DCtx::create);
        let mut bytes = Vec::with_capacity(BUFFER_SIZE);
        let mut output = OutBuffer::around(&mut bytes);
        let mut input = InBuffer::around(&self.input[self.consumed..]);
        let hint = context.decompress_stream(&mut output, &mut input);
        self.is_mid_frame = hint.map_err(|code| undecodable(offset, code))? != 0;
        self.consumed += input.pos();
        self.inflated += bytes.len() as u64;
        if self.inflated > limits::INFLATED_BYTES {
            return Err(Error::Limit {
                what: "bytes in one compressed record",
                limit: limits::INFLATED_BYTES,
            });
        }
        if self.consumed == self.input.len() && (bytes.len() < BUFFER_SIZE || !self.is_mid_frame) {
            self.offset = None;
        }
        bytes.shrink_to_fit();
        Ok(bytes)
    }
}
