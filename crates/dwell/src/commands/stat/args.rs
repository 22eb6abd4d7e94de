//! The flags of `dwell stat`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, ArgGroup, value_parser};
use dwell_kernel::control::Address;

use crate::event_args::EventArgs;
use crate::target_args::TargetArgs;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:
  dwell stat -- make
  dwell stat -r 10 -e cycles,instructions -- ./program
  dwell stat -a -I 1000 -x, -e context-switches
  dwell stat -e cpu-clock -b my_xdp_program --timeout 5000
  dwell stat --bpf-counters --for-each-cgroup system.slice,user.slice -- sleep 10",
    group = ArgGroup::new("breakdown")
        .args(["no_aggr", "per_thread", "per_core", "per_die", "per_socket", "per_program"]),
    group = ArgGroup::new("destination").args(["output", "log_fd"])
)]
pub struct Args {
    #[command(flatten)]
    pub events: EventArgs,

    /// Add cache events; twice for the instruction cache and TLBs, three times for prefetches
    #[arg(short, long, action = ArgAction::Count)]
    pub detailed: u8,

    /// Count nothing, and only time the command
    #[arg(short, long, conflicts_with_all = ["event", "detailed"])]
    pub null: bool,

    /// Count in user space only
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,

    /// Count in the kernel only
    #[arg(long)]
    pub all_kernel: bool,

    /// Share one set of counters with every other command that uses this flag
    #[arg(long)]
    pub bpf_counters: bool,

    /// The command to run and count; beside another target, it only sets the duration
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Count every event in each of these cgroups, given by name or regular expression
    #[arg(long, value_name = "NAME,...", value_delimiter = ',',
          conflicts_with_all = ["cgroup", "pid", "tid", "uid"])]
    pub for_each_cgroup: Vec<String>,

    /// Count only while these BPF programs run, given by id, name or pinned path
    #[arg(short, long, value_name = "PROGRAM,...", value_delimiter = ',',
          conflicts_with_all = ["bpf_counters", "cgroup", "for_each_cgroup", "per_thread"])]
    pub bpf_prog: Vec<String>,

    /// Leave out the threads and children that the target starts
    #[arg(short = 'i', long)]
    pub no_inherit: bool,

    #[command(flatten)]
    pub timing: Timing,

    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
pub struct Timing {
    /// Run the command this many times, and show the mean and its standard error; 0 is forever
    #[arg(short, long, value_name = "N", requires = "command", conflicts_with = "interval_print")]
    pub repeat: Option<u32>,

    /// Print the counts of every interval of this length
    #[arg(short = 'I', long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    pub interval_print: Option<u32>,

    /// Stop after this many intervals
    #[arg(long, value_name = "N", requires = "interval_print",
          value_parser = value_parser!(u32).range(1..))]
    pub interval_count: Option<u32>,

    /// Stop counting, and end the command, after this long
    #[arg(long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,

    /// Start counting this long after the command starts; -1 waits for --control
    #[arg(short = 'D', long, value_name = "MS", default_value_t = 0, hide_default_value = true,
          allow_negative_numbers = true, value_parser = value_parser!(i64).range(-1..1 << 32))]
    pub delay: i64,

    /// Take enable, disable, stop, ping and evlist from fifo:CTL[,ACK] or fd:CTL[,ACK]
    #[arg(long, value_name = "CHANNEL")]
    pub control: Option<Address>,

    /// A shell command to run, uncounted, before each run
    #[arg(long, value_name = "COMMAND")]
    pub pre: Option<OsString>,

    /// A shell command to run, uncounted, after each run
    #[arg(long, value_name = "COMMAND")]
    pub post: Option<OsString>,

    /// Flush the file systems before each run
    #[arg(short = 'S', long)]
    pub sync: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// A row for each CPU
    #[arg(short = 'A', long)]
    pub no_aggr: bool,

    /// A row for each thread that exists at the start
    #[arg(long, conflicts_with_all = ["cgroup", "for_each_cgroup"])]
    pub per_thread: bool,

    /// A row for each core
    #[arg(long)]
    pub per_core: bool,

    /// A row for each die
    #[arg(long)]
    pub per_die: bool,

    /// A row for each socket
    #[arg(long)]
    pub per_socket: bool,

    /// A row for each program of -b, in CSV and JSON too
    #[arg(long, requires = "bpf_prog")]
    pub per_program: bool,

    /// A row for each instance of an uncore PMU
    #[arg(long)]
    pub no_merge: bool,

    /// Scale multiplexed counts up to the whole time (the default)
    #[arg(long, overrides_with = "no_scale")]
    pub scale: bool,

    /// Show multiplexed counts as they were read
    #[arg(long)]
    pub no_scale: bool,

    /// Print the total after the intervals
    #[arg(long, requires = "interval_print")]
    pub summary: bool,

    /// Show the time of each run
    #[arg(long, requires = "repeat")]
    pub table: bool,

    /// Print CSV with this separator
    #[arg(short = 'x', long, value_name = "SEPARATOR", allow_hyphen_values = true,
          value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub field_separator: Option<String>,

    /// Print one JSON object a line
    #[arg(short, long, conflicts_with = "field_separator")]
    pub json_output: bool,

    /// Group digits in thousands (the default, except in the C locale)
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    pub big_num: bool,

    /// Do not group digits
    #[arg(long)]
    pub no_big_num: bool,

    /// Write to this file instead of standard error; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Write to this open descriptor instead; 0 and 2 are standard error
    #[arg(long, value_name = "FD", value_parser = value_parser!(i32).range(0..))]
    pub log_fd: Option<i32>,

    /// Add to the end of the file
    #[arg(long, requires = "destination")]
    pub append: bool,

    /// Show each event's raw count; twice for each attr, open call and read
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
}
