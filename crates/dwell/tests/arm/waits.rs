//! Waits, their stacks and their causes.

use std::sync::LazyLock;

use super::*;

const STEPS: &[(&str, &str)] = &[
    ("waits", "record --off-cpu -F 499 -- ./waits"),
    ("hard", "record --off-cpu -F 99 -- ./stacks"),
    ("causes", "dwell why -o $N.data -- ./causes"),
    ("stuck", "./stuck > log & await stuck log; dwell why -o $N.data -p $! -- sleep 0.3; kill $!"),
];

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let (mut guest, arch) = (guest("-smp 1", STEPS)?, Arch::Aarch64);
    // As distributions build for this processor.
    for name in ["waits", "causes", "stuck"] {
        guest.copy(arch.workload(name, &["-fno-omit-frame-pointer"]), name);
    }
    let stacks =
        [include_str!("../offcpu/programs/timing.h"), include_str!("../offcpu/programs/stacks.c")];
    guest.copy(arch.compile("stacks.c", &stacks.concat(), &[]), "stacks");
    let plugin = include_str!("../offcpu/programs/plugin.c");
    for (file, name, size) in
        [("first", "-DNAME=plugin_a", "-DSIZE=200"), ("second", "-DNAME=plugin_b", "-DSIZE=600")]
    {
        guest.copy(arch.compile("plugin.c", plugin, &["-shared", "-fPIC", name, size]), file);
    }
    // It brings the C library.
    Some(guest.program("bpftool").boot())
});

fn waited_under(samples: &[ScriptSample], function: &str) -> u64 {
    // A phase prints, and `hold_lock` joins its thread, after it has read the clock.
    let is_join = |it: &ScriptSample| it.is_under("hold_lock") && it.is_under("__arm64_sys_futex");
    let is_timed = |it: &&ScriptSample| !user_stack(it).contains("printf") && !is_join(it);
    let timed: Vec<_> = samples.iter().filter(is_timed).cloned().collect();
    ["offcpu-time", "preempted-time"].map(|it| period_under(&timed, it, function)).iter().sum()
}

#[test]
#[ignore = "make arm"]
fn the_seven_waits_are_named_with_their_times() {
    let Some(boot) = &*BOOT else { return };
    let (samples, phases) = (samples(boot, "waits"), Phases::parse(&boot.outcome("waits").stdout));
    assert_eq!(phases.waiting.len(), 7);
    for (function, time) in &phases.waiting {
        assert_within(function, waited_under(&samples, function), *time, 5.0);
    }
    let burnt = period_under(&samples, "cpu-clock", "burn_cpu");
    assert_within("burn_cpu", burnt, phases.of("burn_cpu"), 5.0);
    assert_chain(&samples, &format!("deep_sleep{} main", " descend".repeat(101)));
    let sleep = samples.iter().find(|it| it.is("offcpu-time") && it.is_under("long_sleep"));
    assert_says(&sleep.unwrap().symbols().join(" "), &["__arm64_sys_clock_nanosleep", "_start"]);
}

#[test]
#[ignore = "make arm"]
fn hard_stacks_are_whole() {
    let Some(boot) = &*BOOT else { return };
    let mut naps = samples(boot, "hard");
    naps.retain(|it| it.is("offcpu-time") && it.is_under("usleep") && it.is_under("nap"));
    for (function, callees) in [
        ("deep", &*format!("naps{}", " dig".repeat(150))),
        ("sparse", "naps"),
        ("with_alloca", "grow"),
        ("in_handler", "naps handler __kernel_rt_sigreturn"),
        ("on_alternate_stack", "naps handler __kernel_rt_sigreturn"),
        ("visit_a", "naps plugin_a visit"),
        ("visit_b", "naps plugin_b visit"),
        ("protected_a", "naps plugin_a call_protected"),
        ("protected_b", "naps plugin_b call_protected"),
        ("jit", "naps generated"),
        ("after_exec", "naps"),
    ] {
        let stacks: Vec<_> =
            naps.iter().filter(|it| it.is_under(function)).map(user_stack).collect();
        let is_whole =
            |it: &String| it.contains(&format!("nap {callees} ")) && it.ends_with(" _start");
        assert!(!stacks.is_empty() && stacks.iter().all(is_whole), "{function}: {stacks:#?}");
        let printed = Phases::parse(&boot.outcome("hard").stdout).of(function);
        let slept = period_under(&naps, "offcpu-time", function);
        assert!(2 * slept > printed, "{function}: {slept} of {printed} ns");
    }
    let cut = naps.iter().filter(|it| it.is_under("[truncated]") && !it.is_under("burrow"));
    assert_eq!(cut.map(user_stack).collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "make arm"]
fn each_wait_leads_to_its_cause() {
    let Some(boot) = &*BOOT else { return };
    let answer = &boot.succeeded("causes").stdout;
    assert_says(answer, &["Critical path", "slow_job, holding up join_jobs"]);
    let path = read(boot, "causes", "data convert --critical-path --to-folded -").stdout;
    for (waiter, cause) in [
        ("update_ledger", "rebuild_index"),
        ("update_ledger", "await_replica"),
        ("ask_proxy", "backend_lookup"),
        ("fetch_page", "render_page"),
        ("join_jobs", "slow_job"),
        ("reap_child", "child_work"),
        ("back_off", "[timer]"),
    ] {
        let leads = |line: &str| line.split_once(waiter).is_some_and(|it| it.1.contains(cause));
        assert!(path.lines().any(leads), "{waiter} to {cause}:\n{path}");
    }
    assert!(!path.contains("bystander"), "{path}");
}

#[test]
#[ignore = "make arm"]
fn a_deadlock_is_found_by_attaching() {
    let Some(boot) = &*BOOT else { return };
    let parts = ["Deadlock: 2 threads", "post_payment", "rotate_journal", "mutex journal, held by"];
    assert_says(&boot.succeeded("stuck").stdout, &parts);
}
