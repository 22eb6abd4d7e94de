//! The formats of `dwell data convert` that other viewers and query engines read.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use dwell_analysis::causes::{self, Timeline};
use dwell_export::{firefox, folded, parquet, pprof};

use crate::commands::one_view::{self, WHOLE_STACKS};
use crate::commands::output_file::OutputFile;
use crate::reading::{self, ReadArgs};
use crate::view_args::ViewArgs;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Write folded stacks, for speedscope and flame graph scripts
    #[arg(long, value_name = "FILE", group = "format")]
    to_folded: Option<PathBuf>,
    /// Write a pprof profile, for go tool pprof, Pyroscope and Parca
    #[arg(long, value_name = "FILE", group = "format")]
    to_pprof: Option<PathBuf>,
    /// Write each thread's timeline, for the Firefox Profiler
    #[arg(long, value_name = "FILE", group = "format")]
    to_firefox: Option<PathBuf>,
    /// Write a Parquet table with a row for each sample, for DuckDB, Spark and ClickHouse
    #[arg(long, value_name = "FILE", group = "format")]
    to_parquet: Option<PathBuf>,

    #[command(flatten)]
    pub views: ViewArgs,

    /// How to spell sample types [default: events]
    #[arg(long, value_name = "STYLE", value_enum, help_heading = "pprof")]
    pprof_names: Option<PprofNames>,
    /// Add the columns waits and begin_ns
    #[arg(long, help_heading = "Parquet")]
    with_waits: bool,
    /// Give each wait a row of its own, and add the columns waker, waker_tid and waker_stack too
    #[arg(long, help_heading = "Parquet")]
    with_wakers: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PprofNames {
    /// As the events are named
    Events,
    /// With letters, digits and _ alone, for Pyroscope and Parca
    Portable,
}

#[derive(Clone, Copy)]
enum Format {
    Folded,
    Pprof,
    Firefox,
    Parquet,
}

impl Args {
    /// Refuses a flag of one format beside another format.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.pprof_names.is_none() || self.to_pprof.is_some(),
            "--pprof-names applies only to --to-pprof; leave it out"
        );
        ensure!(
            !self.with_waits || self.to_parquet.is_some(),
            "--with-waits applies only to --to-parquet; leave it out"
        );
        ensure!(
            !self.with_wakers || self.to_parquet.is_some(),
            "--with-wakers applies only to --to-parquet; leave it out"
        );
        ensure!(
            !self.views.critical_path || self.to_folded.is_some() || self.to_pprof.is_some(),
            "--critical-path applies only to --to-folded and --to-pprof; leave it out"
        );
        ensure!(
            self.views.shape().is_plain() || self.to_folded.is_some() || self.to_pprof.is_some(),
            "--brief, --hide and --focus apply only to --to-folded and --to-pprof; leave them out"
        );
        Ok(())
    }

    fn format(&self) -> Option<(Format, &PathBuf)> {
        let flags = [
            (Format::Folded, &self.to_folded),
            (Format::Pprof, &self.to_pprof),
            (Format::Firefox, &self.to_firefox),
            (Format::Parquet, &self.to_parquet),
        ];
        flags.into_iter().find_map(|(format, path)| Some((format, path.as_ref()?)))
    }
}

/// `None` when the format is not one of these.
pub fn run(args: &Args, read: &ReadArgs) -> Option<anyhow::Result<()>> {
    args.format().map(|(format, path)| convert(format, path, args, read))
}

fn convert(format: Format, path: &Path, args: &Args, read: &ReadArgs) -> anyhow::Result<()> {
    let choice = &args.views;
    let mut options = read.options()?;
    options.lines = matches!(format, Format::Pprof);
    options.other_records = matches!(format, Format::Firefox);
    let mut session = read.input.open(options)?;
    let output = OutputFile::create(path, &session, read.input.force)?;
    match format {
        Format::Folded => {
            let (profile, view) = one_view::read(choice, &mut session)?;
            output.write_with(|out| folded::write(&profile, &view, out))?;
        }
        Format::Pprof => {
            output.refuse_terminal()?;
            let views = one_view::chosen_views(choice, &session)?;
            let profile = choice.shaped(one_view::profile(choice, &mut session, WHOLE_STACKS)?);
            let names = match args.pprof_names {
                None | Some(PprofNames::Events) => pprof::Names::Events,
                Some(PprofNames::Portable) => pprof::Names::Portable,
            };
            let heading = pprof::Heading::of(&session, names)?;
            output.write_with(|out| pprof::write(&profile, &views, &heading, out))?;
        }
        Format::Firefox => {
            session.require_one_clock("a timeline")?;
            let view = &one_view::candidates(choice, &session)?[0];
            let mut timelines = firefox::Timelines::read(&mut session, view)?;
            if view.is_wall && Timeline::is_offered_by(session.header()) {
                match session.timeline_aside() {
                    Ok(timeline) => timelines
                        .add_wakers(&timeline, &session.selection())?
                        .iter()
                        .for_each(crate::notice),
                    Err(error @ (causes::Error::Pipe | causes::Error::Cpus)) => {
                        crate::notice(error)
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            one_view::say_what_is_shown(choice, &session, view, !timelines.is_empty());
            output.write_with(|out| timelines.write(&session.warnings(), out))?;
        }
        Format::Parquet => {
            output.refuse_terminal()?;
            let views = one_view::chosen_views(choice, &session)?;
            let timeline = args.with_wakers.then(|| {
                Timeline::require_wakers(session.header()).and_then(|()| session.timeline_aside())
            });
            let timeline = timeline.transpose()?;
            let columns = match timeline {
                Some(timeline) => parquet::Columns::Wakers(Box::new(timeline)),
                None if args.with_waits => parquet::Columns::Waits,
                None => parquet::Columns::Plain,
            };
            output.write_with(|out| {
                parquet::write::<anyhow::Error>(&mut session, &views, columns, out)
            })?;
        }
    }
    reading::finish(&session);
    if path != Path::new("-") {
        crate::notice(format_args!("wrote {}", path.display()));
    }
    Ok(())
}
