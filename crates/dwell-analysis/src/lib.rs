//! Who ran what when: the parallel pipeline, stack tables, histograms and call trees.
//!
//! Internal to dwell: this interface may change in any release.

mod profile;
pub mod report;

pub use profile::*;
