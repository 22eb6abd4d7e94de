use std::os::unix::fs::PermissionsExt;

use dwell_testkit::Recording;

use super::*;

/// Records with `recorder`, and reads the result with an empty cache after the program has gone.
fn assert_names_travel(recorder: &str) {
    let here = with_spin(&[]);
    here.sh(&format!(
        "objcopy --only-keep-debug spin spin.debug; objcopy -S --add-gnu-debuglink=spin.debug spin
         {recorder} -e cpu-clock -F 999 --call-graph dwarf -- ./spin"
    ))
    .succeeds();
    let expected = here.dwell("script").succeeds().stdout;
    assert_called_through(&parse_script(&expected), "step", &["spin", "main"]);
    here.dwell("archive").succeeds();
    let archive = here.join("perf.data.tar.zst");
    assert_eq!(archive.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    here.tool("rm", "spin spin.debug").succeeds();

    // An empty --symfs hides this machine's libraries too.
    let there = Scratch::new();
    there.write("perf.data", here.read("perf.data"));
    let before = there.dwell("script --symfs .").succeeds();
    assert!(before.stderr.contains("dwell archive") && !before.stdout.contains("step"), "{before}");
    there.dwell("archive --unpack").arg(archive).succeeds();
    assert_eq!(there.dwell("script --symfs .").succeeds().stdout, expected);
}

#[test]
fn names_travel_with_our_recordings() {
    if has_root() {
        assert_names_travel("dwell record");
    }
}

#[test]
fn names_travel_with_perfs_recordings() {
    if has_root() && has_tool("perf") {
        assert_names_travel("perf record -N --no-bpf-event");
    }
}

#[test]
fn no_file_is_replaced_unasked_and_bad_input_is_named() {
    let scratch = Recording::new(0).save();
    let recording = scratch.read("perf.data");
    scratch.write("taken", "mine");
    scratch.dwell("archive -o taken").fails_with("exists");
    scratch.dwell("archive -f -o perf.data").fails_with("the recording itself");
    scratch.dwell("archive absent").fails_with("absent");
    scratch.dwell("archive -o /dev/full").fails_with("No space left");
    scratch.dwell("archive --unpack absent").fails_with("cannot unpack absent");
    scratch.dwell("archive --unpack taken").fails_with("not an archive");
    assert_eq!((scratch.read_text("taken"), scratch.read("perf.data")), ("mine".into(), recording));
    scratch.sh("dwell archive -i perf.data -o - | dwell archive --unpack -").succeeds();
}
