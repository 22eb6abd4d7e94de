//! `dwell data`.

mod convert;
mod index;
mod trace_directory;
mod viewers;

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use dwell_analysis::Session;
use dwell_format::Header;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell data index -i perf.data -o indexed.data
  dwell data convert --to-ctf trace")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Rewrite a recording so that it is read in parallel, and only where needed
    Index(index::Args),
    /// Write a recording in another tool's format
    Convert(Box<convert::Args>),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Index(args) => index::run(args)?,
        Command::Convert(args) => convert::run(*args)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses a file that is the recording or a part of it, and without `force` any that exists.
pub(super) fn check_output(output: &Path, session: &Session, force: bool) -> anyhow::Result<()> {
    let inputs = session.inputs().iter().map(|input| (&*input.path, &*input.header));
    check_output_against(output, inputs, force)
}

fn check_output_against<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = (&'a Path, &'a Header)>,
    force: bool,
) -> anyhow::Result<()> {
    let Some(existing) = output.metadata().ok().filter(Metadata::is_file) else { return Ok(()) };
    let mut files = inputs.into_iter().flat_map(|(input, header)| files_of(input, header));
    ensure!(
        !files.any(|file| (file.dev(), file.ino()) == (existing.dev(), existing.ino())),
        "{} is the recording itself; name another output",
        output.display()
    );
    ensure!(force, "{} exists; name another output, or replace it with -f", output.display());
    Ok(())
}

fn files_of(input: &Path, header: &Header) -> impl Iterator<Item = Metadata> {
    let siblings = input.read_dir().into_iter().flatten().flatten();
    let parts = siblings.filter(|entry| {
        let name = entry.file_name();
        name.to_str().and_then(|name| name.strip_prefix("data.")?.parse::<u32>().ok()).is_some()
    });
    parts.filter_map(|part| part.path().metadata().ok()).chain(header.metadata.clone())
}
