//! Several files as one profile.

use dwell_format::features::{ClockData, bit};
use dwell_testkit::{Run, Scratch, has_tool};
use serde_json::json;

use crate::fixture::{BLOCKED, CLOCK, Fixture, MS, SERVER};
use crate::parquet::query;

/// The milliseconds `from..to` of one run, which computes in the last of every ten and waits between.
fn part(scratch: &Scratch, name: &str, from: u64, to: u64) {
    let mut part = Fixture::new("alpha");
    part.recording.features.set_recording_id([7; 16]);
    part.recording.features.set_sample_times(from * MS, to * MS);
    for start in (0..to).step_by(10) {
        let (begin, end) = (start.max(from), to.min(start + 9));
        if begin < end {
            part.wait(BLOCKED, end * MS, SERVER, &["main", "nap"], (end - begin) * MS);
        }
        if (from + 1..=to).contains(&(start + 10)) {
            part.sample(CLOCK, (start + 10) * MS, SERVER, &["main", "work"], MS);
        }
    }
    std::fs::create_dir_all(scratch.join(name).parent().unwrap()).unwrap();
    part.recording.write(&scratch.join(name));
}

/// The milliseconds of waiting and of work, and what was said.
fn totals(scratch: &Scratch, flags: &str) -> ([u64; 2], String) {
    let run = |way: &str| scratch.sh(&format!("{way} --to-folded - --wall {flags}")).succeeds();
    let outcome = run("dwell data convert --jobs 1");
    assert_eq!(run("DWELL_TEST_CRAMPED=1 dwell data convert --jobs 3").stdout, outcome.stdout);
    let under = |function| {
        let lines = outcome.stdout.lines().filter(|line| line.contains(function));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>() / MS
    };
    ([under("nap"), under("work")], outcome.stderr)
}

#[test]
fn the_parts_of_a_run_add_up_in_any_order_and_container() {
    let scratch = Scratch::new();
    for (name, from, to) in [("run/c", 100, 135), ("run/a", 135, 204), ("run/b", 204, 300)] {
        part(&scratch, name, from, to);
    }
    scratch.write("run/notes.txt", "no recording");
    part(&scratch, "run/.unfinished", 300, 400);
    scratch.dwell("data index -z -i run/a -o indexed").succeeds();
    for flags in ["-i run", "-i run/a run/b run/c", "-i run/b indexed run/c"] {
        assert_eq!(totals(&scratch, flags), ([180, 20], String::new()), "{flags}");
        assert_eq!(totals(&scratch, &format!("{flags} --time 10%-60%")).0[0], 90, "{flags}");
    }
    let times = scratch.dwell("script -i run -G -F time").succeeds().stdout;
    assert!(times.lines().is_sorted() && times.lines().count() == 42, "{times}");
    let waits = scratch.dwell("waits -i run").succeeds().stdout;
    assert!(waits.lines().any(|line| line.split_whitespace().any(|it| it == "20")), "{waits}");
    scratch.dwell("data convert -f --to-json run/b -i run").fails_with("the recording itself");
    scratch.dwell("data index -i run").fails_with("one recording, not 3");
}

#[test]
fn time_that_two_files_hold_counts_once_and_a_hole_is_told() {
    let scratch = Scratch::new();
    for (name, from, to) in [("a", 100, 205), ("b", 153, 300), ("in", 160, 170), ("z", 400, 500)] {
        part(&scratch, name, from, to);
    }
    let (times, said) = totals(&scratch, "-i a a b in");
    assert_eq!(times, [180, 20]);
    assert!(said.contains("52.000 ms of the run are in two files"), "{said}");
    assert_eq!(said.matches("is left out").count(), 2, "{said}");
    let (times, said) = totals(&scratch, "-i z b");
    assert_eq!(times, [132 + 90, 25]);
    assert!(said.contains("100.000 ms of the run are in none of the files, between b and z"));
}

/// Two machines, on which one address is another function.
fn two_hosts() -> Scratch {
    let scratch = Scratch::new();
    for (host, function, day) in [("alpha", "work", 0), ("beta", "nap", 1)] {
        let mut run = Fixture::new(host);
        let wall_ns = day * 86_400_000 * MS;
        run.recording.features.set_clock_data(ClockData { clockid: 1, wall_ns, clock_ns: 0 });
        run.sample(CLOCK, 5 * MS, SERVER, &[function], (3 + day) * MS);
        run.sample(CLOCK, 9 * MS, SERVER, &[function], MS);
        run.recording.write(&scratch.join(host));
    }
    scratch
}

#[test]
fn each_run_keeps_its_own_names_host_and_date() {
    let scratch = two_hosts();
    assert_eq!(totals(&scratch, "-i alpha beta").0, [5, 4]);
    if has_tool("duckdb") {
        scratch.dwell("data convert --to-parquet out.parquet -i beta alpha").succeeds();
        let sql = "SELECT DISTINCT host, day(time) AS day, stack FROM 'out.parquet' ORDER BY 1";
        let expected = json!([
            {"host": "alpha", "day": 1, "stack": ["work"]},
            {"host": "beta", "day": 2, "stack": ["nap"]},
        ]);
        assert_eq!(query(&scratch, sql), expected);
    }
}

#[test]
fn files_that_cannot_be_one_profile_are_refused() {
    let scratch = two_hosts();
    for command in ["waits", "script --time 10%/1", "data convert --to-firefox f"] {
        scratch.dwell(&format!("{command} -i alpha beta")).fails_with("one machine's clock");
    }
    let mut other = Fixture::new("alpha");
    other.recording.events.pop();
    other.recording.features.remove(bit::CLOCK_DATA);
    other.recording.write(&scratch.join("other"));
    scratch.dwell("report -i alpha other").fails_with("their events");
    scratch.dwell("report -i alpha -").fails_with("is a pipe");
    scratch.dwell("report -i alpha missing").fails_with("cannot read missing");
    scratch.sh("mkdir empty; dwell report -i empty").fails_with("holds none");
}
