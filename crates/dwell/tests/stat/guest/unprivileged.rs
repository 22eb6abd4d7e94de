//! Without root, and `dwell doctor`.

use super::*;

pub const STEPS: &[(&str, &str)] = &[
    ("doctor", "dwell doctor"),
    ("level-3", "sysctl -qw kernel.perf_event_paranoid=3; su nobody -c 'dwell stat true'"),
    ("level-2", "sysctl -qw kernel.perf_event_paranoid=2; su nobody -c 'dwell stat counted'"),
    ("kernel", "su nobody -c 'dwell stat -e faults:k true'"),
    ("all", "su nobody -c 'dwell stat -a true'"),
    ("stranger", "su nobody -c 'dwell stat -p 1 true'"),
    ("tracepoint", "su nobody -c 'dwell stat -e sched:sched_switch true'"),
    ("program", "su nobody -c 'dwell stat -b 1 true'"),
    ("sharing", "su nobody -c 'dwell stat --bpf-counters true'"),
    ("patient", "su nobody -c 'dwell doctor'"),
];

#[test]
fn at_level_2_user_space_is_counted_and_said_to_be() {
    let Some(boot) = &*BOOT else { return };
    let text = &boot.succeeded("level-2").stderr;
    let value = |event| {
        let line = text.lines().find(|line| line.contains(event)).expect(event);
        line.split(event).next().unwrap().trim()
    };
    assert!(value("page-faults:u").parse::<u64>().unwrap() >= 1000, "{text}");
    assert_eq!(value("context-switches:u"), "<not supported>");
    assert!(text.contains("measuring user space only"), "{text}");
}

#[test]
fn what_cannot_work_names_the_setting_or_capability() {
    let Some(boot) = &*BOOT else { return };
    for (step, message) in [
        ("level-3", "CAP_PERFMON, or kernel.perf_event_paranoid at 2 or lower (it is 3)"),
        ("kernel", "CAP_PERFMON, or kernel.perf_event_paranoid at 1 or lower (it is 2)"),
        ("all", "CAP_PERFMON, or kernel.perf_event_paranoid at 0 or lower (it is 2)"),
        ("stranger", "another user's or a privileged process needs CAP_PERFMON"),
        ("tracepoint", "tracefs mounted for your group"),
        ("program", "needs CAP_SYS_ADMIN"),
        ("sharing", "needs CAP_SYS_ADMIN"),
    ] {
        boot.outcome(step).assert_failure(message);
    }
}

#[test]
fn doctor_tells_what_works_and_how_to_get_the_rest() {
    let Some(boot) = &*BOOT else { return };
    let marked = |step, mark| {
        let lines = boot.succeeded(step).stdout.lines();
        lines.filter_map(|line| line.strip_prefix(mark)).collect::<Vec<_>>()
    };
    assert_eq!(marked("doctor", "no   "), ["Hardware counters"]);
    assert_eq!(marked("patient", "yes  "), ["Your own programs, in user space"]);
    let advice = &boot.succeeded("patient").stdout;
    for remedy in ["perf_event_paranoid at 0", "CAP_BPF and CAP_PERFMON", "CAP_SYSLOG", "ulimit -l"]
    {
        assert!(advice.contains(remedy), "no {remedy} in {advice}");
    }
}
