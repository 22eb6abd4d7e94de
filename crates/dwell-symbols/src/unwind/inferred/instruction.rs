//! An x86-64 instruction, reduced to where it leads and what it does to the stack.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};

/// Registers go by DWARF's numbers.
pub const FP: u8 = 6;
pub const SP: u8 = 7;
pub const CALLEE_SAVED: [u8; 6] = [3, FP, 12, 13, 14, 15];
pub const LONGEST_INSTRUCTION: usize = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch(u64),
    Jump(u64),
    /// With the callee, unless the call is indirect.
    Call(Option<u64>),
    Return,
    /// Through a slot that the dynamic linker fills, so to the start of a function.
    TailCall,
    /// A switch, a tail call or a return: with the register, if that holds the target.
    ComputedJump(Option<u8>),
    /// Compilers never emit `hlt`. People put it where a stack's first code must not go on.
    Halt,
    Trap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    None,
    Set { to: u8, from: u8, offset: i32 },
    Load { to: u8, base: u8, offset: i32 },
    Store { from: u8, base: u8, offset: i32 },
    Push(Option<u8>),
    Pop(Option<u8>),
    Leave,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub start: u64,
    pub end: u64,
    pub flow: Flow,
    pub effect: Effect,
    /// A bit for each register that it writes.
    pub written: u16,
    /// The address that it puts in a register, which may be a function's.
    pub takes_address: Option<u64>,
    pub is_padding: bool,
}

impl Instruction {
    pub fn decode(bytes: &[u8], start: u64, facts: &mut InstructionInfoFactory) -> Option<Self> {
        let decoded = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).decode();
        if decoded.is_invalid() {
            return None;
        }
        let used = facts.info_options(&decoded, InstructionInfoOptions::NO_MEMORY_USAGE);
        let written = (used.used_registers().iter())
            .filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead))
            .filter_map(|it| number(it.register().full_register()))
            .fold(0, |bits, register| bits | 1 << register);
        let takes_address = match decoded.mnemonic() {
            Mnemonic::Lea if decoded.is_ip_rel_memory_operand() => {
                Some(decoded.ip_rel_memory_address())
            }
            Mnemonic::Mov => decoded.try_immediate(1).ok(),
            _ => None,
        };
        Some(Self {
            start,
            end: start.checked_add(decoded.len() as u64)?,
            flow: flow(&decoded),
            effect: effect(&decoded).unwrap_or(Effect::None),
            // The kernel puts a system call's result in register 0.
            written: written | u16::from(decoded.mnemonic() == Mnemonic::Syscall),
            takes_address,
            is_padding: matches!(decoded.mnemonic(), Mnemonic::Nop | Mnemonic::Int3),
        })
    }

    /// Whether the instruction after it can come next.
    pub fn falls_through(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Branch(_) | Flow::Call(_))
    }

    /// Whether it makes room on the stack, as a function's first instructions do.
    pub fn grows_stack(&self) -> bool {
        matches!(self.effect, Effect::Push(_) | Effect::Set { to: SP, from: SP, offset: ..0 })
    }
}

/// `None` for all but the 64-bit general registers.
fn number(register: Register) -> Option<u8> {
    const BY_ENCODING: [u8; 16] = [0, 2, 1, 3, SP, FP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| BY_ENCODING[register.number()])
}

fn flow(decoded: &iced_x86::Instruction) -> Flow {
    let target = decoded.near_branch_target();
    match (decoded.mnemonic(), decoded.flow_control()) {
        (Mnemonic::Hlt, _) => Flow::Halt,
        (Mnemonic::Syscall | Mnemonic::Int, _) => Flow::Next,
        (Mnemonic::Ret, _) => Flow::Return,
        (_, FlowControl::Next | FlowControl::XbeginXabortXend) => Flow::Next,
        (_, FlowControl::ConditionalBranch) => Flow::Branch(target),
        (_, FlowControl::UnconditionalBranch) => Flow::Jump(target),
        (Mnemonic::Call, FlowControl::Call) => Flow::Call(Some(target)),
        (_, FlowControl::Call | FlowControl::IndirectCall) => Flow::Call(None),
        (_, FlowControl::IndirectBranch) if decoded.is_ip_rel_memory_operand() => Flow::TailCall,
        (_, FlowControl::IndirectBranch) => Flow::ComputedJump(number(decoded.op0_register())),
        _ => Flow::Trap,
    }
}

fn effect(decoded: &iced_x86::Instruction) -> Option<Effect> {
    let register = |operand| number(decoded.op_register(operand));
    let memory = || {
        let is_plain =
            decoded.memory_index() == Register::None && decoded.segment_prefix() == Register::None;
        let base = number(decoded.memory_base()).filter(|_| is_plain)?;
        Some((base, decoded.memory_displacement64() as i32))
    };
    let immediate = || decoded.try_immediate(1).ok().map(|value| value as i32);
    let add = |offset| Some(Effect::Set { to: register(0)?, from: register(0)?, offset });
    let moves_a_word = decoded.stack_pointer_increment().abs() == 8;
    match (decoded.mnemonic(), decoded.op0_kind(), decoded.op1_kind()) {
        (Mnemonic::Push | Mnemonic::Pushfq, ..) if moves_a_word => Some(Effect::Push(register(0))),
        (Mnemonic::Pop | Mnemonic::Popfq, ..) if moves_a_word => Some(Effect::Pop(register(0))),
        (Mnemonic::Leave, ..) => Some(Effect::Leave),
        (Mnemonic::Add, ..) => add(immediate()?),
        (Mnemonic::Sub, ..) => add(immediate()?.checked_neg()?),
        (Mnemonic::Lea, ..) => {
            let (from, offset) = memory()?;
            Some(Effect::Set { to: register(0)?, from, offset })
        }
        (Mnemonic::Mov, OpKind::Register, OpKind::Register) => {
            Some(Effect::Set { to: register(0)?, from: register(1)?, offset: 0 })
        }
        (Mnemonic::Mov, OpKind::Register, OpKind::Memory) => {
            let (base, offset) = memory()?;
            Some(Effect::Load { to: register(0)?, base, offset })
        }
        (Mnemonic::Mov, OpKind::Memory, OpKind::Register) => {
            let (base, offset) = memory()?;
            Some(Effect::Store { from: register(1)?, base, offset })
        }
        _ => None,
    }
}
