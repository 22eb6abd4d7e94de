//! The flags that choose the events of `record` and `stat`.

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches, Command};
use dwell_kernel::event::{self, EventSpec, Sysfs};

/// Each `-e` and `--filter` in the order given, since a filter belongs to the `-e` before it.
pub struct EventArgs(Vec<Flag>);

enum Flag {
    Events(String),
    Filter(String),
}

impl EventArgs {
    /// The events of each `-e`, with their filters.
    pub fn parse(&self, sysfs: &Sysfs) -> anyhow::Result<Vec<Vec<EventSpec>>> {
        let mut lists = Vec::new();
        for flag in &self.0 {
            match flag {
                Flag::Events(text) => lists.push(event::parse(text, sysfs)?),
                Flag::Filter(filter) => {
                    let last = lists.last_mut().context("--filter must follow an -e")?;
                    event::set_filter(last, filter)?;
                }
            }
        }
        Ok(lists)
    }
}

impl clap::Args for EventArgs {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).action(ArgAction::Append);
        let events =
            "Events in perf's syntax, such as cycles:u,sched:sched_switch (see `dwell list`)";
        let filter = "A condition on the tracepoints of the -e before it, such as 'fd == 1'";
        command
            .arg(flag("event").short('e').value_name("EVENT,...").help(events))
            .arg(flag("filter").value_name("CONDITION").help(filter))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for EventArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let placed = |name, flag: fn(String) -> Flag| {
            let values = matches.get_many::<String>(name).into_iter().flatten().cloned().map(flag);
            matches.indices_of(name).into_iter().flatten().zip(values)
        };
        let mut flags: Vec<_> =
            placed("event", Flag::Events).chain(placed("filter", Flag::Filter)).collect();
        flags.sort_by_key(|&(position, _)| position);
        Ok(Self(flags.into_iter().map(|(_, flag)| flag).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
