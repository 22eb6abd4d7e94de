//! Samples one by one, for the formats that keep their times.

use std::sync::Arc;

use dwell_analysis::report::View;
use dwell_analysis::{Frame, FrameId, Item, Session, Stack};
use dwell_format::offcpu::{self, TimeKind, WaitState};
use hashbrown::HashMap;

/// Caches are emptied at this many entries, so that memory does not follow the recording's size.
pub(crate) const REMEMBERED: usize = 1 << 17;

/// `F` is what a format keeps of a frame.
pub(crate) struct Sample<F> {
    pub event: usize,
    pub kind: Option<TimeKind>,
    pub time: Option<u64>,
    pub period: u64,
    pub pid: i32,
    pub tid: i32,
    pub comm: Arc<str>,
    pub cpu: Option<u32>,
    pub cgroup: Option<Arc<str>>,
    pub state: Option<WaitState>,
    /// Whether it adds up short waits, whose places in time are unknown.
    pub is_total: bool,
    /// Innermost first, and never empty. Equal stacks mostly share one allocation.
    pub stack: Arc<[Arc<F>]>,
}

/// Hands the samples of `views` to `consume` in time order.
pub(crate) fn for_each<F: Send + Sync, E: From<dwell_analysis::Error> + Send>(
    session: &mut Session,
    views: &[View],
    convert: impl Fn(&Frame) -> F + Sync,
    mut consume: impl FnMut(Sample<F>) -> Result<(), E> + Send,
) -> Result<(), E> {
    let kinds: Vec<_> = session.header().events.iter().map(TimeKind::of).collect();
    session.render(
        || Converted { frames: HashMap::new(), stacks: HashMap::new() },
        |converted, item, resolver, samples: &mut Vec<Sample<F>>| {
            if let Item::Sample(seen) = item
                && views.iter().any(|view| view.events.contains(&seen.event_index))
            {
                samples.push(Sample {
                    event: seen.event_index,
                    kind: kinds[seen.event_index],
                    time: seen.time(),
                    period: seen.sample.period,
                    pid: seen.sample.pid,
                    tid: seen.sample.tid,
                    comm: seen.comm.clone(),
                    cpu: seen.cpu(),
                    cgroup: seen.cgroup().cloned(),
                    state: seen.state(),
                    is_total: offcpu::is_total(seen.event, &seen.sample),
                    stack: converted.stack(resolver.stack(seen), &convert),
                });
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
}

impl<F> Converted<F> {
    fn stack(&mut self, stack: Stack<'_>, convert: impl Fn(&Frame) -> F) -> Arc<[Arc<F>]> {
        if let Some(known) = self.stacks.get(stack.ids) {
            return known.clone();
        }
        if self.stacks.len().max(self.frames.len()) >= REMEMBERED {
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
