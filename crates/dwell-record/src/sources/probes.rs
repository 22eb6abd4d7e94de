//! Opens events on the target, and points them at the rings.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use dwell_format::attr::{field, flag, read_format};
use dwell_kernel::event::{EventFd, EventSpec, Grouping, OpenError, Place};
use dwell_kernel::target::{Cgroup, Thread};
use hashbrown::HashSet;

use super::rings::CpuRing;
use crate::Error;

/// A thread that is not yet attached may start another, which inherits nothing. Each scan finds
/// those that the one before missed; where threads never stop coming, this many are enough.
const SCANS: usize = 16;
/// A child that is born during a switch inherits the old state, and the kernel may then hand that
/// copy to the parent. So a switch is made again after each of these pauses, in which a birth can
/// end, and at each birth that is reported while it is recent.
const PAUSES: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(2)];
const RECENT: Duration = Duration::from_millis(500);

/// One open descriptor.
pub struct Probe {
    fd: EventFd,
    pub id: u64,
    /// That of the first descriptor in its place, which is the one that files list.
    stored_id: u64,
    /// The id of the cgroup that it watches.
    cgroup: Option<u64>,
    is_enabled: bool,
    /// Its index among the events of the plan.
    pub event: usize,
    pub cpu: u32,
    waits_to_start: bool,
    is_inherited: bool,
    /// When it was last started or stopped, if it is inherited.
    switched_at: Option<Instant>,
    counts_losses: bool,
}

impl Probe {
    fn apply_state(&self) -> std::io::Result<()> {
        if self.is_enabled { self.fd.enable() } else { self.fd.disable() }
    }
}

/// The descriptors of some events, on every place of a target.
#[derive(Default)]
pub struct Probes {
    pub open: Vec<Probe>,
    /// A thread found by a later scan may also have inherited the events, and then reports twice.
    pub may_overlap: bool,
    /// The processes of a user that refused us.
    pub refused: HashSet<u32>,
}

/// Whom events are to watch.
#[derive(Clone, Copy)]
pub enum Places<'a> {
    Cpus,
    Cgroups(&'a [Cgroup]),
    /// A command that is held before its exec.
    Held(u32),
    /// Those that `list` gives. Some of a user's processes may refuse us.
    Threads {
        list: &'a dyn Fn() -> Result<Vec<Thread>, Error>,
        may_refuse: bool,
    },
}

/// An event to open, with its index in the plan and the BPF program that takes its samples.
pub struct Request<'a> {
    pub event: usize,
    pub spec: &'a mut EventSpec,
    pub program: Option<BorrowedFd<'a>>,
}

impl Probes {
    pub fn attach(specs: &mut [Request], rings: &[CpuRing], places: Places) -> Result<Self, Error> {
        let mut probes = Self::default();
        match places {
            _ if specs.is_empty() => return Ok(probes),
            Places::Cpus => probes.open_on(specs, rings, |_, cpu| Place::Cpu(cpu))?,
            Places::Cgroups(cgroups) => probes.open_on_cgroups(specs, rings, cgroups)?,
            Places::Held(pid) => probes.open_on_thread(specs, rings, pid)?,
            Places::Threads { list, may_refuse } => {
                probes.open_on_running_threads(specs, rings, list, may_refuse)?
            }
        }
        if probes.open.is_empty() { Err(Error::TargetGone) } else { Ok(probes) }
    }

    /// As in perf, several events and as many cgroups pair up in order. Otherwise every event
    /// watches every cgroup.
    fn open_on_cgroups(
        &mut self,
        specs: &mut [Request],
        rings: &[CpuRing],
        cgroups: &[Cgroup],
    ) -> Result<(), Error> {
        fn place(cgroup: &Cgroup, cpu: u32) -> Place<'_> {
            Place::Cgroup { directory: cgroup.as_fd(), cpu }
        }
        if specs.len() == cgroups.len() {
            return self.open_on(specs, rings, |event, cpu| place(&cgroups[event], cpu));
        }
        let mut outermost: Vec<&Cgroup> = cgroups.iter().collect();
        outermost.sort_by_key(|cgroup| &cgroup.path);
        outermost.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));
        outermost
            .into_iter()
            .try_for_each(|cgroup| self.open_on(specs, rings, |_, cpu| place(cgroup, cpu)))
    }

    fn open_on_running_threads(
        &mut self,
        specs: &mut [Request],
        rings: &[CpuRing],
        list: &dyn Fn() -> Result<Vec<Thread>, Error>,
        may_refuse: bool,
    ) -> Result<(), Error> {
        let mut seen = HashSet::new();
        let mut refusal = None;
        for scan in 0..SCANS {
            let mut threads = list()?;
            threads.retain(|thread| seen.insert(thread.tid));
            if threads.is_empty() {
                break;
            }
            self.may_overlap = scan > 0;
            // The youngest first: they are the likeliest to start others and leave.
            for thread in threads.into_iter().rev() {
                match self.open_on_thread(specs, rings, thread.tid) {
                    Err(Error::Open(error)) if error.is_gone() => {}
                    Err(Error::Open(error)) if error.is_denied() && may_refuse => {
                        self.refused.insert(thread.pid);
                        refusal = Some(error);
                    }
                    outcome => outcome?,
                }
            }
        }
        refusal.filter(|_| self.open.is_empty()).map_or(Ok(()), |error| Err(error.into()))
    }

    fn open_on_thread(
        &mut self,
        specs: &mut [Request],
        rings: &[CpuRing],
        tid: u32,
    ) -> Result<(), Error> {
        self.open_on(specs, rings, |_, cpu| Place::Thread { tid, cpu: Some(cpu) })
    }

    fn open_on<'a>(
        &mut self,
        specs: &mut [Request],
        rings: &[CpuRing],
        place: impl Fn(usize, u32) -> Place<'a>,
    ) -> Result<(), Error> {
        for ring in rings {
            let mut leader = None;
            for (position, Request { event, spec, program }) in specs.iter_mut().enumerate() {
                let is_member = spec.grouping == Grouping::Member;
                leader = leader.filter(|_| is_member);
                if !spec.runs_on(ring.cpu) || is_member && leader.is_none() {
                    continue;
                }
                let fd = open_in_group(
                    spec,
                    place(position, ring.cpu),
                    leader.map(|index: usize| &self.open[index]),
                )?;
                let failed = |cause| Error::io(format!("connect {} to its ring", spec.name), cause);
                fd.set_output(&ring.owner).map_err(failed)?;
                // An event that asks for copies of stacks serves without its program.
                if let Some(Err(cause)) = program.map(|program| fd.set_program(program))
                    && !spec.attr.samples(field::STACK_USER)
                {
                    return Err(Error::io(format!("give {} its BPF program", spec.name), cause));
                }
                leader.get_or_insert(self.open.len());
                let id = fd.id().map_err(failed)?;
                let cgroup = match place(position, ring.cpu) {
                    Place::Cgroup { directory, .. } => rustix::fs::fstat(directory).ok(),
                    _ => None,
                };
                self.open.push(Probe {
                    id,
                    stored_id: id,
                    cgroup: cgroup.map(|directory| directory.st_ino),
                    is_enabled: false,
                    fd,
                    event: *event,
                    cpu: ring.cpu,
                    waits_to_start: spec.attr.has_flag(flag::DISABLED)
                        && !spec.attr.has_flag(flag::ENABLE_ON_EXEC),
                    is_inherited: spec.attr.has_flag(flag::INHERIT),
                    switched_at: None,
                    counts_losses: spec.attr.read_format == read_format::LOST,
                });
            }
        }
        Ok(())
    }

    /// Opens on `new` the events that watch the cgroup `old`, and closes those.
    pub fn move_to_cgroup(
        &mut self,
        old: u64,
        new: &Cgroup,
        mut specs: Vec<Request>,
        rings: &[CpuRing],
    ) -> Result<(), Error> {
        let former = || self.open.iter().filter(|probe| probe.cgroup == Some(old));
        specs.retain(|request| former().any(|probe| probe.event == request.event));
        if specs.iter().any(|request| request.spec.attr.samples(field::READ)) {
            return Err(Error::Unsupported(format!(
                "{} was made anew, and events with :S cannot follow it: record again",
                new.path.display()
            )));
        }
        let mut fresh = Self::default();
        fresh.open_on(&mut specs, rings, |_, cpu| Place::Cgroup { directory: new.as_fd(), cpu })?;
        for probe in &mut fresh.open {
            if let Some(former) = former().find(|it| (it.event, it.cpu) == (probe.event, probe.cpu))
            {
                (probe.stored_id, probe.is_enabled) = (former.stored_id, former.is_enabled);
            }
        }
        let mut enabled = fresh.open.iter().filter(|probe| probe.is_enabled);
        enabled
            .try_for_each(|it| it.fd.enable())
            .map_err(|cause| Error::io("start the events", cause))?;
        self.open.retain(|probe| probe.cgroup != Some(old));
        self.absorb(fresh);
        Ok(())
    }

    /// Of the descriptors that have taken another's place, by their own ids.
    pub fn stored_ids(&self) -> impl Iterator<Item = (u64, u64)> {
        self.open
            .iter()
            .map(|probe| (probe.id, probe.stored_id))
            .filter(|(id, stored)| id != stored)
    }

    pub fn absorb(&mut self, other: Self) {
        self.open.extend(other.open);
        self.may_overlap |= other.may_overlap;
        self.refused.extend(other.refused);
    }

    /// Starts the events that no exec will start.
    pub fn start(&mut self) -> Result<(), Error> {
        self.open.iter_mut().for_each(|probe| probe.is_enabled = true);
        self.switch(|probe| probe.waits_to_start).map(drop)
    }

    /// Starts or stops the events whose index is `meant`, and says whether there are any.
    pub fn enable(
        &mut self,
        enables: bool,
        is_meant: impl Fn(usize) -> bool,
    ) -> Result<bool, Error> {
        self.open.iter_mut().filter(|it| is_meant(it.event)).for_each(|it| it.is_enabled = enables);
        self.switch(|probe| is_meant(probe.event))
    }

    /// Brings the events that are meant to their state, and says whether there are any.
    fn switch(&mut self, is_meant: impl Fn(&Probe) -> bool) -> Result<bool, Error> {
        let mut meant = Vec::from_iter(self.open.iter_mut().filter(|probe| is_meant(probe)));
        let apply = |probes: &[&mut Probe]| {
            let outcome = probes.iter().try_for_each(|probe| probe.apply_state());
            outcome.map_err(|cause| Error::io("switch the events", cause))
        };
        apply(&meant)?;
        let has_any = !meant.is_empty();
        meant.retain(|probe| probe.is_inherited);
        for pause in PAUSES.into_iter().filter(|_| !meant.is_empty()) {
            std::thread::sleep(pause);
            apply(&meant)?;
        }
        meant.iter_mut().for_each(|probe| probe.switched_at = Some(Instant::now()));
        Ok(has_any)
    }

    /// Call this when a thread has been born, in case that was during the last switch.
    pub fn repeat_recent_switch(&self) {
        let now = Instant::now();
        for probe in
            self.open.iter().filter(|it| it.switched_at.is_some_and(|at| now - at < RECENT))
        {
            // The switch itself has succeeded on this descriptor.
            let _ = probe.apply_state();
        }
    }

    /// Stops the events, and says how many records the kernel dropped, where it keeps count.
    /// The rings tell of a loss only with the next record that fits, which may never come.
    pub fn stop(&self) -> u64 {
        for probe in &self.open {
            // What still arrives after a failure is merely not recorded.
            let _ = probe.fd.disable();
        }
        let lost = |probe: &Probe| {
            let mut count_and_lost = [0; 2];
            probe.fd.read(&mut count_and_lost).map_or(0, |_| count_and_lost[1])
        };
        self.open.iter().filter(|probe| probe.counts_losses).map(lost).sum()
    }
}

fn open_in_group(
    spec: &mut EventSpec,
    place: Place,
    leader: Option<&Probe>,
) -> Result<EventFd, OpenError> {
    match spec.open(place, leader.map(|leader| &leader.fd)) {
        Err(error) if spec.weak_group && leader.is_some() && error.is_unsupported() => {
            spec.grouping = Grouping::Alone;
            spec.attr.flags |= flag::DISABLED;
            spec.open(place, None)
        }
        outcome => outcome,
    }
}
