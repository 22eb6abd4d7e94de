//! The capabilities that profiling can need.

use std::fs;

use rustix::thread::{CapabilitySet, capabilities};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    Perfmon,
    Bpf,
    SysAdmin,
    IpcLock,
    SysPtrace,
    Syslog,
}

impl Capability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Perfmon => "CAP_PERFMON",
            Self::Bpf => "CAP_BPF",
            Self::SysAdmin => "CAP_SYS_ADMIN",
            Self::IpcLock => "CAP_IPC_LOCK",
            Self::SysPtrace => "CAP_SYS_PTRACE",
            Self::Syslog => "CAP_SYSLOG",
        }
    }

    /// Whether the kernel would grant this process what the capability guards.
    pub fn is_held(self) -> bool {
        let any_of = match self {
            Self::Perfmon => CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN,
            Self::Bpf => CapabilitySet::BPF | CapabilitySet::SYS_ADMIN,
            Self::SysAdmin => CapabilitySet::SYS_ADMIN,
            Self::IpcLock => CapabilitySet::IPC_LOCK,
            Self::SysPtrace => CapabilitySet::SYS_PTRACE,
            Self::Syslog => CapabilitySet::SYSLOG,
        };
        capabilities(None).is_ok_and(|sets| sets.effective.intersects(any_of))
            && in_initial_user_namespace()
    }
}

/// Root in a rootless container has every capability, but perf events and BPF ignore them.
fn in_initial_user_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map")
        .map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}
