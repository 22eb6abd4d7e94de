//! Makes whole waits of the parts that seams, snapshots and timeouts leave.

use dwell_format::text::printable;
use dwell_format::wakes::{self, Cause, Marks, State};

use super::{Gatherer, NO_STACK, Pending, Track, text};
use crate::Waited;
use crate::causes::harvest::Plain;
use crate::causes::timeline::{Shape, Stored};
use crate::causes::{Ending, Manner, Object, Result, StackRef, ThreadId};

/// Later ones are left out.
const MOST_OBJECTS: usize = 1 << 17;
/// A thread that waits for a lock again within this time has only looked whether it is free.
const RETRY: u64 = 200_000;

/// A wait, or what is known of it so far.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// Its begin, wake-up and end.
    times: [u64; 3],
    shape: Shape<Pending>,
    waker: u32,
}

impl Part {
    /// The whole wait, if `next` is the rest of this one. A snapshot may repeat its begin.
    fn join(self, next: Self) -> Option<Self> {
        let ([begin, woken, cut], [resumed, next_woken, end]) = (self.times, next.times);
        let goes_on = resumed < cut || resumed == cut && next.shape.marks.is_found;
        (self.shape.marks.is_cut && goes_on && cut <= end).then_some(())?;
        let (told, woken) = if woken < cut { (self, woken) } else { (next, next_woken.max(begin)) };
        let (first, last) = (self.shape.marks, next.shape.marks);
        let is_throttled = first.is_throttled || last.is_throttled;
        let marks = Marks { is_throttled, is_found: first.is_found, is_cut: last.is_cut };
        Some(Self { times: [begin, woken, end], shape: Shape { marks, ..told.shape }, ..told })
    }
}

impl Gatherer<'_> {
    pub(super) fn plain(&mut self, ids: (i32, i32), wait: Plain, stack: StackRef) -> Result<()> {
        let id = self.at(ids, wait.waited.end);
        if self.timeline.has_wakers {
            self.tracks[id.0 as usize].last_plain = Some((wait, stack));
        } else if !wait.waited.is_sum {
            // Only its times tell that a seam went through it.
            let (this, next) = (&self.inputs[self.input], self.inputs.get(self.input + 1));
            let is_cut =
                next.is_some_and(|it| it.is_seamless() && it.after == Some(wait.waited.end));
            let is_found = this.is_seamless() && this.after == Some(wait.waited.begin);
            self.add_plain(id, wait, stack, Marks { is_cut, is_found, is_throttled: false })?;
        } else {
            let total = self.totals.entry((id, stack, wait.state)).or_insert((Some(0), 0));
            total.0 = total.0.zip(wait.waited.waits).map(|(sum, more)| sum.saturating_add(more));
            total.1 = total.1.saturating_add(wait.waited.duration);
        }
        Ok(())
    }

    pub(super) fn add_plain(
        &mut self,
        id: ThreadId,
        wait: Plain,
        stack: StackRef,
        marks: Marks,
    ) -> Result<()> {
        let Plain { state, waited: Waited { begin, woken, end, .. } } = wait;
        let is_preempted = state == State::Preempted;
        let woken = if is_preempted { begin } else { woken };
        let ending = if is_preempted || marks.is_cut { Ending::Nothing } else { Ending::Unknown };
        let (stack, waker_stack) = (Pending::Known(stack), NO_STACK);
        let shape = Shape { state, marks, ending, stack, waker_stack, object: 0 };
        let part = Part { times: [begin, woken, end], shape, waker: 0 };
        let part = self.joined(id, part).map_or_else(|| self.release(id).map(|()| part), Ok)?;
        self.add_or_hold(id, part, marks.is_cut)
    }

    /// `part` with the one before it, if they are one wait.
    fn joined(&mut self, id: ThreadId, part: Part) -> Option<Part> {
        let held = &mut self.tracks[id.0 as usize].held;
        held.and_then(|held| held.join(part)).inspect(|_| *held = None)
    }

    fn add_or_hold(&mut self, id: ThreadId, part: Part, may_go_on: bool) -> Result<()> {
        if may_go_on {
            self.tracks[id.0 as usize].held = Some(part);
            return Ok(());
        }
        self.add(id, part)
    }

    pub(super) fn release(&mut self, id: ThreadId) -> Result<()> {
        self.tracks[id.0 as usize].held.take().map_or(Ok(()), |part| self.add(id, part))
    }

    #[inline]
    pub(super) fn edge(&mut self, wait: &wakes::Wait<'_, u64>) -> Result<()> {
        let wakes::Wait { begin, end, state, marks, .. } = *wait;
        let is_sleep = matches!(state, State::Interruptible | State::Uninterruptible);
        let woken = if is_sleep { wait.woken.unwrap_or(end) } else { begin };
        let input = self.input;
        let pending = |stack: Option<u64>| stack.map_or(NO_STACK, |it| Pending::Number(input, it));
        let (mut waker, mut waker_stack) = (None, NO_STACK);
        let ending = match wait.cause {
            Cause::None if is_sleep && !marks.is_cut => Ending::Unknown,
            Cause::None => Ending::Nothing,
            Cause::Unknown => Ending::Unknown,
            Cause::Timer => Ending::Timer,
            Cause::Disk => Ending::Disk,
            Cause::Network => Ending::Network,
            Cause::Interrupt => Ending::Interrupt,
            Cause::Thread { pid, tid, stack } => {
                let id = self.at((pid, tid), woken);
                self.saw(id, woken, woken);
                (waker, waker_stack) = (Some(id), pending(stack));
                Ending::Thread
            }
            Cause::Outside { pid, tid, name } => {
                waker = Some(self.outsider(pid, tid, name));
                Ending::Thread
            }
        };
        let mut id = self.at((wait.pid, wait.tid), end);
        let object = wait.object.map_or(0, |object| self.object(object));
        let shape = Shape { state, marks, ending, stack: pending(wait.stack), waker_stack, object };
        let mut part =
            Part { times: [begin, woken, end], shape, waker: waker.map_or(0, |it| it.0) };
        // Java's monitors and Python's interpreter lock are waited for in spells. The timer that
        // ends a spell is no cause: the thread that ends the last one is.
        let may_go_on = marks.is_cut || ending == Ending::Timer && self.is_for_lock(wait);
        if let Some(whole) = self.joined(id, part) {
            return self.add_or_hold(id, whole, may_go_on);
        }
        if let Some(held) = self.tracks[id.0 as usize].held.take() {
            let is_at_once = (held.times[2]..=held.times[2].saturating_add(RETRY)).contains(&begin);
            let is_spell = is_at_once && !held.shape.marks.is_cut && wait.lost_before == 0;
            if is_spell && self.is_for_lock(wait) {
                (part.times[0], part.shape.marks.is_found) =
                    (held.times[0], held.shape.marks.is_found);
            } else {
                self.add(id, held)?;
            }
        }
        if state == State::New {
            // The record of its fork may have been lost.
            if self.tracks[id.0 as usize].last_end.is_some() {
                id = self.start_thread((wait.pid, wait.tid), begin);
            }
            (self.thread(id).birth, self.thread(id).creator) = (Some(begin), waker);
        }
        let Track { last_end, last_tick, .. } = self.tracks[id.0 as usize];
        if wait.lost_before > 0 {
            self.timeline.lost_waits = self.timeline.lost_waits.saturating_add(wait.lost_before);
            self.add_lost(id, last_end.unwrap_or(0), part.times[0])?;
        } else if let Some(last_end) = last_end.filter(|&it| marks.is_found && it < part.times[0]) {
            // The recording was disabled.
            self.add_lost(id, last_end.max(last_tick), part.times[0])?;
        }
        self.add_or_hold(id, part, may_go_on)
    }

    fn is_for_lock(&mut self, wait: &wakes::Wait<'_, u64>) -> bool {
        let Some(number) = wait.stack.filter(|_| wait.state == State::Interruptible) else {
            return false;
        };
        *self.are_locks.entry(number).or_insert_with(|| {
            let stack = self.numbers.get(&(self.input, number)).copied().unwrap_or_default();
            self.timeline.manner(wait.state, stack) == Manner::Lock
        })
    }

    pub(super) fn add_lost(&mut self, id: ThreadId, from: u64, until: u64) -> Result<()> {
        let (state, marks, ending) = (State::Preempted, Marks::default(), Ending::Lost);
        let shape =
            Shape { state, marks, ending, stack: NO_STACK, waker_stack: NO_STACK, object: 0 };
        self.add(id, Part { times: [from.min(until), until, until], shape, waker: 0 })
    }

    /// Keeps a thread's waits from overlapping.
    #[inline]
    fn add(&mut self, id: ThreadId, Part { times, shape, waker }: Part) -> Result<()> {
        let last_end = self.tracks[id.0 as usize].last_end;
        if shape.marks.is_found && last_end.is_none() {
            self.thread(id).found = Some(times[0]);
        }
        let last_end = last_end.unwrap_or(0);
        if times[2] < last_end {
            self.timeline.lost_waits = self.timeline.lost_waits.saturating_add(1);
            return Ok(());
        }
        let [begin, woken, end] = times.map(|time| time.max(last_end));
        self.tracks[id.0 as usize].last_end = Some(end);
        let next = self.shapes.len() as u32;
        let stored =
            Stored { begin, woken, end, shape: *self.shapes.entry(shape).or_insert(next), waker };
        if matches!(shape.state, State::Interruptible | State::Uninterruptible) {
            self.thread(id).last_sleep = Some(stored);
        }
        self.saw(id, if shape.ending == Ending::Lost { end } else { begin }, end);
        Ok(self.timeline.waits.push(id.0 as usize, stored)?)
    }

    fn object(&mut self, object: wakes::Object<'_>) -> u32 {
        let other = |kind: &str, name| Object::Other(format!("{kind}{}", printable(name)).into());
        let object = match object {
            wakes::Object::Futex { address, owner } => Object::Futex { address, owner },
            wakes::Object::FileLock { path, holder } => Object::FileLock {
                path: text(path),
                holder: holder.map(|(pid, name)| (pid, text(name))),
            },
            wakes::Object::File { path } => other("file ", path),
            wakes::Object::Pipe { inode } => Object::Other(format!("pipe {inode}").into()),
            wakes::Object::Socket { peer } => other("socket ", peer),
            wakes::Object::Other { text } => other("", text),
        };
        // Who holds a lock is worth its room, however many other objects there are.
        let has_holder =
            matches!(object, Object::Futex { owner: Some(_), .. } | Object::FileLock { .. });
        let room = if has_holder { 2 * MOST_OBJECTS } else { MOST_OBJECTS };
        match self.objects.get(&object) {
            Some(&number) => number,
            None if self.objects.len() >= room => 0,
            None => {
                self.timeline.objects.push(object.clone());
                *self.objects.entry(object).or_insert(self.timeline.objects.len() as u32)
            }
        }
    }
}
