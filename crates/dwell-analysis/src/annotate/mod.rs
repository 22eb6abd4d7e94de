//! One function's samples, by instruction and by source line.

mod choice;
mod disassembly;
mod listing;
mod sources;

use std::collections::BTreeMap;

use dwell_format::offcpu::TimeKind;
use dwell_symbols::{Code, SourceInfo};

pub use self::choice::{Function, functions, inlining, is_named};
pub use self::disassembly::{Flow, Instruction, Syntax};
pub use self::listing::{Content, Line, Listing};
use self::sources::Build;
pub use self::sources::Sources;
use crate::brief::Credit;
use crate::report::View;
use crate::{Frame, Profile, Row};

/// What was spent at one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The samples that hit it, and their period.
    pub samples: u64,
    pub own: u64,
    /// The period of the samples in what it called.
    pub called: u64,
    pub blocked: u64,
    pub preempted: u64,
}

impl Cost {
    fn of(profile: &Profile, row: &Row, is_sampled: bool) -> Self {
        let (none, period) = (Self::default(), row.period);
        match profile.events[row.event].time {
            Some(TimeKind::Blocked) => Self { blocked: period, ..none },
            Some(TimeKind::Preempted) => Self { preempted: period, ..none },
            _ if is_sampled => Self { samples: row.samples, own: period, ..none },
            _ => Self { called: period, ..none },
        }
    }

    fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.own = self.own.saturating_add(other.own);
        self.called = self.called.saturating_add(other.called);
        self.blocked = self.blocked.saturating_add(other.blocked);
        self.preempted = self.preempted.saturating_add(other.preempted);
    }

    /// What ranks places. Being preempted is no place's fault.
    pub fn heat(&self) -> u64 {
        self.own.saturating_add(self.called).saturating_add(self.blocked)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{function} has neither machine code nor source lines to show: {cause}. `dwell report --sort srcline --symbols NAME` gives its samples by offset"
)]
pub struct Unlisted {
    function: String,
    cause: String,
}

/// A stretch of a function: an instruction, or a line where there is no machine code.
struct Stretch {
    instruction: Option<Instruction>,
    source: SourceInfo,
    cost: Cost,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub syntax: Syntax,
    /// Whether a native function's calls show what ran beneath them.
    pub counts_calls: bool,
}

/// Lists `function` with the samples of `view`.
pub fn annotate(
    profile: &Profile,
    view: &View,
    function: Function<'_>,
    options: Options,
    sources: &Sources,
) -> Result<Listing, Unlisted> {
    let holds: Vec<bool> = profile.frames.iter().map(|frame| function.holds(frame)).collect();
    let frames = || profile.frames.iter().zip(&holds).map(|(frame, &held)| held.then_some(frame));
    let mut notes = Vec::new();
    let listed = || {
        let code = function.code()?;
        let name_of = |address| function.name_at(offset_in(&code, address));
        Ok::<_, String>((disassembly::disassemble(&code, options.syntax, name_of), code))
    };
    let (code, digests) = rayon::join(listed, || function.source_digests());
    let time = code.as_ref().map_or(sources.recorded_at, |(_, code)| code.built_by);
    let cause = code.as_ref().err().cloned();
    let (mut stretches, places): (Vec<Stretch>, Vec<Option<usize>>) = match code {
        Ok((instructions, code)) => {
            let stretch = |instruction: Instruction| Stretch {
                source: function.source_at(offset_in(&code, instruction.address)),
                instruction: Some(instruction),
                cost: Cost::default(),
            };
            let stretches: Vec<_> = instructions.into_iter().map(stretch).collect();
            let places = frames().map(|frame| instruction_at(&stretches, &code, frame?)).collect();
            (stretches, places)
        }
        Err(cause) => {
            if !function.is_script() {
                notes.push(format!("there are no instructions to show: {cause}"));
            }
            source_lines(frames())
        }
    };
    if stretches.is_empty() {
        let cause = cause.unwrap_or_else(|| "it is empty".to_owned());
        return Err(Unlisted { function: function.name().to_owned(), cause });
    }

    let (mut total, mut stray) = (Cost::default(), Cost::default());
    let (mut credited, credit) = (Vec::new(), function.is_script().then(|| Credit::new(profile)));
    for row in profile.rows.iter().filter(|row| view.events.contains(&row.event)) {
        let is_wait = profile.events[row.event].time.is_some_and(TimeKind::is_wait);
        let stack = profile.stack(row.stack);
        // A precise event's address can differ from the one that starts its stack.
        let starts_alike = holds[stack[0].0 as usize] == holds[row.leaf.0 as usize];
        let callers = &stack[usize::from(starts_alike)..];
        let mut running = credit.as_ref().map_or(Some(row.leaf), |it| it.innermost_script(row));
        credited.clear();
        for (depth, &id) in [row.leaf].iter().chain(callers).enumerate() {
            if !holds[id.0 as usize] {
                continue;
            }
            let cost = Cost::of(profile, row, running.take() == Some(id));
            if cost.called > 0 && !options.counts_calls && !function.is_script() {
                continue;
            }
            let was_in_kernel = depth > 0 || is_wait;
            let place = places[id.0 as usize].map(|at| match was_in_kernel {
                true => entry_to_kernel(&stretches, at, profile.frame(id)),
                false => at,
            });
            if credited.is_empty() {
                total.add(cost);
            }
            // Recursion passes one call many times.
            if !credited.contains(&place) {
                place.map_or(&mut stray, |at| &mut stretches[at].cost).add(cost);
                credited.push(place);
            }
        }
    }
    if stray.heat() > 0 {
        let share = 100.0 * stray.heat() as f64 / total.heat() as f64;
        notes
            .push(format!("{share:.2}% of the function lies at no known place, and is not listed"));
    }
    Ok(Listing::new(function, total, stretches, sources.reader(Build { digests, time }), notes))
}

fn offset_in(code: &Code, address: u64) -> u64 {
    code.offset.wrapping_add(address.wrapping_sub(code.address))
}

/// A caller's frame belongs to the call before its return address.
fn instruction_at(stretches: &[Stretch], code: &Code, frame: &Frame) -> Option<usize> {
    let within = frame.instruction().checked_sub(code.offset)?;
    let address = (within < code.bytes.len() as u64).then(|| code.address.wrapping_add(within))?;
    let starts_by = |it: &Stretch| it.instruction.as_ref().is_some_and(|it| it.address <= address);
    stretches.partition_point(starts_by).checked_sub(1)
}

/// A thread in a system call is seen at the instruction after it.
fn entry_to_kernel(stretches: &[Stretch], at: usize, frame: &Frame) -> usize {
    let flow = |at: usize| stretches[at].instruction.as_ref().map(|it| it.flow);
    let follows_call = at > 0 && flow(at - 1) == Some(Flow::SystemCall);
    let is_caller = frame.instruction() != frame.offset || matches!(flow(at), Some(Flow::Call));
    if follows_call && !is_caller { at - 1 } else { at }
}

/// Without machine code, a stretch for each place in the source that has a frame, in its order.
fn source_lines<'a>(
    frames: impl Iterator<Item = Option<&'a Frame>>,
) -> (Vec<Stretch>, Vec<Option<usize>>) {
    let sources: Vec<Option<SourceInfo>> = frames
        .map(|frame| Some(choice::source_of(frame?)).filter(|it| it.line.is_some()))
        .collect();
    let order = |source: &SourceInfo| {
        let inlined = source.inlined.iter().rev().map(|inlined| inlined.line.clone());
        [source.line.clone()].into_iter().chain(inlined).collect::<Vec<_>>()
    };
    let distinct: BTreeMap<_, _> = sources.iter().flatten().map(|it| (order(it), it)).collect();
    let keys: Vec<_> = distinct.keys().collect();
    let places = sources.iter().map(|source| keys.binary_search(&&order(source.as_ref()?)).ok());
    let stretch = |&source: &&SourceInfo| Stretch {
        instruction: None,
        source: source.clone(),
        cost: Cost::default(),
    };
    (distinct.values().map(stretch).collect(), places.collect())
}
