//! Finds the rule for an address: in the tables, else in the instructions.

use std::ops::Range;

use hashbrown::HashMap;

use super::inferred::{self, Entry, FP, Flow, Inferred, Instruction, Memo, SP, Text};
use super::landing::{Landing, call_before, landings};
use super::machine::Machine;
use super::rule::{Rule, SimpleRule};
use super::{aarch64, inferred_aarch64};
use crate::binary::{Binary, Kind};
use crate::elf::Elf;
use crate::image::Image;

/// The dynamic linker's entry code has no tables, and is no longer than this.
const ENTRY_CODE_SIZE: u64 = 0x40;
/// Decoding that begins this far before an instruction is in step when it gets there.
const RUN_UP: u64 = 64;
/// Past this, all that is remembered of machine code is dropped.
const MOST_MEMO_BYTES: usize = 8 << 20;

/// What a rule rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Tables,
    /// The instructions leave no doubt.
    Instructions,
    /// The caller that it gives may be wrong, or the caller's caller.
    Guess,
}

pub(super) struct Found {
    pub rule: Rule,
    pub basis: Basis,
    /// Of the return address, if one was asked about.
    pub landing: Landing,
}

#[derive(Default)]
pub(super) struct Finder {
    pub scratch: gimli::UnwindContext<usize>,
    /// By binary.
    memos: HashMap<u64, Memo>,
    finds: u32,
}

/// A place in a binary whose code can be read.
struct Site<'a> {
    image: &'a Image,
    elf: &'a Elf,
    machine: Machine,
    text: Text<'a>,
    /// At link time.
    address: u64,
}

impl Finder {
    /// `offset` is that of an instruction, or of a return address less one.
    pub fn find(
        &mut self,
        binary: &Binary,
        offset: u64,
        is_return_address: bool,
        machine: Machine,
    ) -> Found {
        let (rule, _) = Rule::find(binary, offset, machine.description(), &mut self.scratch);
        let Some(mut site) = self.site(binary, offset, machine) else {
            return Found { basis: basis_without_code(&rule), rule, landing: Landing::Call };
        };
        let next = site.address.wrapping_add(1);
        let landing = match is_return_address {
            true => landings(&mut site.text, next, 1, machine)[0],
            false => Landing::Call,
        };
        let (rule, basis) = match (rule, landing) {
            (Rule::Untabled, Landing::Call | Landing::DirectCall) => {
                let is_inside = is_return_address && machine == Machine::X86_64;
                let call = is_inside.then(|| call_before(&mut site.text, next)).flatten();
                site.infer(call.unwrap_or(site.address))
            }
            (rule, _) => (rule, Basis::Tables),
        };
        Found {
            landing: refine(landing, rule.simplified(machine.description()), basis),
            rule,
            basis,
        }
    }

    /// Whether the aarch64 code at `offset` is without a frame record of its own.
    pub fn is_without_record(&mut self, binary: &Binary, offset: u64) -> bool {
        let machine = Machine::Aarch64.description();
        let by_code = || {
            let Kind::Image(image) = &binary.kind else { return None };
            let elf = image.main().filter(|elf| elf.machine == machine.elf)?;
            let (contents, segments) = (&elf.contents, &elf.segments);
            let mut text = Text { contents, segments, memo: &mut Memo::default() };
            let read = |address| aarch64::Instruction::all(&text.bytes(address, 4)).next();
            aarch64::is_without_record(elf.address_of(offset)?, read)
        };
        by_code().unwrap_or_else(|| {
            let (rule, _) = Rule::find(binary, offset, machine, &mut self.scratch);
            matches!(rule.simplified(machine), SimpleRule::Offsets { return_address: None, .. })
        })
    }

    /// Other rules to try at an interrupted instruction, where the first has led nowhere.
    pub fn alternatives(&mut self, binary: &Binary, offset: u64, machine: Machine) -> Vec<Rule> {
        let site = self.site(binary, offset, machine).filter(|_| machine == Machine::X86_64);
        let Some(Site { image, mut text, address, .. }) = site else { return Vec::new() };
        let found = [
            inferred::infer(&mut text, address, || entry_of(image, address)),
            inferred::from_start(&mut text, address, entry_of(image, address)),
        ];
        let rows = found.into_iter().flatten().filter_map(|inferred| inferred.row);
        rows.map(|row| Rule::table(row, machine.description())).collect()
    }

    /// The rules for a range of offsets, each with the number of bytes that it holds for.
    pub fn runs(
        &mut self,
        binary: &Binary,
        offsets: Range<u64>,
        machine: Machine,
    ) -> Vec<(u64, SimpleRule, Basis)> {
        let (description, mut runs, mut offset) =
            (machine.description(), Vec::new(), offsets.start);
        let mut carried = None;
        while offset < offsets.end {
            let (rule, length) = Rule::find(binary, offset, description, &mut self.scratch);
            let site = matches!(rule, Rule::Untabled).then(|| self.site(binary, offset, machine));
            let mut found = match site.flatten() {
                Some(mut site) => site.runs_of_instruction(offset == offsets.start, &mut carried),
                None => {
                    carried = None;
                    vec![(length.max(1), rule.simplified(description), basis_without_code(&rule))]
                }
            };
            // A return to the signal code is looked up a byte early, which may be inside padding.
            if let [(length @ 2..=15, SimpleRule::Inexpressible, Basis::Instructions)] = found[..] {
                let last = offset.saturating_add(length - 1);
                if let (rule @ Rule::Signal, _) =
                    Rule::find(binary, last, description, &mut self.scratch)
                {
                    found[0].0 -= 1;
                    found.push((1, rule.simplified(description), Basis::Tables));
                }
            }
            for (length, rule, basis) in found {
                let length = length.min(offsets.end - offset);
                runs.extend((length > 0).then_some((length, rule, basis)));
                offset += length;
            }
        }
        runs
    }

    /// For each byte of the runs from `offset` on, the landing of a return address just after it.
    pub fn landings(
        &mut self,
        binary: &Binary,
        offset: u64,
        runs: &[(u64, SimpleRule, Basis)],
        machine: Machine,
    ) -> Vec<Landing> {
        let (mut all, mut offset) = (Vec::new(), offset);
        // A run lies in one segment, which the range as a whole need not.
        for &(length, rule, basis) in runs {
            let found = match self.site(binary, offset, machine) {
                Some(Site { mut text, address, .. }) => {
                    landings(&mut text, address.wrapping_add(1), length as usize, machine)
                }
                None => vec![Landing::Call; length as usize],
            };
            all.extend(found.into_iter().map(|landing| refine(landing, rule, basis)));
            offset += length;
        }
        all
    }

    fn site<'a>(
        &'a mut self,
        binary: &'a Binary,
        offset: u64,
        machine: Machine,
    ) -> Option<Site<'a>> {
        let Kind::Image(image) = &binary.kind else { return None };
        let elf =
            image.main().filter(|elf| elf.machine == machine.description().elf && elf.is_64)?;
        let address = elf.address_of(offset)?;
        self.finds = self.finds.wrapping_add(1);
        if self.finds.is_multiple_of(32)
            && self.memos.values().map(Memo::bytes).sum::<usize>() > MOST_MEMO_BYTES
        {
            self.memos.clear();
        }
        let memo = self.memos.entry(binary.serial).or_default();
        let text = Text { contents: &elf.contents, segments: &elf.segments, memo };
        // Go's runtime makes up return addresses, to preempt a goroutine or to raise a panic.
        Some(Site { image, elf, machine, text, address }).filter(|_| !image.is_go_code(address))
    }
}

/// Where no instruction is read, only the frame pointer can stand in for a table.
fn basis_without_code(rule: &Rule) -> Basis {
    if matches!(rule, Rule::Untabled) { Basis::Guess } else { Basis::Tables }
}

fn refine(landing: Landing, rule: SimpleRule, basis: Basis) -> Landing {
    match (rule, basis, landing) {
        // The kernel, or the code that makes a context, has put such an address there.
        (SimpleRule::Signal { .. } | SimpleRule::Outermost, Basis::Tables, _) => Landing::Call,
        // A runtime's own assembly reaches generated code through functions that only jump on.
        (_, Basis::Instructions | Basis::Guess, Landing::DirectCall) => Landing::Call,
        _ => landing,
    }
}

fn entry_of(image: &Image, address: u64) -> Option<Entry> {
    let (symbol, has_size) = image.symbols().find_with_sizing(address)?;
    // The cold part of a function is jumped to, with the frame already made.
    (!symbol.name.contains(".cold")).then_some(Entry { address: symbol.start, has_size })
}

impl Site<'_> {
    /// The rule at the instruction that starts at `address`.
    fn infer(&mut self, address: u64) -> (Rule, Basis) {
        let (entry, is_x86) = (self.elf.entry, self.machine == Machine::X86_64);
        let first_code = entry..entry.saturating_add(ENTRY_CODE_SIZE);
        if entry != 0
            && first_code.contains(&address)
            && (!is_x86 || inferred::entry_code(&mut self.text, first_code).contains(&address))
        {
            return (Rule::Outermost, Basis::Instructions);
        }
        let inferred = if is_x86 {
            inferred::infer(&mut self.text, address, || entry_of(self.image, address))
        } else {
            let read = |address| aarch64::Instruction::all(&self.text.bytes(address, 4)).next();
            let row = inferred_aarch64::infer(address & !3, read);
            row.map(|row| Inferred { row: Some(row), is_guess: false })
        };
        let Some(Inferred { row, is_guess }) = inferred else {
            return (Rule::FramePointer, Basis::Guess);
        };
        let rule = row.map_or(Rule::Outermost, |row| Rule::table(row, self.machine.description()));
        (rule, if is_guess { Basis::Guess } else { Basis::Instructions })
    }

    /// The runs up to the end of the instruction here. `carried` is the rule of the one before, where
    /// that has left the frame as it was.
    fn runs_of_instruction(
        &mut self,
        may_be_inside: bool,
        carried: &mut Option<(SimpleRule, Basis)>,
    ) -> Vec<(u64, SimpleRule, Basis)> {
        let (address, description) = (self.address, self.machine.description());
        let infer = |site: &mut Self, start| {
            let (rule, basis) = site.infer(start);
            (rule.simplified(description), basis)
        };
        // Copies serve for the bytes where no instruction seems to start, should one start there.
        let unknown = |length| (length, SimpleRule::Inexpressible, Basis::Instructions);
        if self.machine != Machine::X86_64 {
            let (rule, basis) = infer(self, address);
            return vec![(4 - address % 4, rule, basis)];
        }
        let run_up = if may_be_inside { RUN_UP } else { 0 };
        let first = address.saturating_sub(run_up).max(self.text.bounds(address).start);
        let last = self.text.sweep(first..address.saturating_add(1)).pop();
        let (before, last) = (carried.take(), last.filter(|it| it.end > address));
        let Some(Instruction { start, end, flow, written, is_padding, .. }) = last else {
            return vec![unknown(1)];
        };
        let (rule, basis) = match before {
            Some(before) => before,
            None if is_padding => return vec![unknown(end - address)],
            None => infer(self, start),
        };
        let keeps_frame = written & (1 << SP | 1 << FP) == 0;
        if matches!(flow, Flow::Next | Flow::Branch(_)) && keeps_frame {
            *carried = Some((rule, basis));
        }
        match flow {
            Flow::Call(_) => vec![(end - address, rule, basis)],
            _ if start == address => vec![(1, rule, basis), unknown(end - start - 1)],
            _ => vec![unknown(end - address)],
        }
    }
}
