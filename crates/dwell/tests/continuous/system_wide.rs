//! The whole machine and a cgroup as targets, which only the guest may run.

use dwell_testkit::{Guest, workload};

use crate::finished_in;

/// Leaves a deadlocked program in the cgroup `shop`, deaf to the alarm that would end it.
const START: &str = "echo +pids > /sys/fs/cgroup/cgroup.subtree_control
    mkdir /sys/fs/cgroup/shop parts stalls; trap '' ALRM
    sh -c 'echo $$ > /sys/fs/cgroup/shop/cgroup.procs; exec ./stuck' > stuck.out 2>&1 &
    until grep -q stuck stuck.out; do sleep 0.1; done";
const ROTATION: &str = "dwell record -a -F 19 --off-cpu --switch-output=1s -o parts/perf.data -- \
    sh -c 'until [ $(ls parts | wc -l) -gt 2 ]; do sleep 0.5; done'";
const FLIGHT: &str = "dwell record -a -F 19 --wakers --overwrite --window 1s -o stalls/perf.data \
    --trigger-wait 100ms,post_payment -- sh -c 'until ls stalls | grep -q perf; do sleep 0.5; done'";

#[test]
fn rotation_the_flight_recorder_and_top_see_a_program_that_they_did_not_start() {
    let Some(mut guest) = Guest::new() else { return };
    let top = "dwell top -F 19 -d 1 --iterations 2 -E 100 --wakers";
    guest.copy(workload("stuck"), "stuck").step("start", START);
    guest.step("rotation", ROTATION).step("flight", FLIGHT);
    guest.step("top", top).step("top of a cgroup", &format!("{top} -G shop"));
    guest.step("why", "dwell why -i stalls/$(ls stalls | head -1)");
    guest.step(
        "sleeps",
        "for file in parts/*; do dwell script -i $file | grep -c post_payment; done",
    );
    let boot = guest.boot();

    boot.succeeded("rotation");
    let parts = finished_in(&boot.work, "parts");
    assert!(parts.len() >= 3, "{parts:?}");
    assert_eq!(boot.succeeded("sleeps").stdout, "1\n".repeat(parts.len()));

    let said = &boot.succeeded("flight").stderr;
    assert!(said.contains("under post_payment, and still does"), "{said}");
    let why = &boot.succeeded("why").stdout;
    assert!(why.contains("Deadlock") && why.contains("rotate_journal"), "{why}");

    for (step, sees_all) in [("top", true), ("top of a cgroup", false)] {
        let tables = &boot.succeeded(step).stdout;
        assert_eq!(tables.matches("post_payment <- deadlock").count(), 2, "{tables}");
        assert_eq!(tables.contains(" init"), sees_all, "{tables}");
    }
}
