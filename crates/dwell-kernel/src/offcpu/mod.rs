//! The BPF programs that time waits, and the means to talk to them.
//!
//! At switch-out they walk the user stack by the [`Rules`] that user space has installed, or send
//! a [`StackCopy`] from which it can learn them. At switch-in they book the wait.

mod message;
mod rules;
mod tracer;

#[allow(unsafe_code, dead_code, clippy::undocumented_unsafe_blocks)]
mod skel {
    include!(concat!(env!("OUT_DIR"), "/offcpu.skel.rs"));
}

use std::time::Duration;

pub use message::{
    CopyStart, Half, Message, Piece, StackCopy, StackEnd, State, Total, Wait, WaitKey,
};
pub use rules::{Rule, Rules};
pub use tracer::{Counters, Tracer, check_support};

/// The most user frames that a wait carries.
pub const MAX_FRAMES: usize = 256;

/// Whose waits count. Ids are those of this process's PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A process that is held before `exec`: from that `exec` on, with all that it starts.
    Command(u32),
    /// These processes, with all the threads and processes that they start.
    Processes(Vec<u32>),
    /// These threads alone.
    Threads(Vec<u32>),
    /// Every thread but the kernel's and this process's.
    Everything,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub scope: Scope,
    /// Count only the waits that begin on these CPUs.
    pub cpus: Option<Vec<u32>>,
    /// Unless empty, count only the waits that begin in these cgroups or below them.
    pub cgroup_ids: Vec<u64>,
    /// Shorter waits are summed.
    pub threshold: Duration,
    pub frame_pointers_only: bool,
    pub key_by_cgroup: bool,
    pub key_by_cpu: bool,
    /// A power of two.
    pub ring_bytes: u32,
}
