//! The text of tracepoints. Most say the same again and again, as when two threads take turns.

use std::hash::BuildHasher;

use dwell_analysis::SampleView;
use dwell_format::tracepoint::Format;
use hashbrown::DefaultHashBuilder;

/// Few enough to stay in a core's cache.
const SLOTS: usize = 256;
const LONGEST_PAYLOAD: usize = 256;

#[derive(Default)]
struct Slot {
    /// The event, and which kernel code names the payload's addresses.
    context: Option<(usize, u64)>,
    raw: Vec<u8>,
    text: Vec<u8>,
}

#[derive(Default)]
pub struct Payloads {
    hasher: DefaultHashBuilder,
    slots: Vec<Slot>,
}

impl Payloads {
    #[inline]
    pub fn write(&mut self, format: &Format, view: &SampleView<'_>, out: &mut Vec<u8>) {
        let (raw, context) = (view.sample.raw, Some((view.event_index, view.kernel_version())));
        if raw.len() > LONGEST_PAYLOAD {
            return format.render(raw, view, out);
        }
        self.slots.resize_with(SLOTS, Slot::default);
        let slot = &mut self.slots[self.hasher.hash_one(raw) as usize % SLOTS];
        if slot.context != context || slot.raw != raw {
            slot.context = context;
            raw.clone_into(&mut slot.raw);
            slot.text.clear();
            format.render(raw, view, &mut slot.text);
        }
        out.extend_from_slice(&slot.text);
    }
}
