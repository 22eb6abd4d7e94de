//! Asks the ring for a snapshot when a wait lasts too long.
//!
//! ```text
//!   reaches the limit           ends                  a checkpoint that lists all
//!   -----------------> Awaited ------> Due -------------------------------------> (done)
//!    unless one did       |             ^
//!    too recently         | lasts on    | ends after all
//!                         v             |
//!                      Overdue ------> Shown ----> (given up)
//! ```
//!
//! So a snapshot holds the whole wait with what ended it, and a hang has one while it hangs.

mod function;
#[cfg(test)]
mod tests;

use std::time::Duration;

use dwell_format::text::counted;
use dwell_kernel::tracer;
use dwell_tasks::Space;

pub use self::function::Function;
use crate::remote::Request;
use crate::stream::{Ask, Checkpoint, Event, Kind, Wait};
use crate::{Remote, Trigger, nanoseconds};

const SECOND: u64 = 1_000_000_000;
/// After the limit, the end of a wait is awaited for a window, within these bounds.
const PATIENCE: [u64; 2] = [SECOND, 5 * SECOND];
/// A wait that has been shown holds the ring's past for so many windows more, or for a minute.
const WINDOWS_FOLLOWED: u64 = 4;
/// Further triggers are skipped while so many waits are followed.
const MOST_FOLLOWED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Awaited,
    Overdue,
    Shown,
    Due { end: u64 },
}

struct Fired {
    serial: u32,
    begin: u64,
    thread: String,
    phase: Phase,
}

/// Times are in nanoseconds.
pub struct Triggers {
    limit: u64,
    interval: u64,
    window: u64,
    function: Option<Function>,
    remote: Remote,
    /// The waits that had reached the limit by this checkpoint have been judged.
    judged_until: u64,
    last_fired: Option<u64>,
    followed: Vec<Fired>,
    has_asked: bool,
    skipped: u64,
}

impl Triggers {
    pub fn new(
        trigger: &Trigger,
        window: Duration,
        function: Option<Function>,
        remote: Remote,
    ) -> Self {
        Self {
            limit: nanoseconds(trigger.wait),
            interval: nanoseconds(trigger.interval.unwrap_or(window)),
            window: nanoseconds(window),
            function,
            remote,
            judged_until: 0,
            last_fired: None,
            followed: Vec::new(),
            has_asked: false,
            skipped: 0,
        }
    }

    /// Takes the maps out of the waits, and adds its asks to the checkpoints.
    pub fn watch(&mut self, events: &mut [Event], kernel: &Space) {
        for event in events {
            match &mut event.kind {
                Kind::Wait(wait) => {
                    self.judge(wait, kernel);
                    let tracer::Wait { serial, begin, end, .. } = wait.measured;
                    let mut followed = self.followed.iter_mut();
                    if let Some(it) = followed.find(|it| (it.serial, it.begin) == (serial, begin)) {
                        it.phase = Phase::Due { end };
                    }
                }
                Kind::Checkpoint(checkpoint) => self.checkpoint(checkpoint, kernel),
                _ => {}
            }
        }
        let is_ready = |it: &Fired| matches!(it.phase, Phase::Due { .. } | Phase::Overdue);
        if self.followed.iter().any(is_ready) && !std::mem::replace(&mut self.has_asked, true) {
            self.remote.send(Request::Ask(Ask::Look));
        }
    }

    fn judge(&mut self, wait: &mut Wait, kernel: &Space) {
        let (name, space) = *wait.thread.take().unwrap_or_default();
        let tracer::Wait { serial, tid, begin, duration, .. } = wait.measured;
        let reached_at = begin.saturating_add(self.limit);
        if duration < self.limit
            || reached_at <= self.judged_until
            || self.function.as_mut().is_some_and(|it| !it.is_on(wait, &space, kernel))
        {
            return;
        }
        let is_too_soon =
            self.last_fired.is_some_and(|last| reached_at.abs_diff(last) < self.interval);
        if is_too_soon || self.followed.len() == MOST_FOLLOWED {
            self.skipped += 1;
            return;
        }
        self.last_fired = Some(reached_at);
        let thread = format!("{name} ({tid})");
        self.followed.push(Fired { serial, begin, thread, phase: Phase::Awaited });
    }

    fn checkpoint(&mut self, checkpoint: &mut Checkpoint, kernel: &Space) {
        let at = checkpoint.at;
        checkpoint.open.sort_by_key(|(wait, _)| wait.measured.begin);
        checkpoint.open.iter_mut().for_each(|(wait, _)| self.judge(wait, kernel));
        self.judged_until = at;

        let (lead, limit) = (self.window / 2, self.limit);
        let overtime = |fired: &Fired| at.saturating_sub(fired.begin).saturating_sub(limit);
        let patience = self.window.clamp(PATIENCE[0], PATIENCE[1]);
        for fired in self.followed.iter_mut().filter(|it| it.phase == Phase::Awaited) {
            // After a cut, its end will not be heard of.
            if overtime(fired) >= patience || checkpoint.cuts {
                fired.phase = Phase::Overdue;
            }
        }
        // Any wait may yet turn out to be a trigger, up to a checkpoint after it reaches the limit.
        let earliest = self.followed.iter().map(|fired| fired.begin);
        let earliest = earliest.fold(at.saturating_sub(limit), u64::min);
        checkpoint.keeps_from = Some(earliest.saturating_sub(lead));

        if checkpoint.is_last || !checkpoint.asks.is_empty() {
            self.has_asked = false;
            for index in 0..self.followed.len() {
                let Some(reason) = self.reason(&self.followed[index], at) else { continue };
                let since = self.followed[index].begin.saturating_sub(lead);
                checkpoint.asks.push(Ask::Triggered { reason, since });
                if self.followed[index].phase == Phase::Overdue {
                    self.followed[index].phase = Phase::Shown;
                }
            }
            self.followed.retain(|fired| !matches!(fired.phase, Phase::Due { .. }));
        }
        let longest = self.window.saturating_mul(WINDOWS_FOLLOWED).max(60 * SECOND);
        self.followed.retain(|fired| fired.phase != Phase::Shown || overtime(fired) < longest);
    }

    /// `None` for a wait that needs no snapshot now.
    fn reason(&self, Fired { begin, thread, phase, .. }: &Fired, at: u64) -> Option<String> {
        let (verb, end, rest) = match *phase {
            Phase::Due { end } => ("waited", end, ""),
            Phase::Overdue => ("has waited", at, ", and still does"),
            Phase::Awaited | Phase::Shown => return None,
        };
        let place = self.function.as_ref().map(|it| format!(" under {}", it.name));
        let milliseconds = end.saturating_sub(*begin) as f64 / 1e6;
        let skipped = self.warning().map(|_| format!(" ({} skipped so far)", self.skipped));
        let (place, skipped) = (place.unwrap_or_default(), skipped.unwrap_or_default());
        Some(format!("{thread} {verb} {milliseconds:.1} ms{place}{rest}{skipped}"))
    }

    pub fn warning(&self) -> Option<String> {
        (self.skipped > 0).then(|| {
            format!(
                "skipped {}, to keep to one in {:?} (set by --trigger-interval)",
                counted(self.skipped, "trigger"),
                Duration::from_nanos(self.interval)
            )
        })
    }
}
