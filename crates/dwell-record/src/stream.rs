//! What flows through the stages.

use std::ops::Range;
use std::sync::Arc;

use dwell_format::notes::RuntimeFrame;
use dwell_format::record::Record;
use dwell_format::wakes::Target;
use dwell_kernel::tracer::{self, CommandLine, Facts, Hints, Losses, Object, StackCopy, Walked};
use dwell_tasks::{Change, Space};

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

#[derive(Clone, Debug, Default)]
pub struct Wait {
    pub measured: tracer::Wait,
    pub object: Option<Object>,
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// The first fault that was found.
    pub fn or(self, other: Self) -> Self {
        if self == Self::Whole { other } else { self }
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
}

/// An instant at which the totals are flushed and the open waits are looked at.
#[derive(Default)]
pub struct Checkpoint {
    pub at: u64,
    /// Whether every open wait is split here, so that what came before stands alone and a sink
    /// may start afresh. The last checkpoint cuts.
    pub cuts: bool,
    /// The kernel's, since the previous checkpoint.
    pub totals: Vec<Wait>,
    /// All that are open if it cuts, else the long ones. With kernel frames that have no id.
    pub open: Vec<(Wait, Vec<u64>)>,
}
