//! Samples at any instruction of code that signs its return addresses.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::*;

const STEPS: &[(&str, &str)] = &[
    ("default", "grep -qw paca /proc/cpuinfo; record -g -- ./calls 1000000"),
    ("in-guest", "dwell script -i default.data --no-inline"),
    (
        "by-perf",
        "perf record -q -g -e cpu-clock -F 4999 -o $N.data ./calls 1000000
         perf script -i $N.data > $N.by-perf
         dwell script -i $N.data --no-inline",
    ),
    ("walked", "record --call-graph dwarf -e inst_retired -c 50021 -- ./bare 2000000 signals"),
    ("copied", "record --call-graph dwarf,8192 -e cpu-clock -- ./bare 1000000 signals"),
    (
        "perf-copied",
        "perf record -q --call-graph dwarf -e cpu-clock -F 1999 -o $N.data ./bare 500000 signals
         dwell script -i $N.data --no-inline",
    ),
];

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    // The emulator's own way to sign is many times quicker than the architecture's.
    let mut guest = guest("-smp 1 -cpu max,pauth-impdef=on,sve=off", STEPS)?;
    let build = |frames| {
        let flags = ["-mbranch-protection=standard", frames];
        Arch::Aarch64.compile("calls.c", include_str!("programs/calls.c"), &flags)
    };
    guest.copy(build("-fno-omit-frame-pointer"), "calls");
    guest.copy(build("-fomit-frame-pointer"), "bare");
    Some(guest.program("perf").boot())
});

#[track_caller]
fn assert_callers(samples: &[ScriptSample]) {
    for chain in [
        "leaf shrink_wrapped large outer main",
        "leaf_with_locals large outer main",
        "shrink_wrapped large outer main",
        "large outer main",
        "reads_clock outer main",
        "outer main",
    ] {
        assert_chain(samples, chain);
    }
    let in_large = samples.iter().map(|it| &it.stack[0]).filter(|it| it.symbol == "large");
    let places: HashSet<_> = in_large.map(|frame| frame.address).collect();
    assert!(places.len() >= 10, "samples fell on few instructions: {places:x?}");
}

/// Also under the handler, whichever instruction it has interrupted.
#[track_caller]
fn assert_whole(samples: &[ScriptSample]) {
    assert_callers(samples);
    assert_chain(samples, "handler __kernel_rt_sigreturn");
    let stacks: Vec<_> = samples.iter().map(user_stack).collect();
    let own = stacks.iter().filter(|it| it.contains("handler") || it.contains("outer"));
    let cut: Vec<_> = own.filter(|stack| !stack.ends_with(" _start")).collect();
    assert!(cut.is_empty(), "{cut:#?}");
    assert!(stacks.iter().any(|it| it.starts_with("handler __kernel_rt_sigreturn leaf")));
}

#[test]
#[ignore = "make arm"]
fn frame_pointers_keep_the_caller_of_a_leaf_and_the_default_event_is_cycles() {
    let Some(boot) = &*BOOT else { return };
    let samples = samples(boot, "default");
    assert!(samples.iter().all(|sample| sample.is("cycles")), "{:?}", samples[0]);
    assert_callers(&samples);
    let in_guest = parse_script(&boot.succeeded("in-guest").stdout);
    assert!(in_guest.iter().map(user_stack).eq(samples.iter().map(user_stack)));
    let report = read(boot, "default", "data convert --to-folded -").stdout;
    let through_leaf = || report.lines().filter(|line| line.contains(";leaf "));
    assert!(through_leaf().count() > 0, "{report}");
    assert!(through_leaf().all(|line| line.contains("large;shrink_wrapped;leaf ")), "{report}");
}

#[test]
#[ignore = "make arm"]
fn perfs_frame_pointers_get_that_caller_too() {
    let Some(boot) = &*BOOT else { return };
    let ours = parse_script(&boot.succeeded("by-perf").stdout);
    assert_callers(&ours);
    let perfs = parse_script(&boot.work.read_text("by-perf.by-perf"));
    let leaves = |samples: &[ScriptSample]| {
        samples.iter().filter(|sample| sample.stack[0].symbol == "leaf").count()
    };
    assert_eq!((ours.len(), leaves(&ours)), (perfs.len(), leaves(&perfs)));
}

#[test]
#[ignore = "make arm"]
fn the_walker_unwinds_every_instruction() {
    let Some(boot) = &*BOOT else { return };
    let samples = samples(boot, "walked");
    assert_whole(&samples);
    // The vDSO has no tables.
    assert_chain(&samples, "__kernel_clock_gettime clock_gettime");
    let summary = &boot.outcome("walked").stderr;
    assert!(!summary.contains("guessed"), "{summary}");
}

#[test]
#[ignore = "make arm"]
fn copies_unwind_from_every_instruction() {
    let Some(boot) = &*BOOT else { return };
    assert_whole(&samples(boot, "copied"));
    assert_whole(&parse_script(&boot.succeeded("perf-copied").stdout));
}
