use std::time::Duration;

use dwell_format::offcpu::Layout;
use dwell_kernel::event::{self, Sysfs};

use super::*;

fn host(events: &str) -> Host {
    let events = event::parse(events, &Sysfs::host()).unwrap();
    Host {
        events,
        online: vec![0, 1],
        counts_losses: true,
        highest_rate: None,
        most_frames: 127,
        has_bpf: true,
        machine: Some(Machine::X86_64),
    }
}

fn plan_on(host: &Host, options: Options) -> Plan {
    Plan::new(&options, &Target { tasks: Tasks::Command, cpus: None }, host, &|_| {}).unwrap()
}

fn dwarf() -> Options {
    Options { call_graph: Some(CallGraph::DWARF), ..Options::default() }
}

fn off_cpu() -> Options {
    Options {
        off_cpu: Some(OffCpuOptions { threshold: Duration::ZERO, layout: Layout::Plain }),
        ..dwarf()
    }
}

#[test]
fn an_events_own_terms_win() {
    let host = host("cpu-clock/stack-size=1001/,faults/period=50,call-graph=no/");
    let plan = plan_on(&host, Options { rate: Some(Rate::Frequency(99)), ..dwarf() });
    let [clock, faults] = [0, 1].map(|index| &plan.sampled[index].attr);
    assert_eq!((clock.sample_period, clock.has_flag(flag::FREQ)), (99, true));
    assert_eq!(clock.sample_stack_user, 1008);
    assert_eq!((faults.sample_period, faults.has_flag(flag::FREQ)), (50, false));
    assert!(!faults.samples(field::CALLCHAIN | field::STACK_USER | field::PERIOD));
}

#[test]
fn frame_pointers_come_with_the_link_register_where_there_is_one() {
    let registers = |machine, chains_only| {
        let call_graph = Some(CallGraph::FramePointers { max_frames: None });
        let host = Host { machine: Some(machine), ..host("cpu-clock") };
        let plan = plan_on(&host, Options { call_graph, chains_only, ..Options::default() });
        let stored = &plan.shapes()[0].stored;
        stored.samples(field::REGS_USER).then_some(stored.sample_regs_user)
    };
    assert_eq!(registers(Machine::Aarch64, None), Some(1 << 30));
    assert_eq!(registers(Machine::Aarch64, Some(Level::Kernel)), None);
    assert_eq!(registers(Machine::X86_64, None), None);
}

/// Two groups, each for another kind of core.
fn hybrid() -> Host {
    let mut host = host("{cs,faults},{cpu-clock,task-clock}");
    (host.events[0].cpus, host.events[2].cpus) = (Some(vec![0, 1]), Some(vec![2, 3]));
    host
}

#[test]
fn events_of_another_kind_of_core_are_left_out_with_their_groups() {
    let on = |cpu| {
        Plan::new(
            &Options::default(),
            &Target { tasks: Tasks::All, cpus: Some(vec![cpu]) },
            &hybrid(),
            &|_| {},
        )
    };
    let plan = on(3).unwrap();
    assert_eq!(
        Vec::from_iter(plan.sampled.iter().map(|spec| &spec.name)),
        ["cpu-clock", "task-clock"]
    );
    assert!(on(4).is_err());
}

#[test]
fn switches_are_reported_once_on_every_kind_of_core() {
    let plan = plan_on(&hybrid(), Options { switch_events: true, ..Options::default() });
    let switches = plan.switches.as_ref().unwrap();
    assert!((0..4).all(|cpu| switches.runs_on(cpu)));
    let flags = flag::CONTEXT_SWITCH | FOLLOWING;
    assert_eq!(switches.attr.flags & flags, flags);
    assert!(!plan.sampled.iter().any(|spec| spec.attr.has_flag(flag::CONTEXT_SWITCH)));
    assert!(plan.shapes()[0].stored.has_flag(flag::CONTEXT_SWITCH));
}

#[test]
fn the_file_shows_stack_copies_only_when_they_are_kept() {
    let stored = |options| plan_on(&host("cpu-clock"), options).shapes().remove(0).stored;
    assert!(stored(Options { keep_stacks: true, ..dwarf() }).samples(field::STACK_USER));
    for stored in [stored(dwarf()), stored(off_cpu())] {
        assert!(stored.samples(field::CALLCHAIN) && stored.has_flag(flag::MMAP2));
        assert!(!stored.samples(field::STACK_USER | field::REGS_USER));
    }
}

#[test]
fn no_event_asks_the_kernel_for_build_ids() {
    let plan = plan_on(&host("cpu-clock"), off_cpu());
    assert!(
        !plan.sampled.iter().chain([&plan.tracker]).any(|spec| spec.attr.has_flag(flag::BUILD_ID))
    );
}

#[test]
fn the_walker_takes_the_samples_that_it_can() {
    use Sampler::*;
    let samplers = |events, options| plan_on(&host(events), options).samplers;
    assert_eq!(samplers("cpu-clock,faults,cs/stack-size=8192/", dwarf()), [Walker, Walker, Kernel]);
    assert_eq!(
        samplers("cpu-clock,faults,cpu-clock/no-inherit/", off_cpu()),
        [WalkerOnCpus, Walker, Walker]
    );
    assert_eq!(samplers("cpu-clock", Options { thread_timers: true, ..off_cpu() }), [Walker]);
    assert_eq!(samplers("{cpu-clock,faults}:S", dwarf()), [Kernel, Kernel]);
    assert_eq!(samplers("cpu-clock", Options { keep_stacks: true, ..off_cpu() }), [Kernel]);
    assert_eq!(samplers("cpu-clock", Options { clock: Clock::Boottime, ..dwarf() }), [Kernel]);
    assert_eq!(plan_on(&Host { has_bpf: false, ..host("cpu-clock") }, dwarf()).samplers, [Kernel]);
}

#[test]
fn a_timer_on_a_whole_cpu_has_the_kernel_take_no_stacks() {
    let opened = plan_on(&host("cpu-clock"), off_cpu()).shapes().remove(0).opened;
    assert!(!opened.samples(field::CALLCHAIN | field::STACK_USER | field::REGS_USER));
}
