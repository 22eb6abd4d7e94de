//! Turns the records of the perf rings into events.

use std::sync::Arc;

use dwell_format::attr::field;
use dwell_format::record::{Body, HEADER_SIZE, Record, Trailer, kind, records};
use dwell_format::{Events, Sample};
use dwell_tasks::Change;
use hashbrown::HashMap;

use super::Pass;
use super::rings::CpuRing;
use crate::stream::{self, Fields, Kind, Loss, Recorded, Reporter};

pub struct Records {
    /// As they were opened: the sampled ones first, and the tracker last.
    pub events: Events,
    /// What `LOST` records have told of so far.
    pub lost_samples: u64,
    pub lost_tracking: u64,
    /// For a descriptor that has taken another's place, the id that files know.
    pub stored_ids: HashMap<u64, u64>,
}

impl Records {
    /// Empties the rings into the pass, and tells `saw_cgroup` of each sample's cgroup.
    pub fn drain(
        &mut self,
        rings: &mut [CpuRing],
        pass: &mut Pass,
        mut saw_cgroup: impl FnMut(u64),
    ) {
        let copies_stacks = self.events.iter().any(|event| event.attr.samples(field::STACK_USER));
        for cpu in rings {
            let mut buffer = Vec::new();
            cpu.ring.drain(|record| {
                let renamed = self.with_stored_id(record);
                let record = renamed.as_deref().unwrap_or(record);
                if !copies_stacks || self.copy_trimmed(record, &mut buffer).is_none() {
                    buffer.extend_from_slice(record);
                }
            });
            pass.bytes += buffer.capacity();
            let (buffer, mut start) = (Arc::new(buffer), 0);
            for record in records(&buffer) {
                let end = start + record.bytes.len() as u32;
                let recorded = Recorded { buffer: buffer.clone(), range: start..end };
                self.decode(record, recorded, cpu.cpu, pass, &mut saw_cgroup);
                start = end;
            }
        }
    }

    pub fn stored_id(&self, id: u64) -> u64 {
        self.stored_ids.get(&id).copied().unwrap_or(id)
    }

    /// `None` if the record has it already.
    fn with_stored_id(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let record = Record::first(bytes).filter(|_| !self.stored_ids.is_empty())?;
        // Every event samples its identifier, which comes first in a sample and last elsewhere.
        let at =
            if record.kind == kind::SAMPLE { HEADER_SIZE } else { bytes.len().checked_sub(8)? };
        let stored = self.stored_ids.get(&u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))?;
        Some([&bytes[..at], &stored.to_ne_bytes(), &bytes[at + 8..]].concat())
    }

    /// Leaves out the room that a stack copy did not use, which is usually most of the sample.
    fn copy_trimmed(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let record = Record::first(bytes).filter(|record| record.kind == kind::SAMPLE)?;
        let attr = &self.events[self.events.origin(record).ok()?.event].attr;
        let mut sample = Sample::parse(attr, record).ok()?;
        // A spare word shows that the copy ended with the stack, and not for lack of room.
        sample.user_stack_room = sample.user_stack_room.min(sample.user_stack.len() as u64 + 8);
        sample.encode(attr, out);
        Some(())
    }

    fn decode(
        &mut self,
        record: Record,
        recorded: Recorded,
        cpu: u32,
        pass: &mut Pass,
        saw_cgroup: &mut impl FnMut(u64),
    ) -> Option<()> {
        let origin = self.events.origin(record).ok()?;
        let (attr, time) = (&self.events[origin.event].attr, origin.time);
        let mut reporter = Reporter { pid: origin.pid, tid: origin.tid, cpu, descriptor: 0 };
        if record.kind == kind::SAMPLE {
            let Sample { id, period, cgroup, .. } = Sample::parse(attr, record).ok()?;
            saw_cgroup(cgroup);
            reporter.descriptor = id;
            let (event, fields) = (origin.event as u32, Fields::Recorded(recorded));
            let sample =
                stream::Sample { event, reporter, period, fields, space: None, stack: None };
            pass.events.push(Kind::Sample(sample).at(time));
            return Some(());
        }
        let descriptor = Trailer::parse(attr, record).ok()?.id;
        reporter.descriptor = descriptor;
        let mut lose = |loss| pass.events.push(Kind::Loss(Box::new(loss)).at(time));
        match Body::parse(record).ok()? {
            Some(Body::Lost { count, .. }) if origin.event == self.events.len() - 1 => {
                self.lost_tracking += count;
                lose(Loss::TaskRecords { count, cpu });
            }
            Some(Body::Lost { count, .. }) => {
                self.lost_samples += count;
                lose(Loss::Samples { count, cpu, descriptor });
            }
            Some(Body::LostSamples { count }) => {
                lose(Loss::DroppedByPmu(count));
                pass.events.push(Kind::Other(reporter, recorded).at(time));
            }
            Some(body) => {
                pass.bytes += record.bytes.len();
                pass.changes.push((time, reporter, Change::of(body)?));
            }
            None => pass.events.push(Kind::Other(reporter, recorded).at(time)),
        }
        Some(())
    }
}
