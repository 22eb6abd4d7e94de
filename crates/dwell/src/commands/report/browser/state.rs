//! What the browser shows, and what each key does to it.

use std::sync::Arc;

use dwell_analysis::Row;
use dwell_analysis::report::{Order, Site, SortKey, Start, View};
use hashbrown::HashSet;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::super::call_graph::Style;
use super::super::column::{Grid, Scale};
use super::super::plan::{Plan, Report, share};
use super::Aids;
use super::code::Viewer;
use super::live::{self, Live};
use super::outline::{Outline, Subject};

const HELP: &str = "\
Up Down PgUp PgDn Space Home End   Move
Enter +      Open or close the call tree beneath a line
Right        Open a line
Left         Close a line, go to its parent, or undo a zoom
e  c         Open or close everything in this entry
E  C         Open or close everything
r            Show callers instead of callees, or the reverse
Tab          Next event (Shift-Tab: previous)
w            Wall-clock view, and back
y            Why: the longest waits under this line, each with its cause
a            Annotate this line's function: its source lines and instructions
b            Brief view, and back
/            Search for a function; nothing clears the search
t            Zoom into this line's thread, or out
d            Zoom into this line's binary, or out
k            Zoom into the kernel, or out
Esc          Undo the latest zoom or search
<  >         Scroll sideways
i            Warnings and the recording's header
?  h  F1     These keys
q  Ctrl-C    Quit";

pub const SIDEWAYS_STEP: usize = 16;

#[derive(Clone)]
pub enum Zoom {
    Thread {
        pid: i32,
        tid: i32,
        name: String,
    },
    Dso(Arc<str>),
    Kernel,
    /// In lower case.
    Search(String),
}

pub enum Mode<'a> {
    Table,
    Code(Box<Viewer<'a>>),
    /// The search text so far.
    Typing(String),
    Page {
        text: String,
        top: usize,
    },
}

/// Where the user stands, in terms that hold for another profile.
#[derive(Default)]
pub struct Bookmark {
    zooms: Vec<Zoom>,
    reversed: bool,
    open: HashSet<Vec<String>>,
    /// The cursor's line, unless it is the first, which stays the first.
    path: Option<Vec<String>>,
    cursor: usize,
    top: usize,
    left: usize,
    message: Option<String>,
}

/// One view under the current zooms.
pub struct Sheet<'a> {
    pub plan: Plan,
    pub outline: Outline<'a>,
    pub grid: Grid,
    pub scale: Scale,
    /// The period down to which everything opens.
    least: u64,
}

pub struct Browser<'a> {
    pub report: &'a Report<'a>,
    pub views: Vec<View>,
    pub current: usize,
    /// The view to which `w` returns.
    before_wall: usize,
    pub zooms: Vec<Zoom>,
    reversed: bool,
    pub sheet: Sheet<'a>,
    pub cursor: usize,
    pub top: usize,
    pub left: usize,
    /// How many lines fit, as last drawn.
    pub height: usize,
    pub mode: Mode<'a>,
    /// Shown until the next key.
    pub message: Option<String>,
    pub live: Option<Live<'a>>,
    about: String,
    aids: Aids<'a>,
}

impl<'a> Sheet<'a> {
    fn new(
        report: &'a Report<'a>,
        view: &View,
        zooms: &[Zoom],
        reversed: bool,
        live: Option<Live>,
    ) -> Self {
        let mut plan = report.plan(view, SortKey::Thread);
        live.inspect(|live| live.adapt(&mut plan));
        if reversed {
            plan.order = if plan.order == Order::Caller { Order::Callee } else { Order::Caller };
        }
        let by_trace = plan.keys.contains(&SortKey::Trace);
        let holds = |text: &str, wanted: &str| text.to_lowercase().contains(wanted);
        let keep_row = |row: &Row| {
            zooms.iter().all(|zoom| match zoom {
                Zoom::Thread { pid, tid, .. } => (row.pid, row.tid) == (*pid, *tid),
                Zoom::Search(wanted) if by_trace => {
                    row.trace.as_deref().is_some_and(|trace| holds(trace, wanted))
                }
                _ => true,
            })
        };
        let keep_site = |site: &Site| {
            (report.keep_site)(site)
                && zooms.iter().all(|zoom| match zoom {
                    Zoom::Dso(name) => site.frame.dso.short_name == *name,
                    Zoom::Kernel => site.frame.is_kernel,
                    Zoom::Search(wanted) if !by_trace => holds(&site.label(), wanted),
                    _ => true,
                })
        };
        let table = plan.table(report.stacks, &keep_row, &keep_site);
        let scale = Scale { raw_times: false, ..report.scale(view, &table) };
        let base = report.threshold_base(view, scale);
        let grid = Grid::new(&plan.columns, &table, &table.entries().iter().collect::<Vec<_>>());
        // Without children an entry calls nothing, and only the way down to it is left to show.
        let start = if plan.children { Start::AtEntry } else { Start::WholeStack };
        let limit = share(base, report.args.percent_limit.unwrap_or(0.0));
        let mut outline =
            Outline::new(table, limit, plan.graph.style != Style::None, plan.order, start);
        // `top` keeps its place by the names of functions, and such a line has none.
        outline.is_brief = report.is_brief && live.is_none();
        if let Some(live) = live {
            let mut lines = std::mem::take(&mut outline.lines);
            let hold_up = |subject| live.thread(&outline, subject).and_then(|it| it.hold_up);
            lines.sort_by_cached_key(|line| hold_up(line.subject).is_none());
            outline.lines = lines;
        }
        Self { least: share(base, plan.threshold), plan, outline, grid, scale }
    }
}

impl<'a> Browser<'a> {
    pub fn new(
        report: &'a Report<'a>,
        views: Vec<View>,
        first: usize,
        about: String,
        aids: Aids<'a>,
        live: Option<Live<'a>>,
    ) -> Self {
        Self {
            sheet: Sheet::new(report, &views[first], &[], false, live),
            live,
            report,
            views,
            current: first,
            before_wall: 0,
            zooms: Vec::new(),
            reversed: false,
            cursor: 0,
            top: 0,
            left: 0,
            height: 1,
            mode: Mode::Table,
            message: None,
            about,
            aids,
        }
    }

    pub fn bookmark(&self) -> Bookmark {
        let Self { reversed, cursor, top, left, .. } = *self;
        let (zooms, message) = (self.zooms.clone(), self.message.clone());
        let mut mark =
            Bookmark { zooms, reversed, cursor, top, left, message, ..Default::default() };
        let (outline, mut path) = (&self.sheet.outline, Vec::new());
        for (at, line) in outline.lines.iter().enumerate() {
            outline.follow(&mut path, at, self.sheet.plan.keys[0]);
            mark.open.extend(line.is_open().then(|| path.clone()));
            if at == cursor && (at > 0 || line.is_open()) {
                mark.path = Some(path.clone());
            }
        }
        mark
    }

    pub fn return_to(&mut self, mark: Bookmark) {
        (self.zooms, self.reversed, self.message) = (mark.zooms, mark.reversed, mark.message);
        if !self.zooms.is_empty() || self.reversed {
            self.rebuild();
        }
        let Sheet { outline, plan, .. } = &mut self.sheet;
        let (mut path, mut found, mut at) = (Vec::new(), None, 0);
        while at < outline.lines.len() {
            outline.follow(&mut path, at, plan.keys[0]);
            if mark.open.contains(&path) {
                outline.open(at);
            }
            found = found.or((mark.path.as_ref() == Some(&path)).then_some(at));
            at += 1;
        }
        self.cursor = found.unwrap_or(mark.cursor.min(outline.lines.len().saturating_sub(1)));
        (self.top, self.left) = (mark.top, mark.left);
    }

    /// The function on the cursor's line.
    pub fn site(&self) -> Option<&'a Site<'a>> {
        let table = &self.sheet.outline.table;
        match self.sheet.outline.lines.get(self.cursor)?.subject {
            Subject::Entry(index) => table.site(&table.entries()[index]),
            Subject::Branch(id, _) | Subject::Call(id) => Some(table.stacks().site(id)),
            Subject::Rest(..) => None,
        }
    }

    /// Returns whether to go on.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != KeyCode::Char('c');
        }
        match &mut self.mode {
            Mode::Table if key.code == KeyCode::Char('q') => return false,
            Mode::Table => self.press_in_table(key.code),
            Mode::Code(viewer) => {
                if !viewer.press(key.code) {
                    self.mode = Mode::Table;
                }
            }
            Mode::Page { text, top } => {
                match moved(*top, key.code, self.height, text.lines().count()) {
                    Some(line) => *top = line,
                    None => self.mode = Mode::Table,
                }
            }
            Mode::Typing(text) => match key.code {
                KeyCode::Char(c) if !c.is_control() => text.push(c),
                KeyCode::Backspace => drop(text.pop()),
                KeyCode::Esc => self.mode = Mode::Table,
                KeyCode::Enter => {
                    let wanted = text.to_lowercase();
                    self.mode = Mode::Table;
                    self.zooms.retain(|zoom| !matches!(zoom, Zoom::Search(_)));
                    self.zooms.extend((!wanted.is_empty()).then_some(Zoom::Search(wanted)));
                    self.rebuild();
                }
                _ => {}
            },
        }
        true
    }

    fn press_in_table(&mut self, key: KeyCode) {
        if let Some(line) = moved(self.cursor, key, self.height, self.sheet.outline.lines.len()) {
            self.cursor = line;
            return;
        }
        let count = self.views.len();
        match key {
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => {
                let is_apt = |line: &&str| !line.starts_with("Tab ") && !line.starts_with("w ");
                let text = match self.live {
                    Some(_) => live::HELP.lines().chain(HELP.lines().filter(is_apt)).collect(),
                    None => vec![HELP],
                };
                self.mode = Mode::Page { text: text.join("\n"), top: 0 };
            }
            KeyCode::Char('i') => self.mode = Mode::Page { text: self.about.clone(), top: 0 },
            KeyCode::Char('/') => self.mode = Mode::Typing(String::new()),
            KeyCode::Char('<') => self.left = self.left.saturating_sub(SIDEWAYS_STEP),
            KeyCode::Char('>') => self.left += SIDEWAYS_STEP,
            KeyCode::Tab => self.show((self.current + 1) % count),
            KeyCode::BackTab => self.show((self.current + count - 1) % count),
            KeyCode::Char('y') => self.show_causes(),
            KeyCode::Char('a') => {
                match self.aids.annotate(self.site(), &self.views[self.current]) {
                    Ok(viewer) => self.mode = Mode::Code(Box::new(viewer)),
                    Err(error) => self.message = Some(format!("{error:#}")),
                }
            }
            KeyCode::Char('b') => {
                self.report = (self.aids.form)(!self.report.is_brief);
                self.rebuild();
            }
            KeyCode::Char('w') => self.toggle_wall(),
            KeyCode::Char('t') => self.toggle_zoom(
                |zoom| matches!(zoom, Zoom::Thread { .. }),
                Self::thread_zoom,
                "This line has no thread",
            ),
            KeyCode::Char('d') => self.toggle_zoom(
                |zoom| matches!(zoom, Zoom::Dso(_)),
                |browser| Some(Zoom::Dso(browser.site()?.frame.dso.short_name.clone())),
                "This line is in no one binary: move to a function",
            ),
            KeyCode::Char('k') => {
                self.toggle_zoom(|zoom| matches!(zoom, Zoom::Kernel), |_| Some(Zoom::Kernel), "");
            }
            KeyCode::Esc => self.zoom_out(),
            KeyCode::Left if self.sheet.outline.lines.is_empty() => self.zoom_out(),
            _ if self.sheet.outline.lines.is_empty() => {}
            _ => self.press_on_line(key),
        }
    }

    fn press_on_line(&mut self, key: KeyCode) {
        let Sheet { outline, plan, least, .. } = &mut self.sheet;
        let (at, root) = (self.cursor, outline.root(self.cursor));
        let is_open = outline.lines[at].is_open();
        let entries_above = outline.lines[..root].iter().filter(|line| line.depth == 0).count();
        match key {
            KeyCode::Enter | KeyCode::Char('+') | KeyCode::Left if is_open => outline.close(at),
            KeyCode::Enter | KeyCode::Char('+') | KeyCode::Right => outline.open(at),
            KeyCode::Left => match outline.parent(at) {
                Some(parent) => self.cursor = parent,
                None => self.zoom_out(),
            },
            KeyCode::Char('e') => {
                let least = share(outline.period(&outline.lines[root]), plan.threshold);
                outline.open_deeply(root..outline.end(root), least);
                self.cursor = root;
            }
            KeyCode::Char('c') => {
                outline.close(root);
                self.cursor = root;
            }
            KeyCode::Char('E') => {
                outline.open_deeply(0..outline.lines.len(), *least);
                self.go_to_entry(entries_above);
            }
            KeyCode::Char('C') => {
                outline.close_all();
                self.cursor = entries_above;
            }
            KeyCode::Char('r') => {
                let top = self.top.min(entries_above);
                self.reversed = !self.reversed;
                self.rebuild();
                (self.cursor, self.top) = (entries_above, top);
                self.sheet.outline.open(self.cursor);
            }
            _ => {}
        }
    }

    fn go_to_entry(&mut self, entries_above: usize) {
        let lines = self.sheet.outline.lines.iter().enumerate();
        let mut entries = lines.filter(|(_, line)| line.depth == 0);
        self.cursor = entries.nth(entries_above).map_or(0, |(at, _)| at);
    }

    fn show(&mut self, view: usize) {
        if !self.views[self.current].is_wall {
            self.before_wall = self.current;
        }
        self.current = view;
        self.rebuild();
    }

    fn toggle_wall(&mut self) {
        match self.views.iter().position(|view| view.is_wall) {
            Some(wall) if wall == self.current => self.show(self.before_wall),
            Some(wall) => self.show(wall),
            None => {
                self.message = Some("No wall view: record with `dwell record --off-cpu`".into());
            }
        }
    }

    fn show_causes(&mut self) {
        // Only a line that is of one thread, or beneath one, narrows the waits to that thread.
        let is_of_thread =
            self.sheet.plan.keys.contains(&SortKey::Thread) && !self.sheet.plan.view.is_path;
        let zooms = self.zooms.iter().cloned().chain(self.thread_zoom().filter(|_| is_of_thread));
        let mut tids = zooms.filter_map(|zoom| match zoom {
            Zoom::Thread { tid, .. } => Some(tid),
            _ => None,
        });
        match self.aids.causes.page(tids.next(), self.site()) {
            Ok(text) => self.mode = Mode::Page { text, top: 0 },
            Err(error) => self.message = Some(format!("{error:#}")),
        }
    }

    fn thread_zoom(&self) -> Option<Zoom> {
        let outline = &self.sheet.outline;
        outline.lines.get(self.cursor)?;
        let Subject::Entry(index) = outline.lines[outline.root(self.cursor)].subject else {
            return None;
        };
        let thread = outline.table.main_thread(&outline.table.entries()[index])?;
        Some(Zoom::Thread { pid: thread.pid, tid: thread.tid, name: thread.name.to_owned() })
    }

    fn toggle_zoom(
        &mut self,
        is_alike: fn(&Zoom) -> bool,
        choose: fn(&Self) -> Option<Zoom>,
        refusal: &str,
    ) {
        if let Some(index) = self.zooms.iter().position(is_alike) {
            self.zooms.remove(index);
        } else if let Some(zoom) = choose(self) {
            self.zooms.push(zoom);
        } else {
            self.message = Some(refusal.to_owned());
            return;
        }
        self.rebuild();
    }

    fn zoom_out(&mut self) {
        if self.zooms.pop().is_some() {
            self.rebuild();
        }
    }

    pub fn rebuild(&mut self) {
        let view = &self.views[self.current];
        self.sheet = Sheet::new(self.report, view, &self.zooms, self.reversed, self.live);
        (self.cursor, self.top, self.left) = (0, 0, 0);
    }
}

/// Where a key of movement leads from line `at` of `count`.
pub fn moved(at: usize, key: KeyCode, page: usize, count: usize) -> Option<usize> {
    let line = match key {
        KeyCode::Up => at.saturating_sub(1),
        KeyCode::Down => at + 1,
        KeyCode::PageUp => at.saturating_sub(page),
        KeyCode::PageDown | KeyCode::Char(' ') => at + page,
        KeyCode::Home => 0,
        KeyCode::End => count,
        _ => return None,
    };
    Some(line.min(count.saturating_sub(1)))
}
