//! Makes one stream of the passes: in time order, and with nothing in it twice.

mod duplicates;

use dwell_kernel::tracer::{self, Wake};
use dwell_tasks::Change;
use hashbrown::HashSet;

pub use self::duplicates::Duplicates;
use crate::stream::{Checkpoint, Event, Kind, Wait};

#[derive(Default)]
pub struct Order {
    duplicates: Option<Duplicates>,
    /// Events past the horizon of their pass.
    held: Vec<Event>,
}

impl Order {
    pub fn new(duplicates: Option<Duplicates>) -> Self {
        Self { duplicates, held: Vec::new() }
    }

    /// Takes the events of a pass, and gives all that are due by its horizon.
    pub fn release(&mut self, mut events: Vec<Event>, horizon: u64) -> Vec<Event> {
        events.splice(..0, self.held.drain(..));
        events.sort_by_key(|event| event.time);
        let due = events.partition_point(|event| event.time <= horizon);
        for index in 0..due {
            if let [Event { kind: Kind::Checkpoint(checkpoint), .. }, later @ ..] =
                &mut events[index..]
            {
                add_waits_across(checkpoint, later);
            }
        }
        self.held = events.split_off(due);
        if let Some(duplicates) = &mut self.duplicates {
            events.retain(|event| !is_duplicate(duplicates, event));
        }
        events
    }
}

/// Lists the waits that were open at the checkpoint, and ended before the kernel's list got to them.
fn add_waits_across(checkpoint: &mut Checkpoint, later: &[Event]) {
    let at = checkpoint.at;
    let listed: HashSet<_> = checkpoint.open.iter().map(|(wait, _)| wait.measured.serial).collect();
    for event in later {
        let Kind::Wait(wait) = &event.kind else { continue };
        let tracer::Wait { serial, begin, end, runnable, mut marks, wake, .. } = wait.measured;
        if begin >= at.min(checkpoint.lists_before) || end <= at || listed.contains(&serial) {
            continue;
        }
        marks.is_open = true;
        let runnable = runnable.saturating_sub(end - at);
        let wake = if runnable > 0 || marks.is_first { wake } else { Wake::None };
        let measured =
            tracer::Wait { end: at, duration: at - begin, runnable, marks, wake, ..wait.measured };
        checkpoint.open.push((Wait { measured, ..(**wait).clone() }, Vec::new()));
    }
}

fn is_duplicate(duplicates: &mut Duplicates, event: &Event) -> bool {
    let (reporter, change) = match &event.kind {
        Kind::Task(task) => (&task.0, Some(&task.1)),
        Kind::Sample(sample) => (&sample.reporter, None),
        Kind::Other(reporter, _) => (reporter, None),
        _ => return false,
    };
    if duplicates.is_duplicate(reporter.tid, reporter.descriptor) {
        return true;
    }
    match change {
        Some(Change::Fork(task)) => duplicates.born(task.tid),
        Some(Change::Exit(task)) => duplicates.exited(task.tid, event.time),
        _ => {}
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::{ended, measured, sample, sample_from, seam};

    fn times(events: Vec<Event>) -> Vec<u64> {
        events.iter().map(|event| event.time).collect()
    }

    #[test]
    fn an_event_waits_for_a_horizon_that_has_passed_it() {
        let mut order = Order::default();
        assert_eq!(times(order.release([30, 10, 50, 0].map(sample).into(), 30)), [0, 10, 30]);
        // The budget held the other rings back.
        assert_eq!(times(order.release(vec![sample(60)], 30)), [0; 0]);
        assert_eq!(times(order.release([70, 40].map(sample).into(), 65)), [40, 50, 60]);
        assert_eq!(times(order.release(Vec::new(), u64::MAX)), [70]);
    }

    #[test]
    fn a_wait_that_ends_just_after_a_checkpoint_was_open_at_it() {
        let wait = tracer::Wait { runnable: 5, wake: Wake::Timer, ..measured(10, 110, 0) };
        let events = vec![ended(wait), ended(measured(120, 130, 0)), seam(100, &[], |_| {})];
        let [Event { kind: Kind::Checkpoint(checkpoint), .. }] =
            &Order::default().release(events, 100)[..]
        else {
            panic!("the checkpoint alone is due");
        };
        let open = checkpoint.open.iter().map(|(wait, _)| wait.measured);
        let open = open.map(|wait| (wait.begin, wait.end, wait.runnable, wait.wake));
        assert_eq!(Vec::from_iter(open), [(10, 100, 0, Wake::None)]);
    }

    #[test]
    fn a_thread_with_two_descriptors_for_one_event_is_heard_once() {
        let mut order = Order::new(Some(Duplicates::new([(1, (0, 0)), (2, (0, 0))])));
        let events = [(11, 2), (10, 1), (20, 1), (21, 2)]
            .map(|(time, descriptor)| sample_from(time, descriptor));
        assert_eq!(times(order.release(events.into(), 100)), [10, 20]);
    }
}
