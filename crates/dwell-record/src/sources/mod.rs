//! Where events come from: the perf rings, the BPF ring and `/proc`, under one budget of memory.

mod attach;
pub mod binaries;
mod cgroups;
mod checkpoints;
mod clock;
mod existing;
mod family;
mod host;
mod identify;
mod messages;
mod probes;
mod records;
mod restarts;
mod rings;
mod running;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, SystemTime};

use dwell_format::{Events, offcpu};
use dwell_kernel::target::procfs;
use dwell_tasks::Change;

pub use self::attach::{Attached, attach, samples_kernel};
use self::cgroups::CgroupNames;
pub use self::checkpoints::Cadence;
use self::checkpoints::Checkpoints;
pub use self::clock::Timekeeper;
pub use self::host::examine;
pub use self::identify::identify;
use self::messages::Messages;
use self::probes::Probes;
use self::records::Records;
use self::restarts::Restarts;
use self::rings::Rings;
use self::running::RunningTimes;
use crate::Error;
use crate::budget::Budget;
use crate::order::Duplicates;
use crate::stream::{Event, Kind, Loss, Reporter};

/// In nanoseconds.
const LOOK_INTERVAL: u64 = 100_000_000;
/// So many in a row, and the recorder looks whether it should end.
const MOST_PASSES: usize = 16;

/// What one pass over all the rings took.
pub struct Pass {
    /// To tasks and maps. [`identify`] moves them among the events.
    pub changes: Vec<(u64, Reporter, Change)>,
    pub events: Vec<Event>,
    /// Whatever an event up to this time depends on was written before it, on whichever CPU, and
    /// so is in this pass or an earlier one.
    pub horizon: u64,
    /// The recording's clock and the wall clock, just before the rings were read.
    pub read_at: (u64, SystemTime),
    /// The memory that its events hold, besides their own size.
    pub bytes: usize,
    /// Whether the kernel waits for rules that this pass can teach.
    pub teaches: bool,
    /// Whether it has a checkpoint that somebody asked for, or that ends the recording.
    pub is_awaited: bool,
}

impl Pass {
    fn new(clock: Timekeeper) -> Self {
        let read_at = (clock.now(), SystemTime::now());
        Self {
            changes: Vec::new(),
            events: Vec::new(),
            horizon: 0,
            read_at,
            bytes: 0,
            teaches: false,
            is_awaited: false,
        }
    }

    pub fn size(&self) -> usize {
        self.bytes
            + size_of::<Event>() * self.events.capacity()
            + 2 * size_of::<Change>() * self.changes.len()
    }
}

pub struct Sources {
    sampled: Probes,
    trackers: Probes,
    rings: Rings,
    records: Records,
    messages: Option<Messages>,
    clock: Timekeeper,
    cgroups: Option<CgroupNames>,
    restarts: Option<Restarts>,
    /// With the index of the clock event whose samples it counts.
    running: Option<(u32, RunningTimes)>,
    last_look: u64,
    /// The CPUs that were online at the last look.
    watched_cpus: Vec<u32>,
    wanted_cpus: Option<Vec<u32>>,
    horizon: u64,
    /// The latest time of an event in an earlier pass.
    newest: u64,
    checkpoints: Checkpoints,
    has_started: bool,
    are_waits_enabled: bool,
}

impl Sources {
    /// As they were opened, with the sampled ones first.
    pub fn events(&self) -> &Events {
        &self.records.events
    }

    /// The size of each ring of samples, and whether the limit on locked memory set it.
    pub fn ring_size(&self) -> (usize, bool) {
        (self.rings.sample_bytes, self.rings.shrunk)
    }

    /// `None` if no thread can report anything twice.
    pub fn duplicates(&self) -> Option<Duplicates> {
        let probes = self.sampled.open.iter().chain(&self.trackers.open);
        (self.sampled.may_overlap || self.trackers.may_overlap)
            .then(|| Duplicates::new(probes.map(|probe| (probe.id, (probe.event, probe.cpu)))))
    }

    /// Each becomes readable when there is much to take.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors().chain(self.messages.iter().map(|it| it.tracer.as_fd())).collect()
    }

    pub fn have_changes(&self) -> bool {
        self.rings.have_tracking()
    }

    /// Starts to sample, and to count waits, those that have begun already included.
    pub fn start(&mut self, budget: &Budget, send: impl Fn(Pass)) -> Result<(), Error> {
        self.sampled.start()?;
        self.are_waits_enabled = true;
        self.start_tracer(budget, send)
    }

    fn start_tracer(&mut self, budget: &Budget, send: impl Fn(Pass)) -> Result<(), Error> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        if let Some(messages) = self.messages.as_mut().filter(|it| is_first && it.has_waits) {
            let mut search = messages.tracer.start(self.clock.now())?;
            while search.advance()? {
                send(self.drain(Pass::new(self.clock), budget).0);
            }
        }
        Ok(())
    }

    /// Starts or stops the event of that name, or all. Says whether there is one.
    pub fn enable(
        &mut self,
        enables: bool,
        name: Option<&str>,
        budget: &Budget,
        send: impl Fn(Pass),
    ) -> Result<bool, Error> {
        let is_meant = |own: &str| {
            let rest = name.map_or(Some(""), |name| own.strip_prefix(name));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
        };
        let means_waits = self.messages.as_ref().is_some_and(|messages| messages.has_waits)
            && [offcpu::BLOCKED_NAME, offcpu::PREEMPTED_NAME].into_iter().any(is_meant);
        if means_waits && std::mem::replace(&mut self.are_waits_enabled, enables) != enables {
            self.hurry_checkpoint(budget, &send)?;
            self.begin_checkpoint(Some(enables))?;
        }
        let events = &self.records.events;
        let means_samples = self.sampled.enable(enables, |event| is_meant(&events[event].name))?;
        if enables {
            self.start_tracer(budget, send)?;
        }
        if let Some((_, running)) = self.running.as_mut().filter(|_| !enables) {
            running.covers_all = false;
        }
        Ok(means_waits || means_samples)
    }

    /// Sends all that the budget allows, with a step of a checkpoint if one is due. It stops short
    /// if the programs send faster than we take.
    pub fn collect(&mut self, budget: &Budget, send: impl Fn(Pass)) -> Result<(), Error> {
        let mut first = Pass::new(self.clock);
        self.step_checkpoint(&mut first)?;
        let (now, mut first) = (first.read_at.0, Some(first));
        for _ in 0..MOST_PASSES {
            let pass = first.take().unwrap_or_else(|| Pass::new(self.clock));
            let (pass, is_all) = self.drain(pass, budget);
            if is_all && now.abs_diff(self.last_look) >= LOOK_INTERVAL {
                self.look_at_running_times(now);
            }
            send(pass);
            if is_all || !budget.has_room() {
                break;
            }
        }
        Ok(())
    }

    /// Stops everything, and sends all that is left. `has_stopped` says that nobody takes it.
    pub fn finish(
        &mut self,
        budget: &Budget,
        send: impl Fn(Pass),
        has_stopped: impl Fn() -> bool,
    ) -> Result<(), Error> {
        let checkpoint =
            self.hurry_checkpoint(budget, &send).and_then(|()| self.begin_last_checkpoint());
        // The trackers stop last, so that the last thread to be born still gets its name.
        let lost = (self.sampled.stop(), self.trackers.stop());
        let mut pass = loop {
            let (pass, is_all) = self.drain(Pass::new(self.clock), budget);
            if is_all || has_stopped() {
                break pass;
            }
            send(pass);
            while !budget.has_room() && !has_stopped() {
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        // The rings tell of a loss only with the next record that fits, which may never come.
        let samples = lost.0.saturating_sub(self.records.lost_samples);
        let changes = lost.1.saturating_sub(self.records.lost_tracking);
        let losses = [
            (samples > 0).then_some(Loss::Samples { count: samples, cpu: 0, descriptor: 0 }),
            (changes > 0).then_some(Loss::TaskRecords { count: changes, cpu: 0 }),
        ];
        pass.events.extend(
            losses.into_iter().flatten().map(|loss| Kind::Loss(loss.into()).at(pass.horizon)),
        );
        // The last checkpoint goes last, even if the clock was set back.
        pass.horizon = u64::MAX;
        let ended = checkpoint.and_then(|checkpoint| self.end_checkpoint(checkpoint, &mut pass));
        send(pass);
        ended
    }

    /// Takes what the budget allows, and says whether that was everything.
    fn drain(&mut self, mut pass: Pass, budget: &Budget) -> (Pass, bool) {
        let (names, mut named) = (&mut self.cgroups, Vec::new());
        let mut saw_cgroup = |id| names.iter_mut().for_each(|names| names.ensure(id, &mut named));
        let mut is_all = budget.has_room();
        if is_all {
            // Our clock can be behind the records, after it was set back.
            self.horizon = pass.read_at.0.max(self.newest);
            if let Some(messages) = &mut self.messages
                && !messages.drain(&self.records, &mut pass, &mut saw_cgroup)
            {
                (self.horizon, is_all) = (self.horizon.min(messages.horizon), false);
            }
            self.records.drain(&mut self.rings.samples, &mut pass, &mut saw_cgroup);
        }
        if is_all || budget.has_room_for_tracking() {
            self.records.drain(&mut self.rings.tracking, &mut pass, |_| {});
        }
        pass.horizon = self.horizon.min(self.checkpoints.holds_at());
        self.observe(&pass);
        pass.changes.extend(named.into_iter().map(|change| (0, Reporter::default(), change)));
        (pass, is_all)
    }

    fn observe(&mut self, pass: &Pass) {
        let times = pass
            .events
            .iter()
            .map(|event| event.time)
            .chain(pass.changes.iter().map(|change| change.0));
        self.newest = times.fold(self.newest, u64::max);
        if let Some((clock_event, running)) = &mut self.running {
            for event in &pass.events {
                match &event.kind {
                    Kind::Sample(sample) if sample.event == *clock_event => {
                        running.sampled(sample.reporter.tid, sample.period)
                    }
                    // Samples that are known to be missing have a warning of their own.
                    Kind::Loss(_) => running.covers_all = false,
                    _ => {}
                }
            }
        }
        if pass.changes.iter().any(|(.., change)| matches!(change, Change::Fork(_))) {
            self.sampled.repeat_recent_switch();
        }
        for (.., change) in &pass.changes {
            match (change, &mut self.running, &mut self.cgroups) {
                (Change::Fork(task) | Change::Exit(task), Some((_, running)), _) => {
                    running.forget(task.tid)
                }
                (Change::Cgroup { id, .. }, _, Some(cgroups)) => cgroups.announced(*id),
                _ => {}
            }
        }
    }

    fn look_at_running_times(&mut self, now: u64) {
        self.last_look = now;
        // A thread that may report twice would seem to run twice as long.
        if let Some((_, running)) = self.running.as_mut().filter(|_| !self.sampled.may_overlap) {
            running.look(|tid| procfs::cpu_time(tid as u32));
        }
    }
}
