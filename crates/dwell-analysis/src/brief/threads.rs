//! Pools of threads, and idle ones. Only names change: each row keeps its thread's id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dwell_format::offcpu::TimeKind;
use dwell_format::text::counted;
use hashbrown::HashMap;

use super::Credit;
use crate::causes::asks_for_lock;
use crate::{Profile, Row, State};

const IDLE: &str = "[idle] ";
const MOST_IDLE_NAMES: usize = 4;
/// An idle thread spends all but one part in this many asleep in one function.
const IDLE_PARTS: u64 = 200;

type ThreadId = (i32, i32);

#[derive(Default)]
struct Life<'a> {
    total: u64,
    /// Without waiting for a CPU, which is not the thread's doing.
    own: u64,
    /// By the program's innermost function.
    asleep: HashMap<Option<&'a str>, u64>,
}

/// The threads that lived throughout, and did next to nothing but sleep in one function, for no lock
/// and no disk. Unless another thread was at work meanwhile there are none, for then that sleep is
/// the whole story.
pub(super) fn idle(profile: &Profile) -> BTreeSet<ThreadId> {
    let mut lives: BTreeMap<ThreadId, Life> = BTreeMap::new();
    let (events, credit) = (&profile.events, Credit::new(profile));
    for row in profile.rows.iter().filter(|row| events[row.event].time.is_some()) {
        let life = lives.entry((row.pid, row.tid)).or_default();
        life.total = life.total.saturating_add(row.period);
        if matches!(row.state, Some(State::Preempted | State::Runnable)) {
            continue;
        }
        life.own = life.own.saturating_add(row.period);
        let frames = profile.stack(row.stack).iter().map(|&id| profile.frame(id));
        if events[row.event].time == Some(TimeKind::Blocked)
            && row.state != Some(State::Uninterruptible)
            && !asks_for_lock(frames)
        {
            let place = profile.frame(credit.of(row).0).symbol.as_ref().map(|it| &*it.name);
            let asleep = life.asleep.entry(place).or_default();
            *asleep = asleep.saturating_add(row.period);
        }
    }
    let longest = lives.values().map(|life| life.total).max().unwrap_or(0);
    lives.retain(|_, life| life.total >= longest / 2);
    let is_idle = |life: &Life| {
        life.total >= longest - longest / 10
            && life.asleep.values().any(|&asleep| life.own - asleep <= life.own / IDLE_PARTS)
    };
    let idle: BTreeSet<_> = lives.iter().filter(|it| is_idle(it.1)).map(|it| *it.0).collect();
    if idle.len() < lives.len() { idle } else { BTreeSet::new() }
}

/// Gives one name to the `idle` threads, and one to each set of names that differ only in numbers.
pub(super) fn pool(rows: &mut [Row], idle: &BTreeSet<ThreadId>) {
    let mut threads: BTreeMap<(bool, Arc<str>), BTreeSet<ThreadId>> = BTreeMap::new();
    let key = |row: &Row| (idle.contains(&(row.pid, row.tid)), row.comm.clone());
    for row in &*rows {
        threads.entry(key(row)).or_default().insert((row.pid, row.tid));
    }
    let mut pools: BTreeMap<(bool, Vec<&str>), Vec<&Arc<str>>> = BTreeMap::new();
    for (is_idle, name) in threads.keys() {
        let outline = pieces(name).map(|piece| if is_number(piece) { "" } else { piece });
        pools.entry((*is_idle, outline.collect())).or_default().push(name);
    }

    let mut renamed: HashMap<(bool, Arc<str>), Arc<str>> = HashMap::new();
    let idle_pools = pools.iter().filter(|((is_idle, _), _)| *is_idle);
    let mut idle_names: Vec<String> = idle_pools.map(|(_, names)| common_name(names)).collect();
    if idle_names.len() > MOST_IDLE_NAMES {
        idle_names.splice(MOST_IDLE_NAMES.., ["...".to_owned()]);
    }
    let idle_name = with_count(&format!("{IDLE}{}", idle_names.join(", ")), idle.len());
    for (&(is_idle, _), names) in pools.iter().filter(|(key, names)| key.0 || names.len() > 1) {
        let members = names.iter().flat_map(|&name| &threads[&(is_idle, name.clone())]);
        let pooled = match is_idle {
            true => idle_name.clone(),
            false => with_count(&common_name(names), members.collect::<BTreeSet<_>>().len()),
        };
        renamed.extend(names.iter().map(|&name| ((is_idle, name.clone()), pooled.clone())));
    }
    for row in rows {
        if let Some(name) = renamed.get(&key(row)) {
            Arc::make_mut(&mut row.labels).comm = name.clone();
        }
    }
}

fn is_number(piece: &str) -> bool {
    piece.starts_with(|c: char| c.is_ascii_digit())
}

/// Runs of digits, and the text between them.
fn pieces(name: &str) -> impl Iterator<Item = &str> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| std::str::from_utf8(run).unwrap_or_default())
}

/// With `*` for each number in which `names` differ.
fn common_name(names: &[&Arc<str>]) -> String {
    let is_shared = |at, piece| names.iter().all(|name| pieces(name).nth(at) == Some(piece));
    let pieces = pieces(names[0]).enumerate();
    pieces.map(|(at, piece)| if is_shared(at, piece) { piece } else { "*" }).collect()
}

fn with_count(name: &str, threads: usize) -> Arc<str> {
    format!("{name} ({})", counted(threads as u64, "thread")).into()
}

/// Whether this is the name that the idle threads were given. No real one is as long.
pub fn is_idle_name(name: &str) -> bool {
    name.starts_with(IDLE) && name.len() > 16
}

/// A pool's name without what differs from run to run.
pub fn without_count(name: &str) -> &str {
    let counted = name.strip_suffix(" threads)").or_else(|| name.strip_suffix(" thread)"));
    match counted.and_then(|rest| rest.rsplit_once(" (")) {
        _ if is_idle_name(name) => IDLE.trim_end(),
        Some((pool, _)) => pool,
        None => name,
    }
}
