//! The command line as a whole.

mod inert;
mod perf;
mod spelling;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;

/// A Linux profiler that shows where a program's time goes, running and waiting
#[derive(Parser)]
#[command(name = "dwell", version, max_term_width = 100, args_override_self = true)]
#[command(after_help = "Examples:
  dwell why -- ./program                # say what made it take so long
  dwell record --off-cpu -- ./program   # record it running and waiting
  dwell report --wall                   # see where the time went
  dwell doctor                          # see what works on this machine")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Every subcommand and flag.
pub fn definition() -> clap::Command {
    Cli::command().mut_subcommands(inert::add_flags)
}

/// Parses the process's arguments. Exits after `--help` or a mistake.
pub fn parse() -> Command {
    let words: Vec<_> = std::env::args_os().collect();
    let error = match parse_words(&words) {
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

fn parse_words(words: &[OsString]) -> Result<Cli, clap::Error> {
    let (definition, mut words) = (definition(), words.to_vec());
    let (path, command) = subcommand(&definition, &words);
    spelling::respell(command, words.get_mut(path.len() + 1..).unwrap_or_default());
    let is_named_perf = words.first().is_some_and(|name| Path::new(name).ends_with("perf"));
    let mut cli = Cli::from_arg_matches_mut(&mut definition.try_get_matches_from(words)?)?;
    if let Command::Record(args) = &mut cli.command {
        args.stands_in_for_perf = is_named_perf;
    }
    Ok(cli)
}

/// What to say when the mistake is something that perf would have understood.
fn explain_perf_usage(words: &[OsString], error: &clap::Error) -> Option<String> {
    let context = |kind| Some(error.get(kind)?.to_string());
    match error.kind() {
        ErrorKind::InvalidSubcommand => {
            perf::explain_subcommand(&context(ContextKind::InvalidSubcommand)?)
        }
        ErrorKind::UnknownArgument => {
            let path = subcommand(&definition(), words).0.join(" ");
            perf::explain_flag(&path, &context(ContextKind::InvalidArg)?)
        }
        _ => None,
    }
}

/// The command that the leading words name, with its path, such as `data convert`.
fn subcommand<'a>(
    mut command: &'a clap::Command,
    words: &[OsString],
) -> (Vec<&'a str>, &'a clap::Command) {
    let mut path = Vec::new();
    while let Some(below) = words.get(path.len() + 1).and_then(|word| command.find_subcommand(word))
    {
        path.push(below.get_name());
        command = below;
    }
    (path, command)
}
