//! The one boot that runs every scenario.

use std::sync::LazyLock;

use dwell_testkit::{Boot, Guest};

use crate::scenario::{Recording, Scenario, programs};
use crate::{stacks, system_wide, targets, wall_clock};

fn scenarios() -> Vec<&'static Scenario> {
    [wall_clock::SCENARIOS, stacks::SCENARIOS, targets::SCENARIOS, system_wide::SCENARIOS].concat()
}

pub static BOOT: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = Guest::new()?;
    for program in programs() {
        guest.copy(&program, program.file_name().expect("a name"));
    }
    for scenario in scenarios() {
        guest.step(scenario.name, &scenario.full_script());
    }
    // The guest takes a stall of its emulator for time on the CPU, which blurs every measurement.
    // Niceness belongs to a thread, and passes to what it starts. Only root may lower it.
    let boot = move || {
        let _ = rustix::process::setpriority_process(None, -15);
        guest.boot()
    };
    std::thread::spawn(boot).join().map(Some).expect("a boot")
});

pub fn check(scenario: &Scenario, check: impl FnOnce(&Recording<'_>)) {
    let Some(boot) = &*BOOT else { return };
    boot.succeeded(scenario.name);
    check(&scenario.recording(&boot.work, true));
}

/// By its name this runs early, so that the boot overlaps the tests on this kernel.
#[test]
fn every_scenario_runs() {
    let Some(boot) = &*BOOT else { return };
    for scenario in scenarios() {
        boot.succeeded(scenario.name);
    }
}
