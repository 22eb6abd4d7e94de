//! Reading fields from bytes, in either byte order.

use crate::TooShort;
use crate::text::until_nul;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a [u8],
    swapped: bool,
}

macro_rules! integer {
    ($name:ident) => {
        #[inline]
        pub fn $name(&mut self) -> Result<$name, TooShort> {
            let (bytes, rest) = self.rest.split_first_chunk().ok_or(TooShort)?;
            self.rest = rest;
            let value = $name::from_ne_bytes(*bytes);
            Ok(if self.swapped { value.swap_bytes() } else { value })
        }
    };
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::with_order(bytes, false)
    }

    #[inline]
    pub fn with_order(bytes: &'a [u8], swapped: bool) -> Self {
        Self { rest: bytes, swapped }
    }

    integer!(u16);
    integer!(u32);
    integer!(i32);
    integer!(u64);

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8], TooShort> {
        let length = usize::try_from(length).map_err(|_| TooShort)?;
        let (taken, rest) = self.rest.split_at_checked(length).ok_or(TooShort)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub fn take_words(&mut self, count: u64) -> Result<&'a [u8], TooShort> {
        self.take(count.checked_mul(8).ok_or(TooShort)?)
    }

    /// A feature's string: a length, then text padded with NULs.
    pub fn string(&mut self) -> Result<&'a [u8], TooShort> {
        let length = self.u32()?;
        self.take(length.into()).map(until_nul)
    }
}

pub(crate) fn pad(out: &mut Vec<u8>, start: usize, multiple: usize) {
    out.resize(start + (out.len() - start).next_multiple_of(multiple), 0);
}

/// Appends text with a NUL, padded to whole words.
pub(crate) fn put_padded(out: &mut Vec<u8>, text: &[u8]) {
    let start = out.len();
    out.extend(text);
    out.push(0);
    pad(out, start, 8);
}

/// Appends what [`Cursor::string`] reads.
pub(crate) fn put_string(out: &mut Vec<u8>, text: &[u8]) {
    out.extend(((text.len() + 1).next_multiple_of(8) as u32).to_ne_bytes());
    put_padded(out, text);
}

pub(crate) fn put_words(out: &mut Vec<u8>, words: &[u64]) {
    out.extend(zerocopy::IntoBytes::as_bytes(words));
}
