use super::*;
use crate::replay::{checkpoint, ended, measured, seam};

/// What comes out with a threshold of 100, a word for each event.
fn book(events: Vec<Event>) -> Vec<String> {
    let word = |event: Event| match event.kind {
        Kind::Waited { wait, is_total } => {
            let tracer::Wait { begin, end, duration, runnable, count, .. } = wait.measured;
            assert_eq!(event.time, end);
            let times = format!("{begin}-{end}={duration}r{runnable}");
            if is_total { format!("{count}x {times}") } else { times }
        }
        Kind::Opened(wait) => format!("open {}", wait.measured.begin),
        Kind::Closed { .. } => "closed".into(),
        _ => "|".into(),
    };
    Waits::new(100, false).book(events).into_iter().map(word).collect()
}

#[test]
fn short_waits_join_the_kernels_totals_and_long_ones_stand_alone() {
    let total = tracer::Wait { duration: 30, runnable: 4, count: 6, ..measured(1, 300, 0) };
    let short = tracer::Wait { runnable: 1, ..measured(310, 320, 0) };
    let events =
        vec![ended(measured(100, 200, 0)), ended(short), checkpoint(400, false, &[total], &[])];
    assert_eq!(book(events), ["100-200=100r0", "7x 1-320=40r5", "|"]);
}

#[test]
fn a_total_keeps_to_one_name_of_its_thread() {
    let named = |name, begin| ended(tracer::Wait { name, ..measured(begin, begin + 10, 0) });
    let events = vec![named(1, 0), named(2, 20), named(1, 40), checkpoint(99, false, &[], &[])];
    assert_eq!(book(events), ["1x 20-30=10r0", "2x 0-50=20r0", "|"]);
}

#[test]
fn a_long_wait_is_announced_once_and_still_written_whole() {
    let open_at = |time| checkpoint(time, false, &[], &[measured(5, time, 0)]);
    let events = vec![open_at(1000), open_at(2000), ended(measured(5, 2500, 0))];
    assert_eq!(book(events), ["open 5", "|", "|", "closed", "5-2500=2495r0"]);
}

#[test]
fn an_announced_wait_whose_end_went_into_a_total_is_taken_back() {
    let events = vec![
        checkpoint(1000, false, &[], &[measured(5, 1000, 0)]),
        checkpoint(2000, false, &[measured(5, 1500, 0)], &[]),
    ];
    assert_eq!(book(events), ["open 5", "|", "closed", "1x 5-1500=1495r0", "|"]);
}

#[test]
fn the_parts_of_a_cut_wait_add_up_to_it() {
    let at = |time, cuts| checkpoint(time, cuts, &[], &[measured(500, time, 0)]);
    let whole = tracer::Wait { runnable: 700, ..measured(500, 3200, 0) };
    let events = vec![at(1000, true), at(2000, false), at(3000, true), ended(whole)];
    assert_eq!(
        book(events),
        [
            "500-1000=500r0",
            "|",
            "open 1000",
            "|",
            "closed",
            "1000-3000=2000r0",
            "|",
            "3000-3200=200r200"
        ]
    );
}

#[test]
fn a_wait_that_ends_while_the_open_ones_are_listed_counts_once() {
    let wait = measured(500, 1000, 0);
    assert_eq!(
        book(vec![ended(wait), checkpoint(1000, true, &[], &[wait])]),
        ["500-1000=500r0", "|"]
    );
    assert_eq!(
        book(vec![checkpoint(1000, true, &[], &[wait]), ended(wait)]),
        ["500-1000=500r0", "|"]
    );
}

#[test]
fn short_parts_at_a_seam_stand_alone() {
    let cut = seam(1000, &[measured(990, 1000, 0)], |it| it.cuts = true);
    let events = vec![cut, ended(measured(990, 1020, 0)), ended(measured(1030, 1040, 0))];
    assert_eq!(book(events), ["990-1000=10r0", "|", "1000-1020=20r0"]);
}

#[test]
fn a_cut_wait_whose_end_went_into_a_total_counts_once() {
    let total = tracer::Wait { duration: 730, count: 3, ..measured(500, 1900, 0) };
    let events = vec![
        checkpoint(1000, true, &[], &[measured(500, 1000, 0)]),
        checkpoint(2000, false, &[total], &[]),
    ];
    assert_eq!(book(events), ["500-1000=500r0", "|", "2x 1000-1900=230r0", "|"]);
}
