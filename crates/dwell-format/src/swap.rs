//! Turning the records and features of the other byte order into ours, in place.

use crate::attr::field;
use crate::cursor::Cursor;
use crate::events::{Events, LEADING_FIELDS, Unplaced};
use crate::features::bit;
use crate::record::{HEADER_SIZE, Trailer, kind, misc};
use crate::sample::{branch_words, read_words};
use crate::{Attr, TooShort};

/// Swaps fields one after another, and gives their values.
struct Swapper<'a>(&'a mut [u8]);

impl Swapper<'_> {
    fn skip(&mut self, length: u64) -> Result<&mut [u8], TooShort> {
        let length = usize::try_from(length).map_err(|_| TooShort)?;
        self.0.split_off_mut(..length).ok_or(TooShort)
    }

    fn integer(&mut self, width: u8) -> Result<u64, TooShort> {
        let bytes = self.skip(width.into())?;
        bytes.reverse();
        let mut value = Cursor::new(bytes);
        match width {
            2 => value.u16().map(u64::from),
            4 => value.u32().map(u64::from),
            _ => value.u64(),
        }
    }

    fn integers(&mut self, widths: &[u8]) -> Result<(), TooShort> {
        widths.iter().try_for_each(|&width| self.integer(width).map(drop))
    }

    fn words(&mut self, count: u64) -> Result<(), TooShort> {
        (0..count).try_for_each(|_| self.integer(8).map(drop))
    }

    fn remaining_words(&mut self) -> Result<(), TooShort> {
        self.words(self.0.len() as u64 / 8)
    }

    /// One word of a sample or trailer: two of them are pairs of halves.
    fn field(&mut self, field: u64) -> Result<(), TooShort> {
        self.integers(if matches!(field, field::TID | field::CPU) { &[4, 4] } else { &[8] })
    }

    /// A length of `width` bytes and that many bytes, which stay as they are.
    fn counted_bytes(&mut self, width: u8) -> Result<u64, TooShort> {
        let length = self.integer(width)?;
        self.skip(length).map(|_| length)
    }

    fn registers(&mut self, mask: u64) -> Result<(), TooShort> {
        let abi = self.integer(8)?;
        self.words(if abi == 0 { 0 } else { mask.count_ones().into() })
    }
}

/// Swaps one whole record. Raw data stays: the tracing data says how to read it.
pub(crate) fn record(events: &Events, bytes: &mut [u8]) -> Result<(), Unplaced> {
    let (header, body) = bytes.split_at_mut_checked(HEADER_SIZE).ok_or(TooShort)?;
    let mut header = Swapper(header);
    let (kind, misc) = (header.integer(4)? as u32, header.integer(2)? as u16);
    header.integer(2)?;
    if kind::name(kind).is_none() {
        return Ok(());
    }
    if !kind::is_kernel(kind) {
        return Ok(user_record(kind, Swapper(body))?);
    }
    let attr = &events[events.find(kind, body, true)?].attr;
    if kind == kind::SAMPLE {
        return Ok(sample(attr, Swapper(body))?);
    }
    let length = body.len().checked_sub(Trailer::size(attr)).ok_or(TooShort)?;
    let (body, trailer) = body.split_at_mut(length);
    let mut trailer = Swapper(trailer);
    Trailer::fields(attr).try_for_each(|field| trailer.field(field))?;
    Ok(kernel_record(kind, misc, Swapper(body))?)
}

fn kernel_record(kind: u32, misc: u16, mut body: Swapper<'_>) -> Result<(), TooShort> {
    match kind {
        kind::MMAP => body.integers(&[4, 4, 8, 8, 8]),
        kind::MMAP2 if misc & misc::MMAP_BUILD_ID != 0 => {
            body.integers(&[4, 4, 8, 8, 8])?;
            body.skip(24)?;
            body.integers(&[4, 4])
        }
        kind::MMAP2 => body.integers(&[4, 4, 8, 8, 8, 4, 4, 8, 8, 4, 4]),
        kind::COMM | kind::ITRACE_START | kind::SWITCH_CPU_WIDE => body.integers(&[4, 4]),
        kind::FORK | kind::EXIT => body.integers(&[4, 4, 4, 4, 8]),
        kind::KSYMBOL => body.integers(&[8, 4, 2, 2]),
        kind::BPF_EVENT => body.integers(&[2, 2, 4]),
        kind::CGROUP => body.integers(&[8]),
        kind::TEXT_POKE => body.integers(&[8, 2, 2]),
        kind::READ | kind::NAMESPACES => {
            body.integers(&[4, 4])?;
            body.remaining_words()
        }
        _ => body.remaining_words(),
    }
}

fn user_record(kind: u32, mut body: Swapper<'_>) -> Result<(), TooShort> {
    match kind {
        kind::BUILD_ID => body.integers(&[4]),
        kind::AUXTRACE => body.integers(&[8, 8, 8, 4, 4, 4]),
        kind::ID_INDEX => body.remaining_words(),
        _ => Ok(()),
    }
}

fn sample(attr: &Attr, mut body: Swapper<'_>) -> Result<(), TooShort> {
    let count = |bits: u64| u64::from((attr.sample_type & bits).count_ones());
    LEADING_FIELDS
        .into_iter()
        .filter(|&field| attr.samples(field))
        .try_for_each(|field| body.field(field))?;
    if attr.samples(field::READ) {
        let first = body.integer(8)?;
        body.words(read_words(attr, first)? - 1)?;
    }
    if attr.samples(field::CALLCHAIN) {
        let count = body.integer(8)?;
        body.words(count)?;
    }
    if attr.samples(field::RAW) {
        body.counted_bytes(4)?;
    }
    if attr.samples(field::BRANCH_STACK) {
        let count = body.integer(8)?;
        body.words(branch_words(attr, count)? - 1)?;
    }
    if attr.samples(field::REGS_USER) {
        body.registers(attr.sample_regs_user)?;
    }
    if attr.samples(field::STACK_USER) && body.counted_bytes(8)? != 0 {
        body.words(1)?;
    }
    body.words(count(field::WEIGHT | field::WEIGHT_STRUCT).min(1))?;
    body.words(count(field::DATA_SRC | field::TRANSACTION))?;
    if attr.samples(field::REGS_INTR) {
        body.registers(attr.sample_regs_intr)?;
    }
    body.words(count(
        field::PHYS_ADDR
            | field::CGROUP
            | field::DATA_PAGE_SIZE
            | field::CODE_PAGE_SIZE
            | field::AUX,
    ))
}

/// Swaps a feature's payload. `false` if we do not know its layout.
pub(crate) fn feature(feature: u8, bytes: &mut [u8]) -> Result<bool, TooShort> {
    let mut body = Swapper(bytes);
    match feature {
        bit::TRACING_DATA | bit::BRANCH_STACK | bit::STAT | bit::RECORDING_ID => {}
        bit::HOSTNAME..=bit::ARCH | bit::CPUDESC | bit::CPUID => body.integers(&[4])?,
        bit::NRCPUS => body.integers(&[4, 4])?,
        bit::COMPRESSED => body.integers(&[4; 5])?,
        bit::CLOCK_DATA => body.integers(&[4, 4, 8, 8])?,
        bit::TOTAL_MEM | bit::SAMPLE_TIME | bit::CLOCKID | bit::DIR_FORMAT => {
            body.remaining_words()?
        }
        bit::CMDLINE | bit::GROUP_DESC => {
            for _ in 0..body.integer(4)? {
                body.counted_bytes(4)?;
                body.integers(if feature == bit::GROUP_DESC { &[4, 4] } else { &[] })?;
            }
        }
        bit::BUILD_ID => {
            while !body.0.is_empty() {
                body.integers(&[4, 2])?;
                let size = body.integer(2)?;
                body.integer(4)?;
                body.skip(size.checked_sub(12).ok_or(TooShort)?)?;
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}
