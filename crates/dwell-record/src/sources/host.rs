//! Asks this machine what the plan needs to know.

use dwell_format::Attr;
use dwell_format::attr::{flag, kind, read_format, software};
use dwell_kernel::event::{self, EventFd, EventSpec, Place, Sysfs};
use dwell_kernel::{system, tracer};
use dwell_symbols::Machine;

use crate::plan::{Host, dummy};
use crate::{Error, Notify, Options};

const NO_CYCLES: &str = "this machine cannot sample cycles, so the event is cpu-clock";

/// Fails if the options need BPF and cannot have it.
pub fn examine(options: &Options, sysfs: &Sysfs, notify: Notify) -> Result<Host, Error> {
    let feature = if options.wakers.is_some() { "--wakers" } else { "--off-cpu" };
    let has_bpf = match tracer::check_support(feature) {
        Err(error) if options.off_cpu.is_some() => return Err(error.into()),
        support => support.is_ok(),
    };
    let mut events = options.events.clone();
    if events.is_empty() {
        events =
            event::parse(if options.off_cpu.is_some() { "cpu-clock" } else { "cycles" }, sysfs)?;
    }
    // A hybrid CPU has an event for each kind of core, and one clock stands in for them all.
    if options.events.is_empty() && events.len() > 1 && !events.iter().all(can_sample) {
        notify(NO_CYCLES);
        events = event::parse("cpu-clock", sysfs)?;
    }
    events.iter_mut().for_each(|spec| fall_back_from_cycles(spec, notify));
    Ok(Host {
        events,
        online: system::online_cpus().map_err(|cause| Error::io("list the online CPUs", cause))?,
        counts_losses: accepts(|attr| attr.read_format = read_format::LOST),
        highest_rate: system::sysctl("kernel.perf_event_max_sample_rate").map(|rate| rate as u64),
        most_frames: system::sysctl("kernel.perf_event_max_stack").unwrap_or(127) as usize,
        has_bpf,
        machine: Machine::HOST,
    })
}

/// Whether this kernel knows a feature.
fn accepts(feature: impl FnOnce(&mut Attr)) -> bool {
    let mut attr = dummy(&Options::default());
    feature(&mut attr);
    EventFd::open(&attr, Place::Thread { tid: 0, cpu: None }, None).is_ok()
}

/// Some virtual PMUs count but cannot interrupt.
fn can_sample(spec: &EventSpec) -> bool {
    let mut trial = spec.clone();
    trial.attr.flags = trial.attr.flags & !flag::PRECISE_IP | flag::DISABLED;
    trial.attr.sample_period = 1 << 30;
    let opened = trial.open(Place::Thread { tid: 0, cpu: None }, None);
    !opened.is_err_and(|error| error.is_unsupported())
}

/// Makes `cycles` the CPU clock where it cannot be sampled.
fn fall_back_from_cycles(spec: &mut EventSpec, notify: Notify) {
    if (spec.attr.kind, spec.attr.config) == (kind::HARDWARE, 0) && !can_sample(spec) {
        notify(NO_CYCLES);
        (spec.attr.kind, spec.attr.config) = (kind::SOFTWARE, software::CPU_CLOCK);
        let modifiers = spec.name.find(':').map_or("", |colon| &spec.name[colon..]);
        spec.name = format!("cpu-clock{modifiers}");
    }
}
