//! `--control`, against known counts and against what perf answers.

use dwell_testkit::*;

use crate::{Csv, GETPPID, counted};

/// Runs `steps` as the workload's own shell. `say` sends a command and keeps the answer.
fn steered(scratch: &Scratch, tool: &str, flags: &str, steps: &str) -> Outcome {
    scratch.install(counted());
    // It forks nothing until it has the answer: perf's switch can miss a child that is being born.
    let say = "say() { echo $* >&3; read -r ack <&4; { echo $ack; head -c 1 <&4; } >> acks; }";
    scratch.write("steps", format!("{say}\n{steps}"));
    let stat = format!("{tool} stat -x, {flags} -- sh steps");
    let fifos = "rm -f ctl ack acks; mkfifo ctl ack; exec 3<> ctl 4<> ack";
    scratch.sh(&format!("{fifos}; {stat}")).succeeds()
}

#[test]
fn only_the_enabled_spans_count_as_in_perf() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let scratch = Scratch::new();
    let steps = "./counted; say enable; ./counted; say ping; say disable; ./counted; say evlist";
    for channel in ["fifo:ctl,ack", "fd:3,4"] {
        let [ours, theirs] = ["dwell", "perf"].map(|tool| {
            let flags = format!("-D -1 --control {channel} -e {GETPPID}");
            let said = steered(&scratch, tool, &flags, steps).stderr;
            assert!(said.lines().any(|line| line == GETPPID), "{said}");
            (Csv::parse(&said).count(GETPPID), scratch.read("acks"))
        });
        assert_eq!(ours, (600, b"ack\n\0".repeat(4)));
        assert_eq!(ours, theirs);
    }
}

#[test]
fn one_event_can_be_disabled_and_stop_ends_the_repeats() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let flags = format!("-r 3 --control fd:3,4 -e {GETPPID},syscalls:sys_exit_getppid");
    let steps = format!(
        "say disable {GETPPID}; ./counted; say enable nothing; echo dance >&3; say enable
         ./counted; echo ran >> runs; echo stop >&3; exec sleep 600"
    );
    let said = steered(&scratch, "dwell", &flags, &steps).stderr;
    let counts = Csv::parse(&said);
    assert_eq!(counts.count("syscalls:sys_exit_getppid") - counts.count(GETPPID), 600);
    assert_eq!(scratch.read_text("runs"), "ran\n");
    assert!(said.contains("no event 'nothing'") && said.contains("'dance' is no command"));
}

#[test]
fn enable_ends_a_delay() {
    if !has_root() {
        return;
    }
    let flags = format!("-D 600000 --control fd:3,4 -e {GETPPID}");
    let said = steered(&Scratch::new(), "dwell", &flags, "./counted; say enable; ./counted").stderr;
    assert_eq!(Csv::parse(&said).count(GETPPID), 600);
}

#[test]
fn a_count_that_nothing_could_enable_is_refused() {
    let scratch = Scratch::new();
    scratch.dwell("stat -D -1 -- true").fails_with("--control");
    scratch.dwell("stat --control fifo:missing -- true").fails_with("mkfifo");
    scratch.dwell("stat --control fd:77 -- true").fails_with("descriptor 77");
}
