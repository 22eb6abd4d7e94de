//! `dwell script`.

mod fields;
mod frames;
mod payloads;
mod printer;
mod records;
mod text;
mod times;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use dwell_analysis::Item;
use dwell_format::record::kind;
use fields::{Choice, Field};
use printer::{Memory, Printer};
use times::{Printed, TimeArgs};

use crate::reading::{self, ReadArgs};
use crate::view_args::ViewArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell script                          # every sample, as perf prints it
  dwell script -F comm,tid,time,ip,sym  # chosen fields
  dwell script -F +pid,+srcline --time 50%-51%")]
#[command(mut_arg("input", crate::reading::several_inputs))]
pub struct Args {
    /// Fields to print, or +FIELD and -FIELD to change the default: comm, pid, tid, cpu, time,
    /// period, event, trace, bpf-output, ip, addr, sym, symoff, dso, srcline, cgroup, state,
    /// waits, runnable. A prefix such as trace: or sw: limits it to one kind of event
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true, value_parser = fields::parse_choice)]
    fields: Vec<Choice>,
    /// Print this event only; modifiers and the PMU may be left out. Repeat it for more
    #[arg(short = 'e', long = "event", value_name = "NAME")]
    events: Vec<String>,
    /// Print each sample's own address, and no stack
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    #[command(flatten)]
    times: TimeArgs,
    /// First print what the recording says about itself
    #[arg(long)]
    header: bool,
    /// Print that, and nothing else
    #[arg(long)]
    header_only: bool,
    /// Also print forks, exits and changes of name
    #[arg(long)]
    show_task_events: bool,
    /// Also print memory mappings
    #[arg(long)]
    show_mmap_events: bool,
    /// Also print the context switches of `record --switch-events`
    #[arg(long)]
    show_switch_events: bool,
    /// Also print where records were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Also print the cgroups of `record --all-cgroups`
    #[arg(long)]
    show_cgroup_events: bool,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    fn shown_kinds(&self) -> Vec<u32> {
        let choices: [(bool, &[u32]); 5] = [
            (self.show_task_events, &[kind::COMM, kind::FORK, kind::EXIT]),
            (self.show_mmap_events, &[kind::MMAP, kind::MMAP2]),
            (self.show_switch_events, &[kind::SWITCH, kind::SWITCH_CPU_WIDE]),
            (self.show_lost_events, &[kind::LOST]),
            (self.show_cgroup_events, &[kind::CGROUP]),
        ];
        choices.into_iter().filter(|choice| choice.0).flat_map(|choice| choice.1).copied().collect()
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut stdout = reading::raw_stdout()?;
    let mut print = |bytes: &[u8]| stdout.write_all(bytes).context("cannot write the output");
    if args.header_only {
        print(args.read.input.headers()?.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let shown_kinds = args.shown_kinds();
    let mut options = args.read.options()?;
    options.other_records = !shown_kinds.is_empty();
    if std::io::stdout().is_terminal() {
        // The text itself shows progress, and would be garbled by more.
        (options.progress, options.symbols.progress) = (None, None);
    }
    let mut session = args.read.input.open(options)?;
    let (header, filter) = (session.header().clone(), session.options().filter.clone());
    let printer = Printer::new(&header, &args.fields, args.hide_call_graph, args.times.ns);
    let mut is_chosen = vec![false; header.events.len()];
    for view in
        (ViewArgs { events: args.events, ..ViewArgs::default() }).views(header.events.shown())?
    {
        view.events.into_iter().for_each(|event| is_chosen[event] = true);
    }
    let printed = printer.fields().into_iter().zip(&is_chosen).filter(|(_, is_chosen)| **is_chosen);
    let printed: Vec<_> = printed.map(|(fields, _)| fields).collect();
    let prints = |field| printed.iter().any(|fields| fields.has(field));
    session.expect_to_show(prints(Field::Sym), printer.shows_stacks(), prints(Field::Srcline));
    fields::warnings(&args.fields, &printed).iter().for_each(crate::notice);
    for event in printer.unformatted().filter(|&event| is_chosen[event]) {
        let name = &header.events[event].name;
        crate::notice(format_args!(
            "the recording lacks the format of {name}, so its fields are not shown"
        ));
    }

    if args.header {
        print(reading::header::describe_all(&session).as_bytes())?;
    }
    let room = session.options().share_of(frames::MOST_TEXT);
    let mut stopwatch = args.times.stopwatch();
    let keeps_stamps = stopwatch.is_some();
    session.render(
        || Memory::new(room),
        |memory, item, resolver, Printed { text, stamps }: &mut Printed| {
            let stamp = match item {
                Item::Sample(view) if is_chosen[view.event_index] => {
                    printer.sample(view, resolver, memory, text)
                }
                Item::Other(view)
                    if shown_kinds.contains(&view.record.kind)
                        && filter.admits_cpu(view.origin.cpu) =>
                {
                    printer.other(view, text)
                }
                Item::Sample(_) | Item::Other(_) => None,
            };
            stamps.extend(stamp.filter(|_| keeps_stamps));
            Ok(())
        },
        |printed| {
            if let Some(stopwatch) = &mut stopwatch {
                stopwatch.restamp(printed);
            }
            let written = print(&printed.text);
            printed.text.clear();
            written
        },
    )?;
    reading::finish(&session);
    Ok(ExitCode::SUCCESS)
}
