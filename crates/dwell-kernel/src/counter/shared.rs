//! Counting through counters that all commands share. This opens none for its target.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};

use super::registry::{self, Registry};
use super::{
    Count, Counters, Error, MAX_BPF_EVENTS, Observer, Origin, Reading, Request, Watched, helper,
    sys, totals,
};
use crate::bpf;
use crate::event::Grouping;
use crate::system::{self, Capability};

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod skel {
    include!(concat!(env!("OUT_DIR"), "/shared_credit.skel.rs"));
}

const FEATURE: &str = "--bpf-counters";
/// How many threads may be alive at once, beyond those that the target starts with.
const ROOM_FOR_NEW_THREADS: u32 = 32_768;

pub struct SharedCounters {
    /// Absent if no event is supported.
    creditor: Option<Creditor>,
    cells: Vec<Cell>,
    cpus: Vec<u32>,
    crowding: Option<&'static str>,
}

/// One request's total for one thread or cgroup, or for everything.
struct Cell {
    request: usize,
    thread: Option<u32>,
    /// Its place in the totals, or why the event is not supported.
    key: Result<usize, Rc<str>>,
    /// The CPUs that count, each with its total at the start.
    before: Vec<(u32, Reading)>,
}

/// This command's own instance of the BPF programs.
struct Creditor {
    settle: OwnedFd,
    totals: MapHandle,
    overflow: MapHandle,
    /// The kernel would empty an array of maps that no process holds.
    _events: MapHandle,
    _links: Vec<Link>,
}

impl SharedCounters {
    /// Fails unless this process and this kernel can share counters.
    pub fn check() -> Result<(), Error> {
        bpf::require(FEATURE, &[Capability::SysAdmin])?;
        Ok(bpf::require_btf(FEATURE)?)
    }

    /// Serves the requests that are marked as shared. Threads get one total between them unless
    /// `per_thread`.
    pub fn open(
        requests: &[Request],
        watched: Watched,
        per_thread: bool,
        observe: Observer,
    ) -> Result<Self, Error> {
        Self::check()?;
        let cpus = match watched {
            Watched::Threads { cpus: Some(cpus), .. } | Watched::Cpus { cpus, .. } => cpus.to_vec(),
            Watched::Threads { .. } => system::online_cpus().map_err(Error::io("list the CPUs"))?,
        };
        let Found { arrays, events } = find_arrays(requests, observe)?;
        let threads: Vec<_> = match watched {
            Watched::Threads { tids, .. } if per_thread => tids.iter().copied().map(Some).collect(),
            _ => vec![None],
        };
        let mut cells = Vec::new();
        for (request, event) in events {
            let Request { spec, cgroup } = &requests[request];
            let covered = cpus.iter().filter(|&&cpu| spec.runs_on(cpu));
            let before: Vec<_> = covered.map(|&cpu| (cpu, Reading::default())).collect();
            for (position, &thread) in threads.iter().enumerate() {
                let slot = cgroup.map_or(position, |cgroup| cgroup + 1);
                let key = event.clone().map(|event| slot * arrays.len() + event);
                cells.push(Cell { request, thread, key, before: before.clone() });
            }
        }
        let load = || Creditor::load(&arrays, watched, per_thread);
        let creditor = (!arrays.is_empty()).then(|| bpf::attempt("share counters", load));
        Ok(Self { creditor: creditor.transpose()?, cells, cpus, crowding: None })
    }

    /// Credits the tasks that are on a CPU now, which no switch has done yet.
    fn settle(&self) -> Result<(), Error> {
        let Some(creditor) = &self.creditor else { return Ok(()) };
        for &cpu in &self.cpus {
            match sys::run_once(creditor.settle.as_fd(), Some(cpu)) {
                // The CPU has gone offline, and its last task was credited on leaving it.
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {}
                result => result.map_err(Error::io(format!("read the counters of CPU {cpu}")))?,
            }
        }
        Ok(())
    }
}

struct Found {
    /// The shared array of each distinct event.
    arrays: Vec<MapHandle>,
    /// Each shared request, with its place in `arrays`.
    events: Vec<(usize, Result<usize, Rc<str>>)>,
}

fn find_arrays(requests: &[Request], observe: Observer) -> Result<Found, Error> {
    let registry = Registry::lock()?;
    let mut found = Found { arrays: Vec::new(), events: Vec::new() };
    let mut by_key = hashbrown::HashMap::new();
    for (request, Request { spec, .. }) in requests.iter().enumerate() {
        if !spec.shared_counter || spec.tool.is_some() {
            continue;
        }
        if spec.grouping != Grouping::Alone {
            return Err(Error::SharedGroup(spec.name.clone()));
        }
        let key = registry::key(spec);
        if !by_key.contains_key(&key) {
            let array = match spec.uncore {
                true => Err(super::UNCORE_IN_BPF.into()),
                false => registry.counters(spec, observe)?,
            };
            let place = found.arrays.len();
            by_key.insert(key.clone(), array.map(|array| found.arrays.push(array)).map(|()| place));
        }
        found.events.push((request, by_key[&key].clone()));
    }
    if found.arrays.len() > MAX_BPF_EVENTS {
        return Err(Error::TooManyEvents(FEATURE));
    }
    Ok(found)
}

impl Creditor {
    fn load(arrays: &[MapHandle], watched: Watched, per_thread: bool) -> libbpf_rs::Result<Self> {
        let mut storage = MaybeUninit::uninit();
        let mut open = skel::SharedCreditSkelBuilder::default().open(&mut storage)?;
        let constants = open.maps.rodata_data.as_deref_mut().expect("the program has constants");
        let event_count = arrays.len() as u32;
        (constants.event_count, constants.has_times) = (event_count, helper::has_times());
        let (slots, members): (Vec<(u64, u32)>, _) = match watched {
            Watched::Threads { tids, from_exec, .. } => {
                (constants.by_thread, constants.from_exec) = (true, from_exec);
                let slots = (0..).map(|position| if per_thread { position } else { 0 });
                let members = tids.len() as u32 + ROOM_FOR_NEW_THREADS;
                (tids.iter().map(|&tid| tid.into()).zip(slots).collect(), members)
            }
            Watched::Cpus { cgroups, .. } => {
                constants.by_cgroup = !cgroups.is_empty();
                (cgroups.iter().map(|cgroup| cgroup.id).zip(1..).collect(), 1)
            }
        };
        let slot_count = slots.last().map_or(1, |&(_, slot)| slot + 1);
        open.maps.events.set_inner_map_fd(arrays[0].as_fd())?;
        open.maps.events.set_max_entries(event_count)?;
        open.maps.progress.set_max_entries(event_count)?;
        open.maps.totals.set_max_entries(slot_count * event_count)?;
        open.maps.wanted.set_max_entries(slots.len().max(1) as u32)?;
        open.maps.members.set_max_entries(members)?;
        let loaded = open.load()?;
        let (maps, programs) = (&loaded.maps, &loaded.progs);

        for (event, array) in (0_u32..).zip(arrays) {
            let fd = array.as_fd().as_raw_fd().to_ne_bytes();
            maps.events.update(&event.to_ne_bytes(), &fd, MapFlags::ANY)?;
        }
        sys::run_once(programs.dwell_namespace.as_fd(), None)?;
        let mut links = Vec::new();
        if let Watched::Threads { inherit, from_exec, .. } = watched {
            // Exits go first: a member that left unseen would pass its address on to a stranger.
            links.push(programs.dwell_task_exit.attach()?);
            links.extend(inherit.then(|| programs.dwell_fork.attach()).transpose()?);
            links.extend(from_exec.then(|| programs.dwell_exec.attach()).transpose()?);
        }
        // Whole CPUs have no owners to tell apart, and cost nothing between reads.
        if !slots.is_empty() {
            links.push(programs.dwell_switch.attach()?);
        }
        for (id, slot) in slots {
            maps.wanted.update(&id.to_ne_bytes(), &slot.to_ne_bytes(), MapFlags::ANY)?;
        }
        Ok(Self {
            settle: programs.dwell_switch.as_fd().try_clone_to_owned()?,
            totals: MapHandle::try_from(&maps.totals)?,
            overflow: MapHandle::try_from(&maps.overflow)?,
            _events: MapHandle::try_from(&maps.events)?,
            _links: links,
        })
    }
}

impl Cell {
    /// The totals so far by CPU; none for an event that is not supported.
    fn totals(&self, creditor: Option<&Creditor>) -> Result<Vec<Reading>, Error> {
        match (creditor, &self.key) {
            (Some(creditor), &Ok(key)) => totals::read(&creditor.totals, key),
            _ => Ok(Vec::new()),
        }
    }
}

impl Counters for SharedCounters {
    fn start(&mut self) -> Result<(), Error> {
        self.settle()?;
        for cell in &mut self.cells {
            let totals = cell.totals(self.creditor.as_ref())?;
            for (cpu, before) in &mut cell.before {
                *before = totals.get(*cpu as usize).copied().unwrap_or_default();
            }
        }
        Ok(())
    }

    fn read(&mut self, counts: &mut Vec<Count>) -> Result<(), Error> {
        self.settle()?;
        let first = counts.len();
        for cell in &self.cells {
            let totals = cell.totals(self.creditor.as_ref())?;
            counts.extend(cell.before.iter().map(|&(cpu, before)| Count {
                request: cell.request,
                origin: Origin { cpu: Some(cpu), thread: cell.thread, program: None },
                reading: cell.key.clone().map(|_| totals[cpu as usize].since(before)),
                scalable: true,
            }));
        }
        self.crowding = helper::crowding(&counts[first..]);
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        let left_out = || {
            let bytes = self.creditor.as_ref()?.overflow.lookup(&[0; 4], MapFlags::ANY).ok()??;
            Some(u64::from_ne_bytes(bytes.try_into().ok()?)).filter(|&count| count > 0)
        };
        let warning = |count| {
            format!(
                "{count} threads were not counted: {FEATURE} follows {ROOM_FOR_NEW_THREADS} new \
                 ones at a time; count their cgroup with -G"
            )
        };
        left_out().map(warning).into_iter().chain(self.crowding.map(str::to_owned)).collect()
    }
}
