//! The table of unwind rules by which the programs walk a stack.

use libbpf_rs::{MapCore, MapFlags, MapHandle};

use super::skel::types::{rule, rule_bucket, rule_kind, rule_slot};
use crate::bpf;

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
    Outermost,
    /// Only user space can follow it.
    NeedsCopy,
}

impl Rule {
    fn pack(self) -> u64 {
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
            Self::Outermost => Some(only(rule_kind::RULE_OUTERMOST)),
            Self::NeedsCopy => None,
        };
        let rule { cfa_offset, fp_offset, return_offset, kind } =
            packed.unwrap_or_else(|| only(rule_kind::RULE_NEEDS_COPY));
        let ([a, b, c, d], [e, f]) = (cfa_offset.to_ne_bytes(), fp_offset.to_ne_bytes());
        u64::from_ne_bytes([a, b, c, d, e, f, return_offset as u8, kind])
    }
}

/// `None` if the offsets do not fit.
fn with_offsets(
    rule: rule,
    cfa: i32,
    return_address: Option<i32>,
    fp: Option<i32>,
) -> Option<rule> {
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

/// The programs' `mix`.
fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (word ^ (word >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

const SLOTS: usize = size_of::<rule_bucket>() / size_of::<rule_slot>();

/// A cache: a new rule pushes the oldest out of its bucket, which costs one more copy at worst.
pub struct Rules {
    map: MapHandle,
    /// What the kernel has, as (check, rule), so that a known rule takes no system call.
    buckets: Vec<[[u64; 2]; SLOTS]>,
}

impl Rules {
    pub(super) fn new(map: MapHandle) -> Self {
        Self { buckets: vec![[[0; 2]; SLOTS]; map.max_entries() as usize], map }
    }

    /// `address` is a pc, or a return address less one.
    pub fn install(&mut self, space: u64, address: u64, rule: Rule) -> Result<(), bpf::Error> {
        let (tag, rule) = (mix(space ^ address), rule.pack());
        let index = (tag >> (u64::BITS - self.buckets.len().ilog2())) as u32;
        let bucket = &mut self.buckets[index as usize];
        let slot = [tag ^ rule, rule];
        if bucket.contains(&slot) {
            return Ok(());
        }
        bucket.rotate_right(1);
        bucket[0] = slot;
        let value = zerocopy::IntoBytes::as_bytes(bucket);
        bpf::attempt("install an unwind rule", || {
            self.map.update(&index.to_ne_bytes(), value, MapFlags::ANY)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_that_do_not_fit_ask_for_a_copy() {
        let rule =
            |return_address, fp| Rule::Offsets { from_fp: false, cfa: 1 << 20, return_address, fp };
        let copy = Rule::NeedsCopy.pack();
        assert_ne!(rule(Some(-8), Some(-32768)).pack(), copy);
        assert_ne!(rule(None, None).pack(), copy);
        for unfit in [
            rule(Some(-1032), None),
            rule(Some(-12), None),
            rule(Some(0), None),
            rule(Some(-8), Some(-32776)),
        ] {
            assert_eq!(unfit.pack(), copy, "{unfit:?}");
        }
    }
}
