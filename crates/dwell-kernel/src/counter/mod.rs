//! Counting events, in three ways that share nothing but their results.
//!
//! - [`OwnCounters`] are opened on the target itself.
//! - [`ProgramCounters`] are opened on every CPU, and probes read them around a BPF program.
//! - [`SharedCounters`] belong to no one command, and BPF reads them at each context switch.

mod execs;
mod helper;
mod hotplug;
mod loaded;
mod own;
mod program;
mod registry;
mod shared;
mod sys;
mod totals;

use std::io;
use std::rc::Rc;

use dwell_format::attr::{flag, read_format};

use crate::bpf;
use crate::event::{EventFd, EventSpec, OpenCall, OpenError, Place};
use crate::target::Cgroup;

pub use execs::ExecWatch;
pub use helper::check_multiplexing;
pub use hotplug::HotplugWatch;
pub use loaded::LoadedProgram;
pub use own::OwnCounters;
pub use program::{ProgramCounters, check_probes};
pub use shared::SharedCounters;

/// The BPF programs loop over the events, and the verifier walks every turn.
const MAX_BPF_EVENTS: usize = 64;
const UNCORE_IN_BPF: &str = "BPF cannot divide the count of an uncore PMU";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Bpf(#[from] bpf::Error),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("there is no BPF program '{wanted}'; {loaded}")]
    NoProgram { wanted: String, loaded: String },
    #[error("several BPF programs are called '{name}': choose among the ids {ids}")]
    AmbiguousProgram { name: String, ids: String },
    #[error("{0} counts at most {MAX_BPF_EVENTS} events at once")]
    TooManyEvents(&'static str),
    #[error("'{0}' is in a group, and shared counters cannot be grouped: drop the braces")]
    SharedGroup(String),
}

impl Error {
    fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { action: action.into(), cause }
    }
}

/// One event to count.
#[derive(Clone, Debug)]
pub struct Request {
    pub spec: EventSpec,
    /// Its place among the cgroups of [`Watched::Cpus`].
    pub cgroup: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Watched<'a> {
    Threads {
        tids: &'a [u32],
        /// Count them only while on these CPUs.
        cpus: Option<&'a [u32]>,
        /// What they start counts as their own.
        inherit: bool,
        /// Counting begins at their exec.
        from_exec: bool,
    },
    Cpus {
        cpus: &'a [u32],
        cgroups: &'a [Cgroup],
    },
}

/// A raw count, with the nanoseconds for which it was wanted and those for which it had a counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Reading {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            value: self.value.saturating_add(other.value),
            enabled: self.enabled.saturating_add(other.enabled),
            running: self.running.saturating_add(other.running),
        }
    }

    /// The count that a counter of its own would have reached.
    pub fn scaled(self) -> u64 {
        if self.running == 0 || self.running >= self.enabled {
            return self.value;
        }
        let product = u128::from(self.value) * u128::from(self.enabled);
        u64::try_from(product / u128::from(self.running)).unwrap_or(u64::MAX)
    }
}

/// Where a count was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub cpu: Option<u32>,
    pub thread: Option<u32>,
    pub program: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Count {
    /// The request's position.
    pub request: usize,
    pub origin: Origin,
    /// The total since the start, or why the event is not supported.
    pub reading: Result<Reading, Rc<str>>,
    /// False if `enabled` includes time on CPUs that the event was never meant to cover.
    pub scalable: bool,
}

pub trait Counters {
    fn start(&mut self) -> Result<(), Error>;

    /// Makes the next read the last, so that its counts cover the same span.
    fn stop(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Appends one count for each request and origin, always in the same order.
    fn read(&mut self, counts: &mut Vec<Count>) -> Result<(), Error>;

    /// What the counts leave out.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Sees each `perf_event_open` call.
pub type Observer<'a> = &'a mut dyn FnMut(OpenCall);

/// Opens a stopped counter, or a member that follows its leader. The inner error says why this
/// machine cannot count the event, which does not stop the others.
fn open_counter(
    spec: &mut EventSpec,
    place: Place,
    leader: Option<&EventFd>,
    observe: Observer,
) -> Result<Result<EventFd, Rc<str>>, OpenError> {
    spec.attr.read_format = read_format::TOTAL_TIME_ENABLED | read_format::TOTAL_TIME_RUNNING;
    spec.attr.set_flag(flag::DISABLED, leader.is_none());
    match spec.open_observed(place, leader, observe) {
        Ok(fd) => Ok(Ok(fd)),
        Err(error) if error.is_unsupported() => Ok(Err(error.reason.into())),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scaling_survives_counts_whose_product_overflows() {
        let reading = Reading { value: 1 << 50, enabled: 4 << 40, running: 1 << 40 };
        assert_eq!(reading.scaled(), 1 << 52);
    }
}
