//! `jit-PID.dump`: a log of the code that a runtime generated and moved, with times.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use object::elf::Machine;

use super::records::{Header, Record, Timed};
use crate::demangle::display_name;
use crate::{SourceLine, Symbol};

type Lines = Arc<[(u32, SourceLine)]>;

/// A function's `.eh_frame`.
#[derive(Clone)]
pub(crate) struct Unwinding {
    pub code: Range<u64>,
    pub table: Arc<[u8]>,
}

#[derive(Clone)]
struct Code {
    start: u64,
    end: u64,
    /// The greatest `end` of this and all earlier entries, which bounds a search backwards.
    reach: u64,
    /// The time it appeared, then its place in the file.
    since: (u64, usize),
    name: Arc<[u8]>,
    /// Where its machine code lies in the file, if the record holds all of it.
    position: Option<u64>,
    /// By distance from its start.
    lines: Option<Lines>,
    unwind_table: Option<Arc<[u8]>>,
}

pub(crate) struct JitDump {
    /// By start.
    code: Vec<Code>,
    pub machine: Machine,
    pub reuses_addresses: bool,
    pub has_unwind_records: bool,
    /// The earliest and the latest time of its code.
    pub times: Option<(u64, u64)>,
    /// Times are the CPU's counter instead of `CLOCK_MONOTONIC`.
    pub counts_cycles: bool,
    pub is_cut: bool,
}

impl JitDump {
    pub fn parse(mut input: impl Read) -> io::Result<Self> {
        let header = Header::read(&mut input)?;
        let mut log = Log { position: header.size, ..Log::default() };
        let is_cut = loop {
            let Some(next) = header.next_record(&mut input) else { break true };
            let Some(next) = next else { break false };
            if log.add(next, &header).is_none() {
                break true;
            }
        };
        let mut code = log.code;
        code.sort_by_key(|code| code.start);
        let (mut reach, mut reuses_addresses) = (0, false);
        for code in &mut code {
            reuses_addresses |= code.start < reach;
            reach = reach.max(code.end);
            code.reach = reach;
        }
        let times = || code.iter().map(|code| code.since.0);
        let times = times().min().zip(times().max());
        Ok(Self {
            has_unwind_records: code.iter().any(|code| code.unwind_table.is_some()),
            code,
            machine: header.machine,
            reuses_addresses,
            times,
            counts_cycles: header.counts_cycles,
            is_cut,
        })
    }

    /// One more than the index of the code at `address` at `time`, or 0. Runtimes log some code
    /// only after it has begun to run, so before any was logged the first one counts.
    pub fn version_at(&self, address: u64, time: u64) -> u32 {
        let before = &self.code[..self.code.partition_point(|code| code.start <= address)];
        let holding = (before.iter().enumerate().rev())
            .take_while(|(_, code)| address < code.reach)
            .filter(|(_, code)| address < code.end);
        let logged = holding.clone().filter(|(_, code)| code.since.0 <= time);
        let found = logged.max_by_key(|(_, code)| code.since);
        let found = found.or_else(|| holding.min_by_key(|(_, code)| code.since));
        found.map_or(0, |(index, _)| index as u32 + 1)
    }

    fn find(&self, address: u64, version: u32) -> Option<&Code> {
        let version = if version == 0 { self.version_at(address, u64::MAX) } else { version };
        self.code.get(version.checked_sub(1)? as usize)
    }

    pub fn symbol(&self, address: u64, version: u32) -> Option<Symbol> {
        let code = self.find(address, version)?;
        Some(Symbol { name: display_name(&code.name), start: code.start })
    }

    pub fn line(&self, address: u64, version: u32) -> Option<SourceLine> {
        let code = self.find(address, version)?;
        let (lines, distance) = (code.lines.as_ref()?, address.checked_sub(code.start)?);
        let after = lines.partition_point(|&(start, _)| u64::from(start) <= distance);
        // Some runtimes give the prologue no line. Line 0 marks code that has none.
        Some(lines.get(after.saturating_sub(1))?.1.clone()).filter(|it| it.line != 0)
    }

    pub fn unwinding(&self, address: u64, version: u32) -> Option<Unwinding> {
        let code = self.find(address, version)?;
        Some(Unwinding { code: code.start..code.end, table: code.unwind_table.clone()? })
    }

    /// The position in the file and the size of the machine code that starts at `address`.
    pub fn bytes_of(&self, address: u64, version: u32) -> Option<(u64, u64)> {
        let code = self.find(address, version).filter(|code| code.start == address)?;
        Some((code.position?, code.end - code.start))
    }
}

#[derive(Default)]
struct Log {
    code: Vec<Code>,
    /// Indexes into `code` by the runtime's own, which is how a move refers to its code.
    loads: HashMap<u64, usize>,
    /// These two wait for their code, the lines by its address.
    next_lines: HashMap<u64, Lines>,
    next_table: Option<Arc<[u8]>>,
    files: HashSet<Arc<str>>,
    /// Of the next record.
    position: u64,
}

impl Log {
    /// `None` if the record is malformed.
    fn add(&mut self, Timed { record, time, size }: Timed, header: &Header) -> Option<()> {
        let (at, since) = (self.position, (time, self.code.len()));
        self.position += size;
        match record {
            Record::Load { start, size, index, name, code_at } => {
                let end = start.checked_add(size)?;
                let (lines, unwind_table) =
                    (self.next_lines.remove(&start), self.next_table.take());
                let position = code_at.map(|code_at| at + code_at);
                self.loads.insert(index, self.code.len());
                self.code.push(Code {
                    start,
                    end,
                    reach: 0,
                    since,
                    name,
                    position,
                    lines,
                    unwind_table,
                });
            }
            Record::Move { start, size, index } => {
                let Some(load) = self.loads.get(&index).map(|&at| &self.code[at]) else {
                    return Some(());
                };
                let position = load.position.filter(|_| size <= load.end - load.start);
                let end = start.checked_add(size)?;
                self.code.push(Code { start, end, since, position, ..load.clone() });
            }
            Record::Lines(body) => {
                let share =
                    |name: &str| self.files.get_or_insert_with(name, |it| it.into()).clone();
                let lines = header.lines(&body, share);
                self.next_lines.extend(lines.map(|(start, lines)| (start, lines.into())));
            }
            Record::Unwinding(table) => self.next_table = Some(table),
            Record::Other => {}
        }
        Some(())
    }
}
