//! The registers and the stack along a path of instructions, in terms of those where it began.

use super::instruction::{CALLEE_SAVED, Effect, FP, Instruction, SP};
use crate::unwind::rule::{Cfa, Row, Value};

/// Stands for the stack pointer after it was aligned, or moved by an amount that is not constant.
const MOVED_SP: u8 = 16;
/// A frame's saved registers are among its first stores.
const MOST_STORES: usize = 48;

/// A register's first value, read through as a pointer up to twice, plus an offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Term {
    register: u8,
    loads: [Option<i32>; 2],
    offset: i32,
}

impl Term {
    fn of(register: u8) -> Self {
        Self { register, loads: [None; 2], offset: 0 }
    }

    fn plus(self, offset: i32) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }

    /// What memory held at this address when the path began.
    fn loaded(self) -> Option<Self> {
        let mut loads = self.loads;
        *loads.iter_mut().find(|load| load.is_none())? = Some(self.offset);
        Some(Self { loads, offset: 0, ..self })
    }

    /// The address that this was loaded from.
    fn slot(self) -> Option<Self> {
        let mut loads = self.loads;
        let offset = loads.iter_mut().rev().find_map(Option::take)?;
        (self.offset == 0).then_some(Self { loads, offset, ..self })
    }

    /// How far it lies above `other`, if that is constant.
    pub fn above(self, other: Self) -> Option<i32> {
        (self.register == other.register && self.loads == other.loads)
            .then(|| self.offset.wrapping_sub(other.offset))
    }

    fn as_register(self) -> Option<(u8, i32)> {
        (self.register != MOVED_SP && self.loads[0].is_none())
            .then_some((self.register, self.offset))
    }
}

#[derive(Clone)]
pub struct State {
    registers: [Option<Term>; 16],
    stores: Vec<(Term, Option<Term>)>,
}

impl State {
    pub fn new() -> Self {
        Self { registers: std::array::from_fn(|it| Some(Term::of(it as u8))), stores: Vec::new() }
    }

    fn get(&self, register: u8) -> Option<Term> {
        self.registers[usize::from(register)]
    }

    pub fn sp(&self) -> Term {
        self.get(SP).unwrap_or(Term::of(MOVED_SP))
    }

    /// How far the stack has grown since the path began.
    pub fn growth(&self) -> Option<i32> {
        Term::of(SP).above(self.sp())
    }

    fn set(&mut self, register: u8, value: Option<Term>) {
        if register == SP && value.is_none() {
            let is_stale = |term: &mut Term| term.register == MOVED_SP;
            self.registers.iter_mut().for_each(|it| _ = it.take_if(is_stale));
            self.stores.retain_mut(|(slot, value)| {
                value.take_if(is_stale);
                !is_stale(slot)
            });
        }
        self.registers[usize::from(register)] =
            value.or((register == SP).then_some(Term::of(MOVED_SP)));
    }

    fn load(&self, slot: Term) -> Option<Term> {
        let stored = self.stores.iter().find(|(at, _)| *at == slot);
        stored.map_or(slot.loaded(), |&(_, value)| value)
    }

    fn store(&mut self, slot: Term, value: Option<Term>, is_push: bool) {
        let is_on_stack = [SP, FP, MOVED_SP].contains(&slot.register);
        if let Some(old) = self.stores.iter_mut().find(|(at, _)| *at == slot) {
            old.1 = value;
        } else if is_push || is_on_stack && self.stores.len() < MOST_STORES {
            self.stores.push((slot, value));
        }
    }

    fn pop(&mut self, register: Option<u8>) {
        let value = self.load(self.sp());
        self.set(SP, Some(self.sp().plus(8)));
        register.into_iter().for_each(|register| self.set(register, value));
    }

    /// For any instruction but a call or a return.
    pub fn execute(&mut self, instruction: &Instruction) {
        let at = |base, offset| self.get(base).map(|it| it.plus(offset));
        match instruction.effect {
            Effect::Set { to, from, offset } => self.set(to, at(from, offset)),
            Effect::Load { to, base, offset } => {
                self.set(to, at(base, offset).and_then(|slot| self.load(slot)));
            }
            Effect::Store { from, base, offset } => {
                if let Some(slot) = at(base, offset) {
                    self.store(slot, self.get(from), false);
                }
            }
            Effect::Push(register) => {
                let slot = self.sp().plus(-8);
                self.store(slot, register.and_then(|it| self.get(it)), true);
                self.set(SP, Some(slot));
            }
            Effect::Pop(register) => self.pop(register),
            Effect::Leave => {
                self.set(SP, self.get(FP));
                self.pop(Some(FP));
            }
            Effect::None => self.forget(|register| instruction.written >> register & 1 != 0),
        }
    }

    /// A call and its return.
    pub fn call(&mut self) {
        self.forget(|register| register != SP && !CALLEE_SAVED.contains(&register));
    }

    fn forget(&mut self, is_lost: impl Fn(u8) -> bool) {
        (0..16).filter(|&register| is_lost(register)).for_each(|it| self.set(it, None));
    }

    /// Whether a jump through this register is a return: it holds the word that was just popped.
    pub fn has_popped(&self, register: u8) -> bool {
        self.get(register).and_then(Term::slot) == Some(self.sp().plus(-8))
    }

    /// The row for the place where the path began, if it returns now, to the word on top of the
    /// stack or in a register. Also gives the caller's stack pointer.
    pub fn row_at_start(&self, through: Option<u8>) -> Option<(Row, Term)> {
        let target = through.map_or(self.load(self.sp()), |register| self.get(register))?;
        // The word may have been moved since, as by a function that pops its arguments.
        let (top, return_address, least) = match (target.slot(), target.as_register()) {
            (Some(slot), _) => (slot.plus(8), Value::AtCfaPlus(-8), 8),
            (_, Some((register, 0))) => (self.sp().plus(8), Value::Register(register), 0),
            _ => return None,
        };
        let cfa = match (top.register, top.loads) {
            (MOVED_SP, _) | (_, [_, Some(_)]) => return None,
            (SP, [None, _]) if top.offset < least => return None,
            (register, [None, _]) => Cfa::RegisterPlus(register, top.offset),
            (register, [Some(slot), _]) => Cfa::Saved { register, slot, offset: top.offset },
        };
        let place = |value: Term| match (value.slot(), value.as_register()) {
            (Some(slot), _) => slot.above(top).map(Value::AtCfaPlus).or_else(|| {
                slot.as_register().map(|(base, offset)| Value::AtRegisterPlus(base, offset))
            }),
            (_, Some((other, 0))) => Some(Value::Register(other)),
            _ => None,
        };
        Some((self.row(cfa, return_address, |register| place(self.get(register)?)), top))
    }

    /// The row for the place that the path has reached, if it began at a function's first
    /// instruction.
    pub fn row_at_end(&self) -> Option<Row> {
        let top = Term::of(SP).plus(8);
        let by = |register| Some(Cfa::RegisterPlus(register, top.above(self.get(register)?)?));
        let has_record = self.get(FP).is_some_and(|it| self.load(it) == Some(Term::of(FP)));
        let by_store = |&(slot, value): &(Term, Option<Term>)| {
            Some(Cfa::Saved {
                register: SP,
                slot: slot.above(self.sp())?,
                offset: top.above(value?)?,
            })
        };
        let cfa = (by(FP).filter(|_| has_record).or_else(|| by(SP)))
            .or_else(|| self.stores.iter().find_map(by_store))
            .or_else(|| CALLEE_SAVED.into_iter().chain(0..16).find_map(by))?;
        let place = |register| {
            let (slot, _) = self.stores.iter().find(|it| it.1 == Some(Term::of(register)))?;
            let from_sp = || Some(Value::AtRegisterPlus(SP, slot.above(self.sp())?));
            slot.above(top).map(Value::AtCfaPlus).or_else(from_sp)
        };
        Some(self.row(cfa, Value::AtCfaPlus(-8), place))
    }

    fn row(&self, cfa: Cfa, return_address: Value, place: impl Fn(u8) -> Option<Value>) -> Row {
        let changed = CALLEE_SAVED.into_iter().filter(|&it| self.get(it) != Some(Term::of(it)));
        let saved = changed.map(|it| (it, place(it).unwrap_or(Value::Undefined))).collect();
        Row { cfa, return_address, saved, is_signal: false }
    }
}
