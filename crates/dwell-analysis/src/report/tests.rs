//! Tables and trees against sums that are worked out the slow way.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::{Dso, EventTotal, Frame, FrameId, Inlined, Labels, Profile, Row, StackId, Symbol};

const FUNCTIONS: u32 = 5;

/// Thread, frames from the sampled one outwards, and period. Frame `n` lies in function `f{n/2}`.
type Sampled = (i32, Vec<u32>, u64);

fn profile(samples: &[Sampled]) -> Profile {
    let dso = Arc::new(Dso { path: "/app".into(), short_name: "app".into(), build_id: vec![] });
    let mut profile = Profile::default();
    profile.events.push(EventTotal { name: "cycles".into(), ..Default::default() });
    profile.frames.extend((0..2 * u64::from(FUNCTIONS)).map(|offset| Frame {
        dso: dso.clone(),
        offset,
        is_kernel: false,
        symbol: Some(Symbol { name: format!("f{}", offset / 2).into(), start: offset / 2 * 2 }),
        inlined: vec![],
        line: None,
        origin: None,
    }));
    for (stack, (tid, frames, period)) in (0..).zip(samples) {
        profile.stacks.push(&frames.iter().copied().map(FrameId).collect::<Vec<_>>());
        let comm = format!("t{tid}").into();
        profile.rows.push(Row {
            labels: Labels { pid: 1, tid: *tid, comm, ..Labels::default() }.into(),
            leaf: FrameId(frames[0]),
            stack: StackId(stack),
            samples: 1,
            period: *period,
        });
    }
    profile
}

fn table<'a>(stacks: &'a Stacks<'a>, keys: &[SortKey]) -> Table<'a> {
    let view = View {
        name: "cycles".into(),
        events: vec![0],
        is_time: false,
        is_wall: false,
        is_path: false,
    };
    let (keep_row, keep_site) = (&|_: &Row| true, &|_: &Site| true);
    let options = TableOptions { keys, children: true, rank: Rank::Total, keep_row, keep_site };
    Table::new(stacks, &view, &options)
}

fn samples() -> impl Strategy<Value = Vec<Sampled>> {
    let stack = prop::collection::vec(0..2 * FUNCTIONS, 1..7);
    prop::collection::vec((1..4, stack, 1..100u64), 1..40)
}

/// Deep stacks that are alike but for one frame, and for how much of each end they have.
fn deep_samples() -> impl Strategy<Value = Vec<Sampled>> {
    let end = || prop_oneof![Just(0usize), Just(16), 0..40usize];
    let change = (end(), end(), 0..200usize, 0..2 * FUNCTIONS, 1..100u64);
    let parts = (prop::collection::vec(0..6u32, 200), prop::collection::vec(change, 1..6));
    parts.prop_map(|(stack, changes)| {
        let changed = |(inner, outer, at, frame, period)| {
            let mut stack: Vec<u32> = stack.clone();
            stack[at] = frame;
            (1, stack[inner..200 - outer].to_vec(), period)
        };
        changes.into_iter().map(changed).collect()
    })
}

fn names(frames: &[u32]) -> Vec<String> {
    frames.iter().map(|frame| format!("f{}", frame / 2)).collect()
}

proptest! {
    #[test]
    fn a_sample_credits_each_of_its_functions_once(samples in samples()) {
        let mut expected: BTreeMap<String, (u64, u64)> = BTreeMap::new();
        for (tid, frames, period) in &samples {
            let names = names(frames);
            for name in names.iter().collect::<std::collections::BTreeSet<_>>() {
                let (own, total) = expected.entry(format!("t{tid} [.] {name}")).or_default();
                *own += if *name == names[0] { *period } else { 0 };
                *total += period;
            }
        }
        let profile = profile(&samples);
        let stacks = Stacks::new(&profile, NodeKey::Function);
        let table = table(&stacks, &[SortKey::Comm, SortKey::Symbol]);
        let found = table.entries().iter().map(|entry| {
            let [comm, name] = [SortKey::Comm, SortKey::Symbol].map(|key| table.cell(entry, key));
            (format!("{comm} {name}"), (entry.own.period, entry.total.period))
        });
        prop_assert_eq!(table.entries().len(), expected.len());
        prop_assert_eq!(found.collect::<BTreeMap<_, _>>(), expected);
        prop_assert!(table.entries().is_sorted_by(|a, b| a.total.period >= b.total.period));
    }

    #[test]
    fn a_tree_holds_every_stack_from_its_entry_on(
        samples in prop_oneof![samples(), deep_samples()],
        callers_first: bool,
    ) {
        let profile = profile(&samples);
        let stacks = Stacks::new(&profile, NodeKey::Function);
        let table = table(&stacks, &[SortKey::Symbol]);
        for entry in table.entries() {
            let function = table.site(entry).unwrap().name().unwrap();
            let mut expected: BTreeMap<Vec<String>, u64> = BTreeMap::new();
            for (_, frames, period) in &samples {
                let mut names = names(frames);
                if callers_first {
                    names.reverse();
                }
                if let Some(first) = names.iter().position(|name| name == function) {
                    *expected.entry(names.split_off(first)).or_default() += period;
                }
            }
            let order = if callers_first { Order::Caller } else { Order::Callee };
            let trunk = table.trunk(entry, order, Start::AtEntry);
            let mut runs: Vec<Vec<String>> = Vec::new();
            let mut found = BTreeMap::new();
            for node in table.walk(trunk, Prune::Below(0), usize::MAX) {
                runs.truncate(node.depth);
                runs.push(node.run.iter().map(|&id| stacks.label(id).into_owned()).collect());
                if node.ending.samples > 0 {
                    found.insert(runs.concat(), node.ending.period);
                }
            }
            prop_assert_eq!(found, expected);
        }
    }
}

#[test]
fn an_inlined_function_has_children_and_its_host_has_self() {
    let mut profile = profile(&[(1, vec![0, 2], 7), (1, vec![1, 2], 3)]);
    profile.frames[0].inlined.push(Inlined { name: "helper".into(), line: None });
    let stacks = Stacks::new(&profile, NodeKey::Function);
    let table = table(&stacks, &[SortKey::Symbol]);
    let rows = table.entries().iter().map(|entry| {
        format!(
            "{} {} {}",
            entry.total.period,
            entry.own.period,
            table.cell(entry, SortKey::Symbol)
        )
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        ["10 10 [.] f0", "10 0 [.] f1", "7 0 [.] helper (inlined)"]
    );
}

#[test]
fn two_functions_of_one_name_stay_apart() {
    let mut profile = profile(&[(1, vec![0], 7), (1, vec![2], u64::MAX), (1, vec![3], 1)]);
    for frame in &mut profile.frames {
        frame.symbol.as_mut().unwrap().name = "init".into();
    }
    let stacks = Stacks::new(&profile, NodeKey::Function);
    let table = table(&stacks, &[SortKey::Symbol]);
    let periods: Vec<u64> = table.entries().iter().map(|entry| entry.own.period).collect();
    assert_eq!(periods, [u64::MAX, 7]);
}
