//! The command line as a whole.

mod perf;
#[cfg(test)]
mod tests;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::commands::Command;

/// A Linux profiler that shows where a program's time goes, running and waiting
#[derive(Parser)]
#[command(name = "dwell", version, max_term_width = 100)]
#[command(after_help = "Examples:
  dwell record --off-cpu -- ./program   # record it running and waiting
  dwell report --wall                   # see where the time went
  dwell doctor                          # see what works on this machine")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Every subcommand and flag.
pub fn definition() -> clap::Command {
    Cli::command()
}

/// Parses the process's arguments. Exits after `--help` or a mistake.
pub fn parse() -> Command {
    let words: Vec<_> = std::env::args_os().collect();
    let error = match Cli::try_parse_from(&words) {
        Ok(cli) => return cli.command,
        Err(error) => error,
    };
    match explain_perf_usage(&words, &error) {
        Some(explanation) => {
            crate::notice(explanation);
            std::process::exit(error.exit_code())
        }
        None => error.exit(),
    }
}

/// What to say when the mistake is something that perf would have understood.
fn explain_perf_usage(words: &[OsString], error: &clap::Error) -> Option<String> {
    let context = |kind| Some(error.get(kind)?.to_string());
    match error.kind() {
        ErrorKind::InvalidSubcommand => {
            perf::explain_subcommand(&context(ContextKind::InvalidSubcommand)?)
        }
        ErrorKind::UnknownArgument => {
            perf::explain_flag(&subcommand_path(words), &context(ContextKind::InvalidArg)?)
        }
        _ => None,
    }
}

/// The leading words that name subcommands, such as `data convert`.
fn subcommand_path(words: &[OsString]) -> String {
    let top = definition();
    let commands = words.iter().skip(1).scan(&top, |command, word| {
        *command = command.find_subcommand(word)?;
        Some(command.get_name())
    });
    commands.collect::<Vec<_>>().join(" ")
}
