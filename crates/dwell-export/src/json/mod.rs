//! Every sample as JSON, in perf's layout.

use std::io::{self, Write};

use dwell_analysis::{Item, Resolver, SampleView, Session};
use dwell_format::attr::kind;
use dwell_format::features::bit;
use dwell_format::tracepoint::Field;
use dwell_format::{Event, Header};

const SAMPLE_KEYS: [&str; 8] =
    ["timestamp", "pid", "tid", "cpu", "comm", "event", "period", "callchain"];

#[derive(Default)]
struct Window {
    /// Each sample with a comma ahead of it.
    text: Vec<u8>,
    samples: u64,
}

/// Returns the number of samples.
pub fn write<E>(session: &mut Session, mut out: impl Write + Send) -> Result<u64, E>
where
    E: From<dwell_analysis::Error> + From<io::Error> + Send,
{
    let header = session.header().clone();
    let fields: Vec<_> =
        header.events.iter().map(|event| tracepoint_fields(event, &header)).collect();
    out.write_all(&opening(&header))?;
    let mut samples = 0;
    session.render(
        Vec::new,
        |scratch, item, resolver, window: &mut Window| {
            if let Item::Sample(view) = item {
                put_sample(view, resolver, &fields[view.event_index], scratch, &mut window.text);
                window.samples += 1;
            }
            Ok::<_, E>(())
        },
        |window| {
            let is_first = samples == 0 && window.samples > 0;
            out.write_all(&window.text[is_first.into()..])?;
            samples += std::mem::take(&mut window.samples);
            window.text.clear();
            Ok(())
        },
    )?;
    out.write_all(b"\n\t]\n}\n")?;
    Ok(samples)
}

/// A tracepoint's own fields, each with a key that hides no other.
fn tracepoint_fields<'a>(event: &Event, header: &'a Header) -> Vec<(String, &'a Field)> {
    let format =
        header.formats.get(event.attr.config).filter(|_| event.attr.kind == kind::TRACEPOINT);
    let mut fields: Vec<(String, &Field)> = Vec::new();
    for field in format.iter().flat_map(|format| &format.fields).filter(|field| !field.is_common())
    {
        let (mut key, mut copies) = (field.name.clone(), 0);
        while SAMPLE_KEYS.contains(&key.as_str()) || fields.iter().any(|(taken, _)| *taken == key) {
            copies += 1;
            key = format!("{}_dupl_{copies}", field.name);
        }
        fields.push((key, field));
    }
    fields
}

/// The members of one object, each on its own line.
struct Object<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
    is_empty: bool,
}

impl<'a> Object<'a> {
    /// `depth` is the number of tabs ahead of its braces.
    fn open(out: &'a mut Vec<u8>, depth: usize) -> Self {
        out.push(b'{');
        Self { out, depth, is_empty: true }
    }

    /// Returns the text to which the value is to be appended.
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        start_line(!std::mem::take(&mut self.is_empty), self.depth + 1, self.out);
        put_string(key.as_bytes(), self.out);
        self.out.extend_from_slice(b": ");
        self.out
    }

    fn number(&mut self, key: &str, number: impl itoa::Integer) {
        self.key(key).extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    fn string(&mut self, key: &str, text: &str) {
        put_string(text.as_bytes(), self.key(key));
    }

    fn array<T>(
        &mut self,
        key: &str,
        items: impl Iterator<Item = T>,
        mut put: impl FnMut(T, &mut Vec<u8>),
    ) {
        self.key(key).push(b'[');
        for (at, item) in items.enumerate() {
            start_line(at > 0, self.depth + 2, self.out);
            put(item, self.out);
        }
        start_line(false, self.depth + 1, self.out);
        self.out.push(b']');
    }

    fn close(self) {
        start_line(false, self.depth, self.out);
        self.out.push(b'}');
    }
}

fn start_line(after_comma: bool, depth: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&b",\n\t\t\t\t\t"[usize::from(!after_comma)..2 + depth]);
}

/// `text` is valid UTF-8.
fn put_string(text: &[u8], out: &mut Vec<u8>) {
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f);
    out.push(b'"');
    for piece in text.split_inclusive(is_special) {
        match piece.split_last() {
            Some((last, plain)) if is_special(last) => {
                out.extend_from_slice(plain);
                match last {
                    b'"' | b'\\' => out.extend_from_slice(&[b'\\', *last]),
                    // A Vec accepts every write.
                    _ => _ = write!(out, "\\u{last:04x}"),
                }
            }
            _ => out.extend_from_slice(piece),
        }
    }
    out.push(b'"');
}

/// All that comes before the first sample.
fn opening(header: &Header) -> Vec<u8> {
    let (features, mut out) = (&header.features, Vec::new());
    let mut document = Object::open(&mut out, 0);
    document.number("linux-perf-json-version", 1);
    let mut headers = Object::open(document.key("headers"), 1);
    headers.number("header-version", 1);
    let modified = header.metadata.as_ref().and_then(|metadata| metadata.modified().ok());
    let captured = modified.and_then(|time| jiff::Timestamp::try_from(time).ok());
    headers.string("captured-on", &format!("{:.0}", captured.unwrap_or_else(jiff::Timestamp::now)));
    let data = header.data.clone().unwrap_or_default();
    headers.number("data-offset", data.start);
    headers.number("data-size", data.end - data.start);
    headers.number("feat-offset", data.end);
    for (key, bit) in
        [("hostname", bit::HOSTNAME), ("os-release", bit::OSRELEASE), ("arch", bit::ARCH)]
    {
        headers.string(key, &features.string(bit).unwrap_or_default());
    }
    if let Some(description) = features.string(bit::CPUDESC) {
        headers.string("cpu-desc", &description);
    }
    headers.string("cpuid", &features.string(bit::CPUID).unwrap_or_default());
    let (available, online) = features.cpu_counts().unwrap_or_default();
    headers.number("nrcpus-online", online);
    headers.number("nrcpus-avail", available);
    if let Some(clock) = features.clock_data() {
        headers.number("clockid", clock.clockid);
        headers.number("clock-time", clock.clock_ns);
        headers.number("real-time", clock.wall_ns);
    }
    headers.string("perf-version", &features.string(bit::VERSION).unwrap_or_default());
    headers.array("cmdline", features.command_line().iter(), |word, out| {
        put_string(word.as_bytes(), out)
    });
    headers.close();
    document.key("samples").push(b'[');
    out
}

fn put_sample(
    view: &SampleView<'_>,
    resolver: &mut Resolver<'_>,
    fields: &[(String, &Field)],
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
) {
    start_line(true, 2, out);
    let mut sample = Object::open(out, 2);
    sample.number("timestamp", view.sample.time as i64);
    sample.number("pid", view.sample.pid);
    sample.number("tid", view.sample.tid);
    if let Some(cpu) = view.cpu() {
        sample.number("cpu", cpu);
    }
    sample.string("comm", view.comm);
    sample.string("event", &view.event.name);
    sample.number("period", view.sample.period);

    let stack = resolver.stack(view);
    let entries = stack.frames().zip(stack.addresses).flat_map(|(frame, &address)| {
        let inlined = frame.inlined.iter().map(|inlined| Some(&inlined.name));
        let names = inlined.chain([frame.symbol.as_ref().map(|symbol| &symbol.name)]);
        names.map(move |name| (address, name, &*frame.dso.short_name))
    });
    sample.array("callchain", entries, |(address, name, dso), out| {
        let mut entry = Object::open(out, 4);
        _ = write!(entry.key("ip"), "\"{address:#x}\"");
        if let Some(name) = name {
            entry.string("symbol", name);
        }
        if dso != "[unknown]" {
            entry.string("dso", dso);
        }
        entry.close();
    });
    // A counter that its group's leader read comes with the leader's payload.
    let has_payload = !view.sample.raw.is_empty() && std::ptr::eq(view.event, view.layout);
    for (key, field) in fields.iter().filter(|_| has_payload) {
        scratch.clear();
        field.render(view.sample.raw, scratch);
        put_string(scratch, sample.key(key));
    }
    sample.close();
}
