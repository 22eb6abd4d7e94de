//! Counters opened on the target's own threads, CPUs or cgroups.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::rc::Rc;

use dwell_format::attr::{flag, kind};

use super::{Count, Counters, Error, Observer, Origin, Reading, Request, Watched, open_counter};
use crate::event::{self, EventFd, EventSpec, Grouping, Place};
use crate::system::CpuLocation;

/// The software events that only ever occur in the kernel: switches, migrations, cgroup switches.
const KERNEL_ONLY: [u64; 3] = [3, 4, 11];

pub struct OwnCounters(Vec<Counter>);

struct Counter {
    request: usize,
    origin: Origin,
    fd: Result<EventFd, Rc<str>>,
    /// It has no leader, and no exec will start it.
    needs_enabling: bool,
    coverage: Coverage,
}

/// Why a counter might run for less time than it is enabled.
#[derive(Clone, Copy, PartialEq)]
enum Coverage {
    /// Only by waiting for a free counter.
    Whole,
    /// Only because its thread is on another CPU.
    SomeCpus,
    /// For either reason, and the kernel does not say which.
    Ambiguous,
}

impl OwnCounters {
    /// Opens the requests that are kernel events and are not shared.
    pub fn open(
        requests: &mut [Request],
        watched: Watched,
        observe: Observer,
    ) -> Result<Self, Error> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut in_group = false;
        for (index, Request { spec, .. }) in requests.iter().enumerate() {
            in_group &= spec.grouping == Grouping::Member;
            if spec.tool.is_some() || spec.shared_counter {
                continue;
            }
            match groups.last_mut() {
                Some(group) if in_group => group.push(index),
                _ => groups.push(vec![index]),
            }
            in_group = true;
        }
        let mut counters = Self(Vec::new());
        for group in groups {
            let narrowest = group.iter().find(|&&index| requests[index].spec.cpus.is_some());
            for place in places(&requests[*narrowest.unwrap_or(&group[0])], watched) {
                counters.open_group(requests, &group, place, watched, observe)?;
            }
        }
        Ok(counters)
    }

    fn open_group(
        &mut self,
        requests: &mut [Request],
        group: &[usize],
        place: Place,
        watched: Watched,
        observe: Observer,
    ) -> Result<(), Error> {
        let (inherit, from_exec) = match (watched, place) {
            (Watched::Threads { inherit, from_exec, .. }, Place::Thread { .. }) => {
                (inherit, from_exec)
            }
            _ => (false, false),
        };
        let origin = match place {
            Place::Thread { tid, cpu } => Origin { cpu, thread: Some(tid), program: None },
            Place::Cpu(cpu) | Place::Cgroup { cpu, .. } => {
                Origin { cpu: Some(cpu), ..Origin::default() }
            }
        };
        let coverage = coverage(group.iter().map(|&index| &requests[index].spec), place);
        let mut leader: Option<usize> = None;
        for &request in group {
            let spec = &mut requests[request].spec;
            spec.attr.set_flag(flag::INHERIT, inherit && spec.sampling.inherit != Some(false));
            spec.attr.set_flag(flag::ENABLE_ON_EXEC, from_exec);
            let mut joined = leader.and_then(|leader| self.0[leader].fd.as_ref().ok());
            let mut opened = open_counter(spec, place, joined, observe);
            if spec.weak_group && joined.is_some() && matches!(opened, Ok(Err(_))) {
                joined = None;
                opened = open_counter(spec, place, None, observe);
            }
            let mut fd = match opened {
                Err(error) if error.is_gone() => return Ok(()),
                other => other?,
            };
            let is_kernel_only = KERNEL_ONLY.iter().any(|&config| spec.attr.is_software(config));
            if spec.fell_back_to_user && is_kernel_only {
                fd = Err(format!("it occurs in the kernel: {}", event::kernel_remedy()).into());
            }
            let needs_enabling = joined.is_none() && !from_exec;
            if fd.is_ok() {
                leader.get_or_insert(self.0.len());
            }
            self.0.push(Counter { request, origin, fd, needs_enabling, coverage });
        }
        Ok(())
    }
}

fn places<'a>(request: &Request, watched: Watched<'a>) -> Vec<Place<'a>> {
    let spec = &request.spec;
    let covered = |cpus: &[u32]| {
        let mut packages = HashSet::new();
        let mut cpus = cpus.to_vec();
        cpus.retain(|&cpu| spec.runs_on(cpu));
        cpus.retain(|&cpu| !spec.per_package || packages.insert(CpuLocation::of(cpu).socket));
        cpus.into_iter()
    };
    match watched {
        // An uncore PMU knows nothing of threads, so it counts for the whole machine meanwhile.
        Watched::Threads { .. } if spec.uncore => {
            covered(spec.cpus.as_deref().unwrap_or_default()).map(Place::Cpu).collect()
        }
        Watched::Threads { tids, cpus: None, .. } => {
            tids.iter().map(|&tid| Place::Thread { tid, cpu: None }).collect()
        }
        Watched::Threads { tids, cpus: Some(cpus), .. } => {
            let on_each =
                |&tid| covered(cpus).map(move |cpu| Place::Thread { tid, cpu: Some(cpu) });
            tids.iter().flat_map(on_each).collect()
        }
        Watched::Cpus { cpus, cgroups } => {
            let place = |cpu| match request.cgroup {
                Some(index) => Place::Cgroup { directory: cgroups[index].as_fd(), cpu },
                None => Place::Cpu(cpu),
            };
            covered(cpus).map(place).collect()
        }
    }
}

fn coverage<'a>(group: impl Iterator<Item = &'a EventSpec> + Clone, place: Place) -> Coverage {
    let Place::Thread { cpu, .. } = place else { return Coverage::Whole };
    let never_waits = |spec: &EventSpec| {
        matches!(spec.attr.kind, kind::SOFTWARE | kind::TRACEPOINT | kind::BREAKPOINT)
    };
    if cpu.is_none() && group.clone().all(|spec| spec.cpus.is_none()) {
        Coverage::Whole
    } else if group.into_iter().all(never_waits) {
        Coverage::SomeCpus
    } else {
        Coverage::Ambiguous
    }
}

impl Counters for OwnCounters {
    fn start(&mut self) -> Result<(), Error> {
        let stopped = self.0.iter().filter(|counter| counter.needs_enabling);
        let fds = stopped.flat_map(|counter| &counter.fd);
        EventFd::enable_all(fds).map_err(Error::io("start a counter"))
    }

    fn stop(&mut self) -> Result<(), Error> {
        let mut fds = self.0.iter().flat_map(|counter| &counter.fd);
        fds.try_for_each(EventFd::disable).map_err(Error::io("stop a counter"))
    }

    fn read(&mut self, counts: &mut Vec<Count>) -> Result<(), Error> {
        for &Counter { request, origin, ref fd, coverage, .. } in &self.0 {
            let mut words = [0; 3];
            let reading = match fd {
                Ok(fd) => match fd.read(&mut words).map_err(Error::io("read a counter"))? {
                    0 => Err("it is pinned, and the PMU had no counter free for it".into()),
                    _ => {
                        let [value, enabled, running] = words;
                        let enabled =
                            if coverage == Coverage::SomeCpus { running } else { enabled };
                        Ok(Reading { value, enabled, running })
                    }
                },
                Err(reason) => Err(reason.clone()),
            };
            counts.push(Count { request, origin, reading, scalable: coverage == Coverage::Whole });
        }
        Ok(())
    }
}
