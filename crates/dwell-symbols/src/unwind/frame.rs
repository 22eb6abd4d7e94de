//! Applying one rule to a frame's registers.

use gimli::{EndianSlice, EvaluationResult, LittleEndian};

use super::machine::{Description, Place, REGISTER_COUNT, Registers};
use super::rule::{Base, Cfa, Row, Rule, SimpleRule, Value};
use super::{End, SwitchKind};

/// An address further than this above the copy is not on the same stack.
const LARGEST_STACK: u64 = 16 << 20;
const LONGEST_EXPRESSION: u32 = 256;

/// What was copied of the thread's memory.
#[derive(Clone)]
struct Stack<M> {
    /// The sampled stack pointer.
    start: u64,
    word_at: M,
}

impl<M: Fn(u64) -> Option<u64>> Stack<M> {
    fn read(&self, address: u64) -> Result<u64, End> {
        (self.word_at)(address).ok_or_else(|| match address.wrapping_sub(self.start) {
            offset @ ..LARGEST_STACK => End::Cut { needed: offset + 8 },
            _ => End::Failed,
        })
    }
}

/// The frame that a walk has reached.
#[derive(Clone)]
pub(super) struct Frame<M> {
    machine: &'static Description,
    stack: Stack<M>,
    pub registers: Registers,
    /// False for the sampled frame and for one that a signal interrupted.
    pub is_return_address: bool,
    /// A frame record does not give the caller's stack pointer where it may lie anywhere in its frame.
    is_sp_estimated: bool,
    /// Restore only the stack and frame pointers where a rule allows. Few rules need the others.
    pub takes_shortcuts: bool,
}

impl<M: Fn(u64) -> Option<u64>> Frame<M> {
    pub fn sampled(registers: &Registers, word_at: M, takes_shortcuts: bool) -> Self {
        Self {
            machine: registers.machine.description(),
            stack: Stack { start: registers.sp(), word_at },
            registers: registers.clone(),
            is_return_address: registers.place == Place::ReturnAddress,
            is_sp_estimated: false,
            takes_shortcuts,
        }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        (self.stack.word_at)(address)
    }

    /// Becomes the caller's frame, or says why the walk is over.
    #[inline]
    pub fn step(&mut self, rule: &Rule) -> Result<(), End> {
        match rule {
            &Rule::Table(
                SimpleRule::Offsets { base, cfa, return_address: Some(pc), frame_pointer },
                _,
            ) if self.takes_shortcuts && !self.is_sp_estimated => {
                self.step_by_offsets(base, cfa, pc, frame_pointer)?;
            }
            Rule::Table(_, row) => self.step_by_row(row)?,
            Rule::Signal => self.step_over_signal()?,
            // Register 0 holds the system call's result, which is 0 in the child.
            Rule::Cloning if self.registers.get(0) == Some(0) => return Err(End::Complete),
            Rule::Cloning => self.step_by_row(&Row::at_entry(self.machine))?,
            Rule::Untabled | Rule::Generated | Rule::FramePointer => {
                self.step_by_frame_pointer()?
            }
            Rule::Switch(switch) => {
                switch.step(&mut self.registers, |address| self.stack.read(address))?;
                // A function that has no frame yet stands as if it had been interrupted.
                self.is_return_address =
                    self.machine.link_register.is_none() || switch.kind != SwitchKind::GrowsStack;
            }
            Rule::Outermost => return Err(End::Complete),
            Rule::Unknown => return Err(End::Failed),
        }
        self.is_sp_estimated = self.machine.link_register.is_some()
            && matches!(rule, Rule::Untabled | Rule::Generated | Rule::FramePointer);
        self.registers.pc &= self.machine.address_mask;
        if self.registers.pc == 0 && self.is_return_address { Err(End::Complete) } else { Ok(()) }
    }

    fn register(&self, register: u8) -> Result<u64, End> {
        self.registers.get(register).ok_or(End::Failed)
    }

    fn cfa(&self, row: &Row) -> Result<u64, End> {
        match row.cfa {
            Cfa::RegisterPlus(register, offset) => {
                if self.is_sp_estimated
                    && register == self.machine.stack_pointer
                    && let Some(&Value::AtCfaPlus(record)) =
                        row.value_of(self.machine.frame_pointer)
                {
                    let frame_pointer = self.register(self.machine.frame_pointer)?;
                    return Ok(frame_pointer.wrapping_add_signed(-i64::from(record)));
                }
                Ok(self.register(register)?.wrapping_add_signed(offset.into()))
            }
            Cfa::Saved { register, slot, offset } => {
                let saved = self.value(&Value::AtRegisterPlus(register, slot), 0)?;
                Ok(saved.wrapping_add_signed(offset.into()))
            }
            Cfa::Expression(ref code) => self.evaluate(code, None),
        }
    }

    #[inline]
    fn step_by_offsets(
        &mut self,
        base: Base,
        cfa: i32,
        pc: i32,
        fp: Option<i32>,
    ) -> Result<(), End> {
        let (sp, frame_pointer) = (self.registers.sp(), self.machine.frame_pointer);
        let base = if base == Base::StackPointer { sp } else { self.register(frame_pointer)? };
        let cfa = base.wrapping_add_signed(cfa.into());
        if cfa <= sp {
            return Err(End::Failed);
        }
        let pc = self.stack.read(cfa.wrapping_add_signed(pc.into()))?;
        let fp = match fp.map(|offset| cfa.wrapping_add_signed(offset.into())) {
            Some(slot) => self.word(slot),
            None => self.registers.get(frame_pointer),
        };
        self.registers.reset(pc, cfa, fp);
        self.is_return_address = true;
        Ok(())
    }

    fn step_by_row(&mut self, row: &Row) -> Result<(), End> {
        self.step_to(row, self.cfa(row)?)
    }

    /// Applies the rest of a row.
    pub fn step_to(&mut self, row: &Row, cfa: u64) -> Result<(), End> {
        let sp = self.registers.sp();
        // Only a function that has called nothing can have an empty frame.
        if !row.is_signal && (cfa < sp || cfa == sp && self.is_return_address) {
            return Err(End::Failed);
        }
        let pc = self.value(&row.return_address, cfa)?;

        // A rule may read a register that another one restores, so all are read first.
        let mut restored = [None; REGISTER_COUNT];
        for ((register, value), restored) in row.saved.iter().zip(&mut restored) {
            *restored = match value {
                // The kernel's copy lacks what lies below the stack pointer. Most such slots have
                // been popped, so the register holds the value again.
                Value::AtCfaPlus(offset) if cfa.wrapping_add_signed((*offset).into()) < sp => {
                    self.value(value, cfa).ok().or(self.registers.get(*register))
                }
                _ => self.value(value, cfa).ok(),
            };
        }
        self.registers.set(self.machine.stack_pointer, Some(cfa));
        if let Some(link_register) = self.machine.link_register {
            self.registers.set(link_register, None);
        }
        for ((register, _), restored) in row.saved.iter().zip(restored) {
            self.registers.set(*register, restored);
        }
        self.registers.pc = pc;
        self.is_return_address = !row.is_signal;
        Ok(())
    }

    fn value(&self, value: &Value, cfa: u64) -> Result<u64, End> {
        match value {
            Value::Undefined => Err(End::Failed),
            Value::AtCfaPlus(offset) => self.stack.read(cfa.wrapping_add_signed((*offset).into())),
            Value::CfaPlus(offset) => Ok(cfa.wrapping_add_signed((*offset).into())),
            Value::AtRegisterPlus(register, offset) => {
                self.stack.read(self.register(*register)?.wrapping_add_signed((*offset).into()))
            }
            Value::Register(register) => self.register(*register),
            Value::AtExpression(code) => self.stack.read(self.evaluate(code, Some(cfa))?),
            Value::Expression(code) => self.evaluate(code, Some(cfa)),
        }
    }

    fn step_over_signal(&mut self) -> Result<(), End> {
        let (offset, order) = self.machine.signal_registers;
        let start = self.registers.sp().wrapping_add(offset);
        let slot = |index: usize| self.stack.read(start.wrapping_add(index as u64 * 8));
        slot(order.len() - 1)?;
        let saved = order
            .iter()
            .enumerate()
            .filter_map(|(index, &register)| Some((register, slot(index).ok()?)));
        let mut registers = Registers::collect(self.registers.machine, saved).ok_or(End::Failed)?;
        registers.goroutine = self.registers.goroutine;
        self.registers = registers;
        self.is_return_address = false;
        Ok(())
    }

    fn step_by_frame_pointer(&mut self) -> Result<(), End> {
        let record = self.register(self.machine.frame_pointer)?;
        // Zero marks the outermost frame, but sampled code may use the register for anything.
        if record == 0 && self.is_return_address {
            return Err(End::Complete);
        }
        // The chain may hop to another stack, as Go's does, but never down this one.
        if (self.stack.start..self.registers.sp()).contains(&record) || record % 8 != 0 {
            return Err(End::Failed);
        }
        let pc = self.stack.read(record.wrapping_add(8))?;
        let frame_pointer = self.stack.read(record)?;
        self.registers.reset(pc, record.wrapping_add(16), Some(frame_pointer));
        self.is_return_address = true;
        Ok(())
    }

    fn evaluate(&self, code: &[u8], initial: Option<u64>) -> Result<u64, End> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation =
            gimli::Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(LONGEST_EXPRESSION);
        if let Some(initial) = initial {
            evaluation.set_initial_value(initial);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| End::Failed)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value =
                        self.stack.read(address)? & (u64::MAX >> (64 - 8 * u32::from(size)));
                    evaluation.resume_with_memory(gimli::Value::Generic(value))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = if register.0 == self.machine.program_counter {
                        self.registers.pc
                    } else {
                        self.register(register.0.try_into().map_err(|_| End::Failed)?)?
                    };
                    evaluation.resume_with_register(gimli::Value::Generic(value))
                }
                _ => return Err(End::Failed),
            };
        }
        match evaluation.as_result() {
            [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
            _ => Err(End::Failed),
        }
    }
}
