//! `scripts/check-installs` runs these on each installed binary too.

use dwell_testkit::{Guest, Run, Scratch, has_root, has_tool, workload};

const MAIN_JOB: &str = "
    dwell record --off-cpu -g -- ./waits > /dev/null
    dwell report
    dwell data convert --to-ctf trace";

#[track_caller]
fn assert_main_job_done(report: &str, directory: &Scratch) {
    for name in ["cpu-clock", "burn_cpu", "offcpu-time", "long_sleep", "wait_for_lock"] {
        assert!(report.contains(name), "no {name} in:\n{report}");
    }
    if has_tool("babeltrace2") {
        let events = directory.tool("babeltrace2", "trace").succeeds();
        assert!(
            events.stdout.contains("offcpu-time") && events.stdout.contains("cpu-clock"),
            "{events}"
        );
    }
}

#[test]
fn the_main_job_runs_with_nothing_else_on_the_path() {
    if has_root() {
        let scratch = Scratch::new();
        scratch.install(workload("waits"));
        scratch.install(dwell_testkit::dwell_binary());
        let report = scratch.sh(&format!("PATH=$PWD {MAIN_JOB}")).succeeds();
        assert_main_job_done(&report.stdout, &scratch);
    }
}

#[test]
fn the_main_job_runs_in_a_bare_guest() {
    let Some(mut guest) = Guest::new() else { return };
    // For its libraries, which a static dwell does not bring.
    guest.program(workload("waits"));
    let boot = guest.copy(workload("waits"), "waits").step("job", MAIN_JOB).boot();
    assert_main_job_done(&boot.succeeded("job").stdout, &boot.work);
}
