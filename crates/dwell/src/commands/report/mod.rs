//! `dwell report`: tables and call trees, as text or in the browser.

mod args;
pub(super) mod browser;
mod call_graph;
mod column;
mod plan;
mod stats;
mod text;
mod trees;

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Context;
use dwell_analysis::brief::Shape;
use dwell_analysis::report::{
    EventKind, NodeKey, Site, SortKey, Stacks, View, choose_views, starvation,
};
use dwell_analysis::{Detail, Filter, Places, Profile, Session, Times};
use dwell_format::Event;
use dwell_format::attr::{field, kind, software};
use dwell_format::offcpu::TimeKind;
use dwell_format::text::printable;

pub use self::args::{Args, parse_separator};
use self::browser::Aids;
use self::call_graph::Style;
use self::plan::Report;
use super::one_view;
use crate::reading::{self, header};

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.header_only && !args.stats {
        let headers = args.read.input.headers()?;
        return print(|out| out.write_all(headers.as_bytes()));
    }
    let browses = wants_browser(&args)?;
    let (keys, graph) = (args.keys(), args.call_graph());

    let mut options = args.read.options()?;
    let is_path = args.view.critical_path;
    let fixed_keys = if is_path { Vec::new() } else { fixed_keys(&options.filter) };
    // The pipeline would judge a whole sample by these, and lose the rows of callers.
    let places =
        if is_path { Places::default() } else { std::mem::take(&mut options.filter.places) };
    options.lines = graph.key == NodeKey::Line
        || keys
            .iter()
            .any(|key| matches!(key, SortKey::SourceLine { .. } | SortKey::SourceFile { .. }));
    let callers = !args.no_children || graph.style != Style::None || !args.view.shape().is_plain();
    // The sampled function's own row is the same with inlined calls and without.
    options.inlines &= callers || options.lines || is_path;
    let mut session = args.read.input.open(options)?;
    let recording = session.header().clone();
    let prints_header = args.header || args.header_only;
    let header =
        if prints_header || browses { header::describe_all(&session) } else { String::new() };
    let printed_header = if prints_header { header.as_str() } else { "" };

    if args.stats {
        session.skim()?;
        reading::finish(&session);
        return print(|out| {
            out.write_all(printed_header.as_bytes())?;
            stats::write(&session, out)
        });
    }

    let mut views = args.view.views(recording.events.shown())?;
    let chosen = views.iter().filter(|_| !is_path).flat_map(|view| &view.events);
    let chosen = chosen.map(|&event| &recording.events[event]);
    let chosen: Vec<&Event> =
        chosen.filter(|event| !event.attr.is_software(software::DUMMY)).collect();
    warn_of_unrecorded_keys(&keys, &chosen);
    let only_tracepoints =
        !is_path && chosen.iter().all(|event| event.attr.kind == kind::TRACEPOINT);
    let trace = keys.contains(&SortKey::Trace) || keys.is_empty() && only_tracepoints;
    let detail = Detail { callers, cpu: keys.contains(&SortKey::Cpu), trace };
    // The process ends with the report, and frees it faster than one thread could.
    let profile = &*Box::leak(Box::new(one_view::profile(&args.view, &mut session, detail)?));

    args.view.warn_of_unmatched(profile);
    let keep_site = &|site: &Site| passes(&args, &places, site);
    // The full form and the brief one, each made when it is first shown.
    let (profiles, stacks, reports): ([OnceCell<_>; 2], [OnceCell<_>; 2], [OnceCell<_>; 2]) =
        Default::default();
    let form = |is_brief: bool| {
        let (at, shape) = (usize::from(is_brief), Shape { is_brief, ..args.view.shape() });
        let shaped = || match shape.is_plain() {
            true => profile,
            false => profiles[at].get_or_init(|| shape.apply(profile)),
        };
        let stacks = stacks[at].get_or_init(|| Stacks::new(shaped(), graph.key));
        let (args, fixed_keys) = (&args, fixed_keys.clone());
        reports[at].get_or_init(|| Report {
            args,
            stacks,
            keep_site,
            fixed_keys,
            only_tracepoints,
            is_brief,
        })
    };
    let report = form(args.view.brief);
    views.retain(|view| has_samples(profile, view));
    let is_narrowed = session.options().filter.times != Times::All;
    if views.is_empty() && !is_path && (is_narrowed || session.summary().sample_count() > 0) {
        crate::notice("no samples match --event, --cpu and --time; --stats counts each event's");
    }
    let outcome = if browses && !views.is_empty() {
        browse(report, Aids::new(&session, profile, &form), views, &session, &header)
    } else {
        print(|out| {
            out.write_all(printed_header.as_bytes())?;
            text::write(report, &views, session.summary().lost(), out)
        })
    };
    reading::finish(&session);
    outcome
}

fn wants_browser(args: &Args) -> anyhow::Result<bool> {
    anyhow::ensure!(
        !args.tui || browser::is_available(),
        "--tui needs a terminal, with TERM set; --stdio prints text"
    );
    let asks_for_text = args.stdio || args.header || args.field_separator.is_some();
    Ok(args.tui || !asks_for_text && browser::is_available())
}

/// Opens on the first of `chosen`. Tab reaches the other events, unless `--event` left them out.
fn browse<'a>(
    report: &'a Report<'a>,
    aids: Aids<'a>,
    chosen: Vec<View>,
    session: &Session,
    header: &str,
) -> anyhow::Result<ExitCode> {
    if chosen[0].is_path {
        return browser::run(report, chosen, 0, &session.warnings(), header, aids);
    }
    let events: Vec<EventKind> =
        session.header().events.shown().iter().map(EventKind::from).collect();
    let views = |wall| choose_views(&events, &report.args.view.events, wall).map(|it| it.views);
    let has_waits = events.iter().any(|event| event.time == Some(TimeKind::Blocked));
    let wall = views(true).ok().filter(|_| has_waits || report.args.view.wall);
    let mut views = [views(false)?, wall.unwrap_or_default()].concat();
    views.retain(|view| has_samples(report.profile(), view));
    let first = views.iter().position(|view| *view == chosen[0]).unwrap_or(0);
    let mut warnings = session.warnings();
    if let Some(wall) = views.iter().find(|view| view.is_wall) {
        let rows = report.profile().rows.iter().filter(|row| wall.events.contains(&row.event));
        let note = starvation(report.profile(), rows);
        warnings.extend(note.map(|text| format!("{text}; --sort state shows it")));
    }
    browser::run(report, views, first, &warnings, header, aids)
}

pub(super) fn print(
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, reading::raw_stdout()?);
    write(&mut out).and_then(|()| out.flush()).context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}

fn has_samples(profile: &Profile, view: &View) -> bool {
    view.events.iter().any(|&event| profile.events[event].unfiltered_samples > 0)
}

fn passes(args: &Args, places: &Places, site: &Site) -> bool {
    let is_in_place = match site.inlined {
        Some(inlined) => places.admits_inlined(site.frame, inlined),
        None => places.admits(site.frame),
    };
    is_in_place
        && !(args.hide_unresolved && site.name().is_none())
        && args.symbol_filter.as_ref().is_none_or(|text| site.label().contains(text))
}

fn fixed_keys(filter: &Filter) -> Vec<(SortKey, String)> {
    let lists = [
        (SortKey::Dso, &filter.places.dsos),
        (SortKey::Comm, &filter.comms),
        (SortKey::Symbol, &filter.places.symbols),
    ];
    let single = lists.into_iter().filter(|(_, names)| names.len() == 1);
    single.map(|(key, names)| (key, printable(names[0].as_bytes()).into_owned())).collect()
}

fn warn_of_unrecorded_keys(keys: &[SortKey], events: &[&Event]) {
    for (key, field, what, flag) in [
        (SortKey::Cpu, field::CPU, "CPUs", "--sample-cpu"),
        (SortKey::Cgroup, field::CGROUP, "cgroups", "--all-cgroups"),
    ] {
        let lacking = events.iter().find(|event| !event.attr.samples(field));
        if let Some(event) = lacking.filter(|_| keys.contains(&key)) {
            crate::notice(format_args!("{} has no {what}; record with {flag}", event.name));
        }
    }
}
