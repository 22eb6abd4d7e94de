//! The pass that makes a [`Timeline`].

mod threads;
mod waits;

use std::sync::Arc;

use dwell_format::attr::{flag, kind};
use dwell_format::offcpu::TimeKind;
use dwell_format::text::{printable, quoted};
use dwell_format::wakes::{self, Decoder, Entry, Marks, State};
use dwell_format::{Event, Header};
use hashbrown::{HashMap, HashSet};

use self::waits::Part;
use super::harvest::{Find, Harvest, Plain};
use super::shelf::Shelf;
use super::timeline::{Shape, Tick, Total};
use super::{Error, Object, Result, StackRef, ThreadId, Timeline};
use crate::{Frame, FrameId, Input, Session};

/// How many waits, and how many samples, stay in memory.
const HELD: usize = 1 << 20;
const SECOND: u64 = 1_000_000_000;

/// A stack of a wait, which may be named by a number before that is defined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pending {
    /// Each file has its own numbers.
    Number(usize, u64),
    Known(StackRef),
}

const NO_STACK: Pending = Pending::Known(StackRef(0));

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

    fn tick(&mut self, id: ThreadId, time: u64, period: u64, stack: StackRef) -> Result<()> {
        let last = &mut self.tracks[id.0 as usize].last_tick;
        *last = time.max(*last);
        let weight = u32::try_from(period).unwrap_or(u32::MAX).max(1);
        self.timeline.ticks.push(id.0 as usize, Tick { time: *last, stack: stack.0, weight })?;
        self.saw(id, time, time);
        Ok(())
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
