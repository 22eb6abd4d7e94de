//! Stacks merged into a tree of named frames, in drawing order.

use std::borrow::Cow;
use std::collections::BTreeSet;

use dwell_analysis::brief::without_count;
use dwell_analysis::compare::{Judge, Verdict, function_identities};
use dwell_analysis::report::frame_labels;
use dwell_analysis::{Frame, Row, State};

use super::change::{self, End, Thinned};
use super::colours::Scheme;
use super::data::MOST_NODES;
use super::thin::Paths;
use super::{Input, Options};
use crate::table::Table;

/// The parts of a comparison.
pub const BASE: usize = 0;
pub const NOW: usize = 1;
/// The last part of a wall view. Recordings that do not tell it from blocked time have none.
pub const RUNNABLE: usize = 3;
const PARTS: usize = 4;
/// With more frames than this in all stacks, it pays to look for the thin ones first.
const MANY_FRAMES: usize = 8 << 20;

#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub width: u64,
    /// Running, preempted, blocked and runnable time in a wall view; [`BASE`] and [`NOW`] in a
    /// comparison.
    pub parts: [u64; PARTS],
}

impl Weights {
    pub fn largest_part(&self) -> usize {
        (0..PARTS).rev().max_by_key(|&part| self.parts[part]).unwrap_or(0)
    }

    pub fn add(&mut self, other: Self) {
        self.width = self.width.saturating_add(other.width);
        for (part, other) in self.parts.iter_mut().zip(other.parts) {
            *part = part.saturating_add(other);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Thread,
    User,
    Inlined,
    Kernel,
    Unnamed,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label<'a> {
    pub name: Cow<'a, str>,
    /// Empty for threads, and in a comparison, where two builds of a program must line up.
    pub binary: &'a str,
    pub kind: Kind,
}

pub struct Node {
    pub label: u32,
    pub depth: u32,
    /// The width of everything to its left.
    pub start: u64,
    pub weights: Weights,
    /// The part of the width that belongs to no child.
    pub own: u64,
    /// In a comparison.
    pub verdict: Option<Verdict>,
}

pub struct Tree<'a> {
    /// Each node is followed by its descendants. The first is the root.
    pub nodes: Vec<Node>,
    /// The nodes that were too thin to be made: how many have any width, and of which kinds they are.
    pub omitted: usize,
    pub omitted_kinds: BTreeSet<Kind>,
    labels: Table<Label<'a>>,
}

impl<'a> Tree<'a> {
    pub fn new(input: Input<'a>, scheme: Scheme, options: &Options<'a>) -> Self {
        let mut builder = Builder::new(scheme, options);
        match options.base {
            Some(base) => {
                builder.add(base, |_| BASE);
                builder.add(input, |_| NOW);
                builder.compare(&Judge::new(base, input, options.normalize, options.drift));
            }
            None => builder.add(input, |state| match state.filter(|_| scheme == Scheme::Wall) {
                None | Some(State::Running) => 0,
                Some(State::Preempted) => 1,
                Some(State::Blocked | State::Interruptible | State::Uninterruptible) => 2,
                Some(State::Runnable) => RUNNABLE,
            }),
        }
        builder.finish()
    }

    pub fn total(&self) -> Weights {
        self.nodes[0].weights
    }

    pub fn label(&self, node: &Node) -> &Label<'a> {
        &self.labels.values()[node.label as usize]
    }

    /// The root and the widest nodes whose `cost` fits in `budget`, in drawing order. Nodes of one
    /// width stay or go together, so each keeps its parent.
    pub fn widest(&self, mut budget: usize, mut cost: impl FnMut(&Node) -> usize) -> Vec<&Node> {
        let mut by_width: Vec<&Node> = self.nodes.iter().collect();
        by_width.sort_by_key(|node| std::cmp::Reverse(node.weights.width));
        let first_out = by_width.iter().find(|node| {
            budget = budget.saturating_sub(cost(node));
            budget == 0
        });
        let too_thin = first_out.map_or(0, |node| node.weights.width);
        self.nodes.iter().filter(|node| node.depth == 0 || node.weights.width > too_thin).collect()
    }
}

struct Builder<'a, 'o> {
    scheme: Scheme,
    options: &'o Options<'a>,
    labels: Table<Label<'a>>,
    /// The parent and label of each node. A parent precedes its children.
    links: Table<(u32, u32)>,
    /// The weight of the stacks that end at each node.
    own: Vec<Weights>,
    /// In a comparison: for [`BASE`] and [`NOW`], where each row ends, and later each node's verdict.
    ends: [Vec<End<'a>>; 2],
    verdicts: Vec<Verdict>,
    /// A thinner node only takes up its room.
    least_width: u64,
    omitted: usize,
    omitted_kinds: BTreeSet<Kind>,
}

impl<'a, 'o> Builder<'a, 'o> {
    fn new(scheme: Scheme, options: &'o Options<'a>) -> Self {
        let (mut labels, mut links) = (Table::default(), Table::default());
        let all = labels.index(Label { name: "all".into(), binary: "", kind: Kind::Thread });
        links.index((u32::MAX, all));
        let (ends, verdicts, omitted, omitted_kinds) = Default::default();
        Self {
            scheme,
            options,
            labels,
            links,
            own: vec![Weights::default()],
            ends,
            verdicts,
            least_width: 0,
            omitted,
            omitted_kinds,
        }
    }

    fn add(&mut self, input: Input<'a>, part_of: impl Fn(Option<State>) -> usize) {
        let Input { profile, view } = input;
        let frames: Vec<Vec<u32>> = profile.frames.iter().map(|f| self.frame_labels(f)).collect();
        let (mut path, compares) = (Vec::new(), self.scheme == Scheme::Change);
        // Neighbouring rows often start alike, and then they need no look-ups for that part.
        let mut previous: Vec<(u32, u32)> = Vec::new();
        let rows = || profile.rows.iter().filter(|row| view.events.contains(&row.event));
        let mut lengths = Vec::new();
        let frame_count: usize = rows().map(|row| profile.stack(row.stack).len()).sum();
        // A comparison's widths are known only once the stacks of both sides have met.
        if !compares && (frame_count > MANY_FRAMES || self.options.is_cramped) {
            let paths = Paths { profile, frames: &frames, reverse: self.options.reverse };
            let cuts = paths.cut(rows().map(|row| (row, self.thread_label(row))), MOST_NODES);
            (lengths, self.omitted) = (cuts.lengths, cuts.omitted);
        }
        let mut is_cut_off = Vec::new();
        for (number, row) in rows().enumerate() {
            path.clear();
            for frame in profile.stack(row.stack) {
                path.extend(&frames[frame.0 as usize]);
            }
            if compares {
                // Frames without names differ in number from build to build.
                let is_unnamed =
                    |label: u32| self.labels.values()[label as usize].name.starts_with('[');
                path.dedup_by(|one, other| one == other && is_unnamed(*one));
            }
            path.extend(self.thread_label(row));
            if !self.options.reverse {
                path.reverse();
            }
            if let Some(&length) = lengths.get(number) {
                is_cut_off.resize(self.labels.values().len(), false);
                let rest = path.len().min(length as usize)..;
                path.drain(rest).for_each(|label| is_cut_off[label as usize] = true);
            }
            let shared = path.iter().zip(&previous).take_while(|(a, (b, _))| *a == b).count();
            previous.truncate(shared);
            let mut node = previous.last().map_or(0, |&(_, node)| node);
            for &label in &path[shared..] {
                node = self.links.index((node, label));
                previous.push((label, node));
            }
            if compares {
                self.ends[part_of(row.state)].push((node, row));
                continue;
            }
            let mut weights = Weights { width: row.period, ..Weights::default() };
            weights.parts[part_of(row.state)] = row.period;
            self.own.resize(self.links.values().len(), Weights::default());
            self.own[node as usize].add(weights);
        }
        let labels = self.labels.values().iter().zip(is_cut_off);
        self.omitted_kinds.extend(labels.filter(|it| it.1).map(|(label, _)| label.kind));
    }

    fn thread_label(&mut self, row: &'a Row) -> Option<u32> {
        let compares = self.scheme == Scheme::Change;
        let name = Cow::Borrowed(if compares { without_count(&row.comm) } else { &row.comm });
        let label = Label { name, binary: "", kind: Kind::Thread };
        (!self.options.merge_threads).then(|| self.labels.index(label))
    }

    /// Innermost first.
    fn frame_labels(&mut self, frame: &'a Frame) -> Vec<u32> {
        if self.scheme == Scheme::Change {
            // A function lines up with itself whether or not a build inlined it.
            let kind = if frame.is_kernel { Kind::Kernel } else { Kind::User };
            let label = |name| self.labels.index(Label { name, binary: "", kind });
            return function_identities(frame).map(label).collect();
        }
        let binary = &*frame.dso.short_name;
        let labels = frame_labels(frame).enumerate().map(|(index, name)| {
            let kind = match () {
                () if frame.is_kernel => Kind::Kernel,
                () if index < frame.inlined.len() => Kind::Inlined,
                () if frame.symbol.is_none() || binary == "[unknown]" => Kind::Unnamed,
                () => Kind::User,
            };
            self.labels.index(Label { name, binary, kind })
        });
        labels.collect()
    }

    /// Weighs and judges a comparison, and drops the nodes beneath those that are too thin.
    fn compare(&mut self, judge: &Judge) {
        let links = std::mem::take(&mut self.links).into_values();
        let Thinned { links, own, verdicts, least_width, omitted } =
            change::thin(&links, &self.ends, self.options.normalize, judge);
        links.into_iter().for_each(|link| _ = self.links.index(link));
        (self.own, self.verdicts) = (own, verdicts);
        (self.least_width, self.omitted) = (least_width, omitted);
    }

    fn finish(self) -> Tree<'a> {
        let (links, mut weights) = (self.links.values(), self.own.clone());
        for node in (1..links.len()).rev() {
            let child = weights[node];
            weights[links[node].0 as usize].add(child);
        }

        // Siblings lie together, by name. In a wall view like colours come together first.
        let mut children: Vec<usize> = (1..links.len()).collect();
        children.sort_unstable_by_key(|&node| {
            let (parent, label) = links[node];
            let colour = (self.scheme == Scheme::Wall).then(|| weights[node].largest_part());
            (parent, colour, &self.labels.values()[label as usize])
        });
        let mut first_child = vec![children.len(); links.len()];
        for (position, &node) in children.iter().enumerate().rev() {
            first_child[links[node].0 as usize] = position;
        }

        let mut nodes = Vec::with_capacity(links.len());
        let mut pending = vec![(0, 0, 0u64)];
        while let Some((node, depth, start)) = pending.pop() {
            let (label, own) = (links[node].1, self.own[node].width);
            let verdict = self.verdicts.get(node).copied();
            nodes.push(Node { label, depth, start, weights: weights[node], own, verdict });
            // A frame's running time is painted at its left, so its own share of that goes there.
            let indent = if self.scheme == Scheme::Wall { self.own[node].parts[0] } else { 0 };
            let (first, mut next_start) = (pending.len(), start.saturating_add(indent));
            let siblings = children[first_child[node]..].iter();
            for &child in siblings.take_while(|&&child| links[child].0 as usize == node) {
                if weights[child].width >= self.least_width {
                    pending.push((child, depth + 1, next_start));
                }
                next_start = next_start.saturating_add(weights[child].width);
            }
            pending[first..].reverse();
        }
        let Self { labels, omitted, omitted_kinds, .. } = self;
        Tree { nodes, omitted, omitted_kinds, labels }
    }
}
