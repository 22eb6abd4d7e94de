//! Sorts records into parts, and each part by time, in bounded memory.
//!
//! Sorted runs go to one scratch file. A recording is nearly in order already, so only a few runs
//! of a part overlap in time, and the merge holds no others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::record::Record;

const RUN_BYTES: usize = 1 << 20;
/// For the unfinished runs of all parts together.
const HELD_BYTES: usize = 32 << 20;
/// How much of a run the merge reads at once.
const PIECE_BYTES: u64 = 32 << 10;

struct Run {
    place: Range<u64>,
    first_time: u64,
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
        if number >= self.parts.len() {
            self.parts.resize_with(number + 1, Part::default);
        }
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
        runs.push(Run { place: start..self.written, first_time });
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
        place: impl Fn(Record<'_>) -> (u64, T),
        mut visit: impl FnMut(Record<'_>, u64, T) -> io::Result<()>,
    ) -> io::Result<()> {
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
                    if cursor.read_on(&self.scratch)? { continue } else { break }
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
    bytes: Vec<u8>,
    position: usize,
}

impl Cursor {
    fn new(run: Run) -> Self {
        Self { unread: run.place, bytes: Vec::new(), position: 0 }
    }

    /// False at the end of the run.
    fn read_on(&mut self, scratch: &File) -> io::Result<bool> {
        if self.unread.is_empty() {
            self.bytes = Vec::new();
            return Ok(false);
        }
        self.bytes.drain(..std::mem::take(&mut self.position));
        let (kept, more) = (self.bytes.len(), PIECE_BYTES.min(self.unread.end - self.unread.start));
        self.bytes.reserve_exact(more as usize);
        self.bytes.resize(kept + more as usize, 0);
        scratch.read_exact_at(&mut self.bytes[kept..], self.unread.start)?;
        self.unread.start += more;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cursor::put_words;
    use crate::record;

    #[test]
    fn overlapping_runs_merge_by_time_and_keep_ties_in_order() {
        let mut sorter = Sorter::new(tempfile::tempfile().unwrap());
        let mut expected = [Vec::new(), Vec::new()];
        for serial in 0..20_000u64 {
            let (part, time) = (serial as usize % 2, serial * 7919 % 1013);
            let mut bytes = Vec::new();
            record::encode(record::kind::SAMPLE, 0, &mut bytes, |out| {
                put_words(out, &[time, serial]);
                out.resize(if serial % 1000 == 0 { record::MAX_SIZE } else { 400 }, 0);
            });
            sorter.add(part, time, &bytes).unwrap();
            expected[part].push((time, serial));
        }
        sorter.end_all_runs().unwrap();
        for (part, mut expected) in expected.into_iter().enumerate() {
            assert!(sorter.parts[part].runs.len() > 2);
            let place = |record: Record<'_>| {
                let words = crate::Words::from_bytes(record.body());
                (words.get(0).unwrap(), words.get(1).unwrap())
            };
            let mut found = Vec::new();
            let visit = |_: Record<'_>, time, serial| {
                found.push((time, serial));
                Ok(())
            };
            sorter.merge(part, place, visit).unwrap();
            expected.sort();
            assert_eq!(found, expected);
        }
    }
}
