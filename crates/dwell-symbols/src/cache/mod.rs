//! The cache of recorded binaries, which keeps a recording's names after its files have gone.
//!
//! An entry is a directory, `v1/build-id/HEX` or `v1/recording/HEX`, and is evicted as a whole,
//! least recently used first. Only a recording that is still being made loses single files. Files
//! appear by rename, so any number of processes can share it.

mod archive;
mod directory;
mod layout;
mod store;

pub(crate) use self::archive::write_archive;
pub use self::directory::{Cache, CacheEntry, Totals, parse_size};
pub(crate) use self::layout::*;
