//! `--switch-output` and the flags around it.

use dwell_testkit::{
    Run, Scratch, Signal, assert_within, compile, has_root, has_tool, wait_until, workload,
};

use crate::{MILLISECOND, finished, samples, waits_under};

#[test]
fn timed_a_long_sleep_is_in_every_file_and_its_parts_add_up() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let scratch = Scratch::new();
    scratch.dwell("record --off-cpu --switch-output=1s -- sleep 4.5").succeeds();
    assert_eq!((finished(&scratch).len(), scratch.files().len()), (5, 5));
    let (mut sum, mut seam) = (0, None);
    for file in finished(&scratch) {
        let samples = samples(&scratch, &file);
        let [part] = waits_under(&samples, "clock_nanosleep")[..] else { panic!("{samples:?}") };
        assert_eq!(part.comm, "sleep");
        assert!(seam.replace(part.time).is_none_or(|seam| seam == part.time - part.period));
        sum += part.period;
        let by_perf = scratch.tool("perf", "script -i").arg(&file).succeeds().stdout;
        assert!(by_perf.contains("sleep ") && by_perf.contains("clock_nanosleep"), "{by_perf}");
    }
    assert_within("the parts", sum, 4500 * MILLISECOND, 2.0);
}

#[test]
fn no_wait_is_lost_or_counted_twice_at_a_seam() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let flags = "record --off-cpu --off-cpu-thresh 0 -F 9 --switch-output=50ms --";
    scratch.dwell(flags).arg(workload("spikes")).succeeds();
    let files = finished(&scratch);
    assert!(files.len() > 20);
    let mut spans = std::collections::BTreeMap::<_, Vec<_>>::new();
    for file in &files[2..20] {
        let waits = samples(&scratch, file).into_iter().filter(|it| !it.is("cpu-clock"));
        waits.for_each(|it| {
            spans.entry((it.comm, it.tid)).or_default().push((it.time - it.period, it.time))
        });
    }
    for ((name, _), spans) in spans {
        assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0), "{name} waits twice at once");
        let waited: u64 = spans.iter().map(|(begin, end)| end - begin).sum();
        if name.starts_with("spare") || name == "spikes" {
            assert_within(&name, waited, spans[spans.len() - 1].1 - spans[0].0, 1.0);
        }
    }
}

#[test]
fn timed_why_follows_a_stall_across_seams() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.dwell("record --wakers --switch-output=70ms --").arg(workload("spikes")).succeeds();
    let why = scratch.dwell("why -i").args(finished(&scratch)).succeeds();
    let stall = why.stdout.split("\n\n").find(|finding| finding.starts_with("Stall"));
    assert!(stall.is_some_and(|stall| stall.contains("compact_cache")), "{why}");
}

#[test]
fn a_signal_switches_only_where_it_is_listed() {
    for (flag, files) in
        [("--switch-output", 2), ("--switch-output=1h,signal", 2), ("--switch-output=1h", 1)]
    {
        let scratch = Scratch::new();
        let mut command = scratch.dwell(&format!("record -e cpu-clock:u {flag} -- sh -c"));
        let recorder = command.arg("echo ready; exec sleep 100").start();
        recorder.wait_for("ready");
        recorder.signal(Signal::USR2);
        wait_until("a file", || finished(&scratch).len() == files - 1);
        recorder.signal(Signal::TERM);
        assert_eq!(recorder.finish().code, 128 + Signal::TERM.as_raw());
        assert_eq!((finished(&scratch).len(), scratch.files().len()), (files, files), "{flag}");
    }
}

#[test]
fn sizes_switch_files_and_end_the_recording_and_only_the_latest_stay() {
    let scratch = Scratch::new();
    let flags = "-e cpu-clock:u -c 100000 --switch-output=50K --switch-max-files 2 --max-size 400K";
    let mut command = scratch.dwell(&format!("record {flags} --on-output echo -- sh -c"));
    let recorded = command.arg("while :; do :; done").succeeds();
    assert!(recorded.stderr.contains("has reached --max-size"), "{recorded}");
    let mut all = Vec::from_iter(recorded.stdout.lines().map(|name| format!("./{name}")));
    all.sort();
    assert!((3..=9).contains(&all.len()), "{recorded}");
    assert_eq!(finished(&scratch), all[all.len() - 2..]);
    assert!(scratch.read(&all[all.len() - 2]).len() >= 50 << 10);
}

#[test]
fn one_file_takes_a_timestamp_and_a_command() {
    let scratch = Scratch::new();
    let mut command = scratch.dwell("record -e cpu-clock:u --timestamp-filename --on-output");
    let recorded = command.args(["printf '%s %s' '$HOME;'", "--", "true"]).succeeds();
    assert_eq!(recorded.stdout, format!("$HOME; {}", scratch.files().concat()));
    assert_eq!(finished(&scratch).len(), 1);
    let plain = scratch.dwell("record -e cpu-clock:u --on-output echo -- true").succeeds();
    assert_eq!(plain.stdout, "perf.data\n");
}

#[test]
fn every_file_names_a_removed_binary_and_the_latest_generated_code() {
    let scratch = Scratch::new();
    scratch.install(compile(
        "grower.c",
        include_str!("programs/grower.c"),
        &["-Wl,--build-id=none"],
    ));
    scratch.write("hook", "dwell script -i $1 > $1.txt");
    let mut command = scratch.dwell("record -e cpu-clock:u --switch-output=300ms --on-output");
    command.args(["sh hook", "--", "./grower"]).succeeds();
    let files = finished(&scratch);
    assert!(files.len() >= 3);
    // The last may hold nothing but the exit.
    for file in &files[..files.len() - 1] {
        let text = scratch.read_text(format!("{file}.txt"));
        assert!(text.contains(" in_binary") && text.contains(" generated_"), "{file}: {text}");
        assert!(!text.contains("[unknown] (/tmp/perf-"), "{file}: {text}");
    }
}
