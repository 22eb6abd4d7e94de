//! When the binary or the source is no longer what was recorded.

use super::*;

#[test]
fn an_old_recording_shows_the_old_code_after_a_rebuild() {
    let Some(scratch) = buckets() else { return };
    record_buckets(&scratch, "", "old.data");
    record_buckets(&scratch, "-DDIVIDE", "new.data");
    let old = annotate(&scratch, "-i old.data find_bucket");
    assert!(!old.stdout.contains(" div ") && !old.stderr.contains("changed"), "{old}");
    assert!(source_above(&old, " and ").contains("(~key & (size - 1))"), "{old}");

    scratch.write("src/buckets.c", BUCKETS.replace("& (size - 1)", "% size"));
    record_buckets(&scratch, "", "new.data");
    let old = annotate(&scratch, "-i old.data find_bucket");
    assert!(
        old.stderr.contains("the source has changed") && !old.stdout.contains(" div "),
        "{old}"
    );
    assert!(source_above(&old, " and ").contains("? "), "{old}");
    let new = annotate(&scratch, "-i new.data find_bucket");
    assert!(new.stdout.contains(" div ") && !new.stderr.contains("changed"), "{new}");
}

#[test]
fn without_the_source_it_says_where_it_looked() {
    let Some(scratch) = buckets() else { return };
    scratch.tool("mv", "src moved").succeeds();
    let listing = annotate(&scratch, "find_bucket --source-dir wrong");
    assert!(source_above(&listing, " div ").ends_with("buckets.c:18"), "{listing}");
    for place in ["wrong/src/buckets.c, ", "wrong/buckets.c, ", "/work/src/buckets.c; name"] {
        assert!(listing.stderr.contains(place), "{listing}");
    }
    assert!(annotate(&scratch, "find_bucket --source-dir moved").stdout.contains("% size"));
}

#[test]
fn source_text_cannot_drive_the_terminal() {
    let Some(scratch) = buckets() else { return };
    scratch.write("src/buckets.c", BUCKETS.replace("% size", "\x1b[2J"));
    assert!(annotate(&scratch, "find_bucket").stdout.contains("~key \\x1b[2J"));
}

#[test]
fn a_checksum_tells_a_changed_source_whatever_its_date() {
    let Some(scratch) = dwell_testkit::has_tool("clang").then(buckets).flatten() else { return };
    scratch.tool("clang", "-O2 -gdwarf-5 -DDIVIDE src/buckets.c -o buckets").succeeds();
    scratch.dwell("record -e cpu-clock -- ./buckets 30000").succeeds();
    scratch.write("checkout/buckets.c", BUCKETS);
    scratch.write("src/buckets.c", BUCKETS);
    assert!(!annotate(&scratch, "find_bucket").stderr.contains("changed"));

    scratch.write("src/buckets.c", BUCKETS.replace("% size", "/ size"));
    scratch.sh("touch -d 2001-01-01 src/buckets.c").succeeds();
    let changed = annotate(&scratch, "find_bucket");
    assert!(changed.stderr.contains("to judge by its checksum"), "{changed}");
    let found = annotate(&scratch, "find_bucket --source-dir src --source-dir checkout");
    assert!(found.stdout.contains("% size") && !found.stderr.contains("changed"), "{found}");
}

#[test]
fn frames_without_machine_code_show_source_lines() {
    let Some(scratch) = buckets() else { return };
    let with_code = annotate(&scratch, "find_bucket");
    let script = r#"
        id=$(readelf -n buckets | sed -n 's/.*Build ID: \(..\)/\1\//p')
        mkdir -p "debug/.build-id/${id%/*}"
        objcopy --only-keep-debug buckets "debug/.build-id/$id.debug"
        rm -r buckets "$HOME/.cache/dwell"
        DWELL_DEBUG_DIR=$PWD/debug dwell annotate --stdio find_bucket"#;
    let listing = scratch.sh(script).succeeds();
    assert!(listing.stderr.contains("no instructions to show"), "{listing}");
    assert!(lines(&listing).iter().all(|line| line.contains("buckets.c:")), "{listing}");
    let hottest = |outcome: &Outcome| {
        let lines = outcome.stdout.lines().skip_while(|line| !line.ends_with("Hottest"));
        lines.take_while(|line| *line != "#").collect::<Vec<_>>().join("\n")
    };
    assert!(hottest(&listing).contains("% size"), "{listing}");
    assert_eq!(hottest(&listing), hottest(&with_code));
    scratch.dwell("annotate find_bucket").fails_with("no function find_bucket");
}
