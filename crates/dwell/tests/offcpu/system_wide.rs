//! `-a`, `-C` and `-G`, which only the guest may run.

use std::collections::BTreeSet;

use crate::guest;
use crate::profile::{BLOCKED, MILLISECOND};
use crate::scenario::{Recording, Scenario};

pub const SCENARIOS: &[&Scenario] = &[&EVERYTHING, &ONE_CPU, &CGROUP, &RESTART];

/// Leaves three idle processes for the other scenarios too, each on one CPU and in one cgroup.
const EVERYTHING: Scenario = Scenario {
    name: "everything",
    script: r#"
        mkdir -p /sys/fs/cgroup/shop/door /sys/fs/cgroup/shop/till /sys/fs/cgroup/other
        # Linux 6.1 gives children the perf_event controller only along with another.
        for parent in . shop; do echo +pids > /sys/fs/cgroup/$parent/cgroup.subtree_control; done
        for place in 1:shop/door 2:shop/till 1:other; do
            sh -c "echo \$\$ > /sys/fs/cgroup/${place#*:}/cgroup.procs; exec taskset ${place%:*} ./family" > idle.out &
            echo $! >> idle.ids
            await ready idle.out; rm idle.out
        done
        cp idle.ids $N.ids
        record -F 99 -a --all-cgroups -- sleep 0.3"#,
};

const ONE_CPU: Scenario =
    Scenario { name: "cpu", script: "cp idle.ids $N.ids; record -F 99 -C 1 -- sleep 0.3" };

const CGROUP: Scenario = Scenario {
    name: "cgroup",
    script: "cp idle.ids $N.ids; record -F 99 -G shop -- sleep 0.3; xargs kill < idle.ids",
};

/// As systemd restarts a service: its cgroup is emptied, removed and made again. Both the timers
/// and the waits have to follow it.
const RESTART: Scenario = Scenario {
    name: "restart",
    script: r#"
        job='echo $$ > /sys/fs/cgroup/service/cgroup.procs; echo $$ >> restart.ids
            for round in 1 2 3; do i=0; while [ $i -lt 1500 ]; do i=$((i + 1)); done; sleep 0.2; done'
        mkdir /sys/fs/cgroup/service
        record -F 99 --thread-timers -G service -- sh -c 'until [ -e restart.end ]; do sleep 0.1; done' &
        until [ -e $N.data ]; do sleep 0.1; done
        sh -c "$job"; await 'no process left' $N.err
        rmdir /sys/fs/cgroup/service; await 'was removed' $N.err
        mkdir /sys/fs/cgroup/service; await 'made anew' $N.err
        sh -c "$job"; touch $N.end; wait $!"#,
};

#[test]
fn a_cgroup_that_is_made_anew_is_followed() {
    guest::check(&RESTART, |recording| {
        for pid in recording.ids::<2>() {
            let own = || recording.profile.iter().filter(|sample| sample.pid == Some(pid));
            assert!(own().any(|sample| sample.is("cpu-clock")), "{pid}: {}", recording.summary);
            let waited: u64 = own().filter(|it| it.is(BLOCKED)).map(|it| it.period).sum();
            assert!(waited >= 400 * MILLISECOND, "{pid}: {waited}");
        }
        let gap = "the first tenth of a second of its new processes is missing";
        assert!(recording.summary.contains(gap), "{}", recording.summary);
    });
}

/// The processes whose idle thread was counted, each for the whole recording.
fn idle_processes(recording: &Recording<'_>) -> BTreeSet<i32> {
    let waits = recording.profile.blocked_under("old_thread");
    assert!(waits.iter().all(|wait| wait.period >= 300 * MILLISECOND), "{waits:?}");
    waits.iter().filter_map(|wait| wait.pid).collect()
}

#[test]
fn every_process_counts_but_no_idle_task() {
    guest::check(&EVERYTHING, |recording| {
        assert_eq!(idle_processes(recording), recording.ids::<3>().into());
        assert!(recording.profile.waits().any(|wait| wait.comm == "sleep"));
        assert!(
            recording
                .profile
                .waits()
                .all(|wait| wait.tid != 0 && !wait.comm.starts_with("kworker"))
        );
    });
}

#[test]
fn waits_carry_their_cgroup() {
    guest::check(&EVERYTHING, |recording| {
        let lines = recording.read_with("script -G -F pid,event,cgroup");
        for (pid, cgroup) in recording.ids::<3>().iter().zip(["/shop/door", "/shop/till", "/other"])
        {
            let has = |line: &str, word: &str| line.split_whitespace().any(|other| other == word);
            let own = lines
                .lines()
                .filter(|line| has(line, &pid.to_string()) && has(line, "offcpu-time:"));
            assert_eq!(own.map(|line| has(line, cgroup)).collect::<Vec<_>>(), [true; 2], "{lines}");
        }
    });
}

#[test]
fn a_cpu_counts_the_waits_that_began_on_it() {
    guest::check(&ONE_CPU, |recording| {
        let [_, on_second_cpu, _] = recording.ids();
        assert_eq!(idle_processes(recording), [on_second_cpu].into());
        assert!(recording.profile.waits().all(|wait| wait.cpu == Some(1)), "{}", recording.script);
    });
}

#[test]
fn a_cgroup_counts_with_its_descendants() {
    guest::check(&CGROUP, |recording| {
        let [door, till, _] = recording.ids();
        assert_eq!(idle_processes(recording), [door, till].into());
        assert!(
            recording.profile.waits().all(|wait| wait.comm == "family"),
            "{}",
            recording.script
        );
    });
}
