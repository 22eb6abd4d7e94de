//! What a recording of waits came to, and what it missed.

use dwell_kernel::offcpu::MAX_FRAMES;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub samples: u64,
    /// Samples whose stack does not reach its root.
    pub(super) cut: u64,
    /// Nanoseconds that count without their stack.
    pub(super) ring_full_time: u64,
    /// Nanoseconds that count without their stack or their thread.
    pub(super) totals_full_time: u64,
    pub(super) unfollowed_threads: u64,
    pub(super) failure: Option<String>,
    /// The `-m` to suggest.
    larger_ring_bytes: usize,
}

impl Summary {
    pub(super) fn new(larger_ring_bytes: usize) -> Self {
        Self { larger_ring_bytes, ..Self::default() }
    }

    /// A phrase for each cause of loss.
    pub fn losses(&self) -> Vec<String> {
        let time = |nanoseconds: u64| format!("{:.3} ms", nanoseconds as f64 / 1e6);
        let remedy = format!("try -m {}M", self.larger_ring_bytes >> 20);
        let mut losses = Vec::new();
        if self.cut > 0 {
            let count = self.cut;
            losses.push(format!(
                "{count} of the waits' stacks cut (over {MAX_FRAMES} frames, or no unwind tables)"
            ));
        }
        if self.ring_full_time > 0 {
            let time = time(self.ring_full_time);
            losses.push(format!("{time} of waits lost their stacks to a full ring ({remedy})"));
        }
        if self.totals_full_time > 0 {
            let time = time(self.totals_full_time);
            losses.push(format!(
                "{time} of waits lost their stacks and threads to a full ring and a full table of totals ({remedy})"
            ));
        }
        if self.unfollowed_threads > 0 {
            let count = self.unfollowed_threads;
            losses.push(format!(
                "the waits of {count} threads are missing: the kernel had no memory to follow them"
            ));
        }
        losses.extend(self.failure.clone());
        losses
    }
}
