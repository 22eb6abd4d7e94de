//! Tells whether the methods in a copy of a stack can have been freed since it was made.
//!
//! The walker fingerprints a method while it runs. A copy holds only its address, which another
//! method may have taken by the time we look.

use super::peek::Peek;
use super::tables::Tables;

const COUNTER_NAME: &[u8] = b"java.cls.unloadedClasses\0";

pub struct Unloading {
    /// The address of a number that grows before any class is freed.
    counter: Option<u64>,
    count: u32,
    /// When we first saw it at this count.
    since: u64,
}

impl Unloading {
    pub fn new(memory: &impl Peek, tables: &Tables) -> Self {
        // Without the performance counters, any collection may have freed a class.
        let collections = || {
            let heap = memory.pointer(0, tables.get("Universe::_collectedHeap").ok()?)?;
            Some(heap + tables.get("CollectedHeap::_total_collections").ok()?)
        };
        Self { counter: unloaded_classes(memory, tables).or_else(collections), count: 0, since: 0 }
    }

    /// The time since which no class has been freed. `now` is asked after the read.
    pub fn quiet_since(&mut self, memory: &impl Peek, now: impl FnOnce() -> u64) -> Option<u64> {
        let count = memory.half_word(self.counter?)?;
        if count != self.count {
            (self.count, self.since) = (count, now());
        }
        Some(self.since)
    }
}

/// Each performance counter is a header, its name and its value.
fn unloaded_classes(memory: &impl Peek, tables: &Tables) -> Option<u64> {
    let bound = |name| memory.pointer(0, tables.get(name).ok()?);
    let start = bound("PerfMemory::_start")?;
    let counters = memory.copy(start, bound("PerfMemory::_top")?.checked_sub(start)?)?;
    let name = counters.0.windows(COUNTER_NAME.len()).position(|it| it == COUNTER_NAME)?;
    let header = (name as u64).checked_sub(tables.get("PerfDataEntry").ok()?)?;
    let value = counters.u32(header, tables.get("PerfDataEntry::data_offset").ok()?)?;
    Some(start + header + u64::from(value))
}

/// Whether a thread has slept ever since it had left a CPU so many times.
pub fn still_sleeps(tid: u32, switches: u32) -> bool {
    let status = std::fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let counts = status.lines().filter_map(|line| line.split_once("voluntary_ctxt_switches:\t"));
    let count: u64 = counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum();
    count as u32 == switches && !status.is_empty() && !status.contains("\nState:\tR")
}
