//! Time off the CPU, as a source of records for the recorder.
//!
//! A [`Collector`] takes what the BPF programs send, on the thread that drains the rings. A
//! [`Resolver`] turns that into samples, on the thread that knows the processes' maps.

mod collector;
mod copies;
mod resolver;
mod summary;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use dwell_format::Attr;
use dwell_format::attr::field;
use dwell_format::offcpu::Layout;
use dwell_kernel::bpf;
pub use dwell_kernel::offcpu::Scope;
use dwell_kernel::offcpu::{Settings, Tracer};

pub use collector::{Batch, Collector};
pub use resolver::Resolver;
pub use summary::Summary;

/// Holds some milliseconds of copies from a thread that does nothing but switch.
const DEFAULT_RING_BYTES: usize = 32 << 20;
/// One ring serves every CPU, so it is larger than each of theirs.
const RINGS_PER_CPU_RING: usize = 8;
const MAX_RING_BYTES: usize = 1 << 30;

#[derive(Clone, Debug)]
pub struct Options {
    pub scope: Scope,
    pub cpus: Option<Vec<u32>>,
    /// Directories of cgroup v2.
    pub cgroups: Vec<PathBuf>,
    /// A wait this long is a sample of its own.
    pub threshold: Duration,
    pub layout: Layout,
    /// Follow frame pointers alone.
    pub frame_pointers: bool,
    pub all_cgroups: bool,
    /// The size that the user gave each CPU's ring, which can enlarge ours.
    pub ring_bytes: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bpf(#[from] bpf::Error),
    #[error("cannot read the cgroup {}: {cause}", path.display())]
    Cgroup { path: PathBuf, cause: std::io::Error },
}

/// Loads the programs, for a recording whose first event is `first_event`.
pub fn load(options: &Options, first_event: &Attr) -> Result<(Collector, Resolver), Error> {
    let cgroup_id = |path: &PathBuf| match path.metadata() {
        Ok(directory) => Ok(directory.ino()),
        Err(cause) => Err(Error::Cgroup { path: path.clone(), cause }),
    };
    let ring_bytes = options.ring_bytes.unwrap_or(0).saturating_mul(RINGS_PER_CPU_RING);
    let ring_bytes = ring_bytes.clamp(DEFAULT_RING_BYTES, MAX_RING_BYTES).next_power_of_two();
    let (tracer, rules) = Tracer::load(&Settings {
        scope: options.scope.clone(),
        cpus: options.cpus.clone(),
        cgroup_ids: options.cgroups.iter().map(cgroup_id).collect::<Result<_, _>>()?,
        threshold: options.threshold,
        frame_pointers_only: options.frame_pointers,
        key_by_cgroup: options.all_cgroups || first_event.samples(field::CGROUP),
        key_by_cpu: first_event.samples(field::CPU),
        ring_bytes: ring_bytes as u32,
    })?;
    let copies = copies::Copies::new(rules, options.frame_pointers);
    let summary = Summary::new(4 * ring_bytes / RINGS_PER_CPU_RING);
    let resolver = Resolver::new(copies, first_event, options.layout, summary);
    Ok((Collector::new(tracer, ring_bytes), resolver))
}

/// Reads a number of milliseconds, or a number with a unit.
pub fn parse_threshold(text: &str) -> Result<Duration, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let seconds_per_unit = match unit {
        "ns" => Some(1e-9),
        "us" | "µs" => Some(1e-6),
        "ms" | "" => Some(1e-3),
        "s" => Some(1.0),
        _ => None,
    };
    let seconds =
        number.parse::<f64>().ok().zip(seconds_per_unit).map(|(count, unit)| count * unit);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "expected milliseconds, or a time such as 50us, 20ms or 2s".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_in_milliseconds_unless_it_has_a_unit() {
        let cases = [
            ("500", 500_000_000),
            ("0", 0),
            ("0.5", 500_000),
            ("50us", 50_000),
            ("7ns", 7),
            ("20ms", 20_000_000),
            ("2s", 2_000_000_000),
        ];
        for (text, nanoseconds) in cases {
            assert_eq!(parse_threshold(text), Ok(Duration::from_nanos(nanoseconds)), "{text}");
        }
    }

    #[test]
    fn a_malformed_threshold_is_refused() {
        for text in ["", "-1", "ms", "5m", "inf", "NaN", "1e3", "99999999999999999999999s"] {
            assert!(parse_threshold(text).is_err(), "{text}");
        }
    }
}
