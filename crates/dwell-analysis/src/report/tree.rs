//! Call trees, grown on demand.
//!
//! A whole tree for each entry would take memory by the square of the stacks' depth. So a branch is
//! only the list of stacks that pass through it, and is split when someone looks beneath it.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::table::Numbering;
use super::{Entry, NodeId, Table, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From callers down to the functions that they call.
    Caller,
    /// From a function up to its callers.
    Callee,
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

/// What is left of a stack: `chain[start..end]`, to be read from the end that the order gives.
#[derive(Clone, Copy)]
struct Path {
    bundle: u32,
    start: usize,
    end: usize,
}

/// A table's items, less the differences that no tree shows. Stacks mostly differ in addresses
/// alone, so there are several times fewer bundles than items.
pub(super) struct Forest {
    bundles: Vec<Bundle>,
    /// The bundles of each entry, by its number.
    members: Vec<Vec<u32>>,
}

struct Bundle {
    first_item: usize,
    weight: Weight,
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
        self.end - self.start
    }

    fn index(&self, order: Order, step: usize) -> usize {
        match order {
            Order::Callee => self.start + step,
            Order::Caller => self.end - 1 - step,
        }
    }

    fn advance(&mut self, order: Order, steps: usize) {
        match order {
            Order::Callee => self.start += steps,
            Order::Caller => self.end -= steps,
        }
    }
}

impl Table<'_> {
    /// The empty branch from which an entry's tree grows.
    pub fn trunk(&self, entry: &Entry, order: Order, start: Start) -> Branch {
        let path = |&bundle: &u32| {
            let row = self.items[self.bundle(bundle).first_item].row;
            let span = self.stacks.span(row.stack);
            let mut path = Path { bundle, start: span.start, end: span.end };
            if start == Start::AtEntry || self.sampled_place(row) != entry.place {
                let is_entry = |&step: &usize| {
                    let site = self.stacks.chain[path.index(order, step)];
                    self.place_of_site[site as usize] == entry.place
                };
                let before = (0..path.len()).find(is_entry).unwrap_or(0);
                path.advance(order, before);
            }
            path
        };
        let onward = self.forest().members[entry.number as usize].iter().map(path).collect();
        Branch { run: Vec::new(), weight: entry.total, ending: Weight::default(), order, onward }
    }

    /// The branches beneath `parent` with a period of `least` or more, heaviest first.
    pub fn branches(&self, parent: &Branch, least: u64) -> Vec<Branch> {
        let order = parent.order;
        let mut groups: HashMap<NodeId, (Weight, Vec<Path>)> = HashMap::new();
        for path in &parent.onward {
            let (weight, paths) = groups.entry(self.node_at(path, order, 0)).or_default();
            *weight += &self.bundle(path.bundle).weight;
            paths.push(*path);
        }
        let heavy = groups.into_values().filter(|(weight, _)| weight.period >= least);
        let mut branches: Vec<Branch> =
            heavy.map(|(weight, paths)| self.follow(paths, weight, order)).collect();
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
        std::iter::from_fn(move || {
            let (branch, node) = pending.pop()?;
            fork(&branch, node.depth + 1, &mut pending);
            Some(node)
        })
    }

    fn forest(&self) -> &Forest {
        self.forest.get_or_init(|| {
            let mut numbers = Numbering::new();
            let mut bundles: Vec<Bundle> = Vec::new();
            let mut bundle_led_by = vec![None; self.items.len()];
            for (index, item) in self.items.iter().enumerate() {
                let sites = self.stacks.chain[self.stacks.span(item.row.stack)].iter();
                let shown = sites.map(|&site| {
                    pair(self.stacks.nodes[site as usize].0, self.place_of_site[site as usize])
                });
                let credited = pair(item.context, self.sampled_place(item.row));
                let number = numbers.number(shown.chain([credited]));
                match bundles.get_mut(number as usize) {
                    Some(bundle) => bundle.weight += &item.weight,
                    None => {
                        bundles.push(Bundle { first_item: index, weight: item.weight });
                        bundle_led_by[index] = Some(number);
                    }
                }
            }
            let mut members = vec![Vec::new(); self.entries().len()];
            self.credit(|entry, item, _| members[entry as usize].extend(bundle_led_by[item]));
            Forest { bundles, members }
        })
    }

    fn bundle(&self, number: u32) -> &Bundle {
        &self.forest().bundles[number as usize]
    }

    fn node_at(&self, path: &Path, order: Order, step: usize) -> NodeId {
        self.stacks.nodes[self.stacks.chain[path.index(order, step)] as usize]
    }

    /// The branch of `paths`, which share their first node.
    fn follow(&self, mut paths: Vec<Path>, weight: Weight, order: Order) -> Branch {
        let first = paths[0];
        let mut run: Vec<NodeId> =
            (0..first.len()).map(|step| self.node_at(&first, order, step)).collect();
        for path in &paths[1..] {
            let reach = run.len().min(path.len());
            let parts = |&step: &usize| self.node_at(path, order, step) != run[step];
            run.truncate((1..reach).find(parts).unwrap_or(reach));
        }
        let mut ending = Weight::default();
        paths.retain_mut(|path| {
            path.advance(order, run.len());
            if path.len() == 0 {
                ending += &self.bundle(path.bundle).weight;
            }
            path.len() > 0
        });
        Branch { run, weight, ending, order, onward: paths }
    }
}

/// One word, since a list of words is hashed in one go.
fn pair(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
