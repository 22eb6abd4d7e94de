//! Keeps the waits to the spans in which they are enabled.
//!
//! The kernel goes on timing waits in between, so that a thread which sleeps throughout still has
//! its stack when the next span begins.

use crate::stream::{Event, Kind, Loss};
use crate::waits::clip;

pub struct Gate {
    /// `None` while waits are disabled.
    open_since: Option<u64>,
    has_been_open: bool,
}

impl Gate {
    pub fn new(is_open: bool) -> Self {
        Self { open_since: is_open.then_some(0), has_been_open: is_open }
    }

    pub fn filter(&mut self, events: &mut Vec<Event>) {
        let mut pauses = Vec::new();
        events.retain_mut(|event| {
            let since = self.open_since;
            let passes = |wait: &mut _| since.is_some_and(|since| clip(wait, since));
            match &mut event.kind {
                Kind::Wait(wait) => return passes(&mut wait.measured),
                Kind::Checkpoint(checkpoint) => {
                    checkpoint.totals.retain_mut(|total| passes(&mut total.measured));
                    checkpoint.open.retain_mut(|(wait, _)| passes(&mut wait.measured));
                    if let Some(enables) = checkpoint.enables {
                        self.open_since = enables.then_some(checkpoint.at);
                        if enables && std::mem::replace(&mut self.has_been_open, true) {
                            pauses.push(checkpoint.at);
                        }
                    }
                }
                _ => {}
            }
            true
        });
        for at in pauses {
            let place = events.partition_point(|event| event.time < at);
            events.insert(place, Kind::Loss(Loss::Paused.into()).at(at));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::{ended, measured, seam};

    #[test]
    fn only_the_parts_of_waits_inside_the_spans_pass() {
        let switch = |at, enables, open: &[_]| seam(at, open, |it| it.enables = Some(enables));
        let mut events = vec![
            ended(measured(10, 20, 0)),
            switch(100, true, &[]),
            ended(measured(30, 150, 0)),
            switch(200, false, &[measured(160, 200, 0)]),
            ended(measured(160, 250, 0)),
            switch(300, true, &[]),
            switch(400, false, &[measured(260, 400, 0)]),
        ];
        Gate::new(false).filter(&mut events);
        let word = |wait: &crate::stream::Wait| {
            format!("{}+{}", wait.measured.begin, wait.measured.duration)
        };
        let words = events.iter().filter_map(|event| match &event.kind {
            Kind::Wait(wait) => Some(word(wait)),
            Kind::Checkpoint(checkpoint) => checkpoint.open.first().map(|(wait, _)| word(wait)),
            _ => Some("pause".into()),
        });
        assert_eq!(Vec::from_iter(words), ["100+50", "160+40", "pause", "300+100"]);
    }
}
