//! The events that measure time off the CPU.

/// What a period of one of the time events was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimeKind {
    Running,
    Blocked,
    Preempted,
}

/// How a blocked thread slept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitState {
    Interruptible,
    Uninterruptible,
}
