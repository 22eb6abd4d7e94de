//! Containers that our writer does not make.

use dwell_format::record::{self, kind};
use dwell_format::{Words, WriteOptions};

use super::*;

fn three_samples() -> Recording {
    let mut recording = Recording::new(0);
    recording.exec(1, 0, 10, "app");
    (1..4).for_each(|second| recording.sample(second * SECOND, 0, 10, &[]));
    recording
}

#[test]
fn the_older_magic_is_read() {
    let scratch = three_samples().save();
    scratch.write("old", [b"PERFFILE", &scratch.read("perf.data")[8..]].concat());
    assert_eq!(script_of(&scratch, "-i old -F comm"), ["app"; 3]);
}

#[test]
fn attrs_of_any_length_are_read() {
    let recording = three_samples();
    for size in [64, 72, 144, 512] {
        let mut bytes = b"PERFILE2".to_vec();
        bytes.extend(16u64.to_ne_bytes());
        record::encode(kind::ATTR, 0, &mut bytes, |out| {
            out.extend(recording.events[0].attr.to_bytes(size));
            out.extend(Words::new(&[1]).as_bytes());
        });
        let scratch = Scratch::new();
        scratch.write("perf.data", [bytes, recording.records.clone()].concat());
        assert_eq!(script_of(&scratch, "-F comm,event"), ["app cpu-clock:"; 3], "{size}");
    }
}

#[test]
fn unknown_records_and_features_are_skipped_with_one_line() {
    let mut recording = three_samples();
    record::encode(40, 0, &mut recording.records, |out| out.extend([0xff; 24]));
    record::encode(200, 0, &mut recording.records, |_| {});
    recording.sample(9 * SECOND, 0, 10, &[]);
    recording.features.set(100, vec![1, 2, 3]);
    let outcome = recording.save().dwell("script -F comm").succeeds();
    assert_eq!(lines(&outcome.stdout), ["app"; 4]);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    assert!(outcome.stderr.contains("2 records and 1 feature "), "{outcome}");
}

#[test]
fn a_recording_without_samples_says_so() {
    for pipe in [false, true] {
        let options = WriteOptions { pipe, zstd_level: None };
        let outcome = Recording { options, ..Recording::new(0) }.save().dwell("script").succeeds();
        assert_eq!(
            (&outcome.stdout[..], &outcome.stderr[..]),
            ("", "dwell: perf.data has no samples\n")
        );
    }
}

#[test]
fn an_empty_pipe_on_standard_input_leaves_the_default_file() {
    let outcome = three_samples().save().sh("true | dwell script -F comm").succeeds();
    assert_eq!(lines(&outcome.stdout), ["app"; 3]);
}
