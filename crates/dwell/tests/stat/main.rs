//! `dwell stat`, `dwell list` and `dwell doctor`.

mod control;
mod counting;
mod formats;
mod guest;
mod list;
mod omissions;
mod status;

use std::path::PathBuf;

const GETPPID: &str = "syscalls:sys_enter_getppid";

fn counted() -> PathBuf {
    dwell_testkit::compile("counted.c", include_str!("counted.c"), &[])
}

/// The output of `-x,` without quoted fields.
struct Csv(Vec<Vec<String>>);

impl Csv {
    fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| line.contains(',') && !line.starts_with("dwell:"));
        Self(lines.map(|line| line.split(',').map(|field| field.trim().into()).collect()).collect())
    }

    /// The values of `event`, in the rows that also have every field of `with`.
    fn texts(&self, event: &str, with: &[&str]) -> Vec<&str> {
        let rows = self.0.iter().filter(|row| with.iter().all(|w| row.iter().any(|f| f == w)));
        rows.filter_map(|row| Some(&*row[row.iter().position(|field| field == event)? - 2]))
            .collect()
    }

    /// Their sum, with milliseconds turned into microseconds.
    #[track_caller]
    fn sum(&self, event: &str, with: &[&str]) -> u64 {
        let number = |text: &&str| match text.parse::<u64>() {
            Ok(count) => Some(count),
            Err(_) => Some((text.parse::<f64>().ok()? * 1000.0).round() as u64),
        };
        let numbers: Vec<_> = self.texts(event, with).iter().filter_map(number).collect();
        assert!(!numbers.is_empty(), "no count of {event} {with:?} in {:?}", self.0);
        numbers.iter().sum()
    }

    #[track_caller]
    fn count(&self, event: &str) -> u64 {
        self.sum(event, &[])
    }
}
