use dwell_testkit::{Run, Scratch, has_tool};

#[test]
fn a_missing_flag_is_named_and_nothing_runs() {
    let scratch = Scratch::new();
    scratch
        .dwell("record -b -- touch ran")
        .fails_with("`-b` (--branch-any) is a flag of `perf record`");
    scratch
        .dwell("record -q --synth=no touch ran")
        .fails_with("`--synth` is a flag of `perf record`");
    scratch.dwell("stat --topdown touch ran").fails_with("`--topdown` is a flag of `perf stat`");
    scratch.dwell("script --no-stitch-lbr").fails_with("`--no-stitch-lbr` is a flag of");
    assert_eq!(scratch.files(), [""; 0]);
}

#[test]
fn a_typing_mistake_is_not_blamed_on_perf() {
    for (words, suggestion) in [("recrod", "record"), ("report --inptu", "--input")] {
        let outcome = Scratch::new().dwell(words).fails_with(suggestion);
        assert!(!outcome.stderr.contains("does not have"), "{outcome}");
    }
}

#[test]
fn every_command_of_perf_is_ours_or_is_refused_by_name() {
    if !has_tool("perf") {
        return;
    }
    let scratch = Scratch::new();
    let commands = scratch.tool("perf", "--list-cmds").succeeds().stdout;
    assert!(commands.contains("annotate"));
    for name in commands.split_whitespace().filter(|name| *name != "help") {
        let outcome = scratch.dwell(name).arg("--help").outcome();
        if outcome.code != 0 {
            outcome.assert_failure(&format!("`{name}` is a command of perf"));
        }
    }
}

#[test]
fn an_optional_value_may_touch_its_letter() {
    let scratch = Scratch::new();
    let outcome = scratch.dwell("record -qz3 echo -z4").succeeds();
    assert_eq!(outcome.stdout, "-z4\n");
    scratch.dwell("record -z99 true").fails_with("99");
}
