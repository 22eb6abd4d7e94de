//! One module for each subcommand.

mod annotate;
mod archive;
mod buildid_list;
mod cache;
mod data;
mod diff;
mod doctor;
mod evlist;
mod flamegraph;
mod generate;
mod inject;
mod list;
mod one_view;
mod output_file;
mod record;
mod record_first;
mod report;
mod script;
mod stat;
mod top;
mod version;
mod waits;
mod why;
mod wording;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say why a program is slow, stalls or hangs
    Why(Box<why::Args>),
    /// Record where a program runs and waits
    Record(Box<record::Args>),
    /// Show where the time went
    Report(Box<report::Args>),
    /// Watch where threads run and wait, live
    Top(Box<top::Args>),
    /// List waits, each with its cause
    Waits(Box<waits::Args>),
    /// Rank what changed between two recordings
    Diff(Box<diff::Args>),
    /// Show a function's source lines and instructions with their shares
    Annotate(Box<annotate::Args>),
    /// Print every sample
    Script(Box<script::Args>),
    /// Count events of a command, a process, a cgroup or a BPF program
    Stat(Box<stat::Args>),
    /// Draw a flame graph
    Flamegraph(Box<flamegraph::Args>),
    /// Index a recording, or convert it for another tool
    Data(Box<data::Args>),
    /// List the events of a recording
    Evlist(Box<evlist::Args>),
    /// List the binaries of a recording with their build ids
    BuildidList(Box<buildid_list::Args>),
    /// Pack what a recording needs for a report on another machine
    Archive(Box<archive::Args>),
    /// List or prune the cache of recorded binaries
    Cache(Box<cache::Args>),
    /// List the events that this machine offers
    List(Box<list::Args>),
    /// Show what works on this machine, and how to get the rest
    Doctor(Box<doctor::Args>),
    /// Write man pages or shell completions
    Generate(Box<generate::Args>),
    /// Copy a recording and keep its JIT's names, for programs that run perf
    Inject(Box<inject::Args>),
    /// Print the version, and the features that programs ask perf for
    Version(Box<version::Args>),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Why(args) => why::run(*args),
            Self::Record(args) => record::run(*args),
            Self::Report(args) => report::run(*args),
            Self::Top(args) => top::run(*args),
            Self::Waits(args) => waits::run(*args),
            Self::Diff(args) => diff::run(*args),
            Self::Annotate(args) => annotate::run(*args),
            Self::Script(args) => script::run(*args),
            Self::Stat(args) => stat::run(*args),
            Self::Flamegraph(args) => flamegraph::run(*args),
            Self::Data(args) => data::run(*args),
            Self::Evlist(args) => evlist::run(*args),
            Self::BuildidList(args) => buildid_list::run(*args),
            Self::Archive(args) => archive::run(*args),
            Self::Cache(args) => cache::run(*args),
            Self::List(args) => list::run(*args),
            Self::Doctor(args) => doctor::run(*args),
            Self::Generate(args) => generate::run(*args),
            Self::Inject(args) => inject::run(*args),
            Self::Version(args) => version::run(*args),
        }
    }
}
