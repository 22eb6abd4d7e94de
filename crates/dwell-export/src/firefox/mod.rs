//! The Firefox Profiler's processed format, with a timeline for each thread.

mod calls;
mod columns;
mod lives;
mod stacks;
mod thread;
mod wakers;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use dwell_analysis::report::View;
use dwell_analysis::{Frame, Session, State, Windows};
use dwell_format::offcpu::TimeKind;
use serde_json::{Value, json};

use crate::origin::Origin;
use crate::samples::{self, Convert, Sample, Seen};
use calls::{CallId, Calls, PlaceId};
use lives::{Id, Lives};
use stacks::Stacks;
use thread::{Heading, Thread, Wait};

/// The first in which threads share their stacks. The viewer upgrades older versions as it loads.
const FORMAT_VERSION: u32 = 60;
const WAIT_MARKER: &str = "Wait";
const WAKER_MARKER: &str = "Waker";

/// An index into [`CATEGORIES`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Category {
    User = 1,
    Kernel,
    Blocked,
    Preempted,
    Runnable,
}

/// The viewer needs a grey one for its default.
const CATEGORIES: [(&str, &str); 6] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("Blocked", "lightblue"),
    ("Preempted", "purple"),
    ("Runnable", "magenta"),
];

impl Convert for Calls {
    type Frame = Vec<PlaceId>;
    type Stack = CallId;

    fn frame(&self, frame: &Frame) -> Self::Frame {
        self.places_of(frame)
    }

    fn stack<'a>(&self, frames: impl DoubleEndedIterator<Item = &'a Self::Frame>) -> CallId {
        frames.rev().fold(CallId::ROOT, |callers, places| self.extend(callers, places))
    }
}

/// The samples of one view, laid out by thread.
pub struct Timelines<'a> {
    view: &'a View,
    origin: Origin,
    is_cpu_time: bool,
    stacks: Stacks,
    /// By process, then thread.
    threads: BTreeMap<(Id, Id), Thread>,
    lives: Lives,
    windows: Windows,
    latest: u64,
    has_wakers: bool,
    /// How many samples measured running time, and how much.
    running: (u64, u64),
}

impl<'a> Timelines<'a> {
    /// The session must have been opened with `other_records`.
    pub fn read(session: &mut Session, view: &'a View) -> Result<Self, dwell_analysis::Error> {
        let events = &session.header().events;
        let is_running = |&event: &usize| TimeKind::of(&events[event]) == Some(TimeKind::Running);
        let mut timelines = Self {
            view,
            origin: Origin::of(session),
            is_cpu_time: view.events.iter().all(is_running),
            stacks: Stacks::default(),
            threads: BTreeMap::new(),
            lives: Lives::default(),
            windows: session.windows().clone(),
            latest: 0,
            has_wakers: false,
            running: (0, 0),
        };
        let (views, calls) = (std::slice::from_ref(view), timelines.stacks.calls.clone());
        samples::for_each(session, views, &*calls, |seen| {
            match seen {
                Seen::Sample(sample) => timelines.add(sample),
                Seen::Milestone(milestone) => timelines.lives.pass(milestone),
            }
            Ok::<_, dwell_analysis::Error>(())
        })?;
        for (&ids, thread) in &mut timelines.threads {
            thread.sort();
            if let Some((first, last)) = thread.start().zip(thread.end()) {
                timelines.lives.cover(ids, first, last);
            }
        }
        // Only now are the names of its threads known.
        timelines.origin = Origin::of(session);
        Ok(timelines)
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    fn add(&mut self, sample: Sample<CallId>) {
        let stack = self.stacks.number(sample.stack);
        self.latest = sample.time.unwrap_or(self.latest);
        let thread = self.threads.entry(self.lives.current(sample.pid, sample.tid)).or_default();
        thread.name = sample.comm;
        let Some((wait, state)) = sample.waited.zip(sample.state) else {
            if sample.state.is_some() {
                self.running = (self.running.0 + 1, self.running.1.saturating_add(sample.period));
            }
            return thread.add_sample(self.latest, stack, sample.period);
        };
        let parts = [
            (state, wait.begin..wait.woken, wait.duration - wait.runnable),
            (State::Runnable, wait.woken..wait.end, wait.runnable),
        ];
        for (state, span, mut weight) in parts.into_iter().filter(|&(.., weight)| weight > 0) {
            let (label, category) = match state {
                State::Preempted => ("preempted", Category::Preempted),
                State::Runnable => ("runnable", Category::Runnable),
                _ => ("blocked", Category::Blocked),
            };
            let note = if wait.is_sum { ": short waits, added up" } else { "" };
            let label = self.stacks.calls.label(format!("[{label}{note}]"), category);
            let stack = self.stacks.number(self.stacks.calls.extend(sample.stack, &[label]));
            let mut pieces = self.windows.pieces(span).peekable();
            if wait.is_sum || pieces.peek().is_none() {
                thread.add_sample(self.latest, stack, weight);
                continue;
            }
            let name = self.stacks.text(CATEGORIES[category as usize].0);
            while let Some(Range { start, end }) = pieces.next() {
                let share = if pieces.peek().is_some() { weight.min(end - start) } else { weight };
                weight -= share;
                thread.add_wait(
                    Wait { start, end, stack, name, category, state: state.name(), waker: None },
                    share,
                );
            }
        }
    }

    /// `notes` are shown with the profile's details.
    pub fn write(&self, notes: &[String], out: &mut dyn Write) -> io::Result<()> {
        let zero = self.threads.values().filter_map(Thread::start).min().unwrap_or(0);
        let (meta, libraries) = (self.meta(zero, notes), self.stacks.libraries());
        write!(out, r#"{{"meta":{meta},"libs":{libraries},"pages":[],"shared":{{"#)?;
        self.stacks.write(out)?;
        out.write_all(br#"},"threads":["#)?;
        let (view, is_cpu_time) = (self.view, self.is_cpu_time);
        let processes = self.lives.processes();
        for (index, (&(pid, tid), thread)) in self.threads.iter().enumerate() {
            if index > 0 {
                out.write_all(b",")?;
            }
            let process_name = &self.threads.get(&(pid, pid)).unwrap_or(thread).name;
            let life = self.lives.thread((pid, tid));
            let process_life = processes.get(&pid).copied().unwrap_or_default();
            let heading =
                Heading { pid, tid, process_name, life, process_life, zero, view, is_cpu_time };
            thread.write(&heading, out)?;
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
        let mut meta = json!({
            "preprocessedProfileVersion": FORMAT_VERSION,
            "version": 0,
            "product": self.origin.subject.as_deref().unwrap_or("dwell"),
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
        });
        if self.has_wakers
            && let Some(schemas) = meta["markerSchema"].as_array_mut()
        {
            schemas.push(wakers::schema());
        }
        meta
    }
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}
