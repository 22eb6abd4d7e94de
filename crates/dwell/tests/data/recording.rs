//! The made-up recordings that several tests share.

use dwell_format::attr::{field, kind};
use dwell_format::features::bit;
use dwell_format::tracepoint::{Format, TracingData};
use dwell_format::{Attr, Event, Sample};
use dwell_testkit::Recording;

pub const SECOND: u64 = Recording::SECOND;

/// With one event for each format, in their order.
pub fn of_tracepoints(data: &TracingData) -> Recording {
    let mut recording = Recording::new(field::CPU | field::RAW);
    let model = recording.events.remove(0).attr;
    for (id, (system, text)) in (1..).zip(&data.formats) {
        let format = Format::parse(system, text, data.abi).unwrap();
        let attr = Attr { kind: kind::TRACEPOINT, config: format.id, ..model.clone() };
        recording.events.push(Event {
            attr,
            ids: vec![id],
            name: format!("{system}:{}", format.name),
        });
    }
    recording.features.set(bit::TRACING_DATA, data.encode());
    recording
}

/// A sample of thread 7 with this payload.
pub fn hit(time: u64, raw: &[u8]) -> Sample<'_> {
    Sample { raw, ..Recording::plain(time, 0, 7) }
}

pub fn piped(mut recording: Recording) -> Recording {
    recording.options.pipe = true;
    recording
}

/// `count` samples a millisecond apart from the first second on. Thread 10 runs on CPU 0 and thread
/// 11 on CPU 1, in turns.
pub fn two_busy_threads(count: u64) -> Recording {
    let mut recording = Recording::new(field::CPU);
    recording.exec(1, 0, 10, "left");
    recording.exec(1, 1, 11, "right");
    for serial in 0..count {
        let cpu = serial as u32 % 2;
        recording.sample(SECOND + serial * 1_000_000, cpu, 10 + cpu as i32, &[]);
    }
    recording
}

/// A tracepoint `demo:hit` whose fields have awkward names and every shape, and one payload.
pub fn awkward_tracepoint() -> Recording {
    let text = "name: hit\nID: 9\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:short event;\toffset:2;\tsize:2;\tsigned:1;
\tfield:int pid;\toffset:4;\tsize:4;\tsigned:1;
\tfield:unsigned long perf_ip;\toffset:8;\tsize:8;\tsigned:0;
\tfield:u64 wide[2];\toffset:16;\tsize:16;\tsigned:0;
\tfield:__data_loc char[] name;\toffset:32;\tsize:4;\tsigned:0;
\tfield:__rel_loc u16[] list;\toffset:36;\tsize:4;\tsigned:0;

print fmt: \"%s\", __get_str(name)\n";
    let mut recording = of_tracepoints(&TracingData::new(vec![("demo".into(), text.into())]));
    let raw = [
        &9u16.to_ne_bytes()[..],
        &(-3i16).to_ne_bytes(),
        &99i32.to_ne_bytes(),
        &0xabcu64.to_ne_bytes(),
        [1u64 << 40, 2].map(u64::to_ne_bytes).as_flattened(),
        &(4u32 << 16 | 44).to_ne_bytes(),
        &(4u32 << 16).to_ne_bytes(),
        [5u16, 6].map(u16::to_ne_bytes).as_flattened(),
        b"a\"\x1b\0",
    ]
    .concat();
    recording.add(0, hit(SECOND, &raw));
    recording
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
