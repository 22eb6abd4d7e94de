//! Every wait with what ended it, as `record --wakers` stores them.
//!
//! They travel in the raw data of the samples of a dummy event, which perf reads and does not
//! print. The data are a version and then entries, of numbers in LEB128 and of texts after their
//! lengths. A payload needs nothing from another but its stacks, which go by numbers that a file
//! never uses twice. So payloads may be read in any order, and a lost one spoils no other.

mod decoder;
mod encoder;
#[cfg(test)]
mod tests;

pub use decoder::{Decoder, Entry, Malformed};
pub use encoder::{Encoder, Stack};

use crate::attr::{field, software};
use crate::{Attr, Event};

pub const EVENT_NAME: &str = "wakers";
pub const VERSION: u64 = 1;
/// In the upper half of `config1`: `DWAK`. The lower half is the version.
const MARK: u64 = 0x4457_414b;
/// Beside the ids of the off-CPU events.
const ID: u64 = 0x4457_0000_0000_0010;
/// A longer text is cut.
pub const LONGEST_TEXT: usize = 8 << 10;

/// The event, for a recording whose other events are like `like`, which must sample
/// [`field::IDENTIFIER`]. It goes last among them.
pub fn event(like: &Attr) -> Event {
    let attr = like.companion(software::DUMMY, MARK << 32 | VERSION, field::CALLCHAIN | field::RAW);
    Event { attr, ids: vec![ID], name: EVENT_NAME.to_owned() }
}

/// Whether `event` is one that [`event`] made, in any version.
pub fn is_event(event: &Event) -> bool {
    event.attr.is_software(software::DUMMY) && event.attr.config1 >> 32 == MARK
}

/// One stretch that a thread spent off the CPU. `S` stands for a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait<'a, S> {
    pub pid: i32,
    pub tid: i32,
    pub begin: u64,
    /// When it was woken, if it was. From then to `end` it waited for a CPU.
    pub woken: Option<u64>,
    pub end: u64,
    pub state: State,
    pub marks: Marks,
    pub stack: Option<S>,
    pub cause: Cause<'a, S>,
    pub object: Option<Object<'a>>,
    /// How many waits of this thread were lost since its last one that is stored.
    pub lost_before: u64,
}

impl<'a, S> Wait<'a, S> {
    /// The same wait, with something else standing for its stack and its waker's.
    pub fn map_stacks<T>(self, mut map: impl FnMut(S) -> T) -> Wait<'a, T> {
        let Self { pid, tid, begin, woken, end, state, marks, object, lost_before, .. } = self;
        let stack = self.stack.map(&mut map);
        let cause = match self.cause {
            Cause::None => Cause::None,
            Cause::Unknown => Cause::Unknown,
            Cause::Timer => Cause::Timer,
            Cause::Disk => Cause::Disk,
            Cause::Network => Cause::Network,
            Cause::Interrupt => Cause::Interrupt,
            Cause::Thread { pid, tid, stack } => Cause::Thread { pid, tid, stack: stack.map(map) },
            Cause::Outside { pid, tid, name } => Cause::Outside { pid, tid, name },
        };
        Wait { pid, tid, begin, woken, end, state, marks, stack, cause, object, lost_before }
    }
}

impl<S> Default for Wait<'_, S> {
    fn default() -> Self {
        Self {
            pid: 0,
            tid: 0,
            begin: 0,
            woken: None,
            end: 0,
            state: State::Interruptible,
            marks: Marks::default(),
            stack: None,
            cause: Cause::None,
            object: None,
            lost_before: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    Interruptible,
    Uninterruptible,
    Preempted,
    /// From a thread's birth to its first run. The waker is its creator.
    New,
}

impl State {
    /// In the order of their stored numbers.
    pub const ALL: [Self; 4] =
        [Self::Interruptible, Self::Uninterruptible, Self::Preempted, Self::New];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    /// It waited for a CPU because its cgroup had used its quota up.
    pub is_throttled: bool,
    /// It was open when the recording began, so it is longer than it seems.
    pub is_found: bool,
    /// It was open when the recording ended.
    pub is_cut: bool,
}

/// What ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause<'a, S> {
    /// Nothing did: the thread was preempted, or still waits.
    None,
    Unknown,
    Timer,
    Disk,
    Network,
    Interrupt,
    /// A thread that the recording follows, with its stack at the wake-up.
    Thread {
        pid: i32,
        tid: i32,
        stack: Option<S>,
    },
    /// A task that the recording does not follow.
    Outside {
        pid: i32,
        tid: i32,
        name: &'a [u8],
    },
}

/// What a long wait was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object<'a> {
    /// `owner` is the thread that the word 8 bytes past the futex names, if it names one. That
    /// means something only in a glibc mutex.
    Futex {
        address: u64,
        owner: Option<i32>,
    },
    File {
        path: &'a [u8],
    },
    Pipe {
        inode: u64,
    },
    Socket {
        peer: &'a [u8],
    },
    /// The holder is a process and its name.
    FileLock {
        path: &'a [u8],
        holder: Option<(i32, &'a [u8])>,
    },
    Other {
        text: &'a [u8],
    },
}

/// What was recorded: a command that the recorder started, or a process that it attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub pid: i32,
    /// From when it was followed.
    pub time: u64,
    pub is_command: bool,
}

/// The number that starts an entry. From [`tag::FIRST_WAIT`] on, it is a wait of that shape.
mod tag {
    pub const END: u64 = 0;
    pub const STACK: u64 = 1;
    /// What like waits share: all but their times. Shapes count from 0 in each payload.
    pub const SHAPE: u64 = 2;
    /// Of the next wait, as is `LOST`.
    pub const OBJECT: u64 = 3;
    pub const LOST: u64 = 4;
    pub const COMMAND_LINE: u64 = 5;
    pub const TARGET: u64 = 6;
    pub const FIRST_WAIT: u64 = 8;
}

/// The bits of a shape's flags, above the two of its state.
mod bit {
    pub const WOKEN: u64 = 1 << 2;
    pub const THROTTLED: u64 = 1 << 3;
    pub const FOUND: u64 = 1 << 4;
    pub const CUT: u64 = 1 << 5;
}
