//! The mean and spread of several runs, as rows to print.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use dwell_kernel::system::CpuTime;

use super::measure::Run;
use super::tally::{Cell, Key, Table};

/// A running mean and variance, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    count: f64,
    pub mean: f64,
    squares: f64,
}

impl Spread {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        let difference = value - self.mean;
        self.mean += difference / self.count;
        self.squares += difference * (value - self.mean);
    }

    /// The standard error of the mean.
    pub fn error(&self) -> f64 {
        if self.count < 2.0 { 0.0 } else { (self.squares / (self.count - 1.0) / self.count).sqrt() }
    }

    pub fn error_percent(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.error() / self.mean }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Before the event's own scale, so that clocks are in nanoseconds.
    Counted(f64),
    /// Nothing that it watches ran.
    Idle,
    /// It waited for a counter all the time.
    Starved,
    Unsupported(Rc<str>),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Key,
    pub value: Value,
    pub error_percent: f64,
    /// Nanoseconds with a counter, in a mean run.
    pub running: u64,
    pub percent_running: f64,
    pub is_partial: bool,
    pub cpu_count: usize,
}

#[derive(Default)]
struct Series {
    counts: Spread,
    enabled: u128,
    running: u128,
    last: Cell,
}

#[derive(Default)]
pub struct Runs {
    series: BTreeMap<Key, Series>,
    /// In seconds.
    pub elapsed: Spread,
    pub durations: Vec<Duration>,
    /// Of the last run.
    pub cpu_time: Option<CpuTime>,
}

impl Runs {
    pub fn of_interval(table: Table, length: Duration) -> Self {
        let mut runs = Self::default();
        runs.add(Run { table, elapsed: length, cpu_time: None, status: None, was_stopped: false });
        runs
    }

    pub fn len(&self) -> usize {
        self.durations.len()
    }

    pub fn add(&mut self, run: Run) {
        self.elapsed.add(run.elapsed.as_secs_f64());
        self.durations.push(run.elapsed);
        self.cpu_time = run.cpu_time;
        for (key, cell) in run.table {
            let series = self.series.entry(key).or_default();
            // An idle run truly counted nothing, whereas a starved one tells nothing.
            if cell.raw.running > 0 || cell.raw.enabled == 0 || cell.is_partial {
                series.counts.add(cell.count as f64);
            }
            series.enabled += u128::from(cell.raw.enabled);
            series.running += u128::from(cell.raw.running);
            series.last = Cell { is_partial: series.last.is_partial || cell.is_partial, ..cell };
        }
    }

    /// By event, then by label.
    pub fn rows(&self) -> Vec<Row> {
        let row = |(key, series): (&Key, &Series)| Row {
            key: key.clone(),
            value: match &series.last.unsupported {
                Some(reason) => Value::Unsupported(reason.clone()),
                None if series.running > 0 => Value::Counted(series.counts.mean),
                None if series.enabled == 0 || series.last.is_partial => Value::Idle,
                None => Value::Starved,
            },
            error_percent: series.counts.error_percent(),
            running: (series.running / self.len() as u128) as u64,
            percent_running: match series.running >= series.enabled {
                true => 100.0,
                false => 100.0 * series.running as f64 / series.enabled as f64,
            },
            is_partial: series.last.is_partial,
            cpu_count: series.last.cpu_count,
        };
        self.series.iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        let mut spread = Spread::default();
        [90.0, 100.0, 110.0].into_iter().for_each(|value| spread.add(value));
        assert_eq!(spread.mean, 100.0);
        assert!((spread.error_percent() - 10.0 / 3_f64.sqrt()).abs() < 1e-9);
    }
}
