//! `dwell annotate`, on real programs and on made-up samples in real code.

mod browser;
mod foreign;
mod kernel;
mod programs;
mod scripts;
mod sources;

use dwell_testkit::{Outcome, Run, Scratch};

const BUCKETS: &str = include_str!("../../../../workloads/buckets.c");

fn annotate(scratch: &Scratch, flags: &str) -> Outcome {
    scratch.dwell(&format!("annotate --stdio {flags}")).succeeds()
}

/// The listing's lines, with single spaces.
fn lines(outcome: &Outcome) -> Vec<String> {
    let code = outcome.stdout.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    code.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// The nearest source line above the first instruction that holds `text`.
#[track_caller]
fn source_above(outcome: &Outcome, text: &str) -> String {
    let (lines, is_source) = (lines(outcome), |line: &&String| line.contains(".c:"));
    let at = lines.iter().position(|line| !is_source(&line) && line.contains(text));
    let above = &lines[..at.unwrap_or_else(|| panic!("no {text} in {outcome}"))];
    above.iter().rfind(is_source).unwrap_or_else(|| panic!("no source in {outcome}")).clone()
}

/// Builds `src/buckets.c` as `buckets`, and records it.
fn record_buckets(scratch: &Scratch, compiler_flags: &str, recording: &str) {
    scratch.tool("cc", &format!("-O2 -g src/buckets.c -o buckets {compiler_flags}")).succeeds();
    scratch.dwell(&format!("record -e cpu-clock -o {recording} -- ./buckets 100000")).succeeds();
}

/// With `perf.data` of the build that divides.
fn buckets() -> Option<Scratch> {
    dwell_testkit::has_root().then(|| {
        let scratch = Scratch::new();
        scratch.write("src/buckets.c", BUCKETS);
        record_buckets(&scratch, "-DDIVIDE", "perf.data");
        scratch
    })
}
