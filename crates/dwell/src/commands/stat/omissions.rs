//! What ends counting without a counter showing it: a change of credentials, or of CPUs.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use dwell_kernel::counter::{ExecWatch, HotplugWatch, Request, Watched};
use dwell_kernel::target::{Lifetime, Wake};

use super::print::Printer;

pub struct Omissions {
    execs: Option<ExecWatch>,
    cpus: Option<HotplugWatch>,
}

impl Omissions {
    /// Call this before opening the counters.
    pub fn watch_cpus(requests: &[Request], watched: Watched, chosen: Option<&[u32]>) -> Self {
        let is_on_cpus = |request: &Request| {
            request.spec.shared_counter || matches!(watched, Watched::Cpus { .. })
        };
        let cpus = kernel_events(requests).any(is_on_cpus).then(|| HotplugWatch::start(chosen));
        Self { execs: None, cpus }
    }

    /// Call this after opening the counters, which come first if descriptors run short.
    pub fn watch_execs(&mut self, requests: &[Request], watched: Watched, printer: &mut Printer) {
        let Watched::Threads { tids, inherit, .. } = watched else { return };
        if kernel_events(requests).all(|Request { spec, .. }| spec.shared_counter || spec.uncore) {
            return;
        }
        match ExecWatch::open(tids, inherit) {
            Ok(watch) => self.execs = Some(watch),
            Err(cause) => printer.note(format!(
                "an exec of a setuid or setgid program ends a task's counters, and dwell cannot \
                 watch for that here: {cause}"
            )),
        }
    }

    /// [`Lifetime::wait_or_wake`], while keeping up with the target's execs.
    pub fn wait(
        &mut self,
        life: &mut Lifetime,
        until: Option<Instant>,
        wake: &[BorrowedFd],
    ) -> Wake {
        loop {
            let left = until.map(|until| until.saturating_duration_since(Instant::now()));
            let Some(execs) = &mut self.execs else { return life.wait_or_wake(left, wake) };
            let left = left.unwrap_or(Duration::MAX);
            let woken = life.wait_or_wake(Some(left.min(ExecWatch::PATIENCE)), wake);
            execs.drain();
            if woken != Wake::TimedOut || left <= ExecWatch::PATIENCE {
                return woken;
            }
        }
    }

    pub fn say(&mut self, printer: &mut Printer) {
        let execs = self.execs.iter_mut().flat_map(ExecWatch::warnings);
        for warning in execs.chain(self.cpus.iter().flat_map(HotplugWatch::warnings)) {
            printer.warn(warning);
        }
    }
}

fn kernel_events(requests: &[Request]) -> impl Iterator<Item = &Request> {
    requests.iter().filter(|request| request.spec.tool.is_none())
}
