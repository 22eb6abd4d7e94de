//! Files that are long enough to be read side by side.

use dwell_format::Words;
use dwell_format::attr::field;
use dwell_format::record::kind;

use super::*;

/// Two CPUs' rounds of `count` samples in all, each with a thread that its time tells.
fn long(count: u64, chain: impl Fn(u64) -> Vec<u64>) -> (Recording, Vec<String>) {
    let mut recording = Recording::new(field::CALLCHAIN | field::CPU);
    let tid = |time: u64| 10 + (time % 7) as i32;
    for round in (0..count).step_by(1000) {
        for cpu in 0..2 {
            for time in (round + cpu..count.min(round + 1000)).step_by(2) {
                if time % 501 == 0 {
                    recording.exec(SECOND + time, cpu as u32, 10, &format!("app{time}"));
                }
                recording.sample(SECOND + time, cpu as u32, tid(time), &chain(time));
            }
        }
        recording.end_round();
    }
    let line = |time| match tid(time) {
        10 => format!("app{} 1.{time:09}:", time - time % 501),
        tid => format!(":{tid} 1.{time:09}:"),
    };
    (recording, (0..count).map(line).collect())
}

#[test]
fn data_that_looks_like_records_is_not_taken_for_them() {
    let header =
        Words::from_bytes(&[kind::FINISHED_ROUND.to_ne_bytes(), [0, 0, 8, 0]].concat()).get(0);
    let (recording, expected) = long(4000, |time| vec![header.unwrap(); 20 + time as usize % 90]);
    assert_eq!(script(&recording, "-G --ns -F comm,time"), expected);
}

#[test]
fn the_longest_records_cross_the_ends_of_spans() {
    let (recording, expected) = long(300, |time| vec![0x1000; time as usize % 3 * 4000]);
    assert_eq!(script(&recording, "-G --ns -F comm,time"), expected);
}
