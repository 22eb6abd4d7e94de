//! Each feature that a machine may lack, tried for real where that is harmless. Events are opened
//! disabled and closed at once, so nothing is measured.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;

use dwell_format::attr::{field, flag};
use dwell_kernel::bpf;
use dwell_kernel::counter::{self, SharedCounters};
use dwell_kernel::event::{self, EventSpec, Place, Sysfs};
use dwell_kernel::system::{self, Capability};
use dwell_kernel::target::Cgroup;

/// The error is the cause and the remedy.
type Outcome = Result<(), String>;
type Check = fn() -> Outcome;

const OWN_THREAD: Place = Place::Thread { tid: 0, cpu: None };

pub const ALL: &[(&str, Check)] = &[
    ("Your own programs, in user space", || opens("cpu-clock:u", OWN_THREAD)),
    ("Their time in the kernel", || opens("cpu-clock:k", OWN_THREAD)),
    ("Names of kernel functions", kernel_symbols),
    ("Hardware counters", || opens("cycles:u", OWN_THREAD)),
    ("Tracepoints", tracepoints),
    ("Other users' processes (-p, -t, -u)", other_users),
    ("Whole CPUs (-a, -C)", || opens("cpu-clock", Place::Cpu(first_cpu()?))),
    ("Cgroups (-G, --for-each-cgroup)", cgroups),
    ("Rings of any size (record -m)", locked_memory),
    ("Waiting time (record --off-cpu)", off_cpu),
    ("Runs and run time of BPF programs (stat -b)", program_statistics),
    ("Events inside BPF programs (stat -b)", || {
        program_statistics()?;
        counter::check_probes()
    }),
    ("Shared counters (stat --bpf-counters)", || SharedCounters::check().map_err(text)),
    ("More events than counters (stat -b, --bpf-counters)", || {
        program_statistics()?;
        counter::check_multiplexing().map_err(text)
    }),
];

fn text(error: impl ToString) -> String {
    error.to_string()
}

fn spec(name: &str) -> Result<EventSpec, String> {
    let mut spec = event::parse(name, &Sysfs::host()).map_err(text)?.remove(0);
    spec.attr.flags |= flag::DISABLED;
    Ok(spec)
}

fn opens(name: &str, place: Place) -> Outcome {
    spec(name)?.open(place, None).map(drop).map_err(|error| error.reason)
}

fn first_cpu() -> Result<u32, String> {
    system::online_cpus().map(|cpus| cpus[0]).map_err(text)
}

fn tracepoints() -> Outcome {
    Sysfs::host().tracepoints(|_| false).map_err(text)?;
    let mut spec = spec("sched:sched_switch")?;
    spec.attr.sample_type |= field::RAW;
    spec.open(OWN_THREAD, None).map(drop).map_err(|error| error.reason)
}

fn kernel_symbols() -> Outcome {
    let file = File::open("/proc/kallsyms").map_err(|error| {
        format!("cannot read /proc/kallsyms: {error}; give `dwell report` a --vmlinux")
    })?;
    // Per-CPU symbols come first, and the very first of them truly lie at 0.
    let mut lines = BufReader::new(file).lines().map_while(Result::ok).take(100);
    if lines.any(|line| !line.trim_start_matches('0').starts_with(' ')) {
        return Ok(());
    }
    let restrict = system::sysctl("kernel.kptr_restrict").unwrap_or(0);
    Err(format!(
        "/proc/kallsyms hides its addresses: they need CAP_SYSLOG with kernel.kptr_restrict at 1 \
         or lower (it is {restrict}), or that at 0 and kernel.perf_event_paranoid at 1 or lower"
    ))
}

fn other_users() -> Outcome {
    let needed = [Capability::Perfmon, Capability::SysPtrace];
    bpf::require("attaching to them and reading their maps", &needed).map_err(text)
}

fn cgroups() -> Outcome {
    let mount = system::cgroup2_mount()
        .ok_or("cgroup v2 is not mounted: mount -t cgroup2 none /sys/fs/cgroup")?;
    let root = Cgroup::open(&mount, "/").map_err(text)?;
    opens("cpu-clock", Place::Cgroup { directory: root.as_fd(), cpu: first_cpu()? })
}

fn locked_memory() -> Outcome {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    match limit {
        Some(limit) if !Capability::IpcLock.is_held() && system::paranoid() >= 0 => Err(format!(
            "rings shrink to fit kernel.perf_event_mlock_kb ({} KiB a CPU) plus `ulimit -l` \
             ({} KiB): raise either, or run with CAP_IPC_LOCK",
            system::sysctl("kernel.perf_event_mlock_kb").unwrap_or(0),
            limit / 1024
        )),
        _ => Ok(()),
    }
}

fn off_cpu() -> Outcome {
    dwell_kernel::tracer::check_support("it").map_err(text)
}

fn program_statistics() -> Outcome {
    bpf::require("it", &[Capability::SysAdmin]).map_err(text)
}
