//! The loop that drains the sources and takes requests, until the recording ends.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use dwell_kernel::target::{End, Lifetime, Wake};

use crate::pipeline::Pipeline;
use crate::remote::Request;
use crate::sources::Sources;
use crate::stream::Ask;
use crate::{Error, Notify, Output, Requests};

/// The longest that a record waits in a ring.
const PASS_INTERVAL: Duration = Duration::from_millis(100);
/// Binaries must be opened while their process lives. To be woken for each record would cost the
/// target an interrupt each time, so we glance at the rings, and more often for a spell after one.
const CALM_GLANCE: Duration = Duration::from_millis(10);
const LIVELY_GLANCE: Duration = Duration::from_millis(4);
const LIVELY_SPELL: Duration = Duration::from_millis(200);

pub struct Driver {
    pub sources: Sources,
    pub requests: Requests,
    /// It gets its name once the recording has started.
    pub output: Option<Output>,
    /// Whether it has many files, and is meant to last.
    pub is_continuous: bool,
    pub delay: Duration,
    /// How often a file is finished.
    pub every: Option<Duration>,
    pub max_size: Option<u64>,
}

impl Driver {
    /// Says whether a request or the limit on size ended it.
    pub fn record(
        &mut self,
        lifetime: &mut Lifetime,
        pipeline: &Pipeline,
        notify: Notify,
    ) -> Result<bool, Error> {
        let (sources, budget) = (&mut self.sources, &pipeline.budget);
        let send = |pass| pipeline.send(pass);
        let mut waiting_since = (!self.delay.is_zero()).then(Instant::now);
        if waiting_since.is_none() {
            sources.start(budget, send)?;
        }
        lifetime.start()?;
        self.output.as_mut().map(Output::publish).transpose()?;
        // The first part of a series is finished long before the end.
        self.output.take_if(|_| self.is_continuous);
        let [mut last_pass, mut last_change, mut last_file] = [Instant::now(); 3];
        while !pipeline.has_stopped() {
            if waiting_since.take_if(|since| since.elapsed() >= self.delay).is_some() {
                sources.enable(true, None, budget, send)?;
            }
            if let Some(every) = self.every.filter(|&every| last_file.elapsed() >= every) {
                // It keeps the beat, unless a whole one was missed.
                let is_on_time = last_file.elapsed() / 2 < every;
                last_file = if is_on_time { last_file + every } else { Instant::now() };
                sources.ask(Ask::FILE);
            }
            if self.max_size.is_some_and(|size| pipeline.bytes_written() >= size) {
                notify("the recording has reached --max-size, and ends");
                return Ok(true);
            }
            let is_lively = last_change.elapsed() < LIVELY_SPELL;
            let glance = if is_lively { LIVELY_GLANCE } else { CALM_GLANCE };
            // Without room, the rings stay full, and would wake us at once.
            let mut wake = if budget.has_room() { sources.descriptors() } else { Vec::new() };
            wake.push(self.requests.as_fd());
            let woken = lifetime.wait_or_wake(Some(glance), &wake);
            let mut stops = false;
            for request in self.requests.take() {
                match request {
                    Request::Enable { enables, event, reply } => {
                        waiting_since = None;
                        let _ =
                            reply.send(sources.enable(enables, event.as_deref(), budget, send)?);
                    }
                    Request::Ask(ask) => sources.ask(ask),
                    Request::Ping(reply) => drop(reply),
                    Request::Stop => stops = true,
                }
            }
            match woken {
                _ if stops => return Ok(true),
                Wake::Ended(End::TargetExited) if self.is_continuous => {
                    notify(
                        "the target has exited; to outlast its restarts, record its cgroup with -G",
                    );
                    break;
                }
                Wake::Ended(_) => break,
                _ if !budget.has_room_for_tracking() => continue,
                _ if sources.have_changes() => last_change = Instant::now(),
                _ if sources.is_checkpoint_due() => {}
                Wake::TimedOut if last_pass.elapsed() < PASS_INTERVAL => continue,
                _ => {}
            }
            last_pass = Instant::now();
            sources.collect(budget, send)?;
            sources.look_at_cgroups(send, notify)?;
        }
        Ok(false)
    }

    /// Requests that come from now on get no answer.
    pub fn finish(mut self, pipeline: &Pipeline) -> Result<(), Error> {
        self.sources.finish(
            &pipeline.budget,
            |pass| pipeline.send(pass),
            || pipeline.has_stopped(),
        )?;
        self.output.map_or(Ok(()), Output::check_has_name)
    }
}
