//! Has each binary opened while its process lives, which may be over once its map is in order.

use std::time::Duration;

use dwell_format::record::misc;
use dwell_tasks::Change;

use super::Pass;
use super::binaries::Binaries;
use crate::stream::{Event, Kind};

/// Makes events of the pass's changes, with what `binaries` finds out about each mapped file.
pub fn identify(binaries: &mut Binaries, pass: &mut Pass) {
    let (clock_time, wall_time) = pass.read_at;
    let mut events = Vec::new();
    pass.changes.sort_by_key(|&(time, ..)| time);
    for (time, reporter, change) in pass.changes.drain(..) {
        let age = if time == 0 { 0 } else { clock_time.saturating_sub(time) };
        binaries.advance_to(wall_time - Duration::from_nanos(age));
        let changes = match change {
            Change::Map(map) if map.place.misc & misc::MMAP_DATA == 0 => {
                binaries.maps_for(map, time == 0).into_iter().map(Change::Map).collect()
            }
            other => {
                binaries.task_changed(&other.as_body());
                vec![other]
            }
        };
        events.extend(notes(binaries, time));
        events.extend(changes.into_iter().map(|it| Kind::Task(Box::new((reporter, it))).at(time)));
    }
    binaries.tick();
    if pass.is_awaited {
        for event in &mut pass.events {
            if let Kind::Checkpoint(checkpoint) = &mut event.kind {
                checkpoint.kept = binaries.keep_now();
            }
        }
    }
    events.extend(notes(binaries, 0));
    // Ahead of the samples of the same instant.
    pass.events.splice(..0, events);
}

fn notes(binaries: &mut Binaries, time: u64) -> Option<Event> {
    let mut notes = Vec::new();
    binaries.take_notes(&mut notes);
    (!notes.is_empty()).then(|| Kind::Notes(notes).at(time))
}
