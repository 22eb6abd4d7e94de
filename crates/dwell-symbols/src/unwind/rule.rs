//! How to get from a frame to its caller, and how that is found for an address.

use std::cell::OnceCell;

use super::aarch64::Instruction;
use super::go::{self, StackSwitch};
use super::machine::Description;
use crate::binary::{Binary, Kind};
use crate::elf::Elf;
use crate::image::Image;

pub(super) enum Rule {
    /// The simple form comes along because it serves nearly always, and is quicker to reach.
    Table(SimpleRule, Box<Row>),
    /// The kernel saved every register at a fixed place.
    Signal,
    /// Just after `clone`: the parent has pushed nothing, and the child has no caller.
    Cloning,
    /// A Go function has left its caller's stack.
    Switch(StackSwitch),
    /// The code has no tables. Its instructions may yet give a rule.
    Untabled,
    /// The code is in no file, and has no rule that holds for all time.
    Generated,
    FramePointer,
    Outermost,
    /// The binary is missing. A frame pointer could skip callers unnoticed, so the walk ends.
    Unknown,
}

/// One row of call frame information.
pub(super) struct Row {
    /// The canonical frame address: the caller's stack pointer.
    pub cfa: Cfa,
    pub return_address: Value,
    /// The registers that differ in the caller.
    pub saved: Box<[(u8, Value)]>,
    /// The caller was interrupted, so its address is not a return address.
    pub is_signal: bool,
}

#[derive(PartialEq)]
pub(super) enum Cfa {
    RegisterPlus(u8, i32),
    /// The word at a register plus `slot`, plus `offset`.
    Saved {
        register: u8,
        slot: i32,
        offset: i32,
    },
    Expression(Box<[u8]>),
}

/// Where a register's value in the caller is.
pub(super) enum Value {
    Undefined,
    AtCfaPlus(i32),
    CfaPlus(i32),
    AtRegisterPlus(u8, i32),
    Register(u8),
    AtExpression(Box<[u8]>),
    Expression(Box<[u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    FramePointer,
}

/// A rule for a walker that tracks only the program counter, stack pointer and frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SimpleRule {
    /// The caller's stack pointer is `base + cfa`, and the other two are saved at offsets from it.
    /// `None` means in the link register, and unchanged.
    Offsets {
        base: Base,
        cfa: i32,
        return_address: Option<i32>,
        frame_pointer: Option<i32>,
    },
    /// The frame pointer points at the caller's, which the return address follows. Zero ends the walk.
    FramePointer,
    /// The interrupted registers are saved at these offsets from the stack pointer.
    Signal {
        pc: i32,
        sp: i32,
        fp: i32,
    },
    Switch(StackSwitch),
    Outermost,
    Inexpressible,
}

impl Rule {
    /// The rule at `offset`, and a number of bytes from there for which it is sure to hold.
    pub fn find(
        binary: &Binary,
        offset: u64,
        machine: &Description,
        scratch: &mut gimli::UnwindContext<usize>,
    ) -> (Self, u64) {
        match &binary.kind {
            Kind::Image(image) => {
                Self::in_image(image, offset, machine, scratch).unwrap_or((Self::Unknown, 1))
            }
            Kind::Jit(_) => (Self::Generated, u64::MAX),
            Kind::Kernel(_) | Kind::Module(_) => (Self::Unknown, u64::MAX),
        }
    }

    fn in_image(
        image: &Image,
        offset: u64,
        machine: &Description,
        scratch: &mut gimli::UnwindContext<usize>,
    ) -> Option<(Self, u64)> {
        let Some(elf) = image.main() else {
            image.explain_absence();
            return None;
        };
        if elf.machine != machine.elf || !elf.is_64 {
            return None;
        }
        let address = elf.address_of(offset)?;
        if let Some(found) = go::rule(image, elf, address, machine) {
            return Some(found);
        }
        let found = image.unwind_tables().find_map(|tables| tables.row(address, machine, scratch));
        // Without a plain row, the rule depends on the code around each byte.
        let length =
            found.as_ref().filter(|(row, _)| !row.is_signal).map_or(1, |&(_, length)| length);
        let row = found.map(|(row, _)| row);
        if let Some(rule) = go::rule_by_symbol(image, elf, offset, row.as_ref(), machine) {
            return Some((rule, length));
        }
        let near = Nearby { elf, offset, bytes: OnceCell::new() };
        let rule = match row {
            // musl's and the aarch64 vDSO's signal returns have no tables, or incomplete ones.
            None | Some(Row { is_signal: true, .. }) if near.is_sigreturn(machine) => Self::Signal,
            Some(Row { return_address: Value::Undefined, .. }) => Self::Outermost,
            Some(row) => Self::table(row, machine),
            // lld and mold write no tables for stubs, which jump on with the stack untouched.
            None if elf.plt_section(address).is_some() => {
                Self::table(Row::at_entry(machine), machine)
            }
            None if near.is_after_clone(machine) => Self::Cloning,
            None => Self::Untabled,
        };
        Some((rule, length))
    }

    pub fn table(row: Row, machine: &Description) -> Self {
        Self::Table(row.simplified(machine).unwrap_or(SimpleRule::Inexpressible), Box::new(row))
    }

    pub fn simplified(&self, machine: &Description) -> SimpleRule {
        match self {
            Self::Table(simple, _) => *simple,
            Self::Signal => {
                let [pc, sp, fp] = machine.signal_offsets();
                SimpleRule::Signal { pc, sp, fp }
            }
            Self::Untabled | Self::Generated | Self::FramePointer => SimpleRule::FramePointer,
            Self::Switch(switch) => SimpleRule::Switch(*switch),
            Self::Outermost => SimpleRule::Outermost,
            Self::Cloning | Self::Unknown => SimpleRule::Inexpressible,
        }
    }
}

/// The code around an offset. It is read at most once, since each padding between functions asks.
struct Nearby<'a> {
    elf: &'a Elf,
    offset: u64,
    bytes: OnceCell<Vec<u8>>,
}

impl Nearby<'_> {
    /// More than any sequence that is looked for.
    const REACH: u64 = 64;

    /// Whether it is in the signal return code, or just before it as a return address less one is.
    /// On aarch64 a whole instruction has one rule, and no table covers the place after the system
    /// call, where a thread stands while the kernel restores it.
    fn is_sigreturn(&self, machine: &Description) -> bool {
        let length = machine.sigreturn.len() as u64;
        let (lead, tail) =
            machine.link_register.map_or((1, 0), |_| (Instruction::BYTES, Instruction::BYTES));
        self.holds(machine.sigreturn, length - 1 + tail, length + lead)
    }

    fn is_after_clone(&self, machine: &Description) -> bool {
        machine.clones.iter().any(|&(code, size)| self.holds(code, size, 2))
    }

    /// Whether `code` lies within so many bytes before the offset, and from it on.
    fn holds(&self, code: &[u8], before: u64, after: u64) -> bool {
        let lead = self.offset.min(Self::REACH);
        let bytes = self.bytes.get_or_init(|| {
            let start = self.offset - lead;
            let length = self.elf.contents.length().saturating_sub(start).min(lead + Self::REACH);
            self.elf.read(start, length).unwrap_or_default()
        });
        let wanted = lead.saturating_sub(before) as usize..bytes.len().min((lead + after) as usize);
        bytes.get(wanted).unwrap_or_default().windows(code.len()).any(|window| window == code)
    }
}

impl Row {
    /// The state just after a call.
    pub fn at_entry(machine: &Description) -> Self {
        let (pushed, return_address) = match machine.link_register {
            Some(register) => (0, Value::Register(register)),
            None => (8, Value::AtCfaPlus(-8)),
        };
        let cfa = Cfa::RegisterPlus(machine.stack_pointer, pushed);
        Self { cfa, return_address, saved: Box::new([]), is_signal: false }
    }

    pub fn value_of(&self, register: u8) -> Option<&Value> {
        self.saved.iter().find(|(saved, _)| *saved == register).map(|(_, value)| value)
    }

    fn simplified(&self, machine: &Description) -> Option<SimpleRule> {
        if self.is_signal || self.value_of(machine.stack_pointer).is_some() {
            return None;
        }
        let (base, cfa) = match self.cfa {
            Cfa::RegisterPlus(register, offset) if register == machine.stack_pointer => {
                (Base::StackPointer, offset)
            }
            Cfa::RegisterPlus(register, offset) if register == machine.frame_pointer => {
                (Base::FramePointer, offset)
            }
            _ => return None,
        };
        let return_address = match self.return_address {
            Value::AtCfaPlus(offset) => Some(offset),
            Value::Register(register) if Some(register) == machine.link_register => None,
            _ => return None,
        };
        let frame_pointer = match self.value_of(machine.frame_pointer) {
            None => None,
            Some(&Value::AtCfaPlus(offset)) => Some(offset),
            Some(_) => return None,
        };
        Some(SimpleRule::Offsets { base, cfa, return_address, frame_pointer })
    }
}
