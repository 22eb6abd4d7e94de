//! Turns the options into each event's attr.

use dwell_format::Attr;
use dwell_format::attr::{field, flag, kind, read_format, software};
use dwell_kernel::event::{EventSpec, Grouping};
use dwell_kernel::target::{Target, Tasks};
use dwell_symbols::Machine;

use super::Host;
use crate::{CallGraph, Error, Level, Notify, Options, Rate};

const DEFAULT_FREQUENCY: u64 = 4000;
/// The fields that also end every record that is not a sample.
const TRAILER: u64 = field::TID | field::TIME | field::CPU | field::IDENTIFIER;
/// The flags that ask for records about tasks and their memory.
pub const TRACKING: u64 = flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;
/// The flags that say whom an event follows, and from when.
pub const FOLLOWING: u64 = flag::INHERIT | flag::DISABLED | flag::ENABLE_ON_EXEC;

/// The host's events, each set up to sample the target.
pub fn sampled(
    options: &Options,
    target: &Target,
    host: &Host,
    notify: Notify,
) -> Result<Vec<EventSpec>, Error> {
    let mut sampled = host.events.clone();
    if let Some(cpus) = &target.cpus {
        keep_those_on(cpus, &mut sampled, notify)?;
    }
    let mut leader_reads = false;
    for spec in &mut sampled {
        configure(spec, options, target, host)?;
        set_rate(spec, options.rate, host.highest_rate, notify)?;
        let member = spec.grouping == Grouping::Member;
        if !member {
            leader_reads = spec.sample_read;
        }
        if leader_reads || spec.sample_read {
            sample_counts(spec, member && leader_reads, notify);
        } else if host.counts_losses {
            spec.attr.read_format = read_format::LOST;
        }
    }
    Ok(sampled)
}

/// An event whose records pass for those of the `first` one in the file.
fn companion(options: &Options, host: &Host, first: &Attr) -> Attr {
    let mut attr = dummy(options);
    attr.sample_type = first.sample_type & TRAILER;
    attr.read_format = if host.counts_losses { read_format::LOST } else { 0 };
    attr.flags |= flag::SAMPLE_ID_ALL;
    attr
}

pub fn tracker(options: &Options, target: &Target, host: &Host, first: &Attr) -> EventSpec {
    let mut attr = companion(options, host, first);
    // Never BUILD_ID: some kernels then spoil the map records of every other tool on the task.
    attr.flags |= TRACKING | flag::KSYMBOL;
    attr.set_flag(flag::CGROUP, options.all_cgroups);
    // perf finds unwind tables, and names data addresses, through the maps that hold no code.
    attr.set_flag(flag::MMAP_DATA, options.keep_stacks || options.sample_address);
    attr.set_flag(flag::INHERIT, !target.is_system_wide());
    // A running target is tracked from the moment of attaching, before /proc is read.
    attr.set_flag(flag::DISABLED | flag::ENABLE_ON_EXEC, matches!(target.tasks, Tasks::Command));
    EventSpec::new("the events that follow tasks and maps", attr)
}

/// An event of its own, since a sampled one may run on one kind of core, or on whole CPUs.
pub fn switches(options: &Options, host: &Host, first: &Attr) -> EventSpec {
    let mut attr = companion(options, host, first);
    attr.flags = attr.flags & !FOLLOWING | first.flags & FOLLOWING | flag::CONTEXT_SWITCH;
    EventSpec::new("the event that reports context switches", attr)
}

/// An event that counts nothing, and that anyone may open.
pub fn dummy(options: &Options) -> Attr {
    Attr {
        kind: kind::SOFTWARE,
        config: software::DUMMY,
        flags: flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::USE_CLOCKID,
        clockid: options.clock.id(),
        ..Attr::default()
    }
}

/// On a hybrid CPU, `-C` may choose no core of an event's kind.
fn keep_those_on(cpus: &[u32], specs: &mut Vec<EventSpec>, notify: Notify) -> Result<(), Error> {
    let mut leader_stays = true;
    specs.retain(|spec| {
        let runs = cpus.iter().any(|&cpu| spec.runs_on(cpu));
        if spec.grouping != Grouping::Member {
            leader_stays = runs;
        }
        if !runs {
            notify(&format!("leaving out {}, which none of the chosen CPUs has", spec.name));
        }
        runs && leader_stays
    });
    if specs.is_empty() {
        return Err(Error::Unsupported(
            "the chosen CPUs have none of the events: change -C".into(),
        ));
    }
    Ok(())
}

fn configure(
    spec: &mut EventSpec,
    options: &Options,
    target: &Target,
    host: &Host,
) -> Result<(), Error> {
    let call_graph = call_graph(spec, options)?.map(|chosen| match (chosen, options.chains_only) {
        // The kernel walks its own stack, whatever the mode.
        (CallGraph::Dwarf { .. }, Some(Level::Kernel)) => {
            CallGraph::FramePointers { max_frames: None }
        }
        _ => chosen,
    });
    let attr = &mut spec.attr;
    let is_tracepoint = attr.kind == kind::TRACEPOINT;
    attr.sample_type |= field::IDENTIFIER | field::IP | field::TID | field::TIME;
    for (wanted, fields) in [
        (is_tracepoint, field::RAW | field::CPU),
        (options.sample_cpu || target.is_system_wide() || target.cpus.is_some(), field::CPU),
        (options.sample_address, field::ADDR),
        (options.all_cgroups, field::CGROUP),
        (call_graph.is_some(), field::CALLCHAIN),
    ] {
        attr.sample_type |= if wanted { fields } else { 0 };
    }
    attr.flags |= flag::SAMPLE_ID_ALL | flag::USE_CLOCKID;
    attr.clockid = options.clock.id();
    if let Some(level) = options.only.filter(|_| !spec.chose_levels) {
        attr.flags |= if level == Level::User { flag::EXCLUDE_KERNEL } else { flag::EXCLUDE_USER };
        spec.chose_levels = true;
    }
    // Newer kernels take a call chain for a request to see the kernel, unless told otherwise.
    if call_graph.is_some() && attr.has_flag(flag::EXCLUDE_KERNEL) {
        attr.flags |= flag::EXCLUDE_CALLCHAIN_KERNEL;
    }
    attr.flags |= match call_graph.and(options.chains_only) {
        Some(Level::User) => flag::EXCLUDE_CALLCHAIN_KERNEL,
        Some(Level::Kernel) => flag::EXCLUDE_CALLCHAIN_USER,
        None => 0,
    };
    // Beside the waits, an idle CPU's time would be nobody's.
    if options.off_cpu.is_some() && attr.is_software(software::CPU_CLOCK) {
        attr.flags |= flag::EXCLUDE_IDLE;
    }
    let inherits =
        spec.sampling.inherit.unwrap_or(target.follows_children() && !options.no_inherit);
    attr.set_flag(flag::INHERIT, inherits && !target.is_system_wide());
    // A group's members start and stop with their leader.
    if spec.grouping != Grouping::Member {
        attr.flags |= flag::DISABLED;
        let at_exec = matches!(target.tasks, Tasks::Command) && options.delay.is_zero();
        attr.set_flag(flag::ENABLE_ON_EXEC, at_exec);
    }
    match call_graph {
        Some(CallGraph::FramePointers { max_frames }) => {
            attr.sample_max_stack = spec.sampling.max_stack.or(max_frames).unwrap_or(0);
            // Readers find in it the caller of a function that has no frame record.
            let link = host.machine.map_or(0, Machine::perf_link_mask);
            if link != 0 && !attr.has_flag(flag::EXCLUDE_CALLCHAIN_USER) {
                attr.sample_type |= field::REGS_USER;
                attr.sample_regs_user = link;
            }
        }
        Some(CallGraph::Dwarf { stack_bytes }) => {
            let machine = host.machine.ok_or_else(|| {
                Error::Unsupported(
                    "DWARF unwinding needs x86-64 or aarch64: use --call-graph fp".into(),
                )
            })?;
            let stack_bytes = spec.sampling.stack_size.unwrap_or(stack_bytes);
            attr.sample_type |= field::REGS_USER | field::STACK_USER;
            attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
            attr.sample_regs_user = machine.perf_register_mask();
            attr.sample_stack_user =
                stack_bytes.clamp(8, CallGraph::MAX_STACK_BYTES).next_multiple_of(8);
            attr.sample_max_stack = spec.sampling.max_stack.unwrap_or(0);
        }
        None => {}
    }
    Ok(())
}

fn call_graph(spec: &EventSpec, options: &Options) -> Result<Option<CallGraph>, Error> {
    Ok(match (spec.sampling.call_graph.as_deref(), options.call_graph) {
        (None, None) if spec.sampling.max_stack.is_none() => None,
        (Some("no"), _) => None,
        (None, Some(chosen)) | (Some("dwarf"), Some(chosen @ CallGraph::Dwarf { .. })) => {
            Some(chosen)
        }
        (Some("dwarf"), _) => Some(CallGraph::DWARF),
        (Some("fp") | None, _) => Some(CallGraph::FramePointers { max_frames: None }),
        (Some(other), _) => {
            let problem =
                format!("{}: {other} call graphs are not supported: use fp or dwarf", spec.name);
            return Err(Error::Unsupported(problem));
        }
    })
}

fn set_rate(
    spec: &mut EventSpec,
    asked: Option<Rate>,
    highest: Option<u64>,
    notify: Notify,
) -> Result<(), Error> {
    let own =
        spec.sampling.period.map(Rate::Period).or(spec.sampling.frequency.map(Rate::Frequency));
    let attr = &mut spec.attr;
    let default = match attr.kind {
        kind::TRACEPOINT | kind::BREAKPOINT => Rate::Period(1),
        _ => Rate::Frequency(DEFAULT_FREQUENCY),
    };
    let rate = own.or(asked).unwrap_or(default);
    attr.sample_period = match (rate, highest) {
        (Rate::Period(0) | Rate::Frequency(0), _) => {
            return Err(Error::Unsupported(format!(
                "{}: a rate of 0 would sample nothing",
                spec.name
            )));
        }
        (Rate::Frequency(frequency), Some(highest)) if frequency > highest => {
            notify(&format!(
                "sampling {} at {highest} Hz, not {frequency}: \
                 kernel.perf_event_max_sample_rate allows no more",
                spec.name
            ));
            highest
        }
        (Rate::Period(value) | Rate::Frequency(value), _) => value,
        (Rate::Highest, _) => highest.unwrap_or(DEFAULT_FREQUENCY),
    };
    attr.set_flag(flag::FREQ, !matches!(rate, Rate::Period(_)));
    // With this field, the kernel samples every software event whatever the period.
    if !matches!(rate, Rate::Period(2..)) {
        attr.sample_type |= field::PERIOD;
    }
    Ok(())
}

/// `:S`: the leader's samples carry the counts of its group, whose members do not sample.
fn sample_counts(spec: &mut EventSpec, through_leader: bool, notify: Notify) {
    let attr = &mut spec.attr;
    attr.sample_type |= field::READ | field::PERIOD;
    attr.read_format = read_format::ID;
    if spec.grouping != Grouping::Alone {
        attr.read_format |= read_format::GROUP;
    }
    if through_leader {
        attr.sample_period = 0;
        attr.set_flag(flag::FREQ, false);
    } else if attr.has_flag(flag::INHERIT) {
        notify(&format!(
            "{}: with :S, threads and children started later are not sampled",
            spec.name
        ));
    }
    attr.set_flag(flag::INHERIT, false);
}
