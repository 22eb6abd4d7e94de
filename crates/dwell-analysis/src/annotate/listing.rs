//! A function's instructions beneath their source lines.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;

use super::sources::Reader;
use super::{Cost, Flow, Function, Instruction, Stretch};
use crate::{Dso, SourceLine};

/// Without machine code, the lines without samples are shown this far from one that has some,
const MARGIN: u32 = 3;
/// and between two that are this close.
const LONGEST_GAP: u32 = 60;

pub struct Listing {
    pub function: String,
    pub dso: Arc<Dso>,
    /// Counts each sample once, where recursion may put it at several calls.
    pub total: Cost,
    pub lines: Vec<Line>,
    /// The source lines that cost anything, each with all its instructions, the hottest first.
    pub hot_lines: Vec<Line>,
    /// What is missing or doubtful.
    pub notes: Vec<String>,
}

pub struct Line {
    /// Of a source line, that of the instructions beneath it.
    pub cost: Cost,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Source {
        /// How many inlined calls deep it lies.
        depth: usize,
        /// The function that it belongs to, if that was inlined.
        inlined: Option<Arc<str>>,
        place: SourceLine,
        /// `None` if the file was not found.
        text: Option<String>,
        /// Whether the file has changed since the build.
        is_doubtful: bool,
    },
    Instruction {
        instruction: Instruction,
        /// Whether a jump leads here.
        is_target: bool,
    },
}

type Level = (Option<Arc<str>>, SourceLine);

/// A stretch's line in the function, then that in each function inlined there.
fn levels(stretch: &Stretch) -> Vec<Level> {
    let inlined = stretch.source.inlined.iter().rev().map(|it| (Some(it.name.clone()), &it.line));
    let levels = [(None, &stretch.source.line)].into_iter().chain(inlined);
    levels.filter_map(|(name, line)| Some((name, line.clone()?))).collect()
}

impl Listing {
    pub(super) fn new(
        function: Function<'_>,
        total: Cost,
        stretches: Vec<Stretch>,
        mut reader: Reader<'_>,
        mut notes: Vec<String>,
    ) -> Self {
        let flows = stretches.iter().filter_map(|it| Some(it.instruction.as_ref()?.flow));
        let targets: HashSet<u64> =
            flows.filter_map(|it| if let Flow::Jump(to) = it { Some(to) } else { None }).collect();
        let mut source = |depth, (inlined, place): Level| {
            let (text, is_doubtful) = reader.text(&place).unzip();
            Content::Source { depth, inlined, place, text, is_doubtful: is_doubtful == Some(true) }
        };

        let mut lines: Vec<Line> = Vec::new();
        let mut by_line: BTreeMap<Level, Cost> = BTreeMap::new();
        // The source lines above the latest instruction, each with its index.
        let mut open: Vec<(Level, usize)> = Vec::new();
        for stretch in stretches {
            let levels = levels(&stretch);
            let shared = levels.iter().zip(&open).take_while(|(a, (b, _))| *a == b).count();
            // Back from an inlined call, the caller's line is said again.
            let returns = shared == levels.len() && shared < open.len();
            open.truncate(if returns { shared.saturating_sub(1) } else { shared });
            for (depth, level) in levels.iter().enumerate().skip(open.len()) {
                open.push((level.clone(), lines.len()));
                lines.push(Line { cost: Cost::default(), content: source(depth, level.clone()) });
            }
            open.iter().for_each(|&(_, at)| lines[at].cost.add(stretch.cost));
            if let Some(innermost) = levels.last().filter(|_| stretch.cost.heat() > 0) {
                by_line.entry(innermost.clone()).or_default().add(stretch.cost);
            }
            lines.extend(stretch.instruction.map(|instruction| {
                let is_target = targets.contains(&instruction.address);
                Line {
                    cost: stretch.cost,
                    content: Content::Instruction { instruction, is_target },
                }
            }));
        }
        if lines.iter().all(Line::is_instruction) {
            notes.push(match &*function.dso().short_name {
                binary if binary.starts_with("[JIT]") => {
                    "the jitdump has no usable source lines for \
                    this function; those that Node.js 20 writes are damaged"
                        .to_owned()
                }
                binary => format!(
                    "{binary} has no source lines for this function; build it with -g, or install \
                     its debug file"
                ),
            });
        }
        let hot_line = |(level, cost)| Line { cost, content: source(0, level) };
        let mut hot_lines: Vec<Line> = by_line.into_iter().map(hot_line).collect();
        hot_lines.iter_mut().for_each(|line| line.unindent(usize::MAX));
        hot_lines.sort_by_key(|line| Reverse(line.cost.heat()));
        // Among instructions, indentation would only push the text away.
        let mut indentation = usize::MAX;
        if !lines.iter().any(Line::is_instruction) {
            lines =
                with_lines_between(lines, function.first_line(), |place| source(0, (None, place)));
            indentation = lines.iter().filter_map(Line::indentation).min().unwrap_or(0);
        }
        lines.iter_mut().for_each(|line| line.unindent(indentation));
        notes.extend(reader.notes());
        let (function, dso) = (function.name().to_owned(), function.dso().clone());
        Self { function, dso, total, lines, hot_lines, notes }
    }

    pub fn has_instructions(&self) -> bool {
        self.lines.iter().any(Line::is_instruction)
    }
}

/// Adds the lines of the function that lie between `sampled`, and a few around them, where their
/// text is known. It starts at `first`, if that is known.
fn with_lines_between(
    sampled: Vec<Line>,
    first: Option<SourceLine>,
    mut source: impl FnMut(SourceLine) -> Content,
) -> Vec<Line> {
    let mut quiet = |file: &Arc<str>, numbers: Range<u32>| -> Vec<Line> {
        let contents = numbers.map(|line| source(SourceLine { file: file.clone(), line }));
        let known = contents.filter(|it| matches!(it, Content::Source { text: Some(_), .. }));
        known.map(|content| Line { cost: Cost::default(), content }).collect()
    };
    let before_first =
        first.map(|first| SourceLine { line: first.line.saturating_sub(1), ..first });
    let (mut lines, mut last) = (Vec::new(), before_first);
    for line in sampled.into_iter().map(Some).chain([None]) {
        let next = match line.as_ref().map(|line| &line.content) {
            Some(Content::Source { depth: 0, place, .. }) => Some(place.clone()),
            Some(_) => {
                lines.extend(line);
                continue;
            }
            None => None,
        };
        let after = |place: &SourceLine, count: u32| {
            place.line.saturating_add(1)..place.line.saturating_add(count + 1)
        };
        match (&last, &next) {
            (Some(last), Some(next))
                if last.file == next.file && next.line.abs_diff(last.line) <= LONGEST_GAP =>
            {
                lines.extend(quiet(&last.file, after(last, 0).start..next.line));
            }
            _ => {
                // What follows an empty line may be another function.
                let rest = last.iter().flat_map(|it| quiet(&it.file, after(it, MARGIN)));
                lines.extend(rest.take_while(|line| line.indentation().is_some()));
                let before = |it: &SourceLine| it.line.saturating_sub(MARGIN)..it.line;
                lines.extend(next.iter().flat_map(|it| quiet(&it.file, before(it))));
            }
        }
        lines.extend(line);
        last = next;
    }
    lines
}

impl Line {
    /// `None` unless it has text.
    fn indentation(&self) -> Option<usize> {
        let Content::Source { text: Some(text), .. } = &self.content else { return None };
        text.find(|character| character != ' ')
    }

    fn unindent(&mut self, most: usize) {
        let count = self.indentation().unwrap_or(0).min(most);
        if let Content::Source { text: Some(text), .. } = &mut self.content {
            text.drain(..count);
        }
    }

    pub fn is_instruction(&self) -> bool {
        matches!(self.content, Content::Instruction { .. })
    }
}
