//! `dwell buildid-list`.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use dwell_analysis::{Detail, Options};
use dwell_format::text::{hex, printable};

use crate::reading::{self, InputArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell buildid-list                # the binaries of perf.data
  dwell buildid-list -i app.data -H # only those that samples fell in
  dwell buildid-list -i /bin/sh     # the id of a binary")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    /// Only the binaries that a sample or one of its callers is in
    #[arg(short = 'H', long)]
    with_hits: bool,
    /// Print the running kernel's build id
    #[arg(short, long, conflicts_with_all = ["input", "with_hits"])]
    kernel: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut stdout = std::io::stdout().lock();
    if args.kernel {
        let id = dwell_symbols::kernel_build_id()
            .context("the kernel gives no build id in /sys/kernel/notes")?;
        writeln!(stdout, "{}", hex(&id))?;
        return Ok(ExitCode::SUCCESS);
    }
    let path = args.input.path()?;
    let binary = path.is_file().then(|| std::fs::File::open(&path).ok()).flatten();
    if let Some(id) = binary.as_ref().and_then(dwell_symbols::file_build_id) {
        writeln!(stdout, "{}", hex(&id))?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut session = reading::open(&path, reading::with_progress(Options::default()))?;
    let mut listed = Vec::new();
    let dsos = if args.with_hits {
        let profile = session.profile(Detail { callers: true, ..Detail::default() })?;
        let hit: BTreeSet<_> = profile.frames.into_iter().map(|frame| frame.dso).collect();
        hit.into_iter().collect()
    } else {
        session.skim()?;
        let stated = session
            .header()
            .features
            .build_ids()
            .into_iter()
            .chain(session.summary().build_ids.clone());
        listed.extend(stated.map(|entry| (entry.id, printable(&entry.path).into_owned())));
        // Newer recorders state an id only where its file is mapped.
        session.dsos().to_vec()
    };
    listed.extend(dsos.iter().map(|dso| (dso.build_id.clone(), dso.path.to_string())));
    let mut seen = BTreeSet::new();
    for entry in listed.iter().filter(|entry| !entry.0.is_empty() && seen.insert(*entry)) {
        writeln!(stdout, "{:40} {}", hex(&entry.0), entry.1)?;
    }
    session.warnings().iter().for_each(crate::notice);
    Ok(ExitCode::SUCCESS)
}
