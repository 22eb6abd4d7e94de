//! One thread's stack without what is the same in every program. The brief view and `dwell why`
//! both tell stacks this way.

use std::ops::Range;

use super::recursion;
use super::roles::{Call, Company, Entry, Role, after_any, public_name, without_version};
use crate::compare::without_suffixes;
use crate::{Dso, Frame};

/// Rust's runtime marks where a thread's own code begins.
const RUST_BEGINS: &str = "__rust_begin_short_backtrace";
const COLLECTORS: [&str; 3] = ["gc_collect", "_PyGC_Collect", "collect_with_callback"];
const SYSTEM_CALLS: [&str; 7] =
    ["__x64_sys_", "__arm64_sys_", "__ia32_sys_", "__se_sys_", "__do_sys_", "ksys_", "__sys_"];

/// What takes one line of a brief stack. The numbers are indexes of calls.
pub(super) enum Part {
    Kept(usize),
    /// Calls without names, in one binary.
    Unnamed(usize),
    System(Range<usize>),
}

/// `calls` are settled, and come outermost first, as do the parts. There are none of a stack that only starts a thread.
pub(super) fn parts(calls: &[Call<'_>], is_preempted: bool) -> Vec<Part> {
    let own = own_part(calls, is_preempted);
    // The kernel's own threads, and samples without callers, have nothing else to show.
    if !own.is_empty()
        && calls.iter().all(|call| call.is_kernel)
        && !matches!(calls[0].role, Role::Kernel(Some(_)))
        && calls[own.start].name.is_some()
    {
        return own.map(Part::Kept).collect();
    }
    let go_together = |one: &Call, other: &Call| {
        one.role.is_system() && other.role.is_system()
            || [one.role, other.role] == [Role::Unnamed; 2] && one.dso == other.dso
    };
    let mut end = own.start;
    let part = |run: &[Call]| {
        let start = end;
        end += run.len();
        match run[0].role {
            role if role.is_system() => Part::System(start..end),
            Role::Unnamed => Part::Unnamed(start),
            _ => Part::Kept(start),
        }
    };
    calls[own].chunk_by(go_together).map(part).collect()
}

/// What is left without the calls that start the thread, and without an interrupt that only served
/// to take the CPU away.
fn own_part(calls: &[Call<'_>], is_preempted: bool) -> Range<usize> {
    let marker = calls.iter().position(|call| call.name.is_some_and(|it| it.contains(RUST_BEGINS)));
    let mut start = marker.map_or(0, |marker| marker + 1);
    // Nor does `_start` have a name in a stripped program.
    let second = calls.get(start + 1).and_then(|call| call.name);
    start += usize::from(second.is_some_and(|name| name.starts_with("__libc_start_main")));
    let has_own_code = calls[start..].iter().any(|call| call.role == Role::Program);
    let has_callers = calls.get(start).is_some_and(|it| matches!(it.role, Role::StartUp { .. }));
    let starts_thread = |call: &&Call| match call.role {
        // It runs a script, which follows.
        Role::Machinery => true,
        Role::StartUp { .. } => true,
        // A C library without symbols shows its start-up frames only by their place.
        Role::Library => call.name.is_none() && has_own_code,
        Role::Runtime => has_own_code && (has_callers || start > 0 || call.name.is_none()),
        _ => false,
    };
    start += calls[start..].iter().take_while(starts_thread).count();
    let interrupt =
        (start + 1..calls.len()).find(|&at| calls[at].role == Role::Kernel(Some(Entry::Interrupt)));
    start..interrupt.filter(|_| is_preempted).unwrap_or(calls.len())
}

pub(super) fn binary_label(dso: &Dso) -> String {
    match &*dso.short_name {
        name if name.starts_with('[') => name.to_owned(),
        name => format!("[{name}]"),
    }
}

/// The function of a run of the system's calls that the program called, with its index. A script
/// calls no function of its interpreter, so of that only the collection of garbage is told.
pub(super) fn called<'a>(run: &[Call<'a>]) -> Option<(usize, &'a str)> {
    if run.first()?.role == Role::Machinery {
        let collects =
            |call: &Call| call.name.is_some_and(|it| after_any(it, &COLLECTORS).is_some());
        return Some((run.iter().position(collects)?, "[garbage collection]"));
    }
    let mut user = run.iter().take_while(|call| !call.is_kernel).enumerate();
    user.find_map(|(at, call)| match call.role {
        Role::Importer => Some((at, "[import]")),
        Role::Runtime | Role::Machinery => {
            Some((at, without_suffixes(without_version(call.name?))))
        }
        _ => Some((at, without_suffixes(public_name(call.name?)))),
    })
}

/// Why the kernel ran, if the run reaches into it.
pub(super) fn kernel_event(run: &[Call<'_>]) -> Option<String> {
    let kernel = run.iter().filter(|call| call.is_kernel);
    let entry = kernel.clone().find_map(|call| match call.role {
        Role::Kernel(entry) => entry,
        _ => None,
    });
    let call = kernel.clone().find_map(|it| after_any(it.name?, &SYSTEM_CALLS));
    match (entry, call) {
        (Some(Entry::Fault), _) => Some("[page fault]".to_owned()),
        (Some(Entry::Interrupt), _) => Some("[interrupt]".to_owned()),
        (_, Some(call)) => Some(format!("[syscall {}]", without_suffixes(call))),
        (Some(Entry::SystemCall), None) => Some("[syscall]".to_owned()),
        (None, None) => kernel.clone().next().map(|_| "[kernel]".to_owned()),
    }
}

/// The program's own functions in the brief form of a stack. Both come innermost first. A binary
/// without names stands for its functions, and then the call into the system is kept, for want of
/// anything better.
pub(crate) fn own_functions<'a>(
    frames: impl DoubleEndedIterator<Item = &'a Frame>,
) -> Vec<&'a str> {
    let known = frames.rev().filter(|it| !it.is_kernel && &*it.dso.short_name != "[unknown]");
    let mut calls: Vec<Call> = known.flat_map(|frame| Call::all_at(frame).rev()).collect();
    Company::settle_all(&mut calls);
    let has_names =
        |dso: &Dso| calls.iter().any(|call| call.role == Role::Program && call.dso == dso);
    let has_own_code = calls.iter().any(|call| call.role == Role::Program);
    let parts = parts(&calls, false);
    let last = parts.len().saturating_sub(1);
    let names = parts.into_iter().enumerate().filter_map(|(index, part)| match part {
        Part::Kept(at) if calls[at].role == Role::Program => {
            Some(without_suffixes(without_version(calls[at].name?).trim_end_matches("@plt")))
        }
        Part::Unnamed(at) if !has_names(calls[at].dso) => Some(&*calls[at].dso.short_name),
        Part::System(run) if !has_own_code && index == last => Some(called(&calls[run])?.1),
        _ => None,
    });
    let (mut names, _) = recursion::without_repeats(names, |name| *name);
    names.reverse();
    names
}
