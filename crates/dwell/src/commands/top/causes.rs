//! Why each thread of a period waited, in a line or two.

use dwell_analysis::Session;
use dwell_analysis::brief::Doings;
use dwell_analysis::causes::findings::Stuck;
use dwell_analysis::causes::{Activity, Manner, Selection, Timeline, Wait};
use dwell_format::offcpu::TimeKind;
use hashbrown::{HashMap, HashSet};

use crate::commands::wording;

const MOST_THREADS: usize = 200;
const MOST_PLACES: usize = 2;
/// A place gets a cause if it has one part in this many of its thread's time.
const PARTS: u64 = 20;
const FUNCTIONS_WIDTH: usize = 40;

/// By thread id. Empty for a recording without wakers.
pub fn of_threads(
    session: &Session,
    threads: &[Doings],
) -> anyhow::Result<HashMap<i32, Vec<String>>> {
    let mut causes = HashMap::new();
    if Timeline::require_wakers(session.header()).is_err() {
        return Ok(causes);
    }
    let timeline = session.timeline_aside()?;
    let (deadlocks, hangs) = timeline.stuck()?;
    let deadlocked = deadlocks.iter().flatten().map(|stuck| (stuck, "deadlock: "));
    for (stuck, verdict) in deadlocked.chain(hangs.iter().map(|stuck| (stuck, ""))) {
        let line =
            lock(&timeline, stuck).map(|it| line(&timeline, &stuck.wait, verdict.to_owned() + &it));
        let tids = stuck.threads.iter().map(|&id| timeline.thread(id).tid);
        causes.extend(tids.filter_map(|tid| Some((tid, vec![line.clone()?]))));
    }
    let waiters = threads.iter().filter(|thread| thread.weight.time(TimeKind::Blocked) > 0);
    for thread in waiters.take(MOST_THREADS) {
        if !causes.contains_key(&thread.tid) {
            causes.insert(thread.tid, of_thread(&timeline, thread)?);
        }
    }
    Ok(causes)
}

fn of_thread(timeline: &Timeline, thread: &Doings) -> anyhow::Result<Vec<String>> {
    let mut selection = Selection::default();
    selection.filter.tids = vec![thread.tid];
    if timeline.find(thread.tid, u64::MAX).is_none() {
        return Ok(Vec::new());
    }
    let mut places = timeline.places(&selection)?;
    places.retain(|it| it.manner != Manner::Cpu && it.total() >= thread.weight.period / PARTS);
    let mut functions = HashSet::new();
    places.retain(|place| functions.insert(timeline.functions(place.stack).first().copied()));
    let mut lines = Vec::new();
    for waits in places.iter().take(MOST_PLACES).map(|place| place.longest()) {
        let Some(longest) = waits.first() else { continue };
        let cause = match timeline.blame(&waits)? {
            // Nothing has ended it, so its object is all that is known.
            Some(blame) if blame.is_own && blame.activity == Activity::StillWaiting => {
                wording::object(timeline, longest)
                    .map(|object| format!("still waiting for {object}"))
            }
            // The longest of many short waits are those that found no CPU, which says little.
            Some(blame) if blame.is_own && blame.activity == Activity::Runnable => None,
            blame => blame.map(|blame| wording::cause_text(timeline, &blame, FUNCTIONS_WIDTH)),
        };
        lines.extend(cause.map(|cause| line(timeline, longest, cause)));
    }
    Ok(lines)
}

/// What a stuck thread waits for, who has it, and what that one does.
fn lock(timeline: &Timeline, stuck: &Stuck<'_>) -> Option<String> {
    let mut text = timeline.object_text(&stuck.wait)?;
    if let Some(holder) = &stuck.holder {
        let name = holder.thread.map(|thread| wording::thread(timeline, thread));
        text += &format!(", held by {}", name.unwrap_or_else(|| holder.id.to_string()));
        if let Some(doing) = holder.doing.as_ref().filter(|it| !it.functions.is_empty()) {
            let place = wording::short_chain(&doing.functions, FUNCTIONS_WIDTH);
            let behind = if doing.is_own { "in" } else { "which waits for" };
            text += &format!(" {behind} {place}");
        }
    }
    Some(text)
}

fn line(timeline: &Timeline, wait: &Wait, cause: String) -> String {
    match timeline.functions(wait.stack).first() {
        Some(function) => {
            format!("{} <- {cause}", wording::short_chain(&[function], FUNCTIONS_WIDTH))
        }
        None => format!("<- {cause}"),
    }
}
