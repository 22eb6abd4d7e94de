//! A critical path as an ordinary profile, which every output takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use dwell_format::offcpu::TimeKind;
use hashbrown::HashMap;

use super::path::Part;
use super::{Activity, Path, Result, Selection, StackRef, Timeline};
use crate::report::View;
use crate::{Dso, EventTotal, Frame, FrameId, Labels, Profile, Row, StackId, State, Symbol};

/// The events of the profile, in place of the recording's.
const KINDS: [(TimeKind, &str); 3] = [
    (TimeKind::Running, "running"),
    (TimeKind::Blocked, "blocked"),
    (TimeKind::Preempted, "runnable"),
];

impl View {
    /// The one view of a profile from [`crate::Session::critical_path`].
    pub fn critical_path() -> Self {
        let (name, events) = ("critical-path".to_owned(), (0..KINDS.len()).collect());
        Self { name, events, is_time: true, is_wall: true, is_path: true }
    }
}

/// A frame of the recording, or one that stands for a link or a cause.
#[derive(PartialEq, Eq, Hash)]
enum Source {
    Recorded(FrameId),
    Label(String),
}

struct Builder<'a> {
    timeline: &'a Timeline,
    profile: Profile,
    frames: HashMap<Source, FrameId>,
    stacks: HashMap<Vec<FrameId>, StackId>,
    labels: Arc<Dso>,
}

impl Timeline {
    /// The paths of the selected threads, each of which adds up to its selected time.
    pub(crate) fn critical_path(&self, selection: &Selection) -> Result<Profile> {
        let name: Arc<str> = "[path]".into();
        let labels = Arc::new(Dso { path: name.clone(), short_name: name, build_id: Vec::new() });
        let (profile, frames, stacks) = Default::default();
        let mut builder = Builder { timeline: self, profile, frames, stacks, labels };
        let mut admits = selection.stacks(self);
        for id in selection.roots(self)? {
            let mut path = Path::new(self);
            selection
                .windows
                .pieces(self.life(id))
                .try_for_each(|times| path.explain(id, times))?;
            let mut periods = BTreeMap::new();
            for (part, time) in path.parts() {
                if admits(path.own_stack(&part)) {
                    let key = (state_of(part.activity), builder.stack(&path, &part));
                    *periods.entry(key).or_insert(0) += time;
                }
            }
            let thread = self.thread(id);
            for (((event, state), stack), period) in periods {
                let (pid, tid, comm) = (thread.pid, thread.tid, thread.name.clone());
                let state = Some(state);
                let labels = Labels { event, pid, tid, comm, state, ..Labels::default() }.into();
                let leaf = builder.profile.stack(stack)[0];
                builder.profile.rows.push(Row { labels, leaf, stack, samples: 1, period });
            }
        }
        let mut profile = builder.profile;
        for (event, (kind, name)) in KINDS.into_iter().enumerate() {
            let rows = profile.rows.iter().filter(|row| row.event == event);
            let samples = rows.clone().count() as u64;
            let period = rows.map(|row| row.period).fold(0, u64::saturating_add);
            profile.events.push(EventTotal {
                name: name.to_owned(),
                time: Some(kind),
                has_stacks: true,
                samples,
                period,
                unfiltered_samples: samples,
                unfiltered_period: period,
            });
        }
        Ok(profile)
    }
}

/// With its index in [`KINDS`].
fn state_of(activity: Activity) -> (usize, State) {
    match activity {
        Activity::Running => (0, State::Running),
        Activity::Runnable | Activity::Throttled => (2, State::Runnable),
        _ => (1, State::Blocked),
    }
}

impl Builder<'_> {
    /// Innermost first: the cause, then each thread's frames and the link that led to it.
    fn stack(&mut self, path: &Path<'_>, part: &Part) -> StackId {
        let mut frames = Vec::new();
        if part.activity != Activity::Running || part.stack == StackRef::default() {
            frames.push(self.frame(Source::Label(format!("[{}]", part.activity.name()))));
        }
        self.extend(&mut frames, part.stack);
        let link = |id: u32| &path.links[id as usize];
        for link in std::iter::successors(part.link.map(link), |it| it.parent.map(link)) {
            let name = link.name.as_deref();
            let label =
                name.map_or("[more threads]".to_owned(), |it| format!("[waiting for {it}]"));
            frames.push(self.frame(Source::Label(label)));
            self.extend(&mut frames, link.stack);
        }
        *self.stacks.entry(frames).or_insert_with_key(|frames| {
            self.profile.stacks.push(frames);
            StackId(self.profile.stack_count() as u32 - 1)
        })
    }

    fn extend(&mut self, frames: &mut Vec<FrameId>, stack: StackRef) {
        let recorded = &self.timeline.stacks[stack.0 as usize];
        frames.extend(recorded.iter().map(|&id| self.frame(Source::Recorded(id))));
    }

    fn frame(&mut self, source: Source) -> FrameId {
        let frames = &mut self.profile.frames;
        *self.frames.entry(source).or_insert_with_key(|source| {
            let offset = frames.len() as u64;
            frames.push(match source {
                Source::Recorded(id) => self.timeline.frames[id.0 as usize].clone(),
                Source::Label(name) => Frame {
                    dso: self.labels.clone(),
                    offset,
                    is_kernel: false,
                    symbol: Some(Symbol { name: name.as_str().into(), start: offset }),
                    inlined: Vec::new(),
                    line: None,
                    origin: None,
                },
            });
            FrameId(offset as u32)
        })
    }
}
