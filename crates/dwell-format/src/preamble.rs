//! Our preamble: features written ahead of the data, so that a killed recording keeps them.
//!
//! `DWELLPRE`, u32 version, u32 count; then for each feature u64 number, u64 length and the payload,
//! padded to a word.

use crate::cursor::{Cursor, pad, put_words};
use crate::record::put_pair;
use crate::{Error, Result, TooShort};

pub(crate) const MAGIC: &[u8] = b"DWELLPRE";
const VERSION: u32 = 1;

pub(crate) fn encode<'a>(features: impl Iterator<Item = (u8, &'a [u8])>) -> Vec<u8> {
    let features: Vec<_> = features.collect();
    let mut out = MAGIC.to_vec();
    put_pair(&mut out, VERSION as i32, features.len() as i32);
    for (bit, payload) in features {
        put_words(&mut out, &[bit.into(), payload.len() as u64]);
        out.extend(payload);
        pad(&mut out, 0, 8);
    }
    out
}

/// The features in `bytes`, which lie at `offset`. None if they are no preamble.
pub(crate) fn parse(bytes: &[u8], offset: u64, swapped: bool) -> Result<Vec<(u8, &[u8])>> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else { return Ok(Vec::new()) };
    let damaged = |TooShort| Error::damaged(offset, "the preamble is shorter than its fields");
    let mut fields = Cursor::with_order(rest, swapped);
    let version = fields.u32().map_err(damaged)?;
    if version > VERSION {
        return Err(Error::Newer { what: "preamble", version: version.into() });
    }
    let count = fields.u32().map_err(damaged)?;
    let mut feature = || {
        let (bit, length) = (fields.u64()?, fields.u64()?);
        let payload = fields.take(length)?;
        fields.take(length.wrapping_neg() % 8).map(|_| (bit as u8, payload))
    };
    (0..count).map(|_| feature().map_err(damaged)).collect()
}
