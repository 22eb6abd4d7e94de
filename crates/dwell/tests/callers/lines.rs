//! Each program's command lines, and what it then does with the answers.

use dwell_format::Reader;
use dwell_format::features::bit;
use dwell_testkit::*;

use crate::{Site, assert_heavy_stack, has_kernel_chain};

#[test]
fn cargo_flamegraph() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    let record = "record -F 997 --call-graph dwarf,64000 -g";
    for (compression, inlines) in [("", ""), ("-z=3", "--no-inline")] {
        site.perf(&format!("{record} {compression} -o F ./shares 20")).succeeds();
        let script = site.perf(&format!("script --force {inlines} -i F")).succeeds();
        assert_heavy_stack(&parse_script(&script.stdout));
    }
    let running = [(); 2].map(|()| site.tool("./shares", "100000").start());
    let pids = running.each_ref().map(Running::pid);
    let recorder = site.perf(&format!("{record} -o P -p {},{}", pids[0], pids[1])).start();
    wait_until("samples of both", || {
        let text = site.perf("script -F tid -i P").outcome().stdout;
        pids.iter().all(|pid| text.matches(&pid.to_string()).count() >= 10)
    });
    recorder.signal(Signal::INT);
    recorder.finish().assert_success();
    assert_heavy_stack(&site.samples("P"));
}

/// cargo flamegraph takes every exit status but 0 for a failure, and a death by Ctrl-C for none.
#[test]
fn an_interrupted_recording_dies_of_the_signal() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    let site = Site::new();
    for script in ["kill -INT 0", "trap 'exit 130' INT; kill -INT 0"] {
        let mut record = site.perf("record -q -e cpu-clock:u sh -c");
        let status = record.arg(script).process_group(0).status().unwrap();
        assert_eq!(status.signal(), Some(Signal::INT.as_raw()), "{script}");
        site.perf("script").succeeds();
    }
}

#[test]
fn hotspot_finds_its_features() {
    let site = Site::new();
    let features = site.perf("version --build-options").succeeds().stdout;
    for name in ["zstd", "aio", "libtraceevent"] {
        assert!(features.contains(&format!("{name}: [ on  ]")), "{features}");
    }
    assert!(features.contains("libpython: [ OFF ]"), "{features}");
    assert!(features.starts_with(&site.perf("version").succeeds().stdout));
    let help = site.perf("record --help").succeeds().stdout;
    assert!(help.contains("--switch-events") && help.contains("--sample-cpu"), "{help}");
}

#[test]
fn hotspot_records() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    let record = "perf record -o F --call-graph dwarf --event cpu-clock --switch-events \
        --event sched:sched_switch --aio -z --sample-cpu --mmap-pages 16M \
        -D -1 --control fifo:ctl,ack";
    site.steer(record, "say enable; ./shares 20; sleep 0.01");
    let samples = site.samples("F");
    assert_heavy_stack(&samples);
    assert!(samples.iter().all(|sample| sample.cpu.is_some()));
    assert!(samples.iter().any(|sample| sample.is("sched:sched_switch") && sample.comm == "sleep"));
    let records = site.perf("script -i F --show-switch-events").succeeds().stdout;
    assert!(records.contains("PERF_RECORD_SWITCH OUT"));
    let reader = Reader::open(&site.join("F")).unwrap();
    let compression = reader.header().features.get(bit::COMPRESSED).unwrap();
    assert_eq!(compression[..4], [0; 4], "hotspot's parser knows only version 0");

    let attach = "sh -c 'read go < gate; exec ./shares 20' & \
        perf record -o P --call-graph dwarf --pid $! -D -1 --control fifo:ctl,ack";
    site.sh("mkfifo gate").succeeds();
    let steps =
        "say enable; echo > gate; until perf script -i P | grep -q light; do sleep 0.1; done";
    site.steer(attach, steps);
    assert_heavy_stack(&site.samples("P"));
}

/// Each row without its numbers.
fn shape_of_csv(text: &str, separator: char) -> Vec<String> {
    let cell = |cell: &str| if cell.trim().parse::<f64>().is_ok() { "N" } else { cell }.to_owned();
    let row = |row: &str| row.split(separator).take(5).map(cell).collect::<Vec<_>>().join("|");
    text.lines().map(row).collect()
}

#[test]
fn rustc_perf() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let site = Site::new();
    let events = "instructions:u,cycles:u,task-clock,cpu-clock,faults,context-switches,\
        branch-misses,cache-misses";
    let stat = format!("stat -x; -e {events} --log-fd 1 ./shares 10");
    let (ours, theirs) = (site.perf(&stat).succeeds(), site.stock_perf(&stat).succeeds());
    assert_eq!(shape_of_csv(&ours.stdout, ';'), shape_of_csv(&theirs.stdout, ';'));
    let clock = ours.stdout.lines().find(|row| row.contains("task-clock")).unwrap();
    let cells: Vec<_> = clock.split(';').collect();
    assert!(cells[0].parse::<f64>().unwrap() >= 69.0 && cells[4] == "100.00", "{ours}");

    let record = "record --call-graph=dwarf --output=perf --freq=299 --event=cpu-clock:u";
    site.perf(&format!("{record} ./shares 20")).succeeds();
    assert_heavy_stack(&site.samples("perf"));
}

#[test]
fn jmh_counts() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let site = Site::new();
    let csv = "stat --log-fd 2 --field-separator ,";
    let detailed = "--detailed --detailed --detailed";
    for flags in ["--event faults", "--event cycles", "--delay 1 --event faults,task-clock"] {
        let [ours, theirs] = [Site::perf, Site::stock_perf].map(|perf| {
            let said = perf(&site, &format!("{csv} {flags} ./shares 5")).succeeds().stderr;
            let rows = shape_of_csv(&said, ',').into_iter();
            rows.filter(|row| !row.starts_with("Events ")).collect::<Vec<_>>()
        });
        assert_eq!(ours, theirs, "{flags}");
    }
    let table = site.perf(&format!("stat --log-fd 2 {detailed} --delay 1 echo 1")).succeeds();
    assert_eq!(table.stdout, "1\n");
    for text in ["Performance counter stats", "dTLB-loads", "L1-dcache-prefetches"] {
        assert!(table.stderr.contains(text), "{table}");
    }
    let intervals = site.perf(&format!("{csv} {detailed} -I 20 ./shares 20")).succeeds().stderr;
    let rows = intervals.lines().map(|row| row.split(',').collect::<Vec<_>>());
    let clocks = rows.filter(|cells| cells[3] == "task-clock");
    let milliseconds: Vec<f64> = clocks.filter_map(|cells| cells[1].parse().ok()).collect();
    assert!(milliseconds.len() > 1 && milliseconds.iter().sum::<f64>() >= 139.0, "{intervals}");
}

#[test]
fn jmh_records() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let site = Site::new();
    let probe = site.perf("record -q --event cpu-clock -o - echo 1").succeeds();
    assert!(probe.stdout.starts_with("PERFILE2") && probe.stderr == "1\n", "{probe}");
    site.perf("record -q --event no-such-event -o - echo 1").fails_with("no-such-event");

    site.perf("record --freq 1000 --event cpu-clock:u --output F ./shares 10").succeeds();
    let [ours, theirs] = [Site::perf, Site::stock_perf].map(|perf| {
        let text = perf(&site, "script --fields time,event,ip,sym,dso --input F").succeeds().stdout;
        text.lines().filter(|line| line.ends_with("/shares)")).map(String::from).collect::<Vec<_>>()
    });
    assert!(ours.iter().filter(|line| line.contains(" work (")).count() > 10, "{ours:#?}");
    assert_eq!(ours, theirs);
}

#[test]
fn gprofiler() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    let jitter = site.command(compile("jitter.c", include_str!("jitter.c"), &[])).start();
    jitter.wait_for("running");
    let recorder = site
        .perf("record -F 11 -g -o F --switch-output=600s,signal --switch-max-files=1 -m 129 -k 1")
        .args(["--pid", &jitter.pid().to_string()])
        .start();
    wait_until("the output", || site.join("F").exists());
    let finished = || site.files().into_iter().find(|name| name.starts_with("F."));
    let mut named_files = 0;
    wait_until("the JIT's names in two files", || {
        // It signals as soon as the output is there, and only later has samples to expect.
        recorder.signal(Signal::USR2);
        wait_until("a finished file", || finished().is_some());
        let file = finished().unwrap();
        site.perf(&format!("inject --jit -o {file}.inject -i {file}")).succeeds();
        std::fs::remove_file(site.join(&file)).unwrap();
        let text = site.perf(&format!("script -F +pid -i {file}.inject")).succeeds().stdout;
        std::fs::remove_file(site.join(format!("{file}.inject"))).unwrap();
        let samples = parse_script(&text);
        assert!(samples.iter().all(|sample| sample.pid == Some(jitter.pid() as i32)));
        named_files += usize::from(text.contains("generated_loop"));
        named_files == 2
    });
    recorder.signal(Signal::TERM);
    recorder.finish().assert_success();
}

#[test]
fn codspeed() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    for (mode, more) in [("fp", "--quiet"), ("dwarf,65528", "--compression-level=3")] {
        let record = format!(
            "perf record {more} --timestamp -k CLOCK_MONOTONIC --freq=997 --delay=-1 -g \
             --user-callchains --call-graph={mode} --control=fifo:ctl,ack -o F --"
        );
        let steps = "./shares 5 & echo $! > unseen; wait; say enable; ./shares 20
            dd if=/dev/zero of=/dev/null bs=1M count=1000; say disable";
        site.steer(&record, steps);
        assert_eq!(site.read("acks"), b"ack\n\0".repeat(2));
        let samples = site.samples("F");
        assert_heavy_stack(&samples);
        let unseen: i32 = site.read_text("unseen").trim().parse().unwrap();
        assert!(samples.iter().all(|sample| sample.tid != unseen));
        assert!(samples.iter().any(|sample| sample.comm == "dd"));
        assert!(!samples.iter().any(has_kernel_chain), "{mode}");
    }
}

#[test]
#[expect(clippy::suspicious_command_arg_space, reason = "0x passes a flag and its value so")]
fn zero_x() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    site.perf("record -q").arg("-F 99").args(["-g", "-o", "F", "./shares", "40"]).succeeds();
    assert!(site.perf("evlist -F -i F").succeeds().stdout.contains("sample_freq=99\n"));
    assert_heavy_stack(&parse_script(&site.perf("script -i F").succeeds().stdout));
}

#[test]
fn stack_collapsers() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    site.perf("record --off-cpu -- sh -c").arg("./shares 10; sleep 0.01").succeeds();
    let text = site.perf("script --header").succeeds().stdout;
    let (header, samples) = text.rsplit_once("# ========\n").unwrap();
    assert!(header.lines().all(|line| line.starts_with('#')), "{header}");
    assert!(header.contains("\n# cmdline : ") && samples.contains("offcpu-time"));
    for sample in samples.split_terminator("\n\n") {
        let (first, frames) = sample.split_once('\n').unwrap_or((sample, ""));
        let events = ["cpu-clock:", "offcpu-time:", "preempted-time:"];
        assert!(events.iter().any(|event| first.trim_end().ends_with(event)), "{first}");
        assert!(
            frames.lines().all(|line| line.starts_with('\t') && line.ends_with(')')),
            "{sample}"
        );
    }
}
