//! Names for the events of a recording that lost or never had them.

use crate::Attr;
use crate::attr::{flag, kind};

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 12] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
    "dummy",
    "bpf-output",
    "cgroup-switches",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [(&str, &str); 3] =
    [("loads", "load-misses"), ("stores", "store-misses"), ("prefetches", "prefetch-misses")];

pub(crate) fn from_attr(attr: &Attr) -> String {
    // The upper half of a hardware config is the PMU of a hybrid CPU.
    let config = attr.config as u32 as usize;
    let known = match attr.kind {
        kind::HARDWARE => HARDWARE.get(config).map(|name| name.to_string()),
        kind::SOFTWARE => SOFTWARE.get(config).map(|name| name.to_string()),
        kind::HW_CACHE => cache_name(config),
        kind::TRACEPOINT => return format!("tracepoint:{}", attr.config),
        kind::RAW => Some(format!("raw {:#x}", attr.config)),
        kind::BREAKPOINT => Some(format!("mem:{:#x}", attr.config1)),
        _ => None,
    };
    let mut name = known.unwrap_or_else(|| format!("{}/config={:#x}/", attr.kind, attr.config));
    let levels = [(flag::EXCLUDE_KERNEL, 'k'), (flag::EXCLUDE_USER, 'u'), (flag::EXCLUDE_HV, 'h')];
    let mut modifiers = String::new();
    if levels.iter().any(|&(excluded, _)| attr.has_flag(excluded)) {
        modifiers
            .extend(levels.iter().filter(|level| !attr.has_flag(level.0)).map(|level| level.1));
    }
    let precise = (attr.flags & flag::PRECISE_IP) >> flag::PRECISE_IP_SHIFT;
    modifiers.push_str(&"p".repeat(precise as usize));
    if !modifiers.is_empty() {
        name.push(':');
        name.push_str(&modifiers);
    }
    name
}

fn cache_name(config: usize) -> Option<String> {
    let cache = CACHES.get(config & 0xff)?;
    let (access, miss) = CACHE_OPERATIONS.get(config >> 8 & 0xff)?;
    Some(format!("{cache}-{}", if config >> 16 == 0 { access } else { miss }))
}
