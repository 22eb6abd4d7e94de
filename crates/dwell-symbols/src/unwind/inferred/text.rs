//! A binary's machine code by link-time address, read and decoded once.

use std::ops::Range;

use hashbrown::HashMap;
use iced_x86::InstructionInfoFactory;
use object::elf::PT_LOAD;

use super::instruction::{Flow, Instruction, LONGEST_INSTRUCTION};
use crate::elf::{Contents, Segment};

const PAGE: u64 = 4096;
/// Whether a function returns is followed this many calls deep, and this many instructions far.
const DEEPEST_CALLEE: u32 = 4;
const LONGEST_CALLEE: usize = 2000;

/// Whether a function comes back to its caller.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Returns {
    Never,
    /// Only if code returns that cannot be read here.
    Perhaps,
    Surely,
}

/// What has been found out about one binary's code.
#[derive(Default)]
pub struct Memo {
    /// By file offset.
    pages: HashMap<u64, Vec<u8>>,
    instructions: HashMap<u64, Option<Instruction>>,
    /// By function and depth, so that no answer depends on what was asked before.
    returns: HashMap<(u64, u32), Returns>,
    facts: Option<Box<InstructionInfoFactory>>,
}

impl Memo {
    /// Roughly.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.pages.len() * PAGE as usize
            + self.instructions.len() * 2 * size_of::<Instruction>()
    }
}

pub struct Text<'a> {
    pub contents: &'a Contents,
    pub segments: &'a [Segment],
    pub memo: &'a mut Memo,
}

impl Text<'_> {
    fn segment(&self, address: u64) -> Option<&Segment> {
        let holds = |it: &&Segment| address.wrapping_sub(it.address) < it.file_size;
        self.segments.iter().filter(|it| it.kind == PT_LOAD).find(holds)
    }

    /// The addresses of the segment around `address`.
    pub fn bounds(&self, address: u64) -> Range<u64> {
        self.segment(address).map_or(0..0, |it| it.address..it.address.saturating_add(it.file_size))
    }

    /// Up to `length` bytes: fewer where the segment ends, or cannot be read.
    pub fn bytes(&mut self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Some(segment) = self.segment(address) else { return bytes };
        let skipped = address.wrapping_sub(segment.address);
        let length = (segment.file_size - skipped).min(length as u64) as usize;
        let start = segment.offset.saturating_add(skipped);
        while bytes.len() < length {
            let offset = start.saturating_add(bytes.len() as u64);
            let first = offset - offset % PAGE;
            let page = self.memo.pages.entry(first).or_insert_with(|| {
                let size = self.contents.length().saturating_sub(first).min(PAGE);
                self.contents.read(first, size).unwrap_or_default()
            });
            match page.get((offset - first) as usize..) {
                None | Some([]) => break,
                Some(rest) => bytes.extend(&rest[..rest.len().min(length - bytes.len())]),
            }
        }
        bytes
    }

    pub fn instruction(&mut self, address: u64) -> Option<Instruction> {
        if let Some(&known) = self.memo.instructions.get(&address) {
            return known;
        }
        let bytes = self.bytes(address, LONGEST_INSTRUCTION);
        let facts = self.memo.facts.get_or_insert_with(|| InstructionInfoFactory::new().into());
        let decoded = Instruction::decode(&bytes, address, facts);
        self.memo.instructions.insert(address, decoded);
        decoded
    }

    /// The instructions that start in a range, one after another. Begun inside one, decoding falls
    /// into step within a few more.
    pub fn sweep(&mut self, addresses: Range<u64>) -> Vec<Instruction> {
        let (mut address, mut all) = (addresses.start, Vec::new());
        while address < addresses.end {
            let instruction = self.instruction(address);
            address = instruction.map_or(address + 1, |it| it.end);
            all.extend(instruction);
        }
        all
    }

    /// For the callee of a [`Flow::Call`].
    pub fn returns(&mut self, callee: Option<u64>) -> Returns {
        self.returns_within(callee, DEEPEST_CALLEE)
    }

    fn returns_within(&mut self, callee: Option<u64>, depth: u32) -> Returns {
        let Some(start) = callee.filter(|_| depth > 0) else { return Returns::Perhaps };
        if let Some(&known) = self.memo.returns.get(&(start, depth)) {
            return known;
        }
        // Paths that have passed a doubtful call come last: nearly all functions have another.
        let (mut clear, mut doubtful) = (vec![start], Vec::new());
        let (mut seen, mut best) = (hashbrown::HashSet::new(), Returns::Never);
        let mut at_most = Returns::Surely;
        while best < at_most {
            let Some(address) = clear.pop() else {
                if doubtful.is_empty() {
                    break;
                }
                (clear, at_most) = (std::mem::take(&mut doubtful), Returns::Perhaps);
                continue;
            };
            if !seen.insert(address) {
                continue;
            }
            let Some(next) = self.instruction(address).filter(|_| seen.len() < LONGEST_CALLEE)
            else {
                best = Returns::Perhaps;
                continue;
            };
            match next.flow {
                Flow::Next => clear.push(next.end),
                Flow::Branch(target) => clear.extend([target, next.end]),
                Flow::Jump(target) => clear.push(target),
                Flow::Call(callee) => match self.returns_within(callee, depth - 1) {
                    Returns::Never => {}
                    Returns::Perhaps => doubtful.push(next.end),
                    Returns::Surely => clear.push(next.end),
                },
                Flow::Return => best = at_most,
                Flow::TailCall | Flow::ComputedJump(_) => best = Returns::Perhaps,
                Flow::Halt | Flow::Trap => {}
            }
        }
        self.memo.returns.insert((start, depth), best);
        best
    }
}
