//! Every event that has a name on this machine.

use std::io;

use super::{Sysfs, names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Hardware,
    Software,
    Tool,
    Cache,
    Pmu,
    Tracepoint,
}

#[derive(Debug)]
pub struct Entry {
    /// The usual name, then its aliases.
    pub names: Vec<String>,
    pub category: Category,
}

/// The events, and why tracepoints are missing if they are. Hardware and cache events are listed
/// whether or not this CPU has them: only opening one tells.
pub fn catalog(sysfs: &Sysfs) -> (Vec<Entry>, Option<io::Error>) {
    let mut entries = Vec::new();
    let mut add = |category, names| entries.push(Entry { names, category });
    for (category, table) in
        [(Category::Hardware, names::HARDWARE), (Category::Software, names::SOFTWARE)]
    {
        for aliases in table {
            add(category, aliases.iter().map(|&name| name.to_owned()).collect());
        }
    }
    for &(name, _) in names::TOOLS {
        add(Category::Tool, vec![name.to_owned()]);
    }
    for name in names::cache_events() {
        add(Category::Cache, vec![name]);
    }
    for pmu in sysfs.pmus() {
        for event in pmu.event_names() {
            add(Category::Pmu, vec![format!("{}/{event}/", pmu.name)]);
        }
    }
    let tracepoints = sysfs.tracepoints(|_| true);
    for tracepoint in tracepoints.iter().flatten() {
        add(Category::Tracepoint, vec![format!("{}:{}", tracepoint.system, tracepoint.name)]);
    }
    (entries, tracepoints.err())
}
