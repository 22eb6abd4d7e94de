//! perf.data, read and written.
//!
//! Internal to dwell: this interface may change in any release.

pub mod attr;
pub mod index;
pub mod offcpu;
pub mod text;
pub mod tracepoint;

pub use attr::{Attr, Event};
