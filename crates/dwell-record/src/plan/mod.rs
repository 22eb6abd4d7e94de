//! Options become events and settings for the BPF programs. Nothing here touches the machine.

mod events;
mod options;
#[cfg(test)]
mod tests;

use dwell_format::Attr;
use dwell_format::attr::{field, flag, kind, software};
use dwell_kernel::event::{EventSpec, Grouping};
use dwell_kernel::target::{Target, Tasks};
use dwell_kernel::tracer::{Scope, Settings, WaitSettings};
use dwell_symbols::Machine;

pub use self::events::dummy;
use self::events::{FOLLOWING, TRACKING};
pub use self::options::*;
use crate::{Error, Notify};

/// Holds some milliseconds of copies from a thread that does nothing but switch.
const WAIT_RING_BYTES: usize = 32 << 20;
const SAMPLE_RING_BYTES: usize = 16 << 20;
/// The BPF ring serves every CPU, so it is larger than each of theirs.
pub const BPF_RING_PER_CPU_RING: usize = 8;
const LARGEST_BPF_RING: usize = 1 << 30;
/// With more, a sample might not fit a record.
const MOST_FRAMES: usize = 4096;

/// What the plan needs to know of the machine.
pub struct Host {
    /// The user's events or the default, with stand-ins for those that it cannot sample.
    pub events: Vec<EventSpec>,
    pub online: Vec<u32>,
    pub counts_losses: bool,
    pub highest_rate: Option<u64>,
    /// The kernel's limit on a chain of frame pointers.
    pub most_frames: usize,
    pub has_bpf: bool,
    pub machine: Option<Machine>,
}

/// Who takes an event's samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampler {
    Kernel,
    /// Our walker, or the kernel with a copy of the stack where that cannot be had.
    Walker,
    /// Our walker, from a timer on each CPU, keeping the followed threads. A timer for each thread
    /// would have to be stopped and started at each of its switches.
    WalkerOnCpus,
}

/// The fields with which the samples of an event come, and those with which they are stored.
#[derive(Clone, Debug)]
pub struct Shape {
    pub opened: Attr,
    pub stored: Attr,
    pub most_frames: usize,
}

impl Shape {
    /// Whether its records hold a copy of the stack that the file does not.
    pub fn unwinds(&self) -> bool {
        self.opened.samples(field::STACK_USER) && !self.stored.samples(field::STACK_USER)
    }

    pub fn is_clock(&self) -> bool {
        self.opened.is_software(software::CPU_CLOCK)
            || self.opened.is_software(software::TASK_CLOCK)
    }
}

/// The events to open.
pub struct Plan {
    pub sampled: Vec<EventSpec>,
    samplers: Vec<Sampler>,
    /// As the events would be opened if the kernel took all samples.
    plain: Vec<Attr>,
    /// Reports tasks and maps through rings of its own, which a flood of samples cannot fill.
    pub tracker: EventSpec,
    pub switches: Option<EventSpec>,
    keeps_stacks: bool,
    kernel_frames: usize,
}

impl Plan {
    pub fn new(
        options: &Options,
        target: &Target,
        host: &Host,
        notify: Notify,
    ) -> Result<Self, Error> {
        let mut sampled = events::sampled(options, target, host, notify)?;
        let plain: Vec<_> = sampled.iter().map(|spec| spec.attr.clone()).collect();
        let samplers: Vec<_> =
            sampled.iter().map(|spec| choose_sampler(spec, options, target, host)).collect();
        for (spec, _) in
            sampled.iter_mut().zip(&samplers).filter(|(_, it)| **it == Sampler::WalkerOnCpus)
        {
            // The kernel would take these of every task, before the program can drop it.
            spec.attr.sample_type &= !(field::CALLCHAIN | field::REGS_USER | field::STACK_USER);
            (spec.attr.sample_regs_user, spec.attr.sample_stack_user) = (0, 0);
            spec.attr.flags = spec.attr.flags & !FOLLOWING | flag::DISABLED;
        }
        Ok(Self {
            tracker: events::tracker(options, target, host, &plain[0]),
            switches: options.switch_events.then(|| events::switches(options, host, &plain[0])),
            sampled,
            samplers,
            plain,
            keeps_stacks: options.keep_stacks,
            kernel_frames: host.most_frames,
        })
    }

    pub fn samplers(&self) -> &[Sampler] {
        &self.samplers
    }

    /// The largest stack copy that a sample may carry.
    pub fn stack_bytes(&self) -> usize {
        self.sampled.iter().map(|spec| spec.attr.sample_stack_user).max().unwrap_or(0) as usize
    }

    /// Ask once the events are open, since opening may change them.
    pub fn shapes(&self) -> Vec<Shape> {
        let mut shapes: Vec<_> = (0..self.sampled.len()).map(|index| self.shape(index)).collect();
        // In the file, the tracker and the event for switches pass for the first sampled one.
        let extras = flag::MMAP_DATA | flag::KSYMBOL | flag::CGROUP;
        shapes[0].stored.flags |= self.tracker.attr.flags & (TRACKING | extras);
        shapes[0].stored.set_flag(flag::CONTEXT_SWITCH, self.switches.is_some());
        shapes
    }

    fn shape(&self, index: usize) -> Shape {
        let (sampler, opened) = (self.samplers[index], self.sampled[index].attr.clone());
        let mut stored =
            if sampler == Sampler::WalkerOnCpus { &self.plain[index] } else { &opened }.clone();
        let most_frames = match stored.sample_max_stack {
            0 if stored.samples(field::STACK_USER) => MOST_FRAMES,
            0 => self.kernel_frames,
            chosen => chosen.into(),
        };
        if stored.samples(field::STACK_USER) && !self.keeps_stacks {
            stored.sample_type &= !(field::REGS_USER | field::STACK_USER);
            (stored.sample_regs_user, stored.sample_stack_user) = (0, 0);
            stored.set_flag(flag::EXCLUDE_CALLCHAIN_USER, false);
        }
        Shape { opened, stored, most_frames }
    }

    /// `None` if the recording needs no BPF. `whom` is called only if waits are recorded.
    pub fn tracer_settings(
        &self,
        options: &Options,
        target: &Target,
        whom: impl FnOnce() -> Result<(Scope, Vec<u64>), Error>,
    ) -> Result<Option<Settings>, Error> {
        let first = &self.plain[0];
        // A wait in a total could trigger nothing.
        let trigger = options.trigger.as_ref().map_or(std::time::Duration::MAX, |it| it.wait);
        let waits = options.off_cpu.map(|off_cpu| {
            whom().map(|(scope, cgroup_ids)| WaitSettings {
                scope,
                cpus: target.cpus.clone(),
                cgroup_ids,
                threshold: off_cpu.threshold.min(trigger),
                key_by_cpu: first.samples(field::CPU),
                wakers: options.wakers.is_some(),
                command_lines: options.wakers.is_some_and(|wakers| wakers.command_lines),
            })
        });
        let least = if waits.is_some() { WAIT_RING_BYTES } else { SAMPLE_RING_BYTES };
        let asked = options.ring_bytes.unwrap_or(0).saturating_mul(BPF_RING_PER_CPU_RING);
        let settings = Settings {
            waits: waits.transpose()?,
            walks_samples: self.samplers.contains(&Sampler::Walker),
            samples_cpus: self.samplers.contains(&Sampler::WalkerOnCpus),
            frame_pointers_only: follows_frame_pointers(options),
            runtimes: !(options.no_runtime_frames
                || options.keep_stacks
                || follows_frame_pointers(options)),
            key_by_cgroup: options.all_cgroups || first.samples(field::CGROUP),
            ring_bytes: asked.clamp(least, LARGEST_BPF_RING).next_power_of_two() as u32,
        };
        Ok((settings.waits.is_some() || settings.walks_samples).then_some(settings))
    }
}

/// Whether waits are to follow frame pointers alone.
pub fn follows_frame_pointers(options: &Options) -> bool {
    options.off_cpu.is_some() && matches!(options.call_graph, Some(CallGraph::FramePointers { .. }))
}

/// Why the samples that the kernel takes have no frames of Python or Java. `None` if none are wanted.
pub fn why_native(options: &Options, host: &Host) -> Option<&'static str> {
    (!options.no_runtime_frames).then_some(match options.call_graph {
        None | Some(CallGraph::FramePointers { .. }) => {
            "they come only with DWARF stacks (record with --call-graph dwarf or --off-cpu, as root)"
        }
        _ if options.keep_stacks => "stored copies of stacks do not hold them (leave out --keep-stacks)",
        _ if !host.has_bpf => "they take BPF (record as root, or with CAP_BPF and CAP_PERFMON)",
        _ => {
            "BPF does not walk these samples (use a software or hardware event that is not precise, the monotonic clock and the default size of copy)"
        }
    })
}

fn choose_sampler(spec: &EventSpec, options: &Options, target: &Target, host: &Host) -> Sampler {
    let attr = &spec.attr;
    // A copy smaller than the default is a limit that the user chose.
    let wants_whole_stacks =
        attr.sample_stack_user >= CallGraph::DEFAULT_STACK_BYTES && !options.keep_stacks;
    // A program on a tracepoint would take its hits from every tool, and the registers of a
    // precise sample are not those of the stack.
    let can_walk = host.has_bpf
        && options.clock == Clock::Monotonic
        && !follows_frame_pointers(options)
        && (spec.is_of_cores
            || [kind::HARDWARE, kind::SOFTWARE, kind::HW_CACHE, kind::RAW].contains(&attr.kind))
        && !attr.samples(field::READ)
        && !attr.has_flag(flag::PRECISE_IP);
    if !(wants_whole_stacks && can_walk) {
        return Sampler::Kernel;
    }
    let follows_as_waits_do =
        attr.has_flag(flag::INHERIT) || matches!(target.tasks, Tasks::Threads(_));
    let can_share_timers = options.off_cpu.is_some()
        && attr.is_software(software::CPU_CLOCK)
        && spec.grouping == Grouping::Alone
        && follows_as_waits_do;
    if can_share_timers && !options.thread_timers { Sampler::WalkerOnCpus } else { Sampler::Walker }
}
