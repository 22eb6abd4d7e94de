//! What every output does alike: standard output, gzip, and failures that lose nothing.

use dwell_testkit::Run;

use crate::fixture::{CLOCK, Fixture, MS, SERVER, server};

const COMMANDS: [&str; 5] = [
    "data convert --to-folded",
    "data convert --to-pprof",
    "data convert --to-firefox",
    "data convert --to-parquet",
    "flamegraph --title same -o",
];

#[test]
fn the_bytes_are_the_same_by_every_route() {
    let scratch = server();
    for command in COMMANDS {
        let script = format!(
            "dwell {command} plain -f --jobs 1
             dwell {command} packed.gz -f; gzip -dc packed.gz | cmp - plain
             DWELL_TEST_CRAMPED=1 dwell {command} - --jobs 3 | cmp - plain"
        );
        scratch.sh(&script).succeeds();
    }
}

#[test]
fn a_failure_leaves_the_old_file_and_names_its_cause() {
    let scratch = server();
    let recording = scratch.read("perf.data");
    scratch.write("old", "old");
    for command in COMMANDS {
        scratch.dwell(&format!("{command} perf.data -f")).fails_with("is the recording itself");
        scratch.dwell(&format!("{command} old -f -e cycles")).fails_with("no event 'cycles'");
        scratch.dwell(&format!("{command} absent/out")).fails_with("cannot write absent/out");
        scratch.dwell(&format!("{command} /dev/full")).fails_with("/dev/full: No space left");
    }
    scratch.dwell("data convert --to-pprof old").fails_with("replace it with -f");
    assert_eq!(scratch.files(), ["old", "perf.data"]);
    assert_eq!((scratch.read_text("old"), scratch.read("perf.data")), ("old".into(), recording));
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let scratch = server();
    for command in COMMANDS {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = scratch.dwell(&format!("{command} - --wall")).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{command}: {output:?}");
    }
}

#[test]
fn no_samples_and_absurd_periods_are_survived() {
    let mut fixture = Fixture::new("alpha");
    let empty = fixture.recording.save();
    for function in ["left", "left", "right"] {
        fixture.sample(CLOCK, MS, SERVER, &["main", function], u64::MAX);
    }
    let absurd = fixture.recording.save();
    for command in COMMANDS {
        let outcome = empty.dwell(&format!("{command} -")).succeeds();
        assert!(outcome.stderr.contains("perf.data has no samples"), "{outcome}");
        absurd.dwell(&format!("{command} -")).succeeds();
    }
    absurd.dwell("flamegraph --diff perf.data --normalize").succeeds();
}
