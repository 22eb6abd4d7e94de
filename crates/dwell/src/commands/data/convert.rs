//! `dwell data convert`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use dwell_export::{ctf, json};
use dwell_format::text::counted;

use super::trace_directory::TraceDirectory;
use crate::commands::output_file::OutputFile;
use crate::notice;
use crate::reading::{self, ReadArgs};

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("format").required(true)),
    after_help = "Examples:
  dwell data convert --to-ctf trace --all
  dwell data convert --to-json samples.json
  dwell data convert --to-pprof profile.pb.gz
  dwell data convert --to-folded - --event offcpu-time"
)]
#[command(mut_arg("input", crate::reading::several_inputs))]
pub struct Args {
    /// Write a CTF 1.8 trace, for Trace Compass and babeltrace
    #[arg(long, value_name = "DIR", group = "format", conflicts_with = "ViewArgs")]
    to_ctf: Option<PathBuf>,
    /// Write every sample as JSON, in perf's layout; - is standard output
    #[arg(long, value_name = "FILE", group = "format", conflicts_with = "ViewArgs")]
    to_json: Option<PathBuf>,
    #[command(flatten)]
    viewers: super::viewers::Args,

    /// Also convert thread names, forks, exits and maps
    #[arg(long, help_heading = "CTF")]
    all: bool,
    /// Give wall-clock times, for a recording made with -k
    #[arg(long, help_heading = "CTF")]
    tod: bool,
    /// Add the names of each sample's frames
    #[arg(long, help_heading = "CTF")]
    with_symbols: bool,

    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.viewers.check()?;
    if let Some(directory) = &args.to_ctf {
        return to_ctf(directory, &args);
    }
    ensure!(
        !(args.all || args.tod || args.with_symbols),
        "--all, --tod and --with-symbols apply only to --to-ctf; leave them out"
    );
    match &args.to_json {
        Some(file) => to_json(file, &args),
        None => super::viewers::run(&args.viewers, &args.read).context("no format was chosen")?,
    }
}

fn to_ctf(target: &Path, args: &Args) -> anyhow::Result<()> {
    ensure!(target != Path::new("-"), "a CTF trace is a directory, not a stream; name one");
    let input = &args.read.input;
    // A trace adds nothing up, and each of its streams must keep the order of the recorded stamps.
    let options = dwell_analysis::Options {
        other_records: true,
        keeps_waits_whole: true,
        ..args.read.options()?
    };
    let mut session = input.open(options)?;
    session.require_one_clock("a CTF trace")?;
    let directory = TraceDirectory::create(target, input.force)?;
    let options =
        ctf::Options { all: args.all, wall_clock: args.tod, with_symbols: args.with_symbols };
    let converted = match ctf::write(&mut session, directory.path(), options) {
        Err(ctf::Error::Output(error)) => {
            Err(error).with_context(|| format!("cannot write {}", target.display()))?
        }
        result => result?,
    };
    directory.commit(input.force)?;

    finish(&session, args);
    let ctf::Converted { samples, other_events, streams, bytes, warnings } = converted;
    warnings.iter().for_each(notice);
    let mut events = counted(samples, "sample");
    if args.all {
        events += &format!(" and {}", counted(other_events, "other event"));
    }
    let streams = counted(streams as u64, "stream");
    let (name, megabytes) = (target.display(), bytes as f64 / 1e6);
    notice(format_args!("wrote {name} ({events} in {streams}, {megabytes:.1} MB)"));
    Ok(())
}

fn to_json(target: &Path, args: &Args) -> anyhow::Result<()> {
    let mut session = args.read.open()?;
    let output = OutputFile::create(target, &session, args.read.input.force)?;
    let mut samples = 0;
    output.write_with(|out| {
        json::write::<anyhow::Error>(&mut session, out).map(|count| samples = count)
    })?;
    finish(&session, args);
    notice(format_args!("wrote {} ({})", target.display(), counted(samples, "sample")));
    Ok(())
}

fn finish(session: &dwell_analysis::Session, args: &Args) {
    reading::finish(session);
    if args.read.names.verbose > 0 {
        for (event, count) in session.header().events.shown().iter().zip(&session.summary().samples)
        {
            notice(format_args!("read {} of {}", counted(*count, "sample"), event.name));
        }
    }
}
