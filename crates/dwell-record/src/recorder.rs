//! Sets the stages up, and drains the sources until the recording ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dwell_kernel::event::Sysfs;
use dwell_kernel::target::{Lifetime, Target, Wake};
use dwell_symbols::{Cache, Library};
use dwell_tasks::Tasks;

use crate::order::Order;
use crate::pipeline::{Pipeline, Stages};
use crate::plan::{self, Plan, Shape};
use crate::runtimes::{Runtimes, Unseen};
use crate::sink::{FileSink, Remedies, header};
use crate::sources::binaries::{Binaries, Keeper};
use crate::sources::{self, Attached, Sources};
use crate::stacks::{RuleStore, Stacks};
use crate::tasks::Follower;
use crate::waits::Waits;
use crate::{Error, Notify, Options, Output, Summary};

/// The longest that a record waits in a ring.
const PASS_INTERVAL: Duration = Duration::from_millis(100);
/// Binaries must be opened while their process lives. To be woken for each record would cost the
/// target an interrupt each time, so we glance at the rings, and more often for a spell after one.
const CALM_GLANCE: Duration = Duration::from_millis(10);
const LIVELY_GLANCE: Duration = Duration::from_millis(4);
const LIVELY_SPELL: Duration = Duration::from_millis(200);

/// A recording that is ready to start: its events are open, and its header is written.
pub struct Recorder {
    sources: Sources,
    binaries: Binaries,
    stages: Stages,
    output: Output,
    delay: Duration,
}

impl Recorder {
    /// `command` is the pid of the held workload, if there is one.
    pub fn prepare(
        options: &Options,
        target: &Target,
        command: Option<u32>,
        output: Output,
        notify: Notify,
    ) -> Result<Self, Error> {
        let sysfs = Sysfs::host();
        let host = sources::examine(options, &sysfs, notify)?;
        let mut plan = Plan::new(options, target, &host, notify)?;
        let Attached { sources, mut existing, mut rules, bpf_ring_bytes } =
            sources::attach(&mut plan, options, target, command, &host, notify)?;
        let shapes = plan.shapes();

        let recording_id = header::new_recording_id()?;
        let mut features = header::features(options, &plan.sampled, &sysfs, &host.online)?;
        features.set_recording_id(recording_id);
        let (ring_bytes, rings_shrunk) = sources.ring_size();
        let (stack_bytes, lacks_bpf, has_edges) =
            (plan.stack_bytes(), !host.has_bpf, options.wakers.is_some());
        let remedies = Remedies {
            ring_bytes,
            rings_shrunk,
            bpf_ring_bytes,
            stack_bytes,
            lacks_bpf,
            has_edges,
        };
        let file =
            output.file().map_err(|cause| Error::io(format!("write {}", output.name), cause))?;
        let sampled = sources.events().iter().cloned().zip(shapes.clone()).collect();
        let sink = FileSink::create(
            (output.name.clone(), file, output.is_pipe()),
            sampled,
            features,
            options,
            remedies,
        )?;

        let library = Arc::new(Library::new(dwell_symbols::Options::default()));
        let unwinds = rules.is_some() || shapes.iter().any(Shape::unwinds);
        let cache = Cache::from_environment().filter(|_| !options.no_cache);
        let keeper = cache.map(|cache| {
            Keeper::start(cache, recording_id, sources::samples_kernel(&plan, options))
        });
        let mut binaries = Binaries::new(unwinds.then(|| library.clone()), keeper);
        let threshold =
            options.off_cpu.map_or(0, |it| it.threshold.as_nanos().try_into().unwrap_or(u64::MAX));
        let tables = rules.as_mut().and_then(|rules| rules.runtimes.take());
        let runtimes = Runtimes::new(tables, plan::why_native(options, &host).map(Unseen::new));
        let rules = rules.map(|rules| Box::new(rules) as Box<dyn RuleStore>);
        let mut stages = Stages {
            order: Order::new(sources.duplicates()),
            tasks: Follower::new(
                Tasks::live(library),
                shapes.iter().map(Shape::unwinds).collect(),
                target.is_system_wide(),
            ),
            stacks: Stacks::new(shapes, rules, runtimes, plan::follows_frame_pointers(options)),
            waits: Waits::new(threshold, has_edges),
            sink: Box::new(sink),
        };
        sources::identify(&mut binaries, &mut existing);
        stages.start(existing.events)?;
        Ok(Self { sources, binaries, stages, output, delay: options.delay })
    }

    /// Starts the command, if there is one, and records until `lifetime` ends or writing fails.
    pub fn run(self, lifetime: &mut Lifetime) -> Result<Summary, Error> {
        let Self { mut sources, binaries, stages, output, delay } = self;
        let pipeline = Pipeline::start(binaries, stages);
        let recorded = record(&mut sources, lifetime, output, delay, &pipeline);
        let finished =
            sources.finish(&pipeline.budget, |pass| pipeline.send(pass), || pipeline.has_stopped());

        // Even after a failure, what was recorded gets its names.
        let (binaries, stages) = pipeline.finish();
        let summary = stages.and_then(|stages| stages.sink.finish(&binaries.build_ids()));
        let warnings = binaries.finish();
        recorded.and(finished)?;
        summary.map(|mut summary| {
            summary.warnings = warnings;
            summary
        })
    }
}

fn record(
    sources: &mut Sources,
    lifetime: &mut Lifetime,
    output: Output,
    delay: Duration,
    pipeline: &Pipeline,
) -> Result<(), Error> {
    let (budget, send) = (&pipeline.budget, |pass| pipeline.send(pass));
    let mut waiting_since = (!delay.is_zero()).then(Instant::now);
    if waiting_since.is_none() {
        sources.start(budget, send)?;
    }
    lifetime.start()?;
    output.publish()?;
    let (mut last_pass, mut last_change) = (Instant::now(), Instant::now());
    while !pipeline.has_stopped() {
        if waiting_since.take_if(|since| since.elapsed() >= delay).is_some() {
            sources.start(budget, send)?;
        }
        let glance = if last_change.elapsed() < LIVELY_SPELL { LIVELY_GLANCE } else { CALM_GLANCE };
        // Without room, the rings stay full, and would wake us at once.
        let wake = if budget.has_room() { sources.descriptors() } else { Vec::new() };
        match lifetime.wait_or_wake(Some(glance), &wake) {
            Wake::Ended(_) => break,
            _ if !budget.has_room_for_tracking() => continue,
            _ if sources.have_changes() => last_change = Instant::now(),
            Wake::TimedOut if last_pass.elapsed() < PASS_INTERVAL => continue,
            _ => {}
        }
        last_pass = Instant::now();
        sources.collect(budget, send)?;
    }
    Ok(())
}
