//! The kinds of event: for each, its declaration beside the code that encodes it.
//!
//! Names, types and order are those of perf 6.1.

use std::io::Write;

use dwell_format::attr::{field, software};
use dwell_format::offcpu::TimeKind;
use dwell_format::record::{Body, FileId};
use dwell_format::text::until_nul;
use dwell_format::tracepoint::{Field, Formats, Shape};
use dwell_format::{Event, Sample, attr};

use super::metadata::{Class, Type};

/// The fields of one word that follow the thread ids, in the order of [`word_values`].
const WORDS: [(u64, &str); 6] = [
    (field::ID | field::IDENTIFIER, "perf_id"),
    (field::STREAM_ID, "perf_stream_id"),
    (field::PERIOD, "perf_period"),
    (field::WEIGHT, "perf_weight"),
    (field::DATA_SRC, "perf_data_src"),
    (field::TRANSACTION, "perf_transaction"),
];

fn word_values(sample: &Sample<'_>) -> [u64; 6] {
    [sample.id, sample.stream_id, sample.period, sample.weight, sample.data_src, sample.transaction]
}

enum Payload<'a> {
    None,
    Words,
    Fields(Vec<(&'a Field, Type)>),
}

/// How the samples of one event are written.
pub(super) struct SampleClass<'a> {
    pub class: Class,
    sample_type: u64,
    payload: Payload<'a>,
}

impl<'a> SampleClass<'a> {
    pub fn new(event: &Event, formats: &'a Formats, with_symbols: bool) -> Self {
        let is_wait = matches!(TimeKind::of(event), Some(TimeKind::Blocked | TimeKind::Preempted));
        // perf's newer waits keep these in raw data, from which they have been unpacked.
        let unpacked = field::IP | field::TID | field::PERIOD | field::CALLCHAIN;
        let sample_type = event.attr.sample_type | if is_wait { unpacked } else { 0 };
        let has = |bits| sample_type & bits != 0;

        let mut class = Class::new(&event.name);
        if has(field::IP) {
            class.add("perf_ip", Type::Hex64);
        }
        if has(field::TID) {
            class.add("perf_tid", Type::S32);
            class.add("perf_pid", Type::S32);
        }
        for (_, name) in WORDS.iter().filter(|(bits, _)| has(*bits)) {
            class.add(name, Type::U64);
        }
        if has(field::CALLCHAIN) {
            class.add_sequence("perf_callchain_size", "perf_callchain", Type::Hex64);
        }
        let is_tracepoint = event.attr.kind == attr::kind::TRACEPOINT;
        let payload = if is_wait || !has(field::RAW) {
            Payload::None
        } else if let Some(format) = formats.get(event.attr.config).filter(|_| is_tracepoint) {
            Payload::Fields(
                format.fields.iter().map(|field| (field, declare(field, &mut class))).collect(),
            )
        } else if is_tracepoint || event.attr.is_software(software::BPF_OUTPUT) {
            class.add_sequence("raw_len", "raw_data", Type::Hex32);
            Payload::Words
        } else {
            Payload::None
        };
        if with_symbols {
            class.add_sequence("perf_symbols_size", "perf_symbols", Type::String);
        }
        Self { class, sample_type, payload }
    }

    /// Appends all but the symbols. False if a tracepoint's payload lacked a field, which is then
    /// zero or empty.
    pub fn encode(&self, sample: &Sample<'_>, is_swapped: bool, out: &mut Vec<u8>) -> bool {
        let has = |bits| self.sample_type & bits != 0;
        if has(field::IP) {
            put_u64(sample.ip, out);
        }
        if has(field::TID) {
            put_u32(sample.tid as u32, out);
            put_u32(sample.pid as u32, out);
        }
        for ((bits, _), value) in WORDS.into_iter().zip(word_values(sample)) {
            if has(bits) {
                put_u64(value, out);
            }
        }
        if has(field::CALLCHAIN) {
            put_u32(sample.callchain.len() as u32, out);
            sample.callchain.iter().for_each(|word| put_u64(word, out));
        }
        let mut is_whole = true;
        match &self.payload {
            Payload::None => {}
            Payload::Words => {
                let words = sample.raw.as_chunks().0;
                put_u32(words.len() as u32, out);
                for word in words.iter().map(|word| u32::from_ne_bytes(*word)) {
                    put_u32(if is_swapped { word.swap_bytes() } else { word }, out);
                }
            }
            Payload::Fields(fields) => {
                for &(field, of) in fields {
                    is_whole &= encode_field(field, of, sample.raw, out);
                }
            }
        }
        is_whole
    }
}

/// How many elements a field that is neither a number nor text has, if that is fixed.
fn fixed_length(field: &Field) -> Option<u32> {
    // No payload is that long, so nothing need be set aside for it.
    let is_possible = field.size <= u16::MAX.into();
    let is_fixed = matches!(field.shape, Shape::Scalar | Shape::Array(_)) && is_possible;
    is_fixed.then(|| field.size / element_size(field) as u32)
}

/// What is no integer, such as a structure, is given byte by byte.
fn element_size(field: &Field) -> usize {
    match field.element_size {
        size @ (1 | 2 | 4 | 8) => size as usize,
        _ => 1,
    }
}

/// Returns the type of the field, or of its elements.
fn declare(field: &Field, class: &mut Class) -> Type {
    // perf looks at the size of a whole array alone, and so cannot store 64-bit elements.
    let is_wide = field.size == 8 || field.element_size == 8;
    let of = match (field.signed, is_wide) {
        _ if field.is_text => Type::String,
        (false, _) if field.is_long || field.is_pointer => Type::Hex64,
        (false, true) => Type::U64,
        (false, false) => Type::U32,
        (true, true) => Type::S64,
        (true, false) => Type::S32,
    };
    match fixed_length(field) {
        _ if field.is_text || field.is_number() => class.add(&field.name, of),
        Some(length) => class.add_array(&field.name, of, length),
        None => class.add_sequence(&format!("{}_size", field.name), &field.name, of),
    }
    of
}

#[inline]
fn encode_field(field: &Field, of: Type, raw: &[u8], out: &mut Vec<u8>) -> bool {
    let put = |value: u64, out: &mut Vec<u8>| {
        if of.is_wide() { put_u64(value, out) } else { put_u32(value as u32, out) }
    };
    let found = field.bytes(raw);
    let bytes = found.unwrap_or_default();
    if field.is_number() {
        put(field.element(bytes), out);
    } else if field.is_text {
        put_string(bytes, out);
    } else {
        let mut elements = bytes.chunks_exact(element_size(field));
        let count = fixed_length(field).unwrap_or_else(|| {
            put_u32(elements.len() as u32, out);
            elements.len() as u32
        });
        (0..count).for_each(|_| put(field.element(elements.next().unwrap_or_default()), out));
    }
    found.is_some()
}

/// The classes that `--all` adds, in the order of [`task_class`].
pub(super) fn task_classes() -> [Class; 5] {
    use Type::{Hex64, String, U32, U64};
    let task = &[("pid", U32), ("ppid", U32), ("tid", U32), ("ptid", U32), ("time", U64)][..];
    let map = &[("pid", U32), ("tid", U32), ("start", Hex64), ("filename", String)][..];
    let comm = &[("pid", U32), ("tid", U32), ("comm", String)][..];
    [
        ("perf_comm", comm),
        ("perf_exit", task),
        ("perf_fork", task),
        ("perf_mmap", map),
        ("perf_mmap2", map),
    ]
    .map(|(name, fields)| {
        let mut class = Class::new(name);
        fields.iter().for_each(|&(name, of)| class.add(name, of));
        class
    })
}

/// Which of [`task_classes`] a record belongs to, if any.
pub(super) fn task_class(body: &Body<'_>) -> Option<usize> {
    match body {
        Body::Comm(_) => Some(0),
        Body::Exit(_) => Some(1),
        Body::Fork(_) => Some(2),
        Body::Mmap(map) if map.file == FileId::Absent => Some(3),
        Body::Mmap(_) => Some(4),
        _ => None,
    }
}

pub(super) fn encode_task(body: &Body<'_>, out: &mut Vec<u8>) {
    let mut ids = |ids: &[i32]| ids.iter().for_each(|&id| put_u32(id as u32, out));
    match body {
        Body::Comm(comm) => {
            ids(&[comm.pid, comm.tid]);
            put_string(comm.name, out);
        }
        Body::Exit(task) | Body::Fork(task) => {
            ids(&[task.pid, task.parent_pid, task.tid, task.parent_tid]);
            put_u64(task.time, out);
        }
        Body::Mmap(map) => {
            ids(&[map.pid, map.tid]);
            put_u64(map.start, out);
            put_string(map.path, out);
        }
        _ => {}
    }
}

#[inline]
pub(super) fn put_u32(value: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&value.to_le_bytes());
}

#[inline]
fn put_u64(value: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(&value.to_le_bytes());
}

/// Up to its first NUL, with whatever is not printable ASCII as `\xNN`.
pub(super) fn put_string(bytes: &[u8], out: &mut Vec<u8>) {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~');
    let text = until_nul(bytes);
    if text.iter().all(is_plain) {
        out.extend_from_slice(text);
    } else {
        for byte in text {
            // A Vec accepts every write.
            if is_plain(byte) { out.push(*byte) } else { _ = write!(out, "\\x{byte:02x}") }
        }
    }
    out.push(0);
}
