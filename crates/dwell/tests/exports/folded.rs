use dwell_testkit::{Run, Scratch};

use crate::fixture::{FAULTS, Fixture, MS, SERVER, server};

/// Each line's frames and weight.
pub fn folded(scratch: &Scratch, flags: &str) -> Vec<(Vec<String>, u64)> {
    let text = scratch.dwell(&format!("data convert --to-folded - {flags}")).succeeds().stdout;
    let lines = text.lines().map(|line| line.rsplit_once(' ').expect(line));
    let parse = |(stack, weight): (&str, &str)| {
        (stack.split(';').map(str::to_owned).collect(), weight.parse().expect(weight))
    };
    lines.map(parse).collect()
}

#[test]
fn waits_make_the_wall_view_the_default() {
    let outcome = server().dwell("data convert --to-folded -").succeeds();
    let expected = "\
        server;main;parse 300000000\n\
        server;main;parse;parse 100000000\n\
        server;main;serve;read;[blocked] 2000000000\n\
        server;main;serve;write 99500000\n\
        server;main;serve;write;rare 500000\n\
        worker;main;lock;[blocked] 400000000\n\
        worker;main;serve 50000000\n\
        worker;main;serve;[preempted] 50000000\n";
    assert_eq!(outcome.stdout, expected);
    assert!(outcome.stderr.contains("--event chooses among: page-faults"), "{outcome}");
}

#[test]
fn events_and_filters_choose_the_samples() {
    let scratch = server();
    let text = |flags| scratch.dwell(&format!("data convert --to-folded - {flags}")).succeeds();
    let faults = text("-e page-faults");
    assert_eq!((&*faults.stdout, &*faults.stderr), ("server;main;parse 1234\n", ""));
    assert_eq!(text("-e offcpu-time --tid 101").stdout, "worker;main;lock 400000000\n");
    assert_eq!(text("-e cpu-clock --time 1.05,1.25").stdout, "server;main;parse 200000000\n");
    let nothing = text("--comms nobody");
    assert!(nothing.stdout.is_empty() && nothing.stderr.contains("no sample"), "{nothing}");
    scratch.dwell("data convert --to-folded - -e cycles").fails_with("it has: cpu-clock, page-f");
}

#[test]
fn unlike_events_are_never_added() {
    let outcome =
        server().dwell("data convert --to-folded - -e page-faults -e offcpu-time").succeeds();
    assert_eq!(outcome.stdout, "server;main;parse 1234\n");
    assert!(outcome.stderr.contains("this is page-faults alone"), "{outcome}");
}

#[test]
fn an_event_without_samples_is_passed_over() {
    let mut fixture = Fixture::new("alpha");
    fixture.recording.events.truncate(2);
    fixture.sample(FAULTS, MS, SERVER, &["main"], 7);
    let outcome = fixture.recording.save().dwell("data convert --to-folded -").succeeds();
    assert_eq!(outcome.stdout, "server;main 7\n");
}
