//! The caller that the kernel's chains skip on aarch64.
//!
//! A call leaves its return address in the link register, and a function that calls nothing need
//! not store it in a frame record. So a chain of those records goes on at the caller's caller.

use dwell_format::{Attr, Sample, callchain};
use dwell_symbols::{Machine, Unwinder};

use crate::Space;
use crate::copy::ABI_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SkippedCaller {
    /// The number of frames that come before it.
    pub depth: usize,
    pub address: u64,
}

impl SkippedCaller {
    /// `None` also unless the sample has the link register. It must be of an aarch64 machine.
    pub fn of(
        sample: &Sample,
        attr: &Attr,
        space: &Space,
        unwinder: &mut Unwinder,
    ) -> Option<Self> {
        let (mask, bit) = (attr.sample_regs_user, Machine::Aarch64.perf_link_mask());
        if mask & bit == 0 || sample.user_registers.abi & ABI_64 == 0 {
            return None;
        }
        let link =
            sample.user_registers.values.iter().nth((mask & (bit - 1)).count_ones() as usize)?;
        let mut words = sample.callchain.iter();
        let before = words.by_ref().take_while(|&word| word != callchain::USER);
        let depth = before.filter(|&word| !callchain::is_marker(word)).count() + 1;
        Some(Self { depth, address: unwinder.skipped_caller(words.next()?, link, space)? })
    }
}
