//! Where a piece of code ends, when no symbol says.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::instruction::{Flow, Instruction};
use super::text::{Memo, Returns, Text};
use crate::elf::{Contents, Elf, Segment};

/// A symbol that has no size is not measured further than this.
const LONGEST_FUNCTION: u64 = 256 << 10;

/// Measures the functions of one file, for as long as its symbols are kept.
pub struct Extents {
    contents: Arc<Contents>,
    segments: Vec<Segment>,
}

impl Extents {
    /// `None` unless it holds x86-64 code. The kernel's is not final, since it patches itself.
    pub fn of(elf: &Elf) -> Option<Self> {
        let segments = elf.loads().filter(|it| it.is_executable && it.address < 1 << 63).copied();
        (elf.machine == object::elf::EM_X86_64 && elf.has_code())
            .then(|| Self { contents: elf.contents.clone(), segments: segments.collect() })
    }

    /// The end of the function that starts a range: of the run of instructions that it can reach.
    pub fn end(&self, room: Range<u64>) -> u64 {
        let (contents, segments) = (&*self.contents, &self.segments[..]);
        let text = &mut Text { contents, segments, memo: &mut Memo::default() };
        let mut reached = BTreeSet::new();
        let mut pending = vec![room.start];
        let (mut end, mut has_switch) = (room.start, false);
        loop {
            while let Some(address) = pending.pop() {
                if !room.contains(&address) || !reached.insert(address) {
                    continue;
                }
                let instruction = text.instruction(address);
                let Some(instruction) =
                    instruction.filter(|_| address - room.start < LONGEST_FUNCTION)
                else {
                    // It cannot be read, or is not code.
                    if address == room.start {
                        return room.end;
                    }
                    continue;
                };
                has_switch |= matches!(instruction.flow, Flow::ComputedJump(_));
                pending.extend(successors(text, &instruction).into_iter().flatten());
            }
            while let Some(next) = after_padding(text, end).filter(|it| reached.contains(&it.start))
            {
                end = next.end;
            }
            // The cases of a switch follow it, and no jump names them.
            match after_padding(text, end).filter(|it| room.contains(&it.start)) {
                Some(next)
                    if has_switch && !next.grows_stack() && !reached.contains(&next.start) =>
                {
                    pending.push(next.start);
                }
                _ => return end.clamp(room.start + 1, room.end),
            }
        }
    }
}

fn successors(text: &mut Text, instruction: &Instruction) -> [Option<u64>; 2] {
    let next = Some(instruction.end);
    match instruction.flow {
        Flow::Next => [next, None],
        Flow::Branch(target) => [next, Some(target)],
        // Only a tail call jumps to what comes next anyway.
        Flow::Jump(target) => {
            let following = after_padding(text, instruction.end).map(|it| it.start);
            [None, Some(target).filter(|&it| Some(it) != following)]
        }
        Flow::Call(callee) => {
            let meets_function = after_padding(text, instruction.end)
                .is_some_and(|it| it.start != instruction.end && it.grows_stack());
            [next.filter(|_| !meets_function && text.returns(callee) != Returns::Never), None]
        }
        _ => [None, None],
    }
}

fn after_padding(text: &mut Text, mut address: u64) -> Option<Instruction> {
    const MOST_PADDING: usize = 64;
    (0..MOST_PADDING).find_map(|_| {
        let instruction = text.instruction(address)?;
        address = instruction.end;
        (!instruction.is_padding).then_some(instruction)
    })
}

/// The code at a file's entry point, up to its first jump or to a function that it calls.
pub fn entry_code(text: &mut Text, addresses: Range<u64>) -> Range<u64> {
    let (mut end, mut callees) = (addresses.start, Vec::new());
    for instruction in text.sweep(addresses.clone()) {
        if callees.contains(&instruction.start) {
            break;
        }
        end = instruction.end;
        match instruction.flow {
            Flow::Call(callee) => callees.extend(callee),
            Flow::Next | Flow::Branch(_) => {}
            _ => break,
        }
    }
    addresses.start..end
}
