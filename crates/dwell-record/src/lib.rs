//! A recording in progress. One stream of typed events runs through its stages:
//!
//! ```text
//! plan -> sources -> order -> tasks -> stacks -> waits -> sink
//! ```
//!
//! Only the sources touch the kernel, and only a sink encodes. The one flow upstream is that of
//! unwind rules, from `stacks` to the kernel. `pipeline` says which thread runs what.
//!
//! Internal to dwell: this interface may change in any release.

mod budget;
mod error;
mod order;
mod pipeline;
mod plan;
mod recorder;
#[cfg(test)]
mod replay;
mod runtimes;
mod sink;
mod sources;
mod stacks;
mod stream;
mod tasks;
mod waits;

pub use error::Error;
pub use plan::{CallGraph, Clock, Level, OffCpuOptions, Options, Rate, WakerOptions};
pub use recorder::Recorder;
pub use sink::{Output, Summary};

/// Takes what the user should know while the recording goes on.
pub type Notify<'a> = &'a dyn Fn(&str);

/// Waits for a thread, and passes its panic on.
fn join<T>(thread: std::thread::JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
