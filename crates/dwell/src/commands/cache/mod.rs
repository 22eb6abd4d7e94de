//! `dwell cache`.

use std::io::{BufWriter, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use dwell_format::text::counted;
use dwell_symbols::{Cache, parse_size};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwell cache list\n  dwell cache prune --max-size 500M\n\n\
    The cache is in $DWELL_CACHE_DIR, or else ~/.cache/dwell. It keeps itself under\n\
    $DWELL_CACHE_SIZE (default 2G).")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the cached files, most recently used first
    #[command(after_help = "Examples:\n  dwell cache list | grep libc")]
    List,
    /// Remove the least recently used files
    #[command(
        after_help = "Examples:\n  dwell cache prune --older-than 30\n  dwell cache prune --all"
    )]
    Prune(Prune),
}

#[derive(clap::Args)]
struct Prune {
    /// Shrink the cache to this size, such as 500M [default: $DWELL_CACHE_SIZE, or 2G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Also remove what was last used more than this many days ago
    #[arg(long, value_name = "DAYS")]
    older_than: Option<u32>,
    /// Remove everything
    #[arg(long, conflicts_with_all = ["max_size", "older_than"])]
    all: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cache = open()?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    match args.action {
        Action::List => list(&cache, &mut out)?,
        Action::Prune(options) => prune(&cache, &options, &mut out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn open() -> anyhow::Result<Cache> {
    Cache::from_environment().context("the cache has no directory; set HOME or DWELL_CACHE_DIR")
}

fn list(cache: &Cache, out: &mut impl Write) -> anyhow::Result<()> {
    let (entries, limit) = (cache.entries()?, cache.limit()?);
    let zone = jiff::tz::TimeZone::system();
    for entry in &entries {
        let used = jiff::Timestamp::try_from(entry.last_used).unwrap_or_default();
        let used = zone.to_datetime(used).strftime("%Y-%m-%d %H:%M").to_string();
        writeln!(out, "{:40} {:>10}  {used}  {}", entry.id, size(entry.bytes), entry.description)?;
    }
    let total = size(entries.iter().map(|entry| entry.bytes).sum());
    let (count, directory) = (counted(entries.len() as u64, "entry"), cache.directory().display());
    Ok(writeln!(out, "# {count}, {total} of {}, in {directory}", size(limit))?)
}

fn prune(cache: &Cache, options: &Prune, out: &mut impl Write) -> anyhow::Result<()> {
    let limit = match options.max_size {
        _ if options.all => 0,
        Some(limit) => limit,
        None => cache.limit()?,
    };
    let age = options.older_than.map(|days| Duration::from_secs(u64::from(days) * 86_400));
    let removed = cache.prune(limit, age.and_then(|age| SystemTime::now().checked_sub(age)))?;
    let count = counted(removed.count as u64, "entry");
    Ok(writeln!(out, "Removed {count}, {}", size(removed.bytes))?)
}

pub(super) fn size(bytes: u64) -> String {
    let (unit, shift) = match bytes {
        ..0x10_0000 => ("KiB", 10),
        0x10_0000..0x4000_0000 => ("MiB", 20),
        _ => ("GiB", 30),
    };
    format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64)
}
