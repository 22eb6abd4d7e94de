//! `--overwrite`, and what makes it write.

use dwell_testkit::{
    Run, Scratch, Signal, has_root, has_tool, jdk, repository, wait_until, workload,
};

use crate::control::steered;
use crate::{MILLISECOND, finished, samples, total, waits_under};

#[test]
fn timed_each_snapshot_of_a_stall_holds_it_whole_with_its_cause() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let flags = "record --wakers --overwrite --window 1s --trigger-wait 100ms,handle_request --";
    let recorded = scratch.dwell(flags).arg(workload("spikes")).succeeds();
    let (files, stalls) = (finished(&scratch), recorded.stdout.lines().count());
    assert!(files.len() >= 2 && files.len() == scratch.files().len(), "{recorded}");
    let skipped = format!("skipped {} triggers", stalls - files.len());
    assert!(recorded.stderr.contains(&skipped), "{recorded}");
    for file in files {
        let why = scratch.dwell("why -i").arg(&file).succeeds();
        assert!(why.stdout.contains("compact_cache"), "{why}");
        let samples = samples(&scratch, &file);
        let longest = waits_under(&samples, "read_cache").iter().map(|it| it.period).max();
        assert!(longest > Some(180 * MILLISECOND), "{longest:?}");
    }
}

#[test]
fn a_wait_that_never_ends_fires_while_it_lasts() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let flags = "record --wakers --overwrite --window 1s --trigger-wait 100ms,post_payment --";
    let recorder = scratch.dwell(flags).arg(workload("stuck")).start();
    recorder.wait_for("under post_payment, and still does");
    let why = scratch.dwell("why -i").arg(&finished(&scratch)[0]).succeeds();
    assert!(why.stdout.contains("Deadlock") && why.stdout.contains("rotate_journal"), "{why}");
}

#[test]
fn a_trigger_knows_inlined_and_kernel_functions_and_passes_over_others() {
    if !has_root() {
        return;
    }
    for (function, files) in [("inlined", 1), ("hrtimer_nanosleep", 2), ("want", 0)] {
        let scratch = Scratch::new();
        let flags =
            format!("--off-cpu --overwrite --trigger-interval 0 --trigger-wait 300ms,{function}");
        let recorded = steered(&scratch, &flags).args(["wanted", "inlined"]).succeeds();
        assert_eq!(
            recorded.stderr.matches(&format!("under {function}")).count(),
            files,
            "{recorded}"
        );
    }
}

#[test]
fn a_trigger_knows_pythons_functions_and_each_file_names_them() {
    if !(has_root() && has_tool("python3")) {
        return;
    }
    let scratch = Scratch::new();
    let program = "import time\nclass Shop:\n def sell(self): time.sleep(0.3)\n\
        time.sleep(0.3); Shop().sell(); time.sleep(0.3); Shop().sell()";
    let flags = "--off-cpu --overwrite --window 100ms --trigger-wait 200ms,sell";
    scratch.dwell(&format!("record {flags} -- python3 -c")).arg(program).succeeds();
    assert_eq!(finished(&scratch).len(), 2);
    for file in finished(&scratch) {
        assert!(total(&waits_under(&samples(&scratch, &file), "sell")) >= 290 * MILLISECOND);
    }
}

#[test]
fn a_trigger_knows_javas_methods_and_its_file_has_the_cause() {
    let Some(jdk) = jdk(17).filter(|_| has_root()) else { return };
    let scratch = Scratch::new();
    let source = repository().join("workloads/Layers.java");
    scratch.tool(jdk.join("javac"), "-d .").arg(source).succeeds();
    let flags = "record --wakers --overwrite --window 1s --trigger-wait 100ms,updateLedger --";
    scratch.dwell(flags).arg(jdk.join("java")).arg("Layers").succeeds();
    let why = scratch.dwell("why -i").arg(&finished(&scratch)[0]).succeeds();
    assert!(why.stdout.contains("Layers.backOff < Layers.main"), "{why}");
}

#[test]
fn nothing_is_written_until_a_signal_asks_and_then_only_the_window() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let scratch = Scratch::new();
    let mut command = scratch.dwell("record --off-cpu --overwrite --window 500ms -- sh -c");
    let recorder = command.arg("sleep 100 & sleep 1.5; echo late; wait").start();
    recorder.wait_for("late");
    assert_eq!(scratch.files(), [""; 0]);
    for count in 1..=2 {
        recorder.signal(Signal::USR2);
        wait_until("a snapshot", || finished(&scratch).len() == count);
    }
    recorder.signal(Signal::TERM);
    let said = recorder.finish().stderr;
    assert!(said.contains("keeping the last 500ms in at most 256 MiB"), "{said}");
    assert_eq!(scratch.files().len(), 2);
    for file in finished(&scratch) {
        let samples = samples(&scratch, &file);
        let longest = waits_under(&samples, "nanosleep").iter().map(|it| it.period).max().unwrap();
        assert!((500 * MILLISECOND..1400 * MILLISECOND).contains(&longest), "{longest}");
        let by_perf = scratch.tool("perf", "script -i").arg(&file).succeeds().stdout;
        assert!(by_perf.contains("sleep ") && by_perf.contains("clock_nanosleep"), "{by_perf}");
    }
}

#[test]
fn a_window_that_the_memory_shortens_says_so() {
    let scratch = Scratch::new();
    let flags = "-e cpu-clock:u -c 50000 --call-graph dwarf --overwrite --window-memory 64K";
    steered(&scratch, flags)
        .args(["unwanted_spin", "spin", "spin", "spin", "spin", "spin", "spin", "snapshot"])
        .succeeds();
    let script = scratch.dwell("script -i").arg(&finished(&scratch)[0]).succeeds();
    assert!(script.stderr.contains("the window was shortened to"), "{script}");
    assert!(script.stdout.contains(" spin") && !script.stdout.contains("unwanted_spin"));
}

#[test]
fn flags_that_cannot_work_are_refused() {
    let scratch = Scratch::new();
    for (flags, message) in [
        ("--window 1s", "--overwrite"),
        ("--overwrite --window 30", "with its unit"),
        ("--overwrite --trigger-wait 1s", "--off-cpu"),
        ("--overwrite --switch-output=1M", "can have no size"),
        ("--overwrite -o /dev/null", "need files"),
        ("--overwrite -o none/perf.data", "cannot create none/perf.data"),
        ("--switch-max-files 2", "--switch-output"),
        ("-D -1", "add --control"),
    ] {
        scratch.dwell(&format!("record {flags} -- touch ran")).fails_with(message);
    }
    assert_eq!(scratch.files(), [""; 0]);
}
