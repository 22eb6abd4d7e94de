//! Every wait of a timeline as a sample, with its waker.

use std::sync::Arc;

use dwell_analysis::causes::{self, Timeline};
use dwell_analysis::report::View;
use dwell_analysis::{Session, State, Waited};
use dwell_format::offcpu::TimeKind;
use dwell_format::wakes;
use hashbrown::HashMap;

use super::{Stack, names};
use crate::samples::Sample;

pub struct Waker {
    pub name: String,
    pub tid: Option<i32>,
    pub stack: Stack,
}

/// Gives the parts of waits that the session's filter and `views` keep.
pub fn for_each(
    timeline: &Timeline,
    session: &Session,
    views: &[View],
    mut consume: impl FnMut(Sample<Stack>, Option<Waker>),
) -> causes::Result<()> {
    let (events, selection) = (&session.header().events, session.selection());
    let chosen = views.iter().flat_map(|view| &view.events).copied();
    let event = |kind| chosen.clone().find(|&event| TimeKind::of(&events[event]) == Some(kind));
    let (blocked, preempted) = (event(TimeKind::Blocked), event(TimeKind::Preempted));
    let mut stacks: HashMap<_, Arc<[_]>> = HashMap::new();
    let mut stack = |id| {
        let convert = || timeline.stack(id).map(|frame| Arc::new(names(frame))).collect();
        stacks.entry(id).or_insert_with(convert).clone()
    };
    timeline.for_each_selected(&selection, |wait| {
        let (Some(event), state) = (match wait.state {
            wakes::State::Interruptible => (blocked, State::Interruptible),
            wakes::State::Uninterruptible => (blocked, State::Uninterruptible),
            wakes::State::Preempted | wakes::State::New => (preempted, State::Preempted),
        }) else {
            return;
        };
        let thread = timeline.thread(wait.thread);
        for piece in selection.windows.pieces(wait.begin..wait.end) {
            let (begin, end, duration) = (piece.start, piece.end, piece.end - piece.start);
            let woken = if wait.is_sleep() { wait.woken.clamp(begin, end) } else { end };
            let (runnable, waits) = (end - woken, Some(1));
            let sample = Sample {
                // A timeline has one machine and one clock.
                input: 0,
                event,
                time: Some(end),
                period: duration,
                pid: thread.pid,
                tid: thread.tid,
                comm: thread.name.clone(),
                cpu: None,
                cgroup: None,
                state: Some(state),
                waited: Some(Waited {
                    begin,
                    end,
                    duration,
                    runnable,
                    woken,
                    waits,
                    is_sum: false,
                }),
                stack: stack(wait.stack),
            };
            let waker = timeline.waker_name(&wait).map(|name| Waker {
                name: name.to_owned(),
                tid: wait.waker.map(|id| timeline.thread(id).tid),
                stack: stack(wait.waker_stack),
            });
            consume(sample, waker);
        }
    })
}
