//! Plain, compressed and piped files, with stock perf as the judge.

use dwell_testkit::*;

use crate::{GETPPID, number_before, samples_of, scratch};

/// What both readers must agree on.
fn essence(samples: &[ScriptSample]) -> Vec<(u64, i32, &str, &str, usize)> {
    let mut rows: Vec<_> = samples
        .iter()
        .map(|s| (s.time, s.tid, s.comm.as_str(), s.event.as_str(), s.stack.len()))
        .collect();
    rows.sort();
    rows
}

#[test]
fn perf_reads_the_same_samples_from_every_container() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    for (flags, redirect, input) in [
        ("-g -o a.data", "", "-i a.data"),
        ("-z --call-graph dwarf -o a.data", "", "-i a.data"),
        ("-g -o -", "> a.data", "-i - < a.data"),
        ("-z=9 --call-graph dwarf -o -", "> a.data", "-i - < a.data"),
    ] {
        let s = scratch();
        let workload = "sh -c './spin 60 7 & ./spin 60 5; wait'";
        let run = s
            .sh(&format!("dwell record -e cpu-clock,{GETPPID} {flags} -- {workload} {redirect}"))
            .succeeds();
        let ours = samples_of(&s, "a.data");
        let perf = s
            .sh(&format!(
                "perf script --ns --no-inline -F comm,tid,time,period,event,ip,sym,dso {input}"
            ))
            .succeeds();
        let theirs = parse_script(&perf.stdout);
        assert_eq!(ours.len(), number_before(&run, " samples ("), "{flags}");
        assert_eq!(essence(&ours), essence(&theirs), "{flags}");
        let time = |samples| period_under(samples, "cpu-clock", "spin");
        assert!(time(&ours) > 0 && time(&ours) == time(&theirs), "{flags}");
        assert_eq!(
            ours.iter().filter(|sample| sample.is(GETPPID) && sample.comm == "spin").count(),
            12
        );
        assert!(!perf.stderr.contains("order"), "{perf}");
    }
}

#[test]
fn on_a_pipe_the_commands_output_goes_to_stderr() {
    let run = scratch().sh("dwell record -g -o - ./spin 30 | dwell script -i -").succeeds();
    assert!(run.stderr.contains("spin on "), "{run}");
    assert_eq!(parse_script(&run.stdout).len(), number_before(&run, " samples ("));
}

#[test]
fn a_fifo_gets_a_stream_and_stays_a_fifo() {
    let script = "mkfifo out; dwell record -o out ./spin 30 >&2 & dwell script -i - < out; wait $!; test -p out";
    let run = scratch().sh(script).succeeds();
    assert_eq!(parse_script(&run.stdout).len(), number_before(&run, " samples ("));
}

#[test]
fn compression_makes_the_file_smaller() {
    let s = scratch();
    let bytes_per_sample = |flags: &str| {
        let run = s
            .dwell(&format!("record -e cpu-clock --call-graph dwarf {flags} ./spin 200"))
            .succeeds();
        s.read("perf.data").len() / number_before(&run, " samples (")
    };
    assert!(4 * bytes_per_sample("-z") < bytes_per_sample(""));
}

#[test]
fn perf_finds_the_header_and_the_build_ids() {
    if !(has_tool("perf") && has_tool("readelf")) {
        return;
    }
    let s = scratch();
    s.dwell("record -k realtime -e {cpu-clock,faults} ./spin 10").succeeds();
    let header = s.tool("perf", "report --header-only").succeeds().stdout;
    for line in [
        "hostname :",
        "os release :",
        "nrcpus online :",
        "total memory :",
        "./spin 10",
        "clockid: realtime",
        "reference time:",
        "group: {cpu-clock",
        "pmu mappings:",
    ] {
        assert!(header.contains(line), "no '{line}' in {header}");
    }
    let notes = s.tool("readelf", "-n spin").succeeds().stdout;
    let id = notes.split_once("Build ID: ").unwrap().1.lines().next().unwrap();
    let listed = s.tool("perf", "buildid-list").succeeds().stdout;
    assert!(listed.lines().any(|line| line.starts_with(id) && line.ends_with("/spin")), "{listed}");
}
