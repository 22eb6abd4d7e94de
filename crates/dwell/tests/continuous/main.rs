//! A recorder that is left running: the flight recorder, rotation and `--control`.

mod control;
mod flight;
mod mishaps;
mod rotation;
mod system_wide;

use dwell_testkit::{Run, Scratch, ScriptSample, parse_script};

const BLOCKED: &str = "offcpu-time";
const MILLISECOND: u64 = 1_000_000;

/// The finished files in a directory, the oldest first.
fn finished_in(scratch: &Scratch, directory: &str) -> Vec<String> {
    let entries = std::fs::read_dir(scratch.join(directory)).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    let is_stamp = |stamp: &str| stamp.len() == 16 && stamp.bytes().all(|it| it.is_ascii_digit());
    let names = names.filter(|name| name.strip_prefix("perf.data.").is_some_and(is_stamp));
    let mut paths = Vec::from_iter(names.map(|name| format!("{directory}/{name}")));
    paths.sort();
    paths
}

fn finished(scratch: &Scratch) -> Vec<String> {
    finished_in(scratch, ".")
}

/// The file must be whole.
fn samples(scratch: &Scratch, file: &str) -> Vec<ScriptSample> {
    let script = scratch.dwell("script --ns --no-inline -i").arg(file).succeeds();
    assert!(!script.stderr.contains("recorder died"), "{script}");
    parse_script(&script.stdout)
}

/// The blocked samples that have `part` in the name of a function.
fn waits_under<'a>(samples: &'a [ScriptSample], part: &str) -> Vec<&'a ScriptSample> {
    let is_under = |sample: &ScriptSample| sample.symbols().iter().any(|name| name.contains(part));
    samples.iter().filter(|sample| sample.is(BLOCKED) && is_under(sample)).collect()
}

fn total(samples: &[&ScriptSample]) -> u64 {
    samples.iter().map(|sample| sample.period).sum()
}
