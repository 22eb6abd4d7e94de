//! A recorder that is killed, or whose output is not read.

use std::io::Read;
use std::time::{Duration, Instant};

use dwell_testkit::{Run, Scratch, Signal, has_root, has_tool, period_under, wait_until, workload};

use crate::profile::{BLOCKED, MILLISECOND, Profile};

fn script(scratch: &Scratch) -> Profile {
    Profile::parse(&scratch.dwell("script --no-inline").succeeds().stdout)
}

#[test]
fn totals_reach_the_file_while_the_recording_runs() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let recorder =
        scratch.dwell("record --off-cpu -F 9 -- sh -c").arg("while sleep 0.05; do :; done").start();
    let has_totals = || scratch.dwell("script").outcome().stdout.contains(BLOCKED);
    wait_until("the first totals", has_totals);
    recorder.signal(Signal::KILL);
    recorder.finish();
    assert!(
        script(&scratch)
            .waits()
            .any(|wait| wait.comm == "sleep" && wait.period >= 49 * MILLISECOND)
    );
}

#[test]
fn timed_a_killed_recorder_still_shows_the_threads_that_hung_throughout() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let stuck = scratch.command(workload("stuck")).start();
    stuck.wait_for("stuck");
    let recorder = scratch.dwell(&format!("record --off-cpu -F 9 -p {}", stuck.pid())).start();
    wait_until("the recording", || scratch.join("perf.data").exists());
    let start = Instant::now();
    std::thread::sleep(Duration::from_secs(4));
    recorder.signal(Signal::KILL);
    let recorded = start.elapsed().as_nanos() as u64;
    recorder.finish();
    let profile = script(&scratch);
    for function in ["post_payment", "rotate_journal"] {
        let hung = period_under(&profile, BLOCKED, function);
        assert!(
            (recorded - 1000 * MILLISECOND..recorded + 200 * MILLISECOND).contains(&hung),
            "{function}: {hung}"
        );
        assert!(
            profile.blocked_under(function)[0].symbols().iter().any(|name| name.contains("futex"))
        );
    }
}

/// Records every wait of two threads that never stop switching, into a FIFO.
fn flood(scratch: &Scratch) -> (dwell_testkit::Running, std::fs::File) {
    scratch.tool("mkfifo", "pipe").succeeds();
    let mut command =
        scratch.dwell("record --off-cpu --off-cpu-thresh 0 -F 9 -o pipe -- taskset -c 1");
    let recorder = command.arg(workload("deep_switch")).args(["1000000000", "0"]).start();
    (recorder, std::fs::File::open(scratch.join("pipe")).unwrap())
}

fn status_field(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_reader_that_stalls_costs_bounded_memory_and_the_loss_is_counted() {
    if !(has_root() && has_tool("pgrep")) {
        return;
    }
    let scratch = Scratch::new();
    let (recorder, mut pipe) = flood(&scratch);
    // So many switches of one thread make more waits than the backlog and the ring hold together.
    wait_until("the flood", || {
        let child = scratch.tool("pgrep", &format!("-P {}", recorder.pid())).outcome().stdout;
        let switches = |pid| {
            ["\nvoluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"]
                .map(|field| status_field(pid, field))
        };
        child.trim().parse().is_ok_and(|pid| switches(pid).iter().sum::<u64>() > 500_000)
    });
    let peak = status_field(recorder.pid(), "VmHWM:");
    assert!(peak < 250_000, "{peak} kB");
    recorder.signal(Signal::TERM);
    std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
    let said = recorder.finish().stderr;
    assert!(said.contains("waits found the ring full and went into totals"), "{said}");
}

#[test]
fn a_second_signal_ends_a_recorder_that_cannot_write() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let (recorder, mut pipe) = flood(&scratch);
    // Well past the header, and then no more.
    pipe.read_exact(&mut vec![0; 1 << 20]).unwrap();
    wait_until("a write that cannot go on", || {
        let places = scratch.sh(&format!("cat /proc/{}/task/*/wchan", recorder.pid())).outcome();
        places.stdout.contains("pipe_write")
    });
    recorder.signal(Signal::TERM);
    recorder.signal(Signal::INT);
    recorder.finish().assert_failure("ended by a second signal");
}
