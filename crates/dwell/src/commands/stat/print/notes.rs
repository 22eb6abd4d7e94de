//! Why a row has no count, or must be read with care. Each thing is said once.

use dwell_kernel::event::{Grouping, Tool};
use hashbrown::HashSet;

use super::super::plan::Plan;
use super::super::repeat::{Row, Value};

/// A pattern can stand for thousands of events.
const NAMES_SHOWN: usize = 8;

#[derive(Default)]
pub struct Notes {
    /// `--control` has had some event disabled.
    pub was_disabled: bool,
    pending: Vec<String>,
    said: HashSet<String>,
}

impl Notes {
    pub fn add(&mut self, text: String) {
        if self.mark_said(&text) {
            self.pending.push(text);
        }
    }

    /// Whether `text` is new.
    pub fn mark_said(&mut self, text: &str) -> bool {
        self.said.insert(text.to_owned())
    }

    pub fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.pending)
    }

    pub fn explain(&mut self, plan: &Plan, rows: &[Row]) {
        let mut unsupported: Vec<(&str, Vec<&str>)> = Vec::new();
        for row in rows {
            let spec = &plan.requests[row.key.request].spec;
            let note = match &row.value {
                Value::Unsupported(reason) => {
                    match unsupported.iter_mut().find(|(known, _)| *known == &**reason) {
                        Some((_, names)) if names.contains(&spec.name.as_str()) => {}
                        Some((_, names)) => names.push(&spec.name),
                        None => unsupported.push((reason, vec![&spec.name])),
                    }
                    continue;
                }
                Value::Idle if spec.tool.is_some() => {
                    "<not counted>: user and system time are known only once the command has ended"
                }
                Value::Idle if self.was_disabled => {
                    "<not counted>: the event was disabled, or the target did not run there or then"
                }
                Value::Idle if !plan.programs.is_empty() => {
                    "<not counted>: the program did not run there or then"
                }
                Value::Idle => "<not counted>: the target did not run there or then",
                Value::Starved if spec.grouping != Grouping::Alone => {
                    "<not counted>: the group never had enough counters at once; make it smaller, \
                     or free one with `sysctl kernel.nmi_watchdog=0`"
                }
                Value::Starved => {
                    "<not counted>: the event never got a counter; count fewer events or for \
                     longer, or free one with `sysctl kernel.nmi_watchdog=0`"
                }
                Value::Counted(_) if row.is_partial => {
                    "a share in parentheses is the part of the target's time that the event \
                     covers; an event of only some CPUs is not scaled up"
                }
                Value::Counted(_) if row.percent_running < 100.0 => {
                    "a share in parentheses is the part of the time that the event had a counter; \
                     its count is scaled up from that, unless --no-scale is given"
                }
                Value::Counted(_) if spec.tool == Some(Tool::ProgramRunTime) => {
                    "bpf-run-time is the kernel's own measure, and includes dwell's probes where \
                     they are attached; -n attaches none"
                }
                Value::Counted(_) => continue,
            };
            if !self.said.contains(note) {
                self.add(note.to_owned());
            }
        }
        for (reason, names) in unsupported {
            // A reason that was given as a warning needs no repeating.
            if !self.said.contains(reason) {
                let more = if names.len() > NAMES_SHOWN { " and others" } else { "" };
                let names = names[..names.len().min(NAMES_SHOWN)].join(", ");
                self.add(format!("<not supported>: {names}{more}: {reason}"));
            }
        }
    }
}
