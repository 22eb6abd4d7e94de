//! The flags, resolved into what to count, where, and in which rows.

use anyhow::{Context, bail, ensure};
use dwell_format::attr::flag;
use dwell_kernel::counter::{LoadedProgram, Request};
use dwell_kernel::event::{self, EventSpec, Sysfs, Tool};
use dwell_kernel::system;
use dwell_kernel::target::{Cgroup, Target, Tasks};

use super::Args;

/// What each `-d` adds.
const DETAIL: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

pub struct Plan {
    pub target: Target,
    /// With `-b`, these are the target.
    pub programs: Vec<LoadedProgram>,
    pub requests: Vec<Request>,
    /// For each request, the one in whose rows it is shown: itself, unless merged with an earlier.
    pub shown_as: Vec<usize>,
    pub breakdown: Breakdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakdown {
    None,
    Cpu,
    Thread,
    Core,
    Die,
    Socket,
    Program,
}

impl Plan {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let programs = find_programs(&args.bpf_prog)?;
        let mut target = args.target.resolve(!args.command.is_empty())?;
        if !programs.is_empty() {
            if !matches!(target.tasks, Tasks::Command | Tasks::All) || target.cpus.is_some() {
                crate::notice(
                    "-b counts its programs wherever they run: -p, -t, -u and -C are ignored",
                );
            }
            target = Target { tasks: Tasks::All, cpus: None };
        } else if !args.for_each_cgroup.is_empty() {
            target.tasks = Tasks::Cgroups(matching_cgroups(&args.for_each_cgroup)?);
        }
        let breakdown = breakdown(args, &target, programs.len())?;
        let mut lists = event_lists(args, target.is_system_wide())?;
        if !programs.is_empty() {
            let is_shared = lists.iter().flatten().any(|spec| spec.shared_counter);
            ensure!(!is_shared, "-b cannot use shared counters: drop the 'b' modifier");
            lists.push(vec![
                EventSpec::of_tool("bpf-runs", Tool::ProgramRuns),
                EventSpec::of_tool("bpf-run-time", Tool::ProgramRunTime),
            ]);
        }
        let requests = match &target.tasks {
            Tasks::Cgroups(cgroups) => {
                in_cgroups(lists, cgroups, !args.for_each_cgroup.is_empty())?
            }
            _ => lists.into_iter().flatten().map(|spec| Request { spec, cgroup: None }).collect(),
        };
        let mut plan = Self { target, programs, requests, shown_as: Vec::new(), breakdown };
        plan.merge_families(args.output.no_merge);
        Ok(plan)
    }

    pub fn cgroups(&self) -> &[Cgroup] {
        match &self.target.tasks {
            Tasks::Cgroups(cgroups) => cgroups,
            _ => &[],
        }
    }

    /// Shows the instances of an uncore PMU as one event, under the name that was typed.
    fn merge_families(&mut self, keep_apart: bool) {
        for index in 0..self.requests.len() {
            let Request { spec, cgroup } = &self.requests[index];
            let is_sibling = |&first: &usize| {
                let other = &self.requests[first];
                let mut merged = (first..index).filter(|&i| self.shown_as[i] == first);
                (&other.spec.family, other.cgroup) == (&spec.family, *cgroup)
                    && self.shown_as[first] == first
                    && merged.all(|i| self.requests[i].spec.attr.kind != spec.attr.kind)
            };
            let family = spec.family.clone().filter(|_| !keep_apart);
            let first = family.as_ref().and_then(|_| (0..index).find(is_sibling));
            self.shown_as.push(first.unwrap_or(index));
            if let Some(family) = family {
                self.requests[index].spec.name = family;
            }
        }
    }
}

fn find_programs(wanted: &[String]) -> anyhow::Result<Vec<LoadedProgram>> {
    let mut programs: Vec<LoadedProgram> = Vec::new();
    for name in wanted {
        let program = LoadedProgram::find(name)?;
        if programs.iter().all(|known| known.id != program.id) {
            programs.push(program);
        }
    }
    Ok(programs)
}

fn breakdown(args: &Args, target: &Target, program_count: usize) -> anyhow::Result<Breakdown> {
    let output = &args.output;
    let by_place = [
        (output.no_aggr, "-A", Breakdown::Cpu),
        (output.per_core, "--per-core", Breakdown::Core),
        (output.per_die, "--per-die", Breakdown::Die),
        (output.per_socket, "--per-socket", Breakdown::Socket),
    ];
    if let Some((_, flag, breakdown)) = by_place.into_iter().find(|&(given, ..)| given) {
        ensure!(target.is_system_wide(), "{flag} needs a system-wide target: add -a or -C");
        return Ok(breakdown);
    }
    if output.per_thread {
        let has_threads = !matches!(target.tasks, Tasks::Command);
        ensure!(has_threads, "--per-thread needs threads that already run: use -p, -t, -u or -a");
        return Ok(Breakdown::Thread);
    }
    // CSV and JSON keep perf's columns, where the programs are summed.
    let for_people = output.field_separator.is_none() && !output.json_output;
    let by_program = output.per_program || (program_count > 1 && for_people);
    Ok(if by_program { Breakdown::Program } else { Breakdown::None })
}

/// The events of each `-e` or the default ones, then those of `-d`.
fn event_lists(args: &Args, system_wide: bool) -> anyhow::Result<Vec<Vec<EventSpec>>> {
    let sysfs = Sysfs::host();
    let mut lists = args.events.parse(&sysfs)?;
    if lists.is_empty() && !args.null {
        lists.push(event::parse(&default_events(&sysfs, system_wide), &sysfs)?);
    }
    for events in DETAIL.iter().take(args.detailed.into()) {
        let detail = event::parse(events, &sysfs)?;
        lists.last_mut().expect("-d excludes -n").extend(detail);
    }
    for spec in lists.iter_mut().flatten() {
        spec.shared_counter |= args.bpf_counters;
        if args.all_user || args.all_kernel {
            spec.attr.set_flag(flag::EXCLUDE_KERNEL, args.all_user);
            spec.attr.set_flag(flag::EXCLUDE_USER, args.all_kernel);
            spec.chose_levels = true;
        }
    }
    Ok(lists)
}

fn default_events(sysfs: &Sysfs, system_wide: bool) -> String {
    let clock = if system_wide { "cpu-clock" } else { "task-clock" };
    let mut events = vec![clock, "context-switches", "cpu-migrations", "page-faults", "cycles"];
    let is_offered = |event: &&str| {
        sysfs.pmus().iter().any(|pmu| pmu.is_core && pmu.event_file(event).is_some())
    };
    events.extend(
        ["stalled-cycles-frontend", "stalled-cycles-backend"].into_iter().filter(is_offered),
    );
    events.extend(["instructions", "branches", "branch-misses"]);
    events.join(",")
}

/// Gives each event its cgroup. A cgroup named twice is watched once.
fn in_cgroups(
    lists: Vec<Vec<EventSpec>>,
    cgroups: &[Cgroup],
    for_each: bool,
) -> anyhow::Result<Vec<Request>> {
    let request = |spec: &EventSpec, index: usize| Request {
        spec: spec.clone(),
        cgroup: cgroups.iter().position(|cgroup| cgroup.id == cgroups[index].id),
    };
    let specs = lists.concat();
    Ok(if for_each || cgroups.len() == 1 {
        let all_in = |index| specs.iter().map(move |spec| request(spec, index));
        (0..cgroups.len()).flat_map(all_in).collect()
    } else if cgroups.len() == specs.len() {
        specs.iter().zip(0..).map(|(spec, index)| request(spec, index)).collect()
    } else if cgroups.len() == lists.len() {
        let numbered = lists.iter().zip(0..);
        numbered.flat_map(|(list, index)| list.iter().map(move |s| request(s, index))).collect()
    } else {
        bail!(
            "-G takes one cgroup for all events, one for each event or one for each -e, not {} \
             for {} events; --for-each-cgroup counts every event in every cgroup",
            cgroups.len(),
            specs.len()
        )
    })
}

fn matching_cgroups(patterns: &[String]) -> anyhow::Result<Vec<Cgroup>> {
    let mount = system::cgroup2_mount()
        .context("--for-each-cgroup needs cgroup v2: mount -t cgroup2 none /sys/fs/cgroup")?;
    let mut cgroups = Vec::new();
    system::raise_descriptor_limit();
    for pattern in patterns {
        let is_expression = pattern.contains(|c| "{}[]()|*+?^$".contains(c));
        match Cgroup::open(&mount, pattern) {
            Ok(cgroup) => cgroups.push(cgroup),
            Err(error) if !is_expression => return Err(error.into()),
            Err(_) => {
                let regex = regex_lite::Regex::new(pattern)
                    .with_context(|| format!("'{pattern}' is not a regular expression"))?;
                let name = |(_, path): (u64, std::path::PathBuf)| {
                    let name = path.to_str()?;
                    Some(if name == "/" { name } else { &name[1..] }.to_owned())
                };
                let mut names: Vec<_> = Cgroup::list(&mount).into_iter().filter_map(name).collect();
                names.retain(|name| regex.is_match(name));
                names.sort();
                ensure!(
                    !names.is_empty(),
                    "no cgroup under {} matches '{pattern}'",
                    mount.display()
                );
                for name in names {
                    cgroups.push(Cgroup::open(&mount, &name)?);
                }
            }
        }
    }
    let mut seen = hashbrown::HashSet::new();
    cgroups.retain(|cgroup| seen.insert(cgroup.id));
    Ok(cgroups)
}

#[cfg(test)]
impl Plan {
    /// A plan for `specs` on the whole machine, for tests that make up their counts.
    pub fn of(specs: Vec<EventSpec>, breakdown: Breakdown) -> Self {
        let mut plan = Self {
            target: Target { tasks: Tasks::All, cpus: None },
            programs: Vec::new(),
            requests: specs.into_iter().map(|spec| Request { spec, cgroup: None }).collect(),
            shown_as: Vec::new(),
            breakdown,
        };
        plan.merge_families(false);
        plan
    }
}
