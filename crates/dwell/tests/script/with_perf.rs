//! Fresh recordings by stock perf, printed by both.

use dwell_testkit::{has_root, has_tool, parse_script, workload, workload_with};

use super::*;

fn record(flags: &str, program: std::path::PathBuf) -> Option<Scratch> {
    let scratch = (has_root() && has_tool("perf")).then(Scratch::new)?;
    scratch.tool("perf", &format!("record -q -N -e cpu-clock {flags} --")).arg(program).succeeds();
    Some(scratch)
}

#[test]
fn samples_and_other_records_read_as_in_perf() {
    let program = workload_with("waits", &["-fno-omit-frame-pointer"]);
    let Some(scratch) = record("-g -z -d --sample-cpu --switch-events", program) else { return };
    for words in [
        "script -F comm,pid,tid,cpu,time,period,event,ip,dso --no-inline --ns",
        "script -G -F comm,tid,time --show-task-events --show-mmap-events --show-switch-events",
        "script -G -F tid,addr,ip,dso --comms waits",
        "evlist -F",
    ] {
        let theirs = lines(&scratch.tool("perf", words).succeeds().stdout);
        let ours = lines(&scratch.dwell(words).succeeds().stdout);
        // perf shows the frames of modules and BPF programs by offset.
        let is_same = |ours: &str, theirs: &str| {
            ours == theirs || ours.starts_with("ffff") && !ours.contains("kallsyms")
        };
        assert_eq!(
            ours.iter().zip(&theirs).find(|(ours, theirs)| !is_same(ours, theirs)),
            None,
            "{words}"
        );
        assert_eq!(ours.len(), theirs.len(), "{words}");
    }
}

#[test]
fn perf_inject_takes_our_recordings() {
    if !has_tool("perf") {
        return;
    }
    let mut recording = Recording::new(0);
    recording.features.set_recording_id([1; 16]);
    recording.exec(1, 0, 10, "app");
    recording.sample(5, 0, 10, &[]);
    let scratch = recording.save();
    scratch.tool("perf", "inject -i perf.data -o injected").succeeds();
    assert_eq!(script_of(&scratch, "-i injected -F comm,dso"), ["app (/absent/app)"]);
}

#[test]
fn stack_copies_unwind_as_in_perf_and_short_ones_are_counted() {
    let Some(scratch) = record("--call-graph dwarf", workload("waits")) else { return };
    let theirs = parse_script(&scratch.tool("perf", "script --no-inline").succeeds().stdout);
    let ours = parse_script(&scratch.dwell("script --no-inline").succeeds().stdout);
    let burning: Vec<_> =
        ours.iter().zip(&theirs).filter(|(_, theirs)| theirs.is_under("burn_cpu")).collect();
    assert!(burning.len() > 20);
    let share = "-G -F time --ns --time 3%-9%,60%-70%";
    let selected = scratch.tool("perf", &format!("script {share}")).succeeds().stdout;
    assert_eq!(script_of(&scratch, share), lines(&selected));
    for (ours, theirs) in burning {
        let own = |sample: &dwell_testkit::ScriptSample| -> Vec<_> {
            sample
                .stack
                .iter()
                .filter(|frame| frame.dso.ends_with("/waits"))
                .map(|frame| (frame.address, frame.symbol.clone()))
                .collect()
        };
        assert!(
            own(ours).starts_with(&own(theirs)) && ours.is_under("main"),
            "{ours:?} {theirs:?}"
        );
    }

    let Some(scratch) = record("--call-graph dwarf,64", workload("waits")) else { return };
    let outcome = scratch.dwell("script").succeeds();
    assert!(
        outcome.stdout.contains("[truncated]")
            && outcome.stderr.contains("record with --call-graph dwarf,"),
        "{}",
        outcome.stderr
    );
}
