//! Sorts records into parts, and each part by time, in bounded memory.
//!
//! Sorted runs go to one scratch file, unless the input already holds them as they are. A recording is nearly in order already, so only a few runs
//! of a part overlap in time, and the merge holds no others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::RewriteError;
use crate::Storage;
use crate::record::Record;

const RUN_BYTES: usize = 1 << 20;
/// For the unfinished runs of all parts together.
const HELD_BYTES: usize = 32 << 20;
/// How much of a run the merge reads at once.
const PIECE_BYTES: u64 = 32 << 10;

struct Run {
    place: Range<u64>,
    first_time: u64,
    is_in_input: bool,
}

#[derive(Default)]
struct Part {
    runs: Vec<Run>,
    bytes: Vec<u8>,
    /// The time and the place in `bytes` of each record.
    records: Vec<(u64, Range<u32>)>,
}

pub(super) struct Sorter {
    scratch: File,
    written: u64,
    parts: Vec<Part>,
    held: usize,
}

impl Sorter {
    pub fn new(scratch: File) -> Self {
        Self { scratch, written: 0, parts: Vec::new(), held: 0 }
    }

    #[inline]
    pub fn add(&mut self, number: usize, time: u64, record: &[u8]) -> io::Result<()> {
        self.make_part(number);
        let part = &mut self.parts[number];
        let start = part.bytes.len() as u32;
        part.bytes.extend_from_slice(record);
        part.records.push((time, start..part.bytes.len() as u32));
        self.held += record.len();
        if part.bytes.len() >= RUN_BYTES {
            self.end_run(number)?;
        }
        if self.held >= HELD_BYTES { self.end_all_runs() } else { Ok(()) }
    }

    /// Adds records that lie in time order at `place` in the input.
    pub fn refer(&mut self, number: usize, first_time: u64, place: Range<u64>) -> io::Result<()> {
        self.make_part(number);
        self.end_run(number)?;
        self.parts[number].runs.push(Run { place, first_time, is_in_input: true });
        Ok(())
    }

    #[inline]
    fn make_part(&mut self, number: usize) {
        if number >= self.parts.len() {
            self.parts.resize_with(number + 1, Part::default);
        }
    }

    fn end_run(&mut self, number: usize) -> io::Result<()> {
        let Part { runs, bytes, records } = &mut self.parts[number];
        if !records.is_sorted_by_key(|(time, _)| *time) {
            records.sort_by_key(|(time, _)| *time);
            let mut sorted = Vec::with_capacity(bytes.capacity());
            for (_, place) in &*records {
                sorted.extend_from_slice(&bytes[place.start as usize..place.end as usize]);
            }
            *bytes = sorted;
        }
        let Some(&(first_time, _)) = records.first() else { return Ok(()) };
        self.scratch.write_all(bytes)?;
        let start = self.written;
        self.written += bytes.len() as u64;
        self.held -= bytes.len();
        runs.push(Run { place: start..self.written, first_time, is_in_input: false });
        bytes.clear();
        records.clear();
        // A few parts keep their buffers, which saves page faults. Thousands must not.
        if number >= HELD_BYTES / RUN_BYTES / 2 {
            (*bytes, *records) = Default::default();
        }
        Ok(())
    }

    pub fn end_all_runs(&mut self) -> io::Result<()> {
        (0..self.parts.len()).try_for_each(|number| self.end_run(number))
    }

    /// Visits a part's records by time, and those of one time as they were added. `place` must give
    /// the time that a record was added with; whatever else it finds is passed on to `visit`.
    pub fn merge<T>(
        &mut self,
        number: usize,
        input: &Storage,
        place: impl Fn(Record<'_>) -> (u64, T),
        mut visit: impl FnMut(Record<'_>, u64, T) -> io::Result<()>,
    ) -> Result<(), RewriteError> {
        let runs = self.parts.get_mut(number).map(|part| std::mem::take(&mut part.runs));
        let runs = runs.unwrap_or_default();
        let mut next: BinaryHeap<_> =
            runs.iter().enumerate().map(|(at, run)| Reverse((run.first_time, at))).collect();
        let mut cursors: Vec<_> = runs.into_iter().map(Cursor::new).collect();
        while let Some(Reverse((_, at))) = next.pop() {
            let rival = next.peek().map(|Reverse(rival)| *rival);
            let cursor = &mut cursors[at];
            loop {
                let Some(record) = Record::first(&cursor.bytes[cursor.position..]) else {
                    if cursor.read_on(&self.scratch, input)? { continue } else { break }
                };
                let (time, found) = place(record);
                if rival.is_some_and(|rival| rival < (time, at)) {
                    next.push(Reverse((time, at)));
                    break;
                }
                cursor.position += record.bytes.len();
                visit(record, time, found)?;
            }
        }
        Ok(())
    }
}

struct Cursor {
    unread: Range<u64>,
    is_in_input: bool,
    bytes: Vec<u8>,
    position: usize,
}

impl Cursor {
    fn new(run: Run) -> Self {
        Self { unread: run.place, is_in_input: run.is_in_input, bytes: Vec::new(), position: 0 }
    }

    /// False at the end of the run.
    fn read_on(&mut self, scratch: &File, input: &Storage) -> Result<bool, RewriteError> {
        if self.unread.is_empty() {
            self.bytes = Vec::new();
            return Ok(false);
        }
        self.bytes.drain(..std::mem::take(&mut self.position));
        let (kept, more) = (self.bytes.len(), PIECE_BYTES.min(self.unread.end - self.unread.start));
        self.bytes.reserve_exact(more as usize);
        self.bytes.resize(kept + more as usize, 0);
        if self.is_in_input {
            input.read_bytes(&mut self.bytes[kept..], self.unread.start)?;
        } else {
            scratch.read_exact_at(&mut self.bytes[kept..], self.unread.start)?;
        }
        self.unread.start += more;
        Ok(true)
    }
}
