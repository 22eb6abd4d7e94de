//! Waits that the seams of a rotation go through.

use std::ops::Range;

use dwell_format::wakes::{Cause, Marks, Wait};
use dwell_testkit::{Run, Scratch, has_root};

use crate::story::{MAIN, MS, Story, clock};

/// Some milliseconds of a run in which `app` waits from 10 to 250 for `server`, which computes.
fn part(scratch: &Scratch, Range { start, end }: Range<u64>) -> String {
    let (mut story, from, to) = (Story::attached(), start * MS, end * MS);
    story.recording.features.set_recording_id([7; 16]);
    story.recording.features.set_sample_times(clock(from), clock(to));
    story.thread(101, "server");
    story.run(101, from..to, "serve work");
    story.run(MAIN, from..10 * MS, "start");
    let times = from.max(10 * MS)..to.min(250 * MS);
    let marks = Marks { is_found: start > 10, is_cut: end < 250, ..Marks::default() };
    story.tell(match marks.is_cut {
        true => Wait { marks, woken: None, ..story.wait(MAIN, times, "start ask", Cause::None) },
        false => Wait { marks, ..story.woken(MAIN, times, "start ask", 101) },
    });
    story.run(MAIN, 250 * MS..to, "start");
    let name = format!("part.{start}-{end}");
    scratch.write(&name, story.save().read("perf.data"));
    name
}

/// The waits and the critical path of the main thread.
fn told(parts: &[Range<u64>]) -> [String; 2] {
    let scratch = Scratch::new();
    let names: Vec<_> = parts.iter().map(|times| part(&scratch, times.clone())).collect();
    ["waits", "data convert --to-folded - --critical-path"].map(|command| {
        scratch.dwell(&format!("{command} --tid {MAIN} -i")).args(&names).succeeds().stdout
    })
}

#[test]
fn a_wait_across_files_is_one_wait_with_its_cause() {
    let whole = told(std::slice::from_ref(&(0..300)));
    assert!(whole[0].contains("240") && whole[1].contains("work"), "{whole:?}");
    assert_eq!(told(&[200..300, 0..100, 100..200]), whole);
    assert_eq!(told(&[0..150, 50..260, 100..300]), whole);
}

#[test]
fn the_time_of_a_missing_file_is_unknown() {
    let [_, path] = told(&[0..100, 200..300]);
    let unknown = path.lines().filter(|line| line.contains("[unknown]"));
    let times = unknown.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(times.sum::<u64>(), 100 * MS * 1000, "{path}");
}

#[test]
fn timed_a_sleep_through_a_real_rotation_is_whole_again() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    for flag in ["--wakers", "--off-cpu"] {
        let record = format!("record {flag} --switch-output=300ms -o out/perf.data -- sleep 1");
        scratch
            .sh(&format!("rm -rf out; mkdir out; dwell {record}; test $(ls out | wc -l) -ge 3"))
            .succeeds();
        let waits = scratch.dwell("waits --longest 1 -i out").succeeds();
        assert!(waits.stdout.contains("1.00") && !waits.stderr.contains("of the run"), "{waits}");
    }
}
