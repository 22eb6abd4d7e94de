//! The picture that shows where no script runs.

use std::fmt;
use std::io::{self, Write};

use super::Graph;
use super::colours::Scheme;
use super::tree::{Kind, Node};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: f64 = 18.0;
/// The advance of the 12-pixel monospace font.
const CHARACTER: f64 = 7.25;
const THINNEST: f64 = 0.5;
const BUDGET: usize = 1_000_000;
const LONGEST_TOOLTIP: usize = 200;

/// Writes the document's opening and the picture, and leaves the `svg` element open.
pub fn open(graph: &Graph<'_>, out: &mut dyn Write) -> io::Result<()> {
    let tree = &graph.tree;
    let scale = (WIDTH - 2.0 * MARGIN) / tree.total().width.max(1) as f64;
    let is_visible = |node: &Node| node.weights.width as f64 * scale >= THINNEST;
    let mut nodes = tree.widest(BUDGET, |node| match is_visible(node) {
        true => frame(graph, node, scale, 0.0).len(),
        false => BUDGET,
    });
    nodes.retain(|node| is_visible(node));

    let rows = f64::from(nodes.iter().map(|node| node.depth + 1).max().unwrap_or(0));
    let top = ROW * (4 + graph.options.notes.len()) as f64;
    let height = top + rows * ROW + MARGIN;
    let title = Text(graph.options.title);
    writeln!(
        out,
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<title>{title}</title>
<g id="still" font-family="monospace" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="20" font-size="15" font-weight="bold">{title}</text>"##
    )?;
    let mut y = 20.0;
    for line in [&graph.summary()].into_iter().chain(graph.options.notes) {
        y += ROW;
        let line = shorten(line, ((WIDTH - 2.0 * MARGIN) / CHARACTER) as usize);
        writeln!(out, r#"<text x="{MARGIN}" y="{y}">{}</text>"#, Text(&line))?;
    }
    let mut x = MARGIN;
    for (colour, meaning) in graph.legend() {
        writeln!(out, r#"<rect x="{x}" y="{}" width="12" height="12" fill="{colour}"/>"#, y + 8.0)?;
        writeln!(out, r#"<text x="{}" y="{}">{meaning}</text>"#, x + 16.0, y + ROW)?;
        x += 32.0 + meaning.len() as f64 * CHARACTER;
    }
    for node in nodes {
        let depth = f64::from(node.depth);
        let row = if graph.options.reverse { depth } else { rows - 1.0 - depth };
        out.write_all(frame(graph, node, scale, top + row * ROW).as_bytes())?;
    }
    writeln!(out, "</g>")
}

fn frame(graph: &Graph<'_>, node: &Node, scale: f64, y: f64) -> String {
    let label = graph.tree.label(node);
    let (x, width) = (MARGIN + node.start as f64 * scale, node.weights.width as f64 * scale);
    let tooltip = shorten(&label.name, LONGEST_TOOLTIP);
    let mut svg = format!("<g><title>{}: {}</title>", Text(&tooltip), graph.describe(node.weights));

    let stripes = match graph.scheme {
        Scheme::Wall => node.weights.parts.into_iter().enumerate().collect(),
        _ => vec![(graph.shade(node), node.weights.width)],
    };
    // Wide frames give up a pixel to stand apart from their neighbours.
    let shrink = if width > 4.0 { (width - 1.0) / width } else { 1.0 };
    let mut left = x;
    for (shade, weight) in stripes.into_iter().filter(|&(_, weight)| weight > 0) {
        let (width, fill) = (weight as f64 * scale * shrink, graph.scheme.palette()[shade].0);
        svg += &format!(
            r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="{}" fill="{fill}"/>"#,
            ROW - 1.0
        );
        left += width;
    }

    let room = ((width - 6.0) / CHARACTER) as usize;
    if room >= 3 {
        let style = if label.kind == Kind::Kernel { r#" font-style="italic""# } else { "" };
        let name = shorten(&label.name, room);
        svg +=
            &format!(r#"<text x="{:.1}" y="{}"{style}>{}</text>"#, x + 3.0, y + 13.0, Text(&name));
    }
    svg + "</g>\n"
}

fn shorten(text: &str, characters: usize) -> String {
    match text.chars().nth(characters) {
        Some(_) => text.chars().take(characters - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Displays as the content of an element. Titles and notes may hold anything, as paths do.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = dwell_format::text::printable(self.0.as_bytes());
        out.write_str(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    }
}
