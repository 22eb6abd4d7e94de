//! Call trees, grown on demand.
//!
//! A whole tree for each entry would take memory by the square of the stacks' depth. So a branch is
//! only the list of stacks that pass through it, and is split when someone looks beneath it.

use std::cmp::Reverse;
use std::ops::Range;

use hashbrown::HashMap;

use super::forest::{DEEP, STRIDE};
use super::{Entry, NodeId, Table, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From callers down to the functions that they call.
    Caller,
    /// From a function up to its callers.
    Callee,
}

impl Order {
    /// Where in the chain a stack's site is, so many steps from its beginning.
    #[inline]
    pub(super) fn index(self, span: &Range<usize>, step: usize) -> usize {
        match self {
            Self::Callee => span.start + step,
            Self::Caller => span.end - 1 - step,
        }
    }
}

/// Where the stack of a sample that hit the entry itself begins. Other stacks begin at the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// As in perf, which thereby shows who called the entry among what the entry calls.
    WholeStack,
    AtEntry,
}

/// The branches that a walk leaves out.
#[derive(Clone, Copy, Debug)]
pub enum Prune {
    Below(u64),
    /// Below this fraction of [`Node::among`].
    BelowShare(f64),
}

/// A run of calls that a set of stacks share, up to where they part or one of them ends.
pub struct Branch {
    pub run: Vec<NodeId>,
    pub weight: Weight,
    /// The stacks that end with the run.
    pub ending: Weight,
    order: Order,
    onward: Vec<Path>,
}

/// What is left of a stack: a part of the chain, to be read from the end that the order gives.
#[derive(Clone, Copy)]
struct Path {
    start: usize,
    length: u32,
    bundle: u32,
}

/// A branch, as a walk meets it.
#[derive(Debug)]
pub struct Node {
    pub depth: usize,
    pub run: Vec<NodeId>,
    pub weight: Weight,
    pub ending: Weight,
    /// The period of it and all its siblings, the pruned ones too.
    pub among: u64,
    /// Among the siblings that the walk shows.
    pub is_first: bool,
    pub is_last: bool,
}

impl Branch {
    pub fn has_branches(&self) -> bool {
        !self.onward.is_empty()
    }
}

impl Path {
    fn len(&self) -> usize {
        self.length as usize
    }

    fn index(&self, order: Order, step: usize) -> usize {
        order.index(&(self.start..self.start + self.len()), step)
    }

    fn advance(&mut self, order: Order, steps: usize) {
        self.length -= steps as u32;
        if order == Order::Callee {
            self.start += steps;
        }
    }
}

impl Table<'_> {
    /// The empty branch from which an entry's tree grows.
    pub fn trunk(&self, entry: &Entry, order: Order, start: Start) -> Branch {
        let path = |(bundle, before): (u32, Option<usize>)| {
            let row = self.bundle_row(bundle);
            let span = self.stacks.span(row.stack);
            let mut path = Path { bundle, start: span.start, length: span.len() as u32 };
            if start == Start::AtEntry || self.sampled_place(row) != entry.place {
                let is_entry = |&step: &usize| {
                    let site = self.stacks.chain[path.index(order, step)];
                    self.place_of_site[site as usize] == entry.place
                };
                let before = before.or_else(|| (0..path.len()).find(is_entry));
                path.advance(order, before.unwrap_or(0));
            }
            path
        };
        let onward = self.members(entry, order).map(path).collect();
        Branch { run: Vec::new(), weight: entry.total, ending: Weight::default(), order, onward }
    }

    /// The branches beneath `parent` with a period of `least` or more, heaviest first.
    pub fn branches(&self, parent: &Branch, least: u64) -> Vec<Branch> {
        let order = parent.order;
        // Most groups are too light to be shown, so they are weighed before any gets its paths.
        let (mut numbers, mut sums) = (HashMap::new(), Vec::<(Weight, usize)>::new());
        let group = |path: &Path| {
            let next = sums.len() as u32;
            let number = *numbers.entry(self.node_at(path, order, 0)).or_insert(next);
            sums.extend((number == next).then(|| (Weight::default(), 0)));
            sums[number as usize].0 += &self.bundle_weight(path.bundle);
            sums[number as usize].1 += 1;
            number
        };
        let groups: Vec<u32> = parent.onward.iter().map(group).collect();
        let room = |(weight, count): &(Weight, _)| {
            (weight.period >= least).then(|| Vec::with_capacity(*count))
        };
        let mut lists: Vec<Option<Vec<Path>>> = sums.iter().map(room).collect();
        for (path, number) in parent.onward.iter().zip(groups) {
            lists[number as usize].iter_mut().for_each(|paths| paths.push(*path));
        }
        let follow =
            |(paths, (weight, _)): (Option<_>, _)| Some(self.follow(paths?, weight, order));
        let mut branches: Vec<Branch> = lists.into_iter().zip(sums).filter_map(follow).collect();
        branches.sort_unstable_by_key(|branch| (Reverse(branch.weight.period), branch.run[0]));
        branches
    }

    /// The tree beneath `trunk`, depth first, with at most `most` branches at each fork.
    pub fn walk(&self, trunk: Branch, prune: Prune, most: usize) -> impl Iterator<Item = Node> {
        let fork = move |parent: &Branch, depth: usize, pending: &mut Vec<(Branch, Node)>| {
            let among = parent.weight.period.saturating_sub(parent.ending.period);
            let least = match prune {
                Prune::Below(period) => period,
                Prune::BelowShare(share) => (among as f64 * share) as u64,
            };
            let mut branches = self.branches(parent, least);
            branches.truncate(most);
            let count = branches.len();
            for (index, mut branch) in branches.into_iter().enumerate().rev() {
                let node = Node {
                    depth,
                    run: std::mem::take(&mut branch.run),
                    weight: branch.weight,
                    ending: branch.ending,
                    among,
                    is_first: index == 0,
                    is_last: index + 1 == count,
                };
                pending.push((branch, node));
            }
        };
        let mut pending = Vec::new();
        fork(&trunk, 0, &mut pending);
        drop(trunk);
        std::iter::from_fn(move || {
            let (branch, node) = pending.pop()?;
            fork(&branch, node.depth + 1, &mut pending);
            Some(node)
        })
    }

    #[inline]
    fn node_at(&self, path: &Path, order: Order, step: usize) -> NodeId {
        self.stacks.nodes()[self.stacks.chain[path.index(order, step)] as usize]
    }

    /// The branch of `paths`, which share their first node.
    fn follow(&self, mut paths: Vec<Path>, weight: Weight, order: Order) -> Branch {
        let (first, mut length) = (paths[0], paths[0].len());
        for path in &paths[1..] {
            if length == 1 {
                break;
            }
            let reach = length.min(path.len());
            let parts = |&step: &usize| {
                self.node_at(path, order, step) != self.node_at(&first, order, step)
            };
            let alike = self.known_alike(&first, path, reach, order);
            length = (1..alike.start)
                .find(parts)
                .or_else(|| (alike.end..reach).find(parts))
                .unwrap_or(reach);
        }
        let run: Vec<_> = (0..length).map(|step| self.node_at(&first, order, step)).collect();
        let mut ending = Weight::default();
        paths.retain_mut(|path| {
            path.advance(order, run.len());
            if path.len() == 0 {
                ending += &self.bundle_weight(path.bundle);
            }
            path.len() > 0
        });
        Branch { run, weight, ending, order, onward: paths }
    }

    /// Some of the first `reach` steps of two paths, on which their digests show that they agree.
    #[inline]
    fn known_alike(&self, one: &Path, other: &Path, reach: usize, order: Order) -> Range<usize> {
        if reach < DEEP {
            return 1..1;
        }
        let [(ours, passed), (theirs, they_passed)] = [one, other].map(|path| {
            let passed = self.stacks.span(self.bundle_row(path.bundle).stack).len() - path.len();
            (self.digests(path.bundle, order), passed)
        });
        if passed != they_passed {
            return 1..1;
        }
        let (first, last) = (passed / STRIDE, (passed + reach) / STRIDE - 1);
        let gap = |stride: usize| ours[stride].wrapping_sub(theirs[stride]);
        let steps_through = |stride: usize| (stride + 1) * STRIDE - passed;
        match gap(last) {
            0 => 1..steps_through(last),
            whole if whole == gap(first) => steps_through(first)..steps_through(last),
            _ => 1..1,
        }
    }
}
