//! Go, from its own table: `phases/` built in each way, with each layout of the table.

use std::path::Path;

use super::*;

const STRIPPED: &str = "-ldflags=-s -w";
const RECORD: &str = "record --wakers -e cpu-clock -F 999";

/// The stack in each phase, from a function that only this phase reaches to the program's own.
const PHASES: [&str; 6] = [
    "phases/assembly.Bare main.assembles",
    "phases/assembly.ClobbersFramePointer main.assembles",
    "runtime.callers.func1 runtime.systemstack runtime.callers",
    "runtime.copystack runtime.newstack runtime.morestack",
    "time.Since main.readsClock main.main runtime.main runtime.goexit",
    "syscall.Nanosleep main.nap main.feed",
];

/// A directory that holds the program `app`.
fn built(go: impl AsRef<Path>, with_c: Option<&str>, flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let mut build = scratch.command(go.as_ref());
    build.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols/phases"));
    build.env("CC", "gcc").env("CGO_ENABLED", if with_c.is_some() { "1" } else { "0" });
    build.env("CGO_CPPFLAGS", with_c.unwrap_or_default());
    // Newer releases compile their standard library on first use.
    build.env("GOCACHE", dwell_testkit::tool_cache().join("go-build"));
    build.args(["build", "-o"]).arg(scratch.join("app")).args(flags).succeeds();
    scratch
}

/// Each stack as one text, innermost first. Symbol tables mark assembly, and Go's own does not.
fn stacks(scratch: &Scratch) -> Vec<String> {
    let script = scratch.dwell("script").succeeds();
    assert!(!script.stderr.contains("Go table"), "{}", script.stderr);
    let text = |sample: &ScriptSample| {
        let mut names: Vec<_> =
            sample.symbols().into_iter().map(|name| name.trim_end_matches(".abi0")).collect();
        // A wrapper between two calling conventions has the name of what it calls.
        names.dedup();
        names.join(" ")
    };
    parse_script(&script.stdout).iter().map(text).collect()
}

/// Asserts that the first function of `chain` is on some stacks, and on each with these callers.
#[track_caller]
fn assert_chain(stacks: &[String], chain: &str) {
    let first = chain.split(' ').next().unwrap();
    let has_first = |stack: &&String| stack.split(' ').any(|name| name == first);
    let (right, wrong): (Vec<_>, Vec<_>) =
        stacks.iter().filter(has_first).partition(|it| it.contains(chain));
    assert!(!right.is_empty() && wrong.is_empty(), "{chain}: {} right, {wrong:#?}", right.len());
}

fn assert_phases(stacks: &[String]) {
    // The runtime starts on the system stack, where `systemstack` jumps on and leaves no frame.
    let started =
        Vec::from_iter(stacks.iter().filter(|it| !it.contains(" runtime.schedinit ")).cloned());
    PHASES.iter().for_each(|chain| assert_chain(&started, chain));
    let count = |part: &str| stacks.iter().filter(|stack| stack.contains(part)).count();
    for part in [
        "runtime.callers runtime.Callers main.collects main.main runtime.main runtime.goexit",
        "runtime.morestack main.descend main.grow",
        "clock_gettime runtime.nanotime1 runtime.nanotime",
    ] {
        assert!(count(part) > 10, "{part}: {stacks:#?}");
    }
    // Waits are kept to 256 frames.
    let cut = count("[truncated]") - count("main.descend [truncated]");
    assert!(cut * 100 <= stacks.len(), "{cut} of {stacks:#?}");
}

/// Compares the callers of `main.spin`, with their files and lines, with what Go printed.
fn assert_agrees_with_go(scratch: &Scratch, printed: &str) {
    let line = printed.lines().find_map(|line| line.strip_prefix("stack main.spin|")).unwrap();
    let place = |frame: &str| {
        let (name, path) = frame.split_once(' ').unwrap();
        format!("{name} {}", path.rsplit('/').next().unwrap())
    };
    let expected: Vec<_> = line.split('|').map(place).collect();
    assert!(expected.len() == 6 && expected[1].starts_with("main.(*counter).médian"), "{line}");

    let script = scratch.dwell("script -F ip,sym,srcline").succeeds().stdout;
    let callers = script.split("\n\n").filter_map(|sample| {
        let lines: Vec<_> = sample.split_once(" main.spin\n")?.1.lines().skip(1).collect();
        let word =
            |line: &str, index| line.split_whitespace().nth(index).unwrap().replace(".abi0", "");
        Some(Vec::from_iter(lines.chunks(2).map(|it| word(it[0], 1) + " " + &word(it[1], 0))))
    });
    assert!(callers.inspect(|callers| assert_eq!(*callers, expected)).count() > 10);
}

fn record_and_check(scratch: &Scratch) -> Vec<String> {
    let recording = scratch.dwell(&format!("{RECORD} -- ./app")).succeeds();
    assert!(!recording.stderr.contains("changed stacks"), "{recording}");
    assert_agrees_with_go(scratch, &recording.stderr);
    let stacks = stacks(scratch);
    assert_phases(&stacks);

    let waits = scratch.dwell("waits --longest 1 --json -S syscall.Read").succeeds().stdout;
    assert!(waits.contains(r#""syscall.Write","main.feed""#), "{waits}");
    stacks
}

fn assert_crosses_c(stacks: &[String]) {
    let call = "runtime.asmcgocall runtime.cgocall main._Cfunc_c";
    for chain in [
        format!("c_spins {call}_spins main.callsC"),
        format!("c_naps {call}_naps main.napsInC"),
        format!("crosscall2 calledBack c_calls_back {call}_calls_back main.callBack"),
    ] {
        assert_chain(stacks, &chain);
    }
    let is_called_back = |it: &&String| it.contains("main.assembles main.calledBack");
    assert!(stacks.iter().filter(is_called_back).all(|it| it.ends_with("runtime.goexit")));
}

fn can_run() -> bool {
    cfg!(target_arch = "x86_64") && has_root()
}

#[test]
fn stripped_go_has_whole_stacks_that_last_in_an_archive() {
    if !(can_run() && has_tool("go")) {
        return;
    }
    let scratch = built("go", None, &[STRIPPED]);
    let recorded = record_and_check(&scratch);
    scratch.dwell("archive -o names.tar.zst").succeeds();
    scratch.sh("rm app; dwell cache prune --all; dwell archive --unpack names.tar.zst").succeeds();
    assert!(stacks(&scratch) == recorded);
}

#[test]
fn go_is_followed_into_c_and_back() {
    if can_run() && has_tool("go") {
        assert_crosses_c(&record_and_check(&built("go", Some(""), &[])));
    }
}

#[test]
fn the_oldest_table_is_read() {
    if let Some(go) = can_run().then(|| dwell_testkit::go("1.16.10")).flatten() {
        assert_crosses_c(&record_and_check(&built(go, Some("-DSTORAGE="), &[STRIPPED])));
    }
}

#[test]
fn the_newest_go_is_followed_as_a_stripped_pie_launched_or_attached() {
    let Some(go) = can_run().then(|| dwell_testkit::go("1.26.3")).flatten() else { return };
    // lld leaves the pointers to the loader. Without -s the C functions have names.
    let linked = ["-buildmode=pie", "-ldflags=-w -extldflags=-fuse-ld=lld"];
    if has_tool("ld.lld") {
        assert_crosses_c(&record_and_check(&built(&go, Some(""), &linked)));
    }

    let scratch = built(&go, None, &["-buildmode=pie", STRIPPED]);
    record_and_check(&scratch);
    let program = scratch.sh("exec ./app for-ever 2> rounds").start();
    dwell_testkit::wait_until("it runs", || {
        scratch.sh("grep round rounds").outcome().stdout.len() > 1
    });
    let whole_round =
        "n=$(wc -l < rounds); until [ $(wc -l < rounds) -gt $((n + 1)) ]; do sleep 0.1; done";
    scratch.dwell(&format!("{RECORD} -p {} -- sh -c", program.pid())).arg(whole_round).succeeds();
    assert_phases(&stacks(&scratch));
}

#[test]
fn a_table_of_an_unknown_version_gives_one_notice_and_no_name() {
    if !(can_run() && has_tool("go") && has_tool("perf")) {
        return;
    }
    let scratch = built("go", None, &[STRIPPED]);
    let mut bytes = scratch.read("app");
    let is_header = |it: &[u8]| matches!(it, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8]);
    let header = bytes.windows(8).position(is_header).unwrap();
    // Go's runtime checks the version too, so the file changes only for the report.
    scratch.tool("perf", "record -N --no-bpf-event -e cpu-clock:u -g ./app").succeeds();
    bytes[header] = 0xe7;
    scratch.write(format!("other{}", scratch.join("app").display()), bytes);
    let script = scratch.dwell("script --symfs other").succeeds();
    assert_eq!(script.stderr.matches("has version 0xffffffe7").count(), 1, "{}", script.stderr);
    assert!(script.stdout.contains("/app)") && !script.stdout.contains("main."), "{script}");
}

#[test]
fn gofmt_has_whole_stacks_with_names() {
    if !(can_run() && has_tool("go")) {
        return;
    }
    let scratch = Scratch::new();
    let format = "root=$(go env GOROOT)
        dwell record -e cpu-clock -F 999 --call-graph dwarf -- $root/bin/gofmt -l $root/src/net/http/";
    scratch.sh(format).succeeds();
    let stacks = stacks(&scratch);
    let count = |part: &str| stacks.iter().filter(|stack| stack.contains(part)).count();
    assert!(count("go/parser.ParseFile main.parse main.processFile") > 10, "{stacks:#?}");
    assert!(
        (count("[truncated]") + count("[unknown] runtime.")) * 100 <= stacks.len(),
        "{stacks:#?}"
    );
}

#[test]
fn without_bpf_go_has_its_names_and_a_notice_says_why_stacks_are_cut() {
    if !(can_run() && has_tool("go")) {
        return;
    }
    let scratch = built("go", None, &[STRIPPED]);
    let recording = scratch
        .dwell_as_nobody("record -e cpu-clock:u -F 999 --call-graph dwarf -- ./app")
        .succeeds();
    assert_eq!(recording.stderr.matches("where it changed stacks").count(), 1, "{recording}");
    let script = scratch.dwell_as_nobody("script").succeeds().stdout;
    let stacks = Vec::from_iter(parse_script(&script).iter().map(|it| it.symbols().join(" ")));
    assert_chain(&stacks, "phases/assembly.ClobbersFramePointer main.assembles main.main");
    assert_chain(&stacks, "runtime.callers.func1 runtime.systemstack [truncated]");
}
