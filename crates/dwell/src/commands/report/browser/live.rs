//! The browser of `top`: a new one for each period, opened at the place where the last one stood.

use std::cell::OnceCell;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use anyhow::Context;
use clap::{Args as _, FromArgMatches};
use dwell_analysis::brief::{Doings, Shape};
use dwell_analysis::report::{Cell, NodeKey, Order, Rank, SortKey, Stacks};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::Paragraph;

use super::super::Args;
use super::super::column::Column;
use super::super::plan::{Plan, Report};
use super::outline::{Outline, Subject};
use super::state::{Bookmark, Browser, Mode};
use super::terminal::{Input, Screen};
use super::{Aids, draw};
use crate::commands::top::{Feed, Period, text};
use crate::reading::header;

pub(super) const HELP: &str = "\
f            Freeze the view, and thaw it. Recording goes on
s            Save the window that ends with this period as a recording
Tab          By function, or by thread
";

/// What a browser of a period knows beyond its report.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub period: &'a Period,
    pub is_by_function: bool,
    pub is_frozen: bool,
    /// Why waits are not shown.
    pub lack: Option<&'a str>,
}

impl<'a> Live<'a> {
    pub(super) fn adapt(&self, plan: &mut Plan) {
        let is_measured =
            |column| matches!(column, Column::Time(kind) if self.period.kinds().contains(&kind));
        let (key, title) = match self.is_by_function {
            true => (SortKey::Symbol, "Function"),
            false => (SortKey::Thread, "    Tid:Thread"),
        };
        plan.columns.retain(|&(column, _)| is_measured(column));
        plan.columns.push((Column::Key(key), title));
        plan.keys = vec![key];
        if self.is_by_function {
            (plan.children, plan.order) = (false, Order::Callee);
        }
        plan.rank = Rank::Running;
    }

    /// The thread of an entry, if entries are threads.
    pub(super) fn thread(&self, outline: &Outline, subject: Subject) -> Option<&'a Doings> {
        let Subject::Entry(index) = subject else { return None };
        let entry = outline.table.entries().get(index).filter(|_| !self.is_by_function)?;
        let Cell::Task { id, .. } = outline.table.cell(entry, SortKey::Thread) else { return None };
        self.period.threads.iter().find(|thread| thread.tid == id)
    }
}

/// The latest period that has not been shown, or the failure that ended them.
type Slot = Mutex<Option<anyhow::Result<Period>>>;

struct Top<'a> {
    screen: Screen,
    slot: &'a Slot,
    output: &'a Path,
    lack: Option<String>,
    args: Args,
    bookmark: Bookmark,
    is_brief: bool,
    is_by_function: bool,
}

enum Next {
    Period(Box<Period>),
    Quit(ExitCode),
}

/// Runs until the user quits. `s` saves under the name `output`.
pub fn run(feed: &mut Feed, output: &Path) -> anyhow::Result<ExitCode> {
    let flags =
        Args::augment_args(clap::Command::new("report")).try_get_matches_from(["report"])?;
    let (args, slot, remote) =
        (Args::from_arg_matches(&flags)?, Slot::default(), feed.remote.clone());
    let screen = Screen::open().context("cannot use the terminal; --stdio prints text")?;
    let (ring, lack) = (screen.bell(), feed.lack.clone());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                let next = feed.next_period().and_then(|it| it.context("the recording has ended"));
                let goes_on = next.as_ref().is_ok_and(|period| !period.is_last);
                *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(next);
                ring();
                if !goes_on {
                    break;
                }
            }
        });
        let (slot, bookmark) = (&slot, Bookmark::default());
        let top = Top {
            screen,
            slot,
            output,
            lack,
            args,
            bookmark,
            is_brief: true,
            is_by_function: false,
        };
        let outcome = top.run();
        remote.stop();
        outcome
    })
}

impl Top<'_> {
    fn run(mut self) -> anyhow::Result<ExitCode> {
        let mut next = self.await_first()?;
        loop {
            next = match next {
                Next::Period(period) => self.show(&period)?,
                Next::Quit(status) => return Ok(status),
            };
        }
    }

    fn take(slot: &Slot) -> anyhow::Result<Option<Next>> {
        let period = slot.lock().unwrap_or_else(PoisonError::into_inner).take().transpose()?;
        Ok(period.map(|period| Next::Period(period.into())))
    }

    fn await_first(&mut self) -> anyhow::Result<Next> {
        let is_quit = |key: KeyEvent| match key.modifiers.contains(KeyModifiers::CONTROL) {
            true => key.code == KeyCode::Char('c'),
            false => key.code == KeyCode::Char('q'),
        };
        loop {
            let text = Paragraph::new("Recording the first period. q quits.");
            self.screen.draw(|frame| frame.render_widget(text, frame.area()))?;
            match (self.screen.input()?, Self::take(self.slot)?) {
                (Input::Key(key), _) if is_quit(key) => return Ok(Next::Quit(ExitCode::SUCCESS)),
                (Input::Stop(signal), _) => return Ok(Next::Quit(ExitCode::from(128 + signal))),
                (_, Some(first)) => return Ok(first),
                (_, None) => {}
            }
        }
    }

    fn show(&mut self, period: &Period) -> anyhow::Result<Next> {
        let (full, stacks, reports): (OnceCell<_>, [OnceCell<_>; 2], [OnceCell<_>; 2]) =
            Default::default();
        let form = |is_brief: bool| {
            let profile = || match is_brief {
                true => &period.brief,
                false => full.get_or_init(|| Shape::default().apply_by_thread(&period.whole)),
            };
            let at = usize::from(is_brief);
            let stacks = stacks[at].get_or_init(|| Stacks::new(profile(), NodeKey::Function));
            reports[at].get_or_init(|| Report {
                args: &self.args,
                stacks,
                keep_site: &|_| true,
                fixed_keys: Vec::new(),
                only_tracepoints: false,
                is_brief,
            })
        };
        let (is_by_function, lack) = (self.is_by_function, self.lack.as_deref());
        let live = Live { period, is_by_function, is_frozen: false, lack };
        let about = super::about(&period.warnings, &header::describe(period.session.header()));
        let aids = Aids::new(&period.session, &period.whole, &form);
        let views = vec![period.view.clone()];
        let mut browser = Browser::new(form(self.is_brief), views, 0, about, aids, Some(live));
        browser.return_to(std::mem::take(&mut self.bookmark));
        loop {
            self.screen.draw(|frame| draw::draw(&mut browser, period.warnings.len(), frame))?;
            match self.screen.input()? {
                Input::Key(key) if press(&mut browser, key, self.output) => {}
                Input::Key(_) => return Ok(Next::Quit(ExitCode::SUCCESS)),
                Input::Stop(signal) => return Ok(Next::Quit(ExitCode::from(128 + signal))),
                Input::Redraw => {}
            }
            // Pages and code are of this period, so they hold it as freezing does.
            let shown = browser.live.filter(|_| matches!(browser.mode, Mode::Table));
            if let Some(live) = shown.filter(|live| !live.is_frozen)
                && let Some(next) = Self::take(self.slot)?
            {
                (self.is_brief, self.is_by_function) =
                    (browser.report.is_brief, live.is_by_function);
                self.bookmark = browser.bookmark();
                return Ok(next);
            }
        }
    }
}

/// Returns whether to go on.
fn press(browser: &mut Browser, key: KeyEvent, output: &Path) -> bool {
    let is_plain =
        matches!(browser.mode, Mode::Table) && !key.modifiers.contains(KeyModifiers::CONTROL);
    let Some(live) = browser.live.as_mut().filter(|_| is_plain) else { return browser.press(key) };
    browser.message = None;
    match key.code {
        KeyCode::Char('f') => live.is_frozen = !live.is_frozen,
        KeyCode::Char('s') => browser.message = Some(live.period.save(output)),
        KeyCode::Tab | KeyCode::BackTab => {
            live.is_by_function = !live.is_by_function;
            browser.rebuild();
        }
        _ => return browser.press(key),
    }
    true
}

/// The lines beneath the table: what is not measured, and the thread at the cursor.
pub(super) fn foot(browser: &Browser, live: Live) -> Vec<String> {
    let outline = &browser.sheet.outline;
    let entry =
        outline.lines.get(browser.cursor).map(|_| &outline.lines[outline.root(browser.cursor)]);
    let thread = entry.and_then(|entry| live.thread(outline, entry.subject));
    let lines = thread.into_iter().flat_map(|thread| text::thread_lines(live.period, thread));
    live.lack.map(str::to_owned).into_iter().chain(lines).collect()
}
