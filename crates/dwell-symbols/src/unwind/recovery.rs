//! Steps for which no rule serves, and which the words on the stack have to decide.

use super::frame::Frame;
use super::inferred::SP;
use super::landing::Landing;
use super::machine::Machine;
use super::rule::{Cfa, Row, Rule};
use super::{AddressSpace, Unwinder};
use crate::Binary;

/// Exported by each CPython that can make trampolines.
const PYTHON_SYMBOL: &str = "PyUnstable_WritePerfMapEntry";
/// The frames that are described through the red zone are smaller than this, even one that is aligned
/// to a page.
const LARGEST_FRAME: u64 = 8192;

impl Unwinder {
    /// The rule for a frame in generated code, if it is one of the trampolines of `python -X perf`.
    ///
    /// They are `sub $8, %rsp; call *%rcx; add $8, %rsp; ret`, and a copy holds no code. But the
    /// stack's alignment shows where the return address would be, and then CPython has made the call.
    pub(super) fn python_trampoline<M: Fn(u64) -> Option<u64>>(
        &mut self,
        frame: &Frame<M>,
        space: &impl AddressSpace,
    ) -> Option<Rule> {
        let (sp, machine) = (frame.registers.sp(), frame.registers.machine);
        let caller = frame.word(sp | 8).filter(|_| machine == Machine::X86_64)?;
        let (binary, offset) = space.find(caller.wrapping_sub(1))?;
        let is_python = *self.pythons.entry(binary.serial).or_insert_with(|| is_python(binary));
        if !is_python || self.found(binary, offset, true, machine).landing == Landing::Nothing {
            return None;
        }
        // Later releases push the frame pointer instead.
        if frame.registers.fp() == Some(sp) {
            return Some(Rule::FramePointer);
        }
        let cfa = Cfa::RegisterPlus(SP, 16 - (sp & 8) as i32);
        Some(Rule::table(
            Row { cfa, ..Row::at_entry(machine.description()) },
            machine.description(),
        ))
    }

    /// Whether a step has led to a return address.
    pub(super) fn has_landed<M>(&mut self, frame: &Frame<M>, space: &impl AddressSpace) -> bool {
        let (pc, machine) = (frame.registers.pc, frame.registers.machine);
        let is_return_address = frame.is_return_address;
        space.find(pc.wrapping_sub(is_return_address.into())).is_some_and(|(binary, offset)| {
            self.found(binary, offset, is_return_address, machine).landing != Landing::Nothing
        })
    }

    /// Guesses the caller of an interrupted instruction whose rule has led to none: its table may be
    /// wrong, as many written by hand are, or read what the copy lacks.
    pub(super) fn recover<M: Fn(u64) -> Option<u64> + Clone>(
        &mut self,
        frame: &Frame<M>,
        space: &impl AddressSpace,
    ) -> Option<Frame<M>> {
        let machine = frame.registers.machine;
        let (binary, offset) = space.find(frame.registers.pc)?;
        let callers: Vec<_> = match &self.found(binary, offset, false, machine).rule {
            Rule::Table(_, row) if offset_through_red_zone(&row.cfa).is_some() => {
                callers_by_pointers(frame, row)
            }
            _ => (self.finder.alternatives(binary, offset, machine).iter())
                .filter_map(|rule| {
                    let mut caller = frame.clone();
                    caller.step(rule).ok().map(|()| caller)
                })
                .collect(),
        };
        callers.into_iter().find(|caller| self.has_landed(caller, space))
    }
}

fn is_python(binary: &Binary) -> bool {
    binary.exports().is_some_and(|exports| exports.find(PYTHON_SYMBOL).is_some())
}

/// For a CFA that is a pointer below the stack pointer plus an offset, as OpenSSL's are.
fn offset_through_red_zone(cfa: &Cfa) -> Option<u64> {
    use gimli::constants::{DW_OP_breg7, DW_OP_deref, DW_OP_plus_uconst};
    const OPERATIONS: [u8; 3] = [DW_OP_breg7.0, DW_OP_deref.0, DW_OP_plus_uconst.0];
    let Cfa::Expression(code) = cfa else { return None };
    // One byte each of a negative SLEB128 and of a ULEB128.
    let [base, 0x40..0x80, load, add, offset @ ..0x80] = **code else { return None };
    ([base, load, add] == OPERATIONS).then_some(offset.into())
}

/// The kernel's copy leaves the red zone out. But a function cannot return by that pointer alone, so
/// it keeps another in its frame: this gives the caller by each word that could be it.
fn callers_by_pointers<M: Fn(u64) -> Option<u64> + Clone>(
    frame: &Frame<M>,
    row: &Row,
) -> Vec<Frame<M>> {
    let sp = frame.registers.sp();
    let end = sp.saturating_add(LARGEST_FRAME);
    let words = (sp..end).step_by(8).map_while(|slot| Some((slot, frame.word(slot)?)));
    let pointers = words.filter(|&(slot, word)| slot < word && word < end);
    let callers = pointers.filter_map(|(_, pointer)| {
        let mut caller = frame.clone();
        caller
            .step_to(row, pointer.checked_add(offset_through_red_zone(&row.cfa)?)?)
            .ok()
            .map(|()| caller)
    });
    callers.collect()
}
