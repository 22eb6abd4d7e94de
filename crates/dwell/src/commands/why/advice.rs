//! The command that shows more of each finding.

use dwell_analysis::causes::findings::{Route, Shortage, Stall, Stuck};
use dwell_analysis::causes::{ThreadId, Timeline};

use crate::commands::wording::seconds;

const MOST_THREADS: usize = 6;

pub struct Advice<'a> {
    timeline: &'a Timeline,
    /// The recording, as words for a shell.
    pub file: String,
}

impl<'a> Advice<'a> {
    pub fn new(timeline: &'a Timeline, file: String) -> Self {
        Self { timeline, file }
    }

    fn command(&self, name: &str, flags: &str) -> String {
        let input =
            if self.file == "perf.data" { String::new() } else { format!(" -i {}", self.file) };
        format!("dwell {name}{input} {flags}").trim_end().to_owned()
    }

    fn tid(&self, thread: ThreadId) -> i32 {
        self.timeline.thread(thread).tid
    }

    pub fn stuck(&self, stuck: &[Stuck<'_>]) -> String {
        let threads = stuck.iter().flat_map(|it| &it.threads).take(MOST_THREADS);
        let tids: Vec<_> = threads.map(|&thread| self.tid(thread).to_string()).collect();
        self.command("report", &format!("--brief --wall --tid {}", tids.join(",")))
    }

    pub fn route(&self, route: &Route<'_>) -> String {
        match self.timeline.targets == [route.thread] {
            true => self.command("report", "--brief --critical-path"),
            false => self.command(
                "report",
                &format!("--brief --critical-path --tid {}", self.tid(route.thread)),
            ),
        }
    }

    pub fn stall(&self, stall: &Stall<'_>) -> String {
        let wait = &stall.waits[0];
        let (tid, from, to) = (self.tid(wait.thread), seconds(wait.begin), seconds(wait.end));
        self.command("report", &format!("--brief --critical-path --tid {tid} --time {from},{to}"))
    }

    pub fn shortage(&self, shortage: &Shortage) -> String {
        self.command(
            "report",
            &format!("--wall --sort state -g none --tid {}", self.tid(shortage.worst.0)),
        )
    }

    pub fn waits(&self) -> String {
        self.command("waits", "")
    }
}
