//! From the counters' running totals to the cells of an interval.

use std::collections::BTreeMap;
use std::rc::Rc;

use dwell_format::text::printable;
use dwell_kernel::counter::{Count, Origin, Reading};
use dwell_kernel::event::Tool;
use dwell_kernel::system::CpuLocation;
use dwell_kernel::target::procfs;
use hashbrown::{HashMap, HashSet};

use super::plan::{Breakdown, Plan};

/// The part of the target that a row covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Label {
    Cpu(u32),
    Thread {
        tid: u32,
        comm: Rc<str>,
    },
    /// A core, a die or a socket. The levels below the one meant are 0.
    Place {
        socket: u32,
        die: u32,
        core: u32,
    },
    Program(u32),
    Whole,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub request: usize,
    pub label: Label,
    /// Runs and run time keep their program whatever the breakdown.
    pub program: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// What was read, summed.
    pub raw: Reading,
    /// `raw.value`, scaled up for the time that the event waited for a counter.
    pub count: u64,
    pub unsupported: Option<Rc<str>>,
    /// The event missed time for which no scaling can make up.
    pub is_partial: bool,
    pub cpu_count: usize,
}

pub type Table = BTreeMap<Key, Cell>;

pub struct Tally {
    breakdown: Breakdown,
    scale: bool,
    /// Taken at the start, since a thread's name goes with it.
    thread_names: HashMap<u32, Rc<str>>,
    locations: HashMap<u32, CpuLocation>,
    previous: Vec<Reading>,
    total: Table,
}

impl Tally {
    pub fn new(breakdown: Breakdown, tids: &[u32], scale: bool) -> Self {
        let name = |&tid: &u32| Some((tid, printable(&procfs::comm(tid)?).into()));
        let named = if breakdown == Breakdown::Thread { tids } else { &[] };
        Self {
            breakdown,
            scale,
            thread_names: named.iter().filter_map(name).collect(),
            locations: HashMap::new(),
            previous: Vec::new(),
            total: Table::new(),
        }
    }

    /// What has been counted since the last call.
    pub fn advance(&mut self, plan: &Plan, counts: Vec<Count>) -> Table {
        let mut table = Table::new();
        let mut cpus_seen = HashSet::new();
        self.previous.resize(counts.len(), Reading::default());
        for (index, count) in counts.into_iter().enumerate() {
            let spec = &plan.requests[count.request].spec;
            let of_program = matches!(spec.tool, Some(Tool::ProgramRuns | Tool::ProgramRunTime));
            let key = Key {
                request: plan.shown_as[count.request],
                label: self.label(count.origin),
                program: count.origin.program.filter(|_| of_program),
            };
            let is_new_cpu = cpus_seen.insert((key.request, key.label.clone(), count.origin.cpu));
            let cell = table.entry(key).or_default();
            cell.cpu_count += usize::from(is_new_cpu);
            match count.reading {
                Ok(now) => {
                    let mut change = now.since(std::mem::replace(&mut self.previous[index], now));
                    if spec.snapshot {
                        change.value = now.value;
                    }
                    cell.raw = cell.raw.plus(change);
                    cell.is_partial |= !count.scalable && change.running < change.enabled;
                }
                Err(reason) => cell.unsupported = Some(reason),
            }
        }
        // An event still gets its row when none of the target's CPUs or threads could open it.
        let present: HashSet<_> = table.keys().map(|key| key.request).collect();
        for &request in plan.shown_as.iter().filter(|&request| !present.contains(request)) {
            table.entry(Key { request, label: Label::Whole, program: None }).or_default();
        }
        for (key, cell) in &mut table {
            let is_level = plan.requests[key.request].spec.snapshot;
            let scales = self.scale && !cell.is_partial && !is_level;
            cell.count = if scales { cell.raw.scaled() } else { cell.raw.value };
            let total = self.total.entry(key.clone()).or_default();
            *total = Cell {
                raw: total.raw.plus(cell.raw),
                count: cell.count.saturating_add(if is_level { 0 } else { total.count }),
                is_partial: total.is_partial || cell.is_partial,
                ..cell.clone()
            };
        }
        table
    }

    /// The sum of the intervals, each scaled by itself, so that they add up to it exactly.
    pub fn into_total(self) -> Table {
        self.total
    }

    fn label(&mut self, origin: Origin) -> Label {
        let label = match self.breakdown {
            Breakdown::None => None,
            Breakdown::Cpu => origin.cpu.map(Label::Cpu),
            Breakdown::Program => origin.program.map(Label::Program),
            Breakdown::Thread => origin.thread.map(|tid| {
                let comm = self.thread_names.get(&tid).cloned().unwrap_or_default();
                Label::Thread { tid, comm }
            }),
            level => origin.cpu.map(|cpu| {
                let at = self.locations.entry(cpu).or_insert_with(|| CpuLocation::of(cpu));
                Label::Place {
                    socket: at.socket,
                    die: if level == Breakdown::Socket { 0 } else { at.die },
                    core: if level == Breakdown::Core { at.core } else { 0 },
                }
            }),
        };
        label.unwrap_or(Label::Whole)
    }
}
