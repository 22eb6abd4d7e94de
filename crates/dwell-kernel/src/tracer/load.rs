//! Chooses the programs that a recording needs, sets them up, and hooks them to the kernel.

use std::mem::MaybeUninit;

use libbpf_rs::btf::types::Struct;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Btf, ErrorKind, Link, MapCore, MapFlags, OpenObject};

use super::skel::{OpenTracerSkel, TracerSkel, TracerSkelBuilder, types};
use super::{Scope, Settings, WaitSettings};

/// The interrupts in which a thread may be woken. Only the first exists on every architecture.
const HANDLERS: [&str; 6] = [
    "irq_handler",
    "call_function",
    "call_function_single",
    "irq_work",
    "x86_platform_ipi",
    "thermal_apic",
];

pub(super) fn attach_hooks(
    skeleton: &TracerSkel,
    settings: &Settings,
) -> libbpf_rs::Result<Vec<Link>> {
    let programs = &skeleton.progs;
    let mut hooks = Vec::new();
    if programs.on_syscall_exit.autoload() {
        hooks.push(programs.on_syscall_exit.attach()?);
    }
    let Some(waits) = &settings.waits else { return Ok(hooks) };
    if waits.wakers {
        // Exits first, or an entry might never be undone.
        for (edge, handler, timer, softirq) in [
            ("exit", &programs.on_handler_exit, &programs.on_timer_exit, &programs.on_softirq_exit),
            (
                "entry",
                &programs.on_handler_entry,
                &programs.on_timer_entry,
                &programs.on_softirq_entry,
            ),
        ] {
            for name in HANDLERS {
                match handler.attach_raw_tracepoint(format!("{name}_{edge}")) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    link => hooks.push(link?),
                }
            }
            hooks.push(timer.attach_raw_tracepoint(format!("hrtimer_expire_{edge}"))?);
            hooks.push(softirq.attach_raw_tracepoint(format!("softirq_{edge}"))?);
        }
        hooks.push(programs.on_softirq_raise.attach_raw_tracepoint("softirq_raise")?);
    }
    for program in [
        &programs.on_new_task,
        &programs.on_fork,
        &programs.on_exec,
        &programs.on_waking,
        &programs.on_switch,
    ] {
        hooks.push(program.attach()?);
    }
    Ok(hooks)
}

/// Whether this kernel counts the changes to an address space, which spares us a hook.
fn counts_remappings() -> libbpf_rs::Result<bool> {
    let btf = Btf::from_vmlinux()?;
    let has_field = |fields: Struct| {
        fields.iter().any(|field| field.name.is_some_and(|name| name == "mm_lock_seq"))
    };
    // The fields of an mm_struct lie in an anonymous struct.
    let outer = btf.type_by_name::<Struct>("mm_struct");
    let inner = outer.and_then(|outer| btf.type_by_id::<Struct>(outer.get(0)?.ty));
    Ok(outer.into_iter().chain(inner).any(has_field))
}

fn choose_programs(open: &mut OpenTracerSkel, settings: &Settings) -> libbpf_rs::Result<()> {
    let hooks_calls = !settings.frame_pointers_only && !counts_remappings()?;
    for mut program in open.open_object_mut().progs_mut() {
        let is_wanted = match &*program.name().to_string_lossy() {
            "mark_targets" | "foresee_miss" => true,
            "on_sample" => settings.walks_samples,
            "on_cpu_sample" => settings.samples_cpus,
            "on_syscall_exit" => hooks_calls,
            _ if program.section() == "raw_tp" => {
                settings.waits.as_ref().is_some_and(|waits| waits.wakers)
            }
            _ => settings.waits.is_some(),
        };
        program.set_autoload(is_wanted);
    }
    Ok(())
}

pub(super) fn load_skeleton(settings: &Settings) -> libbpf_rs::Result<TracerSkel<'static>> {
    // The skeleton borrows this slot, one pointer wide, and frees what it holds.
    let storage: &mut MaybeUninit<OpenObject> = Box::leak(Box::new_uninit());
    let mut open = TracerSkelBuilder::default().open(storage)?;
    choose_programs(&mut open, settings)?;
    let maps = &mut open.maps;
    let constants = maps.rodata_data.as_deref_mut().expect("libbpf maps the constants at open");
    constants.ring_bytes = settings.ring_bytes.into();
    constants.page_shift = rustix::param::page_size().ilog2();
    constants.frame_pointers_only = settings.frame_pointers_only;
    constants.with_runtimes = settings.runtimes;
    constants.key_by_cgroup = settings.key_by_cgroup;
    let sets =
        settings.waits.as_ref().map(|waits| configure_waits(constants, waits)).unwrap_or_default();
    maps.messages.set_max_entries(settings.ring_bytes)?;
    for (map, set) in [&mut maps.target_ids, &mut maps.target_cpus, &mut maps.target_cgroups]
        .into_iter()
        .zip(&sets)
    {
        map.set_max_entries(set.len().max(1) as u32)?;
    }
    if settings.waits.is_none() {
        for unused in [
            &mut maps.even_totals,
            &mut maps.odd_totals,
            &mut maps.trail_sets,
            &mut maps.kernel_trails,
        ] {
            unused.set_max_entries(1)?;
        }
    }

    let skeleton = open.load()?;
    let maps = &skeleton.maps;
    for (map, set) in
        [&maps.target_ids, &maps.target_cpus, &maps.target_cgroups].into_iter().zip(sets)
    {
        for member in set {
            map.update(&member.to_ne_bytes(), &[1], MapFlags::ANY)?;
        }
    }
    Ok(skeleton)
}

/// Gives the sets of target ids, CPUs and cgroups.
fn configure_waits(constants: &mut types::rodata, waits: &WaitSettings) -> [Vec<u64>; 3] {
    let (scope, ids) = match &waits.scope {
        Scope::Command(pid) => (types::scope::SCOPE_COMMAND, std::slice::from_ref(pid)),
        Scope::Processes { pids, .. } => (types::scope::SCOPE_PROCESSES, &pids[..]),
        Scope::Threads(tids) => (types::scope::SCOPE_THREADS, &tids[..]),
        Scope::Everything => (types::scope::SCOPE_EVERYTHING, &[][..]),
    };
    constants.scope = scope;
    constants.with_descendants =
        matches!(waits.scope, Scope::Processes { with_descendants: true, .. });
    constants.threshold = waits.threshold.as_nanos().try_into().unwrap_or(u64::MAX);
    constants.with_wakers = waits.wakers;
    constants.with_command_lines = waits.command_lines;
    constants.filter_cpus = waits.cpus.is_some();
    constants.filter_cgroups = !waits.cgroup_ids.is_empty();
    constants.key_by_cpu = waits.key_by_cpu;
    let widen = |ids: &[u32]| ids.iter().copied().map(u64::from).collect();
    [widen(ids), widen(waits.cpus.as_deref().unwrap_or_default()), waits.cgroup_ids.clone()]
}
