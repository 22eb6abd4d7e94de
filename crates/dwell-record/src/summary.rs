//! What a recording holds, and what it lacks.

use std::fmt;

use dwell_format::text::counted;

use crate::CallGraph;
use crate::stacks::Cuts;

/// Records that found their ring full.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    pub samples: u64,
    pub tracking: u64,
}

/// Displays as the closing line.
#[derive(Debug, Default)]
pub struct Summary {
    pub(crate) name: String,
    pub(crate) samples: u64,
    pub(crate) bytes: u64,
    pub(crate) lost: Lost,
    pub(crate) dropped_by_hardware: u64,
    pub(crate) throttled: u64,
    pub(crate) cuts: Cuts,
    pub(crate) off_cpu_losses: Vec<String>,
    pub(crate) ring_bytes: usize,
    /// The limit on locked memory set the rings' size.
    pub(crate) rings_shrunk: bool,
    pub(crate) stack_bytes: usize,
}

impl Summary {
    /// Whether records are missing, which not even a quiet recording should pass over.
    pub fn lost_records(&self) -> bool {
        self.lost.samples + self.lost.tracking + self.dropped_by_hardware > 0
    }

    /// A phrase for each cause, with what helps.
    fn losses(&self) -> Vec<String> {
        let larger_rings = if self.rings_shrunk {
            "raise kernel.perf_event_mlock_kb or `ulimit -l` for larger rings".to_owned()
        } else {
            format!("try -m {}M", (4 * self.ring_bytes).div_ceil(1 << 20))
        };
        let (copied, most) = (self.stack_bytes, CallGraph::MAX_STACK_BYTES as usize);
        let larger_copies = if copied < most { format!("dwarf,{most}") } else { "fp".to_owned() };
        let causes = [
            (self.lost.samples, "sample", format!("lost to a full ring ({larger_rings}, or a lower -F)")),
            (self.lost.tracking, "task or map record", format!("lost, so some names may be wrong ({larger_rings})")),
            (self.dropped_by_hardware, "sample", "dropped by the PMU (try a lower -F)".into()),
            (self.throttled, "pause", "in sampling forced by the kernel (try a lower -F)".into()),
            (self.cuts.by_copy_size, "stack", format!("cut at {copied} bytes (try --call-graph {larger_copies})")),
            (self.cuts.by_depth, "stack", "cut at the limit on frames (try --call-graph dwarf, or raise kernel.perf_event_max_stack)".into()),
            (self.cuts.unreadable, "stack", "cut where unwinding failed".into()),
        ];
        let present = causes.into_iter().filter(|&(count, ..)| count > 0);
        let phrases =
            present.map(|(count, noun, cause)| format!("{} {cause}", counted(count, noun)));
        phrases.chain(self.off_cpu_losses.iter().cloned()).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (samples, megabytes) = (counted(self.samples, "sample"), self.bytes as f64 / 1e6);
        let mut losses = self.losses();
        if losses.is_empty() {
            losses.push("nothing lost".into());
        }
        write!(out, "wrote {samples} ({megabytes:.3} MB) to {}; {}", self.name, losses.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_loss_comes_with_its_remedy() {
        let mut summary =
            Summary { name: "a.data".into(), samples: 1, bytes: 2000, ..Summary::default() };
        assert_eq!(summary.to_string(), "wrote 1 sample (0.002 MB) to a.data; nothing lost");
        (summary.lost.samples, summary.ring_bytes) = (5, 1 << 20);
        (summary.cuts.by_copy_size, summary.stack_bytes) = (1, 8192);
        let expected = [
            "5 samples lost to a full ring (try -m 4M, or a lower -F)",
            "1 stack cut at 8192 bytes (try --call-graph dwarf,65528)",
        ];
        assert_eq!(summary.losses(), expected);
    }
}
