use dwell_testkit::{Run, Scratch, has_tool};

#[test]
fn each_command_has_a_man_page_with_its_flags_and_examples() {
    let scratch = Scratch::new();
    scratch.dwell("generate man .").succeeds();
    for name in ["dwell", "dwell-record", "dwell-buildid-list", "dwell-data-convert"] {
        assert!(scratch.read_text(format!("{name}.1")).contains(".SH EXAMPLES"), "{name}");
    }
    if has_tool("man") {
        let page = scratch.tool("man", "--warnings -l dwell-record.1").succeeds();
        assert!(page.stdout.contains("--off-cpu-thresh") && page.stderr.is_empty(), "{page}");
    }
}

#[test]
fn bash_completes_a_flag() {
    let script = "source <(dwell generate completions bash)
        COMP_WORDS=(dwell record --off-cpu-t) COMP_CWORD=2
        _dwell dwell --off-cpu-t record
        echo \"${COMPREPLY[@]}\"";
    assert_eq!(Scratch::new().sh(script).succeeds().stdout, "--off-cpu-thresh\n");
}

#[test]
fn fish_completes_a_flag() {
    if has_tool("fish") {
        let script =
            "dwell generate completions fish | source; complete -C 'dwell record --off-cpu-t'";
        let outcome = Scratch::new().tool("fish", "--no-config -c").arg(script).succeeds();
        assert!(outcome.stdout.starts_with("--off-cpu-thresh\t"), "{outcome}");
    }
}

#[test]
fn zsh_accepts_its_completions() {
    if has_tool("zsh") {
        let scratch = Scratch::new();
        scratch.sh("dwell generate completions zsh > _dwell; zsh -n _dwell").succeeds();
        assert!(scratch.read_text("_dwell").contains("--off-cpu-thresh"));
    }
}
