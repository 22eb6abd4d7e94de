//! `dwell top`: the browser on a live target.
//!
//! A flight recorder runs on one thread. Each period another writes the latest part of its window
//! as a recording in memory, and reads that like any other.

mod causes;
mod feed;
mod output;
mod period;
pub(super) mod text;

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use dwell_format::offcpu::Layout;
use dwell_kernel::event::{self, Sysfs};
use dwell_kernel::target::Workload;
use dwell_record::{CallGraph, OffCpuOptions, Options, Rate, WakerOptions};

pub(super) use self::feed::Feed;
use self::feed::Watch;
pub(super) use self::period::Period;
use super::record::values;
use super::report::browser;
use crate::reading::{self, NameArgs};
use crate::target_args::TargetArgs;

/// Shorter waits are added up in the kernel.
const SUMMED_WAITS: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell top -p 1234                           # where its threads run and wait; ? lists the keys
  dwell top --wakers -p 1234                  # also what they wait for
  dwell top --stdio -d 5 --iterations 3 -G db # three tables of a cgroup")]
pub struct Args {
    /// Seconds between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    delay: Duration,
    /// Also find what ends each wait, and show causes
    #[arg(long)]
    wakers: bool,
    /// Samples a second of running threads, or max
    #[arg(short = 'F', long, value_name = "HZ", default_value = "999", value_parser = values::frequency)]
    freq: Rate,
    /// Find stacks by fp[,FRAMES], or by dwarf[,BYTES]
    #[arg(long, value_name = "MODE", default_value = "dwarf", value_parser = values::call_graph)]
    call_graph: CallGraph,
    /// perf's flag for stacks, which dwell always takes
    #[arg(short = 'g', hide = true)]
    stacks: bool,
    /// Print a table each period, even on a terminal
    #[arg(long, overrides_with = "tui")]
    stdio: bool,
    /// Open the browser, or fail if there is no terminal
    #[arg(long, overrides_with = "stdio", conflicts_with = "iterations")]
    tui: bool,
    /// End after this many tables. Implies --stdio
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
    /// The most threads in a table of --stdio
    #[arg(short = 'E', long, value_name = "N", default_value_t = 20)]
    entries: usize,
    /// How much of the past the key s, or SIGUSR2 under --stdio, saves
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::time)]
    window: Duration,
    /// Save as FILE.TIMESTAMP
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// The command to watch; beside a target, it only sets the duration
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    names: NameArgs,
    #[command(flatten)]
    target: TargetArgs,
    /// Beside -p, also take the children that run already, and theirs
    #[arg(long, requires = "pid")]
    descendants: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.1 to 3600")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        !args.tui || browser::is_available(),
        "--tui needs a terminal, with TERM set; --stdio prints text"
    );
    let browses = args.tui || !args.stdio && args.iterations.is_none() && browser::is_available();
    let target = args.target.resolve(!args.command.is_empty())?;
    let lack = dwell_kernel::tracer::check_support("timing waits").err();
    let lack = lack.map(|cause| format!("running time alone is shown: {cause}"));
    let options = args.recording(lack.is_none())?;
    let spawn = || (!args.command.is_empty()).then(|| Workload::spawn(&args.command, false));
    let (workload, kept) = match browses && !args.command.is_empty() {
        true => {
            output::kept_off_the_screen(spawn).map(|(workload, kept)| (workload, Some(kept)))?
        }
        false => (spawn(), None),
    };
    let watch = Watch {
        options,
        target,
        workload: workload.transpose()?,
        delay: args.delay,
        window: args.window,
        reading: args.names.options(),
        lack,
    };
    let outcome = watch.run(|feed| match browses {
        true => browser::live::run(feed, &args.output),
        false => args.print(feed).map(|()| ExitCode::SUCCESS),
    });
    kept.iter().for_each(output::Kept::print);
    outcome
}

impl Args {
    fn recording(&self, has_bpf: bool) -> anyhow::Result<Options> {
        let off_cpu = OffCpuOptions { threshold: SUMMED_WAITS, layout: Layout::Plain };
        Ok(Options {
            events: event::parse("cpu-clock", &Sysfs::host())?,
            rate: Some(self.freq),
            call_graph: Some(self.call_graph),
            descendants: self.descendants,
            off_cpu: has_bpf.then_some(off_cpu),
            // They can hold secrets, and top shows none.
            wakers: (has_bpf && self.wakers).then_some(WakerOptions { command_lines: false }),
            command_line: std::env::args_os().map(|word| word.to_string_lossy().into()).collect(),
            ..Options::default()
        })
    }

    fn print(&self, feed: &mut Feed) -> anyhow::Result<()> {
        let wants_saving = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGUSR2, wants_saving.clone())
            .context("cannot catch signals")?;
        let (mut out, mut said) = (BufWriter::new(reading::raw_stdout()?), Vec::new());
        for _ in 0..self.iterations.map_or(u64::MAX, u64::from) {
            let Some(period) = feed.next_period()? else { break };
            period.warnings.iter().filter(|it| !said.contains(*it)).for_each(crate::notice);
            said.clone_from(&period.warnings);
            let table = text::table(&period, self.entries).join("\n");
            writeln!(out, "{table}\n")
                .and_then(|()| out.flush())
                .context("cannot write the table")?;
            if wants_saving.swap(false, Ordering::Relaxed) {
                crate::notice(period.save(&self.output));
            }
        }
        Ok(())
    }
}
