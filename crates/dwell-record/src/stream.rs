//! What flows through the stages.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use dwell_format::notes::RuntimeFrame;
use dwell_format::record::Record;
use dwell_format::wakes::Target;
use dwell_kernel::tracer::{self, CommandLine, Facts, Hints, Losses, Object, StackCopy, Walked};
use dwell_tasks::{Change, Space};

use crate::{Kept, Snapshot};

pub struct Event {
    /// On the recording's clock. 0 for what has no time, which puts it first.
    pub time: u64,
    pub kind: Kind,
}

pub enum Kind {
    Task(Box<(Reporter, Change)>),
    Sample(Sample),
    /// A record that no stage looks into, such as a context switch.
    Other(Reporter, Recorded),
    /// The frames behind a stack id, or part of them. These four end in `stacks`.
    Walked(Box<Walked>),
    Copy(Box<StackCopy>, Option<Arc<Space>>),
    Hints(Arc<Hints>),
    Facts(Box<Facts>),
    /// As the kernel reports it. `waits` turns it into the next four.
    Wait(Box<Wait>),
    /// A sample of time off the CPU: one wait, or a total.
    Waited {
        wait: Box<Wait>,
        is_total: bool,
    },
    /// A wait with what ended it.
    Edge(Box<Wait>),
    /// A wait has lasted so long that a killed recording should show it.
    Opened(Box<Wait>),
    /// A thread's wait that was announced is over, or is about to be written.
    Closed {
        tid: u32,
    },
    CommandLine(Box<CommandLine>),
    Target(Target),
    /// Facts about a binary, as `dwell_format::notes`.
    Notes(Vec<u8>),
    Loss(Box<Loss>),
    Checkpoint(Box<Checkpoint>),
}

impl Kind {
    pub fn at(self, time: u64) -> Event {
        Event { time, kind: self }
    }
}

/// The thread, CPU and descriptor that a record came from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reporter {
    pub pid: i32,
    pub tid: i32,
    pub cpu: u32,
    pub descriptor: u64,
}

/// One of the kernel's records, in the buffer that its ring was emptied into.
pub struct Recorded {
    pub buffer: Arc<Vec<u8>>,
    pub range: Range<u32>,
}

impl Recorded {
    pub fn record(&self) -> Record<'_> {
        let bytes = &self.buffer[self.range.start as usize..self.range.end as usize];
        Record::first(bytes).expect("a ring gives whole records")
    }
}

pub struct Sample {
    /// An index into the plan's sampled events.
    pub event: u32,
    pub reporter: Reporter,
    pub period: u64,
    pub fields: Fields,
    /// The maps of its time, from `tasks`, if it holds a copy to unwind.
    pub space: Option<Arc<Space>>,
    /// From `stacks`. `None` if the record's own chain, or lack of one, is to be stored.
    pub stack: Option<Box<Stack>>,
}

pub enum Fields {
    Recorded(Recorded),
    /// From the walker in the kernel.
    Walked(Box<tracer::Sample>),
}

#[derive(Clone, Default)]
pub struct Wait {
    pub measured: tracer::Wait,
    pub object: Option<Object>,
    /// Its thread's name and maps, from `tasks` to `triggers`, if it is long enough for a trigger.
    pub thread: Option<Box<(Arc<str>, Arc<Space>)>>,
    /// These three come from `stacks`.
    pub user: Option<Arc<Stack>>,
    pub kernel: Option<Arc<Stack>>,
    pub waker: Option<Arc<Stack>>,
}

impl From<tracer::Wait> for Wait {
    fn from(measured: tracer::Wait) -> Self {
        Self { measured, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    Kernel(u64),
    Native(u64),
    /// Of Python or Java. A hosted one is shown in place of the native frame before it.
    Runtime {
        frame: Arc<RuntimeFrame>,
        is_hosted: bool,
    },
    /// A word of a guest's or a hypervisor's chain, which may be a marker.
    Foreign(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Stands for these frames in this code, among the stacks of waits.
    pub key: u64,
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub end: End,
}

/// Whether a stack reaches its first frame, and if not, why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    #[default]
    Whole,
    /// It is whole, but a caller in it was a guess.
    Guessed,
    /// It outgrew the copy that a sample has room for.
    CutAtSampleCopy,
    /// It outgrew a copy that the walker made.
    CutAtWalkerCopy,
    /// At the kernel's limit on a chain of frame pointers.
    CutAtKernelLimit,
    /// At this many frames, which is our limit or the user's.
    CutAtDepth(u16),
    CutUnwinding,
    Lost,
    /// Its native frames are whole, but some or all of its language's are missing.
    WithoutRuntime,
}

impl End {
    /// The first fault that was found. A guess is the least of them.
    pub fn or(self, other: Self) -> Self {
        if self == Self::Whole || self == Self::Guessed && other != Self::Whole {
            other
        } else {
            self
        }
    }
}

/// Something that the recording lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Records that found a ring full.
    Samples {
        count: u64,
        cpu: u32,
        descriptor: u64,
    },
    TaskRecords {
        count: u64,
        cpu: u32,
    },
    DroppedByPmu(u64),
    /// The BPF programs' counts so far.
    Tracer(Losses),
    ChildrenLeftOut(Vec<u32>),
    ProcessesRefused(u64),
    /// The processes whose maps we may not read.
    MapsHidden(Vec<u32>),
    LateCpu(u32),
    /// The kernel ended a process's events as it began to run this program.
    EventsEnded(Vec<u8>),
    /// The threads so far whose sampled running time is far from their measured time.
    RunningTime {
        threads: u64,
        sampled: u64,
        measured: u64,
    },
    RulesRefused(String),
    /// Each reason so far for which a program has none of its language's frames.
    RuntimesRefused(Vec<String>),
    /// The cgroup of this name was made anew, and followed a moment later.
    CgroupReplaced(String),
    /// Waits are enabled again, after a pause.
    Paused,
    /// A snapshot holds fewer nanoseconds than it should, for want of more bytes of memory.
    WindowShortened {
        held: u64,
        wanted: u64,
        memory: usize,
    },
}

impl Loss {
    /// Whether later files of the same recording must know of it too.
    pub fn outlasts_its_file(&self) -> bool {
        matches!(
            self,
            Self::Tracer(_)
                | Self::RunningTime { .. }
                | Self::ChildrenLeftOut(_)
                | Self::ProcessesRefused(_)
                | Self::MapsHidden(_)
                | Self::LateCpu(_)
                | Self::RulesRefused(_)
                | Self::RuntimesRefused(_)
        )
    }

    /// Of two that tell how things stand, whether this one makes `older` obsolete.
    pub fn replaces(&self, older: &Self) -> bool {
        match self {
            Self::LateCpu(_) => self == older,
            _ => std::mem::discriminant(self) == std::mem::discriminant(older),
        }
    }
}

/// An instant at which the totals are flushed and the open waits are looked at. In the stream it
/// stands exactly at that time, but for the last one, which comes after everything.
#[derive(Default)]
pub struct Checkpoint {
    pub at: u64,
    /// Whether every open wait is split here, so that what came before stands alone and a sink
    /// may start afresh. The last checkpoint cuts.
    pub cuts: bool,
    pub is_last: bool,
    /// Whether a file or a span may begin here, so that a wait across it must stay out of totals.
    pub is_seam: bool,
    /// Waits count from here on, or cease to.
    pub enables: Option<bool>,
    pub asks: Vec<Ask>,
    /// The kernel's, since the previous checkpoint.
    pub totals: Vec<Wait>,
    /// Those that began before `lists_before`, each with the kernel frames that have no id.
    pub open: Vec<(Wait, Vec<u64>)>,
    pub lists_before: u64,
    /// From `triggers`: a ring must not drop what came after this time.
    pub keeps_from: Option<u64>,
    /// For the names that a file which ends here needs.
    pub kept: Kept,
}

/// What a checkpoint is made for, besides the routine. It then lists every open wait.
pub enum Ask {
    /// The end of a part of a series, or a file of a ring's window. Whoever waits for that has the
    /// other end of `_done`.
    File {
        _done: Option<Sender<()>>,
    },
    Snapshot(Sender<Snapshot>),
    /// `triggers` has something to add to it.
    Look,
    /// A file of a ring's window, which reaches back to `since` at least.
    Triggered {
        reason: String,
        since: u64,
    },
}

impl Ask {
    pub const FILE: Self = Self::File { _done: None };
}
