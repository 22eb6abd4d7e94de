//! When checkpoints are made, and their two halves.
//!
//! The first half switches the kernel's totals and lists the open waits. The second collects the
//! totals, once no program can be adding to them. In between the stream is held back, so that the
//! checkpoint takes its place exactly at its time.

use std::time::{Duration, Instant};

use dwell_kernel::system;

use super::{Pass, Sources};
use crate::budget::Budget;
use crate::stream::{Ask, Checkpoint, Kind, Loss, Reporter};
use crate::{Error, nanoseconds};

/// A BPF program that was running when a checkpoint began is long done after this.
const SETTLING_TIME: Duration = Duration::from_millis(20);
/// It is done after this too, unless a hypervisor has stalled it.
const HURRIED_SETTLING_TIME: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct Cadence {
    pub interval: Duration,
    /// A wait that has been open this long is listed. At most the interval, since the kernel's
    /// stacks are forgotten unless they are used.
    pub long_wait: Duration,
    /// A wait is listed with its kernel frames until it has been open this long.
    pub framed_wait: Duration,
    /// A ring can begin a file at any checkpoint, and cuts no wait to end one.
    pub feeds_ring: bool,
}

impl Default for Cadence {
    fn default() -> Self {
        let second = Duration::from_secs(1);
        Self { interval: second, long_wait: second, framed_wait: second, feeds_ring: false }
    }
}

pub struct Checkpoints {
    cadence: Cadence,
    /// When the latest began.
    began: Instant,
    settling: Option<Checkpoint>,
    /// For the next one.
    asks: Vec<Ask>,
    pub is_urgent: bool,
    /// The waits that began before this have been listed with their kernel frames.
    framed_until: u64,
}

impl Checkpoints {
    pub fn new(cadence: Cadence) -> Self {
        let (settling, asks, is_urgent, framed_until) = Default::default();
        Self { cadence, began: Instant::now(), settling, asks, is_urgent, framed_until }
    }

    /// No pass may have a later horizon.
    pub fn holds_at(&self) -> u64 {
        self.settling.as_ref().map_or(u64::MAX, |checkpoint| checkpoint.at)
    }
}

impl Sources {
    pub fn ask(&mut self, ask: Ask) {
        self.checkpoints.asks.push(ask);
    }

    pub fn is_checkpoint_due(&self) -> bool {
        let Checkpoints { cadence, began, settling, asks, is_urgent, .. } = &self.checkpoints;
        match settling {
            Some(_) => began.elapsed() >= SETTLING_TIME,
            None => *is_urgent || !asks.is_empty() || began.elapsed() >= cadence.interval,
        }
    }

    /// Does the half that is due, if any.
    pub(super) fn step_checkpoint(&mut self, pass: &mut Pass) -> Result<(), Error> {
        if !self.is_checkpoint_due() {
            return Ok(());
        }
        match self.checkpoints.settling.take() {
            Some(checkpoint) => self.end_checkpoint(checkpoint, pass),
            None => self.begin_checkpoint(None),
        }
    }

    /// Makes way for a checkpoint whose time is not ours to choose.
    pub(super) fn hurry_checkpoint(
        &mut self,
        budget: &Budget,
        send: impl Fn(Pass),
    ) -> Result<(), Error> {
        let Some(checkpoint) = self.checkpoints.settling.take() else { return Ok(()) };
        std::thread::sleep(HURRIED_SETTLING_TIME.saturating_sub(self.checkpoints.began.elapsed()));
        let mut pass = Pass::new(self.clock);
        self.end_checkpoint(checkpoint, &mut pass)?;
        send(self.drain(pass, budget).0);
        Ok(())
    }

    /// `enables` says whether waits count from here on, if that changes.
    pub(super) fn begin_checkpoint(&mut self, enables: Option<bool>) -> Result<(), Error> {
        // The clock may have been set back.
        let (at, state) = (self.clock.now().max(self.horizon), &mut self.checkpoints);
        let Cadence { long_wait, framed_wait, feeds_ring, .. } = state.cadence;
        let ago = |time| at.saturating_sub(nanoseconds(time));
        let asks = std::mem::take(&mut state.asks);
        let cuts = enables == Some(false) || !(asks.is_empty() || feeds_ring);
        let listed = match enables {
            _ if cuts || !asks.is_empty() => 0..u64::MAX,
            // None of them has counted so far, and the program that enables is waiting for us.
            Some(_) => 0..0,
            None => std::mem::replace(&mut state.framed_until, ago(framed_wait))..ago(long_wait),
        };
        if cuts {
            state.framed_until = 0;
        }
        (state.began, state.is_urgent) = (Instant::now(), false);
        let (is_seam, lists_before) = (cuts || feeds_ring || enables.is_some(), listed.end);
        let mut checkpoint =
            Checkpoint { at, cuts, is_seam, enables, asks, lists_before, ..Checkpoint::default() };
        if let Some(messages) = &mut self.messages {
            messages.tracer.begin_epoch(at);
            checkpoint.open = messages.open_waits(listed)?;
        }
        state.settling = Some(checkpoint);
        Ok(())
    }

    /// Also stops the BPF programs.
    pub(super) fn begin_last_checkpoint(&mut self) -> Result<Checkpoint, Error> {
        let (at, asks) = (self.clock.now(), std::mem::take(&mut self.checkpoints.asks));
        let mut checkpoint =
            Checkpoint { at, cuts: true, is_last: true, asks, ..Checkpoint::default() };
        if let Some(messages) = &mut self.messages {
            messages.tracer.stop(at);
            checkpoint.open = messages.open_waits(0..u64::MAX)?;
            messages.tracer.detach();
        }
        Ok(checkpoint)
    }

    pub(super) fn end_checkpoint(
        &mut self,
        mut checkpoint: Checkpoint,
        pass: &mut Pass,
    ) -> Result<(), Error> {
        if let Some(messages) = &mut self.messages {
            messages.end_checkpoint(&mut checkpoint, pass)?;
        }
        if let Some(cgroups) = &mut self.cgroups {
            let mut named = Vec::new();
            let waits =
                checkpoint.totals.iter().chain(checkpoint.open.iter().map(|(wait, _)| wait));
            waits.for_each(|wait| cgroups.ensure(wait.measured.cgroup, &mut named));
            cgroups.forget_removed(&mut named);
            pass.changes.extend(named.into_iter().map(|change| (0, Reporter::default(), change)));
        }
        let mut losses: Vec<_> = self.late_cpus().into_iter().map(Loss::LateCpu).collect();
        losses.extend(self.running.as_ref().map(|(_, running)| running.loss()));
        pass.events
            .extend(losses.into_iter().map(|loss| Kind::Loss(loss.into()).at(checkpoint.at)));
        pass.is_awaited = checkpoint.is_last || !checkpoint.asks.is_empty();
        let place = if checkpoint.is_last { u64::MAX } else { checkpoint.at };
        pass.events.push(Kind::Checkpoint(checkpoint.into()).at(place));
        Ok(())
    }

    /// The CPUs that have come online since the last look. Events do not follow them there.
    fn late_cpus(&mut self) -> Vec<u32> {
        let Ok(online) = system::online_cpus() else { return Vec::new() };
        let before = std::mem::replace(&mut self.watched_cpus, online.clone());
        let is_wanted =
            |cpu: &u32| self.wanted_cpus.as_ref().is_none_or(|wanted| wanted.contains(cpu));
        online.into_iter().filter(|cpu| !before.contains(cpu) && is_wanted(cpu)).collect()
    }
}
