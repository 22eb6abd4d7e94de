//! The figures derived from counts: rates, ratios and costs per run.

use dwell_format::attr::{flag, kind, software};
use dwell_kernel::event::{EventSpec, Tool};
use hashbrown::HashMap;

use super::plan::Plan;
use super::repeat::{Row, Value};
use super::tally::Label;

const CYCLES: u64 = 0;
const INSTRUCTIONS: u64 = 1;
const CACHE_REFERENCES: u64 = 2;
const CACHE_MISSES: u64 = 3;
const BRANCHES: u64 = 4;
const BRANCH_MISSES: u64 = 5;
const STALLED_FRONTEND: u64 = 7;
const STALLED_BACKEND: u64 = 8;
const CACHE_MISS_BIT: u64 = 1 << 16;
/// By a cache event's config, for loads.
const CACHE_SHARES: [&str; 5] = [
    "of all L1-dcache accesses",
    "of all L1-icache accesses",
    "of all LL-cache accesses",
    "of all dTLB cache accesses",
    "of all iTLB cache accesses",
];
/// Two counts make a ratio only if they exclude the same things.
const EXCLUSIONS: u64 = flag::EXCLUDE_USER
    | flag::EXCLUDE_KERNEL
    | flag::EXCLUDE_HV
    | flag::EXCLUDE_IDLE
    | flag::EXCLUDE_HOST;

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub value: f64,
    pub decimals: usize,
    pub is_percent: bool,
    pub unit: String,
}

impl Metric {
    fn new(value: f64, decimals: usize, unit: impl Into<String>) -> Self {
        Self { value, decimals, is_percent: false, unit: unit.into() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meaning {
    Clock,
    Runs,
    Event { kind: u32, config: u64, exclusions: u64 },
}

impl Meaning {
    fn of(spec: &EventSpec) -> Self {
        let attr = &spec.attr;
        if spec.tool == Some(Tool::ProgramRuns) {
            Self::Runs
        } else if attr.is_software(software::CPU_CLOCK) || attr.is_software(software::TASK_CLOCK) {
            Self::Clock
        } else {
            Self::Event {
                kind: attr.kind,
                config: attr.config,
                exclusions: attr.flags & EXCLUSIONS,
            }
        }
    }
}

/// The counts of one table, by what they mean and cover.
pub struct Metrics<'a> {
    plan: &'a Plan,
    counts: HashMap<(&'a Label, Option<usize>, Meaning), f64>,
    nanoseconds: f64,
}

impl<'a> Metrics<'a> {
    pub fn new(plan: &'a Plan, rows: &'a [Row], seconds: f64) -> Self {
        let mut counts = HashMap::new();
        for row in rows {
            if let Value::Counted(count) = row.value {
                let request = &plan.requests[row.key.request];
                let key = (&row.key.label, request.cgroup, Meaning::of(&request.spec));
                counts.entry(key).or_insert(count);
            }
        }
        Self { plan, counts, nanoseconds: seconds * 1e9 }
    }

    /// The figure that perf shows beside the row.
    pub fn standard(&self, row: &Row) -> Option<Metric> {
        let Value::Counted(count) = row.value else { return None };
        let spec = &self.plan.requests[row.key.request].spec;
        let Meaning::Event { kind, config, exclusions } = Meaning::of(spec) else {
            let is_clock = spec.tool.is_none() && self.nanoseconds > 0.0;
            return is_clock.then(|| Metric::new(count / self.nanoseconds, 3, "CPUs utilized"));
        };
        // On a hybrid CPU the upper half of the config names the PMU, which a partner must share.
        let (pmu, event) = (config & !0xffff_ffff, config & 0xffff_ffff);
        let per = |other| {
            Some(
                count
                    / self.beside(row, Meaning::Event { kind, config: pmu | other, exclusions })?,
            )
        };
        let share = |other, unit| {
            Some(Metric { is_percent: true, ..Metric::new(100.0 * per(other)?, 2, unit) })
        };
        let per_nanosecond = || Some(count / self.beside(row, Meaning::Clock)?);
        let ratio = match (kind, event) {
            _ if spec.tool.is_some() || spec.snapshot || !spec.unit.is_empty() => return None,
            (kind::HARDWARE, CYCLES) => per_nanosecond().map(|rate| Metric::new(rate, 3, "GHz")),
            (kind::HARDWARE, INSTRUCTIONS) => {
                per(CYCLES).map(|ratio| Metric::new(ratio, 2, "insn per cycle"))
            }
            (kind::HARDWARE, CACHE_MISSES) => share(CACHE_REFERENCES, "of all cache refs"),
            (kind::HARDWARE, BRANCH_MISSES) => share(BRANCHES, "of all branches"),
            (kind::HARDWARE, STALLED_FRONTEND) => share(CYCLES, "frontend cycles idle"),
            (kind::HARDWARE, STALLED_BACKEND) => share(CYCLES, "backend cycles idle"),
            (kind::HW_CACHE, _) if event & CACHE_MISS_BIT != 0 => {
                let loads = event & !CACHE_MISS_BIT;
                CACHE_SHARES.get(loads as usize).and_then(|&unit| share(loads, unit))
            }
            _ => None,
        };
        ratio.or_else(|| per_nanosecond().map(|rate| per_second(rate * 1e9)))
    }

    /// The row's cost for each run of its BPF program.
    pub fn per_run(&self, row: &Row) -> Option<Metric> {
        let Value::Counted(count) = row.value else { return None };
        let spec = &self.plan.requests[row.key.request].spec;
        let is_time = match spec.tool {
            Some(Tool::ProgramRunTime) => true,
            Some(_) => return None,
            None => Meaning::of(spec) == Meaning::Clock,
        };
        // Summed over several programs, an event belongs to no one count of runs.
        if self.plan.programs.len() > 1 && !matches!(row.key.label, Label::Program(_)) {
            return None;
        }
        let each = count / self.beside(row, Meaning::Runs)?;
        Some(if is_time {
            Metric::new(each, 1, "ns per run")
        } else {
            Metric::new(each, 3, "per run")
        })
    }

    /// A count of the same part of the target, if it can serve as a divisor.
    fn beside(&self, row: &Row, meaning: Meaning) -> Option<f64> {
        let cgroup = self.plan.requests[row.key.request].cgroup;
        self.counts.get(&(&row.key.label, cgroup, meaning)).copied().filter(|&count| count > 0.0)
    }
}

fn per_second(rate: f64) -> Metric {
    let prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "K")];
    let (size, prefix) = prefixes.into_iter().find(|&(size, _)| rate >= size).unwrap_or((1.0, ""));
    Metric::new(rate / size, 3, format!("{prefix}/sec"))
}
