//! `dwell why`.

mod advice;
mod json;
mod text;

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use dwell_analysis::causes::Timeline;

use super::record_first;
use crate::reading::{self, InputArgs, NameArgs};
use advice::Advice;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").multiple(true).conflicts_with("input"))]
#[command(mut_arg("input", reading::several_inputs))]
#[command(after_help = "Examples:
  dwell why -- ./program          # what made it take so long
  dwell why -p 1234 -- sleep 10   # what stalls or hangs a running process
  dwell why -i perf.data --json   # the same again, for a script")]
pub struct Args {
    /// Watch these running processes and their descendants, for as long as the command runs or until Ctrl-C
    #[arg(short, long, value_name = "PID,..", group = "target")]
    pid: Option<String>,
    /// Where to keep the recording [default: perf.data]
    #[arg(short, long, value_name = "FILE", requires = "target")]
    output: Option<PathBuf>,
    /// Samples a second of running threads [default: 999]
    #[arg(short = 'F', long, value_name = "HZ", requires = "target")]
    freq: Option<String>,
    /// Keep command lines, which can hold secrets, out of the recording
    #[arg(long, requires = "target")]
    no_command_lines: bool,
    /// Print the findings as one JSON object. The command's output goes to standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    names: NameArgs,
    /// The command to run and explain. Without it and -p, a recording is read
    #[arg(last = true, group = "target")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let records = args.pid.is_some() || !args.command.is_empty();
    let (input, status) = match records {
        true => args.record().map(|(path, status)| (args.input.with(path), status))?,
        false => (args.input.clone(), ExitCode::SUCCESS),
    };
    let mut session = input.open(args.names.options())?;
    let path = session.path().to_owned();
    let file = input.words().unwrap_or_else(|| path.display().to_string());
    Timeline::require_wakers(session.header())?;
    let timeline = session.timeline()?;
    let (findings, advice) = (timeline.findings()?, Advice::new(&timeline, file));
    let warnings = session.warnings();
    // The recorder has just said what it lost.
    let said = if records { dwell_analysis::recorded_gaps(&path)? } else { Vec::new() };
    warnings.iter().filter(|warning| !said.contains(warning)).for_each(crate::notice);
    let answer = match args.json {
        true => json::answer(&timeline, &findings, &advice, &warnings).to_string(),
        false => text::answer(&timeline, &findings, &advice).join("\n"),
    };
    let mut out = reading::raw_stdout()?;
    out.write_all((answer + "\n").as_bytes()).context("cannot write the answer")?;
    Ok(status)
}

impl Args {
    /// The recording, and the command's exit status.
    fn record(&self) -> anyhow::Result<(PathBuf, ExitCode)> {
        let path = self.output.clone().unwrap_or_else(|| "perf.data".into());
        let is_readable = path != Path::new("-") && (path.is_file() || !path.exists());
        ensure!(is_readable, "the recording is read back, so -o must name an ordinary file");
        let mut flags = vec!["--wakers".to_owned(), "--call-graph=dwarf".to_owned()];
        flags.push(format!("--freq={}", self.freq.as_deref().unwrap_or("999")));
        flags.extend(
            self.pid.iter().flat_map(|pids| [format!("--pid={pids}"), "--descendants".into()]),
        );
        flags.extend(self.no_command_lines.then(|| "--no-command-lines".to_owned()));
        if self.command.is_empty() {
            crate::notice("watching; press Ctrl-C for the answer");
        }
        let stdout = std::io::stdout().as_fd().try_clone_to_owned();
        let stdout = stdout.context("standard output is closed")?;
        if self.json {
            rustix::stdio::dup2_stdout(std::io::stderr())?;
        }
        let status = record_first::record(flags, &path, &self.command);
        rustix::stdio::dup2_stdout(stdout)?;
        Ok((path, status?))
    }
}
