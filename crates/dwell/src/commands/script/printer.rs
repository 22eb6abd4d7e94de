//! The lines of one sample or other record, laid out as perf's.

use std::io::Write;

use dwell_analysis::{OtherView, Resolver, SampleView, State};
use dwell_format::attr::field;
use dwell_format::offcpu;
use dwell_format::tracepoint::Format;
use dwell_format::{Header, Origin};

use super::fields::{self, Choice, Field, Fields};
use super::frames::{FrameLines, write_place};
use super::payloads::Payloads;
use super::records;
use super::text::{decimal, hex, pad, right, zero_padded};
use super::times::{Stamp, write_time};

/// How one event prints.
struct Style<'a> {
    fields: Fields,
    shows_stack: bool,
    /// Its name, padded and with its colon.
    label: String,
    format: Option<&'a Format>,
}

/// The text that one worker has made, to be used again.
pub struct Memory {
    lines: Vec<FrameLines>,
    payloads: Payloads,
    /// In bytes, for the lines of frames.
    room: usize,
}

impl Memory {
    pub fn new(room: usize) -> Self {
        Self { lines: Vec::new(), payloads: Payloads::default(), room }
    }
}

pub struct Printer<'a> {
    styles: Vec<Style<'a>>,
    shows_nanoseconds: bool,
}

impl<'a> Printer<'a> {
    pub fn new(
        header: &'a Header,
        choices: &[Choice],
        hides_stacks: bool,
        shows_nanoseconds: bool,
    ) -> Self {
        let width =
            header.events.shown().iter().map(|event| event.name.len()).max().unwrap_or(0).min(1024);
        let styles = header.events.iter().map(|event| {
            let has_stack = event.attr.samples(field::CALLCHAIN | field::STACK_USER)
                || offcpu::is_embedded(event);
            let fields = fields::of(event, has_stack && !hides_stacks, choices);
            Style {
                fields,
                shows_stack: has_stack && !hides_stacks && fields.has_location(),
                label: format!("{:>width$}: ", event.name),
                format: header.formats.get(event.attr.config),
            }
        });
        Self { styles: styles.collect(), shows_nanoseconds }
    }

    pub fn fields(&self) -> Vec<Fields> {
        self.styles.iter().map(|style| style.fields).collect()
    }

    pub fn shows_stacks(&self) -> bool {
        self.styles.iter().any(|style| style.shows_stack)
    }

    /// The tracepoints whose text is wanted, and whose format the recording lacks.
    pub fn unformatted(&self) -> impl Iterator<Item = usize> {
        let styles = self.styles.iter().enumerate();
        styles
            .filter(|(_, style)| style.fields.has(Field::Trace) && style.format.is_none())
            .map(|(index, _)| index)
    }

    pub fn other(&self, view: &OtherView<'_>, out: &mut Vec<u8>) -> Option<Stamp> {
        let style = self.styles.get(view.origin.event);
        let stamp = style.and_then(|style| self.start(style, view.comm, &view.origin, out));
        out.extend_from_slice(records::describe(view.record).as_bytes());
        out.push(b'\n');
        stamp
    }

    #[inline]
    pub fn sample(
        &self,
        view: &SampleView<'_>,
        resolver: &mut Resolver<'_>,
        Memory { lines, payloads, room }: &mut Memory,
        out: &mut Vec<u8>,
    ) -> Option<Stamp> {
        let (style, sample) = (&self.styles[view.event_index], &view.sample);
        let fields = style.fields;
        let origin = Origin {
            event: view.event_index,
            pid: sample.pid,
            tid: sample.tid,
            time: sample.time,
            cpu: view.cpu(),
        };
        let stamp = self.start(style, view.comm, &origin, out);
        if fields.has(Field::Period) {
            decimal(out, sample.period, 10);
            out.push(b' ');
        }
        if fields.has(Field::Event) {
            out.extend_from_slice(style.label.as_bytes());
        }
        if let Some(format) = style
            .format
            .filter(|_| fields.has(Field::Trace) && std::ptr::eq(view.event, view.layout))
        {
            payloads.write(format, view, out);
        }
        write_labels(view, fields, out);
        if fields.has(Field::Addr) {
            write_data_address(view, resolver, fields, out);
        }
        if style.shows_stack {
            out.push(b'\n');
            let index =
                lines.iter().position(|lines| lines.fields == fields).unwrap_or_else(|| {
                    lines.push(FrameLines::new(fields, *room));
                    lines.len() - 1
                });
            lines[index].write(resolver.stack(view), out);
        } else if fields.has_location() {
            if fields.has(Field::Ip) {
                out.push(b' ');
                hex(out, sample.ip, 16);
            }
            if [Field::Sym, Field::Dso, Field::Srcline].iter().any(|&field| fields.has(field)) {
                let leaf = resolver.leaf(view);
                let frame = resolver.frame(leaf);
                let innermost = frame.inlined.first().map_or(&frame.line, |inlined| &inlined.line);
                write_place(frame, innermost.as_ref(), fields, out);
            }
        }
        if fields.has(Field::BpfOutput) {
            write_dump(sample.raw, out);
        }
        out.push(b'\n');
        stamp
    }

    #[inline]
    fn start(
        &self,
        style: &Style<'_>,
        comm: &str,
        origin: &Origin,
        out: &mut Vec<u8>,
    ) -> Option<Stamp> {
        let fields = style.fields;
        if fields.has(Field::Comm) {
            right(out, comm, if style.shows_stack { 0 } else { 16 });
            out.push(b' ');
        }
        match (fields.has(Field::Pid), fields.has(Field::Tid)) {
            (true, true) => {
                decimal(out, origin.pid, 7);
                out.push(b'/');
                let start = out.len();
                decimal(out, origin.tid, 0);
                pad(out, 7, out.len() - start);
            }
            (true, false) => decimal(out, origin.pid, 7),
            (false, true) => decimal(out, origin.tid, 7),
            (false, false) => {}
        }
        if fields.has(Field::Pid) || fields.has(Field::Tid) {
            out.push(b' ');
        }
        if let Some(cpu) = origin.cpu.filter(|_| fields.has(Field::Cpu)) {
            out.push(b'[');
            zero_padded(out, cpu, 3);
            out.extend_from_slice(b"] ");
        }
        fields.has(Field::Time).then(|| {
            let start = out.len();
            write_time(out, origin.time, self.shows_nanoseconds);
            let stamp = Stamp { time: origin.time, place: start..out.len() };
            out.extend_from_slice(b": ");
            stamp
        })
    }
}

/// Our own fields. They stay on the sample's first line, where a stack collapser expects no frame.
#[inline]
fn write_labels(view: &SampleView<'_>, fields: Fields, out: &mut Vec<u8>) {
    let mut word = |text: &str| {
        if out.last().is_some_and(|last| !last.is_ascii_whitespace()) {
            out.push(b' ');
        }
        out.extend_from_slice(text.as_bytes());
        out.push(b' ');
    };
    if fields.has(Field::Cgroup) {
        word(view.cgroup().map_or("unknown", |path| path));
    }
    if let Some(state) = fields.has(Field::State).then(|| view.state()).flatten() {
        let never_slept = view.runnable() > 0 && view.runnable() == view.sample.period;
        word(if never_slept { State::Runnable } else { state }.name());
    }
    if fields.has(Field::Waits) {
        match view.waited().and_then(|wait| wait.waits) {
            Some(waits) => word(itoa::Buffer::new().format(waits)),
            None => word("?"),
        }
    }
    if fields.has(Field::Runnable) {
        word(itoa::Buffer::new().format(view.runnable()));
    }
}

fn write_data_address(
    view: &SampleView<'_>,
    resolver: &mut Resolver<'_>,
    fields: Fields,
    out: &mut Vec<u8>,
) {
    const FAULTS: [u64; 3] = [2, 5, 6];
    hex(out, view.sample.addr, 16);
    if FAULTS.iter().any(|&config| view.event.attr.is_software(config)) {
        let place = resolver.place(view, view.sample.addr);
        let frame = resolver.frame(place);
        write_place(frame, frame.line.as_ref(), fields, out);
    }
}

fn write_dump(raw: &[u8], out: &mut Vec<u8>) {
    for (row, bytes) in raw.chunks(8).enumerate() {
        let numbers: String = bytes.iter().map(|byte| format!(" {byte:02x}")).collect();
        let letters: String = bytes
            .iter()
            .map(|&byte| if (b' '..=b'~').contains(&byte) { byte.into() } else { '.' })
            .collect();
        let _ = write!(
            out,
            "\n{:>17} {:04x}:{numbers:24}  {letters}",
            if row == 0 { "BPF output:" } else { "" },
            8 * row
        );
    }
}
