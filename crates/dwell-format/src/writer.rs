//! Writing a recording that stock perf reads too.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use crate::cursor::{pad, put_string, put_words};
use crate::features::{Features, bit, describe_events};
use crate::record::{self, HEADER_SIZE, MAX_SIZE, kind, put_pair};
use crate::{Attr, Event, MAGIC, preamble};

const FILE_HEADER_SIZE: usize = 104;
const PIPE_HEADER_SIZE: u64 = 16;
const DATA_SIZE_AT: u64 = 48;
const FEATURE_BITS_AT: u64 = 72;
/// perf 6.1 refuses a pipe that has a later feature.
const LAST_PIPE_FEATURE: u8 = 31;
/// The most that one frame inflates to.
const FRAME_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct WriteOptions {
    /// Write a stream that needs no seeking.
    pub pipe: bool,
    pub zstd_level: Option<i32>,
}

/// Packs records into `COMPRESSED` records of one independent zstd frame each.
pub struct Compressor {
    zstd: zstd::bulk::Compressor<'static>,
    frame: Vec<u8>,
}

impl Compressor {
    pub fn new(level: i32) -> io::Result<Self> {
        let frame = Vec::with_capacity(zstd::zstd_safe::compress_bound(FRAME_BYTES));
        Ok(Self { zstd: zstd::bulk::Compressor::new(level)?, frame })
    }

    /// Appends the compressed form of `records`, which are whole.
    pub fn compress(&mut self, mut records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mut limit = FRAME_BYTES;
        while !records.is_empty() {
            let mut length = 0;
            for record in record::records(records) {
                if length > 0 && length + record.bytes.len() > limit {
                    break;
                }
                length += record.bytes.len();
            }
            if length == 0 {
                return Err(io::Error::other("a partial record was handed to the writer"));
            }
            let (taken, rest) = records.split_at(length);
            let size = HEADER_SIZE + self.zstd.compress_to_buffer(taken, &mut self.frame)?;
            if size <= MAX_SIZE {
                out.extend(kind::COMPRESSED.to_ne_bytes());
                out.extend([0, 0].into_iter().chain((size as u16).to_ne_bytes()));
                out.extend(&self.frame);
            } else if length <= MAX_SIZE {
                out.extend(taken);
            } else {
                limit = (length * MAX_SIZE / size * 7 / 8).max(1);
                if record::records(taken).nth(1).is_some() {
                    continue;
                }
                out.extend(taken);
            }
            records = rest;
        }
        Ok(())
    }
}

pub struct Writer {
    file: File,
    options: WriteOptions,
    event_descriptions: Vec<u8>,
    compressor: Option<Compressor>,
    /// Records that wait to fill a frame.
    uncompressed: Vec<u8>,
    buffer: Vec<u8>,
    written: u64,
    data_offset: u64,
}

impl Writer {
    /// Writes the header at once. `features` are those that a killed recording should keep; the
    /// ones that describe the events and the container are the writer's own business.
    pub fn create(
        file: File,
        events: &[Event],
        features: &Features,
        options: WriteOptions,
    ) -> io::Result<Self> {
        let mut writer = Self {
            file,
            options,
            event_descriptions: describe_events(events, if options.pipe { 1 } else { usize::MAX }),
            compressor: options.zstd_level.map(Compressor::new).transpose()?,
            uncompressed: Vec::new(),
            buffer: Vec::new(),
            written: 0,
            data_offset: 0,
        };
        let mut features = writer.complete(features);
        writer.buffer = if options.pipe {
            pipe_header(events, &features)?
        } else {
            features.set(bit::EVENT_DESC, describe_events(events, 0));
            file_header(events, &features)
        };
        writer.flush()?;
        writer.data_offset = writer.written;
        Ok(writer)
    }

    fn complete(&self, features: &Features) -> Features {
        let mut features = features.clone();
        features.set(bit::EVENT_DESC, self.event_descriptions.clone());
        features.remove(bit::DIR_FORMAT);
        features.remove(bit::COMPRESSED);
        if let Some(level) = self.options.zstd_level {
            // The version is 0, as in perf's files: hotspot refuses any other.
            let fields = [0, 1, level, 0, 2 * FRAME_BYTES as i32];
            features.set(bit::COMPRESSED, fields.into_iter().flat_map(i32::to_ne_bytes).collect());
        }
        features
    }

    /// Takes whole records.
    pub fn write_records(&mut self, records: &[u8]) -> io::Result<()> {
        if self.compressor.is_none() {
            return self.write_verbatim(records);
        }
        if self.uncompressed.len() + records.len() > FRAME_BYTES {
            self.end_frame()?;
        }
        self.uncompressed.extend(records);
        self.write_verbatim(&[])
    }

    /// Takes records that must not be compressed, or that a [`Compressor`] made.
    pub fn write_plain(&mut self, records: &[u8]) -> io::Result<()> {
        self.end_frame()?;
        self.write_verbatim(records)
    }

    fn write_verbatim(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.buffer.len() + bytes.len() < BUFFER_BYTES {
            self.buffer.extend(bytes);
            return Ok(());
        }
        self.drain()?;
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        Ok(())
    }

    fn end_frame(&mut self) -> io::Result<()> {
        if let Some(compressor) = &mut self.compressor {
            compressor.compress(&self.uncompressed, &mut self.buffer)?;
            self.uncompressed.clear();
        }
        Ok(())
    }

    fn drain(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Promises that no later record is older than the newest one before the previous call.
    pub fn finish_round(&mut self) -> io::Result<()> {
        self.end_frame()?;
        record::encode(kind::FINISHED_ROUND, 0, &mut self.buffer, |_| {});
        Ok(())
    }

    /// Hands all records so far to the kernel, where they outlive this process.
    pub fn flush(&mut self) -> io::Result<()> {
        self.end_frame()?;
        self.drain()
    }

    /// The offset of the next record, leaving aside those that wait for their frame.
    pub fn offset(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Ends the recording, and gives its size. A pipe has its features already, and takes only
    /// the build ids of these.
    pub fn finish(mut self, features: &Features) -> io::Result<u64> {
        self.end_frame()?;
        if self.options.pipe {
            features
                .build_ids()
                .iter()
                .for_each(|entry| entry.encode(kind::BUILD_ID, &mut self.buffer));
            return self.drain().map(|()| self.written);
        }
        self.drain()?;
        // The size goes first and the bits last, so that the file is sound if we die in between.
        self.file.write_all_at(&(self.written - self.data_offset).to_ne_bytes(), DATA_SIZE_AT)?;
        let mut features = self.complete(features);
        // It is in the preamble, and perf 6.1's `inject` crashes on a bit that it does not know.
        features.remove(bit::RECORDING_ID);
        let mut bits = [0u64; 4];
        let mut offset = self.written + 16 * features.iter().count() as u64;
        for (bit, payload) in features.iter() {
            bits[usize::from(bit / 64)] |= 1 << (bit % 64);
            put_words(&mut self.buffer, &[offset, payload.len() as u64]);
            offset += payload.len() as u64;
        }
        features.iter().for_each(|(_, payload)| self.buffer.extend(payload));
        self.drain()?;
        self.file.write_all_at(zerocopy::IntoBytes::as_bytes(&bits), FEATURE_BITS_AT)?;
        Ok(self.written)
    }
}

fn file_header(events: &[Event], features: &Features) -> Vec<u8> {
    let entry_size = Attr::FILE_SIZE + 16;
    let attrs_at = FILE_HEADER_SIZE + 8 * events.iter().map(|event| event.ids.len()).sum::<usize>();
    let attrs_size = entry_size * events.len();
    let preamble = preamble::encode(features.iter());
    let data_at = attrs_at + attrs_size + preamble.len();
    let mut out = MAGIC.to_ne_bytes().to_vec();
    put_words(
        &mut out,
        &[FILE_HEADER_SIZE, entry_size, attrs_at, attrs_size, data_at].map(|n| n as u64),
    );
    out.resize(FILE_HEADER_SIZE, 0);
    events.iter().for_each(|event| put_words(&mut out, &event.ids));
    let mut ids_at = FILE_HEADER_SIZE as u64;
    for event in events {
        let size = 8 * event.ids.len() as u64;
        out.extend(event.attr.to_bytes(Attr::FILE_SIZE));
        put_words(&mut out, &[ids_at, size]);
        ids_at += size;
    }
    out.extend(preamble);
    out
}

fn pipe_header(events: &[Event], features: &Features) -> io::Result<Vec<u8>> {
    const MAX_IDS: usize = (MAX_SIZE - HEADER_SIZE - Attr::FILE_SIZE) / 8;
    const MAX_PAYLOAD: usize = MAX_SIZE - HEADER_SIZE - 8;
    let mut out = Vec::new();
    put_words(&mut out, &[MAGIC, PIPE_HEADER_SIZE]);
    for event in events {
        // The ids of a lone event are never looked up.
        if event.ids.len() > MAX_IDS && events.len() > 1 {
            let remedy = "record fewer threads, or to a file";
            return Err(io::Error::other(format!(
                "a pipe holds {MAX_IDS} ids for an event; {remedy}"
            )));
        }
        record::encode(kind::ATTR, 0, &mut out, |out| {
            out.extend(event.attr.to_bytes(Attr::FILE_SIZE));
            put_words(out, &event.ids[..event.ids.len().min(MAX_IDS)]);
        });
    }
    // Features that perf would refuse ride behind the version, where it does not look.
    let mut version = Vec::new();
    put_string(&mut version, features.string(bit::VERSION).unwrap_or_default().as_bytes());
    version.extend(preamble::encode(features.iter().filter(|&(bit, _)| bit > LAST_PIPE_FEATURE)));
    let is_plain = |bit| bit > bit::BUILD_ID && bit <= LAST_PIPE_FEATURE && bit != bit::VERSION;
    let plain = features.iter().filter(|&(bit, _)| is_plain(bit));
    for (bit, payload) in plain.chain([(bit::VERSION, &version[..])]) {
        if payload.len() <= MAX_PAYLOAD {
            record::encode(kind::FEATURE, 0, &mut out, |out| {
                put_words(out, &[bit.into()]);
                out.extend(payload);
            });
        }
    }
    // The names again, since their feature may have been too long for a record.
    for (event, &id) in events.iter().filter_map(|event| Some((event, event.ids.first()?))) {
        record::encode(kind::EVENT_UPDATE, 0, &mut out, |out| {
            put_words(out, &[crate::reader::EVENT_UPDATE_NAME, id]);
            crate::cursor::put_padded(out, &event.name.as_bytes()[..event.name.len().min(4096)]);
        });
    }
    if let Some(payload) = features.get(bit::TRACING_DATA) {
        let length = payload.len().next_multiple_of(8);
        record::encode(kind::TRACING_DATA, 0, &mut out, |out| put_pair(out, length as i32, 0));
        out.extend(payload);
        pad(&mut out, 0, 8);
    }
    features.build_ids().iter().for_each(|entry| entry.encode(kind::BUILD_ID, &mut out));
    Ok(out)
}
