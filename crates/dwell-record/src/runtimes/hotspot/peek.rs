//! Reads the fields of a JVM's structures. Any read may fail, or give what has been written over.

use crate::runtimes::memory::Memory;

const PAGE_BYTES: u64 = 4096;
const LONGEST_TEXT: u64 = 256;
/// Addresses and offsets are below this, so a sum of a few does not overflow.
pub const ADDRESS_LIMIT: u64 = 1 << 56;

pub trait Peek: Memory {
    fn u8(&self, base: u64, offset: impl Into<u64>) -> Option<u8> {
        self.byte(base.checked_add(offset.into())?)
    }

    fn u16(&self, base: u64, offset: impl Into<u64>) -> Option<u16> {
        self.array(base.checked_add(offset.into())?).map(u16::from_ne_bytes)
    }

    fn u32(&self, base: u64, offset: impl Into<u64>) -> Option<u32> {
        self.half_word(base.checked_add(offset.into())?)
    }

    /// `None` if it is null.
    fn pointer(&self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.word(base.checked_add(offset.into())?).filter(|it| (1..ADDRESS_LIMIT).contains(it))
    }

    /// Takes a structure in one read. Its fields are then at their offsets from 0.
    fn copy(&self, address: u64, length: impl Into<u64>) -> Option<Bytes> {
        self.bytes(address, length.into()).map(Bytes)
    }

    /// A short C string.
    fn text(&self, address: u64) -> Option<String> {
        // The next page may not exist.
        let in_page = (PAGE_BYTES - address % PAGE_BYTES).min(LONGEST_TEXT);
        let bytes = self.bytes(address, LONGEST_TEXT).or_else(|| self.bytes(address, in_page))?;
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into())
    }
}

impl<M: Memory> Peek for M {}

/// Memory that begins at address 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl Memory for Bytes {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.copy_from_slice(self.0.get(usize::try_from(address).ok()?..)?.get(..buffer.len())?);
        Some(())
    }
}
