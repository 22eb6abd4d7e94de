//! Whether a word can be a return address, by the code around it.

use super::aarch64::Instruction;
use super::inferred::{Flow, Text};
use super::machine::Machine;

/// An indirect call through a base, an index and a displacement, without its prefixes.
const LONGEST_CALL: u64 = 7;
/// A fiber's trampoline is no longer than this.
const TRAMPOLINE_BYTES: usize = 48;
const HLT: u8 = 0xf4;

/// What a return to some address would come back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// No call precedes it, so the word is no return address.
    Nothing,
    /// Also where that cannot be checked, or where a return needs no call.
    Call,
    /// Compiled code calls a function of its own binary, so not generated code.
    DirectCall,
    /// The code that ends a fiber, whose address was put at the base of its stack.
    Trampoline,
}

/// The landing at each of `count` addresses from `first` on.
pub(super) fn landings(
    text: &mut Text,
    first: u64,
    count: usize,
    machine: Machine,
) -> Vec<Landing> {
    let start = first.saturating_sub(LONGEST_CALL).max(text.bounds(first.wrapping_sub(1)).start);
    let skipped = first.saturating_sub(start) as usize;
    let code = text.bytes(start, skipped + count + TRAMPOLINE_BYTES);
    let landing = |index: usize| {
        let address = first.wrapping_add(index as u64);
        let Some((before, after)) = code.split_at_checked(skipped + index) else {
            return Landing::Call;
        };
        match machine {
            Machine::Aarch64 => match before.last_chunk().filter(|_| address.is_multiple_of(4)) {
                Some(&word) => landing_after(Instruction(u32::from_le_bytes(word))),
                None => Landing::Nothing,
            },
            Machine::X86_64 if ends_in_direct_call(text, before, address) => Landing::DirectCall,
            Machine::X86_64 if indirect_call_length(before).is_some() => Landing::Call,
            Machine::X86_64 if is_trampoline(text, before, after, address) => Landing::Trampoline,
            Machine::X86_64 => Landing::Nothing,
        }
    };
    (0..count).map(landing).collect()
}

/// Where the x86-64 call starts that returns to `address`.
pub(super) fn call_before(text: &mut Text, address: u64) -> Option<u64> {
    let start =
        address.saturating_sub(LONGEST_CALL).max(text.bounds(address.wrapping_sub(1)).start);
    let before = text.bytes(start, address.checked_sub(start)? as usize);
    let direct = ends_in_direct_call(text, &before, address).then_some(5);
    Some(address - direct.or_else(|| indirect_call_length(&before))? as u64)
}

fn landing_after(instruction: Instruction) -> Landing {
    match instruction {
        it if it.is_direct_call() => Landing::DirectCall,
        it if it.is_indirect_call() => Landing::Call,
        _ => Landing::Nothing,
    }
}

// Every byte of a chunk is asked about, and decoding each way to end there would take far longer.
fn ends_in_direct_call(text: &Text, before: &[u8], address: u64) -> bool {
    let Some(&[0xe8, a, b, c, d]) = before.last_chunk() else { return false };
    let callee = address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    !text.bounds(callee).is_empty()
}

/// Opcode FF with 2 in the middle of its ModRM byte, whose other fields give the length.
fn indirect_call_length(before: &[u8]) -> Option<usize> {
    [2, 3, 4, 6, 7].into_iter().find(|&length| {
        let start = before.len().checked_sub(length);
        let Some(&[0xff, modrm, ref rest @ ..]) = start.map(|it| &before[it..]) else {
            return false;
        };
        let (mode, has_sib) = (modrm >> 6, modrm & 7 == 4);
        let base = if has_sib { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
        let operand = match mode {
            0 => usize::from(has_sib) + if base == 5 { 4 } else { 0 },
            1 => usize::from(has_sib) + 1,
            2 => usize::from(has_sib) + 4,
            _ => 0,
        };
        modrm >> 3 & 7 == 2 && rest.len() == operand
    })
}

/// A few instructions that nothing runs into, which make no frame and end in a call and `hlt`. So
/// look those of glibc's `makecontext`, libucontext and Boost.Context.
fn is_trampoline(text: &mut Text, before: &[u8], after: &[u8], address: u64) -> bool {
    // The last bytes of padding, of a return and of the jumps.
    let follows_an_end = matches!(
        before,
        [.., 0x00 | 0x90 | 0xcc | 0xc3 | HLT]
            | [.., 0xff, 0xe0..=0xe7]
            | [.., 0xeb, _]
            | [.., 0xe9, _, _, _, _]
    );
    if !follows_an_end || !after[..after.len().min(TRAMPOLINE_BYTES)].contains(&HLT) {
        return false;
    }
    let (mut next, mut is_after_call) = (address, false);
    while let Some(instruction) = text.instruction(next)
        && next - address < TRAMPOLINE_BYTES as u64
        && !instruction.grows_stack()
    {
        if !instruction.falls_through() {
            return is_after_call && instruction.flow == Flow::Halt;
        }
        (next, is_after_call) = (instruction.end, matches!(instruction.flow, Flow::Call(_)));
    }
    false
}
