//! Samples one by one, for the formats that keep their times.

use std::sync::Arc;

use dwell_analysis::report::View;
use dwell_analysis::{Frame, FrameId, Item, OtherView, Session, Stack, State, Waited};
use dwell_format::record::Body;
use hashbrown::HashMap;

/// Over all workers. Caches are emptied at this many entries, so that memory does not follow the
/// recording's size.
const REMEMBERED: usize = 1 << 18;

/// What a format keeps of stacks. Workers call it side by side, and remember what it gives.
pub(crate) trait Convert: Sync {
    type Frame: Send;
    type Stack: Clone + Send;

    fn frame(&self, frame: &Frame) -> Self::Frame;

    /// `frames` are innermost first, and never empty.
    fn stack<'a>(&self, frames: impl DoubleEndedIterator<Item = &'a Self::Frame>) -> Self::Stack
    where
        Self::Frame: 'a;
}

/// `S` is a [`Convert::Stack`].
#[derive(Clone)]
pub(crate) struct Sample<S> {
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
    pub stack: S,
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

pub(crate) enum Seen<S> {
    Sample(Sample<S>),
    /// Only if the session gives other records.
    Milestone(Milestone),
}

/// Hands the samples of `views` to `consume` in time order.
pub(crate) fn for_each<C: Convert, E: From<dwell_analysis::Error> + Send>(
    session: &mut Session,
    views: &[View],
    convert: &C,
    mut consume: impl FnMut(Seen<C::Stack>) -> Result<(), E> + Send,
) -> Result<(), E> {
    let room = session.options().share_of(REMEMBERED);
    session.render(
        || Converted { frames: HashMap::new(), stacks: HashMap::new(), room },
        |converted, item, resolver, samples: &mut Vec<Seen<C::Stack>>| {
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
                        stack: converted.stack(resolver.stack(seen), convert),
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
struct Converted<C: Convert> {
    frames: HashMap<FrameId, C::Frame>,
    /// By a hash of their frames.
    stacks: HashMap<u128, C::Stack>,
    room: usize,
}

impl<C: Convert> Converted<C> {
    fn stack(&mut self, stack: Stack<'_>, convert: &C) -> C::Stack {
        if self.stacks.len().max(self.frames.len()) >= self.room {
            self.stacks.clear();
            self.frames.clear();
        }
        let anew = || {
            for &id in stack.ids {
                self.frames.entry(id).or_insert_with(|| convert.frame(stack.frame(id)));
            }
            convert.stack(stack.ids.iter().map(|id| &self.frames[id]))
        };
        self.stacks.entry(stack.digest()).or_insert_with(anew).clone()
    }
}
