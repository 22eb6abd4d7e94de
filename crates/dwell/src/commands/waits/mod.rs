//! `dwell waits`.

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use anyhow::Context;
use dwell_analysis::causes::waits::Place;
use dwell_analysis::causes::{Manner, Timeline, Wait};
use serde_json::json;

use super::wording::{self, WIDTH, labelled, time};
use crate::reading::{self, ReadArgs};

/// How much of a place's cause is shown beside it.
const CAUSE_WIDTH: usize = 50;

#[derive(clap::Args)]
#[command(
    after_help = "Here --symbols and --dsos keep the waits that have one of them anywhere on the stack.

Examples:
  dwell waits                                  # each place where threads wait, and for how long
  dwell waits --longest 5                      # the five longest waits, each with its cause
  dwell waits --longest 5 -S handle_request    # the same, under one function
  dwell waits --longest 1000 --json            # an object a line"
)]
#[command(mut_arg("input", crate::reading::several_inputs))]
pub struct Args {
    /// List this many waits one by one, the longest first
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    longest: Option<u32>,
    /// Print a JSON object for each wait or place, one a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut session = args.read.open()?;
    let (timeline, selection) = (session.timeline()?, session.selection());
    let mut out = BufWriter::new(reading::raw_stdout()?);
    let mut print = |lines: Vec<String>| {
        lines.iter().try_for_each(|line| writeln!(out, "{line}")).context("cannot write the waits")
    };
    let listed = if let Some(count) = args.longest {
        let waits = timeline.longest_waits(&selection, count as usize)?;
        for wait in &waits {
            print(if args.json {
                wait_line(&timeline, wait)?
            } else {
                describe(&timeline, wait)?
            })?;
        }
        waits.len()
    } else {
        let places = timeline.places(&selection)?;
        if !args.json && !places.is_empty() {
            print(vec![row(
                ["Total", "Count", "Median", "99%", "Longest"].map(String::from),
                "Place",
            )])?;
        }
        for place in &places {
            print(if args.json {
                place_line(&timeline, place)?
            } else {
                place_rows(&timeline, place)?
            })?;
        }
        places.len()
    };
    out.flush().context("cannot write the waits")?;
    session.warnings().iter().for_each(crate::notice);
    if !timeline.has_wakers {
        crate::notice(
            "this recording keeps only long waits one by one, and adds the others up; \
             `dwell record --wakers` keeps every wait, with its object and its cause",
        );
    }
    if listed == 0 {
        crate::notice("no wait passes the filters");
    }
    Ok(ExitCode::SUCCESS)
}

/// One wait with its cause, and an empty line.
pub fn describe(timeline: &Timeline, wait: &Wait) -> anyhow::Result<Vec<String>> {
    let (thread, length) = (wording::thread(timeline, wait.thread), time(wait.duration()));
    let at_least = if wait.marks.is_found || wait.marks.is_cut { "at least " } else { "" };
    let times = format!("{},{}", wording::seconds(wait.begin), wording::seconds(wait.end));
    let mut lines = vec![format!("{thread} waited {at_least}{length}, at {times}")];
    lines.extend(wording::place(&timeline.functions(wait.stack)));
    lines.extend(labelled("for", wording::object(timeline, wait)));
    if let Some(blame) = timeline.blame(&[*wait])? {
        lines.extend(wording::cause_lines(timeline, &blame));
    }
    if let Some(waker) = wait.waker {
        let mut text = wording::thread(timeline, waker);
        let functions = timeline.functions(wait.waker_stack);
        if !functions.is_empty() {
            text += &format!(" in {}", wording::short_chain(&functions, WIDTH / 2));
        }
        lines.extend(labelled("waker", [text]));
    }
    lines.push(String::new());
    Ok(lines)
}

fn wait_line(timeline: &Timeline, wait: &Wait) -> anyhow::Result<Vec<String>> {
    let cause = wording::cause_json(timeline, timeline.blame(&[*wait])?.as_ref());
    Ok(vec![wording::joined(wording::wait_json(timeline, wait), cause).to_string()])
}

fn row(figures: [String; 5], text: &str) -> String {
    figures.iter().map(|figure| format!("{figure:>8} ")).collect::<String>() + " " + text
}

fn longest(place: &Place) -> Option<u64> {
    (place.durations.count > 0).then_some(place.durations.longest)
}

fn place_rows(timeline: &Timeline, place: &Place) -> anyhow::Result<Vec<String>> {
    let known = |figure: Option<String>| figure.unwrap_or_else(|| "-".to_owned());
    let figures = [
        Some(time(place.total())),
        place.count().map(|count| count.to_string()),
        place.percentile(50).map(time),
        place.percentile(99).map(time),
        longest(place).map(time),
    ];
    let mut lines = match (place.manner, &timeline.functions(place.stack)[..]) {
        (Manner::Cpu, _) => vec!["[preempted, or not yet started]".to_owned()],
        (_, []) => vec!["[no stack]".to_owned()],
        (_, functions) => wording::chain(functions, WIDTH - CAUSE_WIDTH / 2, 2),
    };
    let threads = wording::threads(timeline, place.threads[0], place.threads.len() - 1);
    lines.push(format!("  thread: {threads}"));
    if let Some(blame) = timeline.blame(&place.longest())?.filter(|_| place.manner != Manner::Cpu) {
        lines.push(format!("  cause: {}", wording::cause_text(timeline, &blame, CAUSE_WIDTH)));
    }
    let mut figures = Some(figures.map(known));
    Ok(lines.iter().map(|line| row(figures.take().unwrap_or_default(), line)).collect())
}

fn place_line(timeline: &Timeline, place: &Place) -> anyhow::Result<Vec<String>> {
    let tids: Vec<_> = place.threads.iter().map(|&id| timeline.thread(id).tid).collect();
    let object = json!({
        "tids": tids,
        "stack": timeline.all_functions(place.stack),
        "functions": timeline.functions(place.stack),
        "total_ns": place.total(),
        "count": place.count(),
        "median_ns": place.percentile(50),
        "p99_ns": place.percentile(99),
        "max_ns": longest(place),
    });
    let cause = wording::cause_json(timeline, timeline.blame(&place.longest())?.as_ref());
    Ok(vec![wording::joined(object, cause).to_string()])
}
