//! `dwell record`.

mod aftercare;
mod chains;
mod continuous;
mod control;
mod hook;
mod threshold;
pub(in crate::commands) mod values;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use dwell_format::offcpu::Layout;
use dwell_format::text::counted;
use dwell_kernel::control::{Address, Channel};
use dwell_kernel::event::Sysfs;
use dwell_kernel::target::{Lifetime, StopSignals, Workload, exit_code};
use dwell_record::{
    CallGraph, Clock, Ending, Finished, Kept, Level, OffCpuOptions, Options, Output, Rate,
    Recorder, Remote, Report, WakerOptions,
};
use rustix::process::{Signal, pidfd_send_signal};

use self::aftercare::Aftercare;
use self::chains::ChainArgs;
use self::continuous::ContinuousArgs;
use self::control::Controller;
use crate::event_args::EventArgs;
use crate::target_args::TargetArgs;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("waits").args(["off_cpu", "wakers"]).multiple(true))]
#[command(after_help = "Examples:
  dwell record --off-cpu -- ./program          # where it runs and where it waits
  dwell record --wakers -- ./program           # also what ended each wait
  dwell record --call-graph dwarf -- ./program # whole stacks without frame pointers
  dwell record -g -p 1234 -- sleep 10          # a running process, for ten seconds
  dwell record -a -z -e 'sched:*' -- sleep 1   # tracepoints on every CPU, compressed
  dwell record --wakers --overwrite --trigger-wait 1s,serve -p 1234  # the 30 s up to each stall
  dwell record --off-cpu -F 99 -z --switch-output=10m -p 1234        # a file every ten minutes")]
pub struct Args {
    #[command(flatten)]
    events: EventArgs,

    /// Samples a second, or max [default: 4000; every hit of a tracepoint or breakpoint]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency)]
    freq: Option<Rate>,

    /// One sample in this many events
    #[arg(short, long, value_name = "N", value_parser = values::period, conflicts_with = "freq")]
    count: Option<Rate>,

    /// Record stacks by frame pointer; with --off-cpu, by DWARF
    #[arg(short = 'g')]
    stacks: bool,

    /// Record stacks by fp[,FRAMES], or by dwarf[,BYTES]: with BPF whole, else from a copy of 32768 bytes
    #[arg(long, value_name = "MODE", value_parser = values::call_graph)]
    call_graph: Option<CallGraph>,

    /// Store DWARF's stack copies as perf does, instead of unwinding them now
    #[arg(long)]
    keep_stacks: bool,

    #[command(flatten)]
    chains: ChainArgs,

    /// Record native frames alone, and none of Python or Java
    #[arg(long)]
    no_runtime_frames: bool,

    /// Also record where threads wait, as the events offcpu-time and preempted-time
    #[arg(long)]
    off_cpu: bool,

    /// As --off-cpu, and keep every wait with what ended it, and each process's command line
    #[arg(long)]
    wakers: bool,

    /// Leave out the command lines, which can hold secrets
    #[arg(long, requires = "wakers")]
    no_command_lines: bool,

    /// Sample with a timer for each thread and not for each CPU, which slows threads that often
    /// switch and spares other programs
    #[arg(long, requires = "waits")]
    thread_timers: bool,

    /// A wait this long is a sample of its own; shorter ones are summed (milliseconds, or 50us, 2s)
    #[arg(long, value_name = "TIME", default_value = "500", value_parser = threshold::parse, requires = "waits")]
    off_cpu_thresh: Duration,

    /// plain, which every perf reads, or embedded, perf 7.2's layout
    #[arg(long, value_name = "FORMAT", default_value = "plain", value_parser = values::off_cpu_layout, requires = "waits")]
    off_cpu_format: Layout,

    /// Sample user space only
    #[arg(long)]
    all_user: bool,

    /// Sample the kernel only
    #[arg(long, conflicts_with = "all_user")]
    all_kernel: bool,

    /// Record each sample's cgroup
    #[arg(long)]
    all_cgroups: bool,

    /// Record each sample's CPU
    #[arg(long)]
    sample_cpu: bool,

    /// Record each sample's data address
    #[arg(short, long)]
    data: bool,

    /// Record context switches
    #[arg(long)]
    switch_events: bool,

    /// The clock of the timestamps: monotonic, monotonic_raw, realtime, boottime or tai, or its number
    #[arg(short = 'k', long, value_name = "CLOCK", default_value = "monotonic", value_parser = values::clock)]
    clockid: Clock,

    /// Start sampling after this many milliseconds; -1 waits for --control
    #[arg(
        short = 'D',
        long,
        value_name = "MS",
        default_value_t = 0,
        hide_default_value = true,
        allow_negative_numbers = true,
        value_parser = clap::value_parser!(i64).range(-1..=u32::MAX.into())
    )]
    delay: i64,

    /// Take the commands enable, disable, snapshot, stop, ping and evlist from fifo:CTL[,ACK] or fd:CTL[,ACK]
    #[arg(long, value_name = "CHANNEL")]
    control: Option<Address>,

    /// The size of each CPU's ring: pages, or a size such as 8M
    #[arg(short, long, value_name = "PAGES", value_parser = values::ring_bytes)]
    mmap_pages: Option<usize>,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,

    /// Compress with zstd, at level 1 (the default) to 22
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true,
          default_missing_value = "1", value_parser = clap::value_parser!(i32).range(0..=22))]
    compression_level: Option<i32>,

    /// Copy no binaries into the cache
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,

    /// As -N. The build ids stay, since they cost no pass at the end as they do in perf
    #[arg(short = 'B', long)]
    no_buildid: bool,

    /// Print nothing but errors, and what was lost, cut, estimated or left out
    #[arg(short, long)]
    quiet: bool,

    /// The command to record; beside a target, it only sets the duration
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    continuous: ContinuousArgs,

    #[command(flatten)]
    target: TargetArgs,

    /// Beside -p, also take the children that run already, and theirs
    #[arg(long, requires = "pid")]
    descendants: bool,

    /// Do not sample threads and children that start later
    #[arg(short = 'i', long, conflicts_with = "waits")]
    no_inherit: bool,

    /// Whether it was called as `perf record`.
    #[arg(skip)]
    pub stands_in_for_perf: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // As text, so that a reader who left is a failure here: the rest of the recording is lost.
    record(args).map_err(|error| anyhow::anyhow!("{error:#}"))
}

fn record(args: Args) -> anyhow::Result<ExitCode> {
    let notify = |message: &str| {
        if !args.quiet {
            crate::notice(message);
        }
    };
    let options = args.options()?;
    let target = args.target.resolve(!args.command.is_empty())?;
    let channel = args.control.as_ref().map(Channel::open).transpose()?;
    // Before signals are caught, since opening a FIFO waits for its reader.
    let output = Output::open(&args.output)?;
    let signals = StopSignals::install()?;
    // Past `ulimit -f` a write then fails, as on a full disk, instead of killing us.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())
        .context("cannot catch signals")?;
    let (continuous, (remote, requests)) = (&args.continuous, Remote::new()?);
    if continuous.has_many_files() {
        let flag = if continuous.obeys_signal() { remote.file_flag() } else { Arc::default() };
        signal_hook::flag::register(signal_hook::consts::SIGUSR2, flag)
            .context("cannot catch signals")?;
    }

    let takes_stdout = ["-", "/dev/stdout"].map(Path::new).contains(&args.output.as_path());
    let workload = (!args.command.is_empty()).then(|| Workload::spawn(&args.command, takes_stdout));
    let workload = workload.transpose()?;
    let command = workload.as_ref().map(Workload::pid);
    end_at_second_signal(&signals, workload.as_ref())?;
    let aftercare = Aftercare::start(continuous.hook(), continuous.switch_max_files, args.quiet);
    let destination = continuous.destination(output, aftercare.reporter())?;
    let recorder = Recorder::prepare(&options, &target, command, destination, requests, &notify)?;
    ensure!(signals.received().is_none(), "interrupted before the recording began");
    let listening = channel.map(|channel| {
        let (events, has_waits) = (recorder.events().to_vec(), options.off_cpu.is_some());
        let (has_many_files, is_quiet) = (continuous.has_many_files(), args.quiet);
        Controller { remote, events, has_waits, has_many_files, is_quiet }.listen(channel)
    });
    continuous.greeting(&args.output).inspect(|greeting| notify(greeting));
    let mut lifetime = Lifetime::new(&target, workload, &signals);
    let mut ending = recorder.run(&mut lifetime, &notify);
    drop(listening);
    if let Ok(ending) = &mut ending {
        ending.warnings.iter().for_each(crate::notice);
        if let Some(summary) = ending.summary.take() {
            let (path, reasons, kept) = (args.output.clone(), Vec::new(), Kept::default());
            aftercare.reporter()(Report::Finished(Finished { path, summary, reasons, kept }));
        }
    }
    HAS_ENDED.store(continuous.hook().is_none(), Ordering::SeqCst);
    let status = lifetime.finish();
    let files = aftercare.finish();
    HAS_ENDED.store(true, Ordering::SeqCst);
    let Ending { was_stopped, failed_files, .. } = ending?;
    ensure!(failed_files == 0, "{} could not be written", counted(failed_files, "snapshot"));
    if files == 0 {
        notify("wrote nothing, since no snapshot was asked for or triggered");
    }
    // A stop that was asked for is no failure of the command that it ends.
    let status = status?.filter(|it| !was_stopped || it.signal() != Some(Signal::TERM.as_raw()));
    let code = status.map_or(0, exit_code);
    // perf dies of the signal, and cargo flamegraph takes an exit status for a failure. Under our
    // own name the status is a promise, and commands such as `why` have more to do.
    let dies_as_perf = args.stands_in_for_perf && signals.received().is_some();
    let is_its_code = |signal: &i32| i32::from(code) == 128 + signal;
    let ending_signal =
        [Signal::INT, Signal::TERM].map(Signal::as_raw).into_iter().find(is_its_code);
    if let Some(signal) = ending_signal.filter(|_| dies_as_perf) {
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(code.into())
}

/// Set once the recording is written. A command that records may have more to do after that.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

/// An output that nobody reads would hold the recorder for ever.
fn end_at_second_signal(signals: &StopSignals, workload: Option<&Workload>) -> anyhow::Result<()> {
    /// Two signals may come at once, and a recording that can end whole should.
    const GRACE: Duration = Duration::from_secs(1);
    let command = workload.map(|workload| workload.as_fd().try_clone_to_owned()).transpose()?;
    Ok(signals.at_second(move || {
        std::thread::sleep(GRACE);
        if !HAS_ENDED.load(Ordering::SeqCst) {
            // It may have exited already.
            let _ = command.map(|command| pidfd_send_signal(command, Signal::KILL));
            crate::notice("ended by a second signal before all was written; what the recording holds can be read");
            std::process::exit(1);
        }
    })?)
}

impl Args {
    fn options(&self) -> anyhow::Result<Options> {
        let has_waits = self.off_cpu || self.wakers;
        ensure!(
            !has_waits || self.clockid == Clock::Monotonic,
            "--off-cpu times waits by the monotonic clock: leave -k out"
        );
        ensure!(
            self.delay >= 0 || self.control.is_some(),
            "-D -1 records nothing until `enable` comes: add --control"
        );
        let implied = if has_waits || self.keep_stacks {
            Some(CallGraph::DWARF)
        } else {
            self.stacks.then_some(CallGraph::FramePointers { max_frames: None })
        };
        let call_graph = self.call_graph.or(implied);
        ensure!(
            !self.keep_stacks || matches!(call_graph, Some(CallGraph::Dwarf { .. })),
            "--keep-stacks needs --call-graph dwarf: fp copies no stacks"
        );
        let off_cpu = OffCpuOptions { threshold: self.off_cpu_thresh, layout: self.off_cpu_format };
        Ok(Options {
            events: self.events.parse(&Sysfs::host())?.concat(),
            rate: self.freq.or(self.count),
            only: self.all_user.then_some(Level::User).or(self.all_kernel.then_some(Level::Kernel)),
            call_graph,
            chains_only: self.chains.only(),
            keep_stacks: self.keep_stacks,
            no_runtime_frames: self.no_runtime_frames || self.chains.only() == Some(Level::Kernel),
            no_inherit: self.no_inherit,
            sample_cpu: self.sample_cpu,
            sample_address: self.data,
            all_cgroups: self.all_cgroups,
            switch_events: self.switch_events,
            clock: self.clockid,
            delay: self.delay.try_into().map_or(Duration::MAX, Duration::from_millis),
            ring_bytes: self.mmap_pages,
            zstd_level: self.compression_level.filter(|&level| level > 0),
            no_cache: self.no_buildid_cache || self.no_buildid,
            descendants: self.descendants,
            off_cpu: has_waits.then_some(off_cpu),
            wakers: self.wakers.then_some(WakerOptions { command_lines: !self.no_command_lines }),
            thread_timers: self.thread_timers,
            trigger: self.continuous.trigger(),
            max_size: self.continuous.max_size,
            command_line: std::env::args_os()
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
        })
    }
}
