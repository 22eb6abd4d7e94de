//! The lines of a listing as text, for the terminal and the browser alike.

use std::fmt::Write;

use dwell_analysis::annotate::{Content, Cost, Flow, Line, Listing};
use dwell_format::text::hex;

use super::Annotator;

const WIDTH: usize = 10;
/// Room for the bytes of most instructions.
const BYTES_WIDTH: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Share,
    Samples,
    Period,
    Called,
    Blocked,
    Preempted,
}

pub struct Columns<'a> {
    annotator: &'a Annotator<'a>,
    columns: Vec<(Column, &'static str)>,
    /// The period that is 100%.
    whole: u64,
    address_width: usize,
    /// Of line numbers, where the source is shown with its indentation.
    number_width: usize,
}

impl<'a> Columns<'a> {
    /// Those in which the listing has something to show.
    pub fn new(annotator: &'a Annotator<'a>, listing: &Listing) -> Self {
        let (style, lines) = (annotator.style, &listing.lines);
        let any = |part: fn(&Cost) -> u64| lines.iter().any(|line| part(&line.cost) > 0);
        let columns = [
            (Column::Share, "Self", listing.total.own > 0),
            (Column::Samples, "Samples", style.shows_samples),
            (Column::Period, "Period", style.shows_period),
            (Column::Called, "In calls", any(|cost| cost.called)),
            (Column::Blocked, "Blocked", any(|cost| cost.blocked)),
            (Column::Preempted, "Preempted", any(|cost| cost.preempted)),
        ];
        let last_address = lines.iter().rev().find_map(|line| match &line.content {
            Content::Instruction { instruction, .. } => Some(instruction.address),
            Content::Source { .. } => None,
        });
        let number_width = |line: &Line| match &line.content {
            Content::Source { place, is_doubtful, .. } if last_address.is_none() => {
                place.line.to_string().len() + usize::from(*is_doubtful)
            }
            _ => 0,
        };
        Self {
            annotator,
            number_width: lines.iter().map(number_width).max().unwrap_or(0),
            columns: columns.into_iter().filter(|it| it.2).map(|it| (it.0, it.1)).collect(),
            whole: listing.total.own,
            address_width: format!("{:x}", last_address.unwrap_or(0)).len(),
        }
    }

    pub fn titles(&self) -> String {
        self.columns.iter().map(|(_, title)| format!("  {title:>WIDTH$}")).collect()
    }

    fn cell(&self, column: Column, cost: &Cost) -> String {
        let period = match column {
            Column::Share | Column::Samples | Column::Period => cost.own,
            Column::Called => cost.called,
            Column::Blocked => cost.blocked,
            Column::Preempted => cost.preempted,
        };
        match column {
            _ if period == 0 => String::new(),
            Column::Share => format!("{:.2}%", 100.0 * period as f64 / self.whole as f64),
            Column::Samples => cost.samples.to_string(),
            Column::Period => period.to_string(),
            _ => self.annotator.amount(period),
        }
    }

    pub fn line(&self, line: &Line) -> String {
        let (style, mut text) = (self.annotator.style, String::new());
        for &(column, _) in &self.columns {
            let _ = write!(text, "  {:>WIDTH$}", self.cell(column, &line.cost));
        }
        let _ = match &line.content {
            Content::Source { depth, inlined, place, text: source, is_doubtful } => {
                let base_name = place.file.rsplit('/').next().filter(|_| !style.shows_directories);
                let file = base_name.unwrap_or(&place.file);
                let function =
                    inlined.as_ref().map_or(String::new(), |it| format!("{it} (inlined) "));
                let (indent, doubt) = ("| ".repeat(*depth), if *is_doubtful { "?" } else { "" });
                let source = source.as_deref().unwrap_or_default();
                let (number, width) = (format!("{}{doubt}", place.line), self.number_width);
                write!(text, "  {indent}{function}{file}:{number:width$}  {source}")
            }
            Content::Instruction { instruction, is_target } => {
                let arrow = match instruction.flow {
                    Flow::Jump(target) if target <= instruction.address => '↑',
                    Flow::Jump(_) => '↓',
                    Flow::JumpAway | Flow::Call | Flow::SystemCall => '→',
                    Flow::Return => '←',
                    Flow::Onward => ' ',
                };
                let bytes = match style.shows_bytes {
                    true => format!("{:BYTES_WIDTH$} ", hex(&instruction.bytes)),
                    false => String::new(),
                };
                let (mark, width) = (if *is_target { '>' } else { ' ' }, self.address_width);
                let address = instruction.address;
                write!(text, "      {mark} {address:width$x}: {bytes}{arrow} {}", instruction.text)
            }
        };
        text.truncate(text.trim_end().len());
        text
    }
}
