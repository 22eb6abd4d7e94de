//! The workers' share of the pass that makes a timeline: all that does not depend on order.

use std::ops::Range;
use std::sync::Arc;

use dwell_format::record::{Body, Task};
use dwell_format::wakes::{self, State};
use dwell_tasks::Space;
use hashbrown::HashSet;

use crate::{Frame, FrameId, Item, OtherView, Resolver, SampleView, Waited};

/// What a worker takes from a batch, for the one thread that adds it up in order.
#[derive(Default)]
pub(super) struct Harvest {
    /// The number of the file that the finds are from.
    pub input: usize,
    pub finds: Vec<Find>,
    /// Those that this worker had not met.
    pub frames: Vec<(FrameId, Frame)>,
    pub stacks: Vec<FrameId>,
    pub payloads: Vec<u8>,
}

/// Ranges are of the harvest's stacks or payloads.
pub(super) enum Find {
    Tick {
        ids: (i32, i32),
        time: u64,
        period: u64,
        stack: Range<usize>,
    },
    /// A sample of one of the ordinary events of waits.
    Plain {
        ids: (i32, i32),
        wait: Plain,
        stack: Range<usize>,
    },
    Payload {
        bytes: Range<usize>,
        stack: Range<usize>,
        space: Option<(i32, Arc<Space>)>,
    },
    Name {
        ids: (i32, i32),
        name: Arc<str>,
        is_exec: bool,
        time: u64,
    },
    Fork(Task),
    Exit(Task),
}

#[derive(Clone, Copy)]
pub(super) struct Plain {
    pub state: State,
    pub waited: Waited,
}

fn ids(view: &SampleView<'_>) -> (i32, i32) {
    (view.sample.pid, view.sample.tid)
}

fn plain(view: &SampleView<'_>) -> Option<Plain> {
    let state = match view.state()? {
        crate::State::Preempted => State::Preempted,
        crate::State::Uninterruptible => State::Uninterruptible,
        _ => State::Interruptible,
    };
    Some(Plain { state, waited: view.waited()? })
}

fn task_find(other: &OtherView<'_>) -> Option<Find> {
    match Body::parse(other.record).ok()?? {
        Body::Comm(comm) => Some(Find::Name {
            ids: (comm.pid, comm.tid),
            name: other.comm.clone(),
            is_exec: comm.is_exec,
            time: other.origin.time,
        }),
        Body::Fork(task) => Some(Find::Fork(task)),
        Body::Exit(task) => Some(Find::Exit(task)),
        _ => None,
    }
}

impl Harvest {
    /// `clock` is the event whose samples stand for running time.
    pub fn add(
        &mut self,
        item: Item<'_>,
        resolver: &mut Resolver<'_>,
        seen: &mut HashSet<FrameId>,
        has_wakers: bool,
        clock: Option<usize>,
    ) {
        self.input = match item {
            Item::Other(other) => other.input.number,
            Item::Sample(view) => view.input().number,
        };
        let find = match item {
            Item::Other(other) => task_find(other),
            Item::Sample(view) if wakes::is_event(view.event) => {
                Some(self.payload(view, resolver, seen))
            }
            Item::Sample(view) if has_wakers && Some(view.event_index) == clock => {
                let (time, period) = (view.sample.time, view.sample.period);
                let stack = self.stack(view, resolver, seen);
                Some(Find::Tick { ids: ids(view), time, period, stack })
            }
            Item::Sample(view) => {
                plain(view).filter(|wait| !has_wakers || !wait.waited.is_sum).map(|wait| {
                    let stack = self.stack(view, resolver, seen);
                    Find::Plain { ids: ids(view), wait, stack }
                })
            }
        };
        self.finds.extend(find);
    }

    fn stack(
        &mut self,
        view: &SampleView<'_>,
        resolver: &mut Resolver<'_>,
        seen: &mut HashSet<FrameId>,
    ) -> Range<usize> {
        let (start, stack) = (self.stacks.len(), resolver.stack(view));
        self.stacks.extend(stack.ids);
        for &id in stack.ids.iter().filter(|&&id| seen.insert(id)) {
            self.frames.push((id, stack.frame(id).clone()));
        }
        start..self.stacks.len()
    }

    fn payload(
        &mut self,
        view: &SampleView<'_>,
        resolver: &mut Resolver<'_>,
        seen: &mut HashSet<FrameId>,
    ) -> Find {
        let (start, (pid, tid)) = (self.payloads.len(), ids(view));
        self.payloads.extend(view.sample.raw);
        let has_chain = !view.sample.callchain.is_empty();
        let stack = if has_chain { self.stack(view, resolver, seen) } else { 0..0 };
        let space = (has_chain && pid != tid).then(|| (pid, view.thread.space.clone()));
        Find::Payload { bytes: start..self.payloads.len(), stack, space }
    }
}
