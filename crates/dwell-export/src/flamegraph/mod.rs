//! A flame graph as one SVG file.
//!
//! The file holds a still picture, for image viewers, and the tree as JSON. In a browser a script
//! replaces the picture with one drawn from the tree, so zooming reveals frames too thin to draw.

mod change;
mod colours;
mod data;
mod still;
mod thin;
mod tree;

use std::io::{self, Write};

use dwell_analysis::report::{Nanoseconds, View};

use colours::Scheme;
use tree::{Tree, Weights};

/// The samples to draw.
pub use dwell_analysis::compare::Side as Input;

pub struct Options<'a> {
    pub title: &'a str,
    /// Start at the sampled functions, with their callers below.
    pub reverse: bool,
    /// Leave out the level that names the thread.
    pub merge_threads: bool,
    /// An earlier profile of the same event, to compare with.
    pub base: Option<Input<'a>>,
    /// Scale the base to the total of the input.
    pub normalize: bool,
    /// By how much two runs of one build may differ, as a fraction.
    pub drift: f64,
    /// What was lost or cut, printed under the title.
    pub notes: &'a [String],
    /// For tests: spare memory as if the profile were huge.
    pub is_cramped: bool,
}

pub fn write(input: Input<'_>, options: &Options<'_>, out: &mut dyn Write) -> io::Result<()> {
    let scheme = match options.base {
        Some(_) => Scheme::Change,
        None if input.view.is_wall => Scheme::Wall,
        None => Scheme::Code,
    };
    let tree = Tree::new(input, scheme, options);
    let graph = Graph { tree, scheme, view: input.view, options };
    still::open(&graph, out)?;
    writeln!(out, r#"<script id="data" type="application/json">{}</script>"#, data::json(&graph))?;
    writeln!(out, "<style>\n{}</style>", include_str!("style.css"))?;
    writeln!(out, "<script>//<![CDATA[\n{}//]]></script>\n</svg>", include_str!("viewer.js"))
}

struct Graph<'a> {
    tree: Tree<'a>,
    scheme: Scheme,
    view: &'a View,
    options: &'a Options<'a>,
}

impl Graph<'_> {
    fn amount(&self, weight: u64) -> String {
        if self.view.is_time { Nanoseconds(weight).to_string() } else { weight.to_string() }
    }

    /// `weights` in real units.
    fn describe(&self, weights: Weights) -> String {
        match self.scheme {
            Scheme::Change => {
                let (base, now) = (weights.parts[tree::BASE], weights.parts[tree::NOW]);
                format!("{} → {}", self.amount(base), self.amount(now))
            }
            _ => self.amount(weights.width),
        }
    }

    /// What the graph measures, and how much of it there is.
    fn summary(&self) -> String {
        let total = self.describe(self.tree.total());
        let mut text = match self.view {
            View { is_path: true, .. } => format!("{total} on the critical path"),
            View { is_wall: true, .. } => format!("{total} of wall-clock time, over all threads"),
            View { is_time: true, name, .. } => format!("{total} of {name}"),
            View { name, .. } => format!("{total} {name}"),
        };
        if self.options.normalize {
            text += "; the base is scaled to this total";
        }
        if self.scheme == Scheme::Change {
            text += "; each stack is as wide as its larger side";
        }
        if self.options.reverse {
            text += "; callers are below";
        }
        text
    }

    /// The colours in use, each with its meaning.
    fn legend(&self) -> Vec<(&'static str, String)> {
        let total = self.tree.total();
        let mut used = vec![self.scheme == Scheme::Change; self.scheme.palette().len()];
        self.tree.nodes.iter().for_each(|node| used[self.shade(node)] = true);
        if self.scheme == Scheme::Code {
            self.tree.omitted_kinds.iter().for_each(|&kind| used[kind as usize] = true);
        }
        let entries = self.scheme.palette().iter().enumerate();
        entries
            .filter_map(|(index, &(colour, meaning))| match self.scheme {
                Scheme::Wall if index == tree::RUNNABLE && total.parts[index] == 0 => None,
                Scheme::Wall => {
                    Some((colour, format!("{meaning} {}", self.amount(total.parts[index]))))
                }
                _ => used[index].then(|| (colour, meaning.to_owned())),
            })
            .collect()
    }

    fn shade(&self, node: &tree::Node) -> usize {
        self.scheme.shade(self.tree.label(node).kind, node.weights, node.verdict)
    }
}
