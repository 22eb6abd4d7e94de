//! `dwell annotate`: a function's source lines and instructions, with their shares.

mod columns;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use dwell_analysis::annotate::{
    self, Cost, Function, Listing, Sources, Syntax, Unlisted, inlining, is_named,
};
use dwell_analysis::report::{Nanoseconds, View};
use dwell_analysis::{Detail, Places, Profile};
use dwell_format::attr::field;
use dwell_format::offcpu::TimeKind;
use dwell_format::text::counted;

pub use self::columns::Columns;
use super::one_view;
use super::report::browser::{self, code::Viewer};
use crate::reading::{self, ReadArgs};
use crate::view_args::ViewArgs;

pub const SKID: &str =
    "A timer's sample can land just after the costly instruction: look above it too.";
/// Names that an error suggests.
const MOST_SUGGESTED: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("input", reading::several_inputs))]
#[command(after_help = "Examples:
  dwell annotate                         # Browse the function that ran longest
  dwell annotate --stdio parse -M intel  # Print parse, in Intel's syntax
  dwell annotate --stdio --context 3     # Only the places that have samples")]
pub struct Args {
    /// The function, inlined or not [default: the one that ran longest]
    function: Option<String>,
    /// The same as FUNCTION
    #[arg(short, long, value_name = "FUNCTION", conflicts_with = "function")]
    symbol: Option<String>,
    /// Show this event [default: running and waiting time, or the first event]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// Print text, even on a terminal
    #[arg(long, alias = "stdio2", overrides_with = "tui")]
    stdio: bool,
    /// Open the browser, or fail if there is no terminal
    #[arg(long, overrides_with = "stdio")]
    tui: bool,
    /// The syntax of x86 code
    #[arg(short = 'M', long, value_enum, value_name = "SYNTAX", default_value = "att")]
    disassembler_style: SyntaxName,
    /// Also show what each call cost (the default where waits were recorded)
    #[arg(long)]
    children: bool,
    /// Print every function with at least this share of the samples. Implies --stdio
    #[arg(long, value_name = "PERCENT", value_parser = super::diff::parse_percent)]
    percent_limit: Option<f64>,
    /// Print only this many instructions around each that costs anything. Implies --stdio
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Also look for source files under this directory. Repeat it for more
    #[arg(long, alias = "prefix", value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Show source lines (the default)
    #[arg(long, overrides_with = "no_source")]
    source: bool,
    /// Show instructions alone
    #[arg(long)]
    no_source: bool,
    /// Show each instruction's bytes
    #[arg(long)]
    asm_raw: bool,
    /// Show source files with their directories
    #[arg(short = 'P', long)]
    full_paths: bool,
    /// Start with the hottest source lines (dwell always does)
    #[arg(short = 'l', long)]
    print_line: bool,
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column with the sum of periods
    #[arg(long)]
    show_total_period: bool,
    /// Print the listing alone, without headings
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    read: ReadArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SyntaxName {
    Att,
    Intel,
}

#[derive(Clone, Copy)]
pub struct Style {
    pub syntax: Syntax,
    pub shows_source: bool,
    shows_calls: bool,
    shows_bytes: bool,
    shows_directories: bool,
    shows_samples: bool,
    shows_period: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            syntax: Syntax::default(),
            shows_source: true,
            shows_calls: true,
            shows_bytes: false,
            shows_directories: false,
            shows_samples: false,
            shows_period: false,
        }
    }
}

/// Lists the functions of one view.
pub struct Annotator<'a> {
    pub profile: &'a Profile,
    pub view: View,
    pub sources: Sources,
    pub style: Style,
}

impl Annotator<'_> {
    pub fn list(&self, function: Function<'_>) -> Result<Listing, Unlisted> {
        let Style { syntax, shows_calls: counts_calls, .. } = self.style;
        let options = annotate::Options { syntax, counts_calls };
        annotate::annotate(self.profile, &self.view, function, options, &self.sources)
    }

    fn amount(&self, period: u64) -> String {
        if self.view.is_time { Nanoseconds(period).to_string() } else { period.to_string() }
    }

    /// The view's events that are sampled, and not measured as waits are.
    fn sampled(&self) -> impl Iterator<Item = &dwell_analysis::EventTotal> {
        let events = self.view.events.iter().map(|&event| &self.profile.events[event]);
        events.filter(|event| !event.time.is_some_and(TimeKind::is_wait))
    }

    fn percent_of_all(&self, cost: &Cost) -> f64 {
        let all = self.sampled().map(|event| event.unfiltered_period).fold(0, u64::saturating_add);
        100.0 * cost.own as f64 / all.max(1) as f64
    }

    pub fn heading(&self, listing: &Listing) -> String {
        let Listing { function, dso, total, .. } = listing;
        let mut parts = Vec::new();
        if let Some(event) = self.sampled().next().filter(|_| total.own > 0) {
            let (samples, amount) = (counted(total.samples, "sample"), self.amount(total.own));
            let share = self.percent_of_all(total);
            parts.push(format!("{samples}, {amount}, {share:.2}% of {}", event.name));
        }
        let others = [
            (total.called, "in calls"),
            (total.blocked, "blocked"),
            (total.preempted, "preempted"),
        ];
        let others = others.into_iter().filter(|&(period, _)| period > 0);
        parts.extend(others.map(|(period, what)| format!("{} {what}", self.amount(period))));
        format!("{function} in {}: {}", dso.short_name, parts.join("; "))
    }

    /// Whether samples were taken by an interrupt, which waits for an instruction to end.
    pub fn may_skid(&self, listing: &Listing) -> bool {
        listing.total.own > 0 && listing.has_instructions()
    }
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.name().is_none() {
        args.function = args.read.input.take_argument();
    }
    ensure!(
        !args.tui || browser::is_available(),
        "--tui needs a terminal, with TERM set; --stdio prints text"
    );
    let mut options = args.read.options()?;
    // Debug information is read for the chosen function alone, and callers must not be filtered.
    (options.inlines, options.runtime_sources) = (false, true);
    let places = std::mem::take(&mut options.filter.places);
    let mut session = args.read.input.open(options)?;

    let choice = ViewArgs { events: args.event.iter().cloned().collect(), ..ViewArgs::default() };
    let mut views = one_view::candidates(&choice, &session)?;
    let events = &session.header().events;
    let is_wait = |&event: &usize| dwell_format::offcpu::is_wait(&events[event]);
    let shows_calls = args.children || views.iter().any(|view| view.events.iter().any(is_wait));
    // Only dwell records frames of Python and Java, and they are the callers of what was sampled.
    let may_have_scripts = session.header().features.recording_id().is_some()
        && !events.iter().any(|event| event.attr.samples(field::STACK_USER));
    let callers = shows_calls || may_have_scripts;
    let profile = session.profile(Detail { callers, ..Detail::default() })?;
    let (view, has_samples) = one_view::first_with_samples(&mut views, &profile);
    one_view::say_what_is_shown(&choice, &session, &view, has_samples);

    let sources = Sources { directories: args.source_dir.clone(), ..Sources::of(&session) };
    let annotator = Annotator { profile: &profile, view, sources, style: args.style(shows_calls) };
    let outcome = args.show(annotator, &places);
    reading::finish(&session);
    outcome
}

impl Args {
    fn style(&self, shows_calls: bool) -> Style {
        Style {
            syntax: match self.disassembler_style {
                SyntaxName::Att => Syntax::Att,
                SyntaxName::Intel => Syntax::Intel,
            },
            shows_source: !self.no_source,
            shows_calls,
            shows_bytes: self.asm_raw,
            shows_directories: self.full_paths,
            shows_samples: self.show_nr_samples,
            shows_period: self.show_total_period,
        }
    }

    fn name(&self) -> Option<&str> {
        self.function.as_deref().or(self.symbol.as_deref())
    }

    fn show(&self, annotator: Annotator, places: &Places) -> anyhow::Result<ExitCode> {
        let functions = self.choose(&annotator, places)?;
        let is_text = self.stdio || self.percent_limit.is_some() || self.context.is_some();
        let browses = self.tui || !is_text && browser::is_available();
        let wants_one = browses || self.name().is_none() && self.percent_limit.is_none();
        let (mut listings, mut refusals) = (Vec::new(), Vec::new());
        for &function in &functions {
            match annotator.list(function) {
                Ok(listing) => listings.push((function, listing)),
                Err(refusal) => refusals.push(refusal),
            }
            if wants_one && !listings.is_empty() {
                break;
            }
        }
        let mut refusals = refusals.into_iter();
        match (refusals.next(), refusals.len()) {
            (Some(first), _) if listings.is_empty() => return Err(first.into()),
            (Some(first), 0) => crate::notice(format_args!("passed over one function. {first}")),
            (Some(first), more) => {
                crate::notice(format_args!("passed over {} functions. {first}", more + 1));
            }
            (None, _) => {}
        }
        if browses {
            if self.name().is_some() && functions.len() > 1 {
                let count = functions.len();
                crate::notice(format_args!("this is one of {count} functions; --stdio prints all"));
            }
            return browser::code::run(Viewer::new(annotator, listings[0].0)?);
        }
        listings.iter().flat_map(|(_, listing)| &listing.notes).for_each(crate::notice);
        super::report::print(|out| {
            listings.iter().try_for_each(|(_, listing)| text::write(self, &annotator, listing, out))
        })
    }

    /// The hottest first. Never empty.
    fn choose<'a>(
        &self,
        annotator: &Annotator<'a>,
        places: &Places,
    ) -> anyhow::Result<Vec<Function<'a>>> {
        let has_callers = annotator.style.shows_calls;
        let matching = |test: &dyn Fn(&dwell_analysis::Frame) -> bool| -> Vec<Function<'a>> {
            let admits = |frame: &_| places.admits(frame) && test(frame);
            let found = annotate::functions(annotator.profile, &annotator.view, admits).into_iter();
            let limit = self.percent_limit.unwrap_or(0.0);
            found
                .filter(|(function, cost)| has_callers || cost.samples > 0 || function.is_script())
                .filter(|(_, cost)| annotator.percent_of_all(cost) >= limit)
                .map(|it| it.0)
                .collect()
        };
        let Some(name) = self.name() else {
            let all = matching(&|_| true);
            ensure!(
                !all.is_empty(),
                "no function with a name has samples that pass the filters; `dwell report` lists them"
            );
            return Ok(all);
        };
        let mut found = matching(&|frame| is_named(frame, name));
        if found.is_empty() {
            found = matching(&|frame| inlining(frame, name));
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let (all, wanted) = (matching(&|_| true), name.to_lowercase());
        let mut names: Vec<&str> = all.iter().map(Function::name).collect();
        names.sort_by_key(|other| !other.to_lowercase().contains(&wanted));
        names.truncate(MOST_SUGGESTED);
        let hint = if has_callers { "" } else { " of its own (--children counts what it calls)" };
        match names.is_empty() {
            true => {
                bail!("no function {name} has samples{hint}; `dwell report` lists those that do")
            }
            false => bail!("no function {name} has samples{hint}; these do: {}", names.join(", ")),
        }
    }
}
