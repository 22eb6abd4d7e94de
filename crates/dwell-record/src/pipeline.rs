//! The threads behind the one that drains the rings, so that no slow step holds up an urgent one.
//!
//! The first opens binaries while their processes live. The second runs all later stages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::budget::{Budget, Charge};
use crate::gate::Gate;
use crate::order::Order;
use crate::sink::Sink;
use crate::sources::binaries::Binaries;
use crate::sources::{self, Pass};
use crate::stacks::Stacks;
use crate::stream::{Event, Kind, Reporter};
use crate::tasks::Follower;
use crate::triggers::Triggers;
use crate::waits::Waits;
use crate::{Error, join};

const SMALL_PASS_BYTES: usize = 128 << 10;
const BUNDLE_INTERVAL: Duration = Duration::from_millis(50);
/// All three threads race the kernel, which fills its rings and copies stacks until it has rules.
const URGENT_NICENESS: i32 = -10;

/// The stages after the sources.
pub struct Stages {
    pub order: Order,
    pub tasks: Follower,
    pub stacks: Stacks,
    pub gate: Gate,
    pub triggers: Option<Triggers>,
    pub waits: Waits,
    pub sink: Box<dyn Sink>,
}

impl Stages {
    /// Starts the sink from the events that describe what was there before the recording.
    pub fn start(&mut self, mut existing: Vec<Event>) -> Result<(), Error> {
        self.tasks.follow(&mut existing);
        self.resolve(&mut existing);
        // The table stands for these now.
        existing.retain(|event| !matches!(event.kind, Kind::Task(_)));
        let changes = self.tasks.table.describe().into_iter();
        existing.extend(changes.map(|it| Kind::Task((Reporter::default(), it).into()).at(0)));
        self.sink.start(existing)
    }

    pub fn take(&mut self, events: Vec<Event>, horizon: u64) -> Result<(), Error> {
        let mut events = self.order.release(events, horizon);
        self.tasks.follow(&mut events);
        self.resolve(&mut events);
        self.gate.filter(&mut events);
        if let Some(triggers) = &mut self.triggers {
            triggers.watch(&mut events, self.tasks.table.kernel());
        }
        self.sink.write(self.waits.book(events), horizon)
    }

    /// What the runtimes find out meanwhile, such as the names of threads, joins the stream.
    fn resolve(&mut self, events: &mut Vec<Event>) {
        let mut remarks = self.stacks.resolve(events);
        if !remarks.is_empty() {
            self.tasks.follow(&mut remarks);
            events.splice(..0, remarks);
            events.sort_by_key(|event| event.time);
        }
    }
}

pub struct Pipeline {
    pub budget: Budget,
    written: Arc<AtomicU64>,
    passes: Sender<(Pass, Charge)>,
    binaries: JoinHandle<Binaries>,
    stages: JoinHandle<Result<Stages, Error>>,
}

impl Pipeline {
    /// Call it from the thread that will drain the rings.
    pub fn start(mut binaries: Binaries, mut stages: Stages) -> Self {
        // Niceness belongs to a thread, and passes to those that it starts afterwards.
        if rustix::process::getpriority_process(None) == Ok(0) {
            let _ = rustix::process::setpriority_process(None, URGENT_NICENESS);
        }
        let (passes, unidentified) = channel();
        let (forward, identified) = channel::<Vec<(Pass, Charge)>>();
        let written = Arc::<AtomicU64>::default();
        let bytes = written.clone();
        let stages = thread::spawn(move || {
            for (pass, _charge) in identified.into_iter().flatten() {
                stages.take(pass.events, pass.horizon)?;
                bytes.store(stages.sink.bytes_written(), Ordering::Relaxed);
            }
            Ok(stages)
        });
        let binaries = thread::spawn(move || {
            identify_all(&mut binaries, unidentified, |bundle| {
                // Stages that have failed say why when they are joined.
                let _ = forward.send(bundle);
            });
            binaries
        });
        Self { budget: Budget::default(), written, passes, binaries, stages }
    }

    /// Whether writing has failed, or a thread has panicked.
    pub fn has_stopped(&self) -> bool {
        self.stages.is_finished()
    }

    pub fn bytes_written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    /// Never blocks: the sources keep to the budget.
    pub fn send(&self, pass: Pass) {
        let charge = self.budget.charge(size_of::<Pass>() + pass.size());
        let _ = self.passes.send((pass, charge));
    }

    /// Waits until every pass has been taken.
    pub fn finish(self) -> (Binaries, Result<Stages, Error>) {
        drop(self.passes);
        (join(self.binaries), join(self.stages))
    }
}

/// In a storm of execs passes are small and many, so they go on in bundles.
fn identify_all(
    binaries: &mut Binaries,
    passes: Receiver<(Pass, Charge)>,
    forward: impl Fn(Vec<(Pass, Charge)>),
) {
    let (mut bundle, mut last_sent) = (Vec::new(), Instant::now());
    for (mut pass, charge) in passes {
        let is_urgent = pass.teaches || pass.is_awaited || charge.bytes() > SMALL_PASS_BYTES;
        sources::identify(binaries, &mut pass);
        bundle.push((pass, charge));
        if is_urgent || last_sent.elapsed() >= BUNDLE_INTERVAL {
            forward(std::mem::take(&mut bundle));
            last_sent = Instant::now();
        }
    }
    forward(bundle);
}
