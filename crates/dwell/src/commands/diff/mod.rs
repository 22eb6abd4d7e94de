//! `dwell diff`: what changed between two recordings.

mod base;
mod json;
mod text;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use dwell_analysis::compare::{
    self, Change, DEFAULT_DRIFT, Judge, Judgement, Key, Named, Section, Side, Spent, Verdict,
};
use dwell_analysis::report::View;

pub use self::base::read_base;
use super::one_view;
use crate::reading::ReadArgs;
use crate::view_args::ViewArgs;

/// The exit status past `--threshold`. An error gives 1, and a mistake in the flags 2.
const REGRESSED: u8 = 3;
const DEFAULT_LIMIT: f64 = 0.5;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell diff before.data after.data                  # Which functions changed
  dwell diff before.data after.data --sort srcline   # Which lines did
  dwell diff before.data after.data --threshold 10%  # Exit with 3 after a regression")]
// perf's diff names both recordings by position, and gives two letters other meanings.
#[command(mut_arg("input", |it| it.short(None).long(None).index(2).value_name("NEW").help("The later recording [default: perf.data]")))]
#[command(mut_arg("cpu", |it| it.short(None)), mut_arg("comms", |it| it.short('C')))]
pub struct Args {
    /// The earlier recording
    #[arg(index = 1, default_value = "perf.data.old")]
    old: PathBuf,
    /// What tells rows apart
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',', default_value = "sym")]
    sort: Vec<SortKey>,
    /// Credit callers too
    #[arg(long)]
    children: bool,
    /// Scale the old recording to the new one's total, to compare shares
    #[arg(long)]
    normalize: bool,
    #[command(flatten)]
    drift: DriftArgs,
    /// Exit with 3 if anything really grew by more than this share of the old total
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    threshold: Option<f64>,
    /// Leave out changes below this share of the old total [default: 0.5, or 0 for programs]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// What ranks the changes of one verdict
    #[arg(short, long, value_enum, default_value = "delta-abs")]
    compute: Order,
    /// Leave out what the old recording lacks
    #[arg(short, long)]
    baseline_only: bool,
    /// Show periods (dwell always does)
    #[arg(short, long)]
    period: bool,
    /// Print one JSON document
    #[arg(long, conflicts_with = "field_separator")]
    json: bool,
    /// Join columns with this, and give times in nanoseconds
    #[arg(short = 't', long, value_name = "SEPARATOR", value_parser = super::report::parse_separator)]
    field_separator: Option<String>,
    /// Print rows alone, without headings
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    views: ViewArgs,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(clap::Args)]
pub struct DriftArgs {
    /// In a comparison, by how much two runs of one build may differ besides sampling
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    #[arg(default_value_t = 100.0 * DEFAULT_DRIFT)]
    drift: f64,
}

impl DriftArgs {
    pub fn fraction(&self) -> f64 {
        self.drift / 100.0
    }
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("give a percentage, such as 5%")
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    /// Function
    #[value(alias = "symbol")]
    Sym,
    /// Source line
    Srcline,
    /// Whole call path
    Path,
    /// Binary
    Dso,
    /// Thread name
    Comm,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// The size of the change
    DeltaAbs,
    /// Growth, so that what shrank comes last
    Delta,
    /// New over old
    Ratio,
}

/// A comparison, ready to be printed.
struct Outcome<'a> {
    args: &'a Args,
    keys: Vec<Key>,
    view: &'a View,
    /// The old recording and the new.
    paths: [String; 2],
    judge: &'a Judge,
    sections: Vec<Section<'a>>,
    warnings: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let keys = args.keys();
    let options =
        dwell_analysis::Options { lines: keys.contains(&Key::Line), ..args.read.options()? };
    let old_input = args.read.input.with(args.old.clone());
    let are_piped =
        [&old_input, &args.read.input].map(|it| it.path().is_ok_and(|it| it == Path::new("-")));
    ensure!(are_piped != [true; 2], "only one of the recordings can come from standard input");
    let mut old_session = old_input.open(options.clone())?;
    let mut new_session = args.read.input.open(options)?;
    let paths = [&old_session, &new_session].map(|session| session.path().display().to_string());

    let (profile, view) = one_view::read(&args.views, &mut new_session)?;
    let new = Side { profile: &profile, view: &view };
    let base = read_base(&mut old_session, new, &args.views);
    let (profile, view) = base.with_context(|| format!("cannot compare with {}", paths[0]))?;
    let old = Side { profile: &profile, view: &view };

    let mut warnings = Vec::new();
    for (path, session) in paths.iter().zip([&old_session, &new_session]) {
        warnings.extend(session.warnings().iter().map(|warning| format!("{path}: {warning}")));
    }
    warnings.extend(compare::unequal_debug_information(old.profile, new.profile));
    warnings.iter().for_each(crate::notice);
    // A run that died at once would otherwise pass for a great improvement.
    for (path, side) in paths.iter().zip([old, new]) {
        let event = &new.view.name;
        ensure!(side.rows().next().is_some(), "{path} has no samples of {event} to compare");
    }

    let judge = Judge::new(old, new, args.normalize, args.drift.fraction());
    let named = [old, new].map(Named::new);
    let options = compare::Options { keys: &keys, children: args.children };
    let mut sections = compare::compare(&named[0], &named[1], &judge, &options);
    let has_regressed = sections.iter().any(|section| args.has_regressed(section));
    sections.iter_mut().for_each(|section| args.arrange(&mut section.changes));
    let (view, judge) = (new.view, &judge);
    let outcome = Outcome { args: &args, keys, view, paths, judge, sections, warnings };
    let printed = super::report::print(|out| match args.json {
        true => writeln!(out, "{:#}", json::document(&outcome, has_regressed)),
        false => text::write(&outcome, out),
    });
    // The verdict stands even if a reader such as `head` has left.
    let Some(threshold) = args.threshold.filter(|_| has_regressed) else { return printed };
    crate::notice(format_args!("a real change is past the threshold of {threshold}%"));
    Ok(ExitCode::from(REGRESSED))
}

impl Args {
    fn keys(&self) -> Vec<Key> {
        let key = |key: &SortKey| match key {
            SortKey::Sym => Key::Function,
            SortKey::Srcline => Key::Line,
            SortKey::Path => Key::Path,
            SortKey::Dso => Key::Dso,
            SortKey::Comm => Key::Comm,
        };
        self.sort.iter().map(key).collect()
    }

    fn has_regressed(&self, section: &Section) -> bool {
        let Some(threshold) = self.threshold else { return false };
        let changes = section.changes.iter().map(|change| &change.judgement);
        changes.chain([&section.total]).any(|judgement| {
            let least = section.whole as f64 * threshold / 100.0;
            judgement.verdict == Verdict::Real && judgement.growth() as f64 > least
        })
    }

    fn arrange(&self, changes: &mut Vec<Change>) {
        changes.retain(|change| !self.baseline_only || change.judgement.old > 0);
        let measure = |judgement: &Judgement| match self.compute {
            Order::DeltaAbs => judgement.size() as f64,
            Order::Delta => judgement.growth() as f64,
            Order::Ratio => judgement.new as f64 / (judgement.old as f64).max(f64::MIN_POSITIVE),
        };
        changes.sort_by(|Change { judgement: a, .. }, Change { judgement: b, .. }| {
            a.verdict.cmp(&b.verdict).then(measure(b).total_cmp(&measure(a)))
        });
    }
}

impl Outcome<'_> {
    /// The changes that reach `--percent-limit`.
    fn shown<'s>(
        &self,
        section: &'s Section<'s>,
    ) -> impl Iterator<Item = &'s Change<'s>> + use<'s> {
        let is_for_people = !self.args.json && self.args.field_separator.is_none();
        let limit = self.args.percent_limit.or(is_for_people.then_some(DEFAULT_LIMIT));
        let least = section.whole as f64 * limit.unwrap_or(0.0) / 100.0;
        section.changes.iter().filter(move |change| change.judgement.size() as f64 >= least)
    }

    fn title(&self, spent: Spent) -> &str {
        match spent {
            Spent::Running if !self.view.is_time => &self.view.name,
            Spent::Running => "running",
            Spent::Blocked => "blocked",
            Spent::Runnable => "runnable",
        }
    }
}
