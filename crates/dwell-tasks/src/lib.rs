//! Who runs what: the threads, processes and maps of a machine, as records change them.
//! Recording and reading share it.
//!
//! Internal to dwell: this interface may change in any release.

mod change;
mod copy;
mod image;
mod link;
mod space;
mod table;

pub use change::{Change, Mapping};
pub use copy::{Cut, Memory, StackCopy};
pub use image::{Dso, Image, Names, is_jit_code, is_jitdump};
pub use link::SkippedCaller;
pub use space::{Map, Space};
pub use table::Tasks;
