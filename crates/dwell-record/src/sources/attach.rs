//! Opens everything that a plan names, in an order that lets no task fall through.
//!
//! The BPF programs come first: from the instant that they are attached, they know whom to follow.
//! The tracker is then opened on all of those, and only after that is `/proc` read.

use std::os::fd::BorrowedFd;

use dwell_format::attr::flag;
use dwell_format::text::counted;
use dwell_format::wakes;
use dwell_format::{Event, Events};
use dwell_kernel::event;
use dwell_kernel::system;
use dwell_kernel::target::{Target, Tasks, procfs};
use dwell_kernel::tracer::{CommandLine, Rules, Tracer};

use super::cgroups::CgroupNames;
use super::existing::Existing;
use super::family::{self, Family};
use super::messages::Messages;
use super::probes::{Places, Probes, Request};
use super::records::Records;
use super::restarts::Restarts;
use super::rings::Rings;
use super::running::RunningTimes;
use super::{Cadence, Checkpoints, Pass, Sources, Timekeeper};
use crate::plan::{Host, Plan, Sampler};
use crate::stream::{Kind, Loss, Reporter};
use crate::{Error, Notify, Options};

pub struct Attached {
    pub sources: Sources,
    /// What was there before the start.
    pub existing: Pass,
    pub rules: Option<Rules>,
    /// The size of the BPF ring, or 0.
    pub bpf_ring_bytes: usize,
}

/// `command` is the pid of the held workload, if there is one.
pub fn attach(
    plan: &mut Plan,
    options: &Options,
    target: &Target,
    command: Option<u32>,
    host: &Host,
    cadence: Cadence,
    notify: Notify,
) -> Result<Attached, Error> {
    system::raise_descriptor_limit();
    let sampled_cpus = target.cpus.as_deref().unwrap_or(&host.online);
    let rings = Rings::map(plan, options, sampled_cpus, &host.online)?;
    if rings.shrunk && options.ring_bytes.is_some() {
        notify(&format!(
            "the rings are {} KiB each, less than -m asks: raise kernel.perf_event_mlock_kb or \
             `ulimit -l`, or run with CAP_IPC_LOCK",
            rings.sample_bytes >> 10
        ));
    }
    let has_waits = options.off_cpu.is_some();
    let settings = plan
        .tracer_settings(options, target, || family::scope(target, command, options.descendants))?;
    let (tracer, rules) = match settings.as_ref().map(Tracer::load) {
        Some(Err(error)) if has_waits => return Err(error.into()),
        // Samples can do without the walker: they then come with copies of their stacks.
        loaded => loaded.and_then(Result::ok).unzip(),
    };
    let family = Family::new(target, tracer.as_ref().filter(|_| has_waits), options.descendants);
    let (trackers, sampled) = open_events(plan, &rings, &family, target, command, tracer.as_ref())?;
    if plan.sampled.iter().any(|spec| spec.fell_back_to_user) {
        notify(&event::user_only_notice());
    }

    let clock = Timekeeper::new(options.clock);
    let mut existing = Pass::new(clock);
    let mut cgroups = options.all_cgroups.then(CgroupNames::new);
    let mut found =
        describe_existing(plan, options, &family, target, command, notify, &mut existing)?;
    cgroups.iter_mut().for_each(|cgroups| cgroups.name_all(&mut found.changes));
    existing.changes =
        found.changes.into_iter().map(|change| (0, Reporter::default(), change)).collect();
    let children = family.left_out()?;
    if let Some(first) = children.first() {
        let children = counted(children.len() as u64, "running child");
        notify(&format!(
            "left out {children} of the target, such as {first}: add --descendants to take those too"
        ));
    }
    let losses = [
        (!children.is_empty()).then_some(Loss::ChildrenLeftOut(children)),
        (!sampled.refused.is_empty())
            .then_some(Loss::ProcessesRefused(sampled.refused.len() as u64)),
        (!found.unreadable.is_empty()).then_some(Loss::MapsHidden(found.unreadable)),
    ];
    existing.events.extend(losses.into_iter().flatten().map(|loss| Kind::Loss(loss.into()).at(0)));

    let specs = plan.sampled.iter().chain(&plan.switches).chain([&plan.tracker]);
    let events = specs.enumerate().map(|(index, spec)| {
        let probes = sampled.open.iter().chain(&trackers.open).filter(|probe| probe.event == index);
        Event {
            attr: spec.attr.clone(),
            name: spec.name.clone(),
            ids: probes.map(|probe| probe.id).collect(),
        }
    });
    let events = Events::new(events.collect()).expect("every event has an identifier");
    let clock_event = plan
        .shapes()
        .into_iter()
        .enumerate()
        .find(|(_, shape)| shape.is_clock() && shape.opened.sample_period > 0);
    let running = clock_event.map(|(index, shape)| {
        let is_partial = shape.opened.has_flag(flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER)
            || target.cpus.is_some()
            || matches!(target.tasks, Tasks::Cgroups(_));
        (index as u32, RunningTimes::new(!is_partial))
    });
    let bpf_ring_bytes =
        settings.filter(|_| tracer.is_some()).map_or(0, |settings| settings.ring_bytes as usize);
    let restarts = match &target.tasks {
        Tasks::Cgroups(cgroups) => Some(Restarts::new(cgroups, plan)),
        _ => None,
    };
    let sources = Sources {
        sampled,
        trackers,
        rings,
        records: Records {
            events,
            lost_samples: 0,
            lost_tracking: 0,
            stored_ids: Default::default(),
        },
        messages: tracer.map(|tracer| Messages::new(tracer, has_waits)),
        clock,
        cgroups,
        restarts,
        running,
        last_look: 0,
        watched_cpus: host.online.clone(),
        wanted_cpus: target.cpus.clone(),
        horizon: 0,
        newest: 0,
        checkpoints: Checkpoints::new(cadence),
        has_started: false,
        are_waits_enabled: false,
    };
    Ok(Attached { sources, existing, rules, bpf_ring_bytes })
}

/// Gives the descriptors of the tracker, and those of all other events.
fn open_events(
    plan: &mut Plan,
    rings: &Rings,
    family: &Family,
    target: &Target,
    command: Option<u32>,
    tracer: Option<&Tracer>,
) -> Result<(Probes, Probes), Error> {
    let (list_sampled, list_tracked) = (|| family.sampled(), || family.tracked());
    let may_refuse = matches!(target.tasks, Tasks::User(_));
    let (places, tracked_places) = match (&target.tasks, command) {
        (Tasks::All, _) => (Places::Cpus, Places::Cpus),
        // Any process may be moved into a cgroup.
        (Tasks::Cgroups(cgroups), _) => (Places::Cgroups(cgroups), Places::Cpus),
        (Tasks::Command, Some(pid)) => (Places::Held(pid), Places::Held(pid)),
        _ => (
            Places::Threads { list: &list_sampled, may_refuse },
            Places::Threads { list: &list_tracked, may_refuse },
        ),
    };
    let (count, samplers) = (plan.sampled.len(), plan.samplers().to_vec());
    // The tracker goes first, so that no sampled thread is without it.
    let tracker = Request {
        event: count + usize::from(plan.switches.is_some()),
        spec: &mut plan.tracker,
        program: None,
    };
    let trackers = Probes::attach(&mut [tracker], &rings.tracking, tracked_places);

    let requests = plan.sampled.iter_mut().enumerate().map(|(event, spec)| Request {
        event,
        spec,
        program: program_of(samplers[event], tracer),
    });
    let (mut on_cpus, mut on_target): (Vec<_>, Vec<_>) =
        requests.partition(|it| samplers[it.event] == Sampler::WalkerOnCpus);
    let mut switches = Vec::from_iter(plan.switches.as_mut().map(|spec| Request {
        event: count,
        spec,
        program: None,
    }));
    // Where both are refused, the reason for the sampled event is the one to give.
    let mut sampled = Probes::attach(&mut on_target, &rings.samples, places)?;
    sampled.absorb(Probes::attach(&mut on_cpus, &rings.samples, Places::Cpus)?);
    sampled.absorb(Probes::attach(&mut switches, &rings.samples, places)?);
    Ok((trackers?, sampled))
}

pub fn program_of(sampler: Sampler, tracer: Option<&Tracer>) -> Option<BorrowedFd<'_>> {
    match sampler {
        Sampler::Kernel => None,
        Sampler::Walker => tracer.map(Tracer::program_for_samples),
        Sampler::WalkerOnCpus => tracer.map(Tracer::program_for_cpu_samples),
    }
}

/// Also adds to `pass` what the wakers' part of the file says of the target.
fn describe_existing(
    plan: &Plan,
    options: &Options,
    family: &Family,
    target: &Target,
    command: Option<u32>,
    notify: Notify,
    pass: &mut Pass,
) -> Result<Existing, Error> {
    let mut existing =
        Existing { with_data: plan.tracker.attr.has_flag(flag::MMAP_DATA), ..Existing::default() };
    if samples_kernel(plan, options) && !existing.add_kernel() {
        notify(
            "the kernel hides its addresses, so its functions will have no names: run with CAP_SYSLOG, or set kernel.kptr_restrict to 0 and kernel.perf_event_paranoid to 1",
        );
    }
    let threads = family.tracked()?;
    let (targets, is_command) = match (&target.tasks, command) {
        (Tasks::Command, Some(pid)) => (vec![pid], true),
        (Tasks::Processes(pids), _) => (pids.clone(), false),
        (Tasks::Threads(_), _) => (family::processes_of(&threads), false),
        _ => (Vec::new(), false),
    };
    match is_command {
        true => existing.add_held_command(targets[0]),
        false => existing.add_processes(&threads),
    }
    let Some(wakers) = options.wakers else { return Ok(existing) };
    let time = pass.read_at.0;
    pass.events.extend(
        targets
            .iter()
            .map(|&pid| Kind::Target(wakes::Target { pid: pid as i32, time, is_command }).at(time)),
    );
    for pid in family::processes_of(&threads).into_iter().filter(|_| wakers.command_lines) {
        let line = procfs::command_line(pid).filter(|words| !words.is_empty());
        pass.events.extend(
            line.map(|words| Kind::CommandLine(CommandLine { pid, time, words }.into()).at(time)),
        );
    }
    Ok(existing)
}

/// Whether the recording can hold the kernel's frames.
pub fn samples_kernel(plan: &Plan, options: &Options) -> bool {
    options.off_cpu.is_some()
        || plan.sampled.iter().any(|spec| !spec.attr.has_flag(flag::EXCLUDE_KERNEL))
}
