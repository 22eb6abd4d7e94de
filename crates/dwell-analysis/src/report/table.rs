//! The histogram: a view's samples added up by sort keys, for themselves and for their callers.
//!
//! An entry is a context (the keys that hold for a whole sample, such as its thread) and a place
//! (the keys of one site, such as its function). Both are numbered once. Rows are then visited
//! context by context, so that an array finds the entry of each frame and nothing is hashed.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use dwell_format::offcpu::TimeKind;
use hashbrown::HashMap;
use rayon::prelude::*;

use super::forest::Forest;
use super::threads::{TaskNames, Thread, add_up, busiest_first, starvation};
use super::{Cell, Site, SortKey, Stacks, View, Weight};
use crate::Row;

/// What orders the entries, largest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Total,
    Own,
    Samples,
    Running,
}

pub struct TableOptions<'o> {
    pub keys: &'o [SortKey],
    /// Credit callers too.
    pub children: bool,
    pub rank: Rank,
    pub keep_row: &'o dyn Fn(&Row) -> bool,
    /// A site that fails gets no entry, but stays in the call trees of the others.
    pub keep_site: &'o dyn Fn(&Site) -> bool,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// The samples that hit it.
    pub own: Weight,
    /// Under [`TableOptions::children`], with the samples that have it among their callers.
    pub total: Weight,
    context: u32,
    pub(super) place: u32,
    /// Its place in the order of [`Entry::key`].
    pub(super) number: u32,
}

impl Entry {
    pub(super) fn key(&self) -> (u32, u32) {
        (self.context, self.place)
    }
}

pub struct Table<'a> {
    pub(super) stacks: &'a Stacks<'a>,
    keys: Vec<SortKey>,
    children: bool,
    entries: Vec<Entry>,
    total: Weight,
    /// The kept rows, by context.
    pub(super) items: Vec<Item>,
    contexts: Vec<Vec<Cell<'a>>>,
    places: Vec<Vec<Cell<'a>>>,
    /// A site of each place.
    place_sites: Vec<u32>,
    pub(super) place_of_site: Vec<u32>,
    /// Only call trees need it.
    pub(super) forest: OnceLock<Forest>,
}

#[derive(Clone, Copy)]
pub(super) struct Item {
    pub row: u32,
    pub context: u32,
}

pub(super) const NONE: u32 = u32::MAX;
/// Fewer are not worth a thread.
const ITEMS_AT_ONCE: usize = 4096;

impl<'a> Table<'a> {
    pub fn new(stacks: &'a Stacks<'a>, view: &View, options: &TableOptions) -> Self {
        let mut table = Self {
            stacks,
            keys: options.keys.to_vec(),
            children: options.children,
            entries: Vec::new(),
            total: Weight::default(),
            items: Vec::new(),
            contexts: Vec::new(),
            places: Vec::new(),
            place_sites: Vec::new(),
            place_of_site: Vec::new(),
            forest: OnceLock::new(),
        };
        table.number_places(options.keep_site);
        table.number_contexts(view, options.keep_row);
        table.add_up();
        table.rank(options.rank);
        table
    }

    pub fn stacks(&self) -> &'a Stacks<'a> {
        self.stacks
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The samples that credit any entry.
    pub fn total(&self) -> Weight {
        self.total
    }

    /// The threads of the samples that credit any entry, in the order of [`super::threads`].
    pub fn threads(&self) -> Vec<Thread<'a>> {
        busiest_first(add_up(self.stacks.profile, self.counted().into_iter()))
    }

    /// How much of the blocked time that credits any entry was runnable, if that is worth saying.
    pub fn starvation(&self) -> Option<String> {
        starvation(self.stacks.profile, self.counted().into_iter())
    }

    /// An entry's value for one of the table's keys.
    pub fn cell(&self, entry: &Entry, key: SortKey) -> Cell<'a> {
        let alike = self.keys.iter().filter(|other| other.is_of_code() == key.is_of_code());
        let index = alike.take_while(|&&other| other != key).count();
        if key.is_of_code() {
            self.places[entry.place as usize][index]
        } else {
            self.contexts[entry.context as usize][index]
        }
    }

    /// One of an entry's sites, if the table has a key of code.
    pub fn site(&self, entry: &Entry) -> Option<&'a Site<'a>> {
        let site = self.place_sites[entry.place as usize];
        self.keys.iter().any(|key| key.is_of_code()).then(|| &self.stacks.sites[site as usize])
    }

    /// The thread that gives an entry most of its weight.
    pub fn main_thread(&self, entry: &Entry) -> Option<Thread<'a>> {
        let rows = self.rows_that_credit(|context, place| (context, place) == entry.key());
        let threads = add_up(self.stacks.profile, rows.into_iter());
        threads.into_iter().max_by_key(|thread| thread.weight.period)
    }

    fn counted(&self) -> Vec<&'a Row> {
        self.rows_that_credit(|_, _| true)
    }

    fn rows_that_credit(&self, is_meant: impl Fn(u32, u32) -> bool) -> Vec<&'a Row> {
        let mut credits = Credits::new(self);
        let is_credited = |item: &&Item| {
            let mut is_found = false;
            credits.visit(item, |place| is_found |= is_meant(item.context, place));
            is_found
        };
        self.items.iter().filter(is_credited).map(|item| self.row(item)).collect()
    }

    #[inline]
    pub(super) fn row(&self, item: &Item) -> &'a Row {
        &self.stacks.profile.rows[item.row as usize]
    }

    #[inline]
    pub(super) fn weight(&self, item: &Item) -> Weight {
        Weight::of(self.stacks.profile, self.row(item))
    }

    pub(super) fn place_count(&self) -> usize {
        self.places.len()
    }

    pub(super) fn sampled_place(&self, row: &Row) -> u32 {
        self.place_of_site[self.stacks.sampled_site(row.leaf) as usize]
    }

    fn number_places(&mut self, keep: &dyn Fn(&Site) -> bool) {
        // Neighbouring sites are mostly of one function, and only the first needs a look-up.
        let (sites, keys) = (&self.stacks.sites, &self.keys);
        let cells = |index: usize| keys.iter().filter_map(move |key| key.of_site(&sites[index]));
        let is_like_last = |index: usize| index > 0 && cells(index).eq(cells(index - 1));
        let repeats: Vec<bool> = (0..sites.len()).into_par_iter().map(is_like_last).collect();
        let (mut numbers, mut place) = (Numbering::new(), NONE);
        for (index, site) in sites.iter().enumerate() {
            if !keep(site) {
                place = NONE;
            } else if place == NONE || !repeats[index] {
                place = numbers.number(cells(index));
            }
            if place as usize == self.place_sites.len() {
                self.place_sites.push(index as u32);
            }
            self.place_of_site.push(place);
        }
        self.places = numbers.into_values();
    }

    fn number_contexts(&mut self, view: &View, keep: &dyn Fn(&Row) -> bool) {
        let profile = self.stacks.profile;
        let shows_tasks =
            self.keys.iter().any(|key| matches!(key, SortKey::Process | SortKey::Thread));
        let names = if shows_tasks { TaskNames::new(profile, view) } else { TaskNames::default() };
        let mut numbers = Numbering::new();
        for (number, row) in (0..).zip(&profile.rows) {
            if view.events.contains(&row.event) && keep(row) {
                let context = match self.items.last() {
                    Some(last) if Arc::ptr_eq(&self.row(last).labels, &row.labels) => last.context,
                    _ => numbers.number(self.keys.iter().filter_map(|key| key.of_row(&names, row))),
                };
                self.items.push(Item { row: number, context });
            }
        }
        self.items.par_sort_by_key(|item| item.context);
        self.contexts = numbers.into_values();
    }

    fn add_up(&mut self) {
        let length = (self.items.len() / (2 * rayon::current_num_threads())).max(ITEMS_AT_ONCE);
        let parts = self.items.par_chunks(length).map(|items| self.add_up_part(items));
        let (mut entries, total) = parts.reduce(Default::default, |mut sum, part| {
            sum.0.extend(part.0);
            sum.0.sort_by_key(Entry::key);
            sum.0.dedup_by(|later, kept| {
                let is_same = later.key() == kept.key();
                if is_same {
                    kept.own += &later.own;
                    kept.total += &later.total;
                }
                is_same
            });
            sum.1 += &part.1;
            sum
        });
        entries.iter_mut().zip(0..).for_each(|(entry, number)| entry.number = number);
        (self.entries, self.total) = (entries, total);
    }

    /// The entries of some items in the order of their keys, and the weight of those that count.
    fn add_up_part(&self, items: &[Item]) -> (Vec<Entry>, Weight) {
        let (mut entries, mut counted) = (Vec::<Entry>::new(), Weight::default());
        // For each place, its entry in the latest context that has one.
        let mut latest = vec![(NONE, 0); self.places.len()];
        let mut credits = Credits::new(self);
        for item @ &Item { context, .. } in items {
            let (weight, mut is_first) = (self.weight(item), true);
            credits.visit(item, |place| {
                let latest = &mut latest[place as usize];
                if latest.0 != context {
                    *latest = (context, entries.len() as u32);
                    let (own, total) = Default::default();
                    entries.push(Entry { own, total, context, place, number: 0 });
                }
                let entry = &mut entries[latest.1 as usize];
                entry.total += &weight;
                if std::mem::take(&mut is_first) {
                    counted += &weight;
                    if place == self.sampled_place(self.row(item)) {
                        entry.own += &weight;
                    }
                }
            });
        }
        entries.sort_unstable_by_key(Entry::key);
        (entries, counted)
    }

    fn rank(&mut self, rank: Rank) {
        let size = |entry: &Entry| match rank {
            Rank::Total => Reverse((entry.total.period, entry.own.period)),
            Rank::Own => Reverse((entry.own.period, entry.total.period)),
            Rank::Samples => Reverse((entry.own.samples, entry.total.period)),
            Rank::Running => Reverse((entry.total.time(TimeKind::Running), entry.total.period)),
        };
        let mut entries = std::mem::take(&mut self.entries);
        entries.par_sort_unstable_by(|a, b| {
            size(a).cmp(&size(b)).then_with(|| {
                let of_a = self.keys.iter().map(|&key| self.cell(a, key));
                of_a.cmp(self.keys.iter().map(|&key| self.cell(b, key)))
            })
        });
        self.entries = entries;
    }
}

/// Finds the places that items count for.
pub(super) struct Credits<'t, 'a> {
    table: &'t Table<'a>,
    /// For each place, the row that was last credited to it.
    latest: Vec<u32>,
}

impl<'t, 'a> Credits<'t, 'a> {
    pub fn new(table: &'t Table<'a>) -> Self {
        Self { table, latest: vec![NONE; table.places.len()] }
    }

    /// Shows each place once, however often the stack passes there. The sampled one comes first.
    #[inline]
    pub fn visit(&mut self, item: &Item, mut visit: impl FnMut(u32)) {
        let (table, row) = (self.table, self.table.row(item));
        let mut credit = |place: u32| {
            let Some(latest) = self.latest.get_mut(place as usize) else { return };
            if std::mem::replace(latest, item.row) != item.row {
                visit(place);
            }
        };
        credit(table.sampled_place(row));
        if table.children {
            for &site in &table.stacks.chain[table.stacks.span(row.stack)] {
                credit(table.place_of_site[site as usize]);
            }
        }
    }
}

/// Gives each distinct list a number, from zero.
struct Numbering<T> {
    numbers: HashMap<Vec<T>, u32>,
    scratch: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    fn new() -> Self {
        Self { numbers: HashMap::new(), scratch: Vec::new() }
    }

    fn number(&mut self, list: impl IntoIterator<Item = T>) -> u32 {
        self.scratch.clear();
        self.scratch.extend(list);
        let next = self.numbers.len() as u32;
        *self.numbers.entry_ref(self.scratch.as_slice()).or_insert(next)
    }

    fn into_values(self) -> Vec<Vec<T>> {
        let mut values = vec![Vec::new(); self.numbers.len()];
        for (list, number) in self.numbers {
            values[number as usize] = list;
        }
        values
    }
}
