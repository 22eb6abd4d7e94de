//! The browser's screen: a title, the columns' titles, the lines, and a status line.

use dwell_analysis::report::{Nanoseconds, Order};
use dwell_format::text::{counted, printable};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::widgets::{Block, Borders, Paragraph, Wrap};
use unicode_width::UnicodeWidthChar;

use super::super::call_graph;
use super::super::column::shorten;
use super::live;
use super::outline::{Line, Subject};
use super::state::{Browser, Mode, Sheet, Zoom};
use crate::commands::top;

/// The shares from which perf colours a line.
pub const HOT: f64 = 0.05;
pub const WARM: f64 = 0.005;
/// Room for a thread with its functions and causes, beneath a rule.
const FOOT_ROWS: u16 = 9;

pub fn draw(browser: &mut Browser, warnings: usize, frame: &mut Frame) {
    if let Mode::Code(viewer) = &mut browser.mode {
        return viewer.draw(frame);
    }
    let one = Constraint::Length(1);
    let [title, body, status] =
        Layout::vertical([one, Constraint::Fill(1), one]).areas(frame.area());
    let bar = Style::new().reversed();
    put(frame, title, 0, &title_text(browser), bar);
    put(frame, status, 0, &status_text(browser, warnings, status.width.into()), bar);

    browser.height = usize::from(body.height).saturating_sub(1).max(1);
    if let Mode::Page { text, top } = &browser.mode {
        let text = text.lines().skip(*top).collect::<Vec<_>>().join("\n");
        return frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: false }), body);
    }

    let body = draw_foot(browser, body, frame);
    browser.height = usize::from(body.height).saturating_sub(1).max(1);
    let lowest_top = (browser.cursor + 1).saturating_sub(browser.height);
    browser.top = browser.top.clamp(lowest_top, browser.cursor);
    let Browser { sheet, cursor, top, left, height, live, .. } = &*browser;
    let remarks = if live.is_some_and(|live| !live.is_by_function) { "Mostly in" } else { "" };
    let titles = format!("  {}{remarks}", sheet.grid.line(&sheet.grid.titles));
    put(frame, body, 0, from_column(&titles, *left), Style::new().bold());
    if sheet.outline.lines.is_empty() {
        let text = match live.is_some() && browser.zooms.is_empty() {
            true => "  Nothing ran in this period.",
            false => "  Nothing matches. Esc undoes the latest zoom or search.",
        };
        put(frame, body, 1, text, Style::new());
    }
    let lines = sheet.outline.lines.iter().enumerate().skip(*top).take(*height);
    for (row, (index, line)) in (1..).zip(lines) {
        let thread = live.and_then(|live| live.thread(&sheet.outline, line.subject));
        let style = match thread {
            _ if index == *cursor => bar,
            Some(thread) if thread.hold_up.is_some() => Style::new().fg(Color::Red),
            _ if live.is_some() => Style::new(),
            _ => heat(sheet, line),
        };
        let text = line_text(sheet, line) + &thread.map(top::text::remark).unwrap_or_default();
        put(frame, body, row, from_column(&text, *left), style);
    }
}

/// Gives what is left of `body`.
fn draw_foot(browser: &Browser, body: Rect, frame: &mut Frame) -> Rect {
    let lines = browser.live.map(|live| live::foot(browser, live)).unwrap_or_default();
    let rows = if lines.is_empty() { 0 } else { FOOT_ROWS.min(body.height / 2) };
    let [body, foot] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(rows)]).areas(body);
    let text = Paragraph::new(lines.join("\n")).wrap(Wrap { trim: false });
    frame.render_widget(text.block(Block::new().borders(Borders::TOP)), foot);
    body
}

/// Writes one whole line of `area`, if it has that many.
pub fn put(frame: &mut Frame, area: Rect, row: u16, text: &str, style: Style) {
    if row < area.height {
        let line = Rect { y: area.y + row, height: 1, ..area };
        frame.buffer_mut().set_style(line, style);
        frame.buffer_mut().set_stringn(line.x, line.y, text, line.width.into(), style);
    }
}

pub fn from_column(text: &str, column: usize) -> &str {
    let mut passed = 0;
    text.trim_start_matches(|c: char| {
        let is_left = passed < column;
        passed += c.width().unwrap_or(0);
        is_left
    })
}

fn heat(sheet: &Sheet, line: &Line) -> Style {
    let share = sheet.outline.period(line) as f64 / sheet.scale.whole.max(1) as f64;
    match line.subject {
        Subject::Entry(_) if sheet.plan.view.is_wall => Style::new().bold(),
        Subject::Entry(_) if share >= HOT => Style::new().fg(Color::Red),
        Subject::Entry(_) if share >= WARM => Style::new().fg(Color::Green),
        _ => Style::new(),
    }
}

fn line_text(sheet: &Sheet, line: &Line) -> String {
    let Sheet { outline, grid, scale, plan, .. } = sheet;
    let table = &outline.table;
    let (label, weight) = match &line.subject {
        Subject::Entry(index) => {
            let last = grid.columns.len() - 1;
            let cells = grid.columns.iter().enumerate().map(|(at, column)| {
                let text = column.of_entry(table, &table.entries()[*index], *scale);
                let is_bounded = at < last && column.key().is_some();
                if is_bounded { shorten(&text, grid.widths[at]).into_owned() } else { text }
            });
            return format!("{}{}", line.marker(), grid.line(cells));
        }
        Subject::Branch(id, weight) => (table.stacks().label(*id), Some(weight)),
        Subject::Call(id) => (table.stacks().label(*id), None),
        Subject::Rest(count, weight) => (format!("[{count} smaller]").into(), Some(weight)),
    };
    let marker = line.marker();
    let indent = "  ".repeat(line.depth - 1);
    if plan.view.is_wall {
        return format!("  {}{indent}{marker}{label}", grid.branch_numbers(weight, *scale));
    }
    let share = weight.map_or(String::new(), |weight| scale.percent(weight.period) + " ");
    format!("   {indent}{marker}{share}{label}")
}

fn view_text(browser: &Browser) -> String {
    let Sheet { plan, outline, .. } = &browser.sheet;
    if let Some(live) = browser.live {
        let state = match live {
            _ if live.is_frozen => "[FROZEN] ",
            _ if live.period.is_last => "[ENDED] ",
            _ => "",
        };
        return format!("{state}{}", top::text::heading(live.period));
    }
    let total = outline.table.total();
    let samples = counted(total.samples, "sample");
    let mut text = format!("[{}/{}] ", browser.current + 1, browser.views.len());
    text += &match (plan.view.is_wall, plan.view.is_time) {
        _ if plan.view.is_path => format!("Critical path: {}", Nanoseconds(total.period)),
        (true, _) => format!("Wall-clock time: {}", Nanoseconds(total.period)),
        (_, true) => {
            format!("{}: {samples}, {}", plan.view.name, Nanoseconds(total.period))
        }
        _ => format!("{}: {samples}, count {}", plan.view.name, total.period),
    };
    text
}

fn title_text(browser: &Browser) -> String {
    let (plan, mut text) = (&browser.sheet.plan, view_text(browser));
    text += match plan.order {
        _ if browser.live.is_some() && plan.order == Order::Caller => "",
        _ if plan.graph.style == call_graph::Style::None => "",
        Order::Caller => ", callees",
        Order::Callee => ", callers",
    };
    if browser.report.is_brief {
        text += ", brief";
    }
    for zoom in &browser.zooms {
        text += &match zoom {
            Zoom::Thread { tid, name, .. } => format!(", Thread: {name} ({tid})"),
            Zoom::Dso(name) => format!(", DSO: {name}"),
            Zoom::Kernel => ", Kernel".to_owned(),
            Zoom::Search(text) => format!(", Search: {text}"),
        };
    }
    text
}

fn status_text(browser: &Browser, warnings: usize, width: usize) -> String {
    match (&browser.mode, &browser.message) {
        (Mode::Typing(text), _) => format!("Search: {text}_"),
        (Mode::Page { .. }, _) => "Up and Down scroll; any other key goes back".to_owned(),
        (_, Some(message)) => printable(message.as_bytes()).into_owned(),
        _ => {
            let mut text = "? keys  q quit".to_owned();
            if browser.live.is_some() {
                text += "  f freeze  s save  Tab functions or threads";
            }
            if warnings > 0 {
                text += &format!("  i WARNINGS: {warnings}");
            }
            if let Some(site) = browser.site() {
                let place = format!("{} in {}", site.label(), site.frame.dso.path);
                text =
                    format!("{text}  | {}", shorten(&place, width.saturating_sub(text.len() + 4)));
            }
            text
        }
    }
}
