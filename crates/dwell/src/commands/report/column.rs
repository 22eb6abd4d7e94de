//! The columns of a table, for text and for the browser alike.

use std::borrow::Cow;

use dwell_analysis::report::{Entry, Nanoseconds, SortKey, Table, Weight};
use dwell_format::offcpu::TimeKind;
use dwell_format::text::without_formula;
use rayon::prelude::*;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A value wider than this sticks out of its column, instead of widening every row.
const WIDEST_COLUMN: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Children,
    Overhead,
    Samples,
    Period,
    TotalTime,
    Time(TimeKind),
    OwnTime,
    Key(SortKey),
}

pub const TIME_COLUMNS: [Column; 4] = [
    Column::TotalTime,
    Column::Time(TimeKind::Running),
    Column::Time(TimeKind::Blocked),
    Column::Time(TimeKind::Preempted),
];

/// What `--sort` and `--fields` call the columns.
const NAMES: [(&str, Column); 17] = [
    ("comm", Column::Key(SortKey::Comm)),
    ("pid", Column::Key(SortKey::Thread)),
    ("tid", Column::Key(SortKey::Thread)),
    ("tgid", Column::Key(SortKey::Process)),
    ("dso", Column::Key(SortKey::Dso)),
    ("sym", Column::Key(SortKey::Symbol)),
    ("symbol", Column::Key(SortKey::Symbol)),
    ("srcline", Column::Key(SortKey::SourceLine { full_path: false })),
    ("srcfile", Column::Key(SortKey::SourceFile { full_path: false })),
    ("cpu", Column::Key(SortKey::Cpu)),
    ("cgroup", Column::Key(SortKey::Cgroup)),
    ("state", Column::Key(SortKey::State)),
    ("trace", Column::Key(SortKey::Trace)),
    ("overhead", Column::Overhead),
    ("overhead_children", Column::Children),
    ("sample", Column::Samples),
    ("period", Column::Period),
];

/// A column as the user named it.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub column: Column,
}

impl Field {
    pub fn parse(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(name, column)| Self { name, column }).ok_or_else(|| {
            format!("unknown key; the keys are {}", NAMES.map(|(name, _)| name).join(", "))
        })
    }
}

/// How numbers are written.
#[derive(Clone, Copy)]
pub struct Scale {
    /// The period that is 100%.
    pub whole: u64,
    /// Times as whole nanoseconds, for programs to read.
    pub raw_times: bool,
}

impl Scale {
    pub fn percent(self, period: u64) -> String {
        format!("{:.2}%", 100.0 * period as f64 / self.whole.max(1) as f64)
    }

    pub fn time(self, nanoseconds: u64) -> String {
        match nanoseconds {
            _ if self.raw_times => nanoseconds.to_string(),
            0 => "-".to_owned(),
            _ => Nanoseconds(nanoseconds).to_string(),
        }
    }
}

impl Column {
    pub fn key(self) -> Option<SortKey> {
        match self {
            Self::Key(key) => Some(key),
            _ => None,
        }
    }

    /// The column's text for a branch of a call tree or for a thread, if it has one.
    pub fn of_weight(self, weight: &Weight, scale: Scale) -> Option<String> {
        match self {
            Self::Children => Some(scale.percent(weight.period)),
            Self::TotalTime => Some(scale.time(weight.period)),
            Self::Time(kind) => Some(scale.time(weight.time(kind))),
            _ => None,
        }
    }

    pub fn of_entry(self, table: &Table, entry: &Entry, scale: Scale) -> String {
        match self {
            Self::Overhead => scale.percent(entry.own.period),
            Self::Samples => entry.own.samples.to_string(),
            Self::Period => entry.own.period.to_string(),
            Self::OwnTime => scale.time(entry.own.period),
            Self::Key(key) => table.cell(entry, key).to_string(),
            _ => self.of_weight(&entry.total, scale).unwrap_or_default(),
        }
    }
}

/// Columns with their titles and widths.
pub struct Grid {
    pub columns: Vec<Column>,
    pub titles: Vec<&'static str>,
    pub widths: Vec<usize>,
}

impl Grid {
    /// Wide enough for `entries`.
    pub fn new(titled: &[(Column, &'static str)], table: &Table, entries: &[&Entry]) -> Self {
        let width = |&(column, title): &(Column, &str)| match column {
            Column::Children | Column::Overhead => 8,
            Column::Samples | Column::Period => 12,
            Column::TotalTime | Column::Time(_) | Column::OwnTime => 10,
            Column::Key(key) => {
                let widths = entries.par_iter().map(|it| table.cell(it, key).to_string().width());
                widths.reduce(|| 0, usize::max).max(title.len()).min(WIDEST_COLUMN)
            }
        };
        let (columns, titles) = titled.iter().copied().unzip();
        Self { columns, titles, widths: titled.iter().map(width).collect() }
    }

    /// Cells from the first column on, two spaces apart, numbers to the right and names to the left.
    pub fn line(&self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let mut line = String::new();
        for ((cell, column), &width) in cells.into_iter().zip(&self.columns).zip(&self.widths) {
            let cell = cell.as_ref();
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            line.extend(if column.key().is_some() { [cell, &padding] } else { [&padding, cell] });
            line.push_str("  ");
        }
        line
    }

    /// The leading columns of numbers, as they stand before a branch of a call tree.
    pub fn branch_numbers(&self, weight: Option<&Weight>, scale: Scale) -> String {
        let numbers = self.columns.iter().take_while(|column| column.key().is_none());
        let text = |column: &Column| weight.and_then(|weight| column.of_weight(weight, scale));
        self.line(numbers.map(|column| text(column).unwrap_or_default()))
    }
}

/// `text` within `width` cells of the screen. It loses its middle, because the end of a long name
/// is the part that differs.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.len() <= width || text.width() <= width {
        return Cow::Borrowed(text);
    }
    let bytes_within = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fits =
            |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        chars.take_while(fits).map(char::len_utf8).sum()
    };
    let room = width.saturating_sub(3);
    let head = bytes_within(&mut text.chars(), room - room / 3);
    let tail = bytes_within(&mut text.chars().rev(), room / 3);
    Cow::Owned(format!("{}...{}", &text[..head], &text[text.len() - tail..]))
}

/// For names outside the columns, which keep their separators: no cell that a spreadsheet would
/// split `text` into is a formula.
pub fn without_formulas<'a>(text: &'a str, separator: Option<&str>) -> Cow<'a, str> {
    match separator {
        Some(it) => text.split(it).map(without_formula).collect::<Vec<_>>().join(it).into(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_lose_their_middle() {
        assert_eq!(shorten("abcdefghijkl", 12), "abcdefghijkl");
        assert_eq!(shorten("abcdefghijklm", 12), "abcdef...klm");
        assert_eq!(shorten("一二三四五六七八", 12), "一二三...八");
    }
}
