//! The tree as the script reads it.

use serde_json::json;

use super::Graph;
use super::colours::Scheme;
use super::tree::{Kind, RUNNABLE};
use crate::table::Table;

/// With the still picture, this keeps a file under 5 MB.
const BUDGET: usize = 3_500_000;
/// No more can fit, since each takes 20 bytes or more.
pub const MOST_NODES: usize = BUDGET / 20 + 1;

/// `nodes` is a flat list in drawing order. Each node is its label, depth, shade, distance from its
/// parent's start, width and own width, followed by one number for each of `parts`.
pub fn json(graph: &Graph<'_>) -> String {
    let tree = &graph.tree;
    let parts: &[&str] = match graph.scheme {
        Scheme::Code => &[],
        Scheme::Wall if tree.total().parts[RUNNABLE] == 0 => &["running", "preempted", "blocked"],
        Scheme::Wall => &["running", "preempted", "blocked", "runnable"],
        Scheme::Change => &["base", "now"],
    };

    let mut counted = hashbrown::HashSet::new();
    let kept = tree.widest(BUDGET, |node| {
        let label = tree.label(node);
        let text = counted.insert(node.label).then(|| encode(&json!([label.name, label.binary])));
        let digits = node.weights.width.max(1).ilog10() as usize + 2;
        text.map_or(0, |text| text.len() + 12) + 14 + digits * (3 + parts.len())
    });

    let mut labels = Table::default();
    let mut nodes: Vec<u64> = Vec::new();
    let mut starts = Vec::new();
    for &node in &kept {
        starts.truncate(node.depth as usize);
        let indent = node.start - starts.last().unwrap_or(&0);
        starts.push(node.start);
        let label = labels.index(tree.label(node));
        nodes.extend([label.into(), node.depth.into(), graph.shade(node) as u64, indent]);
        nodes.extend([node.weights.width, node.own]);
        nodes.extend(&node.weights.parts[..parts.len()]);
    }
    let labels = labels.values().iter().map(|label| {
        let kind = match label.kind {
            Kind::Thread => "thread",
            Kind::Inlined => "inlined",
            Kind::Kernel => "kernel",
            Kind::User | Kind::Unnamed => "",
        };
        json!([label.name, label.binary, kind])
    });
    let drawable = tree.nodes.iter().filter(|node| node.depth == 0 || node.weights.width > 0);
    encode(&json!({
        "title": graph.options.title,
        "summary": graph.summary(),
        "notes": graph.options.notes,
        "legend": graph.legend(),
        "palette": graph.scheme.palette().iter().map(|(colour, _)| colour).collect::<Vec<_>>(),
        "unit": if graph.view.is_time { None } else { Some(&graph.view.name) },
        "downward": graph.options.reverse,
        "omitted": drawable.count() - kept.len() + tree.omitted,
        "parts": parts,
        "labels": labels.collect::<Vec<_>>(),
        "nodes": nodes,
    }))
}

/// JSON with nothing that XML, or HTML that the file is pasted into, would read as markup.
fn encode(value: &serde_json::Value) -> String {
    value.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}
