//! Which parts of a recording a filter needs.

use std::ops::RangeInclusive;

use dwell_format::attr::field;
use dwell_format::index::Index;
use dwell_format::offcpu::PLACEHOLDER_TIME;
use dwell_format::record::kind;
use dwell_format::{Events, Reader, Result};

use crate::Filter;
use crate::pipeline::Planned;

/// A counter's period is its difference from the read before, so no sample can be skipped.
pub(crate) fn reads_counters(events: &Events) -> bool {
    events.iter().any(|event| event.attr.samples(field::READ))
}

/// The blocks that may hold a wanted record.
pub(crate) fn blocks(
    index: &Index,
    events: &Events,
    filter: &Filter,
    times: &[RangeInclusive<u64>],
    skips_threads: bool,
) -> Vec<Planned> {
    let needs_all = reads_counters(events);
    let wanted = index.blocks.iter().filter(|block| {
        let overlaps = |range: &RangeInclusive<u64>| {
            block.first_time <= *range.end() && *range.start() <= block.last_time
        };
        // Totals without a time are read so that they can be reported as left out.
        let is_in_time =
            times.is_empty() || times.iter().any(overlaps) || block.last_time >= PLACEHOLDER_TIME;
        let has_thread = !skips_threads
            || filter.tids.is_empty()
            || filter.tids.iter().any(|&tid| block.may_hold_thread(tid as u32));
        block.count > 0
            && (!block.samples
                || needs_all
                || is_in_time && has_thread && filter.admits_cpu(block.cpu))
    });
    wanted
        .map(|block| Planned {
            first_time: block.first_time,
            range: block.offset..block.offset + block.size,
        })
        .collect()
}

/// The times of the first and last sample, by a walk over all records.
pub(crate) fn measure_sample_times(mut reader: Reader) -> Result<(u64, u64)> {
    let (mut first, mut last) = (u64::MAX, 0);
    while let Some(block) = reader.next_block()? {
        for (position, record) in block.records().filter(|(_, record)| record.kind == kind::SAMPLE)
        {
            let origin = reader
                .header()
                .events
                .origin(record)
                .map_err(|cause| block.damaged(position, cause))?;
            if origin.time < PLACEHOLDER_TIME {
                (first, last) = (first.min(origin.time), last.max(origin.time));
            }
        }
    }
    Ok((first.min(last), last))
}
