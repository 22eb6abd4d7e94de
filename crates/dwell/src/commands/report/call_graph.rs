//! The value of `-g`.

use dwell_analysis::report::{NodeKey, Order};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    Graph,
    /// A graph whose shares are of the parent, not of the whole.
    Fractal,
    Flat,
    Folded,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Percent,
    Period,
    Count,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallGraph {
    pub style: Style,
    /// In percent.
    pub threshold: Option<f64>,
    /// The most branches at a fork, or chains in a list.
    pub limit: Option<usize>,
    pub order: Option<Order>,
    pub key: NodeKey,
    pub value: Value,
}

impl CallGraph {
    /// Words in any order. The first number is the threshold and the second the limit.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut graph = Self::default();
        for word in text.split(',').filter(|word| !word.is_empty()) {
            match word {
                "graph" => graph.style = Style::Graph,
                "fractal" => graph.style = Style::Fractal,
                "flat" => graph.style = Style::Flat,
                "folded" => graph.style = Style::Folded,
                "none" => graph.style = Style::None,
                "caller" => graph.order = Some(Order::Caller),
                "callee" => graph.order = Some(Order::Callee),
                "function" => graph.key = NodeKey::Function,
                "srcline" => graph.key = NodeKey::Line,
                "address" => graph.key = NodeKey::Address,
                "percent" => graph.value = Value::Percent,
                "period" => graph.value = Value::Period,
                "count" => graph.value = Value::Count,
                _ if !word.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                    return Err(format!(
                        "unknown word '{word}'; use graph, fractal, flat, folded or none; \
                         a threshold in percent; caller or callee; function, srcline or address; \
                         percent, period or count"
                    ));
                }
                _ if graph.threshold.is_none() => graph.threshold = Some(parse_percent(word)?),
                _ => {
                    let limit = word.parse().map_err(|_| format!("'{word}' is not a count"))?;
                    graph.limit = (limit > 0).then_some(limit);
                }
            }
        }
        Ok(graph)
    }
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or_else(|| format!("'{text}' is not a percentage from 0 to 100"))
}
