//! Text that a process has replaced by a copy.

use dwell_testkit::{Guest, Outcome};

use super::*;

fn with_moved(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let source = include_str!("moved.c");
    scratch.install(compile("moved.c", source, flags));
    scratch.install(compile("library.c", source, &[flags, &["-shared", "-fPIC"]].concat()));
    scratch
}

/// The program keeps no frame pointers, so only its tables lead through the copy.
#[track_caller]
fn assert_named_and_whole(script: &Outcome, case: &str) {
    script.assert_success();
    let samples = parse_script(&script.stdout);
    for (event, function) in [("offcpu-time", "nap"), ("cpu-clock", "spin")] {
        let stacks = samples.iter().filter(|it| it.is(event) && it.is_under(function));
        let callers: Vec<Vec<_>> = stacks
            .map(|it| it.symbols().into_iter().skip_while(|name| *name != function).collect())
            .collect();
        let is_right = |callers: &Vec<&str>| {
            callers[1..].starts_with(&["serve", "run", "main"]) && callers.ends_with(&["_start"])
        };
        assert!(!callers.is_empty() && callers.iter().all(is_right), "{case}: {script}");
    }
    assert!(!script.stdout.contains("/tmp/perf-"), "{case}: {script}");
}

const RECORD: &str = "record --off-cpu -e cpu-clock -F 999";

#[test]
fn moved_text_keeps_its_names_and_tables() {
    if !has_root() {
        return;
    }
    let scratch = with_moved(&[]);
    scratch.write("stop", "");
    for case in ["over", "remap", "file", "over ./library", "remap ./library"] {
        scratch.dwell(&format!("{RECORD} -- ./moved {case}")).succeeds();
        assert_named_and_whole(&scratch.dwell("script --no-inline").outcome(), case);
    }
    // The recording says that the file is mapped there, so other readers need no such knowledge.
    if has_tool("perf") {
        scratch.dwell("record -e cpu-clock -F 999 -- ./moved over").succeeds();
        assert!(scratch.tool("perf", "script -F ip,sym").succeeds().stdout.contains(" spin\n"));
    }
}

#[test]
fn text_that_was_moved_before_we_attached_is_recognised() {
    if !(has_root() && has_tool("ld.lld")) {
        return;
    }
    // lld gives each segment another distance between its addresses and its offsets.
    for (linker, case) in [("bfd", "over"), ("bfd", "file ./library"), ("lld", "remap ./library")] {
        let scratch = with_moved(&[&format!("-fuse-ld={linker}")]);
        let program = scratch.tool("./moved", case).start();
        program.wait_for("moved");
        scratch.dwell(&format!("{RECORD} -p {} -- sleep 0.5", program.pid())).succeeds();
        assert_named_and_whole(&scratch.dwell("script --no-inline").outcome(), case);
    }
}

#[test]
fn code_generated_where_a_library_was_does_not_get_its_names() {
    if !(has_root() && cfg!(target_arch = "x86_64")) {
        return;
    }
    let scratch = with_moved(&[]);
    scratch.dwell("record -e cpu-clock:u -F 999 -g -- ./moved generate ./library").succeeds();
    let samples = parse_script(&scratch.dwell("script --no-inline").succeeds().stdout);
    let generated = samples.iter().filter(|it| it.stack[0].dso.starts_with("/tmp/perf-"));
    assert!(generated.count() > 10 && !samples.iter().any(|it| it.is_under("nap")), "{samples:?}");
}

#[test]
fn text_in_huge_pages_keeps_its_names_and_tables() {
    let Some(mut guest) = Guest::new() else { return };
    guest.copy(
        compile("moved.c", include_str!("moved.c"), &["-DPAGE=0x200000", "-static"]),
        "moved",
    );
    let script = "dwell script --no-inline";
    let launched = format!(
        "echo 4 > /proc/sys/vm/nr_hugepages; mkdir huge; mount -t hugetlbfs none huge; touch stop
        dwell {RECORD} -N -- ./moved over > started; {script}"
    );
    let attached = format!(
        "rm stop started; ./moved file > started & until [ -s started ]; do sleep 0.1; done
        dwell {RECORD} -N -p $! -- sleep 1; touch stop; wait; umount huge; {script}"
    );
    let boot = guest.step("launched", &launched).step("attached", &attached).boot();
    ["launched", "attached"]
        .into_iter()
        .for_each(|step| assert_named_and_whole(boot.outcome(step), step));
}
