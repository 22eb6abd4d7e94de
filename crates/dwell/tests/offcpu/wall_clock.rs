//! Every wait is named, and the times add up.

use dwell_testkit::{Phases, assert_within, parse_script, period_under};

use crate::profile::{BLOCKED, MILLISECOND, assert_covers, frames_in, kernel_frames, root};
use crate::scenario::{Recording, Scenario, on_both_kernels};

pub const SCENARIOS: &[&Scenario] = &[&WAITS, &STUCK];

const WAITS: Scenario = Scenario { name: "seven", script: "record -F 499 -- ./waits" };
on_both_kernels!(waits_are_named_and_add_up, WAITS, check_waits);

fn check_waits(recording: &Recording<'_>) {
    let Recording { profile, output, .. } = recording;
    let phases = Phases::parse(output);
    assert_eq!(phases.waiting.len(), 7);
    for (function, time) in &phases.waiting {
        // hold_lock joins a thread after the sleep that it times.
        let is_timed = |name: &&str| !name.contains("join") && !name.contains("dprintf");
        let waits = profile.waits().filter(|wait| wait.is_under(function));
        // The program's figure lacks the time that an idle CPU takes to wake, which the kernel
        // counts as the thread's own: on a virtual machine, up to 20 µs of each 250 µs sleep.
        let percent = recording.tolerance(if function == "short_sleeps" { 10.0 } else { 2.0 });
        let waits = waits.filter(|wait| wait.symbols().iter().all(is_timed));
        assert_covers(function, waits, *time, percent);
    }
    let burnt = period_under(profile, "cpu-clock", "burn_cpu");
    // An emulator on a busy host skips timer interrupts, and with them samples.
    let skipped =
        if recording.is_emulated { phases.of("burn_cpu").saturating_sub(burnt) } else { 0 };
    assert!(burnt > 0);
    assert_within("burn_cpu", burnt + skipped, phases.of("burn_cpu"), 10.0);

    for wait in profile.blocked_under("deep_sleep") {
        let expected = [&["_start", "main"][..], &["descend"; 101], &["deep_sleep"]].concat();
        assert_eq!(frames_in(wait, "waits")[..104], expected);
    }
    let long_sleeps = profile.blocked_under("long_sleep");
    let sleep = long_sleeps.iter().max_by_key(|wait| wait.period).unwrap();
    assert!(sleep.period > 500 * MILLISECOND && root(sleep) == "_start", "{sleep:?}");
    assert!(kernel_frames(sleep).contains(&"hrtimer_nanosleep"), "{sleep:?}");
    let totals = profile.blocked_under("short_sleeps").len();
    assert!(totals < 50, "1000 short sleeps made {totals} samples");

    check_lifetimes(recording, skipped);
    assert!(!recording.summary.contains("lost their"), "{}", recording.summary);
}

fn check_lifetimes(recording: &Recording<'_>, skipped_burning: u64) {
    // The time of each such line, with the tid that it is about.
    let events = |kind: &str| -> Vec<(i32, u64)> {
        let event = |line: &str| {
            let (heading, rest) = line.split_once(kind)?;
            let tid = rest.split([':', '/', ')']).find_map({
                let mut is_first = true;
                move |word| word.parse().ok().filter(|_| !std::mem::take(&mut is_first))
            })?;
            Some((tid, parse_script(heading)[0].time))
        };
        recording.script.lines().filter_map(event).collect()
    };
    let births = [events("PERF_RECORD_COMM exec: waits:"), events("PERF_RECORD_FORK(")].concat();
    let exits = events("PERF_RECORD_EXIT(");
    assert_eq!(exits.len(), 3, "{exits:?}");
    for (tid, exit) in exits {
        let birth =
            births.iter().filter(|birth| birth.0 == tid).map(|birth| birth.1).max().unwrap();
        let own = || recording.profile.iter().filter(|sample| sample.tid == tid);
        let burns = own().any(|sample| sample.is_under("burn_cpu"));
        let time = own().map(|sample| sample.period).sum::<u64>()
            + if burns { skipped_burning } else { 0 };
        let percent = if recording.is_emulated { 25.0 } else { 3.0 };
        assert_within(&format!("the life of {tid}"), time, exit - birth, percent);
        let mut waits = recording.profile.waits().filter(|wait| wait.tid == tid);
        assert!(waits.all(|wait| (birth..=exit).contains(&wait.time)));
    }
}

const STUCK: Scenario = Scenario {
    name: "hang",
    script: r#"
        ./stuck > $N.out & pid=$!
        await stuck $N.out
        record -p $pid -- sleep 2
        kill $pid"#,
};
on_both_kernels!(threads_that_never_run_count, STUCK, check_stuck);

fn check_stuck(recording: &Recording<'_>) {
    for function in ["post_payment", "rotate_journal", "main"] {
        let time = period_under(&recording.profile, BLOCKED, function);
        assert!((1900..=2200).contains(&(time / MILLISECOND)), "{function}: {time}");
        for wait in recording.profile.blocked_under(function) {
            assert!(kernel_frames(wait).iter().any(|name| name.contains("futex")), "{wait:?}");
            assert_ne!(root(wait), "[truncated]");
        }
    }
}
