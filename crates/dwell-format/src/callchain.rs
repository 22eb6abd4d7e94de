//! The words of a call chain that are not addresses.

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
