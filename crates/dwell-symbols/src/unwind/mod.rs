//! Turning registers and a copy of the stack into a call chain.

mod frame;
mod machine;
mod rule;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use self::frame::Frame;
pub use self::machine::{Machine, Registers};
use self::rule::Rule;
pub use self::rule::{Base, SimpleRule};
pub(crate) use self::tables::Tables;
use crate::Binary;

/// More than a stack copy can hold. Only forged signal frames can loop.
const MOST_FRAMES: usize = 16 << 10;
/// Keeps an unwinder's memory under 20 MB however long a recording runs.
const MOST_RULES: usize = 50_000;
const FUNCTION_ALIGNMENT: u64 = 16;

/// The executable maps of a process.
pub trait AddressSpace {
    /// The binary at `address`, and the offset in it.
    fn find(&self, address: u64) -> Option<(&Arc<Binary>, u64)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The outermost frame was reached.
    Complete,
    /// The copy ran out. One more frame would have needed this many bytes.
    Cut { needed: u64 },
    /// A binary is missing, or has neither tables nor frame pointers.
    Failed,
}

/// A frame that is about to be unwound.
pub struct Visit<'a> {
    /// 0 also when a walk begins anew.
    pub depth: usize,
    pub binary: &'a Arc<Binary>,
    /// Of the instruction, which for a return address is the call.
    pub offset: u64,
    pub registers: &'a Registers,
    pub is_return_address: bool,
}

/// How to go on from a [`Visit`], whose frame is kept in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// By the binary's tables.
    Native,
    /// To a return address.
    To {
        pc: u64,
        sp: u64,
        fp: u64,
    },
    End(End),
}

impl Binary {
    /// Never reused, so rules can be kept by it.
    pub fn serial(&self) -> u64 {
        self.serial
    }
}

/// One thread's unwinder, which remembers the rules it has used.
#[derive(Default)]
pub struct Unwinder {
    /// By binary and offset.
    rules: HashMap<(u64, u64), Rule>,
    scratch: gimli::UnwindContext<usize>,
}

impl Unwinder {
    /// Appends the program counter, then the callers. `stack` starts at the stack pointer.
    ///
    /// Readers look a caller up at its address less one. So an interrupted instruction and the
    /// signal return code, which no call precedes, are stored plus one.
    pub fn unwind(
        &mut self,
        registers: &Registers,
        stack: &[u8],
        space: &impl AddressSpace,
        chain: &mut Vec<u64>,
    ) -> End {
        let start = registers.sp();
        let word_at = |address: u64| {
            let word = stack.get(address.wrapping_sub(start) as usize..)?.first_chunk()?;
            Some(u64::from_le_bytes(*word))
        };
        self.unwind_memory(registers, word_at, space, chain)
    }

    /// The same for memory that may be in pieces, and so is read by the word.
    #[inline]
    pub fn unwind_memory(
        &mut self,
        registers: &Registers,
        word_at: impl Fn(u64) -> Option<u64>,
        space: &impl AddressSpace,
        chain: &mut Vec<u64>,
    ) -> End {
        self.unwind_guided(registers, word_at, space, |_| Step::Native, chain)
    }

    /// The same with a guide that sees each frame, and may know better than the tables.
    #[inline]
    pub fn unwind_guided(
        &mut self,
        registers: &Registers,
        word_at: impl Fn(u64) -> Option<u64>,
        space: &impl AddressSpace,
        mut guide: impl FnMut(&Visit) -> Step,
        chain: &mut Vec<u64>,
    ) -> End {
        let length = chain.len();
        let end = self.walk(Frame::sampled(registers, &word_at, true), space, &mut guide, chain);
        if end != End::Failed {
            return end;
        }
        // A rule may have needed a register that the shortcuts left behind.
        chain.truncate(length);
        self.walk(Frame::sampled(registers, &word_at, false), space, &mut guide, chain)
    }

    /// The rules for a range of a binary's offsets, each with the number of bytes that it holds for.
    pub fn simple_rules(
        &mut self,
        binary: &Binary,
        offsets: Range<u64>,
        machine: Machine,
    ) -> Vec<(u64, SimpleRule)> {
        let (machine, mut runs, mut offset) = (machine.description(), Vec::new(), offsets.start);
        while offset < offsets.end {
            let (rule, length) = Rule::find(binary, offset, machine, &mut self.scratch);
            let rule = rule.simplified(machine);
            // The bytes from a function's end to the next alignment are nearly always padding, and
            // each would take a search of its own. Copies serve where they are code.
            let is_padding = rule == SimpleRule::FramePointer
                && length == 1
                && !offset.is_multiple_of(FUNCTION_ALIGNMENT)
                && matches!(runs.last(), Some((_, SimpleRule::Offsets { .. })));
            let (rule, length) = match is_padding {
                true => {
                    (SimpleRule::Inexpressible, FUNCTION_ALIGNMENT - offset % FUNCTION_ALIGNMENT)
                }
                false => (rule, length),
            };
            let length = length.clamp(1, offsets.end - offset);
            runs.push((length, rule));
            offset += length;
        }
        runs
    }

    fn walk<M: Fn(u64) -> Option<u64>>(
        &mut self,
        mut frame: Frame<M>,
        space: &impl AddressSpace,
        guide: &mut impl FnMut(&Visit) -> Step,
        chain: &mut Vec<u64>,
    ) -> End {
        if self.rules.len() > MOST_RULES {
            self.rules.clear();
        }
        let machine = frame.registers.machine.description();
        for depth in 0..MOST_FRAMES {
            let pc = frame.registers.pc;
            // A call can be the last instruction of its function.
            let Some((binary, offset)) = space.find(pc - u64::from(frame.is_return_address)) else {
                if depth == 0 {
                    chain.push(pc);
                }
                break;
            };
            let find = || Rule::find(binary, offset, machine, &mut self.scratch).0;
            let rule = &*self.rules.entry((binary.serial, offset)).or_insert_with(find);
            let is_exact = !frame.is_return_address || matches!(rule, Rule::Signal);
            chain.push(pc.wrapping_add(u64::from(depth > 0 && is_exact)));
            let (registers, is_return_address) = (&frame.registers, frame.is_return_address);
            match guide(&Visit { depth, binary, offset, registers, is_return_address }) {
                Step::Native => {
                    if let Err(end) = frame.step(rule) {
                        return end;
                    }
                }
                Step::To { pc: 0, .. } => return End::Complete,
                Step::To { pc, sp, fp } => {
                    frame.registers.reset(pc, sp, Some(fp));
                    frame.is_return_address = true;
                }
                Step::End(end) => return end,
            }
        }
        End::Failed
    }
}
