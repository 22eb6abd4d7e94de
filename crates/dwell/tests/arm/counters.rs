//! Hardware events on the emulator's PMU, beside stock perf.

use std::sync::LazyLock;

use super::*;

/// What `./counted` is told to run.
const INSTRUCTIONS: u64 = 200_000_000;
/// The emulated CPU takes 4 ns for an instruction, and its clock has 1 GHz.
const CYCLES: u64 = 4 * INSTRUCTIONS;

/// `both ARGUMENTS` has each tool count `./counted`, into `$N.TOOL`.
const BOTH: &str = r#"
both() { for tool in dwell perf; do $tool stat -x, -o $N.$tool "$@" -- ./counted 200000000; done; }
# The PMU has six counters, and one more for cycles.
twelve() { for turn in 1 2 3 4 5 6 7 8 9 10 11 12; do echo "-e $1"; done; }
"#;

const STEPS: &[(&str, &str)] = &[
    ("default", "both"),
    ("group", "both -e '{cycles:u,instructions:u}'"),
    ("generic", "both $(twelve instructions:u)"),
    ("named", "both $(twelve inst_retired:u)"),
    ("too-many", "dwell stat -e {$(twelve instructions | cut -c4- | paste -sd,)} -- true"),
    (
        "shared",
        "dwell stat -x, -o $N.dwell --bpf-counters -e instructions,cycles -- ./counted 200000000",
    ),
    (
        "shared-turns",
        "dwell stat -x, -o $N.dwell --bpf-counters $(twelve instructions) -- ./counted 200000000",
    ),
    (
        "program",
        "head -c 64 /dev/zero > packet
         bpftool prog load busy.o /sys/fs/bpf/busy
         dwell stat -x, -o $N.dwell -e instructions,cycles -b busy_prog -- \
             bpftool prog run pinned /sys/fs/bpf/busy data_in packet repeat 1000",
    ),
    ("sampled", "record -e '{cycles,instructions}:Su' -c 1000000 -- ./counted 200000000"),
    ("clock", "record -k realtime -- true"),
    ("software-clock", "record -k realtime -e cpu-clock -- true"),
];

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = guest("-smp 1", &[])?;
    for (name, script) in STEPS {
        add_step(&mut guest, name, &format!("{BOTH}{script}"));
    }
    let source = std::fs::read_to_string(repository().join("workloads/busy_prog.bpf.c")).unwrap();
    guest.copy(compile("busy_prog.bpf.c", &source, &[]), "busy.o");
    Some(guest.copy(counted(), "counted").program("perf").program("bpftool").boot())
});

fn counted() -> std::path::PathBuf {
    Arch::Aarch64.compile("counted.c", include_str!("programs/counted.c"), &["-static"])
}

/// Each count of `event` by a tool, with the percentage of the time in which it ran.
#[track_caller]
fn counts(boot: &Boot, step: &str, tool: &str, event: &str) -> Vec<(u64, f64)> {
    boot.succeeded(step);
    let text = boot.work.read_text(format!("{step}.{tool}"));
    let rows = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let rows = rows.filter(|row| row.get(2).is_some_and(|name| name.starts_with(event)));
    let counts: Vec<_> =
        rows.map(|it| (it[0].parse().expect(&text), it[4].parse().unwrap())).collect();
    assert!(!counts.is_empty(), "no {event} in {text}");
    counts
}

#[test]
#[ignore = "make arm"]
fn the_default_events_and_a_group_count_what_ran() {
    let Some(boot) = &*BOOT else { return };
    for tool in ["dwell", "perf"] {
        // The defaults include the kernel's work.
        for (step, percent) in [("default", 5.0), ("group", 0.5)] {
            for (event, expected) in [("instructions", INSTRUCTIONS), ("cycles", CYCLES)] {
                let what = format!("{tool} {step} {event}");
                assert_within(&what, counts(boot, step, tool, event)[0].0, expected, percent);
            }
        }
    }
    assert_says(&boot.work.read_text("default.dwell"), &["0.25,insn per cycle"]);
    assert_says(&boot.outcome("too-many").stderr, &["<not supported>"]);
}

#[test]
#[ignore = "make arm"]
fn multiplexed_counts_are_scaled_however_the_event_is_named() {
    let Some(boot) = &*BOOT else { return };
    for tool in ["dwell", "perf"] {
        for (step, event) in [("generic", "instructions"), ("named", "inst_retired")] {
            let counts = counts(boot, step, tool, event);
            assert_eq!(counts.len(), 12);
            for (count, running) in counts {
                assert_within(&format!("{tool} {event}"), count, INSTRUCTIONS, 5.0);
                assert!((45.0..55.0).contains(&running), "{tool} {event} ran {running}%");
            }
        }
    }
}

#[test]
#[ignore = "make arm"]
fn shared_counters_count_hardware_events() {
    let Some(boot) = &*BOOT else { return };
    for event in ["instructions", "cycles"] {
        let count = |step, tool| counts(boot, step, tool, event)[0].0;
        assert_within(event, count("shared", "dwell"), count("default", "perf"), 2.0);
    }
    for (count, _) in counts(boot, "shared-turns", "dwell", "instructions") {
        assert_within("twelve at once", count, INSTRUCTIONS, 5.0);
    }
}

#[test]
#[ignore = "make arm"]
fn a_bpf_program_has_its_instructions_counted() {
    let Some(boot) = &*BOOT else { return };
    let count = |event| counts(boot, "program", "dwell", event)[0].0;
    let stdout = &boot.succeeded("program").stdout;
    let mean = stdout.split_once("(average): ").and_then(|(_, rest)| rest.split_once("ns"));
    let nanoseconds = 1000 * mean.expect(stdout).0.parse::<u64>().unwrap();
    assert_eq!(count("bpf-runs"), 1000);
    // bpftool's time includes that of the probes.
    assert_within("cycles", count("cycles"), nanoseconds, 10.0);
    assert_within("instructions", count("instructions"), nanoseconds / 4, 10.0);
}

#[test]
#[ignore = "make arm"]
fn a_leaders_samples_carry_the_counts_of_its_group() {
    let Some(boot) = &*BOOT else { return };
    let samples = samples(boot, "sampled");
    assert_within("cycles", period_under(&samples, "cycles", "main"), CYCLES, 1.0);
    assert_within(
        "instructions",
        period_under(&samples, "instructions", "main"),
        INSTRUCTIONS,
        1.0,
    );
}

#[test]
#[ignore = "make arm"]
fn a_clock_that_cycles_cannot_use_is_named() {
    let Some(boot) = &*BOOT else { return };
    boot.outcome("clock")
        .assert_failure("cannot open cycles: it cannot be stamped with the realtime clock");
    boot.succeeded("software-clock");
}

/// The emulator has one kind of core, so sysfs is made to show its PMU twice, for a CPU each. The
/// kernel's answers to the events are its own.
#[test]
#[ignore = "make arm"]
fn big_and_little_cores_are_sampled_and_counted() {
    let split = "devices=/sys/bus/event_source/devices; pmu=$(echo $devices/armv8*)
        for cpu in 0 1; do
            mkdir -p /tmp/pmus/armv8_kind$cpu
            cp -r $pmu/type $pmu/events $pmu/format /tmp/pmus/armv8_kind$cpu
            echo $cpu > /tmp/pmus/armv8_kind$cpu/cpus
        done
        mount --bind /tmp/pmus $devices";
    let steps = [
        ("split", split),
        ("sampled", "record -- sh -c 'for mask in 1 2; do taskset $mask ./counted 20000000; done'"),
        ("counted", "dwell stat -x, -o $N.dwell -a -e cycles -- sleep 0.1"),
        // Type 5 is the PMU of breakpoints, which refuses the event.
        (
            "absent",
            "rm -r /tmp/pmus/*/events; sed -i s/.*/5/ /tmp/pmus/*/type; record -- ./counted 20000000",
        ),
    ];
    let Some(mut guest) = guest("", &steps) else { return };
    let boot = guest.copy(counted(), "counted").boot();
    boot.succeeded("split");
    for event in ["armv8_kind0/cycles/", "armv8_kind1/cycles/"] {
        assert!(period_under(&samples(&boot, "sampled"), event, "main") > 0, "{event}");
        assert!(counts(&boot, "counted", "dwell", event)[0].0 > 0, "{event}");
    }
    assert_says(&boot.succeeded("absent").stderr, &["the event is cpu-clock"]);
    assert!(samples(&boot, "absent").iter().all(|sample| sample.is("cpu-clock")));
}
