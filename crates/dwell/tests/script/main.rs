//! Reading recordings, as `script`, `evlist` and `buildid-list` show it.

mod big_endian;
mod containers;
mod corpus;
mod damage;
mod fields;
mod filters;
mod memory;
mod order;
mod spans;
mod versions;
mod with_perf;

use dwell_testkit::{Recording, Run, Scratch};

const SECOND: u64 = Recording::SECOND;

/// The lines that are not blank, with single spaces.
fn lines(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

/// The lines of `script FLAGS`, which must be the same however the recording is stored and read.
#[track_caller]
fn script(recording: &Recording, flags: &str) -> Vec<String> {
    let scratch = recording.save();
    let run = |words: &str| scratch.sh(&format!("{words} {flags}")).succeeds().stdout;
    let expected = run("dwell script --jobs 1");
    for (name, pipe, zstd_level) in
        [("z", false, Some(1)), ("p", true, None), ("pz", true, Some(1))]
    {
        let options = dwell_format::WriteOptions { pipe, zstd_level };
        Recording { options, ..recording.clone() }.write(&scratch.join(name));
    }
    scratch.dwell("data index -o indexed").succeeds();
    let ways = [
        "dwell script --jobs 5",
        "DWELL_TEST_CRAMPED=1 dwell script --jobs 3",
        "DWELL_TEST_CRAMPED=1 dwell script -i z",
        "dwell script -i p",
        "dwell script -i indexed",
        "cat perf.data | dwell script",
        "cat pz | DWELL_TEST_CRAMPED=1 dwell script -i -",
    ];
    for way in ways {
        assert_eq!(run(way), expected, "{way} {flags}");
    }
    lines(&expected)
}

fn script_of(scratch: &Scratch, flags: &str) -> Vec<String> {
    lines(&scratch.dwell(&format!("script {flags}")).succeeds().stdout)
}
