//! System-wide targets and kernel settings, in a machine of the tests' own.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use dwell_testkit::*;

use crate::{GETPPID, count_under, samples_of, spin};

/// Gives `spin` other names, and defines `inside CGROUP COMMAND...`.
const PRELUDE: &str = r#"
for name in one two three; do [ -e $name ] || cp /usr/bin/spin $name; done
inside() { mkdir -p /sys/fs/cgroup/$1; sh -c 'echo $$ > /sys/fs/cgroup/$0/cgroup.procs; exec "$@"' "$@"; }
recording() { until [ -e $1 ]; do kill -0 $!; usleep 20000; done; }
ticks() { awk '{ print $14 + $15 }' /proc/$1/stat; }
# Learning its first rules takes the recorder both emulated CPUs, and it then runs in step with the timer.
calm() { for try in $(seq 30); do was=$(ticks $1); sleep 1; [ $(($(ticks $1) - was)) -gt 30 ] || break; done; echo "calm after $try s" >&2; }
stop() { kill -INT $1; wait $1; }
"#;

const STEPS: &[(&str, &str)] = &[
    // At a higher rate the emulated recorder never catches up. It runs between the samples that
    // wake it, so on the programs' CPU its time would count as theirs.
    ("all", "
        mkfifo gate; sh -c 'read x < gate; exec taskset 2 ./one 1500 21' & early=$!
        taskset 1 dwell record -a -e cpu-clock/freq=47/,$E --call-graph dwarf -o all.data & recorder=$!
        recording all.data; calm $recorder; echo > gate; taskset 2 ./two 1500 23; wait $early; sleep 1; stop $recorder"),
    ("cpu", "
        dwell record -N -C 1 -e $E -g -o cpu.data -- sh -c 'taskset 1 ./one 0 11; taskset 1 taskset 2 ./two 0 13'"),
    ("cgroup", "
        mkdir -p /sys/fs/cgroup/a/deep; echo +pids > /sys/fs/cgroup/cgroup.subtree_control
        dwell record -N -G a,a/deep -e $E --all-cgroups -o cgroup.data & recorder=$!
        recording cgroup.data
        inside a ./one 0 5; inside a/deep/new ./two 0 7; inside b ./three 0 9; stop $recorder"),
    ("user", "
        mkfifo -m 666 door
        su nobody -c 'touch /tmp/there; read x < door; ./one 0 17' & user=$!
        recording /tmp/there
        dwell record -N -u nobody -e $E -o user.data & recorder=$!
        recording user.data; ./two 0 19; echo > door; wait $user; stop $recorder"),
    ("late cpu", "
        online=/sys/devices/system/cpu/cpu1/online; echo 0 > $online
        dwell record -q -N -o late.data -- sh -c \"echo 1 > $online\""),
    ("paranoid 2", "
        echo 2 > /proc/sys/kernel/perf_event_paranoid; mkdir -m 777 open
        su nobody -c 'ulimit -l 0; dwell record -N -m 64M -F 200 --call-graph dwarf -o open/user.data spin 300'"),
    ("all at paranoid 2", "su nobody -c 'dwell record -N -a -o open/no.data true'"),
    ("nothing to lock", "
        echo 0 > /proc/sys/kernel/perf_event_mlock_kb
        su nobody -c 'ulimit -l 0; dwell record -N -o open/no.data true'"),
    ("paranoid 3", "
        echo 3 > /proc/sys/kernel/perf_event_paranoid
        su nobody -c 'dwell record -N -o open/no.data true'"),
];

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = Guest::new()?;
    guest.program(spin());
    for (name, script) in STEPS {
        guest.step(
            name,
            &format!("export DWELL_CACHE_DIR=/work/cache E={GETPPID}{PRELUDE}{script}"),
        );
    }
    Some(guest.boot())
});

/// How many samples each of the renamed programs has.
fn calls(samples: &[ScriptSample]) -> Vec<(&str, usize)> {
    let mut counts = BTreeMap::new();
    for sample in
        samples.iter().filter(|sample| ["one", "two", "three"].contains(&sample.comm.as_str()))
    {
        *counts.entry(sample.comm.as_str()).or_default() += 1;
    }
    counts.into_iter().collect()
}

#[test]
fn timed_every_cpu_is_recorded_with_names_that_travel_in_the_cache() {
    let Some(boot) = &*BOOT else { return };
    let run = boot.succeeded("all");
    let mut script = boot.work.dwell("script -f --no-inline -i all.data");
    let samples =
        parse_script(&script.env("DWELL_CACHE_DIR", boot.work.join("cache")).succeeds().stdout);
    // An emulated CPU misses timer ticks whenever the host is busy, but never makes any up.
    let ran: u64 = Phases::parse(&run.stdout).running.iter().map(|(_, time)| time).sum();
    let sampled = period_under(&samples, "cpu-clock", "spin");
    assert!((ran / 5..ran * 5 / 4).contains(&sampled), "{sampled} of {ran}: {run}");
    let mut hits = samples.clone();
    hits.retain(|sample| sample.is(GETPPID) && sample.is_under("main"));
    assert_eq!(calls(&hits), [("one", 21), ("two", 23)]);
    assert!(samples.iter().all(|sample| !sample.is_under("spin") || sample.is_under("main")));
    assert!([0, 1].iter().all(|&cpu| samples.iter().any(|sample| sample.cpu == Some(cpu))));
    let is_idle = |sample: &ScriptSample| sample.comm == "swapper" && sample.is_under("do_idle");
    let mut by_name = BTreeMap::<_, u32>::new();
    samples.iter().for_each(|sample| *by_name.entry(&sample.comm).or_default() += 1);
    let unnamed = samples.iter().find(|sample| sample.tid == 0);
    assert!(samples.iter().any(is_idle), "{by_name:?}, and of the idle task {unnamed:?}");
}

#[test]
fn one_cpu_is_recorded_alone() {
    let Some(boot) = &*BOOT else { return };
    boot.succeeded("cpu");
    let samples = samples_of(&boot.work, "cpu.data");
    assert_eq!(calls(&samples), [("two", 13)]);
    assert!(samples.iter().all(|sample| sample.cpu == Some(1)));
}

#[test]
fn a_cgroup_is_recorded_once_with_its_descendants() {
    let Some(boot) = &*BOOT else { return };
    boot.succeeded("cgroup");
    assert_eq!(calls(&samples_of(&boot.work, "cgroup.data")), [("one", 5), ("two", 7)]);
    let shown = boot.work.dwell("script -f -i cgroup.data -F comm,cgroup").succeeds().stdout;
    let count =
        |row: [&str; 2]| shown.lines().filter(|line| line.split_whitespace().eq(row)).count();
    assert_eq!([count(["one", "/a"]), count(["two", "/a/deep/new"])], [5, 7], "{shown}");
}

#[test]
fn a_user_is_recorded_alone() {
    let Some(boot) = &*BOOT else { return };
    boot.succeeded("user");
    assert_eq!(calls(&samples_of(&boot.work, "user.data")), [("one", 17)]);
}

#[test]
fn at_paranoid_2_user_space_is_recorded_in_rings_that_fit() {
    let Some(boot) = &*BOOT else { return };
    let run = boot.succeeded("paranoid 2");
    assert!(
        run.stderr.contains("user space only") && run.stderr.contains("kernel.perf_event_mlock_kb"),
        "{run}"
    );
    let samples = samples_of(&boot.work, "open/user.data");
    assert!(samples.len() > 20 && samples.iter().all(|sample| sample.event == "cpu-clock:u"));
    assert_eq!(count_under(&samples, "[truncated]") + count_under(&samples, "do_syscall_64"), 0);
}

#[test]
fn what_cannot_work_names_the_setting() {
    let Some(boot) = &*BOOT else { return };
    boot.outcome("all at paranoid 2").assert_failure("perf_event_paranoid at 0 or lower");
    boot.outcome("nothing to lock").assert_failure("kernel.perf_event_mlock_kb");
    boot.outcome("paranoid 3").assert_failure("perf_event_paranoid at 2 or lower");
}

#[test]
fn a_cpu_that_comes_online_is_said_to_be_left_out() {
    let Some(boot) = &*BOOT else { return };
    let read = boot.work.dwell("script -f -i late.data").succeeds().stderr;
    for said in [&boot.succeeded("late cpu").stderr, &read] {
        assert!(said.contains("nothing sampled on CPU 1, which came online later"), "{said}");
    }
}
