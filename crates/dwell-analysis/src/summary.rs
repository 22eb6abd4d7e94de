//! What a pass over a recording found, and what a user must be told of it.

use std::collections::{BTreeMap, BTreeSet};

use dwell_format::attr::{flag, software};
use dwell_format::features::{BuildIdEntry, bit};
use dwell_format::index::Total;
use dwell_format::notes::Cause;
use dwell_format::offcpu::{self, TimeKind};
use dwell_format::record::kind;
use dwell_format::text::counted;
use dwell_format::{Event, Header};

use crate::cuts::Cuts;
use crate::notes::Notes;
use crate::report::Nanoseconds;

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
    pub(crate) estimates: Estimates,
    pub(crate) cuts: Cuts,
    pub(crate) notes: Notes,
    /// By event: the samples that were made from notes, which no index counts.
    pub(crate) open_waits: Vec<Total>,
}

/// The sums of short waits that `--time` cuts through.
#[derive(Debug, Default)]
pub(crate) struct Estimates {
    pub sums: u64,
    /// What was kept of them.
    pub nanoseconds: u64,
    pub longest_span: u64,
    /// Whether files overlap, which cuts them as `--time` does.
    pub are_of_overlaps: bool,
}

pub(crate) fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    if percent < 0.05 { "under 0.1%".to_owned() } else { format!("{percent:.1}%") }
}

impl Summary {
    pub(crate) fn new(events: usize) -> Self {
        Self {
            samples: vec![0; events],
            lost_samples: vec![0; events],
            cuts: Cuts::new(events),
            open_waits: vec![Total::default(); events],
            ..Self::default()
        }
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

    /// `totals` are an index's, since a filter may then have kept samples from being read.
    pub(crate) fn warnings(&self, header: &Header, totals: Option<&[Total]>) -> Vec<String> {
        let mut warnings = self.notes.warnings();
        let mut warn_of = |count: u64, text: String| warnings.extend((count > 0).then_some(text));
        // The account of a killed recorder is older than its last records.
        let causes = [Cause::SAMPLES_LOST, Cause::TASK_RECORDS_LOST, Cause::DROPPED_BY_PMU];
        let told = self.notes.told(&causes);
        let lost = self.lost().saturating_sub(told.unwrap_or(0));
        // Waits and wakes do not come through the rings that lose samples.
        let is_sampled =
            |event: &Event| !offcpu::is_wait(event) && !event.attr.is_software(software::DUMMY);
        let sampled = (0..header.events.len())
            .filter(|&event| is_sampled(&header.events[event]))
            .map(|event| totals.map_or(self.samples[event], |totals| totals[event].samples));
        warn_of(
            lost,
            format!(
                "{} ({}) lost while recording; record with a larger -m or a lower -F",
                counted(lost, if told.is_some() { "further sample" } else { "sample" }),
                share(lost, sampled.fold(self.lost(), u64::saturating_add))
            ),
        );
        let throttles = match self.notes.told(&[Cause::THROTTLED]) {
            Some(_) => 0,
            None => self.records.get(&kind::THROTTLE).copied().unwrap_or(0),
        };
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
        let Estimates { sums, nanoseconds, longest_span, are_of_overlaps } = self.estimates;
        let cut = if are_of_overlaps { "the cut between files that overlap" } else { "--time" };
        warn_of(
            sums,
            format!(
                "{cut} is finer than the sums of short waits, which span up to {}: {} of waiting \
                 is estimated, by spreading {} evenly; record with a lower --off-cpu-thresh",
                Nanoseconds(longest_span),
                Nanoseconds(nanoseconds),
                counted(sums, "sum")
            ),
        );
        let branch_stacks = header
            .events
            .iter()
            .filter(|event| event.attr.branch_sample_type & BRANCH_CALL_STACK != 0);
        warn_of(
            u64::from(self.cuts.has_seen_stacks).min(branch_stacks.count() as u64),
            "callers recorded with --call-graph lbr are not shown; record with dwarf or fp"
                .to_owned(),
        );
        warnings.extend(partial_running_time(header));
        warnings.extend(self.cuts.warnings(header, &self.notes));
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
