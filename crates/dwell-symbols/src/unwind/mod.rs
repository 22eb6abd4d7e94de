//! Turning registers and a copy of the stack into a call chain.

mod aarch64;
mod finder;
mod frame;
mod go;
mod go_aarch64;
mod inferred;
mod inferred_aarch64;
mod landing;
mod machine;
mod recovery;
mod rule;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

pub use self::finder::Basis;
use self::finder::{Finder, Found};
use self::frame::Frame;
pub use self::go::{Goroutine, StackSwitch, SwitchKind};
pub(crate) use self::inferred::Extents;
pub use self::landing::Landing;
pub use self::machine::{Machine, Place, Registers};
use self::rule::Rule;
pub use self::rule::{Base, SimpleRule};
pub(crate) use self::tables::Tables;
use crate::binary::{Binary, Kind};

/// More than a stack copy can hold. Only forged signal frames can loop.
const MOST_FRAMES: usize = 16 << 10;
/// Keeps an unwinder's memory under 20 MB however long a recording runs.
const MOST_RULES: usize = 50_000;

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
    /// A binary is missing, or a step has led to a word that is no return address.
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
    /// By binary, with whether it is for a return address in the lowest bit, and offset.
    rules: HashMap<(u64, u64), Found>,
    finder: Finder,
    /// Whether each binary that was asked about is a CPython with trampolines.
    pythons: HashMap<u64, bool>,
    /// Whether each place that was asked about is without a frame record, by binary and offset.
    without_record: HashMap<(u64, u64), bool>,
    time: u64,
    has_guessed: bool,
}

impl Unwinder {
    /// Turns to a stack of this time, which picks among the code that a JIT has had at an address.
    pub fn begin(&mut self, time: u64) {
        (self.time, self.has_guessed) = (time, false);
    }

    /// Whether a caller in the last stack was a guess.
    pub fn has_guessed(&self) -> bool {
        self.has_guessed
    }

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
        self.unwind_guided(registers, word_at, space, |_| Step::Native, chain)
    }

    /// The same for memory that may be in pieces, and so is read by the word. The guide sees each
    /// frame, and may know better than the tables.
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
        // A rule may have needed a register that the shortcuts left behind, or have been wrong.
        chain.truncate(length);
        self.walk(Frame::sampled(registers, &word_at, false), space, &mut guide, chain)
    }

    /// The caller that a chain of frame pointers from `pc` lacks on aarch64, given the link register.
    pub fn skipped_caller(&mut self, pc: u64, link: u64, space: &impl AddressSpace) -> Option<u64> {
        if self.rules.len().max(self.without_record.len()) > MOST_RULES {
            self.rules.clear();
            self.without_record.clear();
        }
        let (binary, offset) = space.find(pc)?;
        let known = self.without_record.entry((binary.serial, offset));
        if !*known.or_insert_with(|| self.finder.is_without_record(binary, offset)) {
            return None;
        }
        let caller = Machine::Aarch64.code_address(link);
        let (binary, offset) = space.find(caller.wrapping_sub(1))?;
        let landing = self.found(binary, offset, true, Machine::Aarch64).landing;
        (landing != Landing::Nothing).then_some(caller)
    }

    /// The rules for a range of a binary's offsets, each with the number of bytes that it holds for.
    /// Also gives, for each byte, what a return address just after it would be.
    pub fn simple_rules(
        &mut self,
        binary: &Binary,
        offsets: Range<u64>,
        machine: Machine,
    ) -> (Vec<(u64, SimpleRule, Basis)>, Vec<Landing>) {
        let runs = self.finder.runs(binary, offsets.clone(), machine);
        let landings = self.finder.landings(binary, offsets.start, &runs, machine);
        (runs, landings)
    }

    #[inline]
    fn found(
        &mut self,
        binary: &Binary,
        offset: u64,
        is_return_address: bool,
        machine: Machine,
    ) -> &Found {
        let key = (binary.serial << 1 | u64::from(is_return_address), offset);
        let find = || self.finder.find(binary, offset, is_return_address, machine);
        self.rules.entry(key).or_insert_with(find)
    }

    /// The rule that a jitdump has for the code at `address`.
    fn recorded_rule(&mut self, binary: &Binary, address: u64, machine: Machine) -> Option<Rule> {
        let Kind::Jit(jit) = &binary.kind else { return None };
        let (tables, machine) =
            (Tables::generated(&jit.unwinding(address, self.time)?), machine.description());
        let (row, _) = tables.row(address, machine, &mut self.finder.scratch)?;
        Some(Rule::table(row, machine))
    }

    fn walk<M: Fn(u64) -> Option<u64> + Clone>(
        &mut self,
        mut frame: Frame<M>,
        space: &impl AddressSpace,
        guide: &mut impl FnMut(&Visit) -> Step,
        chain: &mut Vec<u64>,
    ) -> End {
        if self.rules.len() > MOST_RULES {
            self.rules.clear();
            self.pythons.clear();
        }
        self.has_guessed = false;
        let (machine, starts_at_top) =
            (frame.registers.machine, frame.registers.place == Place::Top);
        let mut is_out_of_generated_code = false;
        for depth in 0..MOST_FRAMES {
            let (pc, is_return_address) = (frame.registers.pc, frame.is_return_address);
            let is_top = starts_at_top && depth == 0;
            // A call can be the last instruction of its function.
            let Some((binary, offset)) = space.find(pc.wrapping_sub(is_return_address.into()))
            else {
                chain.extend(is_top.then_some(pc));
                break;
            };
            let &Found { ref rule, basis, landing } =
                self.found(binary, offset, is_return_address, machine);
            match landing {
                Landing::Nothing => break,
                Landing::Trampoline => {
                    chain.push(pc.wrapping_add(1));
                    return End::Complete;
                }
                Landing::Call | Landing::DirectCall => {}
            }
            // Then the frame pointer was not that code's own, but its caller's.
            let has_skipped =
                std::mem::take(&mut is_out_of_generated_code) && landing == Landing::DirectCall;
            let is_exact = !is_return_address || matches!(rule, Rule::Signal);
            chain.push(pc.wrapping_add(u64::from(!is_top && is_exact)));

            let registers = &frame.registers;
            match guide(&Visit { depth, binary, offset, registers, is_return_address }) {
                Step::Native => {}
                Step::To { pc: 0, .. } => return End::Complete,
                Step::To { pc, sp, fp } => {
                    frame.registers.reset(pc, sp, Some(fp));
                    frame.is_return_address = true;
                    continue;
                }
                Step::End(end) => return end,
            }
            let before = (is_top && !frame.takes_shortcuts).then(|| frame.clone());
            let mut outcome = if matches!(rule, Rule::Generated) {
                let known = self.recorded_rule(binary, offset, machine);
                let known = known.or_else(|| self.python_trampoline(&frame, space));
                is_out_of_generated_code = known.is_none();
                frame.step(&known.unwrap_or(Rule::FramePointer))
            } else {
                frame.step(rule)
            };
            if outcome.is_err_and(|end| end != End::Complete) && frame.registers.goroutine.is_none()
            {
                go::explain_failure(
                    binary,
                    &self.found(binary, offset, is_return_address, machine).rule,
                );
            }
            self.has_guessed |= has_skipped || basis == Basis::Guess;
            if let Some(before) = before
                && (outcome == Err(End::Failed)
                    || outcome.is_ok() && !self.has_landed(&frame, space))
                && let Some(caller) = self.recover(&before, space)
            {
                (frame, outcome, self.has_guessed) = (caller, Ok(()), true);
            }
            if let Err(end) = outcome {
                return end;
            }
        }
        End::Failed
    }
}
