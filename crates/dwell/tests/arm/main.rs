//! dwell on aarch64, in a guest. `make arm` builds what it needs and runs it.

mod counters;
mod runtimes;
mod sampling;
mod waits;

use dwell_testkit::*;

/// Time then goes by instructions, 4 ns each: a busy host changes no measurement, an interrupt can
/// come at any instruction, and the PMU can count them.
const BY_INSTRUCTIONS: &str = "-icount shift=2,sleep=off";

/// `record OPTIONS` records into `$N.data`. The cache comes back, so that the files can be read here.
const PRELUDE: &str = r#"
export DWELL_CACHE_DIR=/work/cache
# Or the kernel finds its interrupts slow, and lowers the rate.
sysctl -qw kernel.perf_cpu_time_max_percent=0
record() { dwell record -o "$N.data" "$@"; }
await() { until grep -qs "$1" "$2"; do sleep 0.05; done; }
"#;

fn guest(emulation: &str, steps: &[(&str, &str)]) -> Option<Guest> {
    let mut guest = Guest::of(Arch::Aarch64)?;
    guest.emulate(BY_INSTRUCTIONS).emulate(emulation);
    steps.iter().for_each(|(name, script)| add_step(&mut guest, name, script));
    Some(guest)
}

fn add_step(guest: &mut Guest, name: &str, script: &str) {
    guest.step(name, &format!("N={name}{PRELUDE}{script}"));
}

/// What a command on this machine makes of the recording of a step.
#[track_caller]
fn read(boot: &Boot, step: &str, command: &str) -> Outcome {
    boot.succeeded(step);
    let mut reader = boot.work.dwell(&format!("{command} -f -i {step}.data"));
    reader.env("DWELL_CACHE_DIR", boot.work.join("cache")).succeeds()
}

#[track_caller]
fn samples(boot: &Boot, step: &str) -> Vec<ScriptSample> {
    parse_script(&read(boot, step, "script --no-inline").stdout)
}

/// The names outside the kernel, innermost first.
fn user_stack(sample: &ScriptSample) -> String {
    let frames = sample.stack.iter().filter(|frame| !frame.dso.contains("kernel.kallsyms"));
    let mut names: Vec<_> = frames.map(|frame| frame.symbol.trim_end_matches(".abi0")).collect();
    // Go's wrapper between two calling conventions has the name of what it calls.
    names.dedup_by(|outer, inner| outer == inner && inner.starts_with("runtime."));
    names.join(" ")
}

/// Asserts that the first function of `chain` is on some stacks, and on each with these callers.
#[track_caller]
fn assert_chain(samples: &[ScriptSample], chain: &str) {
    let first = chain.split(' ').next().unwrap();
    let stacks = samples.iter().map(user_stack).filter(|it| it.split(' ').any(|it| it == first));
    let (right, wrong): (Vec<_>, Vec<_>) = stacks.partition(|it| it.contains(chain));
    let (count, shown) = (wrong.len(), &wrong[..wrong.len().min(10)]);
    assert!(
        count == 0 && !right.is_empty(),
        "{chain}: {} right, {count} like {shown:#?}",
        right.len()
    );
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no '{part}' in:\n{text}"));
}
