//! The index as it is stored. docs/file-formats.md gives the layout.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::Reader;
use crate::features::bit;

const MAGIC: &[u8; 8] = b"DWELLIDX";
const VERSION: u32 = 1;
const HEADER_SIZE: usize = 56;
const TOTAL_SIZE: usize = 16;
const FILTER_SIZE: usize = 128;
const ENTRY_SIZE: usize = 48 + FILTER_SIZE;
const NO_CPU: u32 = u32::MAX;
const HOLDS_SAMPLES: u32 = 1;

/// The fingerprint covers this many blocks, so that opening costs the same at any size.
const PROBED_BLOCKS: usize = 64;
const PROBE_SIZE: usize = 256;

/// Why an index cannot be used. The recording can still be read without it.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Unusable {
    #[error("its index is damaged")]
    Damaged,
    #[error("its index describes other data, as after a rewrite by another tool")]
    Stale,
    #[error("its index has version {0}, which needs a newer dwell")]
    Version(u32),
}

/// A stretch of whole records that can be read alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: u64,
    /// As stored, so compressed in a compressed file.
    pub size: u64,
    /// Its records. A block of AUX data counts none.
    pub count: u32,
    /// Blocks of one part follow each other in the file and in time.
    pub part: u32,
    /// It holds samples alone, in time order. Any other block must always be read.
    pub samples: bool,
    /// The CPU of all its samples, where the part is one CPU's.
    pub cpu: Option<u32>,
    pub first_time: u64,
    pub last_time: u64,
    threads: [u8; FILTER_SIZE],
}

impl Block {
    pub(super) fn new(part: u32, samples: bool, cpu: Option<u32>) -> Self {
        let (first_time, last_time, threads) = (0, 0, [0; FILTER_SIZE]);
        Self { offset: 0, size: 0, count: 0, part, samples, cpu, first_time, last_time, threads }
    }

    #[inline]
    pub(super) fn add_record(&mut self, time: u64) {
        self.first_time = if self.count == 0 { time } else { self.first_time.min(time) };
        self.last_time = self.last_time.max(time);
        self.count += 1;
    }

    #[inline]
    pub(super) fn add_thread(&mut self, tid: u32) {
        for bit in filter_bits(tid) {
            self.threads[bit / 8] |= 1 << (bit % 8);
        }
    }

    /// False only if no sample here is this thread's.
    pub fn may_hold_thread(&self, tid: u32) -> bool {
        filter_bits(tid).iter().all(|bit| self.threads[bit / 8] & 1 << (bit % 8) != 0)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        for word in [self.offset, self.size, self.first_time, self.last_time] {
            out.extend(word.to_le_bytes());
        }
        let flags = if self.samples { HOLDS_SAMPLES } else { 0 };
        for word in [self.count, self.part, self.cpu.unwrap_or(NO_CPU), flags] {
            out.extend(word.to_le_bytes());
        }
        out.extend(self.threads);
    }

    fn decode(mut entry: &[u8]) -> Option<Self> {
        let entry = &mut entry;
        Some(Self {
            offset: u64::from_le_bytes(take(entry)?),
            size: u64::from_le_bytes(take(entry)?),
            first_time: u64::from_le_bytes(take(entry)?),
            last_time: u64::from_le_bytes(take(entry)?),
            count: u32::from_le_bytes(take(entry)?),
            part: u32::from_le_bytes(take(entry)?),
            cpu: Some(u32::from_le_bytes(take(entry)?)).filter(|&cpu| cpu != NO_CPU),
            samples: u32::from_le_bytes(take(entry)?) & HOLDS_SAMPLES != 0,
            threads: take(entry)?,
        })
    }
}

#[inline]
fn filter_bits(tid: u32) -> [usize; 2] {
    let hash = u64::from(tid).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [(hash >> 54) as usize, (hash >> 44) as usize & 1023]
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// All the samples of one event, before group reads are taken apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub samples: u64,
    pub period: u64,
}

/// Where the records of an indexed recording are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    /// In file order. They cover the data section without a gap.
    pub blocks: Vec<Block>,
    /// One for each event, so that shares can be given without reading every block.
    pub totals: Vec<Total>,
    data: Range<u64>,
    fingerprint: u64,
}

impl Index {
    /// Describes `blocks`, which `file` must already hold in its `data` section.
    pub(super) fn new(
        blocks: Vec<Block>,
        totals: Vec<Total>,
        file: &File,
        data: Range<u64>,
    ) -> std::io::Result<Self> {
        let fingerprint = fingerprint(&blocks, |bytes, offset| file.read_exact_at(bytes, offset))?;
        Ok(Self { blocks, totals, data, fingerprint })
    }

    /// The recording's index, if it has one, checked against the data that it should describe.
    pub fn read(reader: &Reader) -> Result<Option<Self>, Unusable> {
        let header = reader.header();
        let Some(feature) = header.features.get(bit::INDEX) else { return Ok(None) };
        let index = Self::decode(feature)?;
        let read = |bytes: &mut [u8], offset| reader.storage().read_bytes(bytes, offset);
        let is_current = header.data.as_ref() == Some(&index.data)
            && header.events.len() == index.totals.len()
            && fingerprint(&index.blocks, read).is_ok_and(|found| found == index.fingerprint);
        if is_current { Ok(Some(index)) } else { Err(Unusable::Stale) }
    }

    /// False if the records lack times and so kept their order: then no block can be skipped.
    pub fn is_split(&self) -> bool {
        self.blocks.last().is_some_and(|block| block.samples)
    }

    pub fn decode(feature: &[u8]) -> Result<Self, Unusable> {
        let mut rest = feature.strip_prefix(MAGIC).ok_or(Unusable::Damaged)?;
        match u32::from_le_bytes(take(&mut rest).ok_or(Unusable::Damaged)?) {
            VERSION => Self::decode_version_1(feature, rest).ok_or(Unusable::Damaged),
            other => Err(Unusable::Version(other)),
        }
    }

    fn decode_version_1(feature: &[u8], mut rest: &[u8]) -> Option<Self> {
        let entry_size = u32::from_le_bytes(take(&mut rest)?) as usize;
        let mut word = || take(&mut rest).map(u64::from_le_bytes);
        let (start, size, fingerprint) = (word()?, word()?, word()?);
        let mut bytes = |each: usize| usize::try_from(word()?).ok()?.checked_mul(each);
        let (entry_bytes, total_bytes) = (bytes(entry_size)?, bytes(TOTAL_SIZE)?);
        let (entries, totals) = (rest.split_off(..entry_bytes)?, rest.split_off(..total_bytes)?);
        let table = &feature[..HEADER_SIZE + entry_bytes + total_bytes];
        if entry_size < ENTRY_SIZE || u64::from_le_bytes(take(&mut rest)?) != xxh3_64(table) {
            return None;
        }
        let total = |mut bytes: &[u8]| {
            let mut word = || take(&mut bytes).map(u64::from_le_bytes);
            Some(Total { samples: word()?, period: word()? })
        };
        let index = Self {
            blocks: entries.chunks_exact(entry_size).map(Block::decode).collect::<Option<_>>()?,
            totals: totals.chunks_exact(TOTAL_SIZE).map(total).collect::<Option<_>>()?,
            data: start..start.checked_add(size)?,
            fingerprint,
        };
        index.is_consistent().then_some(index)
    }

    fn is_consistent(&self) -> bool {
        let end = self.blocks.iter().try_fold(self.data.start, |at, block| {
            let is_sound =
                block.offset == at && block.size > 0 && block.first_time <= block.last_time;
            at.checked_add(block.size).filter(|_| is_sound)
        });
        let in_order = |before: &Block, after: &Block| match (before.samples, after.samples) {
            (true, true) => (before.part, before.last_time) <= (after.part, after.first_time),
            (samples_before, _) => !samples_before,
        };
        end == Some(self.data.end) && self.blocks.is_sorted_by(in_order)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend(VERSION.to_le_bytes());
        out.extend((ENTRY_SIZE as u32).to_le_bytes());
        let size = self.data.end - self.data.start;
        let (blocks, events) = (self.blocks.len() as u64, self.totals.len() as u64);
        for word in [self.data.start, size, self.fingerprint, blocks, events] {
            out.extend(word.to_le_bytes());
        }
        self.blocks.iter().for_each(|block| block.encode(&mut out));
        for total in &self.totals {
            out.extend([total.samples, total.period].map(u64::to_le_bytes).as_flattened());
        }
        out.extend(xxh3_64(&out).to_le_bytes());
        out
    }
}

/// A hash of how evenly spaced blocks begin. A rewrite that moves records changes it.
fn fingerprint<E>(
    blocks: &[Block],
    read: impl Fn(&mut [u8], u64) -> Result<(), E>,
) -> Result<u64, E> {
    let mut hash = Xxh3::new();
    for block in blocks.iter().step_by(blocks.len().div_ceil(PROBED_BLOCKS).max(1)) {
        let mut probe = [0; PROBE_SIZE];
        let probe = &mut probe[..block.size.min(PROBE_SIZE as u64) as usize];
        read(probe, block.offset)?;
        hash.update(probe);
    }
    Ok(hash.digest())
}
