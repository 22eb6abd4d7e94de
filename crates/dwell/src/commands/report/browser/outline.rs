//! A table as a list of lines that open into call trees.

use dwell_analysis::brief::without_depth;
use dwell_analysis::report::{Branch, Cell, NodeId, Order, SortKey, Start, Table, Weight};

pub struct Line {
    pub depth: usize,
    pub subject: Subject,
    fold: Fold,
}

#[derive(Clone, Copy)]
pub enum Subject {
    /// An index into the table's entries.
    Entry(usize),
    /// The first call of a branch.
    Branch(NodeId, Weight),
    /// A further call of the branch above.
    Call(NodeId),
    /// Stands for this many small branches, which are beneath it.
    Rest(usize, Weight),
}

enum Fold {
    Leaf,
    /// An entry whose tree has not been grown.
    Seed,
    Bud(Branch),
    Open,
    /// What was beneath it, as it was left.
    Closed(Vec<Line>),
}

impl Line {
    pub fn marker(&self) -> &'static str {
        match self.fold {
            Fold::Leaf => "  ",
            Fold::Open => "- ",
            _ => "+ ",
        }
    }

    fn deepen(&mut self) {
        self.depth += 1;
        if let Fold::Closed(beneath) = &mut self.fold {
            beneath.iter_mut().for_each(Self::deepen);
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.fold, Fold::Open)
    }

    pub fn can_open(&self) -> bool {
        !matches!(self.fold, Fold::Leaf | Fold::Open)
    }
}

pub struct Outline<'a> {
    pub table: Table<'a>,
    pub lines: Vec<Line>,
    /// Whether opening deeply puts the small branches of a line away under one.
    pub is_brief: bool,
    order: Order,
    start: Start,
}

impl<'a> Outline<'a> {
    pub fn new(table: Table<'a>, least: u64, has_trees: bool, order: Order, start: Start) -> Self {
        let entries = table.entries().iter().enumerate();
        let lines = entries.filter(|(_, entry)| entry.total.period >= least).map(|(index, _)| {
            let fold = if has_trees { Fold::Seed } else { Fold::Leaf };
            Line { depth: 0, subject: Subject::Entry(index), fold }
        });
        Self { lines: lines.collect(), table, is_brief: false, order, start }
    }

    pub fn period(&self, line: &Line) -> u64 {
        match line.subject {
            Subject::Entry(index) => self.table.entries()[index].total.period,
            Subject::Branch(_, weight) | Subject::Rest(_, weight) => weight.period,
            Subject::Call(_) => 0,
        }
    }

    /// Makes `path`, which is that of the line above, the names from an entry down to line `at`.
    /// They lead to the same line in the outline of another profile. Entries have the one `key`.
    pub fn follow(&self, path: &mut Vec<String>, at: usize, key: SortKey) {
        let name = match self.lines[at].subject {
            Subject::Entry(index) => match self.table.cell(&self.table.entries()[index], key) {
                Cell::Task { id, .. } => id.to_string().into(),
                cell => cell.to_string().into(),
            },
            Subject::Branch(id, _) | Subject::Call(id) => self.table.stacks().label(id),
            Subject::Rest(..) => "".into(),
        };
        path.truncate(self.lines[at].depth);
        path.push(without_depth(&name).to_owned());
    }

    /// The nearest line above that is less deep.
    pub fn parent(&self, at: usize) -> Option<usize> {
        self.lines[..at].iter().rposition(|line| line.depth < self.lines[at].depth)
    }

    /// The line of the entry that `at` belongs to.
    pub fn root(&self, at: usize) -> usize {
        self.lines[..=at].iter().rposition(|line| line.depth == 0).unwrap_or(0)
    }

    /// Where the lines beneath `at` end.
    pub fn end(&self, at: usize) -> usize {
        let depth = self.lines[at].depth;
        at + 1 + self.lines[at + 1..].iter().take_while(|line| line.depth > depth).count()
    }

    pub fn open(&mut self, at: usize) {
        let mut line = self.lines.remove(at);
        let beneath = self.unfold(&mut line);
        self.lines.splice(at..at, [line].into_iter().chain(beneath));
    }

    pub fn close(&mut self, at: usize) {
        if self.lines[at].is_open() {
            let beneath = self.lines.drain(at + 1..self.end(at)).collect();
            self.lines[at].fold = Fold::Closed(beneath);
        }
    }

    /// Opens the lines of `range` and all beneath them, as far as their periods reach `least`.
    pub fn open_deeply(&mut self, range: std::ops::Range<usize>, least: u64) {
        let mut pending: Vec<Line> = self.lines.drain(range.clone()).rev().collect();
        let mut opened = Vec::new();
        while let Some(mut line) = pending.pop() {
            if self.period(&line) >= least && !matches!(line.subject, Subject::Rest(..)) {
                let beneath = self.unfold(&mut line);
                pending.extend(self.with_rest(beneath, line.depth + 1, least).into_iter().rev());
            }
            opened.push(line);
        }
        self.lines.splice(range.start..range.start, opened);
    }

    /// `lines` with one in place of the last branches at `depth`, if several are below `least`.
    fn with_rest(&self, mut lines: Vec<Line>, depth: usize, least: u64) -> Vec<Line> {
        let small = lines.iter().rev().map_while(|line| match line.subject {
            Subject::Branch(_, weight) if line.depth == depth && weight.period < least => {
                Some(weight)
            }
            _ => None,
        });
        let (mut count, mut sum) = (0, Weight::default());
        for weight in small {
            count += 1;
            sum += &weight;
        }
        if self.is_brief && count > 1 {
            let mut rest = lines.split_off(lines.len() - count);
            rest.iter_mut().for_each(Line::deepen);
            lines.push(Line {
                depth,
                subject: Subject::Rest(count, sum),
                fold: Fold::Closed(rest),
            });
        }
        lines
    }

    pub fn close_all(&mut self) {
        self.lines.retain(|line| line.depth == 0);
        for line in self.lines.iter_mut().filter(|line| !matches!(line.fold, Fold::Leaf)) {
            line.fold = Fold::Seed;
        }
    }

    /// Marks a line open and gives the lines that appear beneath it.
    fn unfold(&self, line: &mut Line) -> Vec<Line> {
        if !line.can_open() {
            return Vec::new();
        }
        let depth = line.depth + 1;
        match (std::mem::replace(&mut line.fold, Fold::Open), line.subject) {
            (Fold::Closed(lines), _) => lines,
            (Fold::Bud(branch), _) => self.beneath(&branch, 1, depth),
            (_, Subject::Entry(index)) => {
                let trunk = self.table.trunk(&self.table.entries()[index], self.order, self.start);
                match &self.table.branches(&trunk, 0)[..] {
                    [only] => self.beneath(only, 0, depth),
                    _ => self.beneath(&trunk, 0, depth),
                }
            }
            _ => Vec::new(),
        }
    }

    /// A branch's calls from `skip` on, then its own branches.
    fn beneath(&self, branch: &Branch, skip: usize, depth: usize) -> Vec<Line> {
        let call = |&id: &NodeId| Line { depth, subject: Subject::Call(id), fold: Fold::Leaf };
        let bud = |branch: Branch| Line {
            depth,
            subject: Subject::Branch(branch.run[0], branch.weight),
            fold: if branch.run.len() > 1 || branch.has_branches() {
                Fold::Bud(branch)
            } else {
                Fold::Leaf
            },
        };
        let branches = self.table.branches(branch, 0).into_iter().map(bud);
        branch.run[skip..].iter().map(call).chain(branches).collect()
    }
}
