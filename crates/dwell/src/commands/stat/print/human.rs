//! The table for people, laid out as perf's is.

use std::time::Duration;

use dwell_kernel::target::Tasks;
use unicode_width::UnicodeWidthStr;

use super::super::Args;
use super::super::metrics::Metric;
use super::super::plan::Plan;
use super::super::repeat::{Row, Runs, Value};
use super::{Sheet, Span, seconds, text};

const EVENT_WIDTH: usize = 32;
const INTERVALS_UNDER_A_HEADING: usize = 25;

#[derive(Default)]
pub struct Human {
    pub(super) title: String,
    pub(super) groups_digits: bool,
    pub(super) shows_each_run: bool,
    pub(super) intervals_printed: usize,
}

impl Human {
    pub fn new(args: &Args, plan: &Plan) -> Self {
        Self {
            title: title(args, plan),
            groups_digits: args.output.big_num || (!args.output.no_big_num && !in_c_locale()),
            shows_each_run: args.output.table,
            intervals_printed: 0,
        }
    }

    pub(super) fn render(&mut self, sheet: &Sheet, runs: &Runs, notes: &str) -> String {
        let widths = Widths::of(sheet);
        let rows: String = sheet.rows.iter().map(|row| self.row(sheet, row, &widths)).collect();
        if let Span::Interval(_) = sheet.span {
            let is_due = self.intervals_printed.is_multiple_of(INTERVALS_UNDER_A_HEADING);
            self.intervals_printed += 1;
            let heading = format!(
                "#{:>15} {}{:>18} {} events\n",
                "time",
                " ".repeat(sheet.rows.first().map_or(0, |row| widths.label(sheet, row).width())),
                "counts",
                pad("unit", widths.unit),
            );
            return format!("{notes}{}{rows}", if is_due { &heading } else { "" });
        }
        let count =
            if sheet.has_spread { format!(" ({} runs)", runs.len()) } else { String::new() };
        let paragraphs = [
            format!(" Performance counter stats for {}{count}:\n", self.title),
            rows,
            if self.shows_each_run { each_run(runs) } else { String::new() },
            times(runs, sheet.has_spread),
            notes.to_owned(),
        ];
        let paragraphs = paragraphs.iter().filter(|paragraph| !paragraph.is_empty());
        paragraphs.map(|paragraph| format!("\n{paragraph}")).collect::<String>() + "\n"
    }

    fn row(&self, sheet: &Sheet, row: &Row, widths: &Widths) -> String {
        let mut line = match sheet.span {
            Span::Interval(end) => format!("{:>16} ", seconds(end)),
            _ => String::new(),
        };
        line += &widths.label(sheet, row);
        let value = sheet.value(row, None);
        let value = if self.groups_digits { in_thousands(&value) } else { value };
        let (unit, event) = (pad(&sheet.unit(row), widths.unit), sheet.event(row));
        line += &format!("{value:>18} {unit} {} ", pad(&event, widths.event));
        if let Some(cgroup) = sheet.cgroup(row) {
            line += &pad(&cgroup, widths.cgroup + 1);
        }
        if let Some(id) = sheet.unlabelled_program(row) {
            line += &format!("{} ", sheet.program(id));
        }
        let indent = line.width();
        let per_run = sheet.metrics.per_run(row);
        // A cost per run says more than a rate does, but leaves room for a ratio.
        let adds_something = |metric: &Metric| per_run.is_none() || !metric.unit.ends_with("/sec");
        let standard = sheet.metrics.standard(row).filter(adds_something);
        let mut metrics = per_run.into_iter().chain(standard);
        line += &pad(&metrics.next().map(describe).unwrap_or_default(), 38);
        let is_counted = matches!(row.value, Value::Counted(_));
        if sheet.has_spread && is_counted {
            line += &format!("  ( +- {:5.2}% )", row.error_percent);
        }
        if row.percent_running < 100.0 {
            // Rounding down keeps a share that is short of the whole from reading as 100%.
            line += &format!("  ({:.2}%)", (row.percent_running * 100.0).floor() / 100.0);
        }
        let further = metrics.map(|metric| format!("{:indent$}{}\n", "", describe(metric)));
        format!("{}\n{}", line.trim_end(), further.collect::<String>())
    }
}

struct Widths {
    label: usize,
    unit: usize,
    event: usize,
    cgroup: usize,
}

impl Widths {
    fn of(sheet: &Sheet) -> Self {
        let widest = |field: &dyn Fn(&Row) -> Option<String>| {
            sheet.rows.iter().filter_map(field).map(|text| text.width()).max().unwrap_or(0)
        };
        Self {
            label: widest(&|row| sheet.label(row)),
            unit: widest(&|row| Some(sheet.unit(row))).max("unit".len()),
            event: widest(&|row| Some(sheet.event(row))).max(EVENT_WIDTH),
            cgroup: widest(&|row| sheet.cgroup(row)),
        }
    }

    fn label(&self, sheet: &Sheet, row: &Row) -> String {
        let label = sheet.label(row).map(|label| pad(&label, self.label + 1));
        let cpus = sheet.cpu_count(row).map(|count| format!("{count:>4} "));
        label.into_iter().chain(cpus).collect()
    }
}

fn describe(Metric { value, decimals, is_percent, unit }: Metric) -> String {
    let sign = if is_percent { '%' } else { ' ' };
    if decimals == 2 {
        format!("# {value:7.2}{sign} {unit}")
    } else {
        format!("# {value:8.decimals$} {unit}")
    }
}

fn times(runs: &Runs, has_spread: bool) -> String {
    let elapsed = &runs.elapsed;
    if has_spread {
        // Three digits of the error, and as many places for the mean.
        let error = elapsed.error();
        let decimals = (2.0 - error.log10().floor()).clamp(3.0, 9.0) as usize;
        return format!(
            "{:>18.decimals$} +- {error:.decimals$} seconds time elapsed  ( +- {:5.2}% )\n",
            elapsed.mean,
            elapsed.error_percent()
        );
    }
    let line = |time: Duration, what| format!("{:>18} seconds {what}\n", seconds(time));
    let mut text = line(runs.durations[0], "time elapsed");
    if let Some(time) = runs.cpu_time {
        text += &format!("\n{}{}", line(time.user, "user"), line(time.system, "sys"));
    }
    text
}

fn each_run(runs: &Runs) -> String {
    let line = |time: &Duration| {
        format!("{:>18} ({:+.9})\n", seconds(*time), time.as_secs_f64() - runs.elapsed.mean)
    };
    let lines: String = runs.durations.iter().map(line).collect();
    format!("{:7}# Seconds of each run, and its difference from the mean:\n{lines}", "")
}

fn title(args: &Args, plan: &Plan) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    if !plan.programs.is_empty() {
        let names: Vec<_> = plan.programs.iter().map(|program| text(&program.name)).collect();
        let ids: Vec<_> = plan.programs.iter().map(|program| program.id).collect();
        return format!("'BPF program(s) {}' ({})", list(&ids), names.join(", "));
    }
    match (&plan.target.tasks, &args.target.cpu) {
        (Tasks::Command, _) => {
            let words: Vec<_> = args.command.iter().map(|word| word.to_string_lossy()).collect();
            format!("'{}'", text(&words.join(" ")))
        }
        (Tasks::Processes(pids), _) => format!("process id '{}'", list(pids)),
        (Tasks::Threads(tids), _) => format!("thread id '{}'", list(tids)),
        (Tasks::User(uid), _) => format!("user id '{uid}'"),
        (_, Some(cpus)) => format!("'CPU(s) {}'", text(cpus)),
        (_, None) => "'system wide'".to_owned(),
    }
}

/// Scripts that read this table ask for plain numbers with `LC_ALL=C`.
fn in_c_locale() -> bool {
    let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_NUMERIC", "LANG"].into_iter().find_map(setting);
    locale.is_none_or(|locale| locale == "C" || locale == "POSIX" || locale.starts_with("C."))
}

fn in_thousands(number: &str) -> String {
    let whole = number.find(|c: char| !c.is_ascii_digit()).unwrap_or(number.len());
    let mut grouped = number.to_owned();
    for position in (1..whole).rev().filter(|position| (whole - position).is_multiple_of(3)) {
        grouped.insert(position, ',');
    }
    grouped
}

fn pad(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}
