//! Samples one by one, for the formats that keep their times.

use std::sync::Arc;

use dwell_analysis::report::View;
use dwell_analysis::{Frame, FrameId, Item, OtherView, Session, Stack, State, Waited};
use dwell_format::record::Body;
use hashbrown::HashMap;

/// Caches are emptied at this many entries, so that memory does not follow the recording's size.
pub(crate) const REMEMBERED: usize = 1 << 17;

/// `F` is what a format keeps of a frame.
#[derive(Clone)]
pub(crate) struct Sample<F> {
    /// The number of its file.
    pub input: usize,
    pub event: usize,
    pub time: Option<u64>,
    pub period: u64,
    pub pid: i32,
    pub tid: i32,
    pub comm: Arc<str>,
    pub cpu: Option<u32>,
    pub cgroup: Option<Arc<str>>,
    /// In which its period begins.
    pub state: Option<State>,
    pub waited: Option<Waited>,
    /// Innermost first, and never empty. Equal stacks mostly share one allocation.
    pub stack: Arc<[Arc<F>]>,
}

/// A thread's start or its exit.
#[derive(Clone, Copy)]
pub(crate) struct Milestone {
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub is_exit: bool,
}

impl Milestone {
    fn of(view: &OtherView<'_>) -> Option<Self> {
        let (task, is_exit) = match Body::parse(view.record).ok()?? {
            Body::Fork(task) => (task, false),
            Body::Exit(task) => (task, true),
            _ => return None,
        };
        // A thread that was there before the recording is announced by a fork without a time.
        let time = Some(view.origin.time).filter(|time| ![0, u64::MAX].contains(time))?;
        Some(Self { pid: task.pid, tid: task.tid, time, is_exit })
    }
}

pub(crate) enum Seen<F> {
    Sample(Sample<F>),
    /// Only if the session gives other records.
    Milestone(Milestone),
}

/// Hands the samples of `views` to `consume` in time order.
pub(crate) fn for_each<F: Send + Sync, E: From<dwell_analysis::Error> + Send>(
    session: &mut Session,
    views: &[View],
    convert: impl Fn(&Frame) -> F + Sync,
    mut consume: impl FnMut(Seen<F>) -> Result<(), E> + Send,
) -> Result<(), E> {
    let room = session.options().share_of(2 * REMEMBERED);
    session.render(
        || Converted { frames: HashMap::new(), stacks: HashMap::new(), room },
        |converted, item, resolver, samples: &mut Vec<Seen<F>>| {
            match item {
                Item::Sample(seen)
                    if views.iter().any(|it| it.events.contains(&seen.event_index)) =>
                {
                    samples.push(Seen::Sample(Sample {
                        input: seen.input().number,
                        event: seen.event_index,
                        time: seen.time(),
                        period: seen.sample.period,
                        pid: seen.sample.pid,
                        tid: seen.sample.tid,
                        comm: seen.comm.clone(),
                        cpu: seen.cpu(),
                        cgroup: seen.cgroup().cloned(),
                        state: seen.state(),
                        waited: seen.waited(),
                        stack: converted.stack(resolver.stack(seen), &convert),
                    }));
                }
                Item::Sample(_) => {}
                Item::Other(other) => samples.extend(Milestone::of(other).map(Seen::Milestone)),
            }
            Ok(())
        },
        |samples| samples.drain(..).try_for_each(&mut consume),
    )
}

/// A worker's memory of what it has converted.
struct Converted<F> {
    frames: HashMap<FrameId, Arc<F>>,
    stacks: HashMap<Box<[FrameId]>, Arc<[Arc<F>]>>,
    room: usize,
}

impl<F> Converted<F> {
    fn stack(&mut self, stack: Stack<'_>, convert: impl Fn(&Frame) -> F) -> Arc<[Arc<F>]> {
        if let Some(known) = self.stacks.get(stack.ids) {
            return known.clone();
        }
        if self.stacks.len().max(self.frames.len()) >= self.room {
            self.stacks.clear();
            self.frames.clear();
        }
        let frames: Arc<[_]> = (stack.ids.iter())
            .map(|&id| {
                self.frames.entry(id).or_insert_with(|| convert(stack.frame(id)).into()).clone()
            })
            .collect();
        self.stacks.insert(stack.ids.into(), frames.clone());
        frames
    }
}
