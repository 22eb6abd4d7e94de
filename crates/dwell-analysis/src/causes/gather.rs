//! The pass that makes a [`Timeline`].

use std::sync::Arc;

use dwell_format::attr::{flag, kind};
use dwell_format::offcpu::TimeKind;
use dwell_format::record::Task;
use dwell_format::text::{printable, quoted};
use dwell_format::wakes::{self, Cause, Decoder, Entry, Marks, State};
use dwell_format::{Event, Header};
use hashbrown::{HashMap, HashSet};

use super::harvest::{Find, Harvest, Plain};
use super::shelf::Shelf;
use super::timeline::{Shape, Stored, Tick, Total};
use super::{Ending, Error, Manner, Object, Result, StackRef, Thread, ThreadId, Timeline};
use crate::{Frame, FrameId, Input, Session, Waited};

/// How many waits, and how many samples, stay in memory.
const HELD: usize = 1 << 20;
/// Later ones are left out.
const MOST_OBJECTS: usize = 1 << 17;
/// A thread that waits for a lock again within this time has only looked whether it is free.
const RETRY: u64 = 200_000;
const SECOND: u64 = 1_000_000_000;

/// A stack of a wait, which may be named by a number before that is defined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pending {
    /// Each file has its own numbers.
    Number(usize, u64),
    Known(StackRef),
}

const NO_STACK: Pending = Pending::Known(StackRef(0));

/// A wait, or what is known of it so far.
#[derive(Clone, Copy)]
struct Part {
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

/// What only the pass needs to know of a thread.
#[derive(Default)]
struct Track {
    /// The thread that had its tid before it, and when it took over.
    previous: Option<(ThreadId, u64)>,
    last_end: Option<u64>,
    last_tick: u64,
    /// A wait that may go on in the next: it was cut, or it is for a lock and timed out.
    held: Option<Part>,
    /// Beside wakers, its last ordinary sample of a single wait.
    last_plain: Option<(Plain, StackRef)>,
}

struct Gatherer<'a> {
    inputs: &'a [Arc<Input>],
    /// Which of them is being read.
    input: usize,
    timeline: Timeline,
    tracks: Vec<Track>,
    by_tid: HashMap<i32, ThreadId>,
    outsiders: HashMap<(i32, Vec<u8>), ThreadId>,
    new_frames: HashMap<FrameId, Frame>,
    frames: HashMap<FrameId, FrameId>,
    stacks: HashMap<Box<[FrameId]>, StackRef>,
    numbers: HashMap<(usize, u64), StackRef>,
    shapes: HashMap<Shape<Pending>, u32>,
    are_locks: HashMap<u64, bool>,
    objects: HashMap<Object, u32>,
    totals: HashMap<(ThreadId, StackRef, State), (Option<u64>, u64)>,
    first_time: u64,
    first_exec: Option<u64>,
    target_time: Option<u64>,
}

impl Timeline {
    pub fn is_offered_by(header: &Header) -> bool {
        header.events.iter().any(wakes::is_event)
    }

    pub fn require_wakers(header: &Header) -> Result<()> {
        if Self::is_offered_by(header) { Ok(()) } else { Err(Error::NoWakers) }
    }

    pub(crate) fn read(session: &mut Session) -> Result<Self> {
        let header = session.header().clone();
        let (has_wakers, inputs) = (Self::is_offered_by(&header), session.inputs().to_vec());
        let kinds: Vec<_> = header.events.iter().map(TimeKind::of).collect();
        if !has_wakers && !kinds.contains(&Some(TimeKind::Blocked)) {
            return Err(Error::NoWaits);
        }
        let clock = kinds.iter().position(|&kind| kind == Some(TimeKind::Running));
        let clock = clock.or_else(|| header.events.iter().position(may_measure_running));
        let silence = clock.map_or(u64::MAX, |clock| longest_silence(&header.events[clock]));
        let budget = if session.options().is_cramped { 16 } else { HELD };
        let mut gatherer = Gatherer::new(&inputs, has_wakers, silence, budget);
        session.render(
            HashSet::new,
            |seen, item, resolver, harvest: &mut Harvest| {
                harvest.add(item, resolver, seen, has_wakers, clock);
                Ok(())
            },
            |harvest| gatherer.take(harvest),
        )?;
        gatherer.finish()
    }
}

fn may_measure_running(event: &Event) -> bool {
    matches!(event.attr.kind, kind::HARDWARE | kind::RAW)
}

fn longest_silence(event: &Event) -> u64 {
    let period = if event.attr.has_flag(flag::FREQ) {
        SECOND / event.attr.sample_period.max(1)
    } else if TimeKind::of(event).is_some() {
        event.attr.sample_period
    } else {
        u64::MAX
    };
    period.saturating_mul(10).max(SECOND / 50)
}

impl<'a> Gatherer<'a> {
    fn new(
        inputs: &'a [Arc<Input>],
        has_wakers: bool,
        longest_silence: u64,
        budget: usize,
    ) -> Self {
        let timeline = Timeline {
            has_wakers,
            span: 0..0,
            targets: Vec::new(),
            is_command: false,
            lost_waits: 0,
            threads: Vec::new(),
            frames: Vec::new(),
            stacks: vec![Box::default()],
            shapes: Vec::new(),
            objects: Vec::new(),
            waits: Shelf::new(budget),
            ticks: Shelf::new(budget),
            totals: Vec::new(),
            longest_silence,
            spaces: HashMap::new(),
        };
        Self {
            inputs,
            input: 0,
            timeline,
            tracks: Vec::new(),
            by_tid: HashMap::new(),
            outsiders: HashMap::new(),
            new_frames: HashMap::new(),
            frames: HashMap::new(),
            stacks: [(Box::default(), StackRef::default())].into(),
            numbers: HashMap::new(),
            shapes: HashMap::new(),
            are_locks: HashMap::new(),
            objects: HashMap::new(),
            totals: HashMap::new(),
            first_time: u64::MAX,
            first_exec: None,
            target_time: None,
        }
    }

    fn take(&mut self, harvest: &mut Harvest) -> Result<()> {
        while self.input < harvest.input {
            self.next_input()?;
        }
        let frames = harvest.frames.drain(..);
        self.new_frames.extend(frames.filter(|(id, _)| !self.frames.contains_key(id)));
        for find in harvest.finds.drain(..) {
            match find {
                Find::Tick { ids, time, period, stack } => {
                    let (thread, stack) = (self.at(ids, time), self.stack(&harvest.stacks[stack]));
                    self.tick(thread, time, period, stack)?;
                }
                Find::Plain { ids, wait, stack } => {
                    let stack = self.stack(&harvest.stacks[stack]);
                    self.plain(ids, wait, stack)?;
                }
                Find::Payload { bytes, stack, space } => {
                    self.timeline.spaces.extend(space);
                    self.payload(&harvest.payloads[bytes], &harvest.stacks[stack])?;
                }
                Find::Name { ids, name, is_exec, time } => {
                    let id = self.at(ids, time);
                    self.thread(id).name = name;
                    if is_exec {
                        // A thread that execs takes over the id of its leader, which has exited.
                        self.thread(id).exit = None;
                        self.first_exec = self.first_exec.or((time > 0).then_some(time));
                    }
                }
                Find::Fork(task) => self.fork(task),
                Find::Exit(task) => {
                    let id = self.at((task.pid, task.tid), task.time);
                    self.thread(id).exit = Some(task.time);
                    self.timeline.span.end = self.timeline.span.end.max(task.time);
                }
            }
        }
        harvest.stacks.clear();
        harvest.payloads.clear();
        Ok(())
    }

    /// What threads did between two files is unknown, and must not pass for running.
    fn next_input(&mut self) -> Result<()> {
        self.input += 1;
        self.are_locks.clear();
        let input = &self.inputs[self.input];
        let Some((resumed, _)) = input.span.filter(|_| !input.is_seamless()) else { return Ok(()) };
        let ends = self.inputs[..self.input].iter().filter_map(|input| Some(input.span?.1));
        let Some(paused) = ends.max().filter(|&paused| paused < resumed) else { return Ok(()) };
        let mut alive: Vec<_> = self.by_tid.values().copied().collect();
        alive.retain(|&id| self.timeline.thread(id).exit.is_none());
        alive.sort_unstable();
        for id in alive {
            self.release(id)?;
            let last_seen = self.thread(id).last_seen;
            self.add_lost(id, paused, resumed)?;
            self.thread(id).last_seen = last_seen;
        }
        Ok(())
    }

    /// Numbers frames and stacks in the order of their first use, which no worker affects.
    fn stack(&mut self, ids: &[FrameId]) -> StackRef {
        if let Some(&known) = self.stacks.get(ids) {
            return known;
        }
        let Timeline { frames, stacks, .. } = &mut self.timeline;
        let renumber = |id: &FrameId| {
            *self.frames.entry(*id).or_insert_with(|| {
                frames.push(self.new_frames.remove(id).expect("a frame comes before its use"));
                FrameId(frames.len() as u32 - 1)
            })
        };
        stacks.push(ids.iter().map(renumber).collect());
        *self.stacks.entry(ids.into()).or_insert(StackRef(stacks.len() as u32 - 1))
    }

    fn thread(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.timeline.threads[id.0 as usize]
    }

    fn add_thread(&mut self, thread: Thread) -> ThreadId {
        self.timeline.threads.push(thread);
        self.timeline.waits.add_list();
        self.timeline.ticks.add_list();
        self.tracks.push(Track::default());
        ThreadId(self.tracks.len() as u32 - 1)
    }

    /// Makes the thread that has `tid` from `time` on.
    fn start_thread(&mut self, (pid, tid): (i32, i32), time: u64) -> ThreadId {
        let name = format!(":{tid}").into();
        let id = self.add_thread(Thread { pid, tid, name, is_followed: true, ..Thread::default() });
        self.tracks[id.0 as usize].previous = self.by_tid.insert(tid, id).map(|old| (old, time));
        self.thread(id).leader = self.by_tid.get(&pid).copied();
        id
    }

    /// The thread that had these ids at `time`. Waits arrive late, so it may be an earlier one.
    #[inline]
    fn at(&mut self, ids: (i32, i32), time: u64) -> ThreadId {
        let Some(mut id) = self.by_tid.get(&ids.1).copied() else {
            return self.start_thread(ids, time);
        };
        while let Some((previous, until)) = self.tracks[id.0 as usize].previous
            && time < until
        {
            id = previous;
        }
        id
    }

    fn fork(&mut self, task: Task) {
        let known = self.by_tid.get(&task.tid).copied();
        let alive = known.filter(|&id| self.timeline.thread(id).exit.is_none());
        let id = alive.unwrap_or_else(|| self.start_thread((task.pid, task.tid), task.time));
        if let Some(&parent) = self.by_tid.get(&task.parent_tid).filter(|_| alive.is_none()) {
            self.thread(id).name = self.timeline.thread(parent).name.clone();
        }
    }

    fn saw(&mut self, id: ThreadId, from: u64, to: u64) {
        let thread = self.thread(id);
        thread.last_seen = thread.last_seen.max(to);
        self.first_time = self.first_time.min(from);
        self.timeline.span.end = self.timeline.span.end.max(to);
    }

    fn tick(&mut self, id: ThreadId, time: u64, period: u64, stack: StackRef) -> Result<()> {
        let last = &mut self.tracks[id.0 as usize].last_tick;
        *last = time.max(*last);
        let weight = u32::try_from(period).unwrap_or(u32::MAX).max(1);
        self.timeline.ticks.push(id.0 as usize, Tick { time: *last, stack: stack.0, weight })?;
        self.saw(id, time, time);
        Ok(())
    }

    fn plain(&mut self, ids: (i32, i32), wait: Plain, stack: StackRef) -> Result<()> {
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

    fn add_plain(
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

    fn release(&mut self, id: ThreadId) -> Result<()> {
        self.tracks[id.0 as usize].held.take().map_or(Ok(()), |part| self.add(id, part))
    }

    fn payload(&mut self, raw: &[u8], stack: &[FrameId]) -> Result<()> {
        let input = &self.inputs[self.input];
        let malformed = |cause| Error::Malformed { path: input.path.clone(), cause };
        let repeated = input.repeats_until();
        for entry in Decoder::new(raw).map_err(malformed)? {
            match entry.map_err(malformed)? {
                Entry::Wait(wait) if Some(wait.end) <= repeated => {}
                Entry::Wait(wait) => self.edge(&wait)?,
                Entry::Stack(number) => {
                    let stack = self.stack(stack);
                    self.numbers.insert((self.input, number), stack);
                }
                Entry::CommandLine { pid, time, words } => {
                    let id = self.at((pid, pid), time);
                    self.thread(id).command = command(words);
                }
                Entry::Target(target) => {
                    let id = self.at((target.pid, target.pid), target.time);
                    if self.input == 0 || !self.timeline.targets.contains(&id) {
                        self.timeline.targets.push(id);
                    }
                    self.timeline.is_command |= target.is_command;
                    self.target_time = Some(self.target_time.unwrap_or(u64::MAX).min(target.time));
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn edge(&mut self, wait: &wakes::Wait<'_, u64>) -> Result<()> {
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

    fn add_lost(&mut self, id: ThreadId, from: u64, until: u64) -> Result<()> {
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

    fn outsider(&mut self, pid: i32, tid: i32, name: &[u8]) -> ThreadId {
        let key = (tid, name.to_vec());
        self.outsiders.get(&key).copied().unwrap_or_else(|| {
            let id = self.add_thread(Thread { pid, tid, name: text(name), ..Thread::default() });
            *self.outsiders.entry(key).or_insert(id)
        })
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

    fn finish(mut self) -> Result<Timeline> {
        for index in 0..self.tracks.len() {
            let id = ThreadId(index as u32);
            self.release(id)?;
            // The waits that were open when a recorder was killed are ordinary samples only.
            let track = &self.tracks[index];
            if let Some((wait, stack)) = track.last_plain
                && Some(wait.waited.begin) >= track.last_end
            {
                let is_cut = wait.waited.runnable == 0 && self.timeline.thread(id).exit.is_none();
                self.add_plain(id, wait, stack, Marks { is_cut, ..Marks::default() })?;
                self.release(id)?;
            }
        }
        let mut timeline = self.timeline;
        // The recorder names its target while it still sets itself up, and holds a command back.
        let start = self.target_time.max(self.first_exec.filter(|_| timeline.is_command));
        let is_near =
            |&start: &u64| self.first_time.saturating_sub(start) <= timeline.longest_silence;
        timeline.span.start =
            start.filter(is_near).unwrap_or(self.first_time).min(timeline.span.end);
        let known = |stack| match stack {
            Pending::Known(stack) => stack,
            Pending::Number(input, number) => {
                self.numbers.get(&(input, number)).copied().unwrap_or_default()
            }
        };
        let mut shapes: Vec<_> = self.shapes.into_iter().collect();
        shapes.sort_unstable_by_key(|&(_, number)| number);
        let shapes = shapes.into_iter().map(|(shape, _)| {
            let Shape { state, marks, ending, stack, waker_stack, object } = shape;
            let (stack, waker_stack) = (known(stack), known(waker_stack));
            Shape { state, marks, ending, stack, waker_stack, object }
        });
        timeline.shapes = shapes.collect();
        let totals =
            self.totals.into_iter().map(|((thread, stack, state), (waits, nanoseconds))| Total {
                thread,
                stack,
                state,
                waits,
                nanoseconds,
            });
        timeline.totals = totals.collect();
        timeline.totals.sort_unstable_by_key(|total| (total.thread, total.stack, total.state));
        Ok(timeline)
    }
}

fn text(bytes: &[u8]) -> Arc<str> {
    printable(bytes).into()
}

/// A command line as a shell would take it, with the program's directory left out.
fn command(words: &[u8]) -> Option<Arc<str>> {
    let end = words.iter().rposition(|&byte| byte != 0)? + 1;
    let words = words[..end].split(|&byte| byte == 0).map(printable).enumerate();
    let words = words.map(|(index, word)| match word.rsplit_once('/') {
        // A process that has set its title has it all in the first word.
        Some((_, program)) if index == 0 && !word.contains(' ') => program.to_owned(),
        _ if index > 0 => quoted(&word).into_owned(),
        _ => word.into_owned(),
    });
    Some(words.collect::<Vec<_>>().join(" ").into())
}
