//! What `-v` and `-vv` add, on standard error.

use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};

use dwell_format::text::printable;
use dwell_kernel::counter::{Count, Reading};
use dwell_kernel::event::OpenCall;

use super::plan::Plan;
use super::tally::Table;

pub fn open_call(call: &OpenCall) {
    let (pid, cpu, flags) = call.place.arguments();
    let leader = call.leader.map_or(-1, |leader| leader.as_fd().as_raw_fd());
    let result = match call.result {
        Ok(fd) => fd.as_fd().as_raw_fd().to_string(),
        Err(error) => format!("-1, errno {}: {}", error.errno, error.reason),
    };
    say(&format!("perf_event_attr: {}", call.name));
    for (field, value) in call.attr.describe() {
        say(&format!("  {field:<32} {value}"));
    }
    say(&format!(
        "sys_perf_event_open: pid {pid}  cpu {cpu}  group_fd {leader}  flags {flags:#x} = {result}"
    ));
}

/// Each counter's value, time enabled and time running since the start.
pub fn counts(plan: &Plan, counts: &[Count]) {
    for Count { request, origin, reading, .. } in counts {
        let Ok(reading) = reading else { continue };
        let parts = [("program", origin.program), ("thread", origin.thread), ("cpu", origin.cpu)];
        let named = parts.iter().filter_map(|(name, id)| Some(format!(" {name} {}:", (*id)?)));
        let name = &plan.requests[*request].spec.name;
        say(&format!("{name}:{} {}", named.collect::<String>(), numbers(reading)));
    }
}

pub fn totals(plan: &Plan, table: &Table) {
    for (key, cell) in table {
        let name = &plan.requests[key.request].spec.name;
        match &cell.unsupported {
            Some(reason) => say(&format!("{name}: not supported: {reason}")),
            None => say(&format!("{name}: {}", numbers(&cell.raw))),
        }
    }
}

fn numbers(reading: &Reading) -> String {
    format!("{} {} {}", reading.value, reading.enabled, reading.running)
}

pub fn say(line: &str) {
    // Losing a diagnostic is no reason to lose the counts.
    let _ = writeln!(std::io::stderr(), "{}", printable(line.as_bytes()));
}
