//! Follows who runs what, and gives each copy of a stack the maps of its moment.

use dwell_tasks::{Change, Tasks};
use hashbrown::HashMap;

use crate::stream::{Event, Fields, Kind, Loss, Wait};

/// The table is tidied at checkpoints that are at least so many nanoseconds apart.
const RELEASE_INTERVAL: u64 = 900_000_000;

pub struct Follower {
    pub table: Tasks,
    /// A wait of so many nanoseconds gets the name and the maps of its moment.
    pub long_wait: u64,
    last_release: u64,
    /// For each sampled event, whether its records hold copies to unwind.
    unwinds: Vec<bool>,
    /// The programs of threads that have begun an exec and mapped nothing yet. `None` where events
    /// belong to CPUs, and no exec can end them.
    loading: Option<HashMap<i32, Vec<u8>>>,
}

impl Follower {
    pub fn new(table: Tasks, unwinds: Vec<bool>, is_system_wide: bool) -> Self {
        let loading = (!is_system_wide).then(HashMap::new);
        Self { table, long_wait: u64::MAX, last_release: 0, unwinds, loading }
    }

    /// Adds the losses that it finds to the events.
    pub fn follow(&mut self, events: &mut Vec<Event>) {
        let mut losses = Vec::new();
        for event in events.iter_mut() {
            match &mut event.kind {
                Kind::Task(task) => {
                    self.table.apply(&task.1.as_body());
                    losses.extend(
                        self.ended_at_exec(&task.1)
                            .map(|loss| Kind::Loss(loss.into()).at(event.time)),
                    );
                }
                Kind::Sample(sample)
                    if self.unwinds[sample.event as usize]
                        && matches!(sample.fields, Fields::Recorded(_)) =>
                {
                    sample.space = Some(self.table.space(sample.reporter.pid).clone());
                }
                Kind::Copy(copy, space) => *space = Some(self.table.space(copy.pid as i32).clone()),
                // Around a loss, a missing map proves nothing.
                Kind::Loss(loss) if matches!(**loss, Loss::TaskRecords { .. }) => {
                    self.loading.iter_mut().for_each(HashMap::clear)
                }
                Kind::Wait(wait) => self.add_thread(wait),
                Kind::Checkpoint(checkpoint) => {
                    checkpoint.open.iter_mut().for_each(|(wait, _)| self.add_thread(wait));
                    if checkpoint.at.abs_diff(self.last_release) >= RELEASE_INTERVAL {
                        self.last_release = checkpoint.at;
                        self.table.release_unmapped();
                    }
                }
                _ => {}
            }
        }
        // Ahead of any checkpoint, which writes the account of losses.
        events.splice(..0, losses);
    }

    fn add_thread(&self, wait: &mut Wait) {
        if wait.measured.duration >= self.long_wait {
            let (pid, tid) = (wait.measured.pid as i32, wait.measured.tid as i32);
            wait.thread = Some((self.table.comm(tid), self.table.space(pid).clone()).into());
        }
    }

    /// The kernel ends the events of a task that gains privileges. Its records then show an exec
    /// and an exit, with no map in between.
    fn ended_at_exec(&mut self, change: &Change) -> Option<Loss> {
        let loading = self.loading.as_mut()?;
        match change {
            Change::Name { tid, name, is_exec: true, .. } => {
                drop(loading.insert(*tid, name.clone()))
            }
            Change::Map(map) => drop(loading.remove(&map.place.tid)),
            Change::Exit(task) => return loading.remove(&task.tid).map(Loss::EventsEnded),
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::{self, copy, exec, exit, map};

    fn follow(mut events: Vec<Event>, is_system_wide: bool) -> Vec<Event> {
        Follower::new(replay::table(), Vec::new(), is_system_wide).follow(&mut events);
        events
    }

    #[test]
    fn a_copy_gets_the_maps_of_its_moment() {
        let events = vec![
            map(1, 0x1000, "/old"),
            copy(2, 3, &[]),
            exec(3, "new"),
            copy(4, 5, &[]),
            map(5, 0x1000, "/new"),
            copy(6, 7, &[]),
        ];
        let paths = follow(events, false).into_iter().filter_map(|event| match event.kind {
            Kind::Copy(_, space) => Some(
                space?.map_at(0x1000).map_or(String::new(), |map| map.image.dso.path.to_string()),
            ),
            _ => None,
        });
        assert_eq!(paths.collect::<Vec<_>>(), ["/old", "", "/new"]);
    }

    #[test]
    fn an_exec_that_ends_the_events_is_a_loss() {
        let losses = |is_system_wide| {
            let events =
                vec![exec(1, "plain"), map(2, 0x1000, "/plain"), exit(3), exec(4, "sudo"), exit(5)];
            let events = follow(events, is_system_wide).into_iter();
            Vec::from_iter(events.filter_map(|event| {
                if let Kind::Loss(loss) = event.kind { Some(*loss) } else { None }
            }))
        };
        assert_eq!(losses(false), [Loss::EventsEnded(b"sudo".to_vec())]);
        assert_eq!(losses(true), []);
    }
}
