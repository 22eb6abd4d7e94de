//! Names that are syntax somewhere lose no sample, and stay text everywhere.

use dwell_testkit::{Run, Scratch, has_tool};
use serde_json::json;

use crate::browser::in_browser;
use crate::firefox::Loaded;
use crate::fixture::{FAULTS, Fixture, MS, SERVER};
use crate::{folded, parquet, pprof};

/// As recorded, and as shown.
const NAMES: [(&[u8], &str); 9] = [
    (b"two words 2", "two words 2"),
    (b"a;b", "a;b"),
    (b"\"q\" 'q' \\", "\"q\" 'q' \\"),
    (b"</script>&lt;", "</script>&lt;"),
    (b"]]><b>", "]]><b>"),
    (b"line\nbreak", "line\\x0abreak"),
    (b"\x1b[2J", "\\x1b[2J"),
    (b"\xff\xfe", "\\xff\\xfe"),
    (b"# caf\xc3\xa9", "# café"),
];

/// Each name is a thread's and a function's, with a weight of 100 and its index. The function is
/// also sampled in the thread `server`, with that weight again.
fn recording() -> Scratch {
    let mut fixture = Fixture::new("alpha");
    for (index, (name, _)) in (0..).zip(NAMES) {
        fixture.thread(200 + index, name);
        for tid in [SERVER, 200 + index] {
            fixture.sample(FAULTS, MS + index as u64, tid, &[name], 100 + index as u64);
        }
    }
    fixture.recording.save()
}

fn shown() -> Vec<(String, u64)> {
    let mut names: Vec<_> = NAMES.iter().map(|name| name.1.to_owned()).zip(100..).collect();
    names.sort();
    names
}

#[test]
fn in_folded_stacks() {
    let unescape =
        |name: &str| name.replace("\\x3b", ";").replace("\\x20", " ").replace("\\x23", "#");
    let mut lines = folded::folded(&recording(), "-e page-faults");
    lines.retain(|(stack, _)| stack[0] != "server");
    assert!(lines.iter().all(|(stack, _)| stack.len() == 2 && stack[0] == stack[1]), "{lines:?}");
    let mut names: Vec<_> =
        lines.iter().map(|(stack, weight)| (unescape(&stack[0]), *weight)).collect();
    names.sort();
    assert_eq!(names, shown());
}

#[test]
fn in_the_flame_graph() {
    let steps = r#"
        const names = boxes().filter((box) => box.node.depth === 1 && nameOf(box) !== "server");
        const describe = (box) => [box.textContent, parseInt(tooltip(box.textContent).match(/\n(\d+) page-faults/)[1])];
        return [names.map((box) => [box.textContent, box.node.width]), document.scripts.length,
                document.title, describe(box("server")), search("><b")];
    "#;
    let flags = "-e page-faults --title </title><script>";
    let Some(seen) = in_browser(&recording(), flags, steps) else { return };
    let found = "Matched 208 page-faults, 11.11% of all";
    assert_eq!(seen, json!([shown(), 0, "</title><script>", ["server", 936], found]));
}

#[test]
fn in_pprof() {
    if !has_tool("go") {
        return;
    }
    let scratch = recording();
    scratch.dwell("data convert -e page-faults --to-pprof out.pb").succeeds();
    let traces = pprof::pprof(&scratch, "-traces out.pb");
    for (name, weight) in shown() {
        assert!(
            traces.contains(&format!("thread:  {name}\n       {weight}   {name}\n")),
            "{traces}"
        );
    }
}

#[test]
fn in_parquet() {
    if !has_tool("duckdb") {
        return;
    }
    let scratch = recording();
    scratch.dwell("data convert --to-parquet out.parquet").succeeds();
    let sql = "SELECT comm, period FROM 'out.parquet' WHERE stack = [comm] ORDER BY comm";
    let rows = shown().into_iter().map(|(comm, period)| json!({"comm": comm, "period": period}));
    assert_eq!(parquet::query(&scratch, sql), rows.collect::<serde_json::Value>());
}

#[test]
fn in_the_firefox_profiler() {
    let scratch = recording();
    scratch.dwell("data convert -e page-faults --to-firefox out.json").succeeds();
    let Some(loaded) = Loaded::new(&scratch, "out.json") else { return };
    assert_eq!(loaded.functions("t-0"), shown());
    let threads = loaded.ask("profile info --all").to_string();
    for (name, _) in shown() {
        assert!(threads.contains(&json!(name).to_string()), "{name} is not in {threads}");
    }
}
