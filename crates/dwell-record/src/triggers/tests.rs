use super::*;
use crate::replay::{self, ended, measured, seam};
use crate::tasks::Follower;

const MS: u64 = 1_000_000;

fn wait(serial: u32, begin: u64, end: u64) -> tracer::Wait {
    tracer::Wait { serial, ..measured(begin * MS, end * MS, 0) }
}

fn look(at: u64, open: &[tracer::Wait]) -> Event {
    seam(at * MS, open, |it| it.asks = vec![Ask::Look])
}

/// With a limit of 100 ms and a window of a second: when each snapshot begins and ends, with its
/// reason, and the warning at the end.
fn snapshots(mut events: Vec<Event>) -> (Vec<String>, Option<String>) {
    let trigger = Trigger { wait: Duration::from_millis(100), function: None, interval: None };
    let mut triggers =
        Triggers::new(&trigger, Duration::from_secs(1), None, Remote::new().unwrap().0);
    let mut tasks = Follower::new(replay::table(), Vec::new(), false);
    tasks.long_wait = 100 * MS;
    tasks.follow(&mut events);
    triggers.watch(&mut events, tasks.table.kernel());
    let mut found = Vec::new();
    for event in events {
        let Kind::Checkpoint(checkpoint) = event.kind else { continue };
        for ask in checkpoint.asks {
            if let Ask::Triggered { reason, since } = ask {
                assert!(checkpoint.keeps_from.is_some_and(|from| from <= since));
                found.push(format!("{}-{} {reason}", since / MS, checkpoint.at / MS));
            }
        }
    }
    (found, triggers.warning())
}

#[test]
fn one_trigger_fires_in_a_window_and_the_others_are_counted() {
    let (found, warning) = snapshots(vec![
        ended(wait(1, 500, 599)),
        look(1150, &[wait(1, 1000, 1150)]),
        ended(wait(1, 1000, 1200)),
        look(1300, &[]),
        ended(wait(1, 1700, 1900)),
        look(1950, &[]),
        ended(wait(2, 2000, 2100)),
        look(2200, &[]),
    ]);
    let second = "1500-2200 :7 (7) waited 100.0 ms (1 skipped so far)";
    assert_eq!(found, ["500-1300 :7 (7) waited 200.0 ms", second]);
    assert!(warning.unwrap().starts_with("skipped 1 trigger,"));
}

#[test]
fn a_hang_is_shown_once_while_it_lasts_and_whole_when_it_ends() {
    let mut events = Vec::from([1500, 2100, 3000, 4000].map(|at| look(at, &[wait(1, 1000, at)])));
    events.extend([ended(wait(1, 1000, 4500)), look(4600, &[])]);
    let expected = [
        "500-2100 :7 (7) has waited 1100.0 ms, and still does",
        "500-4600 :7 (7) waited 3500.0 ms",
    ];
    assert_eq!(snapshots(events), (expected.map(String::from).into(), None));
}
