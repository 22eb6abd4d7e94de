//! The flags of perf that are accepted and do nothing, because no result depends on them. Each
//! tunes a part of perf that dwell lacks, or asks for what dwell always does.

use clap::{Arg, ArgAction, Command, value_parser};

const HEADING: &str = "Accepted for perf's sake, with no effect";
const RECORDERS: &[&str] = &["record", "top"];

/// A row of a table: the commands, the spellings, and why nothing happens.
type Inert = (&'static [&'static str], &'static str, &'static str);

/// `--flag=[VALUE]` takes a value only after `=`. A value called N or MS is a number.
#[rustfmt::skip]
const FLAGS: &[Inert] = &[
    (&["record"], "--affinity node|cpu", "Tunes where perf's own thread runs"),
    (&["record"], "--aio=[N]", "Tunes how perf writes; dwell writes on a thread of its own"),
    (&["record"], "--clang-opt OPTIONS", "Tunes how perf compiles BPF scriptlets, which dwell refuses"),
    (&["record"], "--clang-path FILE", "Tunes how perf compiles BPF scriptlets, which dwell refuses"),
    (&["record"], "--mmap-flush SIZE", "Tunes how much perf takes from a ring at once"),
    (&["record"], "--no-buffering", "Tunes how soon perf empties a ring"),
    (&["record"], "--tail-synthesize", "Tunes when perf lists tasks; here every file has those that it needs"),
    (&["record"], "--threads=[SPEC]", "Tunes perf's writing threads; here the recording is always one file"),
    (RECORDERS, "--no-bpf-event", "Spares perf a thread that lists BPF programs, which dwell lacks"),
    (RECORDERS, "--num-thread-synthesize N", "Tunes how perf reads /proc"),
    (RECORDERS, "--proc-map-timeout MS", "Tunes how long perf reads a process's maps; dwell reads them all"),
    (RECORDERS, "-r --realtime N", "Tunes perf's own priority; dwell raises its own where it may"),
    (&["top"], "-m --mmap-pages PAGES", "Tunes the size of perf's rings"),
    (&["record"], "--buildid-all", "Every mapped binary has its build id already"),
    (&["record"], "--buildid-mmap", "Every mapped binary has its build id already"),
    (&["record"], "-P --period", "Every sample's period is known already"),
    (&["record"], "--sample-identifier", "Every sample names its event already"),
    (&["record"], "-T --timestamp", "Every sample has its time already"),
    (&["record"], "--timestamp-boundary", "A file has the times of its first and last sample already"),
    (&["stat"], "--bpf-attr-map FILE", "Tunes where perf's --bpf-counters meet; dwell's have a place of their own"),
    (&["stat"], "--hardware-aware-grouping", "Tunes perf's groups for -M, which dwell refuses"),
    (&["stat"], "--metric-no-group", "Tunes perf's groups for -M, which dwell refuses"),
    (&["stat"], "--metric-no-merge", "Tunes perf's groups for -M, which dwell refuses"),
    (&["stat"], "--metric-no-threshold", "Tunes perf's groups for -M, which dwell refuses"),
    (&["report", "script"], "--addr2line FILE", "Chooses a program for perf; dwell reads lines itself"),
    (&["report", "annotate", "top"], "--objdump FILE", "Chooses a program for perf; dwell disassembles by itself"),
    (&["report"], "--disable-order", "Spares perf the sorting of records; dwell always sorts them"),
    (&["report", "script", "annotate"], "--demangle", "Names are always demangled"),
    (&["report", "annotate", "diff"], "-m --modules", "The symbols of modules are always read"),
    (&["script"], "--merge-callchains", "Deferred call chains are always joined"),
    (&["record", "inject", "buildid-list"], "-v --verbose", "Has perf trace its own work; dwell always says what went wrong"),
    (&["list"], "--debug", "Has perf trace its own work; dwell always says what went wrong"),
];

/// Gives a subcommand its own of these flags.
pub fn add_flags(command: Command) -> Command {
    let rows = FLAGS.iter().filter(|(commands, ..)| commands.contains(&command.get_name()));
    let flags: Vec<_> = rows.map(|&(_, usage, reason)| flag(usage).help(reason)).collect();
    command.args(flags)
}

fn flag(usage: &'static str) -> Arg {
    let (short, usage) = usage.split_once("--").expect("a long name");
    let (long, value) = usage.split_once([' ', '=']).unwrap_or((usage, ""));
    let flag = Arg::new(long).long(long).short(short.chars().nth(1)).help_heading(HEADING);
    let name = value.trim_matches(['[', ']']);
    // A checked value cannot be the workload, swallowed by a flag whose own was forgotten.
    let flag = match name {
        "" => return flag.action(ArgAction::SetTrue),
        "N" | "MS" => flag.value_parser(value_parser!(u32)),
        "node|cpu" => {
            flag.value_parser(["node", "cpu"]).ignore_case(true).hide_possible_values(true)
        }
        "SIZE" | "PAGES" => flag.value_parser(|text: &str| dwell_symbols::parse_size(text)),
        _ => flag.allow_hyphen_values(name == "OPTIONS"),
    };
    let flag = flag.action(ArgAction::Set).value_name(name);
    if name == value { flag } else { flag.num_args(0..=1).require_equals(true) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::perf;

    #[test]
    fn each_is_a_flag_of_perf_and_its_help_says_that_it_does_nothing() {
        let definition = crate::cli::definition();
        for &(commands, usage, _) in FLAGS {
            let flag = flag(usage);
            let long = format!("--{}", flag.get_long().unwrap());
            let short = flag.get_short().map(|letter| format!("-{letter}"));
            for &name in commands {
                let is_it = |known: perf::Flag| {
                    (known.command, known.short, known.long)
                        == (name, short.as_deref(), Some(&long))
                };
                assert!(perf::flags().any(is_it), "perf {name} has no {usage}");
                let help = definition.find_subcommand(name).unwrap().clone().render_help();
                let help = help.to_string();
                assert!(help.split_once(HEADING).unwrap().1.contains(&long), "{name} {long}");
            }
        }
    }
}
