//! What each thread did, in a few functions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::offcpu::TimeKind;
use hashbrown::HashMap;

use super::without_depth;
use crate::causes::asks_for_lock;
use crate::report::{Cell, NodeKey, Rank, SortKey, Stacks, Table, TableOptions, View, Weight};
use crate::{Profile, State};

const MOST_FUNCTIONS: usize = 4;
/// A function is named if it has one part in this many of its thread's time.
const PARTS: u64 = 100;

#[derive(Clone, Debug)]
pub struct Doings {
    pub pid: i32,
    pub tid: i32,
    pub name: String,
    pub weight: Weight,
    /// What took more than half of its time, if that was no wait for work.
    pub hold_up: Option<HoldUp>,
    /// Those with most time, and the one that ran longest. Never empty.
    pub functions: Vec<(String, Weight)>,
}

impl Doings {
    pub fn only_slept(&self) -> bool {
        only_slept(&self.weight)
    }
}

fn only_slept(weight: &Weight) -> bool {
    weight.time(TimeKind::Running) < weight.period / PARTS / 2
        && weight.time(TimeKind::Preempted) < weight.period / PARTS
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HoldUp {
    Lock,
    Uninterruptible,
}

/// `brief` is `whole` after [`super::Shape::apply_by_thread`]. Threads that are held up come
/// first, and then those that ran longest.
pub fn overview(whole: &Profile, brief: &Profile, view: &View) -> Vec<Doings> {
    let (stacks, keys) =
        (Stacks::new(brief, NodeKey::Function), [SortKey::Thread, SortKey::Symbol]);
    let options = TableOptions {
        keys: &keys,
        children: false,
        rank: Rank::Total,
        keep_row: &|_| true,
        keep_site: &|_| true,
    };
    let table = Table::new(&stacks, view, &options);
    // By name, since a JIT compiles one function several times.
    let mut functions: HashMap<i32, BTreeMap<String, Weight>> = HashMap::new();
    for entry in table.entries() {
        if let (Cell::Task { id, .. }, Some(site)) = (table.cell(entry, keys[0]), table.site(entry))
        {
            let name = without_depth(&site.label()).to_owned();
            *functions.entry(id).or_default().entry(name).or_default() += &entry.total;
        }
    }
    let held_up = hold_ups(whole, view);
    let doings = table.threads().into_iter().filter_map(|thread| {
        let takes_most = |kind: &HoldUp| {
            held_up.get(&(thread.tid, *kind)).is_some_and(|&time| time > thread.weight.period / 2)
        };
        Some(Doings {
            pid: thread.pid,
            tid: thread.tid,
            name: thread.name.to_owned(),
            weight: thread.weight,
            hold_up: [HoldUp::Lock, HoldUp::Uninterruptible].into_iter().find(takes_most),
            functions: notable(functions.remove(&thread.tid)?, &thread.weight),
        })
    });
    let mut doings: Vec<_> = doings.collect();
    doings.sort_by_key(|thread| thread.hold_up.is_none());
    doings
}

fn notable(functions: BTreeMap<String, Weight>, thread: &Weight) -> Vec<(String, Weight)> {
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|(_, weight)| Reverse(weight.period));
    let running = |at: &usize| Reverse(functions[*at].1.time(TimeKind::Running));
    let hottest = (0..functions.len()).min_by_key(running).filter(|_| !only_slept(thread));
    let is_notable = |at, weight: &Weight| {
        at == 0
            || Some(at) == hottest
            || at < MOST_FUNCTIONS && weight.period >= thread.period / PARTS
    };
    let numbered = functions.into_iter().enumerate();
    numbered.filter(|(at, (_, weight))| is_notable(*at, weight)).map(|it| it.1).collect()
}

fn hold_ups(profile: &Profile, view: &View) -> HashMap<(i32, HoldUp), u64> {
    let (mut times, mut are_locks) = (HashMap::<_, u64>::new(), HashMap::new());
    for row in profile.rows.iter().filter(|row| view.events.contains(&row.event)) {
        let frames = profile.stack(row.stack).iter().map(|&id| profile.frame(id));
        let kind = match row.state {
            None | Some(State::Running | State::Preempted | State::Runnable) => continue,
            _ if *are_locks.entry(row.stack).or_insert_with(|| asks_for_lock(frames)) => {
                HoldUp::Lock
            }
            Some(State::Uninterruptible) => HoldUp::Uninterruptible,
            _ => continue,
        };
        let time = times.entry((row.tid, kind)).or_default();
        *time = time.saturating_add(row.period);
    }
    times
}
