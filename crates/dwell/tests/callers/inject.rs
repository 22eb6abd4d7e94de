//! `inject`, on the jitdump of Node.js.

use dwell_testkit::*;

use crate::Site;

const SCRIPT: &str = "function busyLoop() {
    let sum = 0; for (let i = 0; i < 1e6; i++) sum = (sum * 31 + i) | 0; return sum }
    while (process.cpuUsage().user < 3e5) busyLoop()";

/// A site with `spin.js`.
fn site_with_script() -> Site {
    let site = Site::new();
    site.write("spin.js", SCRIPT);
    site
}

#[test]
fn the_names_outlive_the_jitdump_whoever_recorded() {
    if !(has_root() && has_tool("perf") && has_tool("node")) {
        return;
    }
    for perf in [Site::perf, Site::stock_perf] {
        let site = site_with_script();
        perf(&site, "record -N -e cpu-clock:u -F 499 -k 1 -o F node --perf-prof spin.js")
            .succeeds();
        let before = site.perf("script -i F").succeeds().stdout;
        assert!(before.matches("busyLoop").count() > 10, "{before}");

        site.sh("mkdir away; mv jit-*.dump away").succeeds();
        let outcome = site.perf("inject --jit -i F -o O").succeeds();
        assert!(outcome.stderr.contains(".dump"), "{outcome}");
        site.sh("mv away/* .").succeeds();
        site.perf("inject --jit -i F -o O").succeeds();
        site.sh("rm F jit-*.dump").succeeds();
        assert_eq!(site.perf("script -i O").succeeds().stdout, before);
    }
}

#[test]
fn a_copy_that_an_earlier_file_left_is_brought_up_to_date() {
    if !(has_root() && has_tool("node")) {
        return;
    }
    let site = site_with_script();
    let script = "perf record -N -e cpu-clock:u -o F node --perf-prof spin.js; dump=$(echo jit-*)
        mv $dump whole; head -c 1000 whole > $dump; perf inject -j -i F -o O
        mv whole $dump; perf inject -j -i F -o O; rm $dump; perf script -i O";
    assert!(site.linked_sh(script).succeeds().stdout.contains("busyLoop"));
}

#[test]
fn the_copy_is_whole_and_nothing_is_lost() {
    let site = Site::new();
    let script = "perf record -q -e cpu-clock:u -o - ./shares 3 | tee F | perf inject --jit > piped
        echo earlier > O; perf inject -i F -o O; cmp F piped; cmp F O; echo no recording > junk";
    site.linked_sh(script).succeeds();
    assert_eq!(site.read_text("O.old"), "earlier\n");
    site.perf("inject -i F -o F").fails_with("is the recording itself");
    site.perf("inject -i junk -o O").fails_with("junk");
    site.perf("inject -i F -o /dev/full").fails_with("cannot write /dev/full");
    assert_eq!(site.read("O"), site.read("F"));
}
