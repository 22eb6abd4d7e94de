//! Names in real recordings, and the commands `archive` and `cache`.

mod archive;
mod debuginfod;
mod go;
mod moved;
mod runtimes;
mod stored;

use dwell_testkit::{Run, Scratch, ScriptSample, compile, has_root, has_tool, parse_script};

/// A directory that holds the program `spin`.
fn with_spin(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.install(compile("spin.c", include_str!("spin.c"), flags));
    scratch
}

/// Asserts that there are samples in `leaf`, and that nine in ten have these callers next.
#[track_caller]
fn assert_called_through(samples: &[ScriptSample], leaf: &str, callers: &[&str]) {
    let stacks = samples.iter().map(ScriptSample::symbols);
    let stacks: Vec<_> = stacks.filter(|stack| stack.first() == Some(&leaf)).collect();
    let is_whole =
        |stack: &&Vec<&str>| stack[1..].starts_with(callers) && !stack.contains(&"[truncated]");
    let whole = stacks.iter().filter(is_whole).count();
    assert!(whole > 10 && whole * 10 >= stacks.len() * 9, "{whole} whole of {stacks:?}");
}

#[test]
fn perfs_stack_copies_unwind_whichever_linker_made_the_program() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    for linker in ["bfd", "lld", "mold"].into_iter().filter(|name| has_tool(&format!("ld.{name}")))
    {
        let scratch = with_spin(&[&format!("-fuse-ld={linker}")]);
        scratch
            .tool(
                "perf",
                "record -N --no-bpf-event -e cpu-clock:u -F 999 --call-graph dwarf ./spin",
            )
            .succeeds();
        let script = |flags| scratch.dwell(&format!("script {flags}")).succeeds().stdout;
        assert_called_through(&parse_script(&script("--no-inline")), "spin", &["main"]);
        assert_called_through(&parse_script(&script("")), "step", &["spin", "main"]);
        let lines = script("-F ip,sym,srcline");
        assert!(
            ["spin.c:7", "spin.c:12", "spin.c:17"].iter().all(|line| lines.contains(line)),
            "{lines}"
        );
    }
}

#[test]
fn the_cache_is_listed_bounded_and_pruned() {
    if !has_root() {
        return;
    }
    let scratch = with_spin(&[]);
    let list = || scratch.dwell("cache list").succeeds().stdout;
    assert!(list().starts_with("# 0 entries, 0.0 KiB of 2.0 GiB"));

    scratch.dwell("record -e cpu-clock:u -- ./spin").succeeds();
    let ids = scratch.dwell("buildid-list").succeeds().stdout;
    let id = &ids.lines().find(|line| line.ends_with("/spin")).unwrap()[..40];
    assert!(
        list().lines().any(|line| line.starts_with(id) && line.ends_with("/spin")),
        "{}",
        list()
    );
    assert!(
        scratch.dwell("cache prune --older-than 1").succeeds().stdout.starts_with("Removed 0 ")
    );
    scratch.dwell("cache prune --all").succeeds();
    assert!(list().starts_with("# 0 entries"));

    let bounded =
        scratch.dwell("record -e cpu-clock:u -- ./spin").env("DWELL_CACHE_SIZE", "100K").succeeds();
    assert!(bounded.stderr.contains("DWELL_CACHE_SIZE"), "{bounded}");
    let sizes = scratch.sh("find ~/.cache/dwell -type f -printf '%s\\n'").succeeds().stdout;
    assert!(sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum::<u64>() <= 100 << 10);
}

#[test]
fn a_bad_size_is_named() {
    let scratch = Scratch::new();
    scratch.dwell("cache prune --max-size lots").fails_with("`lots` is not a size");
    scratch.dwell("cache prune").env("DWELL_CACHE_SIZE", "-1").fails_with("DWELL_CACHE_SIZE");
}
