//! Joins deferred user call chains to their samples, so that a block needs no other.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::sorter::Sorter;
use crate::record::{Body, Record};
use crate::{Attr, Origin, Sample, callchain};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    tid: i32,
    cookie: u64,
    time: u64,
    offset: u64,
    size: u16,
    follows_exec: bool,
}

/// The records wait in a scratch file.
pub(super) struct Chains {
    scratch: BufWriter<File>,
    written: u64,
    entries: Vec<Entry>,
    /// Threads and times.
    execs: Vec<(i32, u64)>,
}

impl Chains {
    pub fn new(scratch: File) -> Self {
        Self {
            scratch: BufWriter::new(scratch),
            written: 0,
            entries: Vec::new(),
            execs: Vec::new(),
        }
    }

    pub fn add(&mut self, origin: Origin, cookie: u64, record: &[u8]) -> io::Result<()> {
        let (Origin { tid, time, .. }, size) = (origin, record.len() as u16);
        self.entries.push(Entry {
            tid,
            cookie,
            time,
            offset: self.written,
            size,
            follows_exec: false,
        });
        self.written += u64::from(size);
        self.scratch.write_all(record)
    }

    pub fn note_exec(&mut self, tid: i32, time: u64) {
        self.execs.push((tid, time));
    }

    /// Ends the adding. A chain that follows an exec goes to `part` and stays a record of its own:
    /// its sample may be of the old program, and only its own time tells that the frames are not.
    pub fn seal(&mut self, sorter: &mut Sorter, part: usize) -> io::Result<()> {
        self.scratch.flush()?;
        self.entries.sort_unstable_by_key(|entry| (entry.tid, entry.time));
        for &(tid, time) in &self.execs {
            let at = self.entries.partition_point(|entry| (entry.tid, entry.time) < (tid, time));
            if let Some(entry) = self.entries.get_mut(at).filter(|entry| entry.tid == tid) {
                entry.follows_exec = true;
            }
        }
        for entry in self.entries.iter().filter(|entry| entry.follows_exec) {
            sorter.add(part, entry.time, &self.read(entry)?)?;
        }
        self.entries.sort_unstable();
        Ok(())
    }

    fn read(&self, entry: &Entry) -> io::Result<Vec<u8>> {
        let mut record = vec![0; entry.size.into()];
        self.scratch.get_ref().read_exact_at(&mut record, entry.offset).map(|()| record)
    }

    /// The sample `record` with its user frames in place of its cookie, if they ever came.
    #[inline]
    pub fn join(&self, attr: &Attr, record: Record<'_>) -> io::Result<Option<Vec<u8>>> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let Ok(sample) = Sample::parse(attr, record) else { return Ok(None) };
        let Some(cookie) = callchain::deferred_cookie(sample.callchain) else { return Ok(None) };
        let wanted = (sample.tid, cookie, sample.time);
        let at =
            self.entries.partition_point(|entry| (entry.tid, entry.cookie, entry.time) < wanted);
        let is_match = |entry: &&Entry| {
            (entry.tid, entry.cookie) == (sample.tid, cookie) && !entry.follows_exec
        };
        let Some(entry) = self.entries.get(at).filter(is_match) else { return Ok(None) };
        let stored = self.read(entry)?;
        let Some(Ok(Some(Body::DeferredChain { chain: user_part, .. }))) =
            Record::first(&stored).map(Body::parse)
        else {
            return Ok(None);
        };
        Ok(callchain::join_deferred(attr, record, user_part))
    }
}
