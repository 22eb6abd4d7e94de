//! The real programs. Those that take minutes to compile run under `make callers`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use dwell_testkit::*;

use crate::Site;

#[test]
fn pyperf_records_its_benchmark() {
    if !(has_root() && has_tool("pyperf")) {
        return;
    }
    let site = Site::new();
    let script = "mkdir out; export PYPERF_PERF_RECORD_DATA_DIR=out
        pyperf timeit --hook perf_record --inherit-environ PYPERF_PERF_RECORD_DATA_DIR \
            --processes 1 --values 2 --warmups 1 --loops 3 'sum(range(1000000))'
        for file in out/*; do perf report --header-only -i $file; perf script -i $file; done";
    let text = site.linked_sh(script).succeeds().stdout;
    assert!(
        text.contains("Mean +- std dev") && text.contains("perf version : dwell"),
        "{text:.3000}"
    );
    assert!(text.lines().filter(|line| line.contains(" cpu-clock: ")).count() > 20, "{text:.3000}");
}

fn compiled(name: &str) -> PathBuf {
    tool_cache().join("callers/bin").join(name)
}

/// Folded stacks with their shares, the heaviest first.
fn by_weight(folded: &str) -> Vec<(String, f64)> {
    let mut weights = BTreeMap::new();
    for (stack, weight) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        *weights.entry(stack.to_owned()).or_insert(0.0) += weight.parse::<f64>().unwrap();
    }
    let total: f64 = weights.values().sum();
    let mut shares: Vec<_> = weights.into_iter().map(|(stack, it)| (stack, it / total)).collect();
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    shares
}

/// With glibc's debug file, perf calls this function by its name in DWARF, and dwell by its symbol.
fn without_alias<'a>(stack: &'a str) -> Vec<&'a str> {
    let plain = |name: &'a str| match name {
        "__libc_start_main_impl" => "__libc_start_main",
        _ => name.split("@@").next().unwrap(),
    };
    stack.split(';').map(plain).collect()
}

#[test]
#[ignore = "make callers"]
fn cargo_flamegraph_draws_the_same_heaviest_stacks_as_with_perf() {
    let site = Site::new();
    site.write(
        "Cargo.toml",
        "[package]\nname = 'shares'\nedition = '2021'\n[profile.release]\ndebug = true",
    );
    site.write("src/main.rs", include_str!("shares.rs.txt"));
    for flags in ["", "--no-inline -z 3"] {
        let [ours, theirs] = [site.join("bin/perf"), "perf".into()].map(|perf| {
            let mut command =
                site.tool(compiled("cargo-flamegraph"), &format!("flamegraph {flags}"));
            // rustup finds its toolchains through the real home.
            command.env("HOME", std::env::var_os("HOME").unwrap()).env_remove("CARGO_TARGET_DIR");
            command.env("DWELL_CACHE_DIR", site.home()).env("PERF_BUILDID_DIR", site.home());
            command.env("PERF", perf).args(["--post-process", "tee folded"]).succeeds();
            assert!(site.read_text("flamegraph.svg").contains("shares::heavy"));
            by_weight(&site.read_text("folded"))
        });
        for ((ours, our_share), (theirs, their_share)) in ours.iter().zip(&theirs).take(3) {
            println!("dwell {our_share:.3} {ours}\nperf  {their_share:.3} {theirs}");
            assert_eq!(without_alias(ours), without_alias(theirs));
            assert!((our_share - their_share).abs() < 0.03);
        }
    }
}

#[test]
#[ignore = "make callers"]
fn inferno_collapses_each_event_as_from_perf() {
    let site = Site::new();
    site.perf("record --off-cpu -- sh -c").arg("./shares 50; sleep 0.2").succeeds();
    for (event, function) in [("cpu-clock", ";main;heavy;inner;work"), ("offcpu-time", "nanosleep")]
    {
        let collapse = compiled("inferno-collapse-perf");
        let line = format!("perf script --header | {} --event-filter {event}", collapse.display());
        let [ours, theirs] =
            [site.linked_sh(&line), site.sh(&line)].map(|mut it| by_weight(&it.succeeds().stdout));
        assert!(ours.iter().any(|(stack, _)| stack.contains(function)), "{ours:#?}");
        assert_eq!(ours[0].1, theirs[0].1, "{ours:#?} {theirs:#?}");
        assert_eq!(ours[0].0.ends_with(";work"), event == "cpu-clock");
    }
}
