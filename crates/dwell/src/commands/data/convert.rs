//! `dwell data convert`.

use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("format").required(true)),
    after_help = "Examples:
  dwell data convert --to-ctf trace --all
  dwell data convert --to-json samples.json"
)]
pub struct Args {
    /// Write a CTF 1.8 trace, for Trace Compass and babeltrace
    #[arg(long, value_name = "DIR", group = "format")]
    to_ctf: Option<PathBuf>,
    /// Write every sample as JSON, in perf's layout
    #[arg(long, value_name = "FILE", group = "format")]
    to_json: Option<PathBuf>,
    #[command(flatten)]
    viewers: super::viewers::Args,
    #[command(flatten)]
    read: crate::reading::ReadArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(result) = super::viewers::run(&args.viewers, &args.read) {
        return result;
    }
    anyhow::bail!("this command is not built yet")
}
