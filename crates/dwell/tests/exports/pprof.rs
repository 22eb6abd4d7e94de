use dwell_testkit::{Run, Scratch, compile, has_root, has_tool};

use crate::fixture::server;

pub fn pprof(scratch: &Scratch, words: &str) -> String {
    let outcome = scratch.tool("go", "tool pprof").args(words.split(' ')).succeeds();
    assert_eq!(outcome.stderr, "");
    outcome.stdout
}

/// The total of a sample type, as pprof adds it up.
pub fn total(scratch: &Scratch, file: &str, sample_type: &str) -> u64 {
    let top = pprof(scratch, &format!("-top -unit=ns -sample_index={sample_type} {file}"));
    let number = top.split_once(" total").and_then(|(before, _)| before.rsplit(' ').next());
    number.expect(&top).trim_end_matches("ns").parse().expect(&top)
}

#[test]
fn each_event_is_a_sample_type_and_threads_are_labels() {
    if !has_tool("go") {
        return;
    }
    let scratch = server();
    scratch.dwell("data convert --to-pprof out.pb.gz").succeeds();
    let raw = pprof(&scratch, "-raw out.pb.gz");
    let types = "cpu-clock/nanoseconds[dflt] page-faults/count offcpu-time/nanoseconds \
                 preempted-time/nanoseconds";
    assert!(raw.contains(types), "{raw}");
    assert!(raw.contains("pid:[100] state:[uninterruptible] thread:[worker] tid:[101]"), "{raw}");
    assert_eq!(total(&scratch, "out.pb.gz", "page-faults"), 1234);

    let traces =
        pprof(&scratch, "-traces -sample_index=offcpu-time -tagfocus=thread=server out.pb.gz");
    let words = traces.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("2s read serve main") && !words.contains("lock"), "{traces}");

    scratch.dwell("data convert --wall --to-pprof wall.pb").succeeds();
    assert_eq!(total(&scratch, "wall.pb", "wall"), 3_000_000_000);
}

const INLINING: &str = "\
static inline __attribute__((always_inline)) void inner(void) {
    for (volatile long i = 0; i < 50000000; i++) {}
}
int main(void) {
    inner();
}
";

#[test]
fn lines_inlined_frames_and_build_ids_outlive_the_binary() {
    if !(has_root() && has_tool("go")) {
        return;
    }
    let scratch = Scratch::new();
    let program = compile(
        "inlining.c",
        INLINING,
        &["-O2", "-g", "-Wl,--build-id=0x0123456789abcdef0123456789abcdef01234567"],
    );
    let program = scratch.install(program);
    scratch.dwell("record -e cpu-clock -g --").arg(&program).succeeds();
    scratch.dwell("data convert --to-pprof out.pb").succeeds();
    std::fs::remove_file(program).unwrap();

    let top = pprof(&scratch, "-top -lines out.pb");
    assert!(top.contains("Build ID: 0123456789abcdef0123456789abcdef01234567"), "{top}");
    let has_row =
        |name: &str, end: &str| top.lines().any(|row| row.contains(name) && row.ends_with(end));
    assert!(
        has_row(" inner ", "inlining.c:2 (inline)") && has_row(" main ", "inlining.c:5"),
        "{top}"
    );
}
