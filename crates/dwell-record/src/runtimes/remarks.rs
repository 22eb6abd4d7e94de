//! What the runtimes have to say besides frames.

use std::path::Path;

use dwell_format::text::printable;
use dwell_tasks::Change;

use crate::stream::{Event, Kind, Loss, Reporter};

/// The account of gaps has room for a few reasons.
const MOST_REFUSALS: usize = 4;

#[derive(Default)]
pub struct Remarks {
    refusals: Vec<String>,
    pub(super) events: Vec<Event>,
}

impl Remarks {
    /// Tells the user, once, why a program has native frames alone. `reason` is a clause that ends
    /// with its remedy in brackets, if there is one.
    pub fn refuse(&mut self, language: &str, reason: &str) {
        let text = format!("no {language} frames, since {}", printable(reason.as_bytes()));
        if !self.refusals.contains(&text) && self.refusals.len() < MOST_REFUSALS {
            self.refusals.push(text);
            self.events.push(Kind::Loss(Loss::RuntimesRefused(self.refusals.clone()).into()).at(0));
        }
    }

    /// Call it after the name was read. If the thread has ended by then, the name may be another's.
    pub fn name_thread(&mut self, pid: u32, tid: u32, time: u64, name: Vec<u8>) {
        if Path::new(&format!("/proc/{pid}/task/{tid}")).exists() {
            let (pid, tid) = (pid as i32, tid as i32);
            let change = Change::Name { pid, tid, name, is_exec: false };
            let reporter = Reporter { pid, tid, ..Reporter::default() };
            self.events.push(Kind::Task(Box::new((reporter, change))).at(time));
        }
    }
}
