//! Reads what `dwell script` and `perf script` print.

/// One sample. Fields that were not printed are zero, empty or `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScriptSample {
    /// In nanoseconds.
    pub time: u64,
    pub comm: String,
    /// Printed only when both ids are asked for, as by `-F +pid`.
    pub pid: Option<i32>,
    pub tid: i32,
    pub cpu: Option<u32>,
    pub period: u64,
    /// With any modifiers, without the closing colon.
    pub event: String,
    /// The rest of the first line: a tracepoint's fields, or the place of a sample without a chain.
    pub rest: String,
    /// Innermost first.
    pub stack: Vec<ScriptFrame>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScriptFrame {
    pub address: u64,
    /// Without its offset.
    pub symbol: String,
    pub dso: String,
}

impl ScriptSample {
    /// The names on the stack, innermost first.
    pub fn symbols(&self) -> Vec<&str> {
        self.stack.iter().map(|frame| frame.symbol.as_str()).collect()
    }

    pub fn is_under(&self, function: &str) -> bool {
        self.stack.iter().any(|frame| frame.symbol == function)
    }

    /// Whether this is a sample of `event`, with or without modifiers and terms.
    pub fn is(&self, event: &str) -> bool {
        self.event
            .strip_prefix(event)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(':') || rest.starts_with('/'))
    }
}

/// The sum of the periods of `event` with `function` on the stack.
pub fn period_under(samples: &[ScriptSample], event: &str, function: &str) -> u64 {
    let matching = samples.iter().filter(|sample| sample.is(event) && sample.is_under(function));
    matching.map(|sample| sample.period).sum()
}

/// Parses the default lines, or any choice of fields that keeps the time.
#[track_caller]
pub fn parse_script(text: &str) -> Vec<ScriptSample> {
    let mut samples: Vec<ScriptSample> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        match (line.starts_with('\t'), samples.last_mut()) {
            (true, Some(sample)) => sample.stack.push(parse_frame(line).expect(line)),
            _ => samples.push(parse_heading(line).expect(line)),
        }
    }
    samples
}

fn parse_heading(line: &str) -> Option<ScriptSample> {
    let words: Vec<_> = line.split_whitespace().collect();
    let at = words.iter().position(|word| parse_time(word).is_some())?;
    let mut sample = ScriptSample { time: parse_time(words[at])?, ..Default::default() };

    let (mut before, mut after) = (&words[..at], &words[at + 1..]);
    if let [earlier @ .., word] = before
        && let Some(cpu) = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'))
    {
        (sample.cpu, before) = (cpu.parse().ok(), earlier);
    }
    if let [earlier @ .., word] = before {
        let (pid, tid) = word.split_once('/').unwrap_or(("", word));
        if let Ok(tid) = tid.parse() {
            (sample.pid, sample.tid, before) = (pid.parse().ok(), tid, earlier);
        }
    }
    sample.comm = before.join(" ");

    if let [word, later @ ..] = after
        && let Ok(period) = word.parse()
    {
        (sample.period, after) = (period, later);
    }
    if let [word, later @ ..] = after
        && let Some(event) = word.strip_suffix(':')
    {
        (sample.event, after) = (event.to_owned(), later);
    }
    sample.rest = after.join(" ");
    sample.stack.extend(parse_frame(&sample.rest));
    Some(sample)
}

fn parse_time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    let nanoseconds: u64 = format!("{fraction:0<9}").parse().ok()?;
    Some(seconds.parse::<u64>().ok()? * 1_000_000_000 + nanoseconds)
}

fn parse_frame(line: &str) -> Option<ScriptFrame> {
    let line = line.trim();
    let (address, place) = line.split_once(' ').unwrap_or((line, ""));
    let split = place.strip_suffix(')').and_then(|place| place.rsplit_once(" ("));
    let (symbol, dso) = split.unwrap_or((place, ""));
    Some(ScriptFrame {
        address: u64::from_str_radix(address, 16).ok()?,
        symbol: symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name).to_owned(),
        dso: dso.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_chains_single_lines_and_tracepoints() {
        let samples = parse_script(concat!(
            "pool 1  7/8 [001]   3.500000:      50 cpu-clock:u: \n",
            "\t    11f0 f(int) const+0x10 (/bin/a)\n",
            "\t    1200 main+0x4 (/bin/a)\n\n",
            "       a     9     4.000000001:     70 cpu-clock:  1200 main+0x4 (/bin/a)\n",
            "       a     9 [000] 5.000000: sched:sched_waking: comm=b pid=15\n",
        ));
        let first = &samples[0];
        assert_eq!(
            (&*first.comm, first.pid, first.tid, first.cpu),
            ("pool 1", Some(7), 8, Some(1))
        );
        assert_eq!(first.symbols(), ["f(int) const", "main"]);
        assert_eq!(samples[1].time, 4_000_000_001);
        assert_eq!(period_under(&samples, "cpu-clock", "main"), 120);
        assert_eq!((&*samples[2].rest, samples[2].stack.len()), ("comm=b pid=15", 0));
    }
}
