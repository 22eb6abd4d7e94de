//! The most that a recording may hold. Past these it is refused before anything is allocated.

pub const EVENTS: u64 = 16_384;
pub const EVENT_IDS: u64 = 1 << 24;
pub const CPUS: u64 = 65_536;
/// Bytes in all feature sections together.
pub const FEATURE_BYTES: u64 = 512 << 20;
/// Bytes that one compressed record inflates to.
pub const INFLATED_BYTES: u64 = 1 << 30;
