//! Generated code that keeps no frame pointer.

use dwell_testkit::python;

use super::*;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.install(program("generated.c", include_str!("programs/generated.c")));
    scratch
}

#[test]
fn a_jitdumps_unwind_records_are_used() {
    let scratch = scratch();
    for way in ways() {
        let profile = Profile::of(&scratch, way, "./generated with-dump");
        profile.assert_work_under("_start .. main caller generated");
        profile.assert_guessed(false);
    }
}

#[test]
fn a_jitdumps_lines_are_shown() {
    let scratch = scratch();
    Profile::of(&scratch, Way::Recorder, "./generated with-dump");
    let script = scratch.dwell("script -F ip,sym,srcline").succeeds().stdout;
    assert!(script.contains("app.foo:8") && !script.contains("app.foo:7"), "{script}");
}

#[test]
fn without_records_the_caller_that_is_skipped_counts_as_a_guess() {
    let scratch = scratch();
    for way in ways() {
        let profile = Profile::of(&scratch, way, "./generated");
        profile.assert_work_under("_start .. main [unknown]");
        profile.assert_guessed(true);
    }
}

#[test]
fn stacks_are_whole_through_pythons_trampolines() {
    let scratch = Scratch::new();
    let source = "import os, time\n\
        def inner():\n    for _ in range(4): time.sleep(0.01)\n    sum(range(2_000_000))\n\
        def outer(): inner()\n\
        outer()\n\
        open('pid', 'w').write(str(os.getpid()))\n";
    scratch.write("app.py", source);
    for (version, mode) in [("3.12", "perf"), ("3.13", "perf"), ("3.14", "perf_jit")] {
        let Some(python) = python(version) else { continue };
        for way in ways() {
            let command = format!("{} -S -X {mode} app.py", python.display());
            let profile = Profile::of(&scratch, way, &command);
            let pid = scratch.read_text("pid");
            scratch.sh(&format!("rm -f /tmp/perf-{pid}.map /tmp/jit-{pid}.dump")).succeeds();
            // A trampoline is named `py::inner:FILE`, and the walker's own frame `inner`.
            let is = |name: &str, function| {
                name == function || name.starts_with(&format!("py::{function}:"))
            };
            let stacks = profile.samples.iter().map(ScriptSample::symbols);
            let inside: Vec<_> =
                stacks.filter(|names| names.iter().any(|it| is(it, "inner"))).collect();
            assert!(inside.len() > 10, "{version} {way:?}: {}", profile.warnings);
            for names in inside {
                let is_whole =
                    names.iter().any(|it| is(it, "outer")) && names.ends_with(&["_start"]);
                assert!(is_whole, "{version} {way:?}: {names:?}");
            }
        }
    }
}
