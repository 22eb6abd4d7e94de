//! One pass over all the rings.

use dwell_format::attr::field;
use dwell_format::record::{Record, kind};
use dwell_format::{Events, Sample};

use crate::Clock;
use crate::offcpu::Batch;
use crate::rings::Rings;

#[derive(Default)]
pub struct Pass {
    /// Records about tasks and maps.
    pub tracking: Vec<u8>,
    pub samples: Vec<u8>,
    /// The time just before the rings were read. Whatever a record up to this time depends on
    /// was written before it, on whichever CPU, and so is in this pass or an earlier one.
    pub horizon: u64,
    pub off_cpu: Option<Batch>,
}

impl Pass {
    pub fn read(rings: &mut Rings, events: &Events, clock: Clock, off_cpu: Option<Batch>) -> Self {
        let mut pass = Self { horizon: clock.now(), off_cpu, ..Self::default() };
        for cpu in &mut rings.tracking {
            cpu.ring.drain(|record| pass.tracking.extend_from_slice(record));
        }
        let copies_stacks = events.iter().any(|event| event.attr.samples(field::STACK_USER));
        for cpu in &mut rings.samples {
            cpu.ring.drain(|record| {
                if !copies_stacks || copy_trimmed(record, events, &mut pass.samples).is_none() {
                    pass.samples.extend_from_slice(record);
                }
            });
        }
        pass
    }

    pub fn bytes(&self) -> usize {
        self.tracking.len() + self.samples.len()
    }
}

/// Leaves out the room that a stack copy did not use, which is usually most of the sample.
fn copy_trimmed(bytes: &[u8], events: &Events, out: &mut Vec<u8>) -> Option<()> {
    let record = Record::first(bytes).filter(|record| record.kind == kind::SAMPLE)?;
    let attr = &events[events.origin(record).ok()?.event].attr;
    let mut sample = Sample::parse(attr, record).ok()?;
    // A spare word shows that the copy ended with the stack, and not for lack of room.
    sample.user_stack_room = sample.user_stack_room.min(sample.user_stack.len() as u64 + 8);
    sample.encode(attr, out);
    Some(())
}
