//! `dwell data index`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use dwell_analysis::Progress;
use dwell_format::index::{self, RewriteError, Rewritten};
use dwell_format::output::PendingFile;
use dwell_format::text::counted;

use crate::notice;
use crate::reading::{InputArgs, ProgressLine};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell data index -i perf.data -o indexed.data
  dwell data index -z && dwell script -i perf.data.out --time 50%-51%")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// The indexed recording [default: the input's name with .out]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// List the parts of the result
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Compress each block with zstd, at this level
    #[arg(
        short = 'z',
        long,
        value_name = "LEVEL",
        num_args = 0..=1,
        default_missing_value = "1",
        value_parser = clap::value_parser!(i32).range(1..=22)
    )]
    compression_level: Option<i32>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (mut reader, input) = args.input.reader()?;
    let output = args.output.map_or_else(|| default_output(&input), Ok)?;
    let cannot_read = || format!("cannot read {}", input.display());
    let cannot_write = || format!("cannot write {}", output.display());
    let no_file = || {
        let name = output.display();
        format!("an index can be written only to a file, which {name} is not; name one with -o")
    };
    // Opening a FIFO would wait for a reader.
    let is_special = output.metadata().is_ok_and(|existing| !existing.is_file());
    ensure!(output != Path::new("-") && !is_special, no_file());
    super::check_output_against(&output, [(&*input, &**reader.header())], args.input.force)?;

    // A recording holds kernel addresses and stack contents, so the copy is no more public.
    let mode =
        reader.header().metadata.as_ref().map_or(0o600, |input| input.mode() & 0o666 | 0o600);
    let pending = PendingFile::create(&output, mode).with_context(cannot_write)?;
    ensure!(pending.is_regular(), no_file());
    let options = index::Options {
        zstd_level: args.compression_level,
        scratch_directory: &pending.directory().path(),
    };
    let line = ProgressLine::new();
    let result = index::rewrite(&mut reader, pending.file(), &options, move |reader| {
        let (done, total) = reader.progress();
        line.iter().for_each(|line| line.update(Progress::Reading { done, total }));
    });
    let rewritten = match result {
        Ok(rewritten) => rewritten,
        Err(RewriteError::Output(error)) => return Err(error).with_context(cannot_write),
        Err(error) => return Err(error).with_context(cannot_read),
    };
    pending.file().sync_data().and_then(|()| pending.commit()).with_context(cannot_write)?;

    reader.warnings().iter().for_each(notice);
    dwell_analysis::recorded_gaps(&output).with_context(cannot_read)?.iter().for_each(notice);
    let unread = &reader.header().unread_features;
    if !unread.is_empty() {
        notice(format_args!("left out the features {unread:?}, which cannot be read"));
    }
    report(&rewritten, &output, args.verbose > 0);
    Ok(())
}

fn default_output(input: &Path) -> anyhow::Result<PathBuf> {
    let Some(name) = input.file_name().filter(|name| *name != "-") else {
        bail!("the input has no name to derive the output's from; give one with -o");
    };
    let mut name = name.to_owned();
    name.push(".out");
    Ok(input.with_file_name(name))
}

fn report(rewritten: &Rewritten, output: &Path, is_verbose: bool) {
    let Rewritten { index, aux_bytes, size, is_split } = rewritten;
    if !is_split {
        notice("not every record has a time, so they keep their order and filters cannot skip any");
    }
    if *aux_bytes > 0 {
        notice(format_args!("carried over {aux_bytes} bytes of AUX data"));
    }
    let parts = index.blocks.chunk_by(|a, b| a.part == b.part);
    for blocks in parts.clone().filter(|_| is_verbose) {
        let count = blocks.iter().map(|block| u64::from(block.count)).sum();
        let content = match (blocks[0].samples, blocks[0].cpu) {
            (false, _) => counted(count, "record"),
            (true, Some(cpu)) => format!("{} of CPU {cpu}", counted(count, "sample")),
            (true, None) => format!("{} split by thread", counted(count, "sample")),
        };
        let bytes: u64 = blocks.iter().map(|block| block.size).sum();
        notice(format_args!(
            "part {}: {content}, {}, {bytes} bytes at {:#x}",
            blocks[0].part,
            counted(blocks.len() as u64, "block"),
            blocks[0].offset
        ));
    }
    notice(format_args!(
        "wrote {} ({} in {}, {:.1} MB)",
        output.display(),
        counted(index.totals.iter().map(|total| total.samples).sum(), "sample"),
        counted(parts.filter(|blocks| blocks[0].samples || !is_split).count() as u64, "part"),
        *size as f64 / 1e6
    ));
}
