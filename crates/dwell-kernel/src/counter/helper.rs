//! Which helper the BPF programs read counters with.
//!
//! `bpf_perf_event_read_value` gives a count with the times that scale it. Linux 6.12.122 offers it
//! to no program: a backport took it out of the tracing programs' list, as a duplicate of an entry
//! in the common list that only later kernels have. The older `bpf_perf_event_read` gives the count
//! alone, so there each counter is pinned: it then counts all the time, or its reads fail.

use std::sync::LazyLock;

use dwell_format::attr::flag;
use libbpf_rs::ProgramType;
use libbpf_rs::libbpf_sys::BPF_FUNC_perf_event_read_value;

use super::Count;
use crate::bpf;
use crate::event::EventSpec;

/// Whether BPF can learn for how long an event had a counter.
pub fn has_times() -> bool {
    static HAS_TIMES: LazyLock<bool> = LazyLock::new(|| {
        let helper = BPF_FUNC_perf_event_read_value;
        let probe = || ProgramType::RawTracepoint.is_helper_supported(helper);
        // A probe that itself fails proves nothing.
        bpf::attempt("probe a helper", probe).unwrap_or(true)
    });
    *HAS_TIMES
}

/// Makes an event fit for the helper that will read it.
pub fn adapt(spec: &mut EventSpec) {
    if !has_times() {
        spec.attr.set_flag(flag::PINNED, true);
    }
}

const NO_MULTIPLEXING: &str = "this kernel lacks the BPF helper bpf_perf_event_read_value, a fault \
    of Linux 6.12.122, so events cannot take turns: those that get a counter are exact, and the \
    others are not counted; count fewer at once, or boot another kernel";

/// Fails if events that BPF reads cannot take turns on the hardware's counters.
pub fn check_multiplexing() -> Result<(), &'static str> {
    has_times().then_some(()).ok_or(NO_MULTIPLEXING)
}

/// The reason, if one of these pinned events got no counter.
pub fn crowding(counts: &[Count]) -> Option<&'static str> {
    let mut readings = counts.iter().filter_map(|count| count.reading.as_ref().ok());
    check_multiplexing().err().filter(|_| readings.any(|each| each.running < each.enabled))
}
