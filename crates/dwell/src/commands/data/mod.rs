//! `dwell data`.

mod convert;

use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell data index -i perf.data -o indexed.data
  dwell data convert --to-ctf trace")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a recording in another tool's format
    Convert(Box<convert::Args>),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Convert(args) => convert::run(*args)?,
    }
    Ok(ExitCode::SUCCESS)
}
