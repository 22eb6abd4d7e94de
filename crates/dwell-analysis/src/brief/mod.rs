//! A profile with less to read: `--brief`, `--hide` and `--focus`.
//!
//! The result is a [`Profile`] again, so every output takes it. Each distinct stack is spelled out
//! as [`Step`]s, edited, and put together as frames.

mod credit;
mod overview;
mod pattern;
mod plumbing;
mod recursion;
mod roles;
mod steps;
#[cfg(test)]
mod tests;
mod threads;

use dwell_format::offcpu::TimeKind;
use hashbrown::HashMap;

pub(crate) use self::credit::Credit;
pub use self::overview::{Doings, HoldUp, overview};
pub use self::pattern::Pattern;
pub(crate) use self::plumbing::own_functions;
pub use self::recursion::without_depth;
pub(crate) use self::roles::{
    is_label, is_of_script_library, is_script, is_system, without_version,
};
use self::steps::{Assembler, Functions, Step};
pub use self::threads::{is_idle_name, without_count};
use crate::{FrameId, Profile, Row, StackId};

#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub is_brief: bool,
    /// Functions whose time goes to their callers.
    pub hide: Vec<Pattern>,
    /// If there are any, only stacks through these functions stay, and they start there.
    pub focus: Vec<Pattern>,
}

impl Shape {
    /// Whether it would leave every profile as it is.
    pub fn is_plain(&self) -> bool {
        !self.is_brief && self.hide.is_empty() && self.focus.is_empty()
    }

    /// The patterns that match nothing in `profile`.
    pub fn unmatched<'a>(&'a self, profile: &'a Profile) -> impl Iterator<Item = &'a Pattern> {
        let patterns = self.hide.iter().chain(&self.focus);
        patterns.filter(|pattern| !profile.frames.iter().any(|frame| pattern.matches_in(frame)))
    }

    /// Only `focus` takes weight away, and that still counts towards 100%.
    pub fn apply(&self, profile: &Profile) -> Profile {
        let (mut shaped, rows) = self.edit(profile);
        let mut rows: Vec<Row> = rows.into_iter().map(|(row, _)| row).collect();
        if self.is_brief {
            // Whether a thread waits for a lock shows only in the frames that have gone.
            let idle = self.focus.is_empty().then(|| threads::idle(profile));
            threads::pool(&mut rows, &idle.unwrap_or_default());
        }
        shaped.set_rows(rows);
        shaped
    }

    /// Like [`Shape::apply`], but each thread keeps its name, and Self goes to the program's
    /// function that waited, or that an interpreter was running.
    pub fn apply_by_thread(&self, profile: &Profile) -> Profile {
        let (mut shaped, mut rows) = self.edit(profile);
        let credit = Credit::new(profile);
        for (row, original) in &mut rows {
            let credited = profile.frame(credit.of(original).0);
            let is_it = |id: &&FrameId| match (&shaped.frame(**id).symbol, &credited.symbol) {
                (Some(one), Some(other)) => {
                    without_version(without_depth(&one.name)) == without_version(&other.name)
                }
                _ => false,
            };
            row.leaf = shaped.stack(row.stack).iter().find(is_it).copied().unwrap_or(row.leaf);
        }
        shaped.set_rows(rows.into_iter().map(|(row, _)| row).collect());
        shaped
    }

    /// The new frames and stacks, and the rows that are yet to be set, each with its original.
    fn edit<'a>(&self, profile: &'a Profile) -> (Profile, Vec<(Row, &'a Row)>) {
        let mut editor = Editor::new(self, profile);
        let mut edited = HashMap::new();
        let mut rows = Vec::with_capacity(profile.rows.len());
        for row in &profile.rows {
            let is_preempted = profile.events[row.event].time == Some(TimeKind::Preempted);
            let stack = *edited
                .entry((row.stack, row.leaf, is_preempted))
                .or_insert_with(|| editor.stack(row, is_preempted));
            rows.extend(stack.map(|stack| (Row { stack, ..row.clone() }, row)));
        }
        let (frames, stacks) = editor.assembler.finish(profile, &editor.functions);
        let shaped = Profile { events: profile.events.clone(), rows: vec![], frames, stacks };
        rows.iter_mut().for_each(|(row, _)| row.leaf = shaped.stack(row.stack)[0]);
        (shaped, rows)
    }
}

impl Profile {
    /// Merges the rows that have become equal, and adds the events' totals up again.
    fn set_rows(&mut self, rows: Vec<Row>) {
        let mut weighed: Vec<_> = (rows.into_iter())
            .map(|row| ((row.samples, row.period), Row { samples: 0, period: 0, ..row }))
            .collect();
        weighed.sort_by(|one, other| one.1.cmp(&other.1));
        self.events.iter_mut().for_each(|event| (event.samples, event.period) = (0, 0));
        for alike in weighed.chunk_by(|one, other| one.1 == other.1) {
            let samples = alike.iter().map(|((samples, _), _)| samples).sum();
            let period = alike.iter().map(|&((_, period), _)| period).fold(0, u64::saturating_add);
            let event = &mut self.events[alike[0].1.event];
            event.samples += samples;
            event.period = event.period.saturating_add(period);
            self.rows.push(Row { samples, period, ..alike[0].1.clone() });
        }
    }
}

struct Editor<'a> {
    shape: &'a Shape,
    profile: &'a Profile,
    functions: Functions,
    /// For each function of the recording.
    is_hidden: Vec<bool>,
    is_focused: Vec<bool>,
    assembler: Assembler,
}

impl<'a> Editor<'a> {
    fn new(shape: &'a Shape, profile: &'a Profile) -> Self {
        let functions = Functions::new(profile, shape.is_brief);
        let matching = |patterns: &[Pattern]| {
            let matches = |function: &steps::Function| {
                patterns.iter().any(|it| it.matches(function.name.as_deref(), &function.dso))
            };
            functions.all().iter().map(matches).collect()
        };
        let (is_hidden, is_focused) = (matching(&shape.hide), matching(&shape.focus));
        Self { shape, profile, functions, is_hidden, is_focused, assembler: Assembler::default() }
    }

    /// `None` if the row is out of focus.
    fn stack(&mut self, row: &Row, is_preempted: bool) -> Option<StackId> {
        let mut steps = self.functions.steps(self.profile.stack(row.stack), row.leaf);
        if !self.shape.focus.is_empty() {
            let first = steps.iter().position(|step| self.is_focused[step.function])?;
            steps.drain(..first);
        }
        steps.retain(|step| !self.is_hidden[step.function]);
        if steps.is_empty() {
            steps.push(self.functions.label("[hidden]", None));
        } else if self.shape.is_brief {
            steps = self.shorten(&steps, is_preempted);
        }
        Some(self.assembler.stack(&steps))
    }

    /// A stack of a critical path holds those of several threads, with a label after each.
    fn shorten(&mut self, mut steps: &[Step], is_preempted: bool) -> Vec<Step> {
        let mut short = Vec::new();
        while !steps.is_empty() {
            let is_link = |step: &Step| &*self.functions.of(step).dso.path == "[path]";
            let (thread, rest) =
                steps.split_at(steps.iter().position(is_link).unwrap_or(steps.len()));
            let plain = self.functions.without_plumbing(thread, is_preempted);
            short.extend(recursion::fold(&plain, &mut self.functions));
            short.extend(rest.first());
            steps = rest.get(1..).unwrap_or_default();
        }
        short
    }
}
