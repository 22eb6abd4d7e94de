//! What `enable` and `disable` mean to a count.

use dwell_kernel::counter::{Count, Reading, Request};
use dwell_kernel::event::EventSpec;

/// Lets through what was counted while its event was enabled. The counters themselves run on,
/// since shared ones are not ours to stop, and a thread that is born meanwhile needs its own.
pub struct Gate {
    /// For each request.
    is_enabled: Vec<bool>,
    /// For each count: its last reading, and how much of that was let through.
    readings: Vec<(Reading, Reading)>,
}

impl Gate {
    pub fn new(requests: &[Request], is_enabled: bool) -> Self {
        Self { is_enabled: vec![is_enabled; requests.len()], readings: Vec::new() }
    }

    pub fn pass(&mut self, requests: &[Request], counts: &mut [Count]) {
        self.readings.resize(counts.len(), Default::default());
        for (count, (last, passed)) in counts.iter_mut().zip(&mut self.readings) {
            let Ok(now) = &mut count.reading else { continue };
            let change = now.since(std::mem::replace(last, *now));
            if self.is_enabled[count.request] {
                *passed = passed.plus(change);
                if requests[count.request].spec.snapshot {
                    passed.value = now.value;
                }
            }
            *now = *passed;
        }
    }

    /// Call this right after [`Self::pass`]. False if no event has that name.
    pub fn set(&mut self, requests: &[Request], event: Option<&str>, is_enabled: bool) -> bool {
        let is_meant = |spec: &EventSpec| {
            let as_typed = spec.name.strip_suffix(":u").filter(|_| spec.fell_back_to_user);
            event.is_none_or(|name| name == spec.name || Some(name) == as_typed)
        };
        let mut found = event.is_none();
        for (Request { spec, .. }, state) in requests.iter().zip(&mut self.is_enabled) {
            if is_meant(spec) {
                (*state, found) = (is_enabled, true);
            }
        }
        found
    }
}
