//! Rewrites a recording as an indexed one.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use hashbrown::HashMap;

use super::blocks::BlockWriter;
use super::deferred::Chains;
use super::sorter::Sorter;
use super::{Block, Index, Total};
use crate::attr::field;
use crate::cursor::{Cursor, put_words};
use crate::events::LEADING_FIELDS;
use crate::features::bit;
use crate::record::{Body, Comm, Record, kind, records};
use crate::{Attr, TooShort, Words, limits, offcpu};
use crate::{Features, Header, Origin, Place, Reader, Sample, Storage, WriteOptions, Writer};

/// perf slows down with every part that it must merge.
const THREAD_PARTS: usize = 64;
/// A stretch of this size is read again from the input rather than copied to the scratch file.
const LONG_STRETCH: usize = 16 << 10;
const AUX_PIECE_BYTES: u64 = 1 << 20;
/// The sorter's number for the records that are not samples.
const OTHERS: usize = 0;

pub struct Options<'a> {
    pub zstd_level: Option<i32>,
    /// Takes nameless files that together are as large as the inflated recording.
    pub scratch_directory: &'a Path,
}

#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    #[error(transparent)]
    Input(#[from] crate::Error),
    #[error(transparent)]
    Output(#[from] io::Error),
    #[error(
        "it holds AUX data (a hardware trace), which can be carried over only from a single file; \
         save the pipe to a file, or record without --threads"
    )]
    AuxData,
}

pub struct Rewritten {
    pub index: Index,
    pub aux_bytes: u64,
    pub size: u64,
    /// False if the records lack times, so that they had to keep their order.
    pub is_split: bool,
}

/// Writes all that `reader` has yet to give to the empty `output`, which must be open for reading
/// too. `progress` is called now and then while the input is read.
pub fn rewrite(
    reader: &mut Reader,
    output: &File,
    options: &Options<'_>,
    mut progress: impl FnMut(&Reader),
) -> Result<Rewritten, RewriteError> {
    let header = reader.header().clone();
    let write_options = WriteOptions { pipe: false, zstd_level: options.zstd_level };
    let mut early = Features::default();
    if let Some(id) = header.features.get(bit::RECORDING_ID) {
        early.set(bit::RECORDING_ID, id.to_vec());
    }
    let writer = Writer::create(output.try_clone()?, &header.events, &early, write_options)?;
    let start = writer.offset();
    let scratch = || tempfile::tempfile_in(options.scratch_directory);
    let is_timed = |event: &crate::Event| event.attr.samples(field::TIME);
    let mut rewriter = Rewriter {
        header: &header,
        input: reader.storage().clone(),
        stretch: Stretch::default(),
        is_split: header.events.are_timed() && header.events.iter().all(is_timed),
        keeps_rounds: header.events.are_timed() && header.events.iter().any(is_timed),
        blocks: BlockWriter::new(writer, options.zstd_level),
        sorter: Sorter::new(scratch()?),
        chains: Chains::new(scratch()?),
        parts: Parts::default(),
        aux_table: Vec::new(),
        is_embedded: header.events.iter().map(offcpu::is_embedded).collect(),
        totals: vec![Total::default(); header.events.len()],
    };
    while let Some(block) = reader.next_block()? {
        for (position, record) in block.records() {
            if record.kind == kind::SAMPLE {
                rewriter.take_sample(&block, position, record)?;
            } else if record.kind == kind::AUXTRACE {
                rewriter.carry_aux(record, block.place(), position)?;
            } else {
                rewriter.take_other(&block, position, record)?;
            }
        }
        rewriter.end_stretch(&block)?;
        progress(reader);
    }
    rewriter.write_parts()?;

    let Rewriter { blocks, aux_table, totals, is_split, sorter, .. } = rewriter;
    // Its pages need never reach the disk.
    drop(sorter);
    let (writer, blocks) = blocks.finish()?;
    let index = Index::new(blocks, totals, output, start..writer.offset())?;
    let mut features = header.features.clone();
    // Some old recordings have an empty CPUDESC, after which perf reads no further feature.
    if features.get(bit::CPUDESC).is_some_and(<[u8]>::is_empty) {
        features.set_string(bit::CPUDESC, "");
    }
    features.set(bit::INDEX, index.encode());
    if let Some((first, last)) =
        sample_times(&index.blocks).filter(|_| features.sample_times().is_none())
    {
        features.set_sample_times(first, last);
    }
    if features.get(bit::AUXTRACE).is_some() || !aux_table.is_empty() {
        let mut payload = Vec::new();
        put_words(&mut payload, &[aux_table.len() as u64]);
        put_words(&mut payload, aux_table.as_flattened());
        features.set(bit::AUXTRACE, payload);
    }
    let size = writer.finish(&features)?;
    Ok(Rewritten { index, aux_bytes: reader.aux_bytes(), size, is_split })
}

fn sample_times(blocks: &[Block]) -> Option<(u64, u64)> {
    let real =
        blocks.iter().filter(|block| block.samples && block.last_time < offcpu::PLACEHOLDER_TIME);
    let first = real.clone().map(|block| block.first_time).min().filter(|&first| first > 0)?;
    Some((first, real.map(|block| block.last_time).max()?))
}

/// Gives each CPU a part, and deals the threads of samples without a CPU out to a few more.
#[derive(Default)]
struct Parts {
    /// The CPU of each part after [`OTHERS`].
    cpus: Vec<Option<u32>>,
    by_cpu: HashMap<u32, usize>,
    by_thread: HashMap<i32, usize>,
    thread_parts: Vec<usize>,
}

impl Parts {
    #[inline]
    fn of(&mut self, origin: &Origin) -> usize {
        let mut add = |cpu| {
            self.cpus.push(cpu);
            self.cpus.len()
        };
        if let Some(cpu) = origin.cpu.filter(|&cpu| u64::from(cpu) < limits::CPUS) {
            return *self.by_cpu.entry(cpu).or_insert_with(|| add(Some(cpu)));
        }
        let turn = self.by_thread.len() % THREAD_PARTS;
        *self.by_thread.entry(origin.tid).or_insert_with(|| {
            if turn == self.thread_parts.len() {
                self.thread_parts.push(add(None));
            }
            self.thread_parts[turn]
        })
    }

    /// Each part's number and CPU, in the order of the file.
    fn in_order(&self) -> Vec<(usize, Option<u32>)> {
        let mut parts: Vec<_> = (OTHERS + 1..).zip(self.cpus.iter().copied()).collect();
        parts.sort_by_key(|&(_, cpu)| cpu.unwrap_or(u32::MAX));
        parts
    }
}

/// Samples of one part that follow each other in a block of the input, and in time.
#[derive(Default)]
struct Stretch {
    part: usize,
    place: Range<usize>,
    times: Vec<u64>,
}

struct Rewriter<'a> {
    header: &'a Header,
    input: Storage,
    stretch: Stretch,
    is_split: bool,
    /// Whether round markers mean anything, should the records keep their order.
    keeps_rounds: bool,
    blocks: BlockWriter,
    sorter: Sorter,
    chains: Chains,
    parts: Parts,
    /// The offset and size of each AUXTRACE record, as its feature lists them.
    aux_table: Vec<[u64; 2]>,
    /// For each event, like `totals`.
    is_embedded: Vec<bool>,
    totals: Vec<Total>,
}

impl Rewriter<'_> {
    #[inline]
    fn take_sample(
        &mut self,
        block: &crate::Block,
        position: usize,
        record: Record<'_>,
    ) -> Result<(), RewriteError> {
        let events = &self.header.events;
        let origin = events.origin(record).map_err(|cause| block.damaged(position, cause))?;
        let period = period(&events[origin.event].attr, self.is_embedded[origin.event], record)
            .map_err(|cause| block.damaged(position, cause))?;
        let total = &mut self.totals[origin.event];
        *total = Total { samples: total.samples + 1, period: total.period.wrapping_add(period) };
        if !self.is_split {
            self.blocks.add(record.bytes, origin.time)?;
            return Ok(());
        }
        let (part, stretch) = (self.parts.of(&origin), &self.stretch);
        let is_in_order = stretch.times.last().is_some_and(|&last| last <= origin.time);
        if !(is_in_order && stretch.part == part && stretch.place.end == position) {
            self.end_stretch(block)?;
            (self.stretch.part, self.stretch.place.start) = (part, position);
        }
        self.stretch.place.end = position + record.bytes.len();
        self.stretch.times.push(origin.time);
        Ok(())
    }

    fn end_stretch(&mut self, block: &crate::Block) -> io::Result<()> {
        let Stretch { part, place, times } = &mut self.stretch;
        let Some(&first_time) = times.first() else { return Ok(()) };
        let source = block.place();
        if place.len() >= LONG_STRETCH && source.file == 0 && self.input.holds(source) {
            let start = source.offset + place.start as u64;
            self.sorter.refer(*part, first_time, start..start + place.len() as u64)?;
        } else {
            for (record, &time) in records(&block.bytes()[place.clone()]).zip(&*times) {
                self.sorter.add(*part, time, record.bytes)?;
            }
        }
        times.clear();
        Ok(())
    }

    fn take_other(
        &mut self,
        block: &crate::Block,
        position: usize,
        record: Record<'_>,
    ) -> Result<(), RewriteError> {
        let origin = match record.kind {
            // What these told is in the header now.
            kind::ATTR | kind::EVENT_TYPE | kind::TRACING_DATA | kind::FEATURE => return Ok(()),
            kind::FINISHED_ROUND if self.is_split || !self.keeps_rounds => return Ok(()),
            _ => {
                self.header.events.origin(record).map_err(|cause| block.damaged(position, cause))?
            }
        };
        // To perf, all ones is one more way to say that there is no time.
        let time = if origin.time == u64::MAX { 0 } else { origin.time };
        let body = Body::parse(record).map_err(|cause| block.damaged(position, cause))?;
        if let Some(Body::Comm(Comm { tid, is_exec: true, .. })) = body {
            self.chains.note_exec(tid, time);
        }
        if !self.is_split {
            self.blocks.add(record.bytes, time)?;
        } else if let Some(Body::DeferredChain { cookie, .. }) = body {
            self.chains.add(origin, cookie, record.bytes)?;
        } else if time == 0 {
            // These come first in any case, and AUX data must follow the record that describes it.
            self.blocks.add(record.bytes, time)?;
        } else {
            self.sorter.add(OTHERS, time, record.bytes)?;
        }
        Ok(())
    }

    /// Copies an AUXTRACE record with the payload that follows it.
    fn carry_aux(
        &mut self,
        record: Record<'_>,
        place: Place,
        position: usize,
    ) -> Result<(), RewriteError> {
        let metadata = self.header.metadata.as_ref().filter(|_| place.file == 0);
        let file_size = metadata.ok_or(RewriteError::AuxData)?.len();
        let start = place.offset + (position + record.bytes.len()) as u64;
        let end = start.saturating_add(Cursor::new(record.body()).u64().unwrap_or(u64::MAX));
        if end > file_size {
            // The reader reports the cut.
            return Ok(());
        }
        let offset = self.blocks.add_aux(|writer| {
            writer.write_plain(record.bytes)?;
            for at in (start..end).step_by(AUX_PIECE_BYTES as usize) {
                let mut piece = vec![0; AUX_PIECE_BYTES.min(end - at) as usize];
                self.input.read_bytes(&mut piece, at)?;
                writer.write_plain(&piece)?;
            }
            Ok::<_, RewriteError>(())
        })?;
        self.aux_table.push([offset, record.bytes.len() as u64]);
        Ok(())
    }

    fn write_parts(&mut self) -> Result<(), RewriteError> {
        let Self { header, input, blocks, sorter, chains, parts, is_embedded, .. } = self;
        let events = &header.events;
        chains.seal(sorter, OTHERS)?;
        sorter.end_all_runs()?;
        let place = |record: Record<'_>| {
            // Every record was placed once before it was sorted.
            let origin = events.origin(record).unwrap_or_default();
            (origin.time, origin)
        };
        sorter.merge(OTHERS, input, place, |record, time, _| {
            blocks.add(record.bytes, time).map(drop)
        })?;
        for (number, cpu) in parts.in_order() {
            blocks.start_samples(cpu)?;
            sorter.merge(number, input, place, |record, time, origin| {
                let attr = &events[origin.event].attr;
                let joined = chains.join(attr, record)?;
                let block = blocks.add(joined.as_deref().unwrap_or(record.bytes), time)?;
                block.add_thread(origin.tid as u32);
                if is_embedded[origin.event]
                    && let Ok(wait) = embedded_wait(attr, record)
                {
                    block.add_thread(wait.tid as u32);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Parsing the whole sample would cost as much as all the rest of indexing.
#[inline]
fn period(attr: &Attr, is_embedded: bool, record: Record<'_>) -> Result<u64, TooShort> {
    if is_embedded {
        return Ok(embedded_wait(attr, record)?.period);
    }
    if attr.sample_type & field::PERIOD == 0 {
        return Ok(attr.sample_period);
    }
    // The period is the last of the leading fields.
    let leading = LEADING_FIELDS.iter().fold(0, |mask, field| mask | field) & attr.sample_type;
    Words::from_bytes(record.body()).get(leading.count_ones() as usize - 1).ok_or(TooShort)
}

fn embedded_wait<'a>(attr: &Attr, record: Record<'a>) -> Result<Sample<'a>, TooShort> {
    let mut sample = Sample::parse(attr, record)?;
    offcpu::unpack(&mut sample).map(|()| sample)
}
