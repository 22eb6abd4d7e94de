//! The Firefox Profiler's processed format, with a timeline for each thread.

mod columns;
mod stacks;
mod thread;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use dwell_analysis::report::View;
use dwell_analysis::{Frame, Session};
use dwell_format::offcpu::TimeKind;
use hashbrown::HashMap;
use serde_json::{Value, json};

use crate::origin::Origin;
use crate::samples::{self, Sample};
use crate::values::state_name;
use stacks::Stacks;
use thread::{Heading, Thread, Wait};

/// The first in which threads share their stacks. The viewer upgrades older versions as it loads.
const FORMAT_VERSION: u32 = 60;
const WAIT_MARKER: &str = "Wait";

/// An index into [`CATEGORIES`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Category {
    User = 1,
    Kernel,
    Blocked,
    Preempted,
}

/// The viewer needs a grey one for its default.
const CATEGORIES: [(&str, &str); 5] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("Blocked", "lightblue"),
    ("Preempted", "purple"),
];

/// Innermost first.
type Frames = Arc<[Arc<Frame>]>;

/// The samples of one view, laid out by thread.
pub struct Timelines<'a> {
    view: &'a View,
    origin: Origin,
    is_cpu_time: bool,
    stacks: Stacks,
    /// By the address of the frames, which the entry keeps from being reused.
    known_stacks: HashMap<usize, (Frames, Option<u32>)>,
    threads: BTreeMap<(i32, i32), Thread>,
    latest: u64,
    /// How many samples measured running time, and how much.
    running: (u64, u64),
}

impl<'a> Timelines<'a> {
    pub fn read(session: &mut Session, view: &'a View) -> Result<Self, dwell_analysis::Error> {
        let events = &session.header().events;
        let is_running = |&event: &usize| TimeKind::of(&events[event]) == Some(TimeKind::Running);
        let mut timelines = Self {
            view,
            origin: Origin::of(session),
            is_cpu_time: view.events.iter().all(is_running),
            stacks: Stacks::default(),
            known_stacks: HashMap::new(),
            threads: BTreeMap::new(),
            latest: 0,
            running: (0, 0),
        };
        let views = std::slice::from_ref(view);
        samples::for_each(session, views, Frame::clone, |sample| {
            timelines.add(sample);
            Ok::<_, dwell_analysis::Error>(())
        })?;
        timelines.threads.values_mut().for_each(Thread::sort);
        Ok(timelines)
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    fn add(&mut self, sample: Sample<Frame>) {
        let mut stack = self.stack(&sample.stack);
        self.latest = sample.time.unwrap_or(self.latest);
        let (time, kind) = (self.latest, sample.kind);
        let thread = self.threads.entry((sample.pid, sample.tid)).or_default();
        thread.name = sample.comm;

        let (name, category) = match kind {
            Some(TimeKind::Blocked) => ("blocked", Category::Blocked),
            Some(TimeKind::Preempted) => ("preempted", Category::Preempted),
            Some(TimeKind::Running) | None => {
                if kind.is_some() {
                    self.running =
                        (self.running.0 + 1, self.running.1.saturating_add(sample.period));
                }
                return thread.add_sample(time, stack, sample.period);
            }
        };
        let note = if sample.is_total { ": short waits, added up" } else { "" };
        stack = Some(self.stacks.with_label(stack, &format!("[{name}{note}]"), category));
        if sample.is_total {
            return thread.add_sample(time, stack, sample.period);
        }
        let wait = Wait {
            start: time.saturating_sub(sample.period),
            end: time,
            stack,
            name: self.stacks.text(CATEGORIES[category as usize].0),
            category,
            state: state_name(kind, sample.state).unwrap_or(name),
        };
        thread.add_wait(wait, sample.period);
    }

    fn stack(&mut self, frames: &Frames) -> Option<u32> {
        if self.known_stacks.len() == samples::REMEMBERED {
            self.known_stacks.clear();
        }
        let entry = self.known_stacks.entry(frames.as_ptr().addr()).or_insert_with(|| {
            let add = |callers, frame: &Arc<Frame>| self.stacks.with_frame(callers, frame);
            (frames.clone(), frames.iter().rev().fold(None, add))
        });
        entry.1
    }

    /// `notes` are shown with the profile's details.
    pub fn write(&self, notes: &[String], out: &mut dyn Write) -> io::Result<()> {
        let zero = self.threads.values().filter_map(Thread::start).min().unwrap_or(0);
        let (meta, libraries) = (self.meta(zero, notes), self.stacks.libraries());
        write!(out, r#"{{"meta":{meta},"libs":{libraries},"pages":[],"shared":{{"#)?;
        self.stacks.write(out)?;
        out.write_all(br#"},"threads":["#)?;
        let (view, is_cpu_time) = (self.view, self.is_cpu_time);
        for (index, (&(pid, tid), thread)) in self.threads.iter().enumerate() {
            if index > 0 {
                out.write_all(b",")?;
            }
            let process_name = &self.threads.get(&(pid, pid)).unwrap_or(thread).name;
            thread.write(&Heading { pid, tid, process_name, zero, view, is_cpu_time }, out)?;
        }
        out.write_all(b"]}\n")
    }

    fn meta(&self, zero: u64, notes: &[String]) -> Value {
        let categories = CATEGORIES
            .map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}));
        let entry = |label, value| json!({"label": label, "format": "string", "value": value});
        let mut details = vec![entry("Weight", &self.view.name)];
        details.extend(self.origin.host.iter().map(|host| entry("Host", host)));
        details.extend(notes.iter().map(|note| entry("Warning", note)));
        let (samples, running) = self.running;
        let interval = running.checked_div(samples).filter(|&mean| mean > 0);
        json!({
            "preprocessedProfileVersion": FORMAT_VERSION,
            "version": 0,
            "product": self.origin.command.as_deref().unwrap_or("dwell"),
            "importedFrom": "dwell",
            "processType": 0,
            "stackwalk": 1,
            "interval": interval.map_or(1.0, milliseconds),
            "startTime": self.origin.wall_time(zero).unwrap_or(0) as f64 / 1e6,
            "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"},
            "categories": categories,
            // Otherwise the viewer would send the binaries' ids to a symbol server.
            "symbolicated": true,
            "symbolicationNotSupported": true,
            "usesOnlyOneStackType": true,
            "sourceCodeIsNotOnSearchfox": true,
            "markerSchema": [{
                "name": WAIT_MARKER,
                "display": ["marker-chart", "marker-table", "timeline-overview"],
                "chartLabel": "{marker.data.state}",
                "tableLabel": "{marker.data.state}",
                "fields": [{"key": "state", "label": "State", "format": "string"}],
            }],
            "extra": [{"label": "Recording", "entries": details}],
        })
    }
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}
