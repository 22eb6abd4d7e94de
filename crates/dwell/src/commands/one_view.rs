//! The choice of one view, for outputs that have room for a single weight.

use dwell_analysis::report::{EventKind, View, join_kinds_of_core};
use dwell_analysis::{Detail, Profile, Session};
use dwell_format::attr::software;
use dwell_format::offcpu::TimeKind;

use crate::view_args::ViewArgs;

pub const WHOLE_STACKS: Detail = Detail { callers: true, cpu: false, trace: false };

/// The views that the flags choose, known before the samples are read. Never empty.
pub fn chosen_views(args: &ViewArgs, session: &Session) -> anyhow::Result<Vec<View>> {
    let events = session.header().events.shown();
    let kinds =
        events.iter().map(|event| EventKind { name: &event.name, time: TimeKind::of(event) });
    let mut views = args.views(kinds)?;
    // perf adds a dummy event to carry records other than samples.
    let is_real =
        |view: &View| view.is_path || !events[view.events[0]].attr.is_software(software::DUMMY);
    if views.iter().any(is_real) {
        views.retain(is_real);
    }
    anyhow::ensure!(!views.is_empty(), "{} has no events", session.path().display());
    Ok(views)
}

/// Like [`chosen_views`], but a recording with waits gives the wall view unless events are named,
/// and the kinds of core of a hybrid CPU are joined.
pub fn candidates(args: &ViewArgs, session: &Session) -> anyhow::Result<Vec<View>> {
    let mut events = session.header().events.iter();
    let has_waits = events.any(|event| TimeKind::of(event) == Some(TimeKind::Blocked));
    let wall = args.wall || has_waits && args.events.is_empty();
    let views = chosen_views(&ViewArgs { wall, ..args.clone() }, session)?;
    if args.critical_path {
        return Ok(views);
    }
    Ok(join_kinds_of_core(views, &session.header().events))
}

/// The critical path if the flags ask for it, or else the samples added up.
pub fn profile(args: &ViewArgs, session: &mut Session, detail: Detail) -> anyhow::Result<Profile> {
    if !args.critical_path {
        return Ok(session.profile(detail)?);
    }
    let profile = session.critical_path()?;
    if profile.rows.is_empty() {
        crate::notice(
            "no time of the thread passes the filters; `dwell waits` lists threads and times",
        );
    }
    Ok(profile)
}

/// Adds the samples up, and takes the first of the [`candidates`] that has any.
pub fn read(args: &ViewArgs, session: &mut Session) -> anyhow::Result<(Profile, View)> {
    let mut views = candidates(args, session)?;
    let profile = args.shaped(profile(args, session, WHOLE_STACKS)?);
    let (view, has_samples) = first_with_samples(&mut views, &profile);
    if !view.is_path {
        say_what_is_shown(args, session, &view, has_samples);
    }
    Ok((profile, view))
}

/// Takes the first view that has samples, or else the first, and says which it was.
pub fn first_with_samples(views: &mut Vec<View>, profile: &Profile) -> (View, bool) {
    let has_samples = |view: &View| view.events.iter().any(|&e| profile.events[e].samples > 0);
    let first = views.iter().position(has_samples);
    (views.swap_remove(first.unwrap_or(0)), first.is_some())
}

/// After a pass: names the events that were left out unasked, and warns of an empty output.
pub fn say_what_is_shown(args: &ViewArgs, session: &Session, view: &View, has_samples: bool) {
    let summary = session.summary();
    let events = session.header().events.iter().zip(&summary.samples).enumerate();
    let others: Vec<&str> = events
        .filter(|(index, (_, samples))| **samples > 0 && !view.events.contains(index))
        .map(|(_, (event, _))| event.name.as_str())
        .collect();
    let was_asked_for = args.wall || args.events == [view.name.as_str()];
    if !others.is_empty() && !was_asked_for {
        let (name, others) = (&view.name, others.join(", "));
        crate::notice(format_args!("this is {name} alone; --event chooses among: {others}"));
    }
    if !has_samples
        && (summary.sample_count() > 0 || session.options().filter.times != Default::default())
    {
        crate::notice(format_args!("no sample of {} passes the filters", view.name));
    }
}
