//! A buffered window that slides over a range of a file, or over a pipe.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::block::{BUFFER_SIZE, Block, Place, Pool};
use crate::{Error, Result};

pub(super) enum Source {
    /// A file, up to an offset that it was seen to reach.
    File(Arc<File>, u64),
    Pipe(File),
}

pub(super) struct Window {
    source: Source,
    pool: Pool,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Where in the input `buffer[start]` is.
    offset: u64,
}

/// Reads bytes that the file was seen to have.
pub(super) fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> Result<()> {
    file.read_exact_at(bytes, offset).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::Shrank { offset: offset + bytes.len() as u64 },
        _ => error.into(),
    })
}

impl Window {
    pub fn new(source: Source, offset: u64, pool: Pool) -> Self {
        Self { source, buffer: pool.take(), pool, start: 0, end: 0, offset }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn consume(&mut self, length: usize) {
        self.start += length;
        self.offset += length as u64;
    }

    /// Moves on in a file, without reading what lies between.
    pub fn skip(&mut self, length: u64) {
        (self.start, self.end) = (0, 0);
        self.offset += length;
    }

    /// Reads more. `false` at the end of the input.
    pub fn fill(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let room = &mut self.buffer[self.end..];
        let count = match &mut self.source {
            Source::File(file, limit) => {
                let offset = self.offset + self.end as u64;
                let count = limit.saturating_sub(offset).min(room.len() as u64) as usize;
                read_at(file, &mut room[..count], offset)?;
                count
            }
            Source::Pipe(pipe) => loop {
                match pipe.read(room) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    result => break result?,
                }
            },
        };
        self.end += count;
        Ok(count > 0)
    }

    /// Whether the window could be brought to hold `length` bytes.
    pub fn ensure(&mut self, length: usize) -> Result<bool> {
        while self.bytes().len() < length {
            if !self.fill()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Consumes `length` bytes, showing them to `visit` piece by piece. `false` if they ran out.
    pub fn pass(&mut self, mut length: u64, mut visit: impl FnMut(&[u8])) -> Result<bool> {
        while length > 0 {
            if !self.ensure(1)? {
                return Ok(false);
            }
            let count = length.min(self.bytes().len() as u64) as usize;
            visit(&self.bytes()[..count]);
            self.consume(count);
            length -= count as u64;
        }
        Ok(true)
    }

    /// Consumes `length` bytes as a block, giving away the buffer itself if they mostly fill it.
    pub fn take_block(&mut self, length: usize, place: Place) -> Block {
        if self.start != 0 || length < BUFFER_SIZE / 2 {
            let block = Block::new(self.bytes()[..length].to_vec(), place);
            self.consume(length);
            return block;
        }
        let mut fresh = self.pool.take();
        fresh[..self.end - length].copy_from_slice(&self.buffer[length..self.end]);
        self.end -= length;
        self.offset += length as u64;
        self.pool.block(std::mem::replace(&mut self.buffer, fresh), 0..length, place)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        drop(self.pool.block(std::mem::take(&mut self.buffer), 0..0, Place::default()));
    }
}
