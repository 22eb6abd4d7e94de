//! The one way from a copy of a stack to its frames, whoever took the copy.

use dwell_format::callchain::TRUNCATED;
use dwell_format::record::misc;
use dwell_format::{Attr, Sample};
use dwell_symbols::{End, Machine, Place, Registers, Step, Unwinder, Visit};

use crate::Space;
use crate::space::Nearby;

pub(crate) const ABI_64: u64 = 2;

/// Why a stack does not reach its first frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// One more frame would have taken a copy of this many bytes.
    CopyTooShort { needed: u64 },
    /// A binary, its tables or a page of the stack is missing.
    Failed,
    /// Only 64-bit x86 and ARM are unwound.
    OtherProcessor,
}

/// What was copied of a thread's memory.
pub trait Memory {
    fn word(&self, address: u64) -> Option<u64>;
}

impl<F: Fn(u64) -> Option<u64>> Memory for F {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self(address)
    }
}

/// The bytes from an address on.
impl Memory for (u64, &[u8]) {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let word = self.1.get(address.wrapping_sub(self.0) as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    }
}

/// A thread's user registers, and the memory above its stack pointer.
pub struct StackCopy<M> {
    pub registers: Option<Registers>,
    pub memory: M,
    /// The size of the copy, if it ended for lack of room and not with the stack.
    pub filled: Option<u64>,
    /// The address at which the thread ran, unless it was in the kernel.
    pub user_address: Option<u64>,
    pub time: u64,
}

impl<'a> StackCopy<(u64, &'a [u8])> {
    pub fn of_sample(sample: &Sample<'a>, attr: &Attr, machine: Option<Machine>) -> Self {
        let values = sample.user_registers.values.iter();
        let registers = (machine.filter(|_| sample.user_registers.abi & ABI_64 != 0))
            .and_then(|machine| Registers::from_perf(machine, attr.sample_regs_user, values));
        let (bytes, room) = (sample.user_stack, sample.user_stack_room);
        Self {
            memory: (registers.as_ref().map_or(0, Registers::sp), bytes),
            registers,
            filled: (room != 0 && bytes.len() as u64 >= room).then_some(room),
            user_address: (sample.misc & misc::CPUMODE == misc::USER).then_some(sample.ip),
            time: sample.time,
        }
    }
}

impl<M: Memory> StackCopy<M> {
    /// Appends the frames, innermost first, and [`TRUNCATED`] if they are cut. Afterwards the
    /// unwinder tells whether it has guessed.
    pub fn unwind(
        &self,
        unwinder: &mut Unwinder,
        space: &Space,
        chain: &mut Vec<u64>,
    ) -> Option<Cut> {
        self.unwind_guided(unwinder, space, |_| Step::Native, chain)
    }

    /// See [`Unwinder::unwind_guided`].
    pub fn unwind_guided(
        &self,
        unwinder: &mut Unwinder,
        space: &Space,
        guide: impl FnMut(&Visit) -> Step,
        chain: &mut Vec<u64>,
    ) -> Option<Cut> {
        let length = chain.len();
        unwinder.begin(self.time);
        let cut = match &self.registers {
            Some(registers) if self.is_between_programs(registers, space) => return None,
            Some(registers) => {
                let word_at = |address| self.memory.word(address);
                let space = &Nearby(space, None.into());
                match (unwinder.unwind_guided(registers, word_at, space, guide, chain), self.filled)
                {
                    (End::Complete, _) => return None,
                    (End::Cut { needed }, Some(size)) => {
                        Cut::CopyTooShort { needed: needed.max(size + 1) }
                    }
                    _ => Cut::Failed,
                }
            }
            None => Cut::OtherProcessor,
        };
        chain.extend(self.user_address.filter(|_| chain.len() == length));
        chain.push(TRUNCATED);
        Some(cut)
    }

    /// Whether the thread was inside an exec, after the old program was dropped. Its registers are
    /// still that program's, and its kernel frames are all the stack there is.
    fn is_between_programs(&self, registers: &Registers, space: &Space) -> bool {
        registers.place() == Place::Top
            && self.memory.word(registers.sp()).is_none()
            && self.user_address.is_none()
            && space.map_at(registers.pc()).is_none()
    }
}
