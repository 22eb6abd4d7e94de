//! What a recording says about itself, in the words of perf's `--header`.

use dwell_analysis::Session;
use dwell_format::features::bit;
use dwell_format::{Event, Header, offcpu};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn describe_all(session: &Session) -> String {
    session.inputs().iter().map(|input| describe(&input.header)).collect()
}

/// Comment lines, with none for what the recording does not say.
pub fn describe(header: &Header) -> String {
    let features = &header.features;
    let mut text = String::from("# ========\n");
    let mut line = |name: &str, value: Option<String>| {
        text.extend(value.map(|value| format!("# {name} : {value}\n")));
    };

    let modified = header.metadata.as_ref().and_then(|metadata| metadata.modified().ok());
    line("captured on   ", modified.and_then(|time| time.try_into().ok()).map(local_time));
    line("data offset   ", header.data.as_ref().map(|data| data.start.to_string()));
    line("data size     ", header.data.as_ref().map(|data| (data.end - data.start).to_string()));
    line("hostname", features.string(bit::HOSTNAME));
    line("os release", features.string(bit::OSRELEASE));
    line("perf version", features.string(bit::VERSION));
    line("arch", features.string(bit::ARCH));
    line("nrcpus online", features.cpu_counts().map(|(_, online)| online.to_string()));
    line("nrcpus avail", features.cpu_counts().map(|(available, _)| available.to_string()));
    line("cpudesc", features.string(bit::CPUDESC));
    line("cpuid", features.string(bit::CPUID));
    line("total memory", features.word(bit::TOTAL_MEM).map(|size| format!("{size} kB")));
    line("cmdline", features.get(bit::CMDLINE).map(|_| features.command_line().join(" ")));
    for event in header.events.shown() {
        line("event", Some(describe_event(event)));
    }
    for group in features.groups() {
        let members = header.events.iter().skip(group.leader as usize).take(group.members as usize);
        let names: Vec<&str> = members.map(|event| event.name.as_str()).collect();
        line("group", Some(format!("{{{}}}", names.join(","))));
    }
    if let Some((first, last)) = features.sample_times() {
        let duration = last.saturating_sub(first) as f64 / 1e6;
        line("time of first sample", Some(seconds(first)));
        line("time of last sample", Some(seconds(last)));
        line("sample duration", Some(format!("{duration:10.3} ms")));
    }
    if let Some(clock) = features.clock_data() {
        let wall = Timestamp::from_nanosecond(clock.wall_ns.into()).ok().map(local_time);
        line("clockid", Some(clock.clockid.to_string()));
        line("reference time", wall.map(|wall| format!("{wall} = {}", seconds(clock.clock_ns))));
    }
    line("compressed", features.get(bit::COMPRESSED).map(|_| "Zstd".to_owned()));
    line("indexed", features.get(bit::INDEX).map(|_| "yes".to_owned()));
    text + "# ========\n"
}

fn describe_event(event: &Event) -> String {
    let fields = offcpu::shown_attr(event)
        .describe()
        .into_iter()
        .map(|(name, value)| format!(", {name} = {value}"));
    format!("name = {}{}", event.name, fields.collect::<String>())
}

fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%a %b %e %H:%M:%S %Y").to_string()
}

fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:06}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000 / 1_000)
}
