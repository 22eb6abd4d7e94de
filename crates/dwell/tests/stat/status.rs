//! How a run ends, and what is refused.

use dwell_testkit::*;

use crate::Csv;

#[test]
fn the_status_is_the_commands() {
    let scratch = Scratch::new();
    let run = |flags: &str, script: &str| {
        scratch.dwell(&format!("stat {flags} -- sh -c")).arg(script).outcome()
    };
    assert_eq!(run("", "exit 7").code, 7);
    assert_eq!(run("-r 3", "echo >> a; exit $(wc -l < a)").code, 3);
    let killed = run("-r 3", "echo >> b; kill -9 $$");
    assert_eq!((killed.code, scratch.read_text("b").len()), (137, 1));
    assert!(killed.stderr.contains("killed by SIGKILL"), "{killed}");
    assert_eq!(scratch.dwell("stat -- no-such-command").fails_with("command not found").code, 1);
}

#[test]
fn a_signal_prints_the_counts_and_is_raised_again() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let scratch = Scratch::new();
        let mut stat = scratch.dwell("stat -x, -e faults:u -- sh -c");
        let stat = stat.arg("echo started; exec sleep 1000").start();
        stat.wait_for("started");
        stat.signal(signal);
        let outcome = stat.finish();
        assert_eq!(outcome.code, code);
        assert!(Csv::parse(&outcome.stderr).count("faults:u") > 0);
    }
}

#[test]
fn a_timeout_or_a_number_of_intervals_ends_the_command() {
    let scratch = Scratch::new();
    let run = |flags: &str| {
        let words = format!("stat -x, -e duration_time {flags} -- sleep 1000");
        Csv::parse(&scratch.dwell(&words).succeeds().stderr)
    };
    assert!(run("--timeout 50").count("duration_time") >= 50_000_000);
    assert_eq!(run("-I 10 --interval-count 3").0.len(), 3);
}

#[test]
fn hooks_surround_each_run() {
    let scratch = Scratch::new();
    let mut stat = scratch.dwell("stat -n -r 2 --table");
    stat.args(["--pre", "printf a", "--post", "printf c", "printf", "b"]);
    let outcome = stat.succeeds();
    assert_eq!(outcome.stdout, "abcabc");
    assert!(
        outcome.stderr.contains("(2 runs)") && outcome.stderr.contains("each run"),
        "{outcome}"
    );
    scratch.dwell("stat --pre false true").fails_with("the --pre command failed");
}

#[test]
fn bad_requests_name_the_cause_and_run_nothing() {
    let scratch = Scratch::new();
    for (flags, message) in [
        ("-e cylces", "did you mean 'cycles'?"),
        ("--filter x -e cs", "--filter must follow an -e"),
        ("-A", "-A needs a system-wide target"),
        ("--per-core", "--per-core needs a system-wide target"),
        ("--per-thread", "--per-thread needs threads that already run"),
        ("-p 2147483647", "there is no process 2147483647"),
        ("--interval-count 2", "--interval-print"),
        ("-I 0", "invalid value '0'"),
        ("-b 1 --bpf-counters", "cannot be used with"),
    ] {
        scratch.dwell(&format!("stat {flags} -- touch ran")).fails_with(message);
    }
    assert!(!scratch.join("ran").exists());
}
