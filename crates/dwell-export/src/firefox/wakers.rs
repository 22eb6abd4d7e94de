//! A marker over each wait that says what ended it, with the waker's stack.

use dwell_analysis::causes::{self, Selection, Timeline};
use serde_json::{Value, json};

use super::calls::CallId;
use super::lives::Id;
use super::thread::Wait;
use super::{Category, Timelines, WAKER_MARKER};

/// More would make the viewer crawl.
const MOST_MARKERS: usize = 100_000;

pub struct Waker {
    name: String,
    /// If it has a timeline.
    thread: Option<Id>,
    object: Option<String>,
}

impl Waker {
    pub fn data(&self, stack: Option<u32>, time: f64) -> Value {
        let mut data = json!({"type": WAKER_MARKER, "waker": self.name, "object": self.object});
        if let Some((stack, thread)) = stack.zip(self.thread) {
            data["cause"] = json!({"stack": stack, "time": time, "tid": thread.json()});
        }
        data
    }
}

pub fn schema() -> Value {
    let field = |key, label| json!({"key": key, "label": label, "format": "string"});
    json!({
        "name": WAKER_MARKER,
        "display": ["marker-chart", "marker-table"],
        "chartLabel": "{marker.data.waker}",
        "tableLabel": "{marker.data.waker}",
        "fields": [field("waker", "Woken by"), field("object", "Waited for")],
    })
}

impl Timelines<'_> {
    /// Gives a warning if some are left out.
    pub fn add_wakers(
        &mut self,
        timeline: &Timeline,
        selection: &Selection,
    ) -> causes::Result<Option<String>> {
        self.has_wakers = true;
        let mut waits = timeline.longest_waits(selection, MOST_MARKERS + 1)?;
        let is_cut = waits.len() > MOST_MARKERS;
        waits.truncate(MOST_MARKERS);
        let name = self.stacks.text("Woken by");
        for wait in waits.iter().filter(|wait| wait.is_sleep()) {
            let ids = |id, time| {
                let thread = timeline.thread(id);
                self.lives
                    .at(thread.pid, thread.tid, time)
                    .filter(|it| self.threads.contains_key(it))
            };
            let (Some(waiter), Some(waker)) =
                (ids(wait.thread, wait.end), timeline.waker_name(wait))
            else {
                continue;
            };
            let waker = Waker {
                name: match wait.waker {
                    Some(id) => format!("{waker} ({})", timeline.thread(id).tid),
                    None => waker.to_owned(),
                },
                thread: wait.waker.and_then(|id| ids(id, wait.woken)).map(|(_, thread)| thread),
                object: timeline.object_text(wait),
            };
            let (calls, frames) = (&self.stacks.calls, timeline.stack(wait.waker_stack).rev());
            let places: Vec<_> = frames.flat_map(|frame| calls.places_of(frame)).collect();
            let stack = self.stacks.number(calls.extend(CallId::ROOT, &places));
            let (start, end, category) = (wait.begin, wait.woken, Category::Blocked);
            let marker =
                Wait { start, end, stack, name, category, state: "", waker: Some(waker.into()) };
            self.threads.entry(waiter).or_default().add_marker(marker);
        }
        self.threads.values_mut().for_each(super::Thread::sort);
        Ok(is_cut.then(|| {
            format!("only the {MOST_MARKERS} longest waits show their wakers; --time chooses fewer")
        }))
    }
}
