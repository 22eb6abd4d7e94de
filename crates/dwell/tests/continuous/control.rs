//! `--control`, from a program that steers its own recording.

use std::process::Command;

use dwell_testkit::{Run, Scratch, assert_within, compile, has_root, period_under};

use crate::{MILLISECOND, finished, samples, total, waits_under};

/// Records `steer`, whose words are still to be added.
pub fn steered(scratch: &Scratch, flags: &str) -> Command {
    scratch.sh("rm -f ctl ack; mkfifo ctl ack").succeeds();
    let mut command = scratch.dwell(&format!("record --control fifo:ctl,ack {flags} --"));
    command.arg(compile("steer.c", include_str!("programs/steer.c"), &[]));
    command
}

#[test]
fn timed_a_recording_holds_the_enabled_sleep_and_nothing_from_before_or_after() {
    if !has_root() {
        return;
    }
    let late = "before unwanted_spin enable wanted disable unwanted_spin after";
    for (flags, words) in [("--off-cpu -D -1", late), ("--wakers", &format!("disable {late}"))] {
        let scratch = Scratch::new();
        steered(&scratch, flags).args(words.split(' ')).succeeds();
        let samples = samples(&scratch, "perf.data");
        assert_within(flags, total(&waits_under(&samples, "wanted")), 400 * MILLISECOND, 3.0);
        for function in ["before", "unwanted_spin", "after"] {
            assert!(!samples.iter().any(|sample| sample.is_under(function)), "{flags}: {function}");
        }
        if flags.contains("-D") {
            assert_within("all", total(&Vec::from_iter(&samples)), 400 * MILLISECOND, 3.0);
        }
    }
}

#[test]
fn a_wait_that_outlasts_the_spans_is_clipped_to_each() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.install(compile("steer.c", include_str!("programs/steer.c"), &[]));
    let script = "mkfifo ctl ack; dwell record --off-cpu -D -1 --control fifo:ctl,ack -- \
        sh -c './steer before enable wanted disable before enable wanted disable after; true'";
    let said = scratch.sh(script).succeeds().stderr;
    assert!(said.contains("nothing recorded in 1 pause"), "{said}");
    let samples = samples(&scratch, "perf.data");
    let (sleeps, mut shell) = (waits_under(&samples, "wanted"), waits_under(&samples, "wait4"));
    shell.retain(|wait| wait.comm == "sh");
    assert_eq!((sleeps.len(), shell.len()), (2, 2));
    for (sleep, shell) in sleeps.iter().zip(shell) {
        assert!((sleep.period..sleep.period + 400 * MILLISECOND).contains(&shell.period));
    }
}

#[test]
fn timed_a_fork_during_a_switch_does_not_undo_it() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.install(compile("forking.c", include_str!("programs/forking.c"), &[]));
    let flags = "-e syscalls:sys_enter_getppid -c 1 -D -1 --control fifo:ctl,ack";
    scratch.sh(&format!("mkfifo ctl ack; dwell record {flags} -- ./forking 200")).succeeds();
    assert_eq!(scratch.dwell("script -F tid").succeeds().stdout.lines().count(), 200);
}

#[test]
fn one_event_is_switched_alone() {
    let scratch = Scratch::new();
    let mut command = steered(&scratch, "-e cpu-clock:u,task-clock:u --call-graph dwarf -D -1");
    let words = ["enable task-clock", "unwanted_spin", "enable", "spin", "disable none", "evlist"];
    let said = command.args(words).succeeds().stderr;
    assert!(
        said.contains("no event 'none'") && said.contains("cpu-clock:u\ntask-clock:u\n"),
        "{said}"
    );
    let samples = samples(&scratch, "perf.data");
    let ran = |event, function| period_under(&samples, event, function) > 0;
    assert!(ran("task-clock", "unwanted_spin") && !ran("cpu-clock", "unwanted_spin"));
    assert!(ran("task-clock", "spin") && ran("cpu-clock", "spin"));
}

#[test]
fn a_snapshot_is_acknowledged_once_its_file_is_there_and_stop_ends_the_recording() {
    for (flag, files) in [("--overwrite", 1), ("--switch-output", 2)] {
        let scratch = Scratch::new();
        let script = format!(
            "mkfifo ctl ack; exec 7<> ctl 8<> ack
            dwell record -e cpu-clock:u {flag} --control fd:7,8 -- sleep 100 &
            ask() {{ echo $1 >&7; test \"$(head -c 5 <&8 | tr -d '\\0')\" = ack; }}
            ask ping; ask snapshot; ls perf.data.*; ask stop; wait $!"
        );
        assert_eq!(scratch.sh(&script).succeeds().stdout.lines().count(), 1);
        assert_eq!(finished(&scratch).len(), files, "{flag}");
    }
}
