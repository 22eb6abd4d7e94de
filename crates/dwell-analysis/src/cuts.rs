//! The stacks that a reader finds cut, guessed or lost: how much they weigh, why, and what helps.

use dwell_format::attr::software;
use dwell_format::notes::Cause;
use dwell_format::offcpu::{self, TimeKind};
use dwell_format::{Event, Header, Words, callchain};

use crate::notes::Notes;
use crate::summary::share;

/// The largest stack copy that a sample has room for. The kernel takes the other fields off it.
const MAX_COPY: u64 = 65528;
const OTHER_FIELDS: u64 = 512;
/// `kernel.perf_event_max_stack`, unless it was changed.
const DEFAULT_MAX_STACK: usize = 127;
/// The user frames that a wait keeps, in dwell's recordings and in perf's.
const WAIT_FRAMES: usize = 256;
const PERF_WAIT_FRAMES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// These four come from unwinding a copy while reading.
    CopyTooShort,
    NotUnwound,
    OtherProcessor,
    Guessed,
    /// The recorder marked these four.
    SampleCut,
    WaitTooDeep,
    WaitNotUnwound,
    Lost,
    /// perf marks nothing, so only its length gives such a chain away.
    AtKernelLimit,
    AtPerfWaitLimit,
}

const FLAWS: [Flaw; 10] = [
    Flaw::CopyTooShort,
    Flaw::NotUnwound,
    Flaw::OtherProcessor,
    Flaw::Guessed,
    Flaw::SampleCut,
    Flaw::WaitTooDeep,
    Flaw::WaitNotUnwound,
    Flaw::Lost,
    Flaw::AtKernelLimit,
    Flaw::AtPerfWaitLimit,
];

impl Flaw {
    /// What a recorded chain shows to be wrong with it. `are_cuts_marked` for dwell's recordings.
    #[inline]
    pub fn of_chain(layout: &Event, chain: Words<'_>, are_cuts_marked: bool) -> Option<Self> {
        let is_wait = layout.attr.is_software(software::BPF_OUTPUT);
        let depth = || chain.iter().filter(|&word| !callchain::is_marker(word)).count();
        let is_as_long_as = |limit| chain.len() >= limit && depth() == limit;
        match chain.iter().next_back()? {
            callchain::TRUNCATED if !is_wait => Some(Self::SampleCut),
            callchain::TRUNCATED if depth() >= WAIT_FRAMES => Some(Self::WaitTooDeep),
            callchain::TRUNCATED => Some(Self::WaitNotUnwound),
            callchain::STACK_LOST => Some(Self::Lost),
            _ if are_cuts_marked => None,
            _ if is_wait => (is_as_long_as(PERF_WAIT_FRAMES) && offcpu::is_by_perf(layout))
                .then_some(Self::AtPerfWaitLimit),
            _ => is_as_long_as(match layout.attr.sample_max_stack {
                0 => DEFAULT_MAX_STACK,
                limit => limit.into(),
            })
            .then_some(Self::AtKernelLimit),
        }
    }

    /// The causes under which the recorder's own account tells of it.
    fn causes(self) -> &'static [Cause] {
        match self {
            Self::SampleCut | Self::WaitTooDeep | Self::WaitNotUnwound => {
                &[Cause::CUT_AT_COPY, Cause::CUT_AT_DEPTH, Cause::CUT_UNWINDING]
            }
            Self::Lost => &[Cause::STACKS_LOST, Cause::THREADS_LOST],
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Periods {
    all: u64,
    by_flaw: [u64; FLAWS.len()],
}

/// Over the samples that were looked at. One without a period weighs 1, so that it is not missed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cuts {
    by_event: Vec<Periods>,
    pub has_seen_stacks: bool,
    /// The most that a short copy is known to have needed.
    pub copy_needed: u64,
}

impl Cuts {
    pub fn new(events: usize) -> Self {
        Self { by_event: vec![Periods::default(); events], ..Self::default() }
    }

    #[inline]
    pub fn count_sample(&mut self, event: usize, period: u64) {
        let all = &mut self.by_event[event].all;
        *all = all.saturating_add(period.max(1));
    }

    pub fn count_flaw(&mut self, event: usize, period: u64, flaw: Flaw) {
        let sum = &mut self.by_event[event].by_flaw[flaw as usize];
        *sum = sum.saturating_add(period.max(1));
    }

    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.by_event.iter_mut().zip(&other.by_event) {
            own.all = own.all.saturating_add(other.all);
            for (sum, more) in own.by_flaw.iter_mut().zip(other.by_flaw) {
                *sum = sum.saturating_add(more);
            }
        }
        self.has_seen_stacks |= other.has_seen_stacks;
        self.copy_needed = self.copy_needed.max(other.copy_needed);
    }

    /// Each event has its own share, or idle threads would make any cut in running code look small.
    pub fn warnings(&self, header: &Header, notes: &Notes) -> Vec<String> {
        let warning = |flaw: Flaw| {
            let events = header.events.iter().zip(&self.by_event);
            let shares: Vec<_> = (events.filter(|(_, periods)| periods.by_flaw[flaw as usize] > 0))
                .map(|(event, periods)| {
                    let share = share(periods.by_flaw[flaw as usize], periods.all);
                    let unit = if TimeKind::of(event).is_some() { "time" } else { "count" };
                    match dwell_format::wakes::is_event(event) {
                        true => "some waits and wakers".to_owned(),
                        false => format!("{share} of the {unit} in {}", event.name),
                    }
                })
                .collect();
            let explain = || self.explain(flaw, header);
            (!shares.is_empty())
                .then(|| format!("the stacks of {} {}", shares.join(" and "), explain()))
        };
        let untold = FLAWS.into_iter().filter(|flaw| notes.told(flaw.causes()).is_none());
        untold.filter_map(warning).collect()
    }

    fn explain(&self, flaw: Flaw, header: &Header) -> String {
        let text = match flaw {
            Flaw::CopyTooShort if self.copy_needed <= MAX_COPY - OTHER_FIELDS => {
                let size = (2 * self.copy_needed).next_power_of_two().min(MAX_COPY);
                return format!(
                    "outgrew their copy and end in [truncated]; record with --call-graph dwarf,{size}"
                );
            }
            Flaw::CopyTooShort => {
                "outgrew their copy and end in [truncated], and no copy is large enough; build with \
                 frame pointers and record with --call-graph fp"
            }
            Flaw::NotUnwound => {
                "could not be unwound to their end, for want of a binary, its unwind tables or stack \
                 memory, and end in [truncated]; --symfs can supply binaries"
            }
            Flaw::OtherProcessor => {
                "are copies that only a 64-bit x86 or ARM unwinder could read, and end in \
                 [truncated]; record with --call-graph fp"
            }
            Flaw::Guessed => {
                "have a guessed caller, in code without usable unwind tables, so a caller may be wrong \
                 or missing"
            }
            Flaw::SampleCut if was_unwound(&header.features.command_line()) => {
                "outgrew their copy or met code without unwind tables, and end in [truncated]; record \
                 with --call-graph dwarf,65528, or build with frame pointers and use --call-graph fp"
            }
            Flaw::SampleCut => {
                "were cut at the limit on frames and end in [truncated]; record with --call-graph \
                 dwarf, or raise kernel.perf_event_max_stack and any N of --call-graph fp,N"
            }
            Flaw::WaitTooDeep => {
                "are deeper than the 256 frames that a wait keeps, and end in [truncated]"
            }
            Flaw::WaitNotUnwound => {
                "could not be unwound while recording, and end in [truncated]; build that code with \
                 unwind tables or frame pointers"
            }
            Flaw::Lost => {
                "were lost to a full ring, and that time is under [stack lost]; record with a larger -m"
            }
            Flaw::AtKernelLimit => {
                "reach the limit on frames and may lack their outermost callers; record with \
                 --call-graph dwarf, or raise kernel.perf_event_max_stack and any N of --call-graph fp,N"
            }
            Flaw::AtPerfWaitLimit => {
                "reach perf's limit of 32 frames and may lack their outermost callers; record with \
                 `dwell record --off-cpu`"
            }
        };
        text.to_owned()
    }
}

/// Whether dwell's recorder unwound copies. The stored chains look the same either way, and a
/// recording without an account of its gaps tells only by its command line.
fn was_unwound(command_line: &[String]) -> bool {
    let flags = || command_line.iter().take_while(|word| *word != "--");
    let names = |mode| flags().any(|word| word.split(['=', ',', '/']).any(|part| part == mode));
    names("dwarf") || names("--off-cpu") && !names("fp")
}
