//! What perf has and dwell lacks, so that a habit meets an answer and not a puzzle.

const FLAGS: &str = include_str!("perf-flags.txt");

/// perf's other subcommands, each with the nearest thing here.
const SUBCOMMANDS: &[(&str, Option<&str>)] = &[
    ("bench", None),
    ("buildid-cache", Some("`dwell cache` lists and prunes the recorded binaries")),
    ("c2c", None),
    ("check", Some("`dwell doctor` shows what works on this machine")),
    ("config", Some("dwell reads no configuration file")),
    ("daemon", None),
    ("ftrace", None),
    ("iostat", None),
    ("kallsyms", None),
    ("kmem", None),
    ("kvm", None),
    ("kwork", None),
    ("lock", Some("`dwell record --off-cpu` shows the code that waits for a lock")),
    ("mem", None),
    ("probe", Some("probes that perf has added can be recorded as tracepoints")),
    ("sched", Some("`dwell record --off-cpu` shows time spent blocked and preempted")),
    ("test", Some("`dwell doctor` shows what works on this machine")),
    ("timechart", Some("`dwell data convert --to-firefox` gives a timeline for each thread")),
    ("trace", Some("`dwell record -e 'syscalls:*'` and `dwell script` list system calls")),
];

/// The nearest thing here to some of perf's flags.
const ADVICE: &[(&str, &str)] = &[
    ("--build-ids", "`dwell record` gives every mapped binary its build id"),
    ("--buildid-all", "`dwell record` gives every mapped binary its build id"),
    ("--debuginfod", "the commands that read a recording obey DEBUGINFOD_URLS"),
    ("--demangle", "names are always demangled"),
    ("--hierarchy", "the browser of `dwell report` zooms into a thread or a binary"),
    ("--itrace", "hardware traces are skipped, not decoded"),
    ("--metrics", "name the events with -e"),
    ("--per-thread", "`dwell record -i` leaves out the threads that start later"),
    ("--prefix-strip", "--source-dir tries every end of a source file's path"),
    ("--raw-samples", "tracepoints always have their fields, so leave it out"),
    ("--sched-stat", "`dwell record --off-cpu` shows where and how long threads slept"),
    ("--script", "`dwell data convert --to-json` or `--to-parquet` gives a script its input"),
    ("--timestamp", "every sample has its time"),
];

pub fn explain_subcommand(name: &str) -> Option<String> {
    let (_, advice) = SUBCOMMANDS.iter().find(|(known, _)| *known == name)?;
    let advice = advice.unwrap_or("`dwell --help` lists the commands");
    Some(format!("`{name}` is a command of perf that dwell does not have: {advice}"))
}

/// `typed` is one flag without its value.
pub fn explain_flag(command: &str, typed: &str) -> Option<String> {
    let flag = flags().find(|flag| flag.command == command && flag.is_spelt(typed))?;
    let name = match flag.long {
        Some(long) if !typed.starts_with("--") => format!("`{typed}` ({long})"),
        _ => format!("`{typed}`"),
    };
    let advice = match ADVICE.iter().find(|(long, _)| flag.long == Some(long)) {
        Some((_, advice)) => (*advice).to_owned(),
        None => format!("`dwell {command} --help` lists the flags"),
    };
    Some(format!("{name} is a flag of `perf {command}` that dwell does not have: {advice}"))
}

pub struct Flag {
    pub command: &'static str,
    pub short: Option<&'static str>,
    pub long: Option<&'static str>,
}

impl Flag {
    /// perf takes every long flag both with and without `no-`.
    fn is_spelt(&self, typed: &str) -> bool {
        fn stem(flag: &str) -> Option<&str> {
            flag.strip_prefix("--no-").or(flag.strip_prefix("--"))
        }
        self.short == Some(typed) || self.long.is_some_and(|long| stem(long) == stem(typed))
    }
}

pub fn flags() -> impl Iterator<Item = Flag> {
    let sections = FLAGS.split('[').filter_map(|section| section.split_once(']'));
    sections.flat_map(|(command, list)| {
        list.split_whitespace().map(move |spellings| Flag {
            command,
            short: spellings.split(',').find(|spelling| !spelling.starts_with("--")),
            long: spellings.split(',').find(|spelling| spelling.starts_with("--")),
        })
    })
}
