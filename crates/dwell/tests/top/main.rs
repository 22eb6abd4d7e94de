//! `dwell top`, on programs whose behaviour is known.

mod browser;

use dwell_testkit::{Run, Running, Scratch, Signal, compile, has_root, workload};

/// One thread spins and one naps for ever. Three rest. At SIGUSR1 main hangs on the spinner's lock,
/// until SIGUSR2 has that released.
const STEADY: &str = include_str!("steady.c");

fn steady(scratch: &Scratch) -> Running {
    let program = scratch.command(compile("steady.c", STEADY, &[])).start();
    program.wait_for("ready");
    program
}

/// Each table's lines, with single spaces.
fn tables(printed: &str) -> Vec<Vec<String>> {
    let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    printed.split_terminator("\n\n").map(|table| table.lines().map(line).collect()).collect()
}

/// The running, blocked and preempted seconds on the line that ends in `name`.
#[track_caller]
fn times(table: &[String], name: &str) -> [f64; 3] {
    let line = table.iter().find(|line| line.ends_with(&format!(" {name}")));
    let mut words = line.unwrap_or_else(|| panic!("no {name} in {table:#?}")).split(' ');
    [(); 3].map(|()| words.next().unwrap().parse().map_or(0.0, |it| seconds(it, words.next())))
}

fn seconds(number: f64, unit: Option<&str>) -> f64 {
    let power = ["s", "ms", "us", "ns"].iter().position(|it| Some(*it) == unit).expect("a unit");
    number / 1000f64.powi(power as i32)
}

/// As the heading gives it.
fn length(table: &[String]) -> f64 {
    let mut words = table[0].split(' ').skip_while(|word| *word != "last").skip(1);
    seconds(words.next().unwrap().parse().unwrap(), words.next())
}

#[test]
fn timed_each_period_adds_up_by_thread_and_function() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let program = steady(&scratch);
    let flags = format!("top -d 0.5 --iterations 3 -p {}", program.pid());
    let tables = tables(&scratch.dwell(&flags).succeeds().stdout);
    assert_eq!(tables.len(), 3);
    for table in &tables[1..] {
        let is_whole = |times: [f64; 3], threads: f64, within: f64| {
            (times.iter().sum::<f64>() / length(table) / threads - 1.0).abs() < within
        };
        assert!(
            table[0].contains(" of 6 threads: ") && table[2].ends_with(" spinner"),
            "{table:#?}"
        );
        assert!(is_whole(times(table, "spin"), 1.0, 0.1), "{table:#?}");
        assert!(is_whole(times(table, "napper"), 1.0, 0.05), "{table:#?}");
        assert!(times(table, "nap")[1] > 0.9 * length(table), "{table:#?}");
        assert!(is_whole(times(table, "rest"), 3.0, 0.01), "{table:#?}");
        assert_eq!(times(table, "rest"), times(table, "spare and 2 more"));
    }
    assert_eq!(scratch.files(), [""; 0]);
}

#[test]
fn a_hung_thread_shows_while_it_hangs_and_a_signal_saves_the_window() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let program = steady(&scratch);
    let top = scratch.dwell(&format!("top -d 0.3 --wakers -o kept -p {}", program.pid())).start();
    top.wait_for("nap <- [timer]");
    assert!(!top.printed().contains("a lock"), "{}", top.printed());
    program.signal(Signal::USR1);
    top.wait_for("settle <- mutex ledger, held by spinner");
    let hung = || top.printed().matches("steady [waits for a lock]").count();
    dwell_testkit::wait_until("three tables with the hang", || hung() >= 3);
    program.signal(Signal::USR2);
    program.wait_for("settled");
    top.signal(Signal::USR2);
    top.wait_for("saved the last ");
    let seen = top.printed().matches(", last ").count();
    dwell_testkit::wait_until("two more tables", || {
        top.printed().matches(", last ").count() > seen + 1
    });
    top.signal(Signal::INT);
    let tables = tables(&top.finish().assert_success().stdout);
    let first = |table: &Vec<String>| table.get(2).is_some_and(|it| it.ends_with("for a lock]"));
    assert!(tables.iter().filter(|table| first(table)).count() >= 3, "{tables:#?}");
    assert!(!tables.last().unwrap().concat().contains("a lock"), "{tables:#?}");

    let [saved] = &scratch.files()[..] else { panic!("{:?}", scratch.files()) };
    let waits = scratch.dwell(&format!("waits --longest 1 -S settle -i {saved}")).succeeds().stdout;
    assert!(saved.starts_with("kept.2") && waits.contains("in     spin"), "{saved}: {waits}");
}

#[test]
fn a_deadlock_from_before_is_named() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let program = scratch.command(workload("stuck")).start();
    program.wait_for("stuck");
    let flags = format!("top -d 0.2 --iterations 2 --wakers -p {}", program.pid());
    let tables = tables(&scratch.dwell(&flags).succeeds().stdout);
    for cause in
        ["post_payment <- deadlock: mutex journal", "rotate_journal <- deadlock: mutex acc"]
    {
        assert!(tables.iter().all(|table| table.concat().contains(cause)), "{tables:#?}");
    }
}

#[test]
fn it_ends_with_its_command_and_its_command_with_it() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let short = scratch.dwell("top -d 60 -- sh -c").arg("sleep 0.1; exit 7").outcome();
    assert!(short.code == 7 && short.stdout.contains(" sleep\n"), "{short}");
    scratch.dwell("top -d 0.1 --iterations 1 -- sleep 1000").succeeds();
    scratch.sh("dwell top -d 0.1 -- sleep 1000 | head -1").succeeds();
    scratch.dwell("top -- no-such").fails_with("command not found");
}

#[test]
fn without_bpf_it_shows_running_time_and_says_why() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.install(compile("steady.c", STEADY, &[]));
    let top = scratch.dwell_as_nobody("top --wakers -d 0.3 --iterations 2 -- ./steady").succeeds();
    assert_eq!(top.stderr.matches("running time alone is shown: ").count(), 1, "{top}");
    assert!(top.stderr.contains("CAP_BPF") && top.stdout.contains("   spin\n"), "{top}");
    assert!(!top.stdout.to_lowercase().contains("blocked"), "{top}");
}

#[test]
fn bad_flags_are_refused() {
    let scratch = Scratch::new();
    for period in ["0", "nan", "1e9", "2s"] {
        scratch.dwell(&format!("top -d {period} -- true")).fails_with("from 0.1 to 3600");
    }
    scratch.dwell("top --tui -- true").fails_with("needs a terminal");
    scratch.dwell("top -K -- true").fails_with("a flag of `perf top`");
    scratch.dwell("top -p 4194303").fails_with("4194303");
}
