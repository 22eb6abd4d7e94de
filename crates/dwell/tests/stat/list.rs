//! `dwell list`.

use std::collections::BTreeSet;

use dwell_testkit::*;

#[test]
fn tracepoints_are_those_that_perf_lists() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let scratch = Scratch::new();
    let words = "list --raw-dump tracepoint";
    let names = |text: &str| text.split_whitespace().map(str::to_owned).collect::<BTreeSet<_>>();
    let ours = names(&scratch.dwell(words).succeeds().stdout);
    assert!(ours.contains("sched:sched_switch"));
    assert_eq!(ours, names(&scratch.tool("perf", words).succeeds().stdout));
    let details = scratch.dwell("list --details sched:sched_switch").succeeds().stdout;
    assert!(details.contains("pid_t next_pid") && !details.contains("common_"), "{details}");
}

#[test]
fn whatever_is_listed_can_be_counted() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let names = scratch.dwell("list --raw-dump hw sw cache tool").succeeds().stdout;
    let events = names.trim().replace(' ', ",");
    let counts = scratch.dwell(&format!("stat -x, -e {events} -- true")).succeeds().stderr;
    assert!(counts.contains("cpu-clock") && !counts.contains("not supported"), "{counts}");
}

#[test]
fn a_pattern_or_a_part_of_a_name_selects() {
    let scratch = Scratch::new();
    let list = |word: &str| scratch.dwell(&format!("list --raw-dump {word}")).succeeds().stdout;
    assert_eq!(list("m??or-faults"), "minor-faults major-faults\n");
    assert_eq!(list("Context-Sw"), "context-switches cs\n");
    scratch.dwell("list task-clokc").fails_with("did you mean 'task-clock'?");
}
