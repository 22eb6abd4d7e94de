//! What the commands that read a recording share: their flags, progress and warnings.

pub mod header;
mod input;
mod progress;

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use dwell_analysis::{Filter, Options, Places, Session, Stopwatch, Times};
pub use input::{InputArgs, several_inputs};
pub use progress::ProgressLine;

/// Set by tests, to make every buffer of the pipeline as small as it can be.
const CRAMPED_VARIABLE: &str = "DWELL_TEST_CRAMPED";
/// Set by the benchmark, to be told how much of the CPU time was serial.
const STOPWATCH_VARIABLE: &str = "DWELL_TEST_SERIAL";
const MAX_JOBS: i64 = 1024;

#[derive(clap::Args, Clone)]
pub struct ReadArgs {
    #[command(flatten)]
    pub input: InputArgs,
    /// Do not decode hardware traces (dwell never does)
    #[arg(long)]
    no_itrace: bool,

    /// Only threads with these names; file://PATH gives one a line
    #[arg(short, long, value_name = "NAME,..", value_delimiter = ',', help_heading = "Filters")]
    comms: Vec<String>,
    /// Only these processes
    #[arg(long, value_name = "PID,..", value_delimiter = ',', help_heading = "Filters")]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "TID,..", value_delimiter = ',', help_heading = "Filters")]
    tid: Vec<i32>,
    /// Only these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", help_heading = "Filters")]
    cpu: Option<String>,
    /// Only samples in these binaries
    #[arg(short, long, value_name = "NAME,..", value_delimiter = ',', help_heading = "Filters")]
    dsos: Vec<String>,
    /// Only samples in these functions
    #[arg(short = 'S', long, value_name = "NAME,..", help_heading = "Filters")]
    symbols: Vec<String>,
    /// Only these times: seconds as START,END, or shares as 10%-20% or 10%/2
    #[arg(long, value_name = "RANGE", help_heading = "Filters")]
    time: Option<Times>,

    #[command(flatten)]
    pub names: NameArgs,
}

#[derive(clap::Args, Clone)]
pub struct NameArgs {
    /// Threads to work with [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_JOBS))]
    jobs: Option<u16>,
    /// Show inlined functions as frames (the default)
    #[arg(long, overrides_with = "no_inline", help_heading = "Names")]
    inline: bool,
    /// Leave inlined functions out, which is quicker
    #[arg(long, help_heading = "Names")]
    no_inline: bool,
    /// Also show the native frames that run those of Python and Java
    #[arg(long, help_heading = "Names")]
    interpreter_frames: bool,
    /// Keep at most this many frames of a stack, innermost first
    #[arg(long, value_name = "N", help_heading = "Names")]
    max_stack: Option<usize>,
    /// Look for binaries under this directory
    #[arg(long, value_name = "DIR", help_heading = "Names")]
    symfs: Option<PathBuf>,
    /// Take kernel symbols from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE", help_heading = "Names")]
    kallsyms: Option<PathBuf>,
    /// Take kernel symbols and lines from this image
    #[arg(short = 'k', long, value_name = "FILE", help_heading = "Names")]
    vmlinux: Option<PathBuf>,
    /// Also list where dwell looked for each binary that has no names
    #[arg(short, long, action = clap::ArgAction::Count, help_heading = "Names")]
    pub verbose: u8,
}

impl NameArgs {
    pub fn options(&self) -> Options {
        let symbols = dwell_symbols::Options {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            lists_searches: self.verbose > 0,
            ..dwell_symbols::Options::from_environment()
        };
        let stopwatch = std::env::var_os(STOPWATCH_VARIABLE).map(|_| Stopwatch::started());
        let options = Options {
            jobs: self.jobs.map_or(0, usize::from),
            inlines: !self.no_inline,
            interpreter_frames: self.interpreter_frames,
            max_stack: self.max_stack,
            symbols,
            skips_teardown: true,
            is_cramped: std::env::var_os(CRAMPED_VARIABLE).is_some(),
            stopwatch: Arc::new(stopwatch.unwrap_or_default()),
            ..Options::default()
        };
        with_progress(options)
    }
}

impl ReadArgs {
    /// What the flags ask for. A command may change it before [`open`].
    pub fn options(&self) -> anyhow::Result<Options> {
        let cpus = self.cpu.as_deref().map(dwell_kernel::system::parse_cpu_list).transpose()?;
        let symbols: Vec<_> = self.symbols.iter().flat_map(|list| split_symbols(list)).collect();
        let filter = Filter {
            times: self.time.clone().unwrap_or_default(),
            cpus: cpus.unwrap_or_default(),
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            comms: expand_files(&self.comms)?,
            places: Places { dsos: expand_files(&self.dsos)?, symbols: expand_files(&symbols)? },
        };
        Ok(Options { filter, ..self.names.options() })
    }

    pub fn open(&self) -> anyhow::Result<Session> {
        self.input.open(self.options()?)
    }
}

/// `options`, showing progress if there is a terminal, and that of downloads in any case.
pub fn with_progress(mut options: Options) -> Options {
    if let Some(line) = ProgressLine::new().map(Arc::new) {
        let for_downloads = line.clone();
        options.symbols.progress = Some(Arc::new(move |text| for_downloads.announce(text)));
        options.progress = Some(Arc::new(move |progress| line.update(progress)));
    } else {
        // A server may be waited for over a minute, which must not look like a hang.
        options.symbols.progress = Some(Arc::new(|text| crate::notice(text)));
    }
    options
}

pub fn open(path: &Path, options: Options) -> anyhow::Result<Session> {
    open_all(&[path.to_owned()], options)
}

fn open_all(paths: &[PathBuf], options: Options) -> anyhow::Result<Session> {
    dwell_kernel::allocator::use_huge_pages(options.job_count());
    if options.jobs > 0 {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(options.jobs);
        // This fails only for a command's second recording, which has the same flags.
        let _ = if options.jobs == 1 { pool.use_current_thread() } else { pool }.build_global();
    }
    Ok(Session::open_all(paths, options)?)
}

/// After a pass: says what was lost, cut or guessed.
pub fn finish(session: &Session) {
    session.warnings().iter().for_each(crate::notice);
    // With an index, these filters keep samples from being read at all.
    let Filter { times, cpus, tids, .. } = &session.options().filter;
    let has_read_all = *times == Times::All && cpus.is_empty() && tids.is_empty();
    if has_read_all && session.summary().sample_count() == 0 {
        match session.inputs() {
            [only] => crate::notice(format_args!("{} has no samples", only.path.display())),
            _ => crate::notice("none of the files has samples"),
        }
    }
    if let Some((serial, all)) = session.options().stopwatch.read() {
        crate::notice(format_args!("serial: {} of {} ns", serial.as_nanos(), all.as_nanos()));
    }
}

/// Standard output without the standard library's line buffering.
pub fn raw_stdout() -> anyhow::Result<File> {
    let stdout = File::from(
        std::io::stdout().as_fd().try_clone_to_owned().context("standard output is closed")?,
    );
    // A roomy pipe saves switches to its reader. Anything else refuses, which is fine.
    let _ = rustix::pipe::fcntl_setpipe_size(&stdout, 1 << 20);
    Ok(stdout)
}

/// Splits at commas, but not at those in a template's or function's arguments.
fn split_symbols(list: &str) -> Vec<String> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from("<(".contains(character)) - i32::from(">)".contains(character));
        character == ',' && depth <= 0
    };
    let names: Vec<_> = list.split(is_separator).map(str::to_owned).collect();
    // An `operator<` is no bracket.
    if depth > 0 { list.split(',').map(str::to_owned).collect() } else { names }
}

fn expand_files(names: &[String]) -> anyhow::Result<Vec<String>> {
    let mut expanded = Vec::new();
    for name in names {
        match name.strip_prefix("file://") {
            Some(path) => {
                let text = std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read the list {path}"))?;
                anyhow::ensure!(!text.is_empty(), "the list {path} is empty; give one name a line");
                expanded.extend(text.lines().map(str::to_owned));
            }
            None => expanded.push(name.clone()),
        }
    }
    Ok(expanded)
}
