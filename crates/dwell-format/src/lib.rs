//! perf.data, read and written.
//!
//! Internal to dwell: this interface may change in any release.

pub mod attr;
mod attr_text;
pub mod callchain;
mod cursor;
mod error;
mod events;
pub mod features;
pub mod index;
pub mod limits;
mod names;
pub mod notes;
pub mod offcpu;
pub mod output;
mod preamble;
mod reader;
pub mod record;
mod sample;
mod swap;
pub mod text;
pub mod tracepoint;
pub mod wakes;
mod writer;

pub use attr::{Attr, Event};
pub use error::{Error, Result, TooShort};
pub use events::{Events, Inconsistent, Origin, Unplaced};
pub use features::Features;
pub use reader::{Block, Header, Place, Reader, SPAN_BYTES, Storage};
pub use sample::{Registers, Sample, Words};
pub use writer::{Compressor, WriteOptions, Writer};

/// `PERFILE2` as a word, which a recording holds in its writer's byte order.
const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
