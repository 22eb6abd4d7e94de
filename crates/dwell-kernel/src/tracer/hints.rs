//! What the programs send about a language's runtime. `bpf/hints.h` is the other side.

use zerocopy::FromBytes;

use super::skel::types::{facts_header, hints_header, mark};
pub use super::skel::types::{hint as Hint, hint_kind as HintKind, subject as Subject};

/// Says of a binary which runtime it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub u8);

impl Mark {
    pub const HOTSPOT: Self = Self(mark::MARK_HOTSPOT.0 as u8);
    /// Each mark from here on stands for one layout of CPython.
    pub const FIRST_PYTHON: Self = Self(mark::MARK_FIRST_PYTHON.0 as u8);
}

impl Hint {
    /// `depth` is that of the native frame which it is about.
    pub fn new(kind: HintKind, depth: usize, value: u64, more: u32) -> Self {
        Self { value, more, depth: depth.try_into().unwrap_or(u16::MAX), kind: kind.0 as u16 }
    }

    pub fn kind(&self) -> HintKind {
        HintKind(self.kind.into())
    }
}

/// The hints about a stack. They come before it, and again in each epoch in which they are used.
#[derive(Clone, Debug)]
pub struct Hints {
    pub id: u64,
    pub pid: u32,
    pub list: Vec<Hint>,
}

impl Hints {
    pub(super) fn decode(record: &[u8]) -> Option<Self> {
        let (header, rest) = hints_header::read_from_prefix(record).ok()?;
        let list = rest.chunks(size_of::<Hint>()).filter_map(|it| Hint::read_from_bytes(it).ok());
        Some(Self { id: header.id, pid: header.pid, list: list.collect() })
    }
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub subject: Subject,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// What follows the header.
    pub bytes: Vec<u8>,
}

impl Facts {
    pub(super) fn decode(record: &[u8]) -> Option<Self> {
        let (facts_header { subject, pid, tid, time, .. }, bytes) =
            facts_header::read_from_prefix(record).ok()?;
        Some(Self { subject: Subject(subject.into()), pid, tid, time, bytes: bytes.to_vec() })
    }
}
