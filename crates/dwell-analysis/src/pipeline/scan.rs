//! What can be learnt of a block by itself, so that the stages which need order do little.

use std::sync::Arc;

use dwell_format::attr::{field, flag};
use dwell_format::offcpu::{self, PLACEHOLDER_TIME};
use dwell_format::record::kind;
use dwell_format::{Block, Header, Result, wakes};
use hashbrown::HashMap;

use crate::{Filter, Windows};

pub(super) const NO_CPU: u32 = u32::MAX;

/// A record that the skim looks at, with all that it needs of one that it need not parse.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The time, or for a late or timeless record the latest that has been released.
    pub key: u64,
    pub time: u64,
    pub position: u32,
    pub kind: u32,
    pub pid: i32,
    pub tid: i32,
    pub cpu: u32,
    pub event: u16,
    pub size: u16,
}

/// A sample that needs nothing from the skim but its thread.
#[derive(Clone, Copy)]
pub(super) struct Plain {
    pub time: u64,
    pub position: u32,
    /// An index into [`Samples::sources`].
    pub source: u32,
}

/// A thread and an event, with the number of their plain samples before the filter.
pub(super) struct Source {
    pub pid: i32,
    pub tid: i32,
    pub event: u16,
    pub count: u32,
}

/// The plain samples of a block that pass the filters on time and CPU, in time order.
pub(super) struct Samples {
    pub block: Arc<Block>,
    pub list: Vec<Plain>,
    pub sources: Vec<Source>,
    /// What each counts for in a batch: its size, but less for stack copies, which give little output.
    pub mean_size: usize,
}

/// The part of a block up to and with a round marker, or up to its end.
struct Leg {
    end: u32,
    is_closed: bool,
    oldest_plain: u64,
    newest: u64,
}

impl Leg {
    const OPEN: Self = Self { end: u32::MAX, is_closed: false, oldest_plain: u64::MAX, newest: 0 };
}

/// A block, up to the first record that cannot be placed.
pub(super) struct Scan {
    pub samples: Samples,
    /// As in the file. After [`Scanner::settle`], latest first.
    pub entries: Vec<Entry>,
    legs: Vec<Leg>,
    pub outcome: Result<()>,
}

impl Scan {
    /// The earliest time of a plain sample, whatever the filter.
    pub fn first_stamp(&self) -> u64 {
        self.legs.iter().map(|leg| leg.oldest_plain).min().unwrap_or(u64::MAX)
    }
}

/// What the round markers so far promise.
#[derive(Clone, Copy, Default)]
pub(super) struct Rounds {
    pub are_honoured: bool,
    /// No record to come is older than this.
    pub limit: u64,
    next_limit: u64,
    newest: u64,
}

impl Rounds {
    fn pass(&mut self, leg: &Leg) {
        self.newest = self.newest.max(leg.newest);
        if leg.is_closed && self.are_honoured {
            (self.limit, self.next_limit) = (self.next_limit, self.newest);
        }
    }
}

pub(crate) struct Scanner {
    pub(super) header: Arc<Header>,
    pub(super) filter: Filter,
    pub(super) windows: Windows,
    /// For each event, whether its samples need more than their origin.
    pub(super) needs_parsing: Vec<bool>,
}

impl Scanner {
    pub fn new(header: Arc<Header>, filter: Filter, windows: Windows) -> Self {
        let needs_parsing = header.events.iter().map(|event| {
            event.attr.samples(field::READ)
                || event.attr.has_flag(flag::DEFER_CALLCHAIN)
                || offcpu::is_embedded(event)
                || wakes::is_event(event)
                || offcpu::is_wait(event) && !windows.keeps_all()
        });
        Self { needs_parsing: needs_parsing.collect(), header, filter, windows }
    }

    /// Without `finds_plain`, every record becomes an entry.
    pub(super) fn scan(&self, block: Arc<Block>, finds_plain: bool) -> Scan {
        let (events, are_timed) = (&self.header.events, self.header.events.are_timed());
        let (mut entries, mut legs, mut leg) = (Vec::new(), Vec::new(), Leg::OPEN);
        let (mut list, mut sources) = (Vec::new(), Vec::new());
        let (mut numbers, mut last) = (HashMap::new(), None);
        let (mut bytes, mut outcome) = (0, Ok(()));
        for (position, record) in block.records() {
            let origin = match events.origin(record) {
                Ok(origin) => origin,
                Err(cause) => {
                    outcome = Err(block.damaged(position, cause));
                    break;
                }
            };
            let (pid, tid, event) = (origin.pid, origin.tid, origin.event as u16);
            let time = if are_timed && origin.time != u64::MAX { origin.time } else { 0 };
            let (position, is_timed) = (position as u32, (1..PLACEHOLDER_TIME).contains(&time));
            leg.newest = leg.newest.max(if is_timed { time } else { 0 });
            let is_plain = record.kind == kind::SAMPLE && !self.needs_parsing[origin.event];
            if finds_plain && is_plain && is_timed {
                leg.oldest_plain = leg.oldest_plain.min(time);
                let source = match last {
                    Some((key, source)) if key == (pid, tid, event) => source,
                    _ => *numbers.entry((pid, tid, event)).or_insert_with(|| {
                        sources.push(Source { pid, tid, event, count: 0 });
                        sources.len() as u32 - 1
                    }),
                };
                last = Some(((pid, tid, event), source));
                sources[source as usize].count += 1;
                if self.windows.contains(time) && self.filter.admits_cpu(origin.cpu) {
                    list.push(Plain { time, position, source });
                    bytes += record.bytes.len();
                }
                continue;
            }
            let (cpu, size) = (origin.cpu.unwrap_or(NO_CPU), record.bytes.len() as u16);
            let (key, time, kind) = (time, origin.time, record.kind);
            entries.push(Entry { key, time, position, kind, pid, tid, cpu, event, size });
            if kind == kind::FINISHED_ROUND {
                let ended = std::mem::replace(&mut leg, Leg::OPEN);
                legs.push(Leg { end: position, is_closed: true, ..ended });
            }
        }
        legs.push(leg);
        list.sort_by_key(|sample| sample.time);
        let mean_size = bytes.checked_div(list.len()).unwrap_or(1);
        let mean_size = mean_size.min(1024 + mean_size / 4);
        Scan { samples: Samples { block, list, sources, mean_size }, entries, legs, outcome }
    }

    /// Gives the entries their keys and their order, which depend on the blocks before.
    pub(super) fn settle(&self, mut scan: Scan, rounds: &mut Rounds, late: &mut u64) -> Scan {
        let mut trial = *rounds;
        let has_late_samples = scan.legs.iter().any(|leg| {
            let limit = trial.limit;
            trial.pass(leg);
            leg.oldest_plain < limit
        });
        if has_late_samples {
            scan = self.scan(scan.samples.block, false);
        }
        let mut entries = scan.entries.iter_mut().peekable();
        for leg in &scan.legs {
            while let Some(entry) = entries.next_if(|entry| entry.position <= leg.end) {
                *late += u64::from(entry.key != 0 && entry.key < rounds.limit);
                entry.key = entry.key.max(rounds.limit);
            }
            rounds.pass(leg);
        }
        scan.entries.sort_by_key(|entry| entry.key);
        scan.entries.reverse();
        scan
    }
}
