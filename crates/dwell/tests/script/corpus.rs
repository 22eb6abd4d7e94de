//! Recordings by perf 3.x to 7.2.

use std::collections::BTreeSet;

use dwell_testkit::{Phases, assert_within, corpus, corpus_files, has_tool};

use super::*;

#[test]
fn every_file_has_its_known_samples_and_periods() {
    let scratch = Scratch::new();
    for file in corpus_files() {
        let run = || scratch.dwell("script -f --no-itrace -G -F period,event -i");
        let printed = run().arg(&file.path).succeeds().stdout;
        let periods = printed
            .lines()
            .map(|line| line.split_whitespace().next().unwrap().parse::<u64>().unwrap());
        assert_eq!(periods.clone().count() as u64, file.samples, "{}", file.name);
        assert!(file.period_sum.is_none_or(|sum| sum == periods.sum::<u64>()), "{}", file.name);
        let cramped =
            run().arg(&file.path).args(["--jobs", "3"]).env("DWELL_TEST_CRAMPED", "1").succeeds();
        assert!(cramped.stdout == printed, "{}", file.name);
    }
}

#[test]
fn threads_binaries_events_and_build_ids_agree_with_perf() {
    if !has_tool("perf") {
        return;
    }
    let scratch = Scratch::new();
    for file in corpus_files().into_iter().filter(|file| file.read_by_perf_6_1) {
        let is_pipe = file.name.contains("pipe");
        for words in ["script --no-itrace -G -F comm,pid,tid,ip,dso", "evlist", "buildid-list"] {
            // perf lists a pipe's events and ids in ways of its own.
            if is_pipe && !words.starts_with("script") {
                continue;
            }
            let words = format!("{words} -f -i");
            let theirs = scratch.tool("perf", &words).arg(&file.path).succeeds().stdout;
            let mut theirs = lines(&theirs);
            theirs.retain(|line| !line.starts_with('#'));
            let ours = lines(&scratch.dwell(&words).arg(&file.path).succeeds().stdout);
            let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| !is_same(ours, theirs));
            assert_eq!(
                (difference, ours.len() >= theirs.len()),
                (None, true),
                "{words} {}",
                file.name
            );
        }
    }
}

/// perf pads a short build id with zeros where the recording does not give its length.
fn is_same(ours: &str, theirs: &str) -> bool {
    ours == theirs || ours == theirs.replacen("00000000 ", " ", 1)
}

#[test]
fn tracepoints_print_as_perf_7_2_printed_them() {
    let Some(corpus) = corpus() else { return };
    let ours = Scratch::new()
        .dwell("script -f -i")
        .arg(corpus.join("own/tracepoints-7.2.data"))
        .succeeds()
        .stdout;
    let theirs = std::fs::read_to_string(corpus.join("own/tracepoints-7.2.script")).unwrap();
    assert_eq!(ours.lines().count(), theirs.lines().count());
    for (ours, theirs) in ours.lines().zip(theirs.lines()) {
        // Their kernel is not here to give names, and they forget the names of exited threads.
        let from = if theirs.trim_start().starts_with(':') { 16 } else { 0 };
        let is_name =
            |word: &&str| ["call_site=", "function="].iter().any(|field| word.starts_with(field));
        let words = |line: &'_ str| {
            line[from..].split(' ').filter(|word| !is_name(word)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(words(ours), words(theirs));
    }
}

#[test]
fn both_of_perfs_off_cpu_encodings_give_threads_and_maps() {
    let Some(corpus) = corpus() else { return };
    for name in ["offcpu-embedded-7.2", "offcpu-totals-6.12"] {
        let path = corpus.join("own").join(name);
        let file = |extension| format!("{}.{extension}", path.display());
        let printed = Scratch::new()
            .dwell("script -f -G -F comm,pid,tid,period,event,ip,dso -i")
            .arg(file("data"))
            .succeeds();
        let waits: Vec<_> = lines(&printed.stdout)
            .into_iter()
            .filter(|line| line.contains("offcpu-time"))
            .collect();
        let column =
            |line: &str, index: usize| line.split([' ', '/']).nth(index).unwrap().to_owned();
        // Two processes, and a thread that is neither's first.
        let ids: BTreeSet<_> =
            waits.iter().map(|line| (column(line, 1), column(line, 2))).collect();
        let pids: BTreeSet<_> = ids.iter().map(|(pid, _)| pid).collect();
        assert_eq!((pids.len(), ids.len()), (2, 3), "{waits:#?}");
        assert!(waits.iter().all(|line| line.starts_with("waits ")), "{waits:#?}");
        let total = |waits: &mut dyn Iterator<Item = &String>| {
            waits.map(|line| column(line, 3).parse::<u64>().unwrap()).sum()
        };
        let truth = Phases::parse(&std::fs::read_to_string(file("truth")).unwrap());
        assert_within(
            name,
            total(&mut waits.iter().filter(|line| line.contains("libc"))),
            truth.total_waiting(),
            3.0,
        );
    }
}
