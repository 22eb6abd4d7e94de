//! Rules for Go's functions on aarch64. A frame has the return address at its stack pointer, and
//! the caller's frame pointer in the word below.

use super::aarch64::Instruction;
use super::go::{StackSwitch, SwitchKind, rule_of_end};
use super::machine::Description;
use super::rule::{Cfa, Row, Rule, Value};
use crate::elf::Elf;
use crate::go::Function;

/// Before Go 1.17 the table does not flag the functions that write the stack pointer.
const WRITING_SP: &str =
    "systemstack asmcgocall cgocallback morestack mcall clone gogo nanotime1 walltime1";
/// A signal handler that makes up a call first saves the link register in so many bytes of stack.
const INJECTED_BYTES: i32 = 16;

/// An instruction of a function.
pub(super) struct Place<'a> {
    pub elf: &'a Elf,
    pub function: &'a Function<'a>,
    pub name: &'a str,
    pub address: u64,
    /// Of the frame there.
    pub size: i32,
    pub machine: &'a Description,
}

impl Place<'_> {
    /// Also gives the address at which the rule ends, if that is before the frame's size changes.
    pub fn rule(&self) -> Option<(Rule, u64)> {
        if let Some(rule) = rule_of_end(self.name) {
            return Some((rule, u64::MAX));
        }
        let name = self.name.strip_prefix("runtime.");
        let writes_sp = self.function.is_flagged_as_writing_sp()
            || WRITING_SP.split(' ').any(|known| name == Some(known));
        let first_frame = self.function.frame_sizes().find(|&(_, size)| size != 0);
        let framed = first_frame.as_ref().map(|(code, _)| code.start);
        // Assembly may make more room below the frame of its prologue.
        let frame_bytes = first_frame.map_or(0, |(_, size)| size.min(self.size));
        let prologue = framed.and_then(|start| self.instructions(start, 2)).unwrap_or_default();
        let is_usual = framed.is_none() || prologue.contains(&Instruction::GO_SETS_FP);
        let here = self.address - self.address % Instruction::BYTES;
        let next = here.saturating_add(Instruction::BYTES);
        let is_saving = framed == Some(here) && prologue.first() == Some(&Instruction::GO_SAVES_FP);
        let usual = || self.by_frame_size(frame_bytes.saturating_neg(), !is_saving);
        if is_usual && !writes_sp {
            return Some((usual(), if is_saving { next } else { u64::MAX }));
        }

        let start = self.function.code.start;
        let code = self.instructions(start, next.checked_sub(start)? / Instruction::BYTES)?;
        let (current, earlier) = code.split_last()?;
        let ends = (1..).map(|count| start.wrapping_add(count * Instruction::BYTES));
        // A large frame is made by way of another register too.
        let switches =
            earlier.iter().zip(ends).filter(|&(it, end)| it.replaces_sp() && Some(end) != framed);
        let since = |wanted: Instruction| earlier.split(|&it| it == wanted).nth(1);
        let mut block = earlier.iter().rev().take_while(|it| !it.is_return());
        let switch = |kind| Rule::Switch(StackSwitch { kind, frame_bytes });
        let rule = match (name, switches.count()) {
            (Some("clone"), _) => match since(Instruction::SYSTEM_CALL) {
                Some(code) if code.iter().any(|it| it.is_return()) => Rule::Outermost,
                Some(_) => Rule::Cloning,
                None => usual(),
            },
            // The goroutine that called these may be running elsewhere by now.
            (Some("mcall" | "gogo"), 1..) => Rule::Outermost,
            (Some("morestack"), 1..) => switch(SwitchKind::GrowsStack),
            (Some("asmcgocall"), 1..) if current.is_indirect_call() => {
                switch(SwitchKind::CallsC(0))
            }
            // Other packages' assembly may use the frame pointer for anything.
            (Some("asmcgocall") | None, 1..) => Rule::Unknown,
            (Some("systemstack"), 1) => switch(SwitchKind::SystemStack),
            (_, count) if count % 2 == 1 && is_usual => switch(SwitchKind::KeepsFramePointer),
            // The table misses a frame that assembly drops by itself.
            _ if block.any(|it| it.pops_link()) => {
                Rule::table(Row::at_entry(self.machine), self.machine)
            }
            _ if is_usual || self.size == 0 => usual(),
            // What C calls saves its registers as C does.
            _ => match earlier.iter().find_map(|it| it.record_offset()) {
                Some(offset) => self.by_frame_size((offset + 8).saturating_sub(self.size), true),
                None => Rule::Unknown,
            },
        };
        Some((rule, next))
    }

    /// `return_address` is its offset from the top of the frame, if there is a frame.
    fn by_frame_size(&self, return_address: i32, has_saved_fp: bool) -> Rule {
        let Description { stack_pointer, frame_pointer, link_register, .. } = *self.machine;
        let Some(link) = link_register
            .filter(|_| (0..1 << 30).contains(&self.size) && return_address > -(1 << 30))
        else {
            return Rule::Unknown;
        };
        let is_signal = matches!(self.name, "runtime.asyncPreempt" | "runtime.sigpanic");
        let above = if is_signal { INJECTED_BYTES } else { 0 };
        let (slot, has_frame) = (return_address - above, self.size > 0);
        let saved = [
            (has_frame && has_saved_fp).then_some((frame_pointer, Value::AtCfaPlus(slot - 8))),
            is_signal.then_some((link, Value::AtCfaPlus(-above))),
        ];
        let row = Row {
            cfa: Cfa::RegisterPlus(stack_pointer, self.size + above),
            return_address: if has_frame { Value::AtCfaPlus(slot) } else { Value::Register(link) },
            saved: saved.into_iter().flatten().collect(),
            is_signal,
        };
        Rule::table(row, self.machine)
    }

    fn instructions(&self, start: u64, count: u64) -> Option<Vec<Instruction>> {
        let length = crate::code::checked_size(count * Instruction::BYTES).ok()?;
        let code: Vec<_> = Instruction::all(&self.elf.read_loaded(start, length)?).collect();
        (code.len() as u64 == count).then_some(code)
    }
}
