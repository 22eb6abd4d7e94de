//! A listing as text: its hottest lines, and then the whole.

use std::io::{self, Write};

use dwell_analysis::annotate::{Content, Cost, Line, Listing};

use super::{Annotator, Args, Columns, SKID};

const MOST_HOT_LINES: usize = 5;

pub fn write(
    args: &Args,
    annotator: &Annotator,
    listing: &Listing,
    out: &mut impl Write,
) -> io::Result<()> {
    let columns = Columns::new(annotator, listing);
    let titles = columns.titles();
    let titles = titles.get(1..).unwrap_or_default();
    if !args.quiet {
        writeln!(out, "# {}", annotator.heading(listing))?;
        if annotator.may_skid(listing) {
            writeln!(out, "# {SKID}")?;
        }
        let mut hottest: Vec<&Line> = listing.hot_lines.iter().collect();
        if hottest.is_empty() {
            hottest.extend(listing.lines.iter().filter(|line| line.cost.heat() > 0));
            hottest.sort_by_key(|line| std::cmp::Reverse(line.cost.heat()));
        }
        writeln!(out, "#\n#{titles}  Hottest")?;
        for line in hottest.into_iter().take(MOST_HOT_LINES) {
            writeln!(out, "#{}", &columns.line(line)[1..])?;
        }
        writeln!(out, "#\n#{titles}  Code")?;
    }
    let shows_source = annotator.style.shows_source || !listing.has_instructions();
    let mut was_kept = true;
    for (line, is_kept) in listing.lines.iter().zip(kept(listing, args.context)) {
        if !is_kept && was_kept {
            writeln!(out, "{:1$}   ...", "", titles.len())?;
        } else if is_kept && (shows_source || line.is_instruction()) {
            writeln!(out, "{}", columns.line(line))?;
        }
        was_kept = is_kept;
    }
    writeln!(out)
}

/// For each line, whether it is an instruction within `context` of one that costs anything, or a
/// source line above such an instruction. Where there are none, source lines take their place.
fn kept(listing: &Listing, context: Option<usize>) -> Vec<bool> {
    let (lines, has_instructions) = (&listing.lines, listing.has_instructions());
    let Some(context) = context else { return vec![true; lines.len()] };
    let counted = lines.iter().filter(|line| line.is_instruction() == has_instructions).enumerate();
    let costly: Vec<usize> =
        counted.filter(|(_, line)| line.cost != Cost::default()).map(|it| it.0).collect();
    let (mut kept, mut above, mut number) = (vec![false; lines.len()], Vec::new(), 0usize);
    for (at, line) in lines.iter().enumerate() {
        if let (Content::Source { depth, .. }, true) = (&line.content, has_instructions) {
            above.truncate(*depth);
            above.push(at);
            continue;
        }
        let nearest = costly.get(costly.partition_point(|&it| it < number.saturating_sub(context)));
        if nearest.is_some_and(|&nearest| nearest <= number.saturating_add(context)) {
            above.iter().chain([&at]).for_each(|&line| kept[line] = true);
        }
        number += 1;
    }
    kept
}
