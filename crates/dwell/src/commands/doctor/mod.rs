//! `dwell doctor`.

mod checks;

use std::io::{self, Write};
use std::process::ExitCode;

use dwell_kernel::system::{self, Capability};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dwell doctor\n  sudo dwell doctor")]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    use Capability::{Bpf, IpcLock, Perfmon, SysAdmin, SysPtrace, Syslog};
    let capabilities = [Perfmon, Bpf, SysAdmin, SysPtrace, Syslog, IpcLock];
    let held: Vec<_> = capabilities.into_iter().filter(|c| c.is_held()).map(|c| c.name()).collect();
    let mut out = io::stdout().lock();
    writeln!(out, "Kernel        {} on {}", system::kernel_release(), std::env::consts::ARCH)?;
    writeln!(out, "Setting       kernel.perf_event_paranoid = {}", system::paranoid())?;
    let held = if held.is_empty() { "none".to_owned() } else { held.join(" ") };
    writeln!(out, "Capabilities  {held}\n")?;
    for (feature, check) in checks::ALL {
        match check() {
            Ok(()) => writeln!(out, "yes  {feature}")?,
            Err(remedy) => writeln!(out, "no   {feature}\n       {remedy}")?,
        }
    }
    Ok(ExitCode::SUCCESS)
}
