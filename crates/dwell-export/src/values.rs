//! Values that several formats spell alike.

use dwell_format::offcpu::{TimeKind, WaitState};

/// For formats without unsigned numbers. Only a damaged recording comes near the limit.
pub(crate) fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// What a thread was doing during a period of time. perf records no state for its waits.
pub(crate) fn state_name(kind: Option<TimeKind>, state: Option<WaitState>) -> Option<&'static str> {
    Some(match (kind?, state) {
        (TimeKind::Running, _) => "running",
        (TimeKind::Preempted, _) => "preempted",
        (TimeKind::Blocked, Some(WaitState::Interruptible)) => "interruptible",
        (TimeKind::Blocked, Some(WaitState::Uninterruptible)) => "uninterruptible",
        (TimeKind::Blocked, None) => "blocked",
    })
}
