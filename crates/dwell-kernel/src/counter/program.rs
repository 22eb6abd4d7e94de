//! Counting only while a BPF program runs.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};

use super::{
    Count, Counters, Error, LoadedProgram, MAX_BPF_EVENTS, Observer, Origin, Reading, Request,
    helper, open_counter, sys, totals,
};
use crate::event::{EventFd, Grouping, Place, Tool};
use crate::{bpf, system};

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod skel {
    include!(concat!(env!("OUT_DIR"), "/program_probes.skel.rs"));
}

/// Everything here is held by descriptors alone, so the kernel undoes it all when we die.
pub struct ProgramCounters<'a> {
    events: Vec<CpuCounters>,
    targets: Vec<Target<'a>>,
    /// The requests for runs and run time.
    statistics: Vec<(usize, Tool)>,
    started: Instant,
    crowding: Option<&'static str>,
    _statistics_on: OwnedFd,
}

/// One event's counters, which run all the time on every CPU.
struct CpuCounters {
    request: usize,
    by_cpu: Vec<(u32, Result<EventFd, Rc<str>>)>,
}

struct Target<'a> {
    program: &'a LoadedProgram,
    probes: Result<Probes, Rc<str>>,
    /// Each event's totals at the start, by CPU.
    totals_before: Vec<Vec<Reading>>,
    runs_before: u64,
    run_time_before: u64,
}

struct Probes {
    totals: MapHandle,
    /// Closing the descriptor that filled the array would empty it.
    _counters: MapHandle,
    _links: [Link; 2],
}

impl<'a> ProgramCounters<'a> {
    /// Opens the kernel events among `requests`, and serves those for runs and run time too.
    pub fn open(
        requests: &mut [Request],
        programs: &'a [LoadedProgram],
        observe: Observer,
    ) -> Result<Self, Error> {
        let cpus = system::online_cpus().map_err(Error::io("list the CPUs"))?;
        let (mut events, mut statistics) = (Vec::<CpuCounters>::new(), Vec::new());
        let mut group_start = 0;
        for (request, Request { spec, .. }) in requests.iter_mut().enumerate() {
            // Only a leader can be pinned, and pinned events count together without a group.
            if spec.grouping != Grouping::Member || !helper::has_times() {
                group_start = events.len();
            }
            match spec.tool {
                Some(tool @ (Tool::ProgramRuns | Tool::ProgramRunTime)) => {
                    statistics.push((request, tool));
                }
                Some(_) => {}
                None => {
                    helper::adapt(spec);
                    let mut by_cpu = Vec::new();
                    for &cpu in &cpus {
                        let leader = events[group_start..].iter().find_map(|event| event.on(cpu));
                        if spec.uncore {
                            by_cpu.push((cpu, Err(super::UNCORE_IN_BPF.into())));
                        } else if spec.runs_on(cpu) {
                            by_cpu
                                .push((cpu, open_counter(spec, Place::Cpu(cpu), leader, observe)?));
                        }
                    }
                    events.push(CpuCounters { request, by_cpu });
                }
            }
        }
        if events.len() > MAX_BPF_EVENTS {
            return Err(Error::TooManyEvents("-b"));
        }
        // Probes slow a program down, so attach none that would have nothing to read.
        let is_worthwhile = events.iter().any(|event| event.open_fds().next().is_some());
        let target = |program| {
            let probes = match is_worthwhile {
                true => attach(program, &events),
                false => Err("no event could be opened".into()),
            };
            Target {
                program,
                probes,
                totals_before: Vec::new(),
                runs_before: 0,
                run_time_before: 0,
            }
        };
        let targets = programs.iter().map(target).collect();
        let _statistics_on = sys::enable_statistics().map_err(Error::io("time BPF programs"))?;
        Ok(Self {
            events,
            targets,
            statistics,
            started: Instant::now(),
            crowding: None,
            _statistics_on,
        })
    }
}

impl CpuCounters {
    fn open_fds(&self) -> impl Iterator<Item = (u32, &EventFd)> {
        self.by_cpu.iter().filter_map(|(cpu, fd)| Some((*cpu, fd.as_ref().ok()?)))
    }

    fn on(&self, wanted: u32) -> Option<&EventFd> {
        self.open_fds().find(|&(cpu, _)| cpu == wanted).map(|(_, fd)| fd)
    }
}

impl Target<'_> {
    /// What one event has counted since the start, by CPU.
    fn totals(&self, probes: &Probes, event: usize) -> Result<Vec<Reading>, Error> {
        let mut readings = totals::read(&probes.totals, event)?;
        let before = self.totals_before.get(event).into_iter().flatten();
        readings.iter_mut().zip(before).for_each(|(now, &before)| *now = now.since(before));
        Ok(readings)
    }

    fn statistics(&self) -> Result<sys::ProgramInfo, Error> {
        sys::program_info(self.program.as_fd()).map_err(Error::io("read a program's statistics"))
    }
}

impl Counters for ProgramCounters<'_> {
    fn start(&mut self) -> Result<(), Error> {
        for (_, fd) in self.events.iter().flat_map(CpuCounters::open_fds) {
            fd.enable().map_err(Error::io("start a counter"))?;
        }
        for target in &mut self.targets {
            if let Ok(probes) = &target.probes {
                let each = (0..self.events.len()).map(|index| totals::read(&probes.totals, index));
                target.totals_before = each.collect::<Result<_, _>>()?;
            }
            let now = target.statistics()?;
            (target.runs_before, target.run_time_before) = (now.runs, now.run_time);
        }
        self.started = Instant::now();
        Ok(())
    }

    fn read(&mut self, counts: &mut Vec<Count>) -> Result<(), Error> {
        let first = counts.len();
        for target in &self.targets {
            let origin = Origin { program: Some(target.program.id), ..Origin::default() };
            for (index, event) in self.events.iter().enumerate() {
                let readings = match &target.probes {
                    Ok(probes) => Ok(target.totals(probes, index)?),
                    Err(reason) => Err(reason),
                };
                for (cpu, fd) in &event.by_cpu {
                    let readings = fd.as_ref().and(readings.as_ref().map_err(|&reason| reason));
                    let reading = readings.map(|all| all[*cpu as usize]).map_err(Rc::clone);
                    let origin = Origin { cpu: Some(*cpu), ..origin };
                    counts.push(Count { request: event.request, origin, reading, scalable: true });
                }
            }
            let now = target.statistics()?;
            let elapsed = self.started.elapsed().as_nanos() as u64;
            for &(request, tool) in &self.statistics {
                let value = match tool {
                    Tool::ProgramRuns => now.runs - target.runs_before,
                    _ => now.run_time - target.run_time_before,
                };
                let reading = Ok(Reading { value, enabled: elapsed, running: elapsed });
                counts.push(Count { request, origin, reading, scalable: true });
            }
        }
        self.crowding = helper::crowding(&counts[first..]);
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        if self.events.iter().all(|event| event.open_fds().next().is_none()) {
            return Vec::new();
        }
        let refusals = self.targets.iter().filter_map(|target| target.probes.as_ref().err());
        refusals.map(|reason| &**reason).chain(self.crowding).map(str::to_owned).collect()
    }
}

/// Whether this kernel lets probes attach to a BPF program, tried on one of our own.
pub fn check_probes() -> Result<(), String> {
    let mut storage = MaybeUninit::uninit();
    let nothing = bpf::attempt("load a BPF program", || {
        let mut open = configure(&mut storage, 1, 1)?;
        open.progs.dwell_entry.set_autoload(false);
        open.progs.dwell_exit.set_autoload(false);
        Ok(open.load()?.progs.dwell_nothing.as_fd().try_clone_to_owned()?)
    });
    let program = LoadedProgram::new(nothing.map_err(|error| error.to_string())?);
    let program = program.map_err(|error| error.to_string())?;
    try_attach(&program, "dwell_nothing", &[]).map(drop).map_err(|error| refusal(&error))
}

fn attach(program: &LoadedProgram, events: &[CpuCounters]) -> Result<Probes, Rc<str>> {
    let reason = match &program.function {
        Some(function) => match try_attach(program, function, events) {
            Ok(probes) => return Ok(probes),
            Err(error) => refusal(&error),
        },
        None => "it has no BTF, which fentry needs: compile it with -g".to_owned(),
    };
    Err(format!("events cannot be counted in program {}: {reason}", program.id).into())
}

fn refusal(error: &bpf::Error) -> String {
    let cause = match error {
        bpf::Error::Refused { cause, .. } => {
            let mut cause: &dyn std::error::Error = cause;
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            cause.to_string()
        }
        other => other.to_string(),
    };
    format!(
        "the kernel refuses fentry and fexit probes: {cause}; they need BPF trampolines, and a \
         JIT-compiled target"
    )
}

fn configure(
    storage: &mut MaybeUninit<libbpf_rs::OpenObject>,
    event_count: u32,
    cpu_count: u32,
) -> libbpf_rs::Result<skel::OpenProgramProbesSkel<'_>> {
    let mut open = skel::ProgramProbesSkelBuilder::default().open(storage)?;
    let constants = open.maps.rodata_data.as_deref_mut().expect("the program has constants");
    (constants.event_count, constants.cpu_count) = (event_count, cpu_count);
    constants.has_times = helper::has_times();
    open.maps.counters.set_max_entries(event_count * cpu_count)?;
    open.maps.entries.set_max_entries(event_count)?;
    open.maps.totals.set_max_entries(event_count)?;
    Ok(open)
}

fn try_attach(
    program: &LoadedProgram,
    function: &str,
    events: &[CpuCounters],
) -> Result<Probes, bpf::Error> {
    bpf::attempt("attach the probes", || {
        let cpu_count = libbpf_rs::num_possible_cpus()? as u32;
        let mut storage = MaybeUninit::uninit();
        let mut open = configure(&mut storage, events.len().max(1) as u32, cpu_count)?;
        open.progs.dwell_nothing.set_autoload(false);
        for probe in [&mut open.progs.dwell_entry, &mut open.progs.dwell_exit] {
            probe.set_attach_target(program.as_fd().as_raw_fd(), Some(function.to_owned()))?;
        }
        let loaded = open.load()?;
        let counters = MapHandle::try_from(&loaded.maps.counters)?;
        for (index, event) in events.iter().enumerate() {
            for (cpu, fd) in event.open_fds() {
                let key = (index as u32 * cpu_count + cpu).to_ne_bytes();
                counters.update(&key, &fd.as_fd().as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
            }
        }
        // The exit goes first, so that no entry is ever left for a later run to close.
        let links = [loaded.progs.dwell_exit.attach()?, loaded.progs.dwell_entry.attach()?];
        let totals = MapHandle::try_from(&loaded.maps.totals)?;
        Ok(Probes { totals, _counters: counters, _links: links })
    })
}
