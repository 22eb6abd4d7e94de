//! `dwell list`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::bail;
use dwell_format::attr::flag;
use dwell_kernel::event::{self, Category, Entry, EventSpec, Place, Sysfs};

/// What has no name to list.
const FORMS: [(&str, &str); 3] = [
    ("rNNN", "Raw hardware event, by its hexadecimal code"),
    ("PMU/TERM=VALUE,.../", "Raw event of a PMU"),
    ("mem:ADDRESS[/LENGTH][:ACCESS]", "Hardware breakpoint"),
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  dwell list sw
  dwell list 'sched:*'
  dwell list --details sched:sched_switch")]
pub struct Args {
    /// hw, sw, cache, pmu, tool or tracepoint; else a shell pattern or a part of a name
    #[arg(value_name = "WHICH")]
    which: Vec<String>,

    /// Show how each event is encoded, and a tracepoint's fields
    #[arg(long)]
    details: bool,

    /// Print only the names, separated by spaces
    #[arg(long, conflicts_with = "details")]
    raw_dump: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sysfs = Sysfs::host();
    let (mut entries, tracepoint_error) = event::catalog(&sysfs);
    let selectors: Vec<_> = args.which.iter().map(|word| selector(word)).collect();
    entries.retain(|entry| selectors.is_empty() || selectors.iter().any(|wants| wants(entry)));
    let matched = entries.len();
    entries.retain(|entry| is_offered(entry, &sysfs));
    if let Some(error) = tracepoint_error
        && (args.which.is_empty()
            || args
                .which
                .iter()
                .any(|word| matches!(category(word), None | Some(Category::Tracepoint))))
    {
        crate::notice(format_args!("no tracepoints are listed: {error}"));
    }
    if entries.is_empty() && matched > 0 {
        crate::notice("this machine offers none of those events (see `dwell doctor`)");
    } else if let Some(word) = args.which.iter().find(|word| category(word).is_none())
        && entries.is_empty()
    {
        bail!("no event matches '{word}'{}", event::suggestion(word, &sysfs));
    }

    let mut out = BufWriter::new(io::stdout().lock());
    if args.raw_dump {
        let names: Vec<_> = entries.into_iter().flat_map(|entry| entry.names).collect();
        writeln!(out, "{}", names.join(" "))?;
    } else {
        for entry in &entries {
            writeln!(out, "  {:<50} [{}]", entry.names.join(" OR "), description(entry.category))?;
            if args.details {
                write_details(entry, &sysfs, &mut out)?;
            }
        }
        if args.which.is_empty() {
            write_forms(&sysfs, &mut out)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn category(word: &str) -> Option<Category> {
    Some(match word {
        "hw" | "hardware" => Category::Hardware,
        "sw" | "software" => Category::Software,
        "tool" => Category::Tool,
        "cache" | "hwcache" => Category::Cache,
        "pmu" => Category::Pmu,
        "tracepoint" => Category::Tracepoint,
        _ => return None,
    })
}

fn description(category: Category) -> &'static str {
    match category {
        Category::Hardware => "Hardware event",
        Category::Software => "Software event",
        Category::Tool => "Tool event",
        Category::Cache => "Hardware cache event",
        Category::Pmu => "Kernel PMU event",
        Category::Tracepoint => "Tracepoint event",
    }
}

fn selector(word: &str) -> impl Fn(&Entry) -> bool + use<> {
    let category = category(word);
    let pattern = word.to_lowercase();
    let is_whole = pattern.contains(['*', '?', '[']);
    let matches = event::glob(&if is_whole { pattern } else { format!("*{pattern}*") });
    move |entry| match category {
        Some(category) => entry.category == category,
        None => entry.names.iter().any(|name| matches(&name.to_lowercase())),
    }
}

/// The kernel defines hardware and cache events for every CPU, and only trying one tells whether
/// this CPU has it.
fn is_offered(entry: &Entry, sysfs: &Sysfs) -> bool {
    let opens = |mut spec: EventSpec| {
        spec.attr.flags |= flag::DISABLED;
        let outcome = spec.open(Place::Thread { tid: 0, cpu: None }, None);
        outcome.map_or_else(|error| error.is_denied() && sysfs.has_hardware_counters(), |_| true)
    };
    !matches!(entry.category, Category::Hardware | Category::Cache)
        || event::parse(&entry.names[0], sysfs).into_iter().flatten().any(opens)
}

fn write_details(entry: &Entry, sysfs: &Sysfs, out: &mut impl Write) -> io::Result<()> {
    let specs = match event::parse(&entry.names[0], sysfs) {
        Ok(specs) => specs,
        Err(error) => return writeln!(out, "      {error}"),
    };
    for spec in specs.iter().filter(|spec| spec.tool.is_none()) {
        write!(out, "      type {}, config {:#x}", spec.attr.kind, spec.attr.config)?;
        for (name, word) in [("config1", spec.attr.config1), ("config2", spec.attr.config2)] {
            if word != 0 {
                write!(out, ", {name} {word:#x}")?;
            }
        }
        if !spec.unit.is_empty() {
            write!(out, ", in units of {:e} {}", spec.scale, spec.unit)?;
        }
        writeln!(out)?;
        let format = spec.tracepoint.iter().flat_map(|found| sysfs.tracepoint_format(found));
        for line in format.collect::<String>().lines() {
            let field = line.trim().strip_prefix("field:").and_then(|rest| rest.split(';').next());
            if let Some(field) = field.filter(|field| !field.contains(" common_")) {
                writeln!(out, "      {field}")?;
            }
        }
    }
    Ok(())
}

fn write_forms(sysfs: &Sysfs, out: &mut impl Write) -> io::Result<()> {
    for (form, meaning) in FORMS {
        writeln!(out, "  {form:<50} [{meaning}]")?;
    }
    for pmu in sysfs.pmus() {
        let terms = pmu.term_names();
        if !terms.is_empty() {
            let form = format!("{}/{}/", pmu.name, terms.join(","));
            writeln!(out, "  {form:<50} [Terms of the PMU]")?;
        }
    }
    Ok(())
}
