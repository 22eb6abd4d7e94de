//! The BPF programs that walk stacks and time waits, and the means to talk to them.
//!
//! They walk a user stack by the [`Rules`] that user space has loaded, or send a [`StackCopy`] from
//! which it can learn them. `bpf/timeline.h` has the states of a thread.

mod copy;
mod hints;
pub mod hotspot;
mod load;
mod message;
mod object;
mod programs;
pub mod python;
mod rules;
mod support;
mod wait;

#[allow(unsafe_code, dead_code, clippy::undocumented_unsafe_blocks)]
mod skel {
    include!(concat!(env!("OUT_DIR"), "/tracer.skel.rs"));
}

use std::time::Duration;

pub use copy::{CopyStart, Miss, Piece, StackCopy};
pub use hints::{Facts, Hint, HintKind, Hints, Mark, Subject};
pub use message::{CommandLine, Message, Sample, StackEnd, StackId, Walked};
pub use object::{Call, Object};
pub use programs::{Losses, Search, Tracer};
pub use rules::{
    BinaryNumber, CHUNK_BYTES, Chunk, GoSwitch, MOST_CHUNKS, Return, Rule, Rules, RuntimeTables,
};
pub use support::check_support;
pub use wait::{Marks, OpenWait, State, Wait, Wake};

/// The most user frames that a wait carries.
pub const MAX_WAIT_FRAMES: usize = 256;

/// Which threads are followed. Ids are those of this process's PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A process that is held before `exec`: from that `exec` on, with all that it starts.
    Command(u32),
    /// These processes, with all the threads and processes that they start.
    Processes { pids: Vec<u32>, with_descendants: bool },
    /// These threads alone.
    Threads(Vec<u32>),
    /// Every thread but the kernel's and this process's.
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `None` to walk the stacks of samples alone.
    pub waits: Option<WaitSettings>,
    /// Whether to load the program for events that sample the target alone.
    pub walks_samples: bool,
    /// Whether to load the program for events that sample whole CPUs. It needs `waits`.
    pub samples_cpus: bool,
    pub frame_pointers_only: bool,
    /// Whether to look for the frames of Python and Java.
    pub runtimes: bool,
    pub key_by_cgroup: bool,
    /// A power of two.
    pub ring_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitSettings {
    pub scope: Scope,
    /// Count only the waits that begin on these CPUs.
    pub cpus: Option<Vec<u32>>,
    /// Unless empty, count only the waits that begin in these cgroups or below them.
    pub cgroup_ids: Vec<u64>,
    /// Shorter waits may be summed.
    pub threshold: Duration,
    pub key_by_cpu: bool,
    /// Send every wait, with what ended it.
    pub wakers: bool,
    pub command_lines: bool,
}
