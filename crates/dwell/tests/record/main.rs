//! `dwell record`, on programs whose behaviour is known.

mod command;
mod events;
mod files;
mod guest;
mod losses;
mod names;
mod stacks;
mod targets;
mod unprivileged;

use std::path::PathBuf;

use dwell_testkit::*;

/// The tracepoint that the test programs hit a known number of times.
const GETPPID: &str = "syscalls:sys_enter_getppid";

fn spin() -> PathBuf {
    spin_with(&[])
}

fn spin_with(flags: &[&str]) -> PathBuf {
    compile("spin.c", include_str!("programs/spin.c"), flags)
}

/// A scratch directory that holds `./spin`.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.install(spin());
    scratch
}

/// The samples of `perf.data`.
fn samples(scratch: &Scratch) -> Vec<ScriptSample> {
    samples_of(scratch, "perf.data")
}

fn samples_of(scratch: &Scratch, file: &str) -> Vec<ScriptSample> {
    parse_script(&scratch.dwell("script -f --ns --no-inline -i").arg(file).succeeds().stdout)
}

/// The number that stands before `phrase` in the closing line.
#[track_caller]
fn number_before(outcome: &Outcome, phrase: &str) -> usize {
    let before =
        outcome.stderr.split_once(phrase).unwrap_or_else(|| panic!("no '{phrase}': {outcome}")).0;
    before.split_whitespace().next_back().unwrap().parse().unwrap()
}

fn count_under(samples: &[ScriptSample], function: &str) -> usize {
    samples.iter().filter(|sample| sample.is_under(function)).count()
}

/// Checks the sampled time of `function` against what the program measured.
#[track_caller]
fn assert_time(samples: &[ScriptSample], printed: &str, function: &str, percent: f64) {
    let sampled = period_under(samples, "cpu-clock", function);
    let runs = Phases::parse(printed).running.into_iter().filter(|(name, _)| name == function);
    assert_within(function, sampled, runs.map(|(_, time)| time).sum(), percent);
}
