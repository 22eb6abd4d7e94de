//! The words of a call chain that are not addresses, and chains that come in two parts.

use crate::record::{MAX_SIZE, Record};
use crate::{Attr, Sample, Words};

pub const HYPERVISOR: u64 = -32i64 as u64;
pub const KERNEL: u64 = -128i64 as u64;
pub const USER: u64 = -512i64 as u64;
/// Followed by a cookie: the user frames come in a later record.
pub const USER_DEFERRED: u64 = -640i64 as u64;

/// Our outermost frame of a stack that was cut. Other readers see an address that nothing maps.
pub const TRUNCATED: u64 = 0xffff_ffff_ffff_e001;
/// Our stand-in for a stack that could not be kept.
pub const STACK_LOST: u64 = 0xffff_ffff_ffff_e002;

/// Whether `word` says whose addresses follow.
#[inline]
pub fn is_marker(word: u64) -> bool {
    word >= -4095i64 as u64
}

/// The cookie that ends `chain`, if its user frames are deferred.
pub fn deferred_cookie(chain: Words<'_>) -> Option<u64> {
    let mut words = chain.iter().rev();
    words.next().filter(|_| words.next() == Some(USER_DEFERRED))
}

/// The sample `record` with as many of `frames` as fit in place of its cookie, if it has one.
pub fn join_deferred(attr: &Attr, record: Record<'_>, frames: Words<'_>) -> Option<Vec<u8>> {
    let sample = Sample::parse(attr, record).ok()?;
    deferred_cookie(sample.callchain)?;
    let mut chain: Vec<_> = sample.callchain.iter().take(sample.callchain.len() - 2).collect();
    chain.push(USER);
    // Encoding pads what a writer left ragged, which takes two words at most.
    let room = (MAX_SIZE.saturating_sub(record.bytes.len()) / 8).checked_sub(2)?;
    chain.extend(frames.iter().take(room));
    if frames.len() > room {
        chain.push(TRUNCATED);
    }
    let mut joined = Vec::new();
    Sample { callchain: Words::new(&chain), ..sample }.encode(attr, &mut joined);
    Some(joined)
}
