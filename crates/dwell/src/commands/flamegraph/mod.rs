//! `dwell flamegraph`.

mod recording;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use dwell_analysis::Session;
use dwell_analysis::report::starvation;
use dwell_export::Origin;
use dwell_export::flamegraph::{self, Input, Options};

use super::diff::{DriftArgs, read_base};
use super::one_view;
use super::output_file::OutputFile;
use crate::reading::{self, InputArgs, ReadArgs};
use crate::view_args::ViewArgs;
use recording::{RecordArgs, Recording};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell flamegraph                                   # perf.data to flamegraph.svg
  dwell flamegraph --off-cpu -- ./program            # record and draw in one step
  dwell flamegraph -e offcpu-time --reverse          # the waits, then who called them
  dwell flamegraph -i after.data --diff before.data  # what grew and what shrank")]
#[command(mut_arg("input", crate::reading::several_inputs))]
pub struct Args {
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "flamegraph.svg")]
    output: PathBuf,
    #[command(flatten)]
    views: ViewArgs,
    /// Start at the sampled functions, with their callers below
    #[arg(long)]
    reverse: bool,
    /// Merge the stacks of threads of different names
    #[arg(long)]
    merge_threads: bool,
    /// Colour frames by their change since this recording
    #[arg(long, value_name = "BASE")]
    diff: Option<PathBuf>,
    /// Scale the base to the same total, to compare shares
    #[arg(long, requires = "diff")]
    normalize: bool,
    #[command(flatten)]
    drift: DriftArgs,
    /// The heading [default: what was recorded, or the recording's name]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    record: RecordArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // Whatever can fail does so before a command is run.
    let output = OutputFile::unchecked(&args.output)?;
    let options = args.read.options()?;
    let base = args.diff.clone().map(|base| args.read.input.with(base));
    let base = base.map(|base| args.open(&base, options.clone())).transpose()?;
    if args.record.command.is_empty() {
        let session = args.open(&args.read.input, options)?;
        return args.draw(session, base, &args.views, output).map(|()| ExitCode::SUCCESS);
    }

    ensure!(!args.is_to_stdout(), "the command's output would mix with the graph; name a file");
    let recording = Recording::make(&args.record, &args.views)?;
    let session = args.open(&args.read.input.with(recording.path()), options);
    match session.and_then(|session| args.draw(session, base, &recording.views, output)) {
        Ok(()) => Ok(recording.status),
        Err(error) => {
            crate::notice(format_args!("kept the recording as {}", recording.keep().display()));
            Err(error)
        }
    }
}

impl Args {
    fn is_to_stdout(&self) -> bool {
        ["-", "/dev/stdout"].map(Path::new).contains(&self.output.as_path())
    }

    fn open(&self, input: &InputArgs, options: dwell_analysis::Options) -> anyhow::Result<Session> {
        let session = input.open(options)?;
        if !self.is_to_stdout() {
            // An earlier graph is there to be replaced. A recording cannot be made again.
            let is_recording =
                self.output.is_file() && dwell_format::Reader::open(&self.output).is_ok();
            let replace = self.read.input.force || !is_recording;
            super::data::check_output(&self.output, &session, replace)?;
        }
        Ok(session)
    }

    fn draw(
        &self,
        mut session: Session,
        base: Option<Session>,
        views: &ViewArgs,
        output: OutputFile,
    ) -> anyhow::Result<()> {
        let (profile, view) = one_view::read(views, &mut session)?;
        let input = Input { profile: &profile, view: &view };
        reading::finish(&session);
        let mut notes = session.warnings();
        let mut events = view.events.iter().map(|&event| &profile.events[event]);
        if events.clone().any(|event| event.samples > 0) && !events.any(|event| event.has_stacks) {
            let note = "these samples have no callers; record with --call-graph dwarf";
            crate::notice(note);
            notes.push(note.to_owned());
        }
        let rows = profile.rows.iter().filter(|row| view.events.contains(&row.event));
        notes.extend(starvation(&profile, rows).inspect(|note| crate::notice(note)));
        let mut title = heading(&session);
        let base = match base {
            Some(mut base) => {
                let read = read_base(&mut base, input, views);
                let name = base.path().display();
                let read = read.with_context(|| format!("cannot compare with {name}"))?;
                for warning in base.warnings() {
                    notes.push(format!("{name}: {warning}"));
                    crate::notice(format_args!("{name}: {warning}"));
                }
                title = format!("{title}, compared with {name}");
                Some(read)
            }
            None => None,
        };
        let options = Options {
            title: self.title.as_deref().unwrap_or(&title),
            reverse: self.reverse,
            merge_threads: self.merge_threads,
            base: base.as_ref().map(|(profile, view)| Input { profile, view }),
            normalize: self.normalize,
            drift: self.drift.fraction(),
            notes: &notes,
            is_cramped: session.options().is_cramped,
        };
        output.write_with(|out| flamegraph::write(input, &options, out))?;
        if !self.is_to_stdout() {
            crate::notice(format_args!("wrote {}; open it in a browser", self.output.display()));
        }
        Ok(())
    }
}

fn heading(session: &Session) -> String {
    Origin::of(session).subject.unwrap_or_else(|| session.path().display().to_string())
}
