//! The flags of a recording that is left running: the flight recorder and rotation.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use dwell_record::{Destination, Files, Output, Report, RingOptions, Trigger};

use super::hook::Hook;
use super::values;

/// With less, a window could hardly hold its threads and maps.
const LEAST_MEMORY: u64 = 64 << 10;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Leaving it running")]
#[command(group = clap::ArgGroup::new("many_files").args(["overwrite", "switch_output"]).multiple(true))]
pub struct ContinuousArgs {
    /// Keep only the latest span, in memory, and write it to FILE.TIMESTAMP at SIGUSR2, at the
    /// command `snapshot` or at a trigger
    #[arg(long)]
    overwrite: bool,

    /// The span that --overwrite keeps
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::time, requires = "overwrite")]
    window: Duration,

    /// The most memory for that span, which is shortened to fit
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = memory, requires = "overwrite")]
    window_memory: usize,

    /// Write the window when a wait lasts this long, with this function on its stack
    #[arg(long, value_name = "TIME[,FUNCTION]", value_parser = trigger, requires_all = ["overwrite", "waits"])]
    trigger_wait: Option<Trigger>,

    /// Skip the triggers that come this soon after one [default: the window]
    #[arg(long, value_name = "TIME", value_parser = values::time_or_zero, requires = "trigger_wait")]
    trigger_interval: Option<Duration>,

    /// Finish the file as FILE.TIMESTAMP and begin another: at a signal (SIGUSR2, the default), a
    /// size such as 100M, a time such as 10m, or any of a list
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true,
          default_missing_value = "signal", value_parser = switches)]
    switch_output: Option<Switches>,

    /// Keep only the latest N of the files that this recording finishes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), requires = "many_files")]
    pub switch_max_files: Option<u32>,

    /// Put a timestamp after the file's name when it is finished
    #[arg(long)]
    timestamp_filename: bool,

    /// End the recording once this much has been written, to all its files together
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_size: Option<u64>,

    /// Run this for each finished file, with the path as its last argument and without a shell
    #[arg(long, value_name = "COMMAND", value_parser = Hook::words)]
    on_output: Option<::std::vec::Vec<String>>,

    /// Kill that command after this long [default: 60s, and 10s once the recording has ended]
    #[arg(long, value_name = "TIME", value_parser = values::time, requires = "on_output")]
    on_output_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Switches {
    at_signal: bool,
    size: Option<u64>,
    every: Option<Duration>,
}

impl ContinuousArgs {
    pub fn has_timestamps(&self) -> bool {
        self.overwrite || self.switch_output.is_some() || self.timestamp_filename
    }

    /// Whether `snapshot` finishes a file.
    pub fn has_many_files(&self) -> bool {
        self.overwrite || self.switch_output.is_some()
    }

    pub fn obeys_signal(&self) -> bool {
        self.overwrite || self.switch_output.is_some_and(|switches| switches.at_signal)
    }

    pub fn trigger(&self) -> Option<Trigger> {
        self.trigger_wait.clone().map(|it| Trigger { interval: self.trigger_interval, ..it })
    }

    pub fn hook(&self) -> Option<Hook> {
        self.on_output.clone().map(|words| Hook::new(words, self.on_output_timeout))
    }

    pub fn destination(
        &self,
        output: Output,
        report: Box<dyn Fn(Report) + Send + Sync>,
    ) -> anyhow::Result<Destination> {
        ensure!(
            !output.is_pipe() || !self.has_timestamps() && self.on_output.is_none(),
            "the output is a stream, and --overwrite, --switch-output, --timestamp-filename and \
             --on-output need files: name one with -o"
        );
        if !self.has_timestamps() {
            return Ok(Destination::File(output));
        }
        let Switches { size, every, .. } = self.switch_output.unwrap_or_default();
        let files = Files { output, every, size, report };
        if !self.overwrite {
            return Ok(Destination::Series(files));
        }
        ensure!(
            size.is_none(),
            "--overwrite fills no file, so --switch-output can have no size: set --window-memory"
        );
        let (window, memory) = (self.window, self.window_memory);
        Ok(Destination::Ring(RingOptions { window, memory, files: Some(files) }))
    }

    /// What a flight recorder says as it starts, since it writes nothing.
    pub fn greeting(&self, output: &Path) -> Option<String> {
        self.overwrite.then(|| {
            format!(
                "keeping the last {:?} in at most {} MiB; `kill -USR2 {}` writes it to {}.TIMESTAMP",
                self.window,
                (self.window_memory as f64 / f64::from(1 << 20) * 100.0).round() / 100.0,
                std::process::id(),
                output.display()
            )
        })
    }
}

fn memory(text: &str) -> Result<usize, String> {
    let bytes = Some(values::size(text)?).filter(|&bytes| bytes >= LEAST_MEMORY);
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| "expected at least 64K".into())
}

fn trigger(text: &str) -> Result<Trigger, String> {
    let (time, function) = text.split_once(',').map_or((text, None), |(a, b)| (a, Some(b.trim())));
    if function == Some("") {
        return Err("expected a function's name after the comma".into());
    }
    Ok(Trigger { wait: values::time(time)?, function: function.map(String::from), interval: None })
}

/// As in perf, `m` is minutes and `M` is megabytes.
fn switches(text: &str) -> Result<Switches, String> {
    let mut switches = Switches::default();
    for word in text.split(',') {
        let has_unit = word.ends_with(char::is_alphabetic);
        let is_repeated = match (word, values::time(word), values::size(word)) {
            ("signal", ..) => std::mem::replace(&mut switches.at_signal, true),
            (_, Ok(time), _) => switches.every.replace(time).is_some(),
            (_, _, Ok(size)) if has_unit => switches.size.replace(size).is_some(),
            _ => return Err("expected signal, a size such as 100M or a time such as 10m".into()),
        };
        if is_repeated {
            return Err("expected one size and one time at most".into());
        }
    }
    Ok(switches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_switches_tells_minutes_from_megabytes() {
        let every = Some(Duration::from_secs(600));
        let all = Switches { at_signal: true, size: Some(10 << 20), every };
        assert_eq!(switches("10M,signal,10m"), Ok(all));
        for bad in ["", "10", "0s", "0M", "1s,2s", "signal,", "-1s", "1x", "9e99d"] {
            assert!(switches(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_triggers_function_may_hold_commas() {
        let Trigger { wait, function, .. } = trigger("0.1s,Map<K, V>::get").unwrap();
        assert_eq!((wait.as_millis(), function.as_deref()), (100, Some("Map<K, V>::get")));
        for bad in ["", "100", "0ms", "1s,", ",f"] {
            assert!(trigger(bad).is_err(), "{bad}");
        }
    }
}
