//! Tables as text, laid out as perf's.

use std::io::{self, Write};

use dwell_analysis::brief::is_idle_name;
use dwell_analysis::report::{Entry, Nanoseconds, SortKey, Table, Thread, View};
use dwell_format::offcpu::TimeKind;
use dwell_format::text::without_formula;
use rayon::prelude::*;

use super::call_graph::Style;
use super::column::{Column, Grid, Scale, TIME_COLUMNS, shorten, without_formulas};
use super::plan::{Report, share};
use super::trees::Trees;

/// A name is cut to this many characters, unless `--full-names` or a separator is given.
const LONGEST_NAME: usize = 160;

/// In place of the ids of several threads.
const POOLED: i32 = i32::MIN;

/// Entries whose text is made side by side and held in memory at once.
const TREES_AT_ONCE: usize = 64;
const ROWS_AT_ONCE: usize = 8192;

pub fn write(report: &Report, views: &[View], lost: u64, out: &mut impl Write) -> io::Result<()> {
    if !report.args.quiet {
        for (key, value) in &report.fixed_keys {
            let name = match key {
                SortKey::Comm => "comm",
                SortKey::Dso => "dso",
                _ => "symbol",
            };
            writeln!(out, "# {name}: {value}")?;
        }
        writeln!(out, "#\n# Total Lost Samples: {lost}\n#")?;
    }
    for view in views {
        write_view(report, view, out)?;
        out.write_all(b"\n\n")?;
    }
    Ok(())
}

fn write_view(report: &Report, view: &View, out: &mut impl Write) -> io::Result<()> {
    let args = report.args;
    let plan = report.plan(view, SortKey::Comm);
    let table = plan.table(report.stacks, &|_| true, report.keep_site);
    let scale = report.scale(view, &table);
    let base = report.threshold_base(view, scale);
    let least = share(base, args.percent_limit.unwrap_or(0.0));
    let layout = Layout { separator: args.field_separator.as_deref(), quiet: args.quiet };

    let starvation = view.is_wall.then(|| table.starvation()).flatten();
    let starvation = starvation.map(|text| format!("{text}; --sort state shows it"));
    if args.quiet {
        starvation.iter().for_each(crate::notice);
    } else {
        let heading = heading(report, view, &table, starvation);
        out.write_all(without_formulas(&heading, layout.separator).as_bytes())?;
    }
    if view.is_wall {
        let threads = if report.is_brief { pools(table.threads()) } else { table.threads() };
        write_threads(threads, scale, least, layout, out)?;
    }

    let entries: Vec<&Entry> =
        table.entries().iter().filter(|entry| entry.total.period >= least).collect();
    let grid = Grid::new(&plan.columns, &table, &entries);
    let least = share(base, plan.threshold);
    if view.is_wall && !args.quiet && plan.graph.style != Style::None && least > 0 {
        writeln!(out, "# Branches under {} are left out; -g 0 shows all.\n#", Nanoseconds(least))?;
    }
    out.write_all(layout.titles(&grid).as_bytes())?;

    let is_full = args.full_names || layout.separator.is_some();
    let name_width = if is_full { usize::MAX } else { LONGEST_NAME };
    let trees = Trees {
        table: &table,
        plan: &plan,
        grid: &grid,
        scale,
        least,
        name_width,
        separator: layout.separator,
    };
    let text_of = |entry: &&Entry| {
        let cell = |column: &Column| {
            shorten(&column.of_entry(&table, entry, scale), name_width).into_owned()
        };
        let mut text = layout.row(&grid, grid.columns.iter().map(cell));
        let is_idle = plan.keys == [SortKey::Comm]
            && is_idle_name(&table.cell(entry, SortKey::Comm).to_string());
        if plan.graph.style != Style::None && !is_idle {
            trees.write(entry, &mut text);
        }
        text
    };
    let has_trees = plan.graph.style != Style::None;
    if has_trees {
        table.prepare_trees(plan.order);
    }
    for batch in entries.chunks(if has_trees { TREES_AT_ONCE } else { ROWS_AT_ONCE }) {
        for text in batch.par_iter().map(text_of).collect::<Vec<_>>() {
            out.write_all(text.as_bytes())?;
        }
    }
    Ok(())
}

fn heading(report: &Report, view: &View, table: &Table, starvation: Option<String>) -> String {
    let (samples, period) = report.unfiltered(view);
    let shown = table.total();
    let mut lines = Vec::new();
    if view.is_path {
        lines.push(format!(
            "Critical path: {}, with each wait followed to its cause",
            Nanoseconds(period)
        ));
    } else if view.is_wall {
        let names = view.events.iter().map(|&event| report.profile().events[event].name.as_str());
        let names = names.collect::<Vec<_>>().join(", ");
        lines.push(format!("Wall-clock time of all threads: {} ({names})", Nanoseconds(period)));
    } else {
        lines.push(format!("Samples: {} of event '{}'", abbreviated(samples), view.name));
        lines.push(format!("Event count (approx.): {period}"));
    }
    if shown.samples != samples && view.is_wall {
        lines.push(format!("Passed the filters: {}", Nanoseconds(shown.period)));
    } else if shown.samples != samples {
        lines
            .push(format!("Passed the filters: {} samples, count {}", shown.samples, shown.period));
    }
    lines.extend(starvation);
    lines.iter().map(|line| format!("# {line}\n")).collect::<String>() + "#\n"
}

/// One thread for all of a name, with [`POOLED`] for an id where theirs differ.
fn pools(threads: Vec<Thread<'_>>) -> Vec<Thread<'_>> {
    let (mut pools, mut places) = (Vec::<Thread>::new(), hashbrown::HashMap::new());
    for thread in threads {
        let place = *places.entry(thread.name).or_insert(pools.len());
        let Some(pool) = pools.get_mut(place) else {
            pools.push(thread);
            continue;
        };
        pool.weight += &thread.weight;
        (pool.pid, pool.tid) = (if pool.pid == thread.pid { pool.pid } else { POOLED }, POOLED);
    }
    pools.sort_by_key(|pool| std::cmp::Reverse(pool.weight.time(TimeKind::Running)));
    pools
}

fn write_threads(
    threads: Vec<Thread<'_>>,
    scale: Scale,
    least: u64,
    layout: Layout,
    out: &mut impl Write,
) -> io::Result<()> {
    let ids = [Column::Samples, Column::Samples, Column::Key(SortKey::Comm)];
    let grid = Grid {
        columns: TIME_COLUMNS.into_iter().chain(ids).collect(),
        titles: vec!["Total", "Running", "Blocked", "Preempted", "Pid", "Tid", "Thread"],
        widths: vec![10, 10, 10, 10, 7, 7, 15],
    };
    let id = |id: i32| if id == POOLED { "*".to_owned() } else { id.to_string() };
    out.write_all(layout.titles(&grid).as_bytes())?;
    for thread in threads {
        if thread.weight.period >= least {
            let times =
                TIME_COLUMNS.iter().filter_map(|time| time.of_weight(&thread.weight, scale));
            let ids = [id(thread.pid), id(thread.tid), thread.name.to_owned()];
            out.write_all(layout.row(&grid, times.chain(ids)).as_bytes())?;
        }
    }
    writeln!(out)
}

#[derive(Clone, Copy)]
struct Layout<'a> {
    separator: Option<&'a str>,
    quiet: bool,
}

impl Layout<'_> {
    fn titles(self, grid: &Grid) -> String {
        if self.quiet {
            return String::new();
        }
        if let Some(separator) = self.separator {
            let titles: Vec<&str> = grid.titles.iter().map(|title| title.trim_start()).collect();
            return format!("# {}\n", titles.join(separator));
        }
        let rule = grid.line(grid.widths.iter().map(|&width| ".".repeat(width)));
        format!("# {}\n# {}\n#\n", grid.line(&grid.titles).trim_end(), rule.trim_end())
    }

    fn row(self, grid: &Grid, cells: impl Iterator<Item = String>) -> String {
        let Some(separator) = self.separator else {
            return format!("  {}\n", grid.line(cells).trim_end());
        };
        let field = |(cell, column): (String, &Column)| {
            let name = match column.key() {
                None => return cell.replace(separator, "."),
                Some(SortKey::Thread | SortKey::Process) => cell.trim_start(),
                Some(_) => &cell,
            };
            without_formula(&name.replace(separator, ".")).into_owned()
        };
        cells.zip(&grid.columns).map(field).collect::<Vec<_>>().join(separator) + "\n"
    }
}

/// A count as perf's heading gives it: `646 `, `12K`, `1M`.
fn abbreviated(mut count: u64) -> String {
    let mut unit = ' ';
    for larger in ['K', 'M', 'G'] {
        if count > 1000 {
            (count, unit) = (count / 1000, larger);
        }
    }
    format!("{count}{unit}")
}
