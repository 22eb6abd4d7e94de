//! Runtimes that generate code.

use super::*;

#[test]
fn nodes_jitdump_names_its_code_without_an_inject_step() {
    if !(has_root() && has_tool("node")) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write(
        "spin.js",
        "function busyLoop() { let sum = 0; for (let i = 0; i < 1e6; i++) sum = (sum * 31 + i) | 0; return sum }
         while (process.cpuUsage().user < 5e5) busyLoop()",
    );
    scratch
        .dwell(
            "record -e cpu-clock:u -F 999 -k mono --call-graph dwarf -- node --perf-prof spin.js",
        )
        .succeeds();
    scratch.sh("rm jit-*.dump").succeeds();
    let samples = parse_script(&scratch.dwell("script --no-inline").succeeds().stdout);
    let busy: Vec<_> =
        samples.iter().filter(|sample| sample.symbols()[0].contains("busyLoop")).collect();
    let whole = busy.iter().filter(|sample| sample.is_under("node::Start")).count();
    assert!(whole > 50 && whole * 10 >= busy.len() * 9, "{whole} of {}", busy.len());
}
