//! `dwell stat`.

mod args;
mod gate;
mod measure;
mod metrics;
mod omissions;
mod plan;
mod print;
mod repeat;
mod tally;
mod verbose;

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use dwell_kernel::control::Channel;
use dwell_kernel::target::{StopSignals, exit_code};

pub use args::Args;
use measure::Run;
use plan::Plan;
use print::Printer;
use repeat::Runs;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut channel = args.timing.control.as_ref().map(Channel::open).transpose()?;
    ensure!(
        args.timing.delay >= 0 || channel.is_some(),
        "-D -1 counts nothing until `enable` comes: add --control"
    );
    let mut plan = Plan::new(&args)?;
    let mut printer = Printer::new(&args, &plan)?;
    let signals = StopSignals::install()?;
    let mut runs = Runs::default();
    let wanted = args.timing.repeat.unwrap_or(1) as usize;
    let status = loop {
        let run = run_between_hooks(&args, &mut plan, &signals, channel.as_mut(), &mut printer)?;
        let status = run.status;
        let was_killed = status.and_then(|status| status.signal());
        if let Some(signal) = was_killed.filter(|_| signals.received().is_none()) {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            printer.note(format!("the command was killed by {name}"));
        }
        let was_cut = was_killed.is_some() || run.was_stopped || signals.received().is_some();
        if was_cut && runs.len() > 0 {
            printer.note("the last run was cut short, and is left out".to_owned());
        } else {
            runs.add(run);
        }
        if was_cut || runs.len() == wanted {
            break status;
        }
        if wanted == 0 {
            printer.total(&plan, &std::mem::take(&mut runs))?;
        }
    };
    if args.timing.interval_print.is_none() || args.output.summary {
        printer.total(&plan, &runs)?;
    }
    printer.finish()?;
    // Dying of the signal, as perf does, is what stops a shell's loop at Ctrl-C.
    if let Some(signal) = signals.received() {
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(status.map_or(ExitCode::SUCCESS, |status| exit_code(status).into()))
}

fn run_between_hooks(
    args: &Args,
    plan: &mut Plan,
    signals: &StopSignals,
    channel: Option<&mut Channel>,
    printer: &mut Printer,
) -> anyhow::Result<Run> {
    let hook = |flag: &str, script: Option<&OsStr>| {
        let Some(script) = script else { return Ok(()) };
        let status = Command::new("sh").arg("-c").arg(script).status();
        let status = status.with_context(|| format!("cannot run the {flag} command"))?;
        ensure!(status.success(), "the {flag} command failed ({status})");
        Ok(())
    };
    hook("--pre", args.timing.pre.as_deref())?;
    if args.timing.sync {
        rustix::fs::sync();
    }
    let run = measure::measure(args, plan, signals, channel, printer)?;
    hook("--post", args.timing.post.as_deref())?;
    Ok(run)
}
