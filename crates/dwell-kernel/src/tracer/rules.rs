//! The table of unwind rules by which the programs walk a stack.

use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};
use zerocopy::{FromBytes, IntoBytes};

use super::programs::read_all;
use super::skel::TracerSkel;
use super::skel::types::{binary_number, chunk, chunk_key, miss, rule, rule_kind};
use super::{Mark, Miss, Settings, hotspot, python};
use crate::bpf;

/// Rules are loaded for this much code at a time.
pub const CHUNK_BYTES: u64 = (size_of::<chunk>() - RULES_PER_CHUNK * size_of::<rule>()) as u64;
const RULES_PER_CHUNK: usize = 32;
const BYTE_GUESSED: u8 = 0x20;
const HAS_LINK_REGISTER: bool = cfg!(target_arch = "aarch64");
/// What the kernel's table holds.
pub const MOST_CHUNKS: usize = 32768;

/// How to get from a frame to its caller. The CFA is the caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The CFA is a register plus `cfa`; the others are saved at these offsets from it. Without
    /// one, the return address is in the link register, or the frame pointer is unchanged.
    Offsets {
        from_fp: bool,
        cfa: i32,
        return_address: Option<i32>,
        fp: Option<i32>,
    },
    FramePointer,
    /// The interrupted registers are saved at these offsets from the stack pointer.
    Signal {
        pc: i32,
        sp: i32,
        fp: i32,
    },
    /// A Go function has left its caller's stack, with a frame of so many bytes there.
    Switch {
        kind: GoSwitch,
        frame_bytes: i32,
    },
    Outermost,
    /// Only user space can follow it.
    NeedsCopy,
}

/// Where such a function's old stack pointer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoSwitch {
    SystemStack,
    GrowsStack,
    /// With the offset from the stack pointer at which it saved its depth.
    CallsC(i32),
    KeepsFramePointer,
}

impl Rule {
    fn pack(self) -> rule {
        let only = |kind: rule_kind| rule { kind: kind.0 as u8, ..rule::default() };
        let packed = match self {
            Self::Offsets { from_fp, cfa, return_address, fp } => {
                let kind = if from_fp { rule_kind::RULE_FROM_FP } else { rule_kind::RULE_FROM_SP };
                with_offsets(only(kind), cfa, return_address, fp)
            }
            Self::Signal { pc, sp, fp } => {
                let (pc, fp) = (pc.saturating_sub(sp), fp.saturating_sub(sp));
                with_offsets(only(rule_kind::RULE_SIGNAL), sp, Some(pc), Some(fp))
            }
            Self::FramePointer => Some(only(rule_kind::RULE_FRAME_POINTER)),
            Self::Switch { kind, frame_bytes } => {
                let (kind, offset) = match kind {
                    GoSwitch::SystemStack => (rule_kind::RULE_GO_SYSTEM_STACK, 0),
                    GoSwitch::GrowsStack => (rule_kind::RULE_GO_GROWS_STACK, 0),
                    GoSwitch::CallsC(offset) => (rule_kind::RULE_GO_CALLS_C, offset),
                    GoSwitch::KeepsFramePointer => (rule_kind::RULE_GO_KEEPS_FP, 0),
                };
                let offset = if HAS_LINK_REGISTER { frame_bytes } else { offset };
                with_offsets(only(kind), offset, None, (frame_bytes != 0).then_some(-16))
            }
            Self::Outermost => Some(only(rule_kind::RULE_OUTERMOST)),
            Self::NeedsCopy => None,
        };
        packed.unwrap_or_else(|| only(rule_kind::RULE_NEEDS_COPY))
    }
}

/// `None` if the offsets do not fit.
fn with_offsets(
    rule: rule,
    cfa: i32,
    return_address: Option<i32>,
    fp: Option<i32>,
) -> Option<rule> {
    // There both lie at the bottom of the frame, which may be far from the CFA.
    let origin = fp.filter(|_| HAS_LINK_REGISTER).unwrap_or(0);
    let return_address = return_address.map(|offset| offset.saturating_sub(origin));
    // In the packed form 0 stands for an absent offset.
    if [return_address, fp].into_iter().flatten().any(|offset| offset == 0 || offset % 8 != 0) {
        return None;
    }
    Some(rule {
        cfa_offset: cfa,
        fp_offset: fp.unwrap_or(0).try_into().ok()?,
        return_offset: (return_address.unwrap_or(0) / 8).try_into().ok()?,
        ..rule
    })
}

/// What a return to just after some byte would be. The values are those of `enum byte_mark`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    ToCall = 0,
    ToDirectCall = 0x40,
    ToTrampoline = 0x80,
    Never = 0xc0,
}

/// The rules of [`CHUNK_BYTES`] of code.
pub struct Chunk(chunk);

impl Chunk {
    /// Takes each rule with the number of bytes that it holds for, and whether it is a guess. What
    /// does not fit needs a copy.
    pub fn new(runs: impl IntoIterator<Item = (u64, Rule, bool)>) -> Self {
        let mut chunk = chunk::default();
        let (mut start, mut count) = (0, 1);
        chunk.rules[0] = Rule::NeedsCopy.pack();
        for (length, rule, is_guess) in runs {
            let rule = rule.pack();
            let known =
                chunk.rules[..count].iter().position(|known| known.as_bytes() == rule.as_bytes());
            let index = known.unwrap_or_else(|| {
                let Some(free) = chunk.rules.get_mut(count) else { return 0 };
                (*free, count) = (rule, count + 1);
                count - 1
            });
            let end = (start + length).min(CHUNK_BYTES);
            let mark = if is_guess { BYTE_GUESSED } else { 0 };
            chunk.rule_of_byte[start as usize..end as usize].fill(index as u8 | mark);
            start = end;
        }
        Self(chunk)
    }

    /// Takes one for each byte.
    pub fn with_returns(mut self, returns: impl IntoIterator<Item = Return>) -> Self {
        self.0.rule_of_byte.iter_mut().zip(returns).for_each(|(byte, mark)| *byte |= mark as u8);
        self
    }

    /// As the walker reads it.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// What the programs know a binary by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BinaryNumber(pub u32);

impl BinaryNumber {
    /// For code that is followed by its frame pointers.
    pub const JIT: Self = Self(binary_number::BINARY_JIT.0);
    /// The first that is free to give.
    pub const FIRST: Self = Self(binary_number::BINARY_FIRST.0);

    /// The number for the `count`th binary. It comes round only long after its rules were dropped.
    pub fn new(count: u32, mark: Option<Mark>) -> Self {
        let number = Self::FIRST.0 + count % ((1 << 24) - Self::FIRST.0);
        Self(number | mark.map_or(0, |mark| u32::from(mark.0) << 24))
    }
}

/// The tables of each language's runtime.
pub struct RuntimeTables {
    pub python: python::Tables,
    pub hotspot: hotspot::Tables,
}

/// The kernel's tables, which all processes share.
pub struct Rules {
    binaries: MapHandle,
    moved_texts: MapHandle,
    chunks: MapHandle,
    question: MapHandle,
    foresee_miss: Link,
    /// To be taken, if the settings asked for runtimes.
    pub runtimes: Option<RuntimeTables>,
}

impl Rules {
    pub(super) fn of(skeleton: &TracerSkel, settings: &Settings) -> libbpf_rs::Result<Self> {
        let (python, hotspot) = (python::Tables::of(skeleton)?, hotspot::Tables::of(skeleton)?);
        Ok(Self {
            binaries: MapHandle::try_from(&skeleton.maps.binaries)?,
            moved_texts: MapHandle::try_from(&skeleton.maps.moved_texts)?,
            chunks: MapHandle::try_from(&skeleton.maps.chunks)?,
            question: MapHandle::try_from(&skeleton.maps.question)?,
            foresee_miss: skeleton.progs.foresee_miss.attach()?,
            runtimes: settings.runtimes.then_some(RuntimeTables { python, hotspot }),
        })
    }

    /// The miss that a walk would have at another address of the space of a miss, unless the
    /// process's mappings have changed since.
    pub fn foresee(&self, space: u64, address: u64) -> Result<Option<Miss>, bpf::Error> {
        let (key, question) = (0_u32.as_bytes(), miss { address, space, ..miss::default() });
        bpf::attempt("look up a mapping", || {
            self.question.update(key, question.as_bytes(), MapFlags::ANY)?;
            read_all(&self.foresee_miss)?;
            let answer = self.question.lookup(key, MapFlags::ANY)?.unwrap_or_default();
            Ok(miss::read_from_bytes(&answer).ok().and_then(Miss::new))
        })
    }

    /// Says which binary the file of a [`Miss`] holds.
    pub fn name_file(&self, file: u64, binary: BinaryNumber) -> Result<(), bpf::Error> {
        bpf::attempt("name a binary", || {
            self.binaries.update(file.as_bytes(), binary.0.as_bytes(), MapFlags::ANY)
        })
    }

    /// Says by how much the addresses of a [`Miss`] in moved text exceed their offsets in the binary.
    pub fn place_moved_text(&self, file: u64, bias: u64) -> Result<(), bpf::Error> {
        bpf::attempt("place a copy of text", || {
            self.moved_texts.update(file.as_bytes(), bias.as_bytes(), MapFlags::ANY)
        })
    }

    /// Loads the rules for the code at `index` times [`CHUNK_BYTES`] in the file, or drops them.
    pub fn set_chunk(
        &self,
        binary: BinaryNumber,
        index: u32,
        chunk: Option<&Chunk>,
    ) -> Result<(), bpf::Error> {
        let key = chunk_key { binary: binary.0, index };
        bpf::attempt("load unwind rules", || match chunk {
            Some(chunk) => self.chunks.update(key.as_bytes(), chunk.as_bytes(), MapFlags::ANY),
            None => self.chunks.delete(key.as_bytes()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_copy(rule: rule) -> bool {
        u32::from(rule.kind) == rule_kind::RULE_NEEDS_COPY.0
    }

    #[test]
    fn offsets_that_do_not_fit_ask_for_a_copy() {
        let rule =
            |return_address, fp| Rule::Offsets { from_fp: false, cfa: 1 << 20, return_address, fp };
        assert!(!needs_copy(
            rule(Some(if HAS_LINK_REGISTER { -32760 } else { -8 }), Some(-32768)).pack()
        ));
        assert!(!needs_copy(rule(None, None).pack()));
        for unfit in [
            rule(Some(-1032), None),
            rule(Some(-12), None),
            rule(Some(0), None),
            rule(Some(-8), Some(-32776)),
        ] {
            assert!(needs_copy(unfit.pack()), "{unfit:?}");
        }
    }

    #[test]
    fn a_chunk_shares_like_rules_and_leaves_what_does_not_fit_to_copies() {
        let rule = |cfa| Rule::Offsets { from_fp: false, cfa, return_address: Some(-8), fp: None };
        let Chunk(chunk) = Chunk::new((1..=40).chain([1]).map(|cfa| (10, rule(cfa), false)));
        let at = |byte: usize| chunk.rules[usize::from(chunk.rule_of_byte[byte])];
        assert_eq!([0, 9, 10, 309, 400].map(|byte| at(byte).cfa_offset), [1, 1, 2, 31, 1]);
        assert!([310, 399, 410, 511].map(at).into_iter().all(needs_copy));
    }
}
