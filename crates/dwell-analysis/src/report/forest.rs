//! Which stacks lie beneath each entry of a table: all that its call trees are grown from.

use std::sync::OnceLock;

use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};
use zerocopy::IntoBytes;

use super::table::{Credits, Item, NONE};
use super::{Entry, Order, Table, Weight};

/// A stack of so many sites is worth a note of where each entry is, and of what its parts hold.
/// Every site of it can be an entry, so to search it for each would take the square of its depth.
pub(super) const DEEP: usize = 64;
/// How many sites one digest stands for.
pub(super) const STRIDE: usize = 16;

/// A table's items, less the differences that no tree shows. Stacks mostly differ in addresses
/// alone, so there are several times fewer bundles than items.
pub(super) struct Forest {
    bundles: Vec<Bundle>,
    sums: Vec<Weight>,
    /// By [`Order`].
    sides: [OnceLock<Side>; 2],
}

#[derive(Clone, Copy)]
struct Bundle {
    first: Item,
    /// An index into the sums, unless it is of one item.
    sum: u32,
}

/// What depends on the end from which stacks are read.
struct Side {
    /// For each entry by its number, in LEB128: how far on each of its bundles is from the one
    /// before, and for a deep one the steps before the entry.
    members: Vec<Vec<u8>>,
    /// For each whole stride of a deep stack, by its place in the chain: the sum of the hashes of
    /// the strides up to there. So the difference of two stands for the strides between them.
    digests: Vec<u64>,
}

impl Table<'_> {
    /// Trees may be walked side by side only after this, which takes every thread for itself.
    pub fn prepare_trees(&self, order: Order) {
        self.side(order);
    }

    fn forest(&self) -> &Forest {
        self.forest.get_or_init(|| {
            let nodes = self.stacks.nodes();
            let hash = |shown: &mut Vec<u32>, (index, item): (usize, &Item)| {
                shown.clear();
                for &site in &self.stacks.chain[self.stacks.span(self.row(item).stack)] {
                    let site = site as usize;
                    shown.extend([nodes[site].0, self.place_of_site[site]]);
                }
                shown.extend([item.context, self.sampled_place(self.row(item))]);
                (xxh3_128(shown.as_bytes()).to_ne_bytes(), index as u32)
            };
            let mut hashes: Vec<_> =
                self.items.par_iter().enumerate().map_init(Vec::new, hash).collect();
            hashes.par_sort_unstable_by_key(|&(hash, index)| (u128::from_ne_bytes(hash), index));
            let (mut bundles, mut sums) = (Vec::new(), Vec::new());
            for alike in hashes.chunk_by(|one, other| one.0 == other.0) {
                let mut items = alike.iter().map(|&(_, index)| self.items[index as usize]);
                let first = self.items[alike[0].1 as usize];
                let sum = if alike.len() == 1 { NONE } else { sums.len() as u32 };
                if alike.len() > 1 {
                    sums.push(items.by_ref().map(|item| self.weight(&item)).sum());
                }
                bundles.push(Bundle { first, sum });
            }
            bundles.par_sort_unstable_by_key(|bundle| (bundle.first.context, bundle.first.row));
            Forest { bundles, sums, sides: Default::default() }
        })
    }

    fn side(&self, order: Order) -> &Side {
        let forest = self.forest();
        forest.sides[order as usize].get_or_init(|| {
            let mut keys: Vec<_> = self.entries().iter().map(Entry::key).collect();
            keys.sort_unstable();
            let (mut members, mut latest) = (vec![Vec::new(); keys.len()], vec![0; keys.len()]);
            let mut digests = vec![0; self.stacks.chain.len() / STRIDE + 1];
            // For each place: its entry in the latest context, and its step in the latest stack.
            let mut entries = vec![(NONE, 0); self.place_count()];
            let mut steps = vec![(NONE, 0); self.place_count()];
            let (mut credits, nodes) = (Credits::new(self), self.stacks.nodes());
            for (number, Bundle { first, .. }) in (0..).zip(&forest.bundles) {
                let span = self.stacks.span(self.row(first).stack);
                let site = |step| self.stacks.chain[order.index(&span, step)] as usize;
                let is_deep = span.len() >= DEEP;
                for step in (0..if is_deep { span.len() } else { 0 }).rev() {
                    if let Some(found) = steps.get_mut(self.place_of_site[site(step)] as usize) {
                        *found = (number, step as u32);
                    }
                }
                let mut sum = 0u64;
                for stride in 0..if is_deep { span.len() / STRIDE } else { 0 } {
                    let shown: [u32; STRIDE] =
                        std::array::from_fn(|step| nodes[site(stride * STRIDE + step)].0);
                    sum = sum.wrapping_add(xxh3_64_with_seed(shown.as_bytes(), stride as u64));
                    digests[span.start / STRIDE + stride] = sum;
                }
                credits.visit(first, |place| {
                    let (context, entry) = &mut entries[place as usize];
                    if std::mem::replace(context, first.context) != first.context {
                        *entry = keys.partition_point(|&key| key < (first.context, place));
                    }
                    let list = &mut members[*entry];
                    push_number(list, number - std::mem::replace(&mut latest[*entry], number));
                    if is_deep {
                        let (bundle, step) = steps[place as usize];
                        push_number(list, if bundle == number { step } else { 0 });
                    }
                });
            }
            Side { members, digests }
        })
    }

    /// The bundles of an entry, each with how many sites come before the entry if it is deep.
    pub(super) fn members(
        &self,
        entry: &Entry,
        order: Order,
    ) -> impl Iterator<Item = (u32, Option<usize>)> {
        let (mut bytes, mut bundle) = (self.side(order).members[entry.number as usize].iter(), 0);
        std::iter::from_fn(move || {
            bundle += take_number(&mut bytes)?;
            let is_deep = self.stacks.span(self.bundle_row(bundle).stack).len() >= DEEP;
            Some((bundle, is_deep.then(|| take_number(&mut bytes).unwrap_or(0) as usize)))
        })
    }

    /// One for each whole stride of a deep bundle, from where `order` begins.
    pub(super) fn digests(&self, bundle: u32, order: Order) -> &[u64] {
        let span = self.stacks.span(self.bundle_row(bundle).stack);
        &self.side(order).digests[span.start / STRIDE..][..span.len() / STRIDE]
    }

    #[inline]
    pub(super) fn bundle_row(&self, bundle: u32) -> &crate::Row {
        self.row(&self.forest().bundles[bundle as usize].first)
    }

    #[inline]
    pub(super) fn bundle_weight(&self, bundle: u32) -> Weight {
        let Forest { bundles, sums, .. } = self.forest();
        let Bundle { first, sum } = &bundles[bundle as usize];
        sums.get(*sum as usize).copied().unwrap_or_else(|| self.weight(first))
    }
}

fn push_number(list: &mut Vec<u8>, mut number: u32) {
    while number >= 0x80 {
        list.push(number as u8 | 0x80);
        number >>= 7;
    }
    list.push(number as u8);
}

fn take_number(bytes: &mut std::slice::Iter<'_, u8>) -> Option<u32> {
    let mut number = 0;
    for (shift, &byte) in (0..).step_by(7).zip(bytes) {
        number |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
