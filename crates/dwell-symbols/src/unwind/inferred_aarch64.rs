//! Rules for aarch64 code without tables, such as the vDSO. They come from following the
//! instructions to a return, and seeing where its address and the frame pointer are loaded from.

use std::collections::VecDeque;

use hashbrown::HashSet;

use super::aarch64::{FP, Instruction, LINK, SP};
use super::rule::{Cfa, Row, Value};

const MOST_INSTRUCTIONS: usize = 1000;
const TRACKED: [u32; 2] = [FP, LINK];

/// What a register holds, in terms of the state at the first instruction.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Unchanged,
    /// The word at this offset from the first stack pointer.
    Word(i32),
    Other,
}

#[derive(Clone, Copy)]
struct Path {
    address: u64,
    sp: i32,
    /// For each of [`TRACKED`]: what it holds, and the last place where it was stored with what.
    held: [Held; 2],
    stored: [Option<(i32, Held)>; 2],
}

impl Path {
    /// `None` if the stack pointer or the return address gets a value that cannot be followed.
    fn apply(&mut self, it: Instruction) -> Option<()> {
        if it.replaces_sp() || it.sets_link() {
            return None;
        }
        if it.is_direct_call() || it.is_indirect_call() {
            self.held[1] = Held::Other;
        }
        if it.adds_to_sp(FP) {
            self.held[0] = Held::Other;
        }
        let Some(access) = it.stack_access() else {
            self.sp = self.sp.checked_add(it.change_of_sp()?)?;
            return (!it.loads(LINK)).then_some(());
        };
        for (register, offset) in access.registers.into_iter().zip([0, 8]) {
            let Some(index) = TRACKED.iter().position(|&it| Some(it) == register) else { continue };
            let slot = self.sp.checked_add(access.offset + offset)?;
            match self.stored[index] {
                _ if !access.is_load => self.stored[index] = Some((slot, self.held[index])),
                Some((place, held)) if place == slot => self.held[index] = held,
                _ => self.held[index] = Held::Word(slot),
            }
        }
        self.sp = self.sp.checked_add(access.change_of_sp)?;
        Some(())
    }

    /// `None` if it has run on past a call that never returns, and so into other code.
    fn row(&self) -> Option<Row> {
        let saved = |held| match held {
            Held::Unchanged => Some(None),
            Held::Word(slot) if (0..self.sp).contains(&slot) => {
                Some(Some(Value::AtCfaPlus(slot - self.sp)))
            }
            _ => None,
        };
        let (fp, link) = (saved(self.held[0])?, saved(self.held[1])?);
        (self.sp >= 0).then(|| Row {
            cfa: Cfa::RegisterPlus(SP as u8, self.sp),
            return_address: link.unwrap_or(Value::Register(LINK as u8)),
            saved: fp.map(|value| (FP as u8, value)).into_iter().collect(),
            is_signal: false,
        })
    }
}

/// The row at the instruction at `address`, by the nearest return.
pub(super) fn infer(address: u64, mut read: impl FnMut(u64) -> Option<Instruction>) -> Option<Row> {
    let first = Path { address, sp: 0, held: [Held::Unchanged; 2], stored: [None; 2] };
    let (mut paths, mut seen) = (VecDeque::from([first]), HashSet::new());
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
        let here = path.address;
        let Some(it) = seen.insert(here).then(|| read(here)).flatten() else { continue };
        if it.is_return() {
            match path.row() {
                Some(row) => return Some(row),
                None => continue,
            }
        }
        if it.leads_elsewhere() || path.apply(it).is_none() {
            continue;
        }
        let next = it.jump().unwrap_or(Instruction::BYTES as i64);
        for distance in [Some(next), it.branch()].into_iter().flatten() {
            paths.push_back(Path { address: here.wrapping_add_signed(distance), ..path });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The frame's size, and the return address's offset from its top if it is there.
    fn frame_at(code: &[u32], index: u64) -> Option<(i32, Option<i32>)> {
        let row = infer(4 * index, |at| code.get(at as usize / 4).copied().map(Instruction))?;
        let Cfa::RegisterPlus(_, size) = row.cfa else { return None };
        Some((size, if let Value::AtCfaPlus(at) = row.return_address { Some(at) } else { None }))
    }

    #[test]
    fn each_instruction_gets_its_frame_and_a_call_that_never_returns_none() {
        // stp x29, x30, [sp, #-32]!; sub sp, sp, #16; cbz x0, .+20; bl; add sp, sp, #16;
        // ldp x29, x30, [sp], #32; ret; bl; ret
        let code = [
            0xa9be7bfd, 0xd10043ff, 0xb40000a0, 0x94000010, 0x910043ff, 0xa8c27bfd, 0xd65f03c0,
            0x94000010, 0xd65f03c0,
        ];
        let (none, half, whole) = (Some((0, None)), Some((32, Some(-24))), Some((48, Some(-24))));
        let frames = [0, 1, 2, 3, 4, 5, 6, 7].map(|index| frame_at(&code, index));
        assert_eq!(frames, [none, half, whole, whole, whole, half, none, None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_code_is_followed_only_so_far(start: u64, code: [u32; 8]) {
            let mut reads = 0;
            infer(start, |address| {
                reads += 1;
                // Every other one works on the stack pointer.
                let index = address as usize / 4 % code.len();
                Some(Instruction(code[index] | if index.is_multiple_of(2) { 0x3ff } else { 0 }))
            });
            prop_assert!(reads <= MOST_INSTRUCTIONS);
        }
    }
}
