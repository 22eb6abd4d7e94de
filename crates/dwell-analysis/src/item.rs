//! What a worker hands to a command: one sample or other record, with its thread.

use std::sync::Arc;

use dwell_format::attr::field;
use dwell_format::offcpu::{self, Extent, PLACEHOLDER_TIME, TimeKind};
use dwell_format::record::Record;
use dwell_format::tracepoint::KernelNames;
use dwell_format::{Event, Events, Origin, Result, Sample, TooShort};

use crate::pipeline::{Batch, Role, Task, Thread};
use crate::{Input, State, Waited};
use dwell_tasks::Names;

pub enum Item<'a> {
    Sample(&'a SampleView<'a>),
    /// Only under `Options::other_records`.
    Other(&'a OtherView<'a>),
}

pub struct SampleView<'a> {
    /// With the ids, period and chain that an off-CPU payload or a counter read gives it. Under
    /// `--time`, the time and period of a wait are those of the part that is kept.
    pub sample: Sample<'a>,
    /// An index into the recording's events.
    pub event_index: usize,
    pub event: &'a Event,
    /// The event whose fields the record has: for a counter in a group, the leader.
    pub layout: &'a Event,
    pub comm: &'a Arc<str>,
    pub(crate) thread: &'a Thread,
    pub(crate) thread_index: usize,
    batch: &'a Batch,
    kind: Option<TimeKind>,
    part: Option<&'a Waited>,
}

/// A record of the kernel's that is not a sample.
pub struct OtherView<'a> {
    pub record: Record<'a>,
    pub origin: Origin,
    /// Of the thread that the record is about.
    pub comm: &'a Arc<str>,
    pub input: &'a Arc<Input>,
}

impl SampleView<'_> {
    /// The file that it is from.
    pub fn input(&self) -> &Arc<Input> {
        &self.batch.input
    }

    /// `None` also for perf's off-CPU totals, whose stamp is no time.
    pub fn time(&self) -> Option<u64> {
        Some(self.sample.time)
            .filter(|&time| self.layout.attr.samples(field::TIME) && time < PLACEHOLDER_TIME)
    }

    /// Changes whenever kernel code comes or goes.
    pub fn kernel_version(&self) -> u64 {
        self.thread.kernel.version
    }

    pub fn cpu(&self) -> Option<u32> {
        self.layout.attr.samples(field::CPU).then_some(self.sample.cpu)
    }

    /// The cgroup's path, if the event records one and the recording names it.
    pub fn cgroup(&self) -> Option<&Arc<str>> {
        self.layout
            .attr
            .samples(field::CGROUP)
            .then(|| self.batch.cgroups.get(&self.sample.cgroup))?
    }

    /// The state in which its period begins. `None` if the period is no time.
    #[inline]
    pub fn state(&self) -> Option<State> {
        let is_blocked = self.kind == Some(TimeKind::Blocked);
        let sleep = if is_blocked { offcpu::wait_state(self.event, self.sample.id) } else { None };
        State::of(self.kind, sleep)
    }

    /// The part of its period in [`State::Runnable`].
    #[inline]
    pub fn runnable(&self) -> u64 {
        match (self.kind, self.part) {
            (Some(TimeKind::Blocked), Some(part)) => part.runnable,
            (Some(TimeKind::Blocked), None) => {
                Extent::of(self.event, &self.sample).map_or(0, |extent| extent.runnable)
            }
            _ => 0,
        }
    }

    /// `None` unless it is a sample of a wait.
    pub fn waited(&self) -> Option<Waited> {
        self.kind.filter(|kind| kind.is_wait())?;
        Some(self.part.copied().unwrap_or_else(|| Waited::of(self.event, &self.sample, u64::MAX)))
    }
}

impl KernelNames for SampleView<'_> {
    fn function(&self, address: u64) -> Option<(Arc<str>, u64)> {
        let symbol = match &self.thread.kernel.map_at(address)?.image.names {
            Names::None => None,
            Names::Single(symbol) => Some(symbol.clone()),
            Names::Binary(binary) => binary.symbol(address, 0),
        }?;
        Some((symbol.name, symbol.start))
    }
}

/// Turns the tasks of batches into items.
pub(crate) struct Decoder<'a> {
    events: &'a Events,
    is_embedded: Vec<bool>,
    kinds: Vec<Option<TimeKind>>,
}

impl<'a> Decoder<'a> {
    pub fn new(events: &'a Events) -> Self {
        let is_embedded = events.iter().map(offcpu::is_embedded).collect();
        Self { events, is_embedded, kinds: events.iter().map(TimeKind::of).collect() }
    }

    /// Shows `visit` the item of `task`, unless the task only keeps a place.
    #[inline(always)]
    pub fn visit<T>(
        &self,
        batch: &Batch,
        task: &Task,
        visit: impl FnOnce(Item<'_>) -> T,
    ) -> Result<Option<T>> {
        let (block, position) = (&batch.blocks[task.block as usize], task.position as usize);
        let damaged = |cause: TooShort| block.damaged(position, cause);
        let record = Record::first(&block.bytes()[position..]).ok_or(TooShort).map_err(damaged)?;
        let thread_index = task.thread as usize;
        let thread = &batch.threads[thread_index];
        let comm = &thread.comm;
        match task.role {
            Role::Reserved => Ok(None),
            Role::Other => {
                let origin = batch
                    .input
                    .header
                    .events
                    .origin(record)
                    .map_err(|cause| block.damaged(position, cause))?;
                Ok(Some(visit(Item::Other(&OtherView {
                    record,
                    origin,
                    comm,
                    input: &batch.input,
                }))))
            }
            Role::Sample | Role::Counter { .. } | Role::Clipped(_) => {
                let mut event_index = usize::from(task.event);
                let layout = &self.events[event_index];
                let mut sample = Sample::parse(&layout.attr, record).map_err(damaged)?;
                if self.is_embedded[event_index] {
                    offcpu::unpack(&mut sample).map_err(damaged)?;
                }
                let mut part = None;
                match task.role {
                    Role::Counter { event, period } => {
                        (event_index, sample.period) = (event.into(), period);
                    }
                    Role::Clipped(index) => {
                        let kept = part.insert(&batch.parts[index as usize]);
                        (sample.time, sample.period) = (kept.end, kept.duration);
                    }
                    _ => {}
                }
                let event = &self.events[event_index];
                let view = SampleView {
                    sample,
                    event_index,
                    event,
                    layout,
                    comm,
                    thread,
                    thread_index,
                    batch,
                    kind: self.kinds[event_index],
                    part,
                };
                Ok(Some(visit(Item::Sample(&view))))
            }
        }
    }
}
