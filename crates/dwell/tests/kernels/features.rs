//! Each feature that rests on the kernel's verifier, its structures or its helpers.

use std::sync::LazyLock;

use dwell_testkit::*;

use crate::arch;

const PYTHON: &str = "
import time
def fetch_rates(): time.sleep(0.3)
def parse_rows():
    end = time.thread_time() + 0.5
    while time.thread_time() < end: sum(range(1000))
def main(): parse_rows(); fetch_rates()
main()";

/// `r11` is Arm's cycle count. The emulated PMU has seven counters.
const NINE_EVENTS: &str = "r11,r11,r11,r11,r11,r11,r11,r11,r11";

const STEPS: &[(&str, &str)] = &[
    ("doctor", "dwell doctor"),
    ("waits", "dwell record --off-cpu -e cpu-clock -F 199 -o waits.data -- waits"),
    ("wakers", "dwell record --wakers -e cpu-clock -F 99 -o wakers.data -- waits"),
    ("python", "dwell record --off-cpu -e cpu-clock -F 99 -o python.data -- python3 -SI job.py"),
    ("read-waits", "dwell script -i waits.data"),
    ("read-wakers", "dwell report -i wakers.data --critical-path --stdio -g none"),
    ("read-python", "dwell script -i python.data"),
    (
        "program",
        "head -c 64 /dev/zero > packet
         bpftool prog load busy.o /sys/fs/bpf/busy
         echo 'bpftool prog run pinned /sys/fs/bpf/busy data_in packet repeat 5000' > run
         dwell stat -x, -e '{cpu-clock,page-faults}' -b busy_prog -- sh run",
    ),
    (
        "shared",
        "dd if=/dev/zero of=/dev/null bs=1 count=20000 2> /dev/null &
         dwell stat -x, --bpf-counters -e syscalls:sys_enter_write,task-clock -- \
             dd if=/dev/zero of=/dev/null bs=1 count=1234 status=none",
    ),
];

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = Guest::of(arch())?;
    let source = std::fs::read_to_string(repository().join("workloads/busy_prog.bpf.c")).unwrap();
    guest.copy(compile("busy_prog.bpf.c", &source, &[]), "busy.o");
    guest.program(arch().workload("waits", &[])).program("bpftool");
    // The clock follows the instructions. By the host's clock, a busy host would swallow samples.
    // With that clock, QEMU 7.2 can hang while the kernel starts a second CPU.
    guest.emulate("-icount shift=0 -smp 1");
    add_python(&mut guest);
    for (name, script) in STEPS {
        guest.step(name, script);
    }
    if arch() == Arch::Aarch64 {
        // The crowd comes last, since the kernel frees a BPF array's counters only a moment later.
        let script = format!(
            "dwell stat -x, -o shared.csv --bpf-counters -e cycles -- sh run
             dwell stat -x, -o crowded.csv -e {NINE_EVENTS} -b busy_prog -- sh run"
        );
        guest.step("hardware", &script);
    }
    Some(guest.boot())
});

/// The distribution's, with the few modules without which it does not start.
fn add_python(guest: &mut Guest) {
    let python = arch().root().join("usr/bin/python3").canonicalize().expect("python3");
    let name = python.file_name().expect("a name").to_string_lossy();
    for module in ["os", "encodings/__init__", "encodings/aliases", "encodings/utf_8"] {
        let path = format!("usr/lib/{name}/{module}.py");
        guest.copy(arch().root().join(&path), format!("/{path}"));
    }
    guest.program(python.with_file_name("python3")).write("job.py", PYTHON);
}

#[track_caller]
fn samples(boot: &Boot, step: &str) -> Vec<ScriptSample> {
    boot.succeeded(step);
    parse_script(&boot.succeeded(&format!("read-{step}")).stdout)
}

/// The slowest rate here gives only 50 samples.
#[track_caller]
fn assert_about(what: &str, measured: u64, expected: u64) {
    assert_within(what, measured, expected, 20.0);
}

/// The first field of each of `stat -x,`'s lines for an event.
fn values<'a>(csv: &'a str, event: &str) -> Vec<&'a str> {
    let lines = csv.lines().filter(|line| line.split(',').nth(2) == Some(event));
    lines.filter_map(|line| line.split(',').next()).collect()
}

#[track_caller]
fn count(csv: &str, event: &str) -> f64 {
    values(csv, event).first().and_then(|value| value.parse().ok()).expect(csv)
}

#[test]
#[ignore = "needs the static binary"]
fn doctor_misses_only_what_the_guest_lacks() {
    let Some(boot) = &*BOOT else { return };
    let text = &boot.succeeded("doctor").stdout;
    for missing in text.lines().filter_map(|line| line.strip_prefix("no   ")) {
        let is_explained = match missing {
            "Hardware counters" => arch() == Arch::X86_64,
            _ => missing.starts_with("More events") && text.contains("bpf_perf_event_read_value"),
        };
        assert!(is_explained, "{text}");
    }
    let kernel = text.lines().next().expect("a line");
    let helper = if text.contains("no   More events") { "without" } else { "with" };
    println!("{kernel}, {helper} bpf_perf_event_read_value");
}

#[test]
#[ignore = "needs the static binary"]
fn samples_have_whole_stacks() {
    let Some(boot) = &*BOOT else { return };
    let mut samples = samples(boot, "waits");
    samples.retain(|sample| sample.is_under("main") && sample.is_under("_start"));
    let truth = Phases::parse(&boot.succeeded("waits").stdout).of("burn_cpu");
    assert_about("burn_cpu", period_under(&samples, "cpu-clock", "burn_cpu"), truth);
}

#[test]
#[ignore = "needs the static binary"]
fn all_seven_waits_are_named() {
    let Some(boot) = &*BOOT else { return };
    let samples = samples(boot, "waits");
    let waits = Phases::parse(&boot.succeeded("waits").stdout).waiting;
    assert_eq!(waits.len(), 7);
    for (name, truth) in waits {
        let measured = period_under(&samples, "offcpu-time", &name);
        println!("{name}: {} ms, by its own clock {} ms", measured / 1_000_000, truth / 1_000_000);
        assert_about(&name, measured, truth);
    }
    let mut deep = samples.iter().filter(|sample| sample.is("offcpu-time"));
    let deep = deep.find(|sample| sample.is_under("deep_sleep")).expect("deep_sleep").symbols();
    assert_eq!(deep.iter().filter(|&&name| name == "descend").count(), 101, "{deep:?}");
}

#[test]
#[ignore = "needs the static binary"]
fn the_critical_path_follows_a_wait_into_the_child_that_ended_it() {
    let Some(boot) = &*BOOT else { return };
    boot.succeeded("wakers");
    let path = &boot.succeeded("read-wakers").stdout;
    assert!(path.contains("child_sleep") && path.contains("long_sleep"), "{path}");
}

#[test]
#[ignore = "needs the static binary"]
fn python_functions_are_on_the_stacks() {
    let Some(boot) = &*BOOT else { return };
    let samples = samples(boot, "python");
    assert_about("fetch_rates", period_under(&samples, "offcpu-time", "fetch_rates"), 300_000_000);
    assert_about("parse_rows", period_under(&samples, "cpu-clock", "parse_rows"), 500_000_000);
}

#[test]
#[ignore = "needs the static binary"]
fn events_are_counted_inside_a_bpf_program() {
    let Some(boot) = &*BOOT else { return };
    let csv = &boot.succeeded("program").stderr;
    assert_eq!((count(csv, "bpf-runs"), count(csv, "page-faults")), (5000.0, 0.0), "{csv}");
    let share = count(csv, "cpu-clock") * 1e6 / count(csv, "bpf-run-time");
    assert!((0.3..=1.05).contains(&share), "{csv}");
}

#[test]
#[ignore = "needs the static binary"]
fn shared_counters_credit_the_command_alone() {
    let Some(boot) = &*BOOT else { return };
    let csv = &boot.succeeded("shared").stderr;
    assert_eq!(count(csv, "syscalls:sys_enter_write"), 1234.0, "{csv}");
    assert!(count(csv, "task-clock") > 0.0, "{csv}");
}

#[test]
#[ignore = "needs the static binary"]
fn an_event_without_a_hardware_counter_is_scaled_or_said_to_be_uncounted() {
    let Some(boot) = BOOT.as_ref().filter(|_| arch() == Arch::Aarch64) else { return };
    let warning = &boot.succeeded("hardware").stderr;
    assert!(count(&boot.work.read_text("shared.csv"), "cycles") > 0.0);
    let csv = boot.work.read_text("crowded.csv");
    let mut values = values(&csv, "r11");
    assert_eq!(values.len(), 9, "{csv}");
    values.retain(|&value| value != "<not counted>");
    assert!(values.len() >= 6, "{csv}");
    assert_eq!(warning.contains("cannot take turns"), values.len() < 9, "{warning}{csv}");
    // The emulated core runs at 1 GHz.
    let whole = count(&csv, "bpf-run-time");
    for value in values {
        assert!((0.2..=1.5).contains(&(value.parse::<f64>().expect(&csv) / whole)), "{csv}");
    }
}
