//! What watches a whole machine, needs fentry or changes a setting: one boot for all of it.

mod programs;
mod shared;
mod system_wide;
mod unprivileged;

use std::sync::LazyLock;

use dwell_testkit::*;

use crate::{Csv, GETPPID, counted};

/// Shell functions for every step.
const PRELUDE: &str = r#"
await() { until eval "$1"; do sleep 0.05; done; }
# Starts `dwell stat -x, ARGUMENTS` with its counts in NAME.csv, until `release NAME`.
hold() {
    name=$1; shift
    mkfifo $name.gate
    dwell stat -x, -o $name.csv "$@" -- sh -c "touch $name.started; read x < $name.gate" &
    echo $! > $name.pid
    await "[ -e $name.started ] || ! kill -0 $!"
}
release() { for name; do kill -0 $(cat $name.pid); echo > $name.gate; wait $(cat $name.pid); done; }
"#;

static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = Guest::new().filter(|_| has_tool("bpftool"))?;
    guest.program(counted()).program("bpftool");
    programs::add_files(&mut guest);
    for (name, script) in
        [system_wide::STEPS, programs::STEPS, shared::STEPS, unprivileged::STEPS].concat()
    {
        guest.step(name, &format!("GETPPID={GETPPID}{PRELUDE}{script}"));
    }
    Some(guest.boot())
});

/// The counts that `step` left in NAME.csv.
#[track_caller]
fn counts(boot: &Boot, step: &str, name: &str) -> Csv {
    boot.succeeded(step);
    Csv::parse(&boot.work.read_text(format!("{name}.csv")))
}
