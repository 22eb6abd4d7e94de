//! The events that measure time off the CPU.

use crate::attr::{field, software};
use crate::cursor::{Cursor, put_words};
use crate::record::{misc, put_pair};
use crate::sample::{Sample, Words};
use crate::{Attr, Event, TooShort, callchain};

/// What a period of one of the time events was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TimeKind {
    Running,
    Blocked,
    Preempted,
}

/// How a blocked thread slept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitState {
    #[default]
    Interruptible,
    Uninterruptible,
}

impl TimeKind {
    pub fn is_wait(self) -> bool {
        self != Self::Running
    }

    /// What the periods of `event` measure, if they are nanoseconds.
    pub fn of(event: &Event) -> Option<Self> {
        let attr = &event.attr;
        if attr.is_software(software::CPU_CLOCK) || attr.is_software(software::TASK_CLOCK) {
            return Some(Self::Running);
        }
        match event.name.split(':').next().filter(|_| attr.is_software(software::BPF_OUTPUT))? {
            BLOCKED_NAME => Some(Self::Blocked),
            PREEMPTED_NAME => Some(Self::Preempted),
            _ => None,
        }
    }
}

/// Whether the samples of `event` are waits, which last from before their stamp until it.
pub fn is_wait(event: &Event) -> bool {
    TimeKind::of(event).is_some_and(TimeKind::is_wait)
}

pub const BLOCKED_NAME: &str = "offcpu-time";
pub const PREEMPTED_NAME: &str = "preempted-time";

/// perf stamps its totals with this plus an index, for want of a time.
pub const PLACEHOLDER_TIME: u64 = 0xffff_ffff_0000_0000;

/// In the upper half of `config1` of our events: `DWEL`. The lower half is a version.
const MARK: u64 = 0x4457_454c;
/// In every version the first id of the blocked event is that of interruptible waits, the second
/// that of uninterruptible ones, and a single wait differs from a total by [`misc::EXACT_IP`].
/// Version 2 adds [`Extent`].
const VERSION: u64 = 2;
/// Where an [`Extent`] is kept: fields that no tool prints unless it is asked to.
const EXTENT_FIELDS: u64 = field::PHYS_ADDR | field::DATA_PAGE_SIZE | field::CODE_PAGE_SIZE;
/// Far above the kernel's ids, which count up from 1.
const FIRST_ID: u64 = 0x4457_0000_0000_0000;

/// Where a sample of the blocked event keeps its thread, duration, stack and cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// In the ordinary fields, which every perf reads.
    Plain,
    /// In raw data, as perf 7.2 writes them.
    Embedded,
}

/// The event `offcpu-time`, for a recording whose other events are like `like`, which must
/// sample [`field::IDENTIFIER`].
pub fn blocked_event(like: &Attr, layout: Layout) -> Event {
    let stack = if layout == Layout::Plain { field::CALLCHAIN } else { field::RAW };
    event(BLOCKED_NAME, like, stack, vec![FIRST_ID, FIRST_ID + 1])
}

/// The event `preempted-time`. perf has no embedded form of it, so it is always plain.
pub fn preempted_event(like: &Attr) -> Event {
    event(PREEMPTED_NAME, like, field::CALLCHAIN, vec![FIRST_ID + 2])
}

fn event(name: &str, like: &Attr, stack: u64, ids: Vec<u64>) -> Event {
    let attr = like.companion(software::BPF_OUTPUT, MARK << 32 | VERSION, EXTENT_FIELDS | stack);
    Event { attr, ids, name: name.to_owned() }
}

/// Whether the samples of `event` need [`unpack`].
pub fn is_embedded(event: &Event) -> bool {
    event.attr.samples(field::RAW) && TimeKind::of(event) == Some(TimeKind::Blocked)
}

fn is_ours(event: &Event) -> bool {
    event.attr.is_software(software::BPF_OUTPUT) && event.attr.config1 >> 32 == MARK
}

/// Whether `event` holds the waits that perf recorded.
pub fn is_by_perf(event: &Event) -> bool {
    is_wait(event) && !is_ours(event)
}

/// The state of the wait in a sample with this `id`. perf records none.
pub fn wait_state(event: &Event, id: u64) -> Option<WaitState> {
    match event.ids[..] {
        [_, uninterruptible] if is_ours(event) => Some(if id == uninterruptible {
            WaitState::Uninterruptible
        } else {
            WaitState::Interruptible
        }),
        _ => None,
    }
}

/// Whether `sample` adds up short waits, so that its time is not the end of one so long.
pub fn is_total(event: &Event, sample: &Sample<'_>) -> bool {
    sample.time >= PLACEHOLDER_TIME || is_ours(event) && sample.misc & misc::EXACT_IP == 0
}

/// What a sample says of its waits, besides their duration and the time when the last one ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// When the first of them began.
    pub begin: u64,
    pub waits: u64,
    /// The part of the duration between a wake-up and getting a CPU. In a single wait it is the
    /// last part. Always 0 in the preempted event, where the whole duration is runnable.
    pub runnable: u64,
}

impl Extent {
    /// `None` for perf's samples, and for ours of version 1.
    pub fn of(event: &Event, sample: &Sample<'_>) -> Option<Self> {
        has_extent(event).then(|| Self {
            begin: sample.phys_addr.min(sample.time),
            waits: sample.data_page_size,
            runnable: sample.code_page_size.min(sample.period),
        })
    }
}

/// Whether the samples of `event` have an [`Extent`].
pub fn has_extent(event: &Event) -> bool {
    is_ours(event) && event.attr.sample_type & EXTENT_FIELDS == EXTENT_FIELDS
}

/// The attr of `event` for people to read, without the fields that an [`Extent`] only borrows.
pub fn shown_attr(event: &Event) -> Attr {
    let borrowed = if has_extent(event) { EXTENT_FIELDS } else { 0 };
    Attr { sample_type: event.attr.sample_type & !borrowed, ..event.attr.clone() }
}

/// One wait, or a total of like ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait<'a> {
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub cpu: u32,
    pub duration: u64,
    pub extent: Extent,
    pub cgroup: u64,
    pub is_total: bool,
    /// Of no meaning in the preempted event.
    pub state: WaitState,
    /// With its markers: kernel frames, if any, then user frames. At most 8,000 words.
    pub chain: &'a [u64],
}

impl Wait<'_> {
    /// Appends a sample of an event from [`blocked_event`] or [`preempted_event`].
    pub fn encode(&self, event: &Event, out: &mut Vec<u8>) {
        let callchain = Words::new(self.chain);
        let mut raw = Vec::new();
        if event.attr.samples(field::RAW) {
            let is_timeless = self.time >= PLACEHOLDER_TIME;
            let (first, second) =
                if is_timeless { (self.pid, self.tid) } else { (self.tid, self.pid) };
            put_pair(&mut raw, first, second);
            put_words(&mut raw, &[self.duration, self.chain.len() as u64]);
            put_words(&mut raw, self.chain);
            put_words(&mut raw, &[self.cgroup]);
        }
        let id = if self.state == WaitState::Uninterruptible {
            event.ids.last()
        } else {
            event.ids.first()
        };
        let (mode, ip) = waiting_place(callchain);
        let sample = Sample {
            misc: if self.is_total { mode } else { mode | misc::EXACT_IP },
            id: id.copied().unwrap_or(0),
            ip,
            pid: self.pid,
            tid: self.tid,
            time: self.time,
            cpu: self.cpu,
            period: self.duration,
            cgroup: self.cgroup,
            callchain,
            raw: &raw,
            phys_addr: self.extent.begin,
            data_page_size: self.extent.waits,
            code_page_size: self.extent.runnable,
            ..Sample::default()
        };
        sample.encode(&event.attr, out);
    }
}

/// The mode and address that a wait is credited to: its first user frame, if it has one.
fn waiting_place(chain: Words<'_>) -> (u16, u64) {
    let after = |marker| chain.iter().skip_while(move |&word| word != marker).nth(1);
    let user = after(callchain::USER).map(|ip| (misc::USER, ip));
    let kernel = after(callchain::KERNEL).filter(|&ip| !callchain::is_marker(ip));
    user.or(kernel.map(|ip| (misc::KERNEL, ip))).unwrap_or((misc::USER, 0))
}

/// Moves what an embedded sample holds in raw data to the ordinary fields.
pub fn unpack(sample: &mut Sample<'_>) -> Result<(), TooShort> {
    let mut fields = Cursor::new(std::mem::take(&mut sample.raw));
    let (first, second) = (fields.i32()?, fields.i32()?);
    // perf's two producers store the ids in opposite orders.
    let is_timeless = sample.time >= PLACEHOLDER_TIME;
    (sample.pid, sample.tid) = if is_timeless { (first, second) } else { (second, first) };
    sample.period = fields.u64()?;
    let count = fields.u64()?;
    sample.callchain = Words::from_bytes(fields.take_words(count)?);
    sample.cgroup = fields.u64()?;
    let (mode, ip) = waiting_place(sample.callchain);
    (sample.misc, sample.ip) = (sample.misc & !misc::CPUMODE | mode, ip);
    Ok(())
}
