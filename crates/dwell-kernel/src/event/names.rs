//! The events that the kernel defines for every machine, by perf's names.

use dwell_format::attr::kind;

use super::Tool;

/// Each event's names, the usual one first. Its position is its `config`.
pub const HARDWARE: &[&[&str]] = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

pub const SOFTWARE: &[&[&str]] = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

pub const TOOLS: &[(&str, Tool)] = &[
    ("duration_time", Tool::Duration),
    ("user_time", Tool::UserTime),
    ("system_time", Tool::SystemTime),
];

const CACHES: &[&[&str]] = &[
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
/// Singular, plural, then other spellings.
const OPERATIONS: &[&[&str]] = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: &[&[&str]] = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// The events of Arm's architecture that generic ones stand for, the better one first.
const ON_ARM: &[(&str, &str)] = &[
    ("cycles", "cpu_cycles"),
    ("instructions", "inst_retired"),
    ("cache-references", "l1d_cache"),
    ("cache-misses", "l1d_cache_refill"),
    ("branches", "br_retired"),
    ("branches", "pc_write_retired"),
    ("branch-misses", "br_mis_pred"),
    ("bus-cycles", "bus_cycles"),
    ("stalled-cycles-frontend", "stall_frontend"),
    ("stalled-cycles-backend", "stall_backend"),
    ("L1-dcache-loads", "l1d_cache"),
    ("L1-dcache-load-misses", "l1d_cache_refill"),
    ("L1-icache-loads", "l1i_cache"),
    ("L1-icache-load-misses", "l1i_cache_refill"),
    ("LLC-loads", "ll_cache_rd"),
    ("LLC-load-misses", "ll_cache_miss_rd"),
    ("dTLB-loads", "l1d_tlb"),
    ("dTLB-load-misses", "l1d_tlb_refill"),
    ("iTLB-loads", "l1i_tlb"),
    ("iTLB-load-misses", "l1i_tlb_refill"),
    ("branch-loads", "br_pred"),
    ("branch-load-misses", "br_mis_pred"),
];

/// The names under which an Arm PMU may list a generic event.
pub fn on_arm(kind: u32, config: u64) -> impl Iterator<Item = &'static str> {
    ON_ARM.iter().filter(move |(name, _)| look_up(name) == Some((kind, config))).map(|it| it.1)
}

/// The attr type and config of a hardware, software or cache event.
pub fn look_up(name: &str) -> Option<(u32, u64)> {
    let position = |table: &[&[&str]]| table.iter().position(|names| names.contains(&name));
    position(HARDWARE)
        .map(|config| (kind::HARDWARE, config as u64))
        .or_else(|| position(SOFTWARE).map(|config| (kind::SOFTWARE, config as u64)))
        .or_else(|| cache_config(name).map(|config| (kind::HW_CACHE, config)))
}

/// Every cache event, by its usual name.
pub fn cache_events() -> Vec<String> {
    let mut events = Vec::new();
    for (cache, names) in CACHES.iter().enumerate() {
        for (operation, verbs) in OPERATIONS.iter().enumerate() {
            if cache_has(cache, operation) {
                events.push(format!("{}-{}", names[0], verbs[1]));
                events.push(format!("{}-{}-misses", names[0], verbs[0]));
            }
        }
    }
    events
}

/// `CACHE[-OPERATION][-RESULT]`, the last two in either order.
fn cache_config(name: &str) -> Option<u64> {
    let (cache, mut rest) = strip_word(name, CACHES)?;
    let (mut operation, mut result) = (None, None);
    while let Some(words) = rest.strip_prefix('-') {
        if let (None, Some((found, after))) = (operation, strip_word(words, OPERATIONS)) {
            (operation, rest) = (Some(found), after);
        } else if let (None, Some((found, after))) = (result, strip_word(words, RESULTS)) {
            (result, rest) = (Some(found), after);
        } else {
            return None;
        }
    }
    let (operation, result) = (operation.unwrap_or(0), result.unwrap_or(0));
    cache_has(cache, operation).then_some((cache | operation << 8 | result << 16) as u64)
}

/// Nothing stores to the instruction cache, and the iTLB and the branch predictor only load.
fn cache_has(cache: usize, operation: usize) -> bool {
    !matches!((CACHES[cache][0], operation), ("L1-icache", 1) | ("iTLB" | "branch", 1 | 2))
}

/// Which row of `table` starts `text` as a whole word, and what follows it.
fn strip_word<'a>(text: &'a str, table: &[&[&str]]) -> Option<(usize, &'a str)> {
    table.iter().enumerate().find_map(|(row, words)| {
        words.iter().find_map(|word| {
            let (start, rest) = text.split_at_checked(word.len())?;
            let is_whole = rest.is_empty() || rest.starts_with('-');
            (is_whole && start.eq_ignore_ascii_case(word)).then_some((row, rest))
        })
    })
}
