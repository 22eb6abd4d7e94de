//! Who ran what when: the parallel pipeline, stack tables, histograms and call trees.
//!
//! Internal to dwell: this interface may change in any release.

mod aggregate;
pub mod annotate;
pub mod brief;
pub mod causes;
pub mod compare;
mod cuts;
mod error;
mod filter;
mod frames;
mod input;
mod intern;
mod item;
#[cfg(test)]
mod made_up;
mod notes;
mod pipeline;
mod plan;
mod profile;
pub mod report;
mod resolver;
mod runtimes;
mod session;
mod span;
mod summary;
mod wait;
mod windows;

pub use error::Error;
pub use filter::{BadTimes, Filter, Places, Times};
pub use input::Input;
pub use intern::Interner;
pub use item::{Item, OtherView, SampleView};
pub use notes::recorded_gaps;
pub use pipeline::Stopwatch;
pub use profile::*;
pub use resolver::{Resolver, Stack};
pub use session::{Options, Progress, Session};
pub use summary::Summary;
pub use wait::{State, Waited};
pub use windows::Windows;
