//! Stock perf as the oracle for numbers and layout.

use dwell_testkit::{Run, Scratch, has_root, has_tool};

use crate::fixture::{PID, Spent, Story, report, rows};

/// Rows and trees, with the indentation of trees intact.
fn body(text: &str) -> Vec<String> {
    let is_row = |line: &str| line.trim_start().starts_with(|c: char| c.is_ascii_digit());
    let lines = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
    let kept = |line: &str| if is_row(line) { rows(line).concat() } else { line.trim_end().into() };
    lines.map(kept).collect()
}

fn assert_alike(scratch: &Scratch, flags: &str) {
    let flags = format!("--stdio --no-inline {flags}");
    let theirs = scratch.tool("perf", &format!("report {flags}")).succeeds().stdout;
    let ours = report(scratch, &flags);
    assert!(!body(&ours).is_empty());
    assert!(body(&ours) == body(&theirs), "{flags}\n{ours}\nperf:\n{theirs}");
}

#[test]
fn tables_and_trees_are_perfs() {
    if !has_tool("perf") {
        return;
    }
    let mut story = Story::new();
    story.thread(101, b"worker");
    // No two rows or branches weigh the same, since perf leaves the order of ties to chance.
    for (tid, stack, period) in [
        (PID, "start serve parse", 4100),
        (PID, "start serve descend descend parse", 2300),
        (PID, "start serve descend descend", 1300),
        (PID, "start serve descend", 310),
        (PID, "start serve", 700),
        (PID, "start fetch receive", 1570),
        (PID, "start fetch parse", 30),
        (101, "start store", 2500),
        (101, "start", 90),
    ] {
        story.spend(tid, Spent::Running, stack, period);
    }
    let scratch = story.save();
    for flags in [
        "",
        "-g callee",
        "-g graph,15",
        "-g folded",
        "--no-children -g flat,12",
        "-g none -n --show-total-period -s pid,cpu,dso,sym",
        "-s dso",
        "-s comm",
        "--percent-limit 20",
        "--no-children",
        "--no-children -G",
        "--no-children -g fractal,0.1",
        "--no-children -g folded,0,caller,count",
        "--no-children -g graph,0.5,callee,function,period",
        "--no-children --comms worker",
        "--no-children -g none --dsos libio",
    ] {
        assert_alike(&scratch, flags);
    }
}

#[test]
fn tracepoints_are_sorted_by_their_text() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let scratch = Scratch::new();
    let record = "record -N --no-bpf-event -e sched:sched_process_exec -- sh -c";
    scratch.tool("perf", record).arg("/bin/true; /bin/true").succeeds();
    let mut theirs = rows(&scratch.tool("perf", "report --stdio").succeeds().stdout);
    theirs.sort();
    let ours = report(&scratch, "");
    assert!(ours.contains("Trace output") && ours.contains("filename=/bin/true"), "{ours}");
    assert_eq!(rows(&ours), theirs);
}
