//! The command line as a whole.

use clap::Parser;

use crate::commands::Command;

/// A Linux profiler that shows where a program's time goes, running and waiting
#[derive(Parser)]
#[command(name = "dwell", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

pub fn parse() -> Command {
    Cli::parse().command
}
