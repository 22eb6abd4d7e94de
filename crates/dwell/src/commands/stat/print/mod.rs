//! Turning rows into text, for people or for programs.

mod human;
mod machine;
mod notes;
mod sink;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::time::Duration;

use dwell_format::text::printable;

use super::Args;
use super::metrics::Metrics;
use super::plan::{Breakdown, Plan};
use super::repeat::{Row, Runs, Value};
use super::tally::{Label, Table};
use human::Human;
use notes::Notes;
use sink::Sink;

pub struct Printer {
    format: Format,
    sink: Sink,
    notes: Notes,
    has_intervals: bool,
    has_spread: bool,
}

enum Format {
    Human(Human),
    Csv { separator: String },
    Json,
}

/// Which span of time a table covers.
#[derive(Clone, Copy)]
enum Span {
    Whole,
    /// The interval that ends this long after the start.
    Interval(Duration),
    /// The whole, after intervals.
    Summary,
}

/// One table, with all that a format needs to print it.
struct Sheet<'a> {
    plan: &'a Plan,
    rows: &'a [Row],
    metrics: Metrics<'a>,
    span: Span,
    has_spread: bool,
}

impl Printer {
    pub fn new(args: &Args, plan: &Plan) -> anyhow::Result<Self> {
        let has_intervals = args.timing.interval_print.is_some();
        let format = match &args.output.field_separator {
            Some(separator) => Format::Csv { separator: separator.replace("\\t", "\t") },
            None if args.output.json_output => Format::Json,
            None => Format::Human(Human::new(args, plan)),
        };
        let is_live = has_intervals || args.timing.repeat == Some(0);
        let mut sink = match args.output.log_fd.filter(|&fd| fd != 0 && fd != 2) {
            Some(fd) => Sink::inherit(fd, args.output.append)?,
            None => Sink::open(args.output.output.as_deref(), args.output.append, is_live)?,
        };
        if sink.is_file() && matches!(format, Format::Human(_)) {
            let now = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
            sink.write(&format!("# started on {}\n\n", now.strftime("%a %b %e %H:%M:%S %Y")))?;
        }
        let has_spread = args.timing.repeat.is_some_and(|repeat| repeat > 1);
        Ok(Self { format, sink, notes: Notes::default(), has_intervals, has_spread })
    }

    /// Something that helps to read the counts. It never intrudes on CSV or JSON.
    pub fn note(&mut self, text: String) {
        self.notes.add(text);
    }

    pub fn note_disabled(&mut self) {
        self.notes.was_disabled = true;
        self.note(
            "the counts cover only the spans that --control enabled; the times cover all".into(),
        );
    }

    /// Something that the user must hear in any format.
    pub fn warn(&mut self, text: String) {
        if matches!(self.format, Format::Human(_)) {
            self.notes.add(text);
        } else if self.notes.mark_said(&text) {
            crate::notice(text);
        }
    }

    pub fn interval(
        &mut self,
        plan: &Plan,
        table: Table,
        end: Duration,
        length: Duration,
    ) -> anyhow::Result<()> {
        self.print(plan, &Runs::of_interval(table, length), Span::Interval(end))
    }

    pub fn total(&mut self, plan: &Plan, runs: &Runs) -> anyhow::Result<()> {
        self.print(plan, runs, if self.has_intervals { Span::Summary } else { Span::Whole })
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        let text = self.take_notes("# ");
        self.sink.write(&text)?;
        self.sink.finish()
    }

    fn print(&mut self, plan: &Plan, runs: &Runs, span: Span) -> anyhow::Result<()> {
        let rows = arrange(plan, runs.rows());
        let metrics = Metrics::new(plan, &rows, runs.elapsed.mean);
        let sheet = Sheet { plan, rows: &rows, metrics, span, has_spread: self.has_spread };
        self.notes.explain(plan, &rows);
        let notes = self.take_notes(if let Span::Interval(_) = span { "# " } else { " " });
        let text = match &mut self.format {
            Format::Human(human) => human.render(&sheet, runs, &notes),
            Format::Csv { separator } => machine::csv(&sheet, separator),
            Format::Json => machine::json(&sheet),
        };
        self.sink.write(&text)
    }

    /// The new notes as lines of human output. Beside CSV or JSON they go to standard error,
    /// unless that is where the data goes.
    fn take_notes(&mut self, prefix: &str) -> String {
        let notes = self.notes.take();
        if let Format::Human(_) = self.format {
            return notes.iter().map(|note| format!("{prefix}{}\n", text(note))).collect();
        }
        if !self.sink.is_stderr() {
            notes.into_iter().for_each(crate::notice);
        }
        String::new()
    }
}

/// Puts the rows in perf's order.
fn arrange(plan: &Plan, mut rows: Vec<Row>) -> Vec<Row> {
    let count = |row: &Row| if let Value::Counted(count) = row.value { count } else { -1.0 };
    match plan.breakdown {
        Breakdown::None | Breakdown::Cpu => {}
        Breakdown::Thread => {
            rows.sort_by(|a, b| match a.key.request.cmp(&b.key.request) {
                Ordering::Equal => count(b).total_cmp(&count(a)),
                order => order,
            });
            // Most of a machine's threads do nothing. Each event keeps at least its first row.
            if plan.target.is_system_wide() {
                rows.dedup_by(|row, kept| row.key.request == kept.key.request && count(row) <= 0.0);
            }
        }
        _ => rows.sort_by(|a, b| a.key.label.cmp(&b.key.label)),
    }
    rows
}

impl Sheet<'_> {
    /// The count in its unit, with `decimals` places, or what stands in for it.
    fn value(&self, row: &Row, decimals: Option<usize>) -> String {
        let scale = self.plan.requests[row.key.request].spec.scale;
        let decimals = decimals.unwrap_or(if scale.fract() == 0.0 { 0 } else { 2 });
        match row.value {
            Value::Counted(count) => format!("{:.decimals$}", count * scale),
            Value::Idle | Value::Starved => "<not counted>".to_owned(),
            Value::Unsupported(_) => "<not supported>".to_owned(),
        }
    }

    fn event(&self, row: &Row) -> String {
        text(&self.plan.requests[row.key.request].spec.name)
    }

    fn unit(&self, row: &Row) -> String {
        text(&self.plan.requests[row.key.request].spec.unit)
    }

    fn cgroup(&self, row: &Row) -> Option<String> {
        let index = self.plan.requests[row.key.request].cgroup?;
        Some(text(&self.plan.cgroups()[index].name))
    }

    /// `None` without a breakdown.
    fn label(&self, row: &Row) -> Option<String> {
        Some(match (&row.key.label, self.plan.breakdown) {
            (_, Breakdown::None) => return None,
            (Label::Whole, _) => "all".to_owned(),
            (Label::Cpu(cpu), _) => format!("CPU{cpu}"),
            (Label::Thread { tid, comm }, _) => format!("{comm}-{tid}"),
            (Label::Program(id), _) => self.program(*id),
            (Label::Place { socket, .. }, Breakdown::Socket) => format!("S{socket}"),
            (Label::Place { socket, die, .. }, Breakdown::Die) => format!("S{socket}-D{die}"),
            (Label::Place { socket, die, core }, _) => format!("S{socket}-D{die}-C{core}"),
        })
    }

    /// How many CPUs a core, die or socket adds up.
    fn cpu_count(&self, row: &Row) -> Option<usize> {
        let is_place =
            matches!(self.plan.breakdown, Breakdown::Core | Breakdown::Die | Breakdown::Socket);
        is_place.then_some(row.cpu_count)
    }

    fn program(&self, id: u32) -> String {
        let program = self.plan.programs.iter().find(|program| program.id == id);
        format!("{}-{id}", text(program.map_or("", |program| &program.name)))
    }

    /// The program of a row of runs or run time, where nothing else tells them apart.
    fn unlabelled_program(&self, row: &Row) -> Option<u32> {
        let is_unclear = self.plan.programs.len() > 1 && self.plan.breakdown != Breakdown::Program;
        row.key.program.filter(|_| is_unclear)
    }
}

fn text(name: &str) -> String {
    printable(name.as_bytes()).into_owned()
}

fn seconds(time: Duration) -> String {
    format!("{}.{:09}", time.as_secs(), time.subsec_nanos())
}
