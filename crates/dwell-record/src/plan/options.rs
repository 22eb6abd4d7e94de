//! What to record, and how.

use std::time::Duration;

use dwell_format::offcpu::Layout;
use dwell_kernel::event::EventSpec;

#[derive(Debug, Default)]
pub struct Options {
    /// Empty for the default event.
    pub events: Vec<EventSpec>,
    /// `None` for each event's default.
    pub rate: Option<Rate>,
    /// For events without a modifier that chooses.
    pub only: Option<Level>,
    pub call_graph: Option<CallGraph>,
    /// The one side whose frames the samples' stacks have. Not beside `off_cpu`.
    pub chains_only: Option<Level>,
    /// Store stack copies, and leave their unwinding to the reader.
    pub keep_stacks: bool,
    pub no_runtime_frames: bool,
    pub no_inherit: bool,
    pub sample_cpu: bool,
    pub sample_address: bool,
    pub all_cgroups: bool,
    pub switch_events: bool,
    pub clock: Clock,
    /// How long after the start sampling begins, unless it is enabled earlier.
    pub delay: Duration,
    /// The size of each CPU's ring of samples: a power of two, and at least a page.
    pub ring_bytes: Option<usize>,
    pub zstd_level: Option<i32>,
    /// Copy nothing into the cache.
    pub no_cache: bool,
    /// Beside running processes, also take the children that they have already.
    pub descendants: bool,
    pub off_cpu: Option<OffCpuOptions>,
    /// Only beside `off_cpu`.
    pub wakers: Option<WakerOptions>,
    /// Give each thread a timer of its own, even where one for each CPU would serve.
    pub thread_timers: bool,
    /// Only beside `off_cpu`, for a ring with files.
    pub trigger: Option<Trigger>,
    /// The recording stops once its files have this many bytes together.
    pub max_size: Option<u64>,
    /// dwell's own arguments, for the header.
    pub command_line: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct OffCpuOptions {
    pub threshold: Duration,
    pub layout: Layout,
}

/// A wait that has a snapshot written.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub wait: Duration,
    /// It must be on the wait's stack.
    pub function: Option<String>,
    /// The least time from one to the next. `None` for the ring's window.
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct WakerOptions {
    pub command_lines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    User,
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Samples a second.
    Frequency(u64),
    /// As many as the kernel allows.
    Highest,
    /// Events between samples.
    Period(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// The kernel follows frame pointers, to its own limit or to this many frames.
    FramePointers { max_frames: Option<u16> },
    /// The kernel copies this much of the stack, for unwinding by the binaries' tables.
    Dwarf { stack_bytes: u32 },
}

impl CallGraph {
    /// Four times perf's. A sample takes the whole size in the ring, used or not, so the largest
    /// copy would halve the time for which the ring can wait for us.
    pub const DEFAULT_STACK_BYTES: u32 = 32 << 10;
    /// A record's size has 16 bits.
    pub const MAX_STACK_BYTES: u32 = 65528;
    pub const DWARF: Self = Self::Dwarf { stack_bytes: Self::DEFAULT_STACK_BYTES };
}

/// The clock that stamps records. The default is the one that BPF programs and JIT dumps use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    Realtime = 0,
    #[default]
    Monotonic = 1,
    MonotonicRaw = 4,
    Boottime = 7,
    Tai = 11,
}

impl Clock {
    /// The kernel's number for it.
    pub(crate) fn id(self) -> i32 {
        self as i32
    }
}
