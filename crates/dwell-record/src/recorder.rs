//! Sets the stages up, and takes them down again.

use std::sync::Arc;
use std::time::Duration;

use dwell_kernel::event::{EventSpec, Sysfs};
use dwell_kernel::target::{Lifetime, Target};
use dwell_symbols::{Cache, Library};
use dwell_tasks::Tasks;

use crate::driver::Driver;
use crate::gate::Gate;
use crate::order::Order;
use crate::pipeline::{Pipeline, Stages};
use crate::plan::{self, Plan, Shape};
use crate::runtimes::{Runtimes, Unseen};
use crate::sink::{Blueprint, Remedies, header};
use crate::sources::binaries::{Binaries, Keeper};
use crate::sources::{self, Attached, Cadence};
use crate::stacks::{RuleStore, Stacks};
use crate::tasks::Follower;
use crate::triggers::{Function, Triggers};
use crate::waits::Waits;
use crate::{Destination, Ending, Error, Notify, Options, Requests, nanoseconds};

/// A snapshot begins at a checkpoint, so a window has about so many, within these bounds.
const CHECKPOINTS_IN_WINDOW: u32 = 8;
const RING_INTERVALS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// A recording that is ready to start: its events are open, and its header is written.
pub struct Recorder {
    driver: Driver,
    binaries: Binaries,
    stages: Stages,
    events: Vec<EventSpec>,
}

impl Recorder {
    /// `command` is the pid of the held workload, if there is one.
    pub fn prepare(
        options: &Options,
        target: &Target,
        command: Option<u32>,
        destination: Destination,
        requests: Requests,
        notify: Notify,
    ) -> Result<Self, Error> {
        let sysfs = Sysfs::host();
        let host = sources::examine(options, &sysfs, notify)?;
        let mut plan = Plan::new(options, target, &host, notify)?;
        let (window, every) = (destination.window(), destination.files().and_then(|it| it.every));
        let cadence = window.map_or_else(Cadence::default, |window| cadence(window, options));
        let Attached { sources, mut existing, mut rules, bpf_ring_bytes } =
            sources::attach(&mut plan, options, target, command, &host, cadence, notify)?;
        let shapes = plan.shapes();

        let recording_id = header::new_recording_id()?;
        let mut features = header::features(options, &plan.sampled, &sysfs, &host.online)?;
        features.set_recording_id(recording_id);
        let (ring_bytes, rings_shrunk) = sources.ring_size();
        let (stack_bytes, lacks_bpf, has_edges) =
            (plan.stack_bytes(), !host.has_bpf, options.wakers.is_some());
        let blueprint = Blueprint {
            sampled: sources.events().iter().cloned().zip(shapes.clone()).collect(),
            features,
            layout: options.off_cpu.map(|off_cpu| off_cpu.layout),
            zstd_level: options.zstd_level,
            clock: options.clock,
            remedies: Remedies {
                ring_bytes,
                rings_shrunk,
                bpf_ring_bytes,
                stack_bytes,
                lacks_bpf,
                has_edges,
            },
        };
        let is_continuous = !matches!(destination, Destination::File(_));
        let (sink, output) = destination.open(blueprint, existing.read_at.0, &requests.remote)?;

        let library = Arc::new(Library::new(dwell_symbols::Options::default()));
        let unwinds = rules.is_some() || shapes.iter().any(Shape::unwinds);
        let cache = Cache::from_environment().filter(|_| !options.no_cache);
        let mut keeper = cache.clone().map(|cache| {
            Keeper::start(cache, recording_id, sources::samples_kernel(&plan, options))
        });
        keeper.iter_mut().for_each(|keeper| keeper.outlasts_pids = is_continuous);
        let mut binaries = Binaries::new(unwinds.then(|| library.clone()), keeper);
        binaries.is_continuous = is_continuous;
        let tables = rules.as_mut().and_then(|rules| rules.runtimes.take());
        let runtimes = Runtimes::new(tables, plan::why_native(options, &host).map(Unseen::new));
        let rules = rules.map(|rules| Box::new(rules) as Box<dyn RuleStore>);
        let mut tasks = Follower::new(
            Tasks::live(library),
            shapes.iter().map(Shape::unwinds).collect(),
            target.is_system_wide(),
        );
        let triggers = options.trigger.as_ref().zip(window).map(|(trigger, window)| {
            tasks.long_wait = nanoseconds(trigger.wait);
            let function =
                trigger.function.clone().map(|it| Function::new(it, cache, recording_id));
            Triggers::new(trigger, window, function, requests.remote.clone())
        });
        let mut stages = Stages {
            order: Order::new(sources.duplicates()),
            tasks,
            stacks: Stacks::new(shapes, rules, runtimes, plan::follows_frame_pointers(options)),
            gate: Gate::new(options.delay.is_zero()),
            triggers,
            waits: Waits::new(options.off_cpu.map_or(0, |it| nanoseconds(it.threshold)), has_edges),
            sink,
        };
        sources::identify(&mut binaries, &mut existing);
        stages.start(existing.events)?;
        let (delay, max_size) = (options.delay, options.max_size);
        let driver = Driver { sources, requests, output, is_continuous, delay, every, max_size };
        Ok(Self { driver, binaries, stages, events: plan.sampled })
    }

    /// The sampled ones, as they were opened.
    pub fn events(&self) -> &[EventSpec] {
        &self.events
    }

    /// Starts the command, if there is one, and records until `lifetime` ends, a stop is asked for
    /// or writing fails.
    pub fn run(self, lifetime: &mut Lifetime, notify: Notify) -> Result<Ending, Error> {
        let Self { mut driver, binaries, stages, .. } = self;
        let pipeline = Pipeline::start(binaries, stages);
        let was_stopped = driver.record(lifetime, &pipeline, notify);
        let finished = driver.finish(&pipeline);

        // Even after a failure, what was recorded gets its names.
        let (binaries, stages) = pipeline.finish();
        let ending = stages.and_then(|Stages { sink, triggers, .. }| {
            let warnings = triggers.iter().filter_map(Triggers::warning).collect();
            sink.finish().map(|ending| Ending { warnings, ..ending })
        });
        let warnings = binaries.finish();
        let was_stopped = was_stopped.and_then(|was_stopped| finished.map(|()| was_stopped))?;
        let mut ending = Ending { was_stopped, ..ending? };
        ending.warnings.extend(warnings);
        Ok(ending)
    }
}

fn cadence(window: Duration, options: &Options) -> Cadence {
    let interval = (window / CHECKPOINTS_IN_WINDOW).clamp(RING_INTERVALS[0], RING_INTERVALS[1]);
    // A ring has no use for the kernel frames of an open wait, but a trigger may name one of them.
    let trigger = options.trigger.as_ref().map(|trigger| trigger.wait);
    let long_wait = trigger.map_or(interval, |wait| wait.min(interval));
    Cadence { interval, long_wait, framed_wait: trigger.unwrap_or_default(), feeds_ring: true }
}
