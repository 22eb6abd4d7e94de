//! A recording added up: one row for each distinct stack and thread, with every frame named.

use std::ops::Deref;
use std::sync::Arc;

use dwell_format::offcpu::TimeKind;
use dwell_symbols::Binary;
pub use dwell_symbols::{Inlined, SourceLine, Symbol};
pub use dwell_tasks::Dso;
use zerocopy::{Immutable, IntoBytes};

use crate::State;
use crate::intern::Stacks;

/// An index into [`Profile::frames`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct FrameId(pub u32);

/// An index for [`Profile::stack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

/// What rows are told apart by, besides event, thread, name and stack. Each one costs rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// Keep callers. Without this a stack is the sampled frame alone.
    pub callers: bool,
    pub cpu: bool,
    /// Keep the text of tracepoints.
    pub trace: bool,
}

/// The samples that passed the filter. Ids and order follow from the content, so they are the same
/// for any number of jobs. All text is printable.
#[derive(Debug, Default)]
pub struct Profile {
    /// In the recording's order.
    pub events: Vec<EventTotal>,
    pub rows: Vec<Row>,
    pub frames: Vec<Frame>,
    pub(crate) stacks: Stacks,
}

impl Profile {
    /// The frames of a stack, sampled frame first and outermost caller last. Never empty.
    pub fn stack(&self, id: StackId) -> &[FrameId] {
        self.stacks.get(id.0 as usize)
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.0 as usize]
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventTotal {
    pub name: String,
    /// Set when periods are nanoseconds.
    pub time: Option<TimeKind>,
    /// Whether the event recorded callers.
    pub has_stacks: bool,
    /// Over the rows.
    pub samples: u64,
    pub period: u64,
    /// With what `--comms`, `--pid`, `--tid`, `--dsos` and `--symbols` left out: perf's 100%.
    pub unfiltered_samples: u64,
    pub unfiltered_period: u64,
}

/// What tells rows apart, besides their frames.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels {
    /// An index into [`Profile::events`].
    pub event: usize,
    pub pid: i32,
    pub tid: i32,
    pub comm: Arc<str>,
    pub cpu: Option<u32>,
    pub cgroup: Option<Arc<str>>,
    /// `None` where periods are no times. The runnable part of waits is a row without samples.
    pub state: Option<State>,
    pub trace: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// Shared, since millions of rows may have the same. A row derefs to them.
    pub labels: Arc<Labels>,
    /// The frame of the sample's own address, which Self credits. Nearly always the stack's first.
    pub leaf: FrameId,
    pub stack: StackId,
    pub samples: u64,
    pub period: u64,
}

impl Deref for Row {
    type Target = Labels;

    #[inline]
    fn deref(&self) -> &Labels {
        &self.labels
    }
}

/// One address in one binary.
#[derive(Clone, Debug)]
pub struct Frame {
    pub dso: Arc<Dso>,
    /// The offset in the file. For the kernel, JIT code and unknown memory, the address.
    pub offset: u64,
    pub is_kernel: bool,
    /// `[truncated]` and `[stack lost]` are symbols of the dso `[unknown]`.
    pub symbol: Option<Symbol>,
    /// The functions inlined here, innermost first. Empty under `--no-inline`.
    pub inlined: Vec<Inlined>,
    /// The place in the function that `symbol` names, when inlines or lines were asked for.
    pub line: Option<SourceLine>,
    /// `None` where no binary holds the code.
    pub origin: Option<Origin>,
}

impl Frame {
    /// An offset within the instruction that the frame stands for. For a caller that is its call.
    pub fn instruction(&self) -> u64 {
        self.origin.as_ref().map_or(self.offset, |origin| origin.instruction)
    }
}

/// Where a frame's machine code and source lines can be looked up.
#[derive(Clone, Debug)]
pub struct Origin {
    pub(crate) binary: Arc<Binary>,
    /// Which code was there at the time, where a JIT reuses addresses.
    pub(crate) version: u32,
    pub(crate) instruction: u64,
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.binary, &other.binary)
            && (self.version, self.instruction) == (other.version, other.instruction)
    }
}
