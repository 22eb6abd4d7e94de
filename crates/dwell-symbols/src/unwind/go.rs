//! Rules for Go's functions. Their table gives each frame's size, but not where a function that
//! switches stacks came from: that is read from its code.
//!
//! ```text
//!   the thread's own stack                  the goroutine's
//!   runtime.callers.func1
//!   runtime.systemstack  --- g.sched.sp --> runtime.callers
//!                                           main.main
//! ```

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::machine::{Description, Registers};
use super::rule::{Cfa, Row, Rule, Value};
use super::{End, go_aarch64};
use crate::binary::{Binary, Kind};
use crate::elf::Elf;
use crate::go::Function;
use crate::image::Image;

const LONGEST_INSTRUCTION: u64 = 15;
/// DWARF's number for the register in which a `vfork` keeps its return address.
const R12: u8 = 12;

/// What a thread's goroutine saved when the thread left its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goroutine {
    /// The ends of its stack. Both are 0 if the thread works for no goroutine.
    pub bottom: u64,
    pub top: u64,
    pub sp: u64,
    pub pc: u64,
    /// On aarch64, the link register of a function whose stack has to grow.
    pub link: u64,
}

/// How to get to the caller of a function that has left its caller's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackSwitch {
    pub kind: SwitchKind,
    /// What it had put on the old stack: on x86-64, the frame pointer or nothing.
    pub frame_bytes: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchKind {
    /// The goroutine holds the old stack pointer.
    SystemStack,
    /// The goroutine holds the caller's program counter and stack pointer.
    GrowsStack,
    /// At this offset from the stack pointer are the depth of the goroutine's stack and the
    /// goroutine, or else the old stack pointer and 0. On aarch64 they lie the other way round.
    CallsC(i32),
    /// The frame pointer still leads to the old stack.
    KeepsFramePointer,
}

impl StackSwitch {
    /// Changes `registers` to the caller's. `goroutine.h` does the same in the kernel.
    pub(super) fn step(
        self,
        registers: &mut Registers,
        read: impl Fn(u64) -> Result<u64, End>,
    ) -> Result<(), End> {
        let fp = registers.get(registers.machine.description().frame_pointer);
        let has_link = registers.machine.description().link_register.is_some();
        let goroutine = registers.goroutine.flatten();
        let parked = goroutine.filter(|it| (it.bottom..it.top).contains(&it.sp));
        let sp = match self.kind {
            SwitchKind::GrowsStack if goroutine.is_some_and(|it| it.top == 0) => {
                return Err(End::Complete);
            }
            SwitchKind::GrowsStack => {
                let Goroutine { pc, sp, link, .. } = parked.ok_or(End::Failed)?;
                registers.reset(pc, sp, fp);
                *registers = registers.clone().with_link_register(link);
                return Ok(());
            }
            SwitchKind::SystemStack => parked.map(|it| it.sp),
            SwitchKind::CallsC(offset) => {
                let slot = registers.sp().wrapping_add_signed(offset.into());
                let (first, second) = (read(slot)?, read(slot.wrapping_add(8))?);
                match if has_link { (second, first) } else { (first, second) } {
                    (sp, 0) => Some(sp),
                    (depth, _) => goroutine.and_then(|it| it.top.checked_sub(depth)),
                }
            }
            SwitchKind::KeepsFramePointer => None,
        };
        // A longer copy of this stack would not hold the other.
        let read = |address| read(address).map_err(|_| End::Failed);
        if has_link {
            let kept = fp.filter(|_| self.kind == SwitchKind::KeepsFramePointer);
            let sp = sp.or(kept.map(|fp| fp.wrapping_add(8))).ok_or(End::Failed)?;
            let top = sp.wrapping_add_signed(self.frame_bytes.into());
            registers.reset(read(sp)?, top, read(sp.wrapping_sub(8)).ok());
            return Ok(());
        }
        let has_frame = self.frame_bytes != 0;
        let sp = sp.or(fp.filter(|_| has_frame)).ok_or(End::Failed)?;
        let (fp, slot) = if has_frame { (Some(read(sp)?), sp.wrapping_add(8)) } else { (fp, sp) };
        registers.reset(read(slot)?, slot.wrapping_add(8), fp);
        Ok(())
    }
}

/// Has a notice given, if a rule has failed that takes more than a copy of one stack.
pub(super) fn explain_failure(binary: &Binary, rule: &Rule) {
    if let (Kind::Image(image), Rule::Switch(_)) = (&binary.kind, rule) {
        image.miss_goroutine();
    }
}

/// The rule at an address, and for how many bytes it holds. `None` where the table has no frame
/// sizes: for C, and if it is of an unknown version.
pub(super) fn rule(
    image: &Image,
    elf: &Elf,
    address: u64,
    machine: &Description,
) -> Option<(Rule, u64)> {
    let function = image.go_function(address)?;
    let Some((stretch, size)) = function.frame_sizes().find(|(code, _)| code.contains(&address))
    else {
        // The last byte of padding is looked up for a signal's return to the next function.
        let padding = function.code.end - 1 - address;
        return (function.is_go() && padding > 0).then_some((Rule::Unknown, padding));
    };
    let name = std::str::from_utf8(function.name()?).ok()?;
    let (rule, end) = if machine.link_register.is_some() {
        go_aarch64::Place { elf, function: &function, name, address, size, machine }.rule()?
    } else {
        Place { elf, function: &function, name, address, size, machine }.rule()?
    };
    Some((rule, end.min(stretch.end) - address))
}

/// For a Go binary whose table is not used. `None` leaves a function to the usual rules.
pub(super) fn rule_by_symbol(
    image: &Image,
    elf: &Elf,
    offset: u64,
    row: Option<&Row>,
    machine: &Description,
) -> Option<Rule> {
    let name = elf.is_go.then(|| image.symbol(offset))??.name;
    // No C function has a package name, but a clone's suffix looks like one.
    let name = name.trim_end_matches(".abi0");
    let (_, function) = name.split_once('.')?;
    if ["cold", "constprop", "isra", "part"].iter().any(|suffix| function.starts_with(suffix)) {
        return None;
    }
    rule_by_name(name, row.is_some_and(|row| row.cfa != Row::at_entry(machine).cfa))
}

/// Frame pointers cross most switches too, though they can skip the function that asked for one.
fn rule_by_name(name: &str, has_frame: bool) -> Option<Rule> {
    match name {
        "runtime.mcall" | "runtime.morestack" => Some(Rule::Outermost),
        "runtime.asmcgocall" | "runtime.systemstack" => Some(Rule::FramePointer),
        // Without a frame of its own, the frame pointer is still the caller's.
        _ => rule_of_end(name).or(has_frame.then_some(Rule::FramePointer)),
    }
}

/// For the functions that no call leads to.
pub(super) fn rule_of_end(name: &str) -> Option<Rule> {
    match name {
        "runtime.goexit" | "runtime.mstart" | "runtime.rt0_go" | "_rt0_amd64"
        | "_rt0_amd64_linux" | "_rt0_arm64_linux" => Some(Rule::Outermost),
        "runtime.sigreturn" | "runtime.sigreturn__sigaction" => Some(Rule::Signal),
        _ => None,
    }
}

/// What has become of the stack pointer at some instruction.
#[derive(Clone, Copy, PartialEq)]
enum Pointer {
    /// It is where the table says.
    Tracked,
    /// It was loaded with another stack's address.
    Switched,
    /// It was aligned, or the way to the instruction is not known.
    Lost,
}

/// An address in a function for x86-64.
struct Place<'a> {
    elf: &'a Elf,
    function: &'a Function<'a>,
    name: &'a str,
    address: u64,
    /// Of the frame there.
    size: i32,
    machine: &'a Description,
}

impl Place<'_> {
    /// Also gives the address at which the rule ends, if that is before the frame's size changes.
    fn rule(&self) -> Option<(Rule, u64)> {
        if let Some(rule) = rule_of_end(self.name) {
            return Some((rule, u64::MAX));
        }
        let saved_from = self.frame_pointer_saved_from().unwrap_or(u64::MAX);
        let has_frame = self.size > 0 && self.address >= saved_from;
        let name = self.name.strip_prefix("runtime.");
        let is_switch = matches!(
            name,
            Some("systemstack" | "asmcgocall" | "cgocallback" | "morestack" | "mcall")
        );
        let writes_sp = is_switch
            || self.function.is_flagged_as_writing_sp()
            || matches!(name, Some("clone" | "gogo" | "nanotime1" | "walltime1"));
        if !writes_sp {
            let end = if self.address < saved_from { saved_from } else { u64::MAX };
            return Some((self.by_frame_size(has_frame), end));
        }

        let code = self.instructions(self.function.code.start..self.address + 1)?;
        let (current, earlier) = code.split_last()?;
        let has_cloned =
            name == Some("clone") && earlier.iter().any(|it| it.mnemonic() == Mnemonic::Syscall);
        let pointer = self.pointer_after(earlier, is_switch || has_cloned);
        let frame_bytes = if has_frame { 8 } else { 0 };
        let switch = |kind| Rule::Switch(StackSwitch { kind, frame_bytes });
        let is_of_runtime = name.is_some() || matches!(self.name, "time.now" | "_rt0_amd64_lib");
        let is_bare = self.size == frame_bytes;
        let rule = match (name.unwrap_or(self.name), pointer) {
            (_, Pointer::Tracked) if has_cloned => Rule::Cloning,
            (_, Pointer::Tracked) => self.by_frame_size(has_frame),
            // The goroutine that called these may be running elsewhere by now.
            ("mcall" | "gogo" | "clone", _) => Rule::Outermost,
            ("morestack", _) => switch(SwitchKind::GrowsStack),
            ("asmcgocall", _) if is_bare && current.mnemonic() == Mnemonic::Call => {
                // It saves the depth last.
                let store = earlier.iter().rfind(|it| is_store_to_stack(it))?;
                switch(SwitchKind::CallsC(store.memory_displacement32() as i32))
            }
            ("asmcgocall" | "systemstack", Pointer::Switched) if is_bare => {
                switch(SwitchKind::SystemStack)
            }
            // Other packages' assembly may use the frame pointer for anything.
            _ if has_frame && is_of_runtime => switch(SwitchKind::KeepsFramePointer),
            _ => Rule::Unknown,
        };
        Some((rule, current.next_ip()))
    }

    fn by_frame_size(&self, has_frame: bool) -> Rule {
        let machine = self.machine;
        let return_address = match self.size {
            0.. => Value::AtCfaPlus(-8),
            -8 if self.name.ends_with("rawVforkSyscall") => Value::Register(R12),
            _ => return Rule::Unknown,
        };
        let row = Row {
            cfa: Cfa::RegisterPlus(machine.stack_pointer, self.size.saturating_add(8)),
            return_address,
            saved: has_frame
                .then_some((machine.frame_pointer, Value::AtCfaPlus(-16)))
                .into_iter()
                .collect(),
            // A signal handler makes it look as if the interrupted instruction had called these.
            is_signal: matches!(self.name, "runtime.asyncPreempt" | "runtime.sigpanic"),
        };
        Rule::table(row, machine)
    }

    /// The prologue pushes it, or before Go 1.21 stores it just after making the frame.
    fn frame_pointer_saved_from(&self) -> Option<u64> {
        const PUSH: u8 = 0x55;
        let (code, size) = self.function.frame_sizes().find(|&(_, size)| size > 0)?;
        let bytes = self.elf.read_loaded(code.start.checked_sub(1)?, 1 + LONGEST_INSTRUCTION)?;
        let (&before, after) = bytes.split_first()?;
        if size == 8 && before == PUSH {
            return Some(code.start);
        }
        let first = Decoder::with_ip(64, after, code.start, DecoderOptions::NONE).decode();
        let saves_it = is_store_to_stack(&first)
            && first.op1_register() == Register::RBP
            && first.memory_displacement32() as i32 == size - 8;
        saves_it.then(|| first.next_ip())
    }

    /// Those that begin at these addresses.
    fn instructions(&self, addresses: Range<u64>) -> Option<Vec<Instruction>> {
        let length = crate::code::checked_size(addresses.end - addresses.start).ok()?;
        let bytes = self.elf.read_loaded(addresses.start, length + LONGEST_INSTRUCTION)?;
        let all = Decoder::with_ip(64, &bytes, addresses.start, DecoderOptions::NONE).into_iter();
        let code: Vec<_> = all.take_while(|it| addresses.contains(&it.ip())).collect();
        code.last().is_some_and(|last| last.next_ip() >= addresses.end).then_some(code)
    }

    /// `resumes_tracked` says that the code after a return is reached before any switch.
    fn pointer_after(&self, code: &[Instruction], resumes_tracked: bool) -> Pointer {
        let size_at = |address| {
            self.function.frame_sizes().find(|(code, _)| code.contains(&address)).map(|it| it.1)
        };
        let mut pointer = Pointer::Tracked;
        for instruction in code {
            let writes_sp = instruction.op0_register() == Register::RSP
                && size_at(instruction.ip()) == size_at(instruction.next_ip());
            pointer = match (instruction.mnemonic(), pointer) {
                (Mnemonic::Ret, _) if !resumes_tracked && self.size != 0 => return Pointer::Lost,
                (Mnemonic::Ret, _) => Pointer::Tracked,
                (Mnemonic::Mov, Pointer::Tracked) if writes_sp => Pointer::Switched,
                (Mnemonic::Mov, _) if writes_sp => Pointer::Tracked,
                (
                    Mnemonic::Add | Mnemonic::And | Mnemonic::Lea | Mnemonic::Sub,
                    Pointer::Tracked,
                ) if writes_sp => Pointer::Lost,
                _ => pointer,
            };
        }
        pointer
    }
}

/// Whether it stores a register at an offset from the stack pointer.
fn is_store_to_stack(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && (instruction.op0_kind(), instruction.op1_kind()) == (OpKind::Memory, OpKind::Register)
        && instruction.memory_base() == Register::RSP
}
