//! What each thread adds up to, and what to call it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::offcpu::TimeKind;
use hashbrown::HashMap;

use super::{View, Weight};
use crate::{Profile, Row};

#[derive(Clone, Copy, Debug)]
pub struct Thread<'a> {
    pub pid: i32,
    pub tid: i32,
    /// Of a thread that was renamed, the name that weighs most.
    pub name: &'a str,
    pub weight: Weight,
}

/// The threads of a view. Those that ran longest come first, so that idle ones sink.
pub fn threads<'a>(profile: &'a Profile, view: &View) -> Vec<Thread<'a>> {
    let rows = profile.rows.iter().filter(|row| view.events.contains(&row.event));
    let mut threads = add_up(profile, rows);
    threads.sort_by_key(|thread| {
        Reverse((thread.weight.time(TimeKind::Running), thread.weight.period))
    });
    threads
}

/// In the order of their ids.
pub(super) fn add_up<'a>(
    profile: &Profile,
    rows: impl Iterator<Item = &'a Row>,
) -> Vec<Thread<'a>> {
    let mut by_name: BTreeMap<(i32, i32, &str), Weight> = BTreeMap::new();
    for row in rows {
        *by_name.entry((row.pid, row.tid, &row.comm)).or_default() += &Weight::of(profile, row);
    }
    let mut threads: Vec<Thread> = Vec::new();
    let mut heaviest = 0;
    for ((pid, tid, name), weight) in by_name {
        match threads.last_mut() {
            Some(thread) if (thread.pid, thread.tid) == (pid, tid) => {
                thread.weight += &weight;
                if weight.period > heaviest {
                    (thread.name, heaviest) = (name, weight.period);
                }
            }
            _ => {
                threads.push(Thread { pid, tid, name, weight });
                heaviest = weight.period;
            }
        }
    }
    threads
}

#[derive(Default)]
pub(super) struct TaskNames<'a> {
    threads: HashMap<(i32, i32), &'a str>,
    processes: HashMap<i32, &'a str>,
}

impl<'a> TaskNames<'a> {
    /// A process goes by its main thread, or by its busiest if that has no samples.
    pub fn new(profile: &'a Profile, view: &View) -> Self {
        let mut names = Self::default();
        for Thread { pid, tid, name, .. } in threads(profile, view) {
            names.threads.insert((pid, tid), name);
            let process = names.processes.entry(pid).or_insert(name);
            if pid == tid {
                *process = name;
            }
        }
        names
    }

    pub fn thread(&self, pid: i32, tid: i32) -> &'a str {
        self.threads[&(pid, tid)]
    }

    pub fn process(&self, pid: i32) -> &'a str {
        self.processes[&pid]
    }
}
