//! Why an event would not open, and what to do about it.

use std::io;

use dwell_format::Attr;
use dwell_format::attr::{field, flag, kind};
use rustix::process::{Resource, getrlimit};

use super::{EventFd, Place, Sysfs};
use crate::system::{self, Capability};

/// Some kernels give cgroups this controller only once any controller has been switched on.
const NO_CONTROLLER: &str = "the cgroup lacks the perf_event controller: write +pids to the root's \
    cgroup.subtree_control, or, if cgroup v1 has taken it, boot with cgroup_no_v1=perf_event";

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot open {event}: {reason}")]
pub struct OpenError {
    pub errno: i32,
    /// The cause and the remedy, without the event's name.
    pub reason: String,
    pub(super) event: String,
    unsupported: bool,
}

impl OpenError {
    /// Whether this machine lacks the event, or cannot use it in the way asked.
    pub fn is_unsupported(&self) -> bool {
        self.unsupported
    }

    pub fn is_denied(&self) -> bool {
        matches!(self.errno, libc::EACCES | libc::EPERM)
    }

    /// Whether the thread has exited.
    pub fn is_gone(&self) -> bool {
        self.errno == libc::ESRCH
    }

    pub(super) fn explain(error: &io::Error, attr: &Attr, place: Place) -> Self {
        use libc::{EINVAL, ENODEV, ENOENT, ENOSYS, ENXIO, EOPNOTSUPP};
        let errno = error.raw_os_error().unwrap_or(0);
        if matches!(errno, ENOENT | libc::EBADF) && is_cgroup_at_fault(attr, place) {
            return Self::new(errno, NO_CONTROLLER.to_owned(), false);
        }
        if errno == EINVAL
            && let Some(clock) = clock_at_fault(attr, place)
        {
            let reason = format!(
                "it cannot be stamped with the {clock} clock, which only software events can \
                 read: use -k monotonic or -k monotonic_raw"
            );
            return Self::new(errno, reason, false);
        }
        let unsupported = matches!(errno, ENOENT | EOPNOTSUPP | ENODEV | ENXIO | EINVAL | ENOSYS);
        let reason = reason(errno, attr, place).unwrap_or_else(|| error.to_string());
        Self::new(errno, reason, unsupported)
    }

    pub(super) fn not_a_kernel_event() -> Self {
        Self::new(libc::ENOENT, "only `dwell stat` measures it".to_owned(), true)
    }

    pub(super) fn bad_filter(error: &io::Error, filter: &str) -> Self {
        let reason = format!(
            "the kernel refused the filter '{filter}': {error}; \
             `dwell list --details EVENT` shows a tracepoint's fields"
        );
        Self::new(error.raw_os_error().unwrap_or(0), reason, false)
    }

    fn new(errno: i32, reason: String, unsupported: bool) -> Self {
        Self { errno, reason, event: "the event".to_owned(), unsupported }
    }
}

/// The kernel gives the same errno for an event that it lacks and a cgroup that it cannot use.
fn is_cgroup_at_fault(attr: &Attr, place: Place) -> bool {
    let Place::Cgroup { cpu, .. } = place else { return false };
    let stopped = Attr { flags: attr.flags | flag::DISABLED, ..attr.clone() };
    EventFd::open(&stopped, Place::Cpu(cpu), None).is_ok()
}

/// An event that may fire in a non-maskable interrupt needs a clock that takes no lock.
fn clock_at_fault(attr: &Attr, place: Place) -> Option<&'static str> {
    let name = match attr.clockid {
        _ if !attr.has_flag(flag::USE_CLOCKID) || attr.kind == kind::SOFTWARE => return None,
        libc::CLOCK_REALTIME => "realtime",
        libc::CLOCK_BOOTTIME => "boottime",
        libc::CLOCK_TAI => "tai",
        _ => return None,
    };
    let (flags, clockid) = (attr.flags | flag::DISABLED, libc::CLOCK_MONOTONIC);
    EventFd::open(&Attr { flags, clockid, ..attr.clone() }, place, None).is_ok().then_some(name)
}

/// What to tell the user once an event has fallen back to user space.
pub fn user_only_notice() -> String {
    format!("measuring user space only: {}", kernel_remedy())
}

pub(crate) fn kernel_remedy() -> String {
    format!(
        "measuring the kernel needs CAP_PERFMON, or kernel.perf_event_paranoid at 1 or lower \
         (it is {})",
        system::paranoid()
    )
}

fn reason(errno: i32, attr: &Attr, place: Place) -> Option<String> {
    let on_cpu_pmu = matches!(attr.kind, kind::HARDWARE | kind::HW_CACHE | kind::RAW);
    let exceeds = |setting, value: u64| system::sysctl(setting).filter(|&max| value > max as u64);
    Some(match (errno, place) {
        (libc::EACCES | libc::EPERM, _) => {
            denial(attr, place, system::paranoid(), Capability::Perfmon.is_held())
        }
        (libc::ESRCH, Place::Thread { tid, .. }) => format!("thread {tid} does not exist"),
        (libc::EMFILE, _) => format!(
            "each event takes a descriptor for each thread or CPU, and the limit is {}: \
             raise it with `ulimit -n`, or ask for fewer",
            getrlimit(Resource::Nofile).current?
        ),
        (libc::ENOSYS, _) => "this kernel was built without CONFIG_PERF_EVENTS".into(),
        (libc::EBUSY, _) => "another program has exclusive use of the PMU".into(),
        (libc::E2BIG, _) => "the group is too large, or this kernel lacks a field it sets".into(),
        (libc::ENOSPC, _) if attr.kind == kind::BREAKPOINT => {
            "every hardware breakpoint is in use".into()
        }
        (libc::EOVERFLOW, _) => format!(
            "a stack of {} frames is over kernel.perf_event_max_stack, which is {}",
            attr.sample_max_stack,
            exceeds("kernel.perf_event_max_stack", attr.sample_max_stack.into())?
        ),
        (libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::ENXIO, _)
            if on_cpu_pmu && !Sysfs::host().has_hardware_counters() =>
        {
            "this machine exposes no hardware counters, as is usual in a virtual machine".into()
        }
        (libc::ENOENT | libc::ENXIO, _) => "this CPU or kernel does not have the event".into(),
        (libc::ENODEV, _) => "the CPU is offline, or lacks a feature that the event needs".into(),
        (libc::EOPNOTSUPP, _) if attr.has_flag(flag::PRECISE_IP) => {
            "the PMU is not that precise: use fewer 'p' modifiers, or 'P'".into()
        }
        (libc::EOPNOTSUPP, _) if attr.sample_period != 0 => {
            "the PMU can count this event but not sample it: use `dwell stat`".into()
        }
        (libc::EINVAL, _) if attr.kind == kind::BREAKPOINT => {
            "the CPU cannot watch that: align the address to a length of 1, 2, 4 or 8 bytes, \
             and on x86 use 'w', 'rw' or 'x'"
                .into()
        }
        (libc::EINVAL, _) => {
            let rate = if attr.has_flag(flag::FREQ) { attr.sample_period } else { 0 };
            match exceeds("kernel.perf_event_max_sample_rate", rate) {
                Some(max) => {
                    format!("{rate} Hz is over kernel.perf_event_max_sample_rate, which is {max}")
                }
                None => "the kernel refused it with these modifiers, this target or this group \
                         (EINVAL); some PMUs only count, and only for whole CPUs (-a)"
                    .into(),
            }
        }
        _ => return None,
    })
}

fn denial(attr: &Attr, place: Place, paranoid: i64, has_perfmon: bool) -> String {
    if has_perfmon && paranoid > 2 {
        return format!(
            "permission denied: at kernel.perf_event_paranoid {paranoid}, Debian's and Ubuntu's \
             kernels may want CAP_SYS_ADMIN and not CAP_PERFMON; set it to 2, or add that capability"
        );
    }
    if has_perfmon {
        return "permission denied although this process has CAP_PERFMON: the event may need \
                CAP_SYS_ADMIN, or a seccomp filter or security module forbids perf_event_open"
            .into();
    }
    let (what, allowed_up_to) = if attr.kind == kind::TRACEPOINT && attr.samples(field::RAW) {
        ("recording a tracepoint's fields", -1)
    } else if !matches!(place, Place::Thread { .. }) {
        ("watching whole CPUs or cgroups", 0)
    } else if !attr.has_flag(flag::EXCLUDE_KERNEL) {
        ("measuring the kernel", 1)
    } else {
        ("any measurement", 2)
    };
    match place {
        _ if paranoid > allowed_up_to => format!(
            "{what} needs CAP_PERFMON, or kernel.perf_event_paranoid at {allowed_up_to} or \
             lower (it is {paranoid})"
        ),
        Place::Thread { tid, .. } if tid != 0 => format!(
            "permission denied for thread {tid}: another user's or a privileged process needs \
             CAP_PERFMON, and so does perf_event_open in a container"
        ),
        _ => "permission denied: the event needs CAP_PERFMON, or a seccomp filter or security \
              module forbids perf_event_open"
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_names_the_level_that_would_allow_it() {
        let thread = Place::Thread { tid: 7, cpu: None };
        let user = Attr { flags: flag::EXCLUDE_KERNEL, ..Attr::default() };
        let fields = Attr { kind: kind::TRACEPOINT, sample_type: field::RAW, ..Attr::default() };
        for (attr, place, paranoid, expected) in [
            (&user, thread, 3, "perf_event_paranoid at 2 or lower (it is 3)"),
            (&Attr::default(), thread, 2, "perf_event_paranoid at 1 or lower (it is 2)"),
            (&user, Place::Cpu(0), 1, "perf_event_paranoid at 0 or lower (it is 1)"),
            (&fields, thread, 0, "perf_event_paranoid at -1 or lower (it is 0)"),
            (&user, thread, 2, "thread 7: another user's"),
        ] {
            let text = denial(attr, place, paranoid, false);
            assert!(text.contains(expected) && text.contains("CAP_PERFMON"), "{text}");
        }
    }
}
