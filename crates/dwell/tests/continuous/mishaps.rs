//! What goes wrong around a recorder costs no finished file.

use std::time::Duration;

use dwell_testkit::{Run, Scratch, Signal, has_root, has_tool, wait_until};

use crate::{finished, finished_in, samples};

const SPIN: &str = "while :; do :; done";

#[test]
fn a_command_that_fails_or_hangs_is_told_of_and_the_recording_goes_on() {
    for (command, message) in [
        ("false", "failed (exit status: 1)"),
        ("./none", "cannot be run"),
        ("sh -c 'sleep 100; true'", "hung, and was killed after"),
    ] {
        let scratch = Scratch::new();
        let flags =
            "record -q -e cpu-clock:u --switch-output=100ms --on-output-timeout 300ms --on-output";
        let recorder = scratch.dwell(flags).args([command, "--", "sleep", "100"]).start();
        wait_until("two messages", || recorder.printed().matches(message).count() >= 2);
        let count = finished(&scratch).len();
        wait_until("one more file", || finished(&scratch).len() > count);
        recorder.signal(Signal::TERM);
        recorder.finish_within(Duration::from_secs(30));
    }
}

#[test]
fn a_directory_that_vanishes_is_made_again() {
    for flag in ["--switch-output", "--overwrite"] {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.join("out")).unwrap();
        let mut command =
            scratch.dwell(&format!("record -q -e cpu-clock:u {flag} -o out/perf.data -- sh -c"));
        let recorder = command
            .arg(format!(
                "rm -r out; i=0; while [ $((i += 1)) -lt 50000 ]; do :; done; echo gone; {SPIN}"
            ))
            .start();
        recorder.wait_for("gone");
        recorder.signal(Signal::USR2);
        recorder.wait_for("the directory out has vanished, and was made again");
        wait_until("the file", || finished_in(&scratch, "out").len() == 1);
        let samples = samples(&scratch, &finished_in(&scratch, "out")[0]);
        assert!(samples.iter().any(|sample| sample.comm == "sh"), "{flag}");
    }
}

#[test]
fn a_single_file_that_was_removed_is_no_success() {
    let scratch = Scratch::new();
    let mut command = scratch.dwell("record -e cpu-clock:u -- sh -c");
    command.arg("until rm perf.data; do :; done").fails_with("it was removed while it was written");
}

/// Runs `script` with a file system of 400 KiB at `disk`, and copies what is there to `kept`.
fn on_small_disk(scratch: &Scratch, script: &str) -> dwell_testkit::Outcome {
    let script = format!(
        "mkdir disk; mount -t tmpfs -o size=400k none disk; {script}; status=$?; cp -r disk kept; exit $status"
    );
    scratch.tool("unshare", "-m sh -c").arg(script).outcome()
}

#[test]
fn a_full_disk_ends_a_rotation_and_keeps_what_was_finished() {
    if !(has_root() && has_tool("unshare")) {
        return;
    }
    let scratch = Scratch::new();
    let flags = "-e cpu-clock:u -c 100000 --switch-output=50K -o disk/perf.data";
    let outcome = on_small_disk(&scratch, &format!("dwell record {flags} -- sh -c '{SPIN}'"));
    outcome.assert_failure("No space left on device");
    let files = finished_in(&scratch, "kept");
    assert!(
        !files.is_empty() && files.len() == outcome.stderr.matches("wrote").count(),
        "{outcome}"
    );
    assert!(files.iter().all(|file| !samples(&scratch, file).is_empty()));
}

#[test]
fn a_full_disk_costs_a_flight_recorder_one_snapshot() {
    if !(has_root() && has_tool("unshare")) {
        return;
    }
    let scratch = Scratch::new();
    let job = "snapshot() { echo snapshot > ctl; head -c 5 ack; }
        snapshot; cat /dev/zero > disk/filler; snapshot; rm disk/filler; snapshot";
    scratch.write("job", job);
    let flags = "-e cpu-clock:u -F 99 --overwrite --control fifo:ctl,ack -o disk/perf.data";
    let outcome =
        on_small_disk(&scratch, &format!("mkfifo ctl ack; dwell record {flags} -- sh job"));
    outcome.assert_failure("a snapshot is lost, and the recording goes on: cannot write disk/");
    assert_eq!(scratch.tool("ls", "-A kept").succeeds().stdout.lines().count(), 2, "{outcome}");
    finished_in(&scratch, "kept").iter().for_each(|file| drop(samples(&scratch, file)));
}
