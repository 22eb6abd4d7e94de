//! Joins deferred user call chains to their samples, so that a block needs no other.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use crate::cursor::put_words;
use crate::record::{MAX_SIZE, Record};
use crate::{Attr, Origin, Sample, Words, callchain};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    tid: i32,
    cookie: u64,
    time: u64,
    offset: u64,
    frames: u32,
}

/// The frames wait in a scratch file.
pub(super) struct Chains {
    scratch: BufWriter<File>,
    written: u64,
    entries: Vec<Entry>,
}

impl Chains {
    pub fn new(scratch: File) -> Self {
        Self { scratch: BufWriter::new(scratch), written: 0, entries: Vec::new() }
    }

    pub fn add(&mut self, origin: Origin, cookie: u64, chain: Words<'_>) -> io::Result<()> {
        let (Origin { tid, time, .. }, frames) = (origin, chain.len() as u32);
        self.entries.push(Entry { tid, cookie, time, offset: self.written, frames });
        self.written += chain.as_bytes().len() as u64;
        self.scratch.write_all(chain.as_bytes())
    }

    /// Ends the adding.
    pub fn seal(&mut self) -> io::Result<()> {
        self.entries.sort_unstable();
        self.scratch.flush()
    }

    /// The sample `record` with its user frames in place of its cookie, if they ever came.
    #[inline]
    pub fn join(&self, attr: &Attr, record: Record<'_>) -> io::Result<Option<Vec<u8>>> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let Ok(sample) = Sample::parse(attr, record) else { return Ok(None) };
        let mut backwards = sample.callchain.iter().rev();
        let (Some(cookie), Some(callchain::USER_DEFERRED)) = (backwards.next(), backwards.next())
        else {
            return Ok(None);
        };
        let wanted = (sample.tid, cookie, sample.time);
        let at =
            self.entries.partition_point(|entry| (entry.tid, entry.cookie, entry.time) < wanted);
        let is_match = |entry: &&Entry| (entry.tid, entry.cookie) == (sample.tid, cookie);
        let Some(entry) = self.entries.get(at).filter(is_match) else { return Ok(None) };

        let room = MAX_SIZE.saturating_sub(record.bytes.len()) / 8 + 1;
        let mut frames = vec![0; 8 * room.min(entry.frames as usize)];
        self.scratch.get_ref().read_exact_at(&mut frames, entry.offset)?;
        if room < entry.frames as usize {
            frames.truncate(frames.len() - 8);
            put_words(&mut frames, &[callchain::TRUNCATED]);
        }

        let chain = sample.callchain.as_bytes();
        let start = chain.as_ptr().addr() - record.bytes.as_ptr().addr();
        let kernel_part = &chain[..chain.len() - 16];
        let mut out = record.bytes[..start - 8].to_vec();
        put_words(&mut out, &[((kernel_part.len() + frames.len()) / 8 + 1) as u64]);
        out.extend(kernel_part);
        put_words(&mut out, &[callchain::USER]);
        out.extend(frames);
        out.extend(&record.bytes[start + chain.len()..]);
        let size = out.len() as u16;
        out[6..8].copy_from_slice(&size.to_ne_bytes());
        Ok(Some(out))
    }
}
