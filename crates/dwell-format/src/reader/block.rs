//! Runs of whole records, in buffers that are used again.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::Error;
use crate::record::{Record, records};

/// Room for the longest record several times, and small enough to stay in a core's cache.
pub(crate) const BUFFER_SIZE: usize = 256 << 10;
const KEPT_BUFFERS: usize = 256;

/// Spare buffers: a fresh one costs more in page faults than filling it does.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

impl Pool {
    pub fn take(&self) -> Vec<u8> {
        let spare = self.0.lock().ok().and_then(|mut spare| spare.pop());
        spare.unwrap_or_else(|| vec![0; BUFFER_SIZE])
    }

    /// A block of a part of a buffer from [`Pool::take`].
    pub fn block(&self, buffer: Vec<u8>, records: Range<usize>, place: Place) -> Block {
        Block { buffer, records, place, pool: Some(self.clone()) }
    }
}

/// Where in the input a block came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Which file of a directory.
    pub(crate) file: usize,
    pub offset: u64,
    /// Whether the input holds these very bytes there.
    pub(crate) is_verbatim: bool,
}

/// Whole records, inflated and in this machine's byte order.
#[derive(Debug)]
pub struct Block {
    buffer: Vec<u8>,
    records: Range<usize>,
    place: Place,
    pool: Option<Pool>,
}

impl Block {
    pub fn new(records: Vec<u8>, place: Place) -> Self {
        Self { records: 0..records.len(), buffer: records, place, pool: None }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.records.clone()]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[self.records.clone()]
    }

    /// The memory that it holds.
    pub fn footprint(&self) -> usize {
        self.buffer.capacity()
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// Each record with its position in the block.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = (usize, Record<'_>)> {
        records(self.bytes()).scan(0, |next, record| {
            let position = *next;
            *next += record.bytes.len();
            Some((position, record))
        })
    }

    /// The error for the record at `position`. Inflated ones go by their compressed record.
    pub fn damaged(&self, position: usize, cause: impl std::fmt::Display) -> Error {
        let distance = if self.place.is_verbatim { position as u64 } else { 0 };
        Error::damaged(self.place.offset + distance, cause)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(mut spare) = self.pool.as_ref().and_then(|pool| pool.0.lock().ok())
            && spare.len() < KEPT_BUFFERS
        {
            spare.push(std::mem::take(&mut self.buffer));
        }
    }
}
