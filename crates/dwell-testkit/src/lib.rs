//! What dwell's tests share: workloads, outside tools and the guest.
//!
//! Internal to dwell: this interface may change in any release. It serves tests alone, so
//! every failure is a panic that says what was tried.

mod guest;
mod manual;
mod needs;
mod process;
mod recording;
mod runtimes;
mod scratch;
mod script;
mod workload;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use guest::{Arch, Boot, Guest};
pub use manual::{Page, manual_pages};
pub use needs::{CorpusFile, corpus, corpus_files, has_root, has_tool, skip, tool_cache};
pub use process::{Outcome, Run, Running};
pub use recording::Recording;
pub use runtimes::{go, jdk, python};
pub use rustix::process::Signal;
pub use scratch::{Scratch, dwell_binary};
pub use script::{ScriptFrame, ScriptSample, parse_script, period_under};
pub use workload::{Phases, compile, workload, workload_with};

/// How long anything may take before it counts as hung. Generous, for loaded machines.
const PATIENCE: Duration = Duration::from_secs(180);

/// The top of the checkout.
pub fn repository() -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).expect("the crate lies two levels down").to_owned()
}

/// Polls `condition` until it holds. `what` completes the sentence "gave up waiting for".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Asserts that `measured` is within `percent` of `expected`.
#[track_caller]
pub fn assert_within(what: &str, measured: u64, expected: u64, percent: f64) {
    let error = 100.0 * measured.abs_diff(expected) as f64 / expected.max(1) as f64;
    assert!(error <= percent, "{what}: {measured} is {error:.1}% from {expected}, over {percent}%");
}
