//! What a pass over a recording found, and what a user must be told of it.

use std::collections::{BTreeMap, BTreeSet};

use dwell_format::Header;
use dwell_format::attr::flag;
use dwell_format::features::{BuildIdEntry, bit};
use dwell_format::offcpu::TimeKind;
use dwell_format::record::kind;
use dwell_format::text::counted;

/// The largest stack copy that a sample has room for.
const MAX_COPY: u64 = 65528;
const BRANCH_CALL_STACK: u64 = 1 << 11;

/// Counts of the records that were read, whatever the filter. Stacks count only if looked at.
#[derive(Debug, Default)]
pub struct Summary {
    /// By kind, samples aside.
    pub records: BTreeMap<u32, u64>,
    /// Sample records, by event.
    pub samples: Vec<u64>,
    /// By event.
    pub lost_samples: Vec<u64>,
    /// Those that came as records.
    pub build_ids: BTreeSet<BuildIdEntry>,
    pub(crate) lost_records: u64,
    pub(crate) unknown_records: u64,
    pub(crate) undelivered_chains: u64,
    pub(crate) timeless_totals: u64,
    pub(crate) stacks: StackCounts,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StackCounts {
    pub stacks: u64,
    pub cut_when_recorded: u64,
    pub lost: u64,
    pub at_depth_limit: u64,
    pub copy_too_short: u64,
    /// The most that a short copy is known to have needed.
    pub copy_needed: u64,
    pub not_unwound: u64,
    pub other_processor: u64,
}

impl StackCounts {
    pub fn add(&mut self, other: &Self) {
        self.stacks += other.stacks;
        self.cut_when_recorded += other.cut_when_recorded;
        self.lost += other.lost;
        self.at_depth_limit += other.at_depth_limit;
        self.copy_too_short += other.copy_too_short;
        self.copy_needed = self.copy_needed.max(other.copy_needed);
        self.not_unwound += other.not_unwound;
        self.other_processor += other.other_processor;
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let size =
            self.copy_needed.saturating_mul(2).min(MAX_COPY).next_power_of_two().min(MAX_COPY);
        let too_short = format!(
            "outgrew their stack copy and end in [truncated]; record with --call-graph dwarf,{size}"
        );
        let causes = [
            (self.copy_too_short, &too_short[..]),
            (
                self.not_unwound,
                "could not be unwound to their end, for want of a binary, its unwind tables or stack memory, and end in [truncated]; --symfs can supply binaries",
            ),
            (
                self.other_processor,
                "are copies that only a 64-bit x86 or ARM unwinder could read, and end in [truncated]; record with --call-graph fp",
            ),
            (
                self.cut_when_recorded,
                "were cut while recording, at a size or depth limit or where unwinding failed, and end in [truncated]; see --call-graph in `dwell record --help`",
            ),
            (
                self.lost,
                "were lost while recording, and their time is under [stack lost]; a larger -m may help",
            ),
            (
                self.at_depth_limit,
                "reach the kernel's depth limit and may lack their outermost frames; raise kernel.perf_event_max_stack",
            ),
        ];
        let lines = causes.into_iter().filter(|&(count, _)| count > 0).map(|(count, cause)| {
            format!("{count} of {} stacks ({}) {cause}", self.stacks, share(count, self.stacks))
        });
        lines.collect::<Vec<_>>().into_iter()
    }
}

fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    if percent < 0.05 { "under 0.1%".to_owned() } else { format!("{percent:.1}%") }
}

impl Summary {
    pub(crate) fn new(events: usize) -> Self {
        Self { samples: vec![0; events], lost_samples: vec![0; events], ..Self::default() }
    }

    pub(crate) fn count_record(&mut self, kind: u32) {
        match kind::name(kind) {
            Some(_) => *self.records.entry(kind).or_default() += 1,
            None => self.unknown_records += 1,
        }
    }

    pub fn sample_count(&self) -> u64 {
        self.samples.iter().sum()
    }

    /// The kernel reports a full ring twice: when it happens, and in each event's total.
    pub fn lost(&self) -> u64 {
        self.lost_records
            .max(self.lost_samples.iter().fold(0, |sum, &lost| sum.saturating_add(lost)))
    }

    pub(crate) fn warnings(&self, header: &Header) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut warn_of = |count: u64, text: String| warnings.extend((count > 0).then_some(text));
        let lost = self.lost();
        warn_of(
            lost,
            format!(
                "{} ({}) lost while recording; record with a larger -m or a lower -F",
                counted(lost, "sample"),
                share(lost, self.sample_count().saturating_add(lost))
            ),
        );
        let throttles = self.records.get(&kind::THROTTLE).copied().unwrap_or(0);
        warn_of(
            throttles,
            format!(
                "the kernel throttled sampling {}, so busy stretches count for too little; record with a lower -F",
                counted(throttles, "time")
            ),
        );
        let features =
            header.features.iter().filter(|&(feature, _)| !bit::is_known(feature)).count();
        let (records, features) = (self.unknown_records, features + header.unread_features.len());
        warn_of(
            records + features as u64,
            format!(
                "skipped {} and {} that are of unknown kinds or unreadable",
                counted(records, "record"),
                counted(features as u64, "feature")
            ),
        );
        let chains = self.undelivered_chains;
        warn_of(
            chains,
            format!(
                "no user frames in {}: the deferred call chain never came",
                counted(chains, "sample")
            ),
        );
        let totals = self.timeless_totals;
        warn_of(
            totals,
            format!(
                "--time leaves out {}, which perf stores without a time",
                counted(totals, "off-CPU total")
            ),
        );
        let branch_stacks = header
            .events
            .iter()
            .filter(|event| event.attr.branch_sample_type & BRANCH_CALL_STACK != 0);
        warn_of(
            self.stacks.stacks.min(branch_stacks.count() as u64),
            "callers recorded with --call-graph lbr are not shown; record with dwarf or fp"
                .to_owned(),
        );
        warnings.extend(partial_running_time(header));
        warnings.extend(self.stacks.warnings());
        warnings
    }
}

/// Beside waits, running time is taken to be all the rest.
fn partial_running_time(header: &Header) -> Option<String> {
    let of_kind = |kind| header.events.iter().find(|event| TimeKind::of(event) == Some(kind));
    let clock = of_kind(TimeKind::Blocked).and(of_kind(TimeKind::Running))?;
    let places = [(flag::EXCLUDE_KERNEL, "the kernel"), (flag::EXCLUDE_USER, "user space")];
    let (_, place) = places.into_iter().find(|&(excluded, _)| clock.attr.has_flag(excluded))?;
    Some(format!(
        "{} leaves out running time in {place}, so times do not add up to the wall clock; record \
         a plain cpu-clock",
        clock.name
    ))
}
