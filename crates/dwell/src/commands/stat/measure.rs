//! One run: open the counters, let the target run, and read them.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use dwell_kernel::control::{self, Channel, Command};
use dwell_kernel::counter::{
    Count, Counters, LoadedProgram, Origin, OwnCounters, ProgramCounters, Reading, Request,
    SharedCounters, Watched,
};
use dwell_kernel::event::{self, OpenCall, Tool};
use dwell_kernel::system::{self, CpuTime};
use dwell_kernel::target::{End, Lifetime, StopSignals, Tasks, Wake, Workload};

use super::args::Timing;
use super::gate::Gate;
use super::omissions::Omissions;
use super::plan::{Breakdown, Plan};
use super::print::Printer;
use super::tally::{Table, Tally};
use super::{Args, verbose};

pub struct Run {
    pub table: Table,
    pub elapsed: Duration,
    /// The command's own CPU time.
    pub cpu_time: Option<CpuTime>,
    /// The command's status, unless we ended it ourselves.
    pub status: Option<ExitStatus>,
    /// By the command `stop`.
    pub was_stopped: bool,
}

pub fn measure(
    args: &Args,
    plan: &mut Plan,
    signals: &StopSignals,
    channel: Option<&mut Channel>,
    printer: &mut Printer,
) -> anyhow::Result<Run> {
    let has_command = !args.command.is_empty();
    let workload = has_command.then(|| Workload::spawn(&args.command, false)).transpose()?;
    system::raise_descriptor_limit();
    let is_command = matches!(plan.target.tasks, Tasks::Command);
    let on_threads = !plan.target.is_system_wide() || plan.breakdown == Breakdown::Thread;
    let tids = match &workload {
        Some(workload) if is_command => vec![workload.pid()],
        _ if on_threads => plan.target.threads().iter().map(|thread| thread.tid).collect(),
        _ => Vec::new(),
    };
    let mut tally = Tally::new(plan.breakdown, &tids, !args.output.no_scale);
    let mut requests = plan.requests.clone();
    let cpus = match &plan.target.cpus {
        Some(cpus) => cpus.clone(),
        None if on_threads => Vec::new(),
        None => system::online_cpus()?,
    };
    let watched = if on_threads {
        let follows = plan.target.follows_children() || plan.target.is_system_wide();
        Watched::Threads {
            tids: &tids,
            cpus: plan.target.cpus.as_deref(),
            inherit: follows && !args.no_inherit,
            from_exec: is_command && args.timing.delay <= 0,
        }
    } else {
        Watched::Cpus { cpus: &cpus, cgroups: plan.cgroups() }
    };
    let mut omissions = Omissions::watch_cpus(&requests, watched, plan.target.cpus.as_deref());
    let sources = open(args, &mut requests, watched, &plan.programs)?;
    omissions.watch_execs(&requests, watched, printer);
    // Opening may have renamed events that fell back to user space.
    plan.requests = requests;
    let plan = &*plan;
    let mut meter = Meter {
        sources,
        omissions,
        channel,
        gate: Gate::new(&plan.requests, args.timing.delay >= 0),
        plan,
        args,
        phase: Phase::Delayed,
        started: Instant::now(),
        read_at: Duration::ZERO,
    };
    if args.timing.delay < 0 {
        printer.note_disabled();
    }
    meter.explain(on_threads, printer);

    let children_before = CpuTime::of_children();
    let mut life = Lifetime::new(&plan.target, workload, signals);
    let mut end = None;
    if args.timing.delay > 0 {
        life.start()?;
        let until = Instant::now() + milliseconds(args.timing.delay as u32);
        end = meter.wait(&mut life, Some(until), printer)?;
    }
    if end.is_none() && meter.phase != Phase::Stopped {
        meter.start()?;
        life.start()?;
        end = meter.follow(&mut life, &mut tally, printer)?;
    } else if meter.phase == Phase::Delayed {
        printer.note("the target ended before the delay did".to_owned());
    }
    let (mut counts, elapsed) = meter.stop()?;
    meter.omissions.say(printer);
    let status = life.finish()?.filter(|_| end == Some(End::CommandExited));
    let cpu_time = has_command.then(|| CpuTime::of_children().since(children_before));
    meter.add_tools(&mut counts, elapsed, cpu_time);
    meter.explain(on_threads, printer);
    meter.deliver(counts, elapsed, &mut tally, printer)?;
    let table = tally.into_total();
    if args.output.verbose > 0 {
        verbose::totals(plan, &table);
    }
    let was_stopped = meter.phase == Phase::Stopped;
    Ok(Run { table, elapsed, cpu_time: cpu_time.filter(|_| is_command), status, was_stopped })
}

fn open<'a>(
    args: &Args,
    requests: &mut [Request],
    watched: Watched,
    programs: &'a [LoadedProgram],
) -> anyhow::Result<Vec<Box<dyn Counters + 'a>>> {
    let observe = &mut |call: OpenCall| {
        if args.output.verbose > 1 {
            verbose::open_call(&call);
        }
    };
    if !programs.is_empty() {
        return Ok(vec![Box::new(ProgramCounters::open(requests, programs, observe)?)]);
    }
    let mut sources: Vec<Box<dyn Counters>> = Vec::new();
    if requests.iter().any(|request| request.spec.shared_counter) {
        let per_thread = args.output.per_thread;
        sources.push(Box::new(SharedCounters::open(requests, watched, per_thread, observe)?));
    }
    sources.push(Box::new(OwnCounters::open(requests, watched, observe)?));
    Ok(sources)
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Delayed,
    Counting,
    /// By the command `stop`.
    Stopped,
}

/// The open counters of a run, and its clock.
struct Meter<'a> {
    sources: Vec<Box<dyn Counters + 'a>>,
    omissions: Omissions,
    channel: Option<&'a mut Channel>,
    gate: Gate,
    plan: &'a Plan,
    args: &'a Args,
    phase: Phase,
    started: Instant,
    /// When the last interval ended.
    read_at: Duration,
}

impl Meter<'_> {
    fn explain(&self, on_threads: bool, printer: &mut Printer) {
        for Request { spec, .. } in &self.plan.requests {
            if spec.fell_back_to_user {
                printer.note(event::user_only_notice());
            }
            if spec.uncore && on_threads {
                printer.note(format!("{} counts the whole machine, not the target", spec.name));
            }
        }
        for warning in self.sources.iter().flat_map(|source| source.warnings()) {
            printer.warn(warning);
        }
    }

    fn start(&mut self) -> anyhow::Result<()> {
        if self.phase == Phase::Delayed {
            self.sources.iter_mut().try_for_each(|source| source.start())?;
            (self.phase, self.started) = (Phase::Counting, Instant::now());
        }
        Ok(())
    }

    /// Obeys commands meanwhile. Returns `None` at the deadline, or when one changes the phase.
    fn wait(
        &mut self,
        life: &mut Lifetime,
        until: Option<Instant>,
        printer: &mut Printer,
    ) -> anyhow::Result<Option<End>> {
        let phase = self.phase;
        loop {
            let wake = self.channel.as_deref().and_then(Channel::wake);
            if let Wake::Ended(end) = self.omissions.wait(life, until, wake.as_slice()) {
                return Ok(Some(end));
            }
            for command in self.channel.as_deref_mut().map(Channel::receive).unwrap_or_default() {
                match command {
                    Ok(command) => self.obey(command, printer)?,
                    Err(unknown) => crate::notice(unknown),
                }
            }
            if self.phase != phase || until.is_some_and(|until| until <= Instant::now()) {
                return Ok(None);
            }
        }
    }

    fn obey(&mut self, command: Command, printer: &mut Printer) -> anyhow::Result<()> {
        match command {
            Command::Enable(event) => {
                self.start()?;
                self.switch(event.as_deref(), true)?;
            }
            Command::Disable(event) => {
                self.switch(event.as_deref(), false)?;
                printer.note_disabled();
            }
            Command::Stop => {
                self.switch(None, false)?;
                self.phase = Phase::Stopped;
            }
            Command::Evlist(listing) => {
                let events: Vec<_> = self.plan.requests.iter().map(|each| &each.spec).collect();
                control::list(&events, listing).iter().for_each(|line| verbose::say(line));
            }
            Command::Snapshot => crate::notice("`snapshot` is for record: stat prints with -I"),
            Command::Ping => {}
        }
        self.channel.iter().for_each(|channel| channel.acknowledge());
        Ok(())
    }

    fn switch(&mut self, event: Option<&str>, is_enabled: bool) -> anyhow::Result<()> {
        if self.phase == Phase::Counting {
            self.read()?;
        }
        if !self.gate.set(&self.plan.requests, event, is_enabled) {
            let event = event.unwrap_or_default();
            crate::notice(format!("there is no event '{event}' to switch: `evlist` names them"));
        }
        Ok(())
    }

    /// Prints every interval but the last. Returns `None` if our own limit ended the run.
    fn follow(
        &mut self,
        life: &mut Lifetime,
        tally: &mut Tally,
        printer: &mut Printer,
    ) -> anyhow::Result<Option<End>> {
        let Timing { interval_print, interval_count, timeout, .. } = self.args.timing;
        let (interval, timeout) = (interval_print.map(milliseconds), timeout.map(milliseconds));
        let mut intervals_left = interval_count.map_or(u64::MAX, u64::from);
        loop {
            // Ticks stay on multiples of the interval, however late one of them comes.
            let tick = interval.map(|interval| {
                let into_interval = self.read_at.as_nanos() % interval.as_nanos();
                self.read_at - Duration::from_nanos(into_interval as u64) + interval
            });
            let deadline = tick.into_iter().chain(timeout).min();
            let end = self.wait(life, deadline.map(|at| self.started + at), printer)?;
            intervals_left -= 1;
            if end.is_some()
                || self.phase == Phase::Stopped
                || deadline == timeout
                || intervals_left == 0
            {
                return Ok(end);
            }
            let (mut counts, now) = self.read()?;
            self.omissions.say(printer);
            self.add_tools(&mut counts, now, None);
            self.deliver(counts, now, tally, printer)?;
        }
    }

    fn stop(&mut self) -> anyhow::Result<(Vec<Count>, Duration)> {
        self.sources.iter_mut().try_for_each(|source| source.stop())?;
        self.read()
    }

    fn read(&mut self) -> anyhow::Result<(Vec<Count>, Duration)> {
        let now = self.started.elapsed();
        let mut counts = Vec::new();
        self.sources.iter_mut().try_for_each(|source| source.read(&mut counts))?;
        self.gate.pass(&self.plan.requests, &mut counts);
        Ok((counts, now))
    }

    /// A command's CPU time is known only once it has been waited for.
    fn add_tools(&self, counts: &mut Vec<Count>, now: Duration, cpu_time: Option<CpuTime>) {
        let is_command = matches!(self.plan.target.tasks, Tasks::Command);
        for (request, Request { spec, .. }) in self.plan.requests.iter().enumerate() {
            let time = match spec.tool {
                Some(Tool::Duration) => Ok(Some(now)),
                Some(Tool::UserTime | Tool::SystemTime) if !is_command => {
                    Err("it is known only when the target is a command".into())
                }
                Some(Tool::UserTime) => Ok(cpu_time.map(|time| time.user)),
                Some(Tool::SystemTime) => Ok(cpu_time.map(|time| time.system)),
                _ => continue,
            };
            let span = now.as_nanos() as u64;
            let reading = |time: Duration| Reading {
                value: time.as_nanos() as u64,
                enabled: span,
                running: span,
            };
            let reading = time.map(|time| time.map(reading).unwrap_or_default());
            counts.push(Count { request, origin: Origin::default(), reading, scalable: true });
        }
    }

    fn deliver(
        &mut self,
        counts: Vec<Count>,
        now: Duration,
        tally: &mut Tally,
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        if self.args.output.verbose > 1 {
            verbose::counts(self.plan, &counts);
        }
        let table = tally.advance(self.plan, counts);
        let length = now - std::mem::replace(&mut self.read_at, now);
        if self.args.timing.interval_print.is_some() {
            printer.interval(self.plan, table, now, length)?;
        }
        Ok(())
    }
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
