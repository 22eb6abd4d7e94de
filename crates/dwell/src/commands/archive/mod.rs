//! `dwell archive`.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use dwell_analysis::{Detail, Options};
use dwell_format::output::PendingFile;
use dwell_format::text::counted;
use dwell_symbols::Totals;

use super::cache::{self, size};
use crate::reading::{self, InputArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwell archive -i perf.data -o names.tar.zst\n\n\
    Then, with both files on the other machine:\n  \
    dwell archive --unpack names.tar.zst\n  dwell report -i perf.data")]
pub struct Args {
    /// The recording, as -i names it
    #[arg(value_name = "RECORDING", conflicts_with = "input")]
    recording: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    /// The archive, or - for standard output [default: RECORDING.tar.zst]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Look for binaries under this directory
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// Pack this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// Add an archive's files to the cache, where reports find them; - is standard input
    #[arg(long, value_name = "ARCHIVE", exclusive = true)]
    unpack: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match &args.unpack {
        Some(archive) => unpack(archive)?,
        None => pack(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn pack(args: Args) -> anyhow::Result<()> {
    let input = args.recording.map_or_else(|| args.input.clone(), |path| args.input.with(path));
    let symbols = dwell_symbols::Options {
        symfs: args.symfs,
        kallsyms: args.kallsyms,
        ..dwell_symbols::Options::from_environment()
    };
    let options = reading::with_progress(Options { symbols, ..Options::default() });
    let mut session = input.open(options)?;
    let [library] = &session.libraries().to_vec()[..] else {
        bail!(
            "an archive serves one run of the recorder, and these files are of several; pack each"
        )
    };
    let target = args.output.unwrap_or_else(|| default_name(session.path()));
    let cannot_write = || format!("cannot write {}", target.display());
    let mut pending = if target == Path::new("-") {
        if std::io::stdout().is_terminal() {
            bail!("an archive is binary and cannot go to a terminal; name a file, or redirect it");
        }
        None
    } else {
        super::data::check_output(&target, &session, args.input.force)?;
        Some(PendingFile::create(&target, 0o600).with_context(cannot_write)?)
    };
    // Naming every frame is what shows which files are needed.
    session.profile(Detail { callers: true, ..Detail::default() })?;

    let mut stdout = reading::raw_stdout()?;
    let output: &mut dyn Write = pending.as_mut().map_or(&mut stdout, |file| file);
    let totals = library.write_archive(output).with_context(cannot_write)?;
    library.check()?;
    pending.map(PendingFile::commit).transpose().with_context(cannot_write)?;
    reading::finish(&session);
    crate::notice(format_args!(
        "packed {} into {}; copy it with the recording, and run `dwell archive --unpack` on it",
        describe(totals),
        target.display()
    ));
    Ok(())
}

fn default_name(recording: &Path) -> PathBuf {
    let is_named = recording != Path::new("-") && recording.file_name().is_some();
    // Going by components drops the slash after a directory's name.
    let recording =
        if is_named { recording.components().as_path() } else { Path::new("perf.data") };
    let mut name = recording.as_os_str().to_owned();
    name.push(".tar.zst");
    name.into()
}

fn unpack(archive: &Path) -> anyhow::Result<()> {
    let cache = cache::open()?;
    let cannot_unpack = || format!("cannot unpack {}", archive.display());
    let totals = if archive == Path::new("-") {
        cache.unpack(std::io::stdin().lock())
    } else {
        cache.unpack(File::open(archive).with_context(cannot_unpack)?)
    };
    let totals = describe(totals.with_context(cannot_unpack)?);
    crate::notice(format_args!("unpacked {totals} into {}", cache.directory().display()));
    Ok(())
}

fn describe(totals: Totals) -> String {
    format!("{} ({})", counted(totals.count as u64, "file"), size(totals.bytes))
}
