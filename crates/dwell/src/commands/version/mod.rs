//! `dwell version`.

use std::io::Write;
use std::process::ExitCode;

/// Each under the name that perf gives it, for which other programs search, with what it means here.
const FEATURES: &[(&str, bool, &str)] = &[
    ("dwarf", true, "source lines and inlined functions"),
    ("dwarf-unwind", true, "record --call-graph dwarf"),
    ("libunwind", true, "record --call-graph dwarf, by dwell's own unwinder"),
    ("libdw-dwarf-unwind", true, "record --call-graph dwarf, by dwell's own unwinder"),
    ("libelf", true, "symbols"),
    ("debuginfod", true, "DEBUGINFOD_URLS"),
    ("libtraceevent", true, "tracepoints, by dwell's own parser"),
    ("bpf", true, "stat -b"),
    ("bpf_skeletons", true, "record --off-cpu, stat --bpf-counters"),
    ("libslang", true, "report --tui, by dwell's own browser"),
    ("zlib", true, "compressed debug sections"),
    ("lzma", true, "compressed symbol tables"),
    ("zstd", true, "record -z"),
    ("aio", true, "record --aio is accepted"),
    ("libperl", false, "Perl scripts"),
    ("libpython", false, "Python scripts"),
    ("libpfm4", false, "vendors' event names"),
    ("libopencsd", false, "hardware traces"),
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell version --build-options")]
pub struct Args {
    /// Also list the features, in the words and the layout that perf's callers look for
    #[arg(long)]
    build_options: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "dwell version {}", env!("CARGO_PKG_VERSION"))?;
    for (name, is_on, meaning) in FEATURES.iter().filter(|_| args.build_options) {
        writeln!(out, "{name:>22}: [ {} ]  # {meaning}", if *is_on { "on " } else { "OFF" })?;
    }
    Ok(ExitCode::SUCCESS)
}
