//! Whose waits count.

use std::collections::BTreeSet;

use dwell_testkit::{Run, Scratch, has_root};

use crate::guest;
use crate::profile::root;
use crate::scenario::{Recording, Scenario, on_both_kernels};

pub const SCENARIOS: &[&Scenario] = &[&PROCESSES, &THREAD, &NAMESPACE, &REUSED_PID, &REFUSALS];

const PROCESSES: Scenario = Scenario {
    name: "processes",
    script: r#"
        ./family > $N.out & first=$!
        ./family > $N.second & second=$!
        ./family > $N.bystander & bystander=$!
        for file in out second bystander; do await ready $N.$file; done
        echo $first $second $bystander > $N.ids
        record -F 99 -p $first,$second -- sh -c "kill -USR1 $first $bystander; until grep -q done $N.out; do sleep 0.05; done"
        kill $first $second $bystander"#,
};
on_both_kernels!(processes_are_followed_into_new_threads_and_children, PROCESSES, check_processes);

fn check_processes(recording: &Recording<'_>) {
    let Recording { profile, output, .. } = recording;
    let [first, second, _bystander] = recording.ids();
    profile.assert_agrees(output, "new_thread", recording.tolerance(5.0));
    profile.assert_agrees(output, "new_child", recording.tolerance(5.0));
    let child = profile.blocked_under("new_child")[0].tid;
    let pids: BTreeSet<_> = profile.waits().filter_map(|wait| wait.pid).collect();
    assert_eq!(pids, [first, second, child].into());
    let idle: BTreeSet<_> =
        profile.blocked_under("old_thread").iter().filter_map(|wait| wait.pid).collect();
    assert_eq!(idle, [first, second].into());
}

const THREAD: Scenario = Scenario {
    name: "thread",
    script: r#"
        ./family > $N.ids & pid=$!
        await ready $N.ids
        record -F 99 -t "$(sed -n 's/ready //p' $N.ids)" -- sleep 0.1
        kill $pid"#,
};
on_both_kernels!(a_thread_is_recorded_alone, THREAD, check_thread);

fn check_thread(recording: &Recording<'_>) {
    let [tid] = recording.ids();
    assert!(recording.profile.waited_under("old_thread") >= 100_000_000);
    assert!(recording.profile.waits().all(|wait| wait.tid == tid), "{}", recording.script);
}

const NAMESPACE: Scenario = Scenario {
    name: "namespace",
    script: r#"
        unshare -p -f --mount-proc dwell record --off-cpu -F 999 -o $N.data -- \
            sh -c 'echo $$; i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done; exec ./stacks after_exec' \
            > $N.out 2> $N.err
        head -n 1 $N.out > $N.ids"#,
};
on_both_kernels!(ids_are_those_of_the_pid_namespace, NAMESPACE, check_namespace);

fn check_namespace(recording: &Recording<'_>) {
    let [shell] = recording.ids();
    let profile = &recording.profile;
    assert!(profile.iter().any(|sample| sample.is("cpu-clock") && sample.tid == shell));
    for wait in profile.blocked_under("after_exec") {
        assert_eq!((wait.pid, wait.tid, root(wait)), (Some(shell), shell, "_start"));
    }
    assert!(profile.waits().all(|wait| wait.tid == shell), "{}", profile.describe());
}

const REUSED_PID: Scenario = Scenario {
    name: "reused",
    script: r#"
        ./family > $N.out & keeper=$!
        await ready $N.out
        sleep 1000 & victim=$!
        record -F 99 -p $keeper,$victim -- sh -c "echo started; until [ -e $N.ids ]; do sleep 0.05; done" &
        recorder=$!
        await started $N.out
        kill $victim; wait $victim || true
        until [ "${successor:-0}" = $victim ]; do
            echo $((victim - 1)) > /proc/sys/kernel/ns_last_pid
            ./stuck > $N.successor & successor=$!
            await stuck $N.successor; kill $successor; wait $successor || true; rm $N.successor
        done
        echo $victim > $N.ids
        wait $recorder; kill $keeper"#,
};

#[test]
fn a_reused_pid_is_not_followed() {
    guest::check(&REUSED_PID, |recording| {
        let [pid] = recording.ids();
        let waits = recording.profile.waits().filter(|wait| wait.pid == Some(pid));
        let names: BTreeSet<_> = waits.map(|wait| &*wait.comm).collect();
        assert_eq!(names, ["sleep"].into());
        assert_eq!(recording.profile.waited_under("post_payment"), 0);
    });
}

const REFUSALS: Scenario = Scenario {
    name: "refusals",
    script: r#"
        mount -t tmpfs none /sys/kernel/btf
        dwell record --off-cpu -o $N.data -- touch $N.ran || echo refused
        umount /sys/kernel/btf
        test ! -e $N.ran"#,
};

#[test]
fn a_kernel_without_btf_is_named_before_the_command_starts() {
    let Some(boot) = &*guest::BOOT else { return };
    let outcome = boot.succeeded(REFUSALS.name);
    assert!(
        outcome.stdout.contains("refused") && outcome.stderr.contains("CONFIG_DEBUG_INFO_BTF"),
        "{outcome}"
    );
}

#[test]
fn a_missing_privilege_is_named_before_the_command_starts() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.dwell_as_nobody("record --off-cpu -- touch ran").fails_with("CAP_BPF and CAP_PERFMON");
    assert_eq!(scratch.files(), Vec::<String>::new());
}
