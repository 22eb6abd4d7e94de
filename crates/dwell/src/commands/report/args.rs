//! The flags of `report`.

use super::call_graph::{CallGraph, parse_percent};
use super::column::Field;
use crate::reading::ReadArgs;
use crate::view_args::ViewArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell report                                # Browse perf.data; ? lists the keys
  dwell report --stdio --no-children -g none  # Which functions ran
  dwell report --stdio --wall                 # Where each thread ran and waited
  dwell report --wall --sort state -g none    # How long threads slept, and in what way")]
#[command(mut_arg("input", crate::reading::several_inputs))]
pub struct Args {
    #[command(flatten)]
    pub(super) read: ReadArgs,

    #[command(flatten)]
    pub(super) view: ViewArgs,

    /// Print text, even on a terminal
    #[arg(long, overrides_with = "tui")]
    pub(super) stdio: bool,

    /// Open the browser, or fail if there is no terminal
    #[arg(long, overrides_with = "stdio")]
    pub(super) tui: bool,

    /// What tells rows apart: comm, pid, tid, tgid, dso, sym, srcline, srcfile, cpu, cgroup, state,
    /// trace [default: comm,dso,sym]
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',', value_parser = Field::parse)]
    pub(super) sort: Vec<Field>,

    /// The columns: sort keys, overhead, overhead_children, sample, period
    #[arg(short = 'F', long, value_name = "KEY,...", value_delimiter = ',')]
    #[arg(value_parser = Field::parse)]
    pub(super) fields: Vec<Field>,

    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    pub(super) show_nr_samples: bool,

    /// Add a column with the sum of periods
    #[arg(long)]
    pub(super) show_total_period: bool,

    /// Credit callers too, in a Children column (the default where stacks were recorded)
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Credit only the function that was sampled
    #[arg(long, overrides_with = "children")]
    pub(super) no_children: bool,

    /// Call trees: graph, fractal, flat, folded or none; a threshold in percent, then a limit;
    /// caller or callee; function, srcline or address; percent, period or count
    #[arg(short = 'g', long, value_name = "WORD,...", value_parser = CallGraph::parse)]
    #[arg(num_args = 0..=1, default_missing_value = "graph", overrides_with = "no_call_graph")]
    pub(super) call_graph: Option<CallGraph>,

    /// The same as -g none
    #[arg(long, overrides_with = "call_graph")]
    pub(super) no_call_graph: bool,

    /// Start call trees at the outermost caller
    #[arg(short = 'G', long)]
    pub(super) inverted: bool,

    /// Leave out rows and branches below this share
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub(super) percent_limit: Option<f64>,

    /// Whether 100% is all samples, or those that passed the filters
    #[arg(long, value_enum, default_value = "absolute")]
    pub(super) percentage: Percentage,

    /// Show only functions whose names contain this
    #[arg(long, value_name = "TEXT")]
    pub(super) symbol_filter: Option<String>,

    /// Leave out rows for addresses that have no symbol
    #[arg(short = 'U', long)]
    pub(super) hide_unresolved: bool,

    /// Join columns with this and no padding; within a value it becomes '.'. Implies --stdio
    #[arg(short = 't', long, value_name = "SEPARATOR", value_parser = parse_separator)]
    pub(super) field_separator: Option<String>,

    /// Never shorten a long name
    #[arg(long)]
    pub(super) full_names: bool,

    /// Show source files with their directories
    #[arg(long)]
    pub(super) full_source_path: bool,

    /// Print rows alone, without headings
    #[arg(short, long)]
    pub(super) quiet: bool,

    /// Print the recording's header before the report. Implies --stdio
    #[arg(long)]
    pub(super) header: bool,

    /// Print the recording's header and stop
    #[arg(long)]
    pub(super) header_only: bool,

    /// Count the records of each type and stop
    #[arg(long)]
    pub(super) stats: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Percentage {
    Absolute,
    Relative,
}

pub fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("a separator cannot be empty"),
        "." => Err("'.' is taken: it replaces the separator within values"),
        "\\t" => Ok("\t".to_owned()),
        _ => Ok(text.to_owned()),
    }
}
