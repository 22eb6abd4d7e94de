//! Inputs that are missing, foreign, cut or wrong.

use dwell_format::record::{self, Body, kind};
use dwell_format::{Event, Reader, Sample, offcpu};
use dwell_testkit::has_root;

use super::*;

const SAMPLE_SIZE: usize = 48;

/// A directory with a recording of ten samples, its bytes, and where the samples start.
fn ten_samples() -> (Scratch, Vec<u8>, usize) {
    let mut recording = Recording::new(0);
    (1..=10).for_each(|time| recording.sample(time, 0, 10, &[]));
    let scratch = recording.save();
    let start =
        Reader::open(&scratch.join("perf.data")).unwrap().header().data.clone().unwrap().start;
    let bytes = scratch.read("perf.data");
    (scratch, bytes, start as usize)
}

#[test]
fn missing_empty_and_foreign_files_are_named() {
    let scratch = Scratch::new();
    scratch.write("empty", "");
    scratch.write("text", "this is no recording at all");
    for command in ["script", "report", "evlist", "buildid-list"] {
        scratch.dwell(command).fails_with("cannot read perf.data: No such file");
        scratch.dwell(&format!("{command} -i empty")).fails_with("it is empty");
        scratch.dwell(&format!("{command} -i text")).fails_with("not a perf.data");
        scratch.dwell(&format!("{command} -i .")).fails_with("not a perf.data");
    }
}

#[test]
fn another_users_file_needs_force() {
    if !has_root() {
        return;
    }
    let (scratch, ..) = ten_samples();
    std::os::unix::fs::chown(scratch.join("perf.data"), Some(12345), None).unwrap();
    scratch.dwell("script").fails_with("use -f");
    assert_eq!(script_of(&scratch, "-f").len(), 10);
}

#[test]
fn a_recording_made_under_sudo_says_how_to_read_it() {
    if !has_root() {
        return;
    }
    let (scratch, ..) = ten_samples();
    scratch.sh("chmod 600 perf.data").succeeds();
    scratch.dwell_as_nobody("report").fails_with("private to uid 0, so use sudo");
}

#[test]
fn a_cut_file_gives_every_whole_record() {
    let (scratch, bytes, start) = ten_samples();
    scratch.write("perf.data", &bytes[..start + 3 * SAMPLE_SIZE + 20]);
    let outcome = scratch.dwell("script -F event").succeeds();
    assert_eq!(lines(&outcome.stdout), ["cpu-clock:"; 3]);
    assert!(outcome.stderr.contains("the last 316 of its 480 bytes"), "{outcome}");
    scratch.write("perf.data", &bytes[..60]);
    scratch.dwell("script").fails_with("ends before its header does");
}

#[test]
fn a_broken_record_gives_its_offset_after_those_before_it() {
    let (scratch, bytes, start) = ten_samples();
    let at = start + 4 * SAMPLE_SIZE;
    for size in [0u16, 16, 0x4000] {
        let mut bytes = bytes.clone();
        bytes[at + 6..at + 8].copy_from_slice(&size.to_ne_bytes());
        scratch.write("perf.data", bytes);
        let outcome = scratch.dwell("script").outcome();
        outcome.assert_failure(&format!("offset {at:#x}"));
        assert_eq!((outcome.code, outcome.stdout.lines().count()), (1, 4), "{outcome}");
    }
}

#[test]
fn a_sample_of_no_listed_event_is_refused() {
    let mut recording = Recording::new(0);
    recording.events.push(Event { ids: vec![2], ..recording.events[0].clone() });
    Sample { id: 3, ..Recording::plain(1, 0, 10) }
        .encode(&recording.events[0].attr, &mut recording.records);
    recording.save().dwell("script").fails_with("the id 3");
}

#[test]
fn an_event_that_a_pipe_declares_late_is_not_taken_for_the_first() {
    let mut recording = Recording::new(0);
    recording.options.pipe = true;
    recording.sample(1, 0, 10, &[]);
    record::encode(kind::ATTR, 0, &mut recording.records, |out| out.extend([0; 128]));
    recording.save().dwell("script").fails_with("declared after samples began");
}

#[test]
fn running_time_that_leaves_out_the_kernel_is_no_wall_clock() {
    let mut recording = Recording::new(0);
    recording.events[0].attr.set_flag(dwell_format::attr::flag::EXCLUDE_KERNEL, true);
    recording.sample(1, 0, 10, &[]);
    let warning = "do not add up to the wall clock";
    assert!(!recording.save().dwell("report").succeeds().stderr.contains(warning));
    recording.events.push(offcpu::blocked_event(&recording.events[0].attr, offcpu::Layout::Plain));
    assert!(recording.save().dwell("report --wall").succeeds().stderr.contains(warning));
}

#[test]
fn a_flame_graph_replaces_a_recording_only_by_force() {
    let (scratch, bytes, _) = ten_samples();
    scratch.write("other.data", &bytes);
    scratch.dwell("flamegraph -o other.data").fails_with("-f");
    assert_eq!(scratch.read("other.data"), bytes);
    scratch.dwell("flamegraph -o other.data -f").succeeds();
    scratch.dwell("flamegraph -o other.data").succeeds();
}

#[test]
fn limits_are_refused_by_name() {
    let mut recording = Recording::new(0);
    recording.features.set_cpu_counts(u32::MAX, 1);
    recording.save().dwell("script").fails_with("more than 65536 CPUs");
    let mut recording = Recording::new(0);
    recording.events = vec![recording.events[0].clone(); 16_385];
    recording.save().dwell("evlist").fails_with("more than 16384 events");
}

#[test]
fn lost_and_throttled_samples_come_with_a_remedy() {
    let mut recording = Recording::new(0);
    recording.sample(1, 0, 10, &[]);
    recording.other(2, 0, 10, Body::Lost { id: 1, count: 3 });
    recording.other(3, 0, 10, Body::LostSamples { count: 3 });
    record::encode(kind::THROTTLE, 0, &mut recording.records, |out| out.extend([0; 48]));
    let warnings = recording.save().dwell("script").succeeds().stderr;
    assert!(
        warnings.contains("3 samples (75.0%) lost while recording; record with a larger -m"),
        "{warnings}"
    );
    assert!(warnings.contains("throttled sampling 1 time,"), "{warnings}");
}
