//! Tables as text.

use dwell_format::Sample;
use dwell_format::attr::field;
use dwell_format::record::Body;
use dwell_testkit::{Recording, Run, Scratch, corpus_files};

use crate::fixture::{MS, PID, Spent, Story, report, rows};

#[test]
fn children_credit_a_recursive_function_once() {
    let text = report(&Story::server().save(), "-e cpu-clock -g none -s sym -n");
    assert_eq!(
        rows(&text),
        [
            "100.00% 0.00% 0 [.] start",
            "67.20% 5.60% 1 [.] serve",
            "51.44% 51.44% 3 [.] parse",
            "28.80% 10.40% 1 [.] descend",
            "20.00% 20.00% 1 [.] store",
            "20.00% 0.00% 0 [.] checksum (inlined)",
            "12.80% 0.00% 0 [.] fetch",
            "12.56% 12.56% 1 [.] receive",
        ]
    );
}

#[test]
fn each_event_has_its_own_table() {
    let text = report(&Story::server().save(), "-g none -s comm");
    let headings: Vec<&str> =
        text.lines().filter(|line| line.contains("of event") || line.contains("count")).collect();
    assert_eq!(
        headings,
        [
            "# Samples: 7  of event 'cpu-clock'",
            "# Event count (approx.): 1250000000",
            "# Samples: 3  of event 'offcpu-time'",
            "# Event count (approx.): 11600000000",
            "# Samples: 1  of event 'preempted-time'",
            "# Event count (approx.): 40000000",
        ]
    );
}

#[test]
fn keys_of_threads_and_source_lines() {
    let scratch = Story::server().save();
    let table =
        |keys| rows(&report(&scratch, &format!("-e cpu-clock --no-children -g none {keys}")));
    assert_eq!(table("-s tgid"), ["100.00% 100:server"]);
    assert_eq!(
        table("-s pid,tid,cpu"),
        ["80.00% 100:server 100:server 000", "20.00% 100:server 101:worker 001"]
    );
    assert_eq!(table("-s sym,srcline --tid 101"), ["20.00% [.] store app.c:5"]);
}

#[test]
fn cgroups_go_by_their_paths() {
    let mut recording = Recording::new(field::CGROUP);
    recording.other(1, 0, PID, Body::Cgroup { id: 7, path: b"/web" });
    recording.other(2, 0, PID, Body::Cgroup { id: 8, path: b"/batch" });
    for (time, cgroup) in (3..).zip([7, 8, 7, 7]) {
        recording.add(0, Sample { cgroup, ..Recording::plain(time, 0, PID) });
    }
    assert_eq!(rows(&report(&recording.save(), "-s cgroup")), ["75.00% /web", "25.00% /batch"]);
}

#[test]
fn the_rows_of_each_corpus_file_add_up() {
    let scratch = Scratch::new();
    for file in corpus_files() {
        let flags = "report -f -q -g none -t , -F sample,period -i";
        let rows = rows(&scratch.dwell(flags).arg(&file.path).succeeds().stdout);
        let sum = |column: usize| -> u64 {
            rows.iter().map(|row| row.split(',').nth(column).unwrap().parse::<u64>().unwrap()).sum()
        };
        assert_eq!(sum(0), file.samples, "{}", file.name);
        assert!(file.period_sum.is_none_or(|period| period == sum(1)), "{}", file.name);
    }
}

#[test]
fn filters_keep_callers_and_the_whole() {
    let scratch = Story::server().save();
    let table = |flags| report(&scratch, &format!("-e cpu-clock -g none -s sym {flags}"));
    let fetch = table("--symbols fetch,receive");
    assert_eq!(rows(&fetch), ["12.80% 0.00% [.] fetch", "12.56% 12.56% [.] receive"]);
    assert!(fetch.contains("# Passed the filters: 2 samples, count 160000000"), "{fetch}");
    assert_eq!(rows(&table("--dsos libio")), ["12.56% 12.56% [.] receive"]);
    assert_eq!(rows(&table("--dsos libio --percentage relative")), ["100.00% 100.00% [.] receive"]);
    assert_eq!(rows(&table("--symbol-filter esce")), ["28.80% 10.40% [.] descend"]);
    assert_eq!(rows(&table("--percent-limit 60")).len(), 2);
    assert_eq!(rows(&table("--max-stack 1"))[0], "51.44% 51.44% [.] parse");
}

#[test]
fn a_separator_leaves_no_padding_and_no_doubt() {
    let mut story = Story::new();
    story.run_in_kernel(PID, b"map<a, b>", 3);
    story.spend(PID, Spent::Running, "start ?", 1);
    let scratch = story.save();
    let flags = "--no-children -g none -t , -F period,overhead,tid,sym";
    let text = report(&scratch, flags);
    assert!(text.contains("# Period,Overhead,Tid:Command,Symbol\n"), "{text}");
    let named = "3,75.00%,100:server,[k] map<a. b>\n";
    let unnamed = "1,25.00%,100:server,[.] 0x0000000000001234\n";
    assert_eq!(report(&scratch, &format!("{flags} -q")), format!("{named}{unnamed}\n\n"));
    assert_eq!(report(&scratch, &format!("{flags} -q -U")), format!("{named}\n\n"));
}

#[test]
fn a_long_name_does_not_widen_the_table() {
    let long = format!("head{}tail", "x".repeat(3000));
    let mut story = Story::server();
    story.run_in_kernel(PID, long.as_bytes(), 100 * MS);
    let scratch = story.save();
    for line in report(&scratch, "-s sym,comm").lines() {
        let is_its_own = line.contains("headxx") && line.contains("xxtail");
        assert!(line.len() < if is_its_own { 240 } else { 110 }, "{line}");
    }
    assert!(report(&scratch, "--full-names").contains(&long));
}

#[test]
fn hostile_names_stay_text_and_lose_no_sample() {
    let names: [&[u8]; 6] = [b"a b;c", b"\"it's\"", b"</script>", b"x\ny", b"\x1b[2J", b"\xff\xfe"];
    let mut story = Story::new();
    for (tid, name) in (200..).zip(names) {
        story.thread(tid, name);
        story.run_in_kernel(tid, name, MS);
    }
    let scratch = story.save();
    let shown = ["\"it's\"", "</script>", "\\x1b[2J", "\\xff\\xfe", "a b;c", "x\\x0ay"];
    assert_eq!(
        rows(&report(&scratch, "--no-children -g none -s comm,sym")),
        shown.map(|name| format!("16.67% {name} [k] {name}"))
    );
    assert!(report(&scratch, "--no-children -g folded").contains("16.67% a b:c;start\n"));
    for flags in ["", "-g flat", "--wall", "-s tid,dso -t ;"] {
        let bytes = scratch.dwell(&format!("report {flags}")).succeeds().stdout_bytes;
        assert!(bytes.iter().all(|&byte| matches!(byte, b'\n' | b' '..=b'~')), "{flags}");
    }
}

#[test]
fn any_number_of_jobs_gives_the_same_text() {
    let functions = ["serve", "parse", "descend", "fetch", "store", "receive", "idle"];
    let mut story = Story::new();
    for sample in 0..30_000usize {
        let stack = [1, 7, 49, 343].map(|step| functions[sample / step % 7]).join(" ");
        story.spend(PID + sample as i32 % 20, Spent::Running, &stack, MS);
    }
    let scratch = story.save();
    let one = report(&scratch, "-s tid,sym -g graph,0.05 --jobs 1");
    assert!(one.lines().count() > 1000);
    assert!(one == report(&scratch, "-s tid,sym -g graph,0.05 --jobs 5"));
}

#[test]
fn the_header_and_the_counts_of_records() {
    let scratch = Story::server().save();
    let header = report(&scratch, "--header-only");
    for line in ["# hostname : example\n", "# cmdline : dwell record\n", "= offcpu-time,"] {
        assert!(header.contains(line), "{header}");
    }
    assert!(rows(&header).is_empty());
    assert_eq!(report(&scratch, "--header"), header + &report(&scratch, ""));
    assert_eq!(
        rows(&report(&scratch, "--stats")),
        [
            "Aggregated stats:",
            "TOTAL events: 16",
            "MMAP events: 2 (12.5%)",
            "COMM events: 3 (18.8%)",
            "SAMPLE events: 11 (68.8%)",
            "cpu-clock stats:",
            "SAMPLE events: 7",
            "offcpu-time stats:",
            "SAMPLE events: 3",
            "preempted-time stats:",
            "SAMPLE events: 1",
        ]
    );
}

#[test]
fn no_samples_is_no_error() {
    let outcome = Story::new().save().dwell("report").succeeds();
    assert_eq!(outcome.stderr.matches("no samples").count(), 1, "{outcome}");
    assert!(rows(&outcome.stdout).is_empty());
}

#[test]
fn mistakes_are_named() {
    let scratch = Story::server().save();
    scratch.dwell("report -s colour").fails_with("the keys are comm, pid");
    scratch.dwell("report -g sideways").fails_with("unknown word 'sideways'");
    scratch.dwell("report --percent-limit 200").fails_with("from 0 to 100");
    scratch.dwell("report -e cycles").fails_with("it has: cpu-clock, offcpu-time");
    scratch.dwell("report --tui").fails_with("terminal");
    scratch.sh("dwell report >/dev/full").fails_with("No space left");
    Scratch::new().dwell("report").fails_with("perf.data");
    let unrecorded = scratch.dwell("report -s cgroup").succeeds();
    assert!(unrecorded.stderr.contains("--all-cgroups"), "{unrecorded}");
}
