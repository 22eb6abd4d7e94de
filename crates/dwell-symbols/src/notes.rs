//! What the recorder found out about files and JITs, as a recording stores it.

use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use dwell_format::notes::{MAX_PAYLOAD, Note, kind};

use crate::elf::path_of;
use crate::{Fingerprint, Source};

pub(crate) const VERSION: u16 = 1;

/// Which bytes the maps of one path held. They are those with this `inode`, or, where that is 0,
/// those that carry this build id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileNote {
    pub path: PathBuf,
    pub inode: u64,
    /// At most 20 bytes, and empty if the file has none or was not read.
    pub build_id: Vec<u8>,
    pub seen: Seen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Read(Fingerprint),
    Missed { cause: Miss, mapped_at: SystemTime },
}

/// Why the recorder could not read a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Miss {
    /// Its path led to other bytes.
    Replaced = 1,
    Gone = 2,
    NoDescriptors = 3,
    Unreadable = 4,
}

impl Miss {
    const ALL: [Self; 4] = [Self::Replaced, Self::Gone, Self::NoDescriptors, Self::Unreadable];

    /// A clause about the file.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Replaced => "it had been rewritten or replaced",
            Self::Gone => "it had been removed",
            Self::NoDescriptors => "the recorder was out of file descriptors",
            Self::Unreadable => "the recorder was not able or allowed to read it",
        }
    }
}

impl FileNote {
    /// What a reader makes of a map that this note is about.
    pub fn source(&self) -> Source {
        Source::Elf { path: self.path.clone(), build_id: self.build_id.clone(), inode: self.inode }
    }

    /// Appends its record.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut payload = self.inode.to_le_bytes().to_vec();
        match self.seen {
            Seen::Read(fingerprint) => payload.extend([vec![0], fingerprint.to_bytes()].concat()),
            Seen::Missed { cause, mapped_at } => {
                payload.push(cause as u8);
                payload.extend(time_to_bytes(mapped_at));
            }
        }
        payload.push(self.build_id.len() as u8);
        payload.extend(&self.build_id);
        payload.extend(self.path.as_os_str().as_bytes());
        // The kernel's paths end at 4096 bytes, far short of this.
        payload.truncate(MAX_PAYLOAD);
        Note { kind: kind::FILE, version: VERSION, payload: &payload }.encode(out);
    }

    pub fn parse(mut payload: &[u8]) -> Option<Self> {
        let fields = &mut payload;
        let inode = u64::from_le_bytes(take(fields)?);
        let seen = match take(fields)? {
            [0] => Seen::Read(Fingerprint::from_bytes(&take(fields)?)),
            [number] => Seen::Missed {
                cause: Miss::ALL.into_iter().find(|&cause| cause as u8 == number)?,
                mapped_at: time_from_bytes(take(fields)?),
            },
        };
        let [length] = take(fields)?;
        let (build_id, path) = fields.split_at_checked(length.into())?;
        Some(Self { path: path_of(path).into(), inode, build_id: build_id.to_vec(), seen })
    }
}

/// A process with generated code, and one of the users that it ran as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JitNote {
    pub pid: i32,
    pub user: u32,
    pub began: SystemTime,
}

impl JitNote {
    /// Appends its record.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let fields =
            [&self.pid.to_le_bytes()[..], &self.user.to_le_bytes(), &time_to_bytes(self.began)];
        Note { kind: kind::JIT, version: VERSION, payload: &fields.concat() }.encode(out);
    }

    pub fn parse(mut payload: &[u8]) -> Option<Self> {
        let fields = &mut payload;
        Some(Self {
            pid: i32::from_le_bytes(take(fields)?),
            user: u32::from_le_bytes(take(fields)?),
            began: time_from_bytes(take(fields)?),
        })
    }
}

/// Whose JIT files can be trusted. Anyone may write to /tmp, and files there outlive their processes.
#[derive(Clone, Debug, Default)]
pub struct JitProcess {
    pub began: Option<SystemTime>,
    /// Empty when they are unknown.
    pub users: Vec<u32>,
    /// Whether an earlier process of the recording had the same id, and generated code too.
    pub(crate) has_namesake: bool,
}

impl JitProcess {
    /// Takes in a note, and says whether it told anything new.
    pub fn learn(&mut self, note: &JitNote) -> bool {
        if self.began.is_some_and(|began| began != note.began) {
            *self = Self { has_namesake: true, ..Self::default() };
        }
        self.began = Some(note.began);
        let is_new = !self.users.contains(&note.user);
        // A process has a few users at most, whatever a recording claims.
        if is_new && self.users.len() < 64 {
            self.users.push(note.user);
        }
        is_new
    }

    /// Why a file is not this process's own, as the rest of a sentence that begins with its name.
    pub fn objection(&self, file: &Metadata) -> Option<String> {
        // A file's time lags by up to a tick, or by a second where it has no fraction.
        let lag = Duration::from_millis(if file.mtime_nsec() == 0 { 1000 } else { 10 });
        let written = file.modified().ok().and_then(|time| time.checked_add(lag));
        if written.zip(self.began).is_some_and(|(written, began)| written < began) {
            return Some(
                "was last written before its process began, so it is not used; have the runtime \
                 write a new one"
                    .into(),
            );
        }
        let (owner, user) = (file.uid(), self.users.first()?);
        (owner != 0 && !self.users.contains(&owner)).then(|| {
            format!(
                "belongs to uid {owner}, which is neither its process's user ({user}) nor root, \
                 so it is not used; if you trust it, chown it"
            )
        })
    }
}

fn take<const N: usize>(fields: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = fields.split_first_chunk()?;
    *fields = rest;
    Some(*taken)
}

fn time_to_bytes(time: SystemTime) -> [u8; 8] {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    (since.as_nanos() as u64).to_le_bytes()
}

fn time_from_bytes(bytes: [u8; 8]) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(u64::from_le_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use dwell_format::record::Record;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn payload_of(record: &[u8]) -> &[u8] {
        Note::parse(Record::first(record).unwrap()).unwrap().unwrap().payload
    }

    fn seen() -> impl Strategy<Value = Seen> {
        let missed = |(index, time): (usize, _)| Seen::Missed {
            cause: Miss::ALL[index],
            mapped_at: time_from_bytes(time),
        };
        prop_oneof![
            any::<[u8; 24]>().prop_map(|bytes| Seen::Read(Fingerprint::from_bytes(&bytes))),
            (0..Miss::ALL.len(), any::<[u8; 8]>()).prop_map(missed),
        ]
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let second = SystemTime::UNIX_EPOCH + Duration::from_nanos(2);
        let seen = Seen::Missed { cause: Miss::NoDescriptors, mapped_at: second };
        assert_eq!(
            FileNote::parse(b"\x05\0\0\0\0\0\0\0\x03\x02\0\0\0\0\0\0\0\x01\xab/a"),
            Some(FileNote { path: "/a".into(), inode: 5, build_id: vec![0xab], seen })
        );
        assert_eq!(
            JitNote::parse(b"\x07\0\0\0\x09\0\0\0\x02\0\0\0\0\0\0\0"),
            Some(JitNote { pid: 7, user: 9, began: second })
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn a_file_note_comes_back(
            path in vec(any::<u8>(), 0..300), inode: u64, build_id in vec(any::<u8>(), 0..=20), seen in seen()
        ) {
            let (note, mut record) = (FileNote { path: path_of(&path).into(), inode, build_id, seen }, Vec::new());
            note.encode(&mut record);
            let payload = payload_of(&record);
            prop_assert_eq!(FileNote::parse(payload), Some(note));
            for length in 0..payload.len() - path.len() {
                prop_assert_eq!(FileNote::parse(&payload[..length]), None);
            }
        }

        #[test]
        fn a_jit_note_comes_back(pid: i32, user: u32, began: [u8; 8]) {
            let (note, mut record) = (JitNote { pid, user, began: time_from_bytes(began) }, Vec::new());
            note.encode(&mut record);
            prop_assert_eq!(JitNote::parse(payload_of(&record)), Some(note));
            prop_assert_eq!(JitNote::parse(&payload_of(&record)[..15]), None);
        }
    }
}
