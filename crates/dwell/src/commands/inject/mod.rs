//! `dwell inject`. perf has to write a JIT's code into a recording before it can name it. dwell
//! reads jitdumps as they are, so it copies the recording and sees to it that they stay at hand.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use dwell_analysis::{Options, Session};
use dwell_format::features::bit;
use dwell_format::output::PendingFile;

use crate::reading::{self, InputArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell inject --jit -i perf.data -o perf.jit.data

Every command of dwell reads jitdumps without this step. It is here for programs that run perf.")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The copy of the recording, or - for standard output. An earlier file becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Keep the recording's jitdumps in the cache, so that its names outlive them
    #[arg(short, long)]
    jit: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (input, output) = (args.input.path()?, &args.output);
    let is_stdout = output == Path::new("-");
    ensure!(
        !is_stdout || !io::stdout().is_terminal(),
        "a recording is binary and cannot go to a terminal; name a file with -o, or redirect it"
    );
    let in_parts = || {
        let name = input.display();
        format!("{name} is a recording in several files; `dwell data index` makes one of them")
    };
    ensure!(!input.is_dir(), in_parts());
    let file = open_seekable(&input).with_context(|| format!("cannot read {}", input.display()))?;
    let symbols = dwell_symbols::Options::from_environment();
    let options = reading::with_progress(Options { symbols, ..Options::default() });
    let mut session = Session::of_file(&input, file.clone(), options)?;
    ensure!(session.header().features.get(bit::DIR_FORMAT).is_none(), in_parts());
    if !is_stdout {
        super::data::check_output(output, &session, true)?;
    }

    session.skim()?;
    if args.jit {
        session.shared_library().keep_jitdumps();
    }
    match is_stdout {
        true => copy(&file, &reading::raw_stdout()?).context("cannot write to standard output")?,
        false => {
            save(&file, output).with_context(|| format!("cannot write {}", output.display()))?
        }
    }
    session.warnings().iter().for_each(crate::notice);
    Ok(ExitCode::SUCCESS)
}

/// The recording is read twice, so a stream goes to a temporary file first.
fn open_seekable(path: &Path) -> io::Result<Arc<File>> {
    let mut file = match path == Path::new("-") {
        true => rustix::io::fcntl_dupfd_cloexec(io::stdin(), 0)?.into(),
        false => File::open(path)?,
    };
    if !file.metadata()?.is_file() {
        let mut spool = tempfile::tempfile()?;
        io::copy(&mut file, &mut spool)?;
        file = spool;
    }
    Ok(file.into())
}

fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    from.rewind()?;
    io::copy(&mut from, &mut to).map(drop)
}

fn save(recording: &File, output: &Path) -> io::Result<()> {
    let metadata = recording.metadata()?;
    // A recording holds kernel addresses and stack contents, so the copy is no more public.
    let pending = PendingFile::create(output, metadata.mode() & 0o666 | 0o600)?;
    copy(recording, pending.file())?;
    if pending.is_regular() {
        // A reader doubts a binary without a build id that is newer than the recording.
        pending.file().set_modified(metadata.modified()?)?;
    }
    pending.commit_keeping_old()
}
