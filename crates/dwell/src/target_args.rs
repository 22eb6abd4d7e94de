//! The flags that choose what `record` and `stat` observe.

use anyhow::{Context, bail};
use dwell_kernel::system;
use dwell_kernel::target::{Cgroup, Target, Tasks};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Running processes, with their future threads and children
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = task_id,
          allow_negative_numbers = true, conflicts_with_all = ["tid", "uid", "all_cpus", "cgroup"])]
    pub pid: Vec<u32>,

    /// Running threads, and no others
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', value_parser = task_id,
          allow_negative_numbers = true, conflicts_with_all = ["uid", "all_cpus", "cgroup"])]
    pub tid: Vec<u32>,

    /// The running processes of a user, with their future threads and children
    #[arg(short, long, value_name = "USER", conflicts_with_all = ["all_cpus", "cgroup"])]
    pub uid: Option<String>,

    /// Everything on every CPU (the default without a command)
    #[arg(short, long)]
    pub all_cpus: bool,

    /// Everything on these CPUs, such as 0,2-3; beside another target, only these CPUs
    #[arg(short = 'C', long, value_name = "CPUS")]
    pub cpu: Option<String>,

    /// Everything in these cgroups (version 2) and below them
    #[arg(short = 'G', long, value_name = "NAME,...", value_delimiter = ',')]
    pub cgroup: Vec<String>,
}

impl TargetArgs {
    pub fn resolve(&self, has_command: bool) -> anyhow::Result<Target> {
        let tasks = if !self.pid.is_empty() {
            Tasks::processes(self.pid.clone())?
        } else if !self.tid.is_empty() {
            Tasks::threads(self.tid.clone())?
        } else if let Some(user) = &self.uid {
            Tasks::user(user)?
        } else if !self.cgroup.is_empty() {
            let mount = system::cgroup2_mount()
                .context("-G needs cgroup v2: mount -t cgroup2 none /sys/fs/cgroup")?;
            let cgroups = self.cgroup.iter().map(|name| Cgroup::open(&mount, name));
            Tasks::Cgroups(cgroups.collect::<Result<_, _>>()?)
        } else if self.all_cpus || self.cpu.is_some() || !has_command {
            Tasks::All
        } else {
            Tasks::Command
        };
        Ok(Target { tasks, cpus: self.cpu.as_deref().map(online_cpus).transpose()? })
    }
}

fn online_cpus(list: &str) -> anyhow::Result<Vec<u32>> {
    let cpus = system::parse_cpu_list(list)?;
    let online = system::online_cpus().context("cannot list the online CPUs")?;
    if cpus.is_empty() {
        bail!("-C needs a list of CPUs, such as 0,2-3");
    }
    if let Some(absent) = cpus.iter().find(|cpu| !online.contains(cpu)) {
        bail!("CPU {absent} is not online: see /sys/devices/system/cpu/online");
    }
    Ok(cpus)
}

/// To the kernel, 0 would mean dwell itself and -1 everything.
fn task_id(text: &str) -> Result<u32, &'static str> {
    let id = text.trim().parse::<i32>().ok().filter(|&id| id > 0);
    id.map(|id| id as u32).ok_or("expected a positive whole number")
}
