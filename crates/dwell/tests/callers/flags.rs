//! The flags that are there for perf's callers, one by one.

use dwell_testkit::*;

use crate::{Site, assert_heavy_stack, has_kernel_chain};

const IN_KERNEL: &str = "dd if=/dev/zero of=/dev/null bs=1M count=1000";

#[test]
fn tuning_perf_changes_nothing() {
    let site = Site::new();
    let tuning = "--aio=4 --affinity cpu --mmap-flush 64K --no-buffering --threads=numa -r 1 -vv \
        --num-thread-synthesize 2 --proc-map-timeout 900 --no-bpf-event --tail-synthesize -T -P \
        --buildid-all --buildid-mmap --sample-identifier --timestamp-boundary --threads --aio";
    let [plain, tuned] = ["", tuning].map(|flags| {
        let record = site.perf(&format!("record -e cpu-clock:u {flags} echo -r")).succeeds();
        assert_eq!(record.stdout, "-r\n");
        site.perf("evlist -v").succeeds().stdout
    });
    assert_eq!(plain, tuned);
    for forgetful in ["-r", "--affinity", "--mmap-flush"] {
        site.perf(&format!("record -e cpu-clock:u {forgetful} true true"))
            .fails_with("invalid value");
    }
}

#[test]
fn flags_that_would_change_the_result_are_refused() {
    let site = Site::new();
    for words in [
        "record --no-timestamp true",
        "record --per-thread true",
        "record --synth=no true",
        "script --no-demangle",
        "inject --sched-stat",
        "inject -b",
    ] {
        site.perf(words).fails_with("that dwell does not have");
    }
    for words in [
        "record --user-callchains --kernel-callchains true",
        "record --user-callchains --off-cpu true",
        "record --kernel-callchains --wakers true",
        "record --kernel-callchains --keep-stacks true",
        "script --reltime --deltatime",
        "stat --log-fd 1 -o counts true",
    ] {
        site.perf(words).fails_with("cannot be used with");
    }
    assert_eq!(site.files(), ["bin", "shares"]);
}

#[test]
fn a_clock_goes_by_its_number() {
    let site = Site::new();
    for number in [0, 1, 4, 7, 11] {
        site.perf(&format!("record -e cpu-clock:u -k {number} true")).succeeds();
        let header = site.perf("script --header-only").succeeds().stdout;
        assert!(header.contains(&format!("# clockid : {number}\n")), "{header}");
    }
    site.perf("record -k 2 true").fails_with("expected monotonic");
}

#[test]
fn values_may_share_a_word_with_their_flags() {
    let site = Site::new();
    let words = ["record", "-e cpu-clock:u", "-F 99", "-k 1", "-z3", "-o F", "echo", "-F 9"];
    assert_eq!(site.perf("").args(words).succeeds().stdout, "-F 9\n");
    assert_eq!(site.perf("evlist -F -i F").succeeds().stdout, "cpu-clock:u: sample_freq=99\n");
    site.perf("stat").args(["-D 1", "-e faults:u", "true"]).succeeds();
}

#[test]
fn a_call_chain_can_be_of_one_side() {
    if !has_root() {
        return;
    }
    let site = Site::new();
    let stacks = |flags: &str| {
        let record = format!("record -e cpu-clock {flags} sh -c");
        site.perf(&record).arg(format!("./shares 5; {IN_KERNEL}")).succeeds();
        site.samples("perf.data")
    };
    for mode in ["-g", "--call-graph dwarf", "--call-graph dwarf,8192", "--keep-stacks"] {
        let samples = stacks(&format!("{mode} --user-callchains"));
        assert_heavy_stack(&samples);
        assert!(!samples.iter().any(has_kernel_chain), "{mode}");
        // The samples in the kernel are all still there.
        let own = site.perf("script -G -c dd").succeeds().stdout;
        assert!(own.matches("kernel.kallsyms").count() > 10, "{mode}: {own}");
    }
    for mode in ["-g", "--call-graph dwarf"] {
        let samples = stacks(&format!("{mode} --kernel-callchains"));
        assert!(samples.iter().any(|sample| sample.is_under("vfs_read")), "{mode}");
        assert!(samples.iter().any(|sample| sample.comm == "shares"), "{mode}");
        assert!(!samples.iter().any(|sample| sample.is_under("main")), "{mode}");
    }
}

#[test]
fn counts_go_to_a_descriptor() {
    let site = Site::new();
    let stat = "perf stat -x, -e faults:u";
    let script = format!(
        "{stat} --log-fd 3 echo out 3> counts; {stat} --log-fd 3 --append true 3<> counts
         {stat} --log-fd 0 true 2> zero"
    );
    let outcome = site.linked_sh(&script).succeeds();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("out\n", ""));
    assert_eq!(site.read_text("counts").matches("faults:u").count(), 2);
    assert_eq!(site.read_text("zero").matches("faults:u").count(), 1);
    for redirection in ["3>&-", "3< counts"] {
        let script = format!("{stat} --log-fd 3 touch ran {redirection}");
        site.linked_sh(&script).fails_with("descriptor 3 of --log-fd is not open for writing");
    }
    assert!(!site.join("ran").exists());
    site.linked_sh(&format!("{stat} --log-fd 3 true 3> /dev/full")).fails_with("descriptor 3");
}

#[test]
fn relative_times_are_those_of_perf_for_any_number_of_jobs() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let site = Site::new();
    let record = "record -e cpu-clock -e faults/period=9/ sh -c";
    site.stock_perf(record).arg("./shares 3; ls").succeeds();
    for flag in ["--reltime", "--deltatime"] {
        for more in ["", "--ns", "--comms ls", "--show-task-events"] {
            let script = format!("script -F comm,time,event {flag} {more}");
            let theirs = site.stock_perf(&script).succeeds().stdout;
            assert!(theirs.contains(" 0.000000") && theirs.lines().count() > 3, "{theirs}");
            assert_eq!(site.perf(&script).succeeds().stdout, theirs, "{script}");
            let mut cramped = site.perf(&format!("{script} --jobs 3"));
            assert_eq!(cramped.env("DWELL_TEST_CRAMPED", "1").succeeds().stdout, theirs);
        }
    }
}
