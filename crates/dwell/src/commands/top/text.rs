//! A period as a table. The browser shows the same lines for the thread at its cursor.

use dwell_analysis::brief::{Doings, HoldUp};
use dwell_analysis::report::{Nanoseconds, Weight};
use dwell_format::offcpu::TimeKind;
use dwell_format::text::counted;

use super::Period;
use crate::commands::wording::{self, time};

const LONGEST_NAME: usize = 100;

/// When the period ended, how long it was, and what all threads did.
pub fn heading(period: &Period) -> String {
    let mut total = Weight::default();
    period.threads.iter().for_each(|thread| total += &thread.weight);
    let part =
        |&kind: &TimeKind| format!("{} {}", time(total.time(kind)), title(kind).to_lowercase());
    let parts = period.kinds().iter().map(part).collect::<Vec<_>>().join(", ");
    let threads = counted(period.threads.len() as u64, "thread");
    format!("{}, last {} of {threads}: {parts}", period.clock, time(period.nanoseconds))
}

/// With at most `most` entries.
pub fn table(period: &Period, most: usize) -> Vec<String> {
    let titles = period.kinds().iter().map(|&kind| title(kind).to_owned());
    let titles = row(titles, "Tid", "Thread, and its functions");
    let mut lines = vec![format!("# {}", heading(period)), format!("#{}", &titles[1..])];
    let entries = entries(period);
    for entry in entries.iter().take(most) {
        lines.extend(match entry[..] {
            [thread] => thread_lines(period, thread),
            _ => sleepers(period, entry),
        });
    }
    let left_out: usize = entries.iter().skip(most).map(Vec::len).sum();
    if left_out > 0 {
        lines.push(format!("# and {}; -E shows more", counted(left_out as u64, "other thread")));
    }
    lines
}

/// Each thread alone, but for those of one process that only slept, in one function for one cause.
fn entries(period: &Period) -> Vec<Vec<&Doings>> {
    let (mut entries, mut places) = (Vec::<Vec<_>>::new(), hashbrown::HashMap::new());
    for thread in &period.threads {
        let place = match &thread.functions[..] {
            [(function, _)] if thread.only_slept() && thread.hold_up.is_none() => {
                let sleep = (thread.pid, function, causes(period, thread));
                *places.entry(sleep).or_insert(entries.len())
            }
            _ => entries.len(),
        };
        entries.resize_with(entries.len().max(place + 1), Vec::new);
        entries[place].push(thread);
    }
    entries
}

fn sleepers(period: &Period, threads: &[&Doings]) -> Vec<String> {
    let mut all = threads[0].clone();
    for thread in &threads[1..] {
        all.weight += &thread.weight;
        all.functions[0].1 += &thread.functions[0].1;
    }
    all.name += &format!(" and {} more", threads.len() - 1);
    thread_lines(period, &all)
}

/// The thread, its functions and the causes of its waits.
pub fn thread_lines(period: &Period, thread: &Doings) -> Vec<String> {
    let name = format!("{} {}", thread.name, hold_up(thread));
    let mut lines = vec![row(times(period, &thread.weight), &thread.tid.to_string(), &name)];
    lines.extend(thread.functions.iter().map(|(name, weight)| function_line(period, name, weight)));
    lines.extend(causes(period, thread).iter().map(|cause| format!("      {cause}")));
    lines
}

/// Where the thread was, in a few words.
pub fn remark(thread: &Doings) -> String {
    format!("{} {}", thread.functions[0].0, hold_up(thread))
}

fn causes<'a>(period: &'a Period, thread: &Doings) -> &'a [String] {
    period.causes.get(&thread.tid).map_or(&[], Vec::as_slice)
}

fn hold_up(thread: &Doings) -> &'static str {
    match thread.hold_up {
        Some(HoldUp::Lock) => "[waits for a lock]",
        Some(HoldUp::Uninterruptible) => "[waits in the kernel]",
        None => "",
    }
}

fn function_line(period: &Period, name: &str, weight: &Weight) -> String {
    row(times(period, weight), "", &format!("  {}", wording::cut(name, LONGEST_NAME)))
}

fn title(kind: TimeKind) -> &'static str {
    match kind {
        TimeKind::Running => "Running",
        TimeKind::Blocked => "Blocked",
        TimeKind::Preempted => "Preempted",
    }
}

fn times(period: &Period, weight: &Weight) -> impl Iterator<Item = String> {
    period.kinds().iter().map(|&kind| match weight.time(kind) {
        0 => "-".to_owned(),
        time => Nanoseconds(time).to_string(),
    })
}

fn row(times: impl Iterator<Item = String>, tid: &str, text: &str) -> String {
    let times: String = times.map(|time| format!("  {time:>10}")).collect();
    format!("{times}  {tid:>7} {text}").trim_end().to_owned()
}
