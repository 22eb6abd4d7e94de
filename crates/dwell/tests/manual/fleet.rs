//! The systemd unit, and the way from it to a query.

use dwell_testkit::{
    Guest, Run, Scratch, assert_within, dwell_binary, has_tool, manual_pages, repository, workload,
};
use serde_json::Value;

const UNIT: &str = include_str!("../../../../packaging/dwell@.service");

fn setting(name: &str) -> &'static str {
    UNIT.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).expect(name)
}

#[test]
fn systemd_accepts_the_unit() {
    if has_tool("systemd-analyze") {
        let scratch = Scratch::new();
        let unit = UNIT.replace("/usr/bin/dwell", &dwell_binary().to_string_lossy());
        scratch.write("dwell@.service", unit);
        let said = scratch.tool("systemd-analyze", "verify --man=no dwell@app.service").succeeds();
        assert!(!said.stderr.contains("dwell@"), "{said}");
    }
}

/// A shell's words for what systemd runs as `dwell@app`, with `flags` for its `FLAGS`.
fn start(flags: &str) -> String {
    let variables = UNIT.lines().filter_map(|line| line.strip_prefix("Environment="));
    let exports: String = variables.map(|variable| format!("export {variable}\n")).collect();
    let capabilities = setting("CapabilityBoundingSet").to_lowercase().replace("cap_", ",+");
    let confine = format!("--no-new-privs --bounding-set -all{}", capabilities.replace(' ', ""));
    let command = setting("ExecStart").replace("$FLAGS", flags);
    format!("{exports}ulimit -l unlimited\n/usr/bin/setpriv {confine} {command}")
        .replace("%i", "app")
        .replace("%S", "/work")
        .replace("%C", "/tmp")
}

#[test]
fn the_unit_records_another_users_service_into_a_table_for_duckdb() {
    let Some(mut guest) = Guest::new().filter(|_| has_tool("duckdb")) else { return };
    let script = format!(
        "hostname web-1; echo 2 > /proc/sys/kernel/perf_event_paranoid
        echo +pids > /sys/fs/cgroup/cgroup.subtree_control
        mkdir -p /sys/fs/cgroup/system.slice/app.service dwell/app private
        mv stuck private; chown -R nobody private; chmod 700 private private/stuck
        sh -c 'echo $$ > /sys/fs/cgroup/system.slice/app.service/cgroup.procs
            exec /usr/bin/setpriv --reuid nobody --regid nobody --clear-groups private/stuck' &
        until [ $(ls /proc/$!/task | wc -l) -gt 1 ]; do sleep 0.1; done; sleep 1
        mkfifo ctl ack; exec 3<> ctl 4<> ack
        {} &
        echo ping >&3; timeout 100 head -c 5 <&4; sleep 1
        kill -USR2 $!; timeout 100 sh -c 'until ls fleet/*/*/* 2> /dev/null; do sleep 0.5; done'
        kill $!; wait $!
        dwell script -i dwell/app -F period,event -G > periods",
        start("--control fd:3,4 --on-output '/work/to-parquet fleet' --on-output-timeout 3m")
    );
    guest
        .copy(workload("stuck"), "stuck")
        .copy(repository().join("packaging/to-parquet"), "to-parquet");
    let paranoid = format!("echo 3 > /proc/sys/kernel/perf_event_paranoid\n{}", start(""));
    guest.program("setpriv").program("nice").step("unit", &script).step("paranoid", &paranoid);
    let boot = guest.boot();
    boot.outcome("paranoid").assert_failure("set it to 2");
    let said = &boot.succeeded("unit").stderr;
    assert_eq!(said.matches("nothing lost").count(), 2, "{said}");

    let pages = manual_pages();
    let sql = pages.iter().find(|page| page.path.ends_with("fleet.md")).unwrap().blocks("sql");
    let rows =
        boot.work.tool("duckdb", "-json -c").arg([sql[0], sql[2]].concat()).succeeds().stdout;
    let rows: Vec<Value> = serde_json::from_str(&rows).expect(&rows);
    for row in &rows {
        assert_eq!(
            (&row["host"], &row["cgroup"]),
            (&"web-1".into(), &"/system.slice/app.service".into())
        );
    }
    let stacks: String = rows.iter().map(|row| row["stack"].to_string()).collect();
    assert!(stacks.contains("\"main\"") && stacks.contains("\"do_futex\""), "{stacks}");
    let periods = boot.work.read_text("periods");
    let periods = periods.split_whitespace().filter_map(|word| word.parse::<u64>().ok());
    let seconds: f64 = rows.iter().map(|row| row["seconds"].as_f64().unwrap()).sum();
    assert_within("the table's time", (seconds * 1e9) as u64, periods.sum(), 0.001);
}
