//! One stream of records, cut into blocks of whole, inflated ones.

use std::collections::VecDeque;

use rayon::prelude::*;

use super::block::{Block, Place};
use super::inflate::{self, Inflater};
use super::window::Window;
use crate::cursor::Cursor;
use crate::record::{HEADER_SIZE, kind};
use crate::{Error, Result};

/// How many independent frames are inflated side by side, for each thread.
const FRAMES_PER_THREAD: usize = 4;

/// How a stream is to be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub file: usize,
    pub swapped: bool,
    /// The writer was killed, so the stream may end in anything.
    pub is_unfinished: bool,
}

/// Blocks come in the stream's own byte order.
pub(super) struct Stream {
    pub window: Window,
    pub shape: Shape,
    inflater: Inflater,
    /// The start of an inflated record whose end is in the next compressed one.
    carried: Vec<u8>,
    ready: VecDeque<Result<Block>>,
    has_ended: bool,
    /// Bytes at the end that make no whole record.
    pub leftover: u64,
    pub aux_bytes: u64,
}

/// The kind and size of the record that starts `bytes`.
#[inline]
pub(super) fn peek(bytes: &[u8], swapped: bool) -> Option<(u32, usize)> {
    let mut header = Cursor::with_order(bytes, swapped);
    let (kind, _misc, size) = (header.u32().ok()?, header.u16().ok()?, header.u16().ok()?);
    Some((kind, size.into()))
}

/// The length of the whole records that start `bytes` and that `is_wanted`.
fn run_length(bytes: &[u8], swapped: bool, is_wanted: impl Fn(u32) -> bool) -> usize {
    let mut length = 0;
    while let Some((kind, size)) = peek(&bytes[length..], swapped)
        && size >= HEADER_SIZE
        && size <= bytes.len() - length
        && is_wanted(kind)
    {
        length += size;
    }
    length
}

pub(super) fn is_ordinary(kind: u32) -> bool {
    !matches!(kind, 0 | kind::TRACING_DATA | kind::AUXTRACE | kind::COMPRESSED | kind::COMPRESSED2)
}

impl Stream {
    pub fn new(window: Window, shape: Shape) -> Self {
        Self {
            window,
            shape,
            inflater: Inflater::default(),
            carried: Vec::new(),
            ready: VecDeque::new(),
            has_ended: false,
            leftover: 0,
            aux_bytes: 0,
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            if let Some(block) = self.ready.pop_front() {
                return block.map(Some);
            }
            if self.has_ended {
                return Ok(None);
            }
            if let Err(error) = self.step() {
                self.has_ended = true;
                self.ready.push_back(Err(error));
            }
        }
    }

    /// Whether all that was read has been given out, and there may be more.
    pub fn is_between_records(&self) -> bool {
        let is_inflating = self.inflater.offset.is_some() || !self.carried.is_empty();
        self.ready.is_empty() && !is_inflating && !self.has_ended
    }

    /// Brings the next record into the window, and gives its kind and size. `None` at the end.
    pub fn next_record(&mut self) -> Result<Option<(u32, usize)>> {
        if self.window.ensure(HEADER_SIZE)?
            && let Some((kind, size)) = peek(self.window.bytes(), self.shape.swapped)
        {
            if size >= HEADER_SIZE && kind != 0 {
                if self.window.ensure(size)? {
                    return Ok(Some((kind, size)));
                }
            } else if !(self.shape.is_unfinished && kind == 0 && size == 0) {
                let cause = format_args!("a record has type {kind} and size {size}");
                return Err(Error::damaged(self.window.offset(), cause));
            }
        }
        self.has_ended = true;
        self.leftover = self.carried.len() as u64;
        self.window.pass(u64::MAX, |bytes| self.leftover += bytes.len() as u64)?;
        Ok(None)
    }

    /// Moves the first `length` bytes of the window to the blocks that are ready.
    pub fn keep(&mut self, length: usize) {
        let place = self.place(self.window.offset(), true);
        self.ready.push_back(Ok(self.window.take_block(length, place)));
    }

    fn place(&self, offset: u64, is_verbatim: bool) -> Place {
        Place { file: self.shape.file, offset, is_verbatim }
    }

    /// Consumes the payload that follows a record, which the stream may end in.
    pub fn pass_payload(&mut self, length: u64, visit: impl FnMut(&[u8])) -> Result<bool> {
        let start = self.window.offset();
        let is_whole = self.window.pass(length, visit)?;
        if !is_whole {
            self.has_ended = true;
            self.leftover = self.window.offset() - start + HEADER_SIZE as u64;
        }
        Ok(is_whole)
    }

    /// The length of the payload behind the record at hand, which is `size` bytes long.
    pub fn payload_length(&self, kind: u32, size: usize) -> Result<u64> {
        let mut body =
            Cursor::with_order(&self.window.bytes()[HEADER_SIZE..size], self.shape.swapped);
        let length = if kind == kind::AUXTRACE { body.u64() } else { body.u32().map(u64::from) };
        length.map_err(|cause| Error::damaged(self.window.offset(), cause))
    }

    fn step(&mut self) -> Result<()> {
        if let Some(offset) = self.inflater.offset {
            let bytes = self.inflater.next(offset)?;
            return self.accept_inflated(bytes, offset);
        }
        let Some((kind, size)) = self.next_record()? else { return Ok(()) };
        match kind {
            kind::COMPRESSED | kind::COMPRESSED2 => self.inflate(kind, size)?,
            kind::TRACING_DATA | kind::AUXTRACE => {
                let length = self.payload_length(kind, size)?;
                self.keep(size);
                if self.pass_payload(length, |_| {})? && kind == kind::AUXTRACE {
                    self.aux_bytes += length;
                }
            }
            _ => self.keep(run_length(self.window.bytes(), self.shape.swapped, is_ordinary)),
        }
        Ok(())
    }

    fn inflate(&mut self, kind: u32, size: usize) -> Result<()> {
        let (bytes, start) = (self.window.bytes(), self.window.offset());
        let pieces = if self.inflater.is_mid_frame {
            Vec::new()
        } else {
            independent_pieces(bytes, self.shape.swapped)
        };
        if pieces.is_empty() {
            let payload = inflate::payload(kind, &bytes[..size], self.shape.swapped);
            self.inflater
                .feed(payload.ok_or_else(|| Error::damaged(start, crate::TooShort))?, start);
            self.window.consume(size);
            return Ok(());
        }
        let inflate = |piece: &Piece<'_>| {
            let offset = start + piece.position as u64;
            let inflated =
                piece.frame.map(|(payload, size)| inflate::inflate_frame(payload, size, offset));
            (offset, piece.length, inflated)
        };
        let results: Vec<_> = if pieces.len() > 1 && rayon::current_num_threads() > 1 {
            pieces.par_iter().map(inflate).collect()
        } else {
            pieces.iter().map(inflate).collect()
        };
        for (offset, length, inflated) in results {
            match inflated {
                Some(bytes) => {
                    self.window.consume(length);
                    self.accept_inflated(bytes?, offset)?;
                }
                None => self.keep(length),
            }
        }
        Ok(())
    }

    fn accept_inflated(&mut self, mut bytes: Vec<u8>, offset: u64) -> Result<()> {
        if !self.carried.is_empty() {
            bytes = [&self.carried[..], &bytes].concat();
        }
        self.carried = bytes.split_off(run_length(&bytes, self.shape.swapped, is_ordinary));
        if !bytes.is_empty() {
            self.ready.push_back(Ok(Block::new(bytes, self.place(offset, false))));
        }
        match peek(&self.carried, self.shape.swapped) {
            Some((kind, size)) if size < HEADER_SIZE || !is_ordinary(kind) => {
                let cause =
                    format_args!("a compressed record holds one of type {kind} and size {size}");
                Err(Error::damaged(offset, cause))
            }
            _ => Ok(()),
        }
    }
}

/// An independent frame with its inflated size, or else a run of ordinary records.
struct Piece<'a> {
    position: usize,
    length: usize,
    frame: Option<(&'a [u8], usize)>,
}

fn independent_pieces(bytes: &[u8], swapped: bool) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut position = 0;
    for _ in 0..FRAMES_PER_THREAD * rayon::current_num_threads() {
        let frame = peek(&bytes[position..], swapped).and_then(|(kind, length)| {
            let is_compressed = matches!(kind, kind::COMPRESSED | kind::COMPRESSED2);
            let record = bytes[position..]
                .get(..length)
                .filter(|_| is_compressed && length >= HEADER_SIZE)?;
            let payload = inflate::payload(kind, record, swapped)?;
            Some(Piece { position, length, frame: Some((payload, inflate::frame_size(payload)?)) })
        });
        let Some(frame) = frame else { break };
        position += frame.length;
        pieces.push(frame);
        let length = run_length(&bytes[position..], swapped, is_ordinary);
        if length > 0 {
            pieces.push(Piece { position, length, frame: None });
            position += length;
        }
    }
    pieces
}
