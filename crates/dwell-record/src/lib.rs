//! A recording in progress. One stream of typed events runs through its stages:
//!
//! ```text
//! plan -> sources -> order -> tasks -> stacks -> gate -> triggers -> waits -> sink
//! ```
//!
//! Only the sources touch the kernel, and only a sink encodes. Two things flow upstream: unwind
//! rules, from `stacks` to the kernel, and requests for checkpoints, through a [`Remote`].
//! `pipeline` says which thread runs what.
//!
//! Internal to dwell: this interface may change in any release.

mod budget;
mod destination;
mod driver;
mod error;
mod gate;
mod order;
mod pipeline;
mod plan;
mod recorder;
mod remote;
#[cfg(test)]
mod replay;
mod runtimes;
mod sink;
mod sources;
mod stacks;
mod stream;
mod tasks;
mod triggers;
mod waits;

pub use destination::{Destination, Ending, Files, Finished, Report, RingOptions};
pub use error::Error;
pub use plan::{CallGraph, Clock, Level, OffCpuOptions, Options, Rate, Trigger, WakerOptions};
pub use recorder::Recorder;
pub use remote::{Remote, Requests};
pub use runtimes::fuzz;
pub use sink::{Output, Snapshot, Summary};
pub use sources::binaries::Kept;

/// Takes what the user should know while the recording goes on.
pub type Notify<'a> = &'a dyn Fn(&str);

fn nanoseconds(duration: std::time::Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Waits for a thread, and passes its panic on.
fn join<T>(thread: std::thread::JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
