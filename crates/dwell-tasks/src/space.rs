//! An address space: cheap to snapshot, and cheap to change while snapshots are held.

use std::cell::Cell;
use std::sync::Arc;

use dwell_symbols::{AddressSpace, Binary};

use crate::{Image, Mapping};

/// The maps are the leaves of a tree, and a change copies only the nodes above its own.
const WIDEST_NODE: usize = 12;

#[derive(Clone)]
pub struct Map {
    pub start: u64,
    pub end: u64,
    /// An address less this is its offset in the image. Cutting a map does not change it.
    pub bias: u64,
    pub image: Arc<Image>,
    /// The record that made it, with its protection and flags. Kept only while recording.
    pub(crate) origin: Option<Arc<Mapping>>,
}

impl Map {
    #[inline]
    fn place(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        Some((self.image.binary()?, address.wrapping_sub(self.bias)))
    }
}

/// Sorted, disjoint, and never empty.
#[derive(Clone)]
enum Node {
    Maps(Arc<[Map]>),
    /// Each with the start of its first map.
    Nodes(Arc<[(u64, Node)]>),
}

#[derive(Clone, Default)]
pub struct Space {
    root: Option<Node>,
    /// Two spaces of one machine with the same version are the same. The empty one has 0.
    pub version: u64,
}

impl Space {
    #[inline]
    pub fn map_at(&self, address: u64) -> Option<&Map> {
        let mut node = self.root.as_ref()?;
        loop {
            match node {
                Node::Nodes(nodes) => {
                    node = &nodes[nodes.partition_point(|it| it.0 <= address).checked_sub(1)?].1;
                }
                Node::Maps(maps) => {
                    let map =
                        &maps[maps.partition_point(|it| it.start <= address).checked_sub(1)?];
                    return (address < map.end).then_some(map);
                }
            }
        }
    }

    pub fn maps(&self) -> impl Iterator<Item = &Map> {
        let mut pending = Vec::from_iter(&self.root);
        let next_leaf = move || loop {
            match pending.pop()? {
                Node::Nodes(nodes) => pending.extend(nodes.iter().rev().map(|(_, node)| node)),
                Node::Maps(maps) => return Some(maps.iter()),
            }
        };
        std::iter::from_fn(next_leaf).flatten()
    }

    /// Whether inserting `new` would change nothing, as when a JIT protects its code anew.
    pub(crate) fn covers(&self, new: &Map) -> bool {
        self.map_at(new.start).is_some_and(|old| {
            old.end >= new.end && old.bias == new.bias && Arc::ptr_eq(&old.image, &new.image)
        })
    }

    /// Puts `new`, or nothing, in place of whatever lies in `start..end`.
    pub(crate) fn replace(&mut self, start: u64, end: u64, new: Option<Map>) {
        let root = self.root.take().unwrap_or_else(|| Node::Maps(Arc::default()));
        let mut level = root.replaced(start, end, new);
        while level.len() > 1 {
            level = split(level, |nodes| (nodes[0].0, Node::Nodes(nodes)));
        }
        self.root = level.pop().map(|(_, root)| root);
    }
}

impl Node {
    /// The nodes that take its place, each with its start.
    fn replaced(&self, start: u64, end: u64, mut new: Option<Map>) -> Vec<(u64, Self)> {
        match self {
            Self::Maps(maps) => {
                let before = (maps.iter().filter(|map| map.start < start))
                    .map(|map| Map { end: map.end.min(start), ..map.clone() });
                let after = (maps.iter().filter(|map| map.end > end))
                    .map(|map| Map { start: map.start.max(end), ..map.clone() });
                let mut kept = Vec::with_capacity(maps.len() + 2);
                kept.extend(before.chain(new).chain(after));
                split(kept, |maps| (maps[0].start, Self::Maps(maps)))
            }
            Self::Nodes(nodes) => {
                let first = nodes.partition_point(|node| node.0 <= start).saturating_sub(1);
                let last = nodes.partition_point(|node| node.0 < end).max(first + 1);
                let mut kept = Vec::with_capacity(nodes.len() + 1);
                kept.extend_from_slice(&nodes[..first]);
                for (_, node) in &nodes[first..last] {
                    kept.extend(node.replaced(start, end, new.take()));
                }
                kept.extend_from_slice(&nodes[last..]);
                split(kept, |nodes| (nodes[0].0, Self::Nodes(nodes)))
            }
        }
    }
}

fn split<T>(children: Vec<T>, node: impl Fn(Arc<[T]>) -> (u64, Node)) -> Vec<(u64, Node)> {
    let width = if children.len() > WIDEST_NODE { WIDEST_NODE / 2 + 1 } else { WIDEST_NODE };
    let (count, mut children) = (children.len().div_ceil(width), children.into_iter());
    (0..count).map(|_| node(children.by_ref().take(width).collect())).collect()
}

impl AddressSpace for Space {
    #[inline]
    fn find(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        self.map_at(address)?.place(address)
    }
}

/// A space that tries the map of the last address first, as a caller is mostly in its callee's.
pub(crate) struct Nearby<'a>(pub &'a Space, pub Cell<Option<&'a Map>>);

impl AddressSpace for Nearby<'_> {
    #[inline]
    fn find(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        let last = self.1.get().filter(|map| (map.start..map.end).contains(&address));
        let map = last.or_else(|| self.0.map_at(address))?;
        self.1.set(Some(map));
        map.place(address)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn the_latest_map_wins_at_every_address(
            changes in prop::collection::vec((0..2000u64, prop_oneof![20 => 1..8u64, 1 => 1..900u64], any::<bool>()), 0..600)
        ) {
            let image = Arc::new(Image::unknown());
            let mut space = Space::default();
            let mut model = vec![None; 3000];
            for (bias, &(start, length, is_mapped)) in (0..).zip(&changes) {
                let map = Map { start, end: start + length, bias, image: image.clone(), origin: None };
                space.replace(start, map.end, is_mapped.then_some(map));
                model[start as usize..(start + length) as usize].fill(is_mapped.then_some(bias));
            }
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(space.map_at(address).map(|map| map.bias), expected);
            }
        }
    }
}
