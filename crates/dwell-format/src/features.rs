//! Feature sections: what a recording says about itself and its machine.

use std::collections::BTreeMap;

use crate::cursor::{Cursor, put_padded, put_string, put_words};
use crate::record::{self, BUILD_ID_SIZE, Record, misc, put_build_id, put_pair};
use crate::text::{printable, until_nul};
use crate::{Attr, Event, TooShort};

/// The numbers of the features.
pub mod bit {
    pub const TRACING_DATA: u8 = 1;
    pub const BUILD_ID: u8 = 2;
    pub const HOSTNAME: u8 = 3;
    pub const OSRELEASE: u8 = 4;
    pub const VERSION: u8 = 5;
    pub const ARCH: u8 = 6;
    pub const NRCPUS: u8 = 7;
    pub const CPUDESC: u8 = 8;
    pub const CPUID: u8 = 9;
    pub const TOTAL_MEM: u8 = 10;
    pub const CMDLINE: u8 = 11;
    pub const EVENT_DESC: u8 = 12;
    pub const BRANCH_STACK: u8 = 15;
    pub const PMU_MAPPINGS: u8 = 16;
    pub const GROUP_DESC: u8 = 17;
    pub const AUXTRACE: u8 = 18;
    pub const STAT: u8 = 19;
    pub const SAMPLE_TIME: u8 = 21;
    pub const CLOCKID: u8 = 23;
    pub const DIR_FORMAT: u8 = 24;
    pub const COMPRESSED: u8 = 27;
    pub const CLOCK_DATA: u8 = 29;
    /// Ours: a version byte, then 16 random bytes that name this recording's files in the cache.
    pub const RECORDING_ID: u8 = 253;
    /// Ours: see [`crate::index`].
    pub const INDEX: u8 = 254;

    /// Whether perf 7.2 or dwell defines this feature.
    pub fn is_known(bit: u8) -> bool {
        matches!(bit, 1..=34 | RECORDING_ID | INDEX)
    }
}

const RECORDING_ID_VERSION: u8 = 1;

/// Payloads by feature number, in this machine's byte order. A getter gives `None` or nothing
/// for a feature that is absent or too short.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Features(BTreeMap<u8, Vec<u8>>);

/// The same instant on the wall clock and on the samples' clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockData {
    pub clockid: i32,
    pub wall_ns: u64,
    pub clock_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    /// The index of its first event.
    pub leader: u32,
    pub members: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BuildIdEntry {
    pub is_kernel: bool,
    pub path: Vec<u8>,
    pub id: Vec<u8>,
}

impl BuildIdEntry {
    /// From an entry of the feature, or a record of kind `BUILD_ID`.
    pub fn parse(record: Record<'_>) -> Result<Self, TooShort> {
        let mut fields = Cursor::new(record.body());
        let (_pid, id, length) =
            (fields.i32()?, fields.take(BUILD_ID_SIZE as u64)?, fields.take(4)?[0]);
        let id = if record.misc & misc::BUILD_ID_SIZE != 0 {
            id.get(..length.into()).unwrap_or(id)
        } else {
            // Without a length, a 16-byte id shows only by its padding.
            id.strip_suffix(&[0; 4]).unwrap_or(id)
        };
        let path = until_nul(fields.rest).to_vec();
        Ok(Self { is_kernel: record.is_kernel_mode(), path, id: id.to_vec() })
    }

    pub(crate) fn encode(&self, kind: u32, out: &mut Vec<u8>) {
        let mode = if self.is_kernel { misc::KERNEL } else { misc::USER };
        record::encode(kind, mode | misc::BUILD_ID_SIZE, out, |out| {
            out.extend((-1i32).to_ne_bytes());
            put_build_id(&self.id, out);
            out.extend([self.id.len().min(BUILD_ID_SIZE) as u8, 0, 0, 0]);
            put_padded(out, &self.path);
        });
    }
}

impl Features {
    pub fn get(&self, bit: u8) -> Option<&[u8]> {
        self.0.get(&bit).map(Vec::as_slice)
    }

    pub fn set(&mut self, bit: u8, payload: Vec<u8>) {
        self.0.insert(bit, payload);
    }

    pub fn remove(&mut self, bit: u8) -> Option<Vec<u8>> {
        self.0.remove(&bit)
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = (u8, &[u8])> {
        self.0.iter().map(|(&bit, payload)| (bit, payload.as_slice()))
    }

    fn read<T>(
        &self,
        bit: u8,
        parse: impl FnOnce(&mut Cursor<'_>) -> Result<T, TooShort>,
    ) -> Option<T> {
        parse(&mut Cursor::new(self.get(bit)?)).ok()
    }

    fn write(&mut self, bit: u8, fill: impl FnOnce(&mut Vec<u8>)) {
        let mut payload = Vec::new();
        fill(&mut payload);
        self.set(bit, payload);
    }

    /// A feature that is one string, such as [`bit::HOSTNAME`], made printable.
    pub fn string(&self, bit: u8) -> Option<String> {
        self.read(bit, printable_string)
    }

    pub fn set_string(&mut self, bit: u8, text: &str) {
        self.write(bit, |out| put_string(out, text.as_bytes()));
    }

    /// A feature that is one word, such as [`bit::TOTAL_MEM`].
    pub fn word(&self, bit: u8) -> Option<u64> {
        self.read(bit, |fields| fields.u64())
    }

    pub fn set_word(&mut self, bit: u8, word: u64) {
        self.write(bit, |out| put_words(out, &[word]));
    }

    /// Available and online.
    pub fn cpu_counts(&self) -> Option<(u32, u32)> {
        self.read(bit::NRCPUS, |fields| Ok((fields.u32()?, fields.u32()?)))
    }

    pub fn set_cpu_counts(&mut self, available: u32, online: u32) {
        self.write(bit::NRCPUS, |out| put_pair(out, available as i32, online as i32));
    }

    pub fn command_line(&self) -> Vec<String> {
        let parse = |fields: &mut Cursor<'_>| {
            (0..fields.u32()?).map(|_| printable_string(fields)).collect()
        };
        self.read(bit::CMDLINE, parse).unwrap_or_default()
    }

    pub fn set_command_line(&mut self, arguments: &[impl AsRef<[u8]>]) {
        self.write(bit::CMDLINE, |out| {
            out.extend((arguments.len() as u32).to_ne_bytes());
            arguments.iter().for_each(|argument| put_string(out, argument.as_ref()));
        });
    }

    /// The times of the first and last sample.
    pub fn sample_times(&self) -> Option<(u64, u64)> {
        self.read(bit::SAMPLE_TIME, |fields| Ok((fields.u64()?, fields.u64()?)))
    }

    pub fn set_sample_times(&mut self, first: u64, last: u64) {
        self.write(bit::SAMPLE_TIME, |out| put_words(out, &[first, last]));
    }

    pub fn clock_data(&self) -> Option<ClockData> {
        self.read(bit::CLOCK_DATA, |fields| {
            let (_version, clockid) = (fields.u32()?, fields.i32()?);
            Ok(ClockData { clockid, wall_ns: fields.u64()?, clock_ns: fields.u64()? })
        })
    }

    pub fn set_clock_data(&mut self, clock: ClockData) {
        self.write(bit::CLOCK_DATA, |out| {
            put_pair(out, 1, clock.clockid);
            put_words(out, &[clock.wall_ns, clock.clock_ns]);
        });
    }

    pub fn groups(&self) -> Vec<Group> {
        let group = |fields: &mut Cursor<'_>| {
            Ok(Group {
                name: printable_string(fields)?,
                leader: fields.u32()?,
                members: fields.u32()?,
            })
        };
        let parse = |fields: &mut Cursor<'_>| (0..fields.u32()?).map(|_| group(fields)).collect();
        self.read(bit::GROUP_DESC, parse).unwrap_or_default()
    }

    pub fn set_groups(&mut self, groups: &[Group]) {
        self.write(bit::GROUP_DESC, |out| {
            out.extend((groups.len() as u32).to_ne_bytes());
            for group in groups {
                put_string(out, group.name.as_bytes());
                put_pair(out, group.leader as i32, group.members as i32);
            }
        });
    }

    /// Each PMU's attr type and name.
    pub fn set_pmu_mappings(&mut self, pmus: &[(u32, &str)]) {
        self.write(bit::PMU_MAPPINGS, |out| {
            out.extend((pmus.len() as u32).to_ne_bytes());
            for (kind, name) in pmus {
                out.extend(kind.to_ne_bytes());
                put_string(out, name.as_bytes());
            }
        });
    }

    pub fn build_ids(&self) -> Vec<BuildIdEntry> {
        let entries = record::records(self.get(bit::BUILD_ID).unwrap_or_default());
        entries.filter_map(|entry| BuildIdEntry::parse(entry).ok()).collect()
    }

    pub fn set_build_ids(&mut self, entries: &[BuildIdEntry]) {
        self.write(bit::BUILD_ID, |out| entries.iter().for_each(|entry| entry.encode(0, out)));
    }

    pub fn recording_id(&self) -> Option<[u8; 16]> {
        self.get(bit::RECORDING_ID)?.strip_prefix(&[RECORDING_ID_VERSION])?.first_chunk().copied()
    }

    pub fn set_recording_id(&mut self, id: [u8; 16]) {
        self.set(bit::RECORDING_ID, [&[RECORDING_ID_VERSION][..], &id].concat());
    }
}

fn printable_string(fields: &mut Cursor<'_>) -> Result<String, TooShort> {
    Ok(printable(fields.string()?).into_owned())
}

/// The names in an `EVENT_DESC` payload, in the order of the attrs.
pub(crate) fn event_names(payload: &[u8], swapped: bool) -> Result<Vec<String>, TooShort> {
    let mut fields = Cursor::with_order(payload, swapped);
    let (count, attr_size) = (fields.u32()?, fields.u32()?);
    let mut name = || {
        fields.take(attr_size.into())?;
        let ids = fields.u32()?;
        let name = printable_string(&mut fields)?;
        fields.take_words(ids.into()).map(|_| name)
    };
    (0..count).map(|_| name()).collect()
}

/// An `EVENT_DESC` payload with at most `max_ids` ids for each event.
pub(crate) fn describe_events(events: &[Event], max_ids: usize) -> Vec<u8> {
    let mut out = Vec::new();
    put_pair(&mut out, events.len() as i32, Attr::FILE_SIZE as i32);
    for event in events {
        let ids = &event.ids[..event.ids.len().min(max_ids)];
        out.extend(event.attr.to_bytes(Attr::FILE_SIZE));
        out.extend((ids.len() as u32).to_ne_bytes());
        put_string(&mut out, event.name.as_bytes());
        put_words(&mut out, ids);
    }
    out
}
