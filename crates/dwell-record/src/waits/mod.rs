//! Decides how each wait is stored: alone or in a total, whole or cut at a checkpoint.
//!
//! ```text
//!             open for a second              ends                 Closed, then Waited
//!   a wait ---------------------> Opened ------------------------------------------->
//!      |                             |   a checkpoint that cuts   Closed, then Waited
//!      |                             '--------------------------> for the part so far
//!      | ends
//!      '---> Waited at once if it reaches the threshold, else in a total at the next checkpoint
//! ```
//!
//! A wait across a seam stays out of the totals whatever its length, so that its parts can be
//! joined again, or clipped. With wakers, every wait and part of one is also an Edge.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use dwell_kernel::tracer::{self, State};
use hashbrown::{HashMap, HashSet};

use crate::budget::MOST_TOTALS;
use crate::stream::{Checkpoint, Event, Kind, Stack, Wait};

/// What the waits of one total have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    serial: u32,
    name: u32,
    cpu: u32,
    state: State,
    cgroup: u64,
    stacks: [u64; 2],
}

impl Key {
    fn of(wait: &Wait) -> Self {
        let tracer::Wait { serial, name, cpu, state, cgroup, .. } = wait.measured;
        let key = |stack: &Option<Arc<Stack>>| stack.as_ref().map_or(0, |stack| stack.key);
        Self { serial, name, cpu, state, cgroup, stacks: [key(&wait.user), key(&wait.kernel)] }
    }
}

#[derive(Default)]
pub struct Waits {
    /// In nanoseconds.
    threshold: u64,
    keeps_edges: bool,
    totals: HashMap<Key, Box<Wait>>,
    /// The tid and begin of the waits that were announced as open, by the thread's serial.
    opened: HashMap<u32, (u32, u64)>,
    /// When the latest wait of each thread began, if it ended since the last checkpoint. The last
    /// list of open waits is older than its checkpoint's place in the stream, and may hold these.
    ended: HashMap<u32, u64>,
    /// For each thread whose open wait was cut, up to when it has been written.
    cut_at: HashMap<u32, u64>,
    /// The time of the latest one.
    seam: Option<u64>,
}

impl Waits {
    pub fn new(threshold: u64, keeps_edges: bool) -> Self {
        Self { threshold, keeps_edges, ..Self::default() }
    }

    pub fn book(&mut self, events: Vec<Event>) -> Vec<Event> {
        let mut out = Vec::with_capacity(events.len());
        for Event { time, kind } in events {
            match kind {
                Kind::Wait(wait) => {
                    self.ended.insert(wait.measured.serial, wait.measured.begin);
                    self.end(wait, &mut out);
                }
                Kind::Checkpoint(mut checkpoint) => {
                    self.checkpoint(&mut checkpoint, &mut out);
                    out.push(Kind::Checkpoint(checkpoint).at(time));
                }
                kind => out.push(kind.at(time)),
            }
        }
        out
    }

    fn end(&mut self, mut wait: Box<Wait>, out: &mut Vec<Event>) {
        let tracer::Wait { serial, begin, end, duration, .. } = wait.measured;
        if let Some((tid, _)) = self.opened.remove(&serial) {
            out.push(Kind::Closed { tid }.at(end));
        }
        if let Some(written_until) = self.cut_at.remove(&serial)
            && !deduct(&mut wait.measured, written_until)
        {
            return;
        }
        if duration >= self.threshold || self.seam.is_some_and(|seam| begin <= seam) {
            out.push(Kind::Waited { wait: wait.clone(), is_total: false }.at(end));
        } else {
            self.add_to_total(&wait, out);
        }
        if self.keeps_edges {
            out.push(Kind::Edge(wait).at(end));
        }
    }

    fn add_to_total(&mut self, wait: &Wait, out: &mut Vec<Event>) {
        let Some(total) = self.totals.get_mut(&Key::of(wait)) else {
            if self.totals.len() >= MOST_TOTALS {
                self.flush(out);
            }
            self.totals.insert(Key::of(wait), Box::new(wait.clone()));
            return;
        };
        let (total, more) = (&mut total.measured, &wait.measured);
        (total.begin, total.end) = (total.begin.min(more.begin), total.end.max(more.end));
        total.duration += more.duration;
        total.runnable += more.runnable;
        total.count += more.count;
    }

    /// A total is stamped with the end of its last wait, when its thread had that name and those maps.
    fn flush(&mut self, out: &mut Vec<Event>) {
        let mut totals: Vec<_> = self.totals.drain().collect();
        totals.sort_unstable_by_key(|(key, total)| (total.measured.end, *key));
        for (_, wait) in totals {
            let end = wait.measured.end;
            out.push(Kind::Waited { wait, is_total: true }.at(end));
        }
    }

    fn checkpoint(&mut self, checkpoint: &mut Checkpoint, out: &mut Vec<Event>) {
        // The end of a wait that was cut may have found the ring full, and be first in a total.
        checkpoint.totals.retain_mut(|Wait { measured, .. }| {
            match self.cut_at.get(&measured.serial).copied() {
                Some(cut) if (measured.begin..measured.end).contains(&cut) => {
                    self.cut_at.remove(&measured.serial);
                    deduct(measured, cut)
                }
                _ => true,
            }
        });
        if checkpoint.enables == Some(true) {
            self.cut_at.clear();
        }
        self.seam = checkpoint.is_seam.then_some(checkpoint.at).or(self.seam);
        let ended = std::mem::take(&mut self.ended);
        let is_open = |wait: &Wait| {
            ended.get(&wait.measured.serial).is_none_or(|&begin| begin < wait.measured.begin)
        };
        let open: Vec<_> =
            checkpoint.open.drain(..).map(|(wait, _)| wait).filter(is_open).collect();
        // The end of an announced wait may have found the ring full, and be in a total.
        let listed: HashSet<_> =
            open.iter().map(|wait| (wait.measured.serial, wait.measured.begin)).collect();
        let gone =
            self.opened.extract_if(|&serial, &mut (_, begin)| !listed.contains(&(serial, begin)));
        out.extend(gone.map(|(_, (tid, _))| Kind::Closed { tid }.at(checkpoint.at)));

        if !checkpoint.cuts && !checkpoint.asks.is_empty() {
            checkpoint.open.extend(open.iter().map(|wait| (wait.clone(), Vec::new())));
        }
        for mut wait in open {
            let tracer::Wait { serial, tid, begin, end, .. } = wait.measured;
            if checkpoint.cuts {
                self.end(wait.into(), out);
                self.cut_at.insert(serial, end);
            } else if self.opened.insert(serial, (tid, begin)).is_none() {
                clip(&mut wait.measured, self.cut_at.get(&serial).copied().unwrap_or(0));
                out.push(Kind::Opened(wait.into()).at(checkpoint.at));
            }
        }
        for total in checkpoint.totals.drain(..) {
            self.add_to_total(&total, out);
        }
        self.flush(out);
    }
}

/// Takes off what has been written of a wait, or of the first in a total, and says whether any is
/// left. The wait has been counted too.
fn deduct(wait: &mut tracer::Wait, written_until: u64) -> bool {
    if wait.begin < written_until {
        wait.count = wait.count.saturating_sub(1);
        shorten(wait, written_until, wait.duration.saturating_sub(written_until - wait.begin));
    }
    wait.duration > 0
}

/// Leaves the part of a wait after `from`, and says whether there is any. A total is taken to be
/// spread evenly.
pub fn clip(wait: &mut tracer::Wait, from: u64) -> bool {
    if wait.begin < from {
        let (part, whole) = (wait.end.saturating_sub(from), wait.end.saturating_sub(wait.begin));
        let duration = u128::from(wait.duration) * u128::from(part) / u128::from(whole.max(1));
        shorten(wait, from, duration as u64);
    }
    wait.duration > 0
}

fn shorten(wait: &mut tracer::Wait, begin: u64, duration: u64) {
    (wait.begin, wait.duration, wait.runnable) = (begin, duration, wait.runnable.min(duration));
    wait.marks.is_found = true;
    if std::mem::take(&mut wait.marks.is_first) {
        wait.wake = tracer::Wake::None;
    }
}
