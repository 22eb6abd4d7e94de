//! Reads the Python frames of a thread that waits, as `bpf/python.h` reads those of a running one.
//!
//! It serves the waits that were found when attaching, and those that began before the walker knew
//! the interpreter.

use std::fs;

use dwell_kernel::tracer::python::constants::*;
use dwell_kernel::tracer::python::{self as sent, Layout, Object, Style};
use dwell_kernel::tracer::{Hint, HintKind, Mark, StackCopy};

use crate::runtimes::memory::Memory;

const MOST_HINTS: usize = 2040;

/// Whether the thread is still in the wait in which the copy was taken.
pub fn still_waits(copy: &StackCopy) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/task/{}/status", copy.pid, copy.tid))
        .unwrap_or_default();
    let fields = || status.lines().filter_map(|line| line.split_once(":\t"));
    let counts = fields().filter(|(name, _)| name.ends_with("voluntary_ctxt_switches"));
    let switches: u64 = counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum();
    switches as u32 == copy.switches
        && fields().any(|(name, state)| name == "State" && !state.starts_with('R'))
}

/// The address on which the thread waits, if it is in `futex`.
pub fn awaited_futex(copy: &StackCopy) -> Option<u64> {
    let call = fs::read_to_string(format!("/proc/{}/task/{}/syscall", copy.pid, copy.tid)).ok()?;
    u64::from_str_radix(call.strip_prefix(&format!("{FUTEX} 0x"))?.split(' ').next()?, 16).ok()
}

pub struct Reader<'a, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub mark: Mark,
}

#[derive(Default)]
pub struct Found {
    pub hints: Vec<Hint>,
    /// Each with an id that holds for these hints alone.
    pub codes: Vec<sent::Code<'static>>,
    /// Of the outermost frame.
    pub first_variable: u64,
}

impl<M: Memory> Reader<'_, M> {
    fn field(&self, object: u64, offset: impl Into<u64>) -> Option<u64> {
        self.memory.word(object.checked_add(offset.into())?)
    }

    /// `None` for a thread that has no state, or whose frames cannot be read.
    pub fn read(&self, thread: u64, futex: Option<u64>) -> Option<Found> {
        let (layout, state, mut found) = (self.layout, self.state_of(thread)?, Found::default());
        let note = |kind, value, more| Hint::new(kind, 0, value, more);
        let gil = self.field(self.field(state, STATE_TO_INTERPRETER)?, layout.gil_pointer)?;
        if futex.is_some_and(|it| {
            it.wrapping_sub(gil).wrapping_sub(layout.gil_offset.into()) < GIL_BYTES
        }) {
            found.hints.push(note(HintKind::HINT_PYTHON_GIL, 0, 0));
        }
        let mut cframe = self.field(state, layout.top_frame)?;
        let mut frame =
            if layout.has_cframe == 0 { cframe } else { self.field(cframe, layout.cframe_frame)? };
        while frame != 0 && found.hints.len() < MOST_HINTS {
            let (style, owner) =
                (Style(layout.style.into()), self.field(frame, layout.owner)? as u8);
            if style == Style::PYTHON_SHIMMED && owner >= OWNED_BY_C {
                found.hints.push(note(HintKind::HINT_PYTHON_ENTRY, frame, 0));
            } else {
                let code = self.field(frame, layout.code)? & !7;
                let position = match (self.field(frame, layout.position)?, layout.bytecode) {
                    (index, 0) => (index as u32) << u32::from(layout.minor == 10),
                    (address, start) => {
                        address.wrapping_sub(code).wrapping_sub(start.into()) as u32
                    }
                };
                found.hints.push(note(HintKind::HINT_PYTHON_FRAME, code, position));
                if found.codes.iter().all(|known| known.id != code) {
                    found.codes.push(self.code(code)?);
                }
                found.first_variable = self.field(frame, layout.locals).unwrap_or(0) & !7;
            }
            if style == Style::PYTHON_FLAGGED && owner != 0 {
                found.hints.push(note(HintKind::HINT_PYTHON_ENTRY, cframe, 0));
                cframe = self.field(cframe, layout.cframe_frame + 8)?;
            }
            frame = self.field(frame, layout.caller)?;
        }
        found.hints.extend((frame == 0).then(|| note(HintKind::HINT_PYTHON_END, 0, 0)));
        Some(found)
    }

    fn state_of(&self, thread: u64) -> Option<u64> {
        let owner = |state| self.field(state, self.layout.thread_id);
        let of_glibc = |place| {
            let lowest = thread.checked_sub(GLIBC_LARGEST_THREAD)?.checked_add(16 * place)?;
            let state = self.field(lowest, GLIBC_FIRST_VALUE)?;
            (lowest.wrapping_sub(owner(state)?) < 16 * KEYS_PER_LIBRARY).then_some(state)
        };
        let of_musl = |key| {
            let own = thread.checked_sub(MUSL_THREAD)?;
            let state = self.field(self.field(own, MUSL_VALUES)?, 8 * key)?;
            (owner(state)? == own).then_some(state)
        };
        (0..GLIBC_PLACES).find_map(of_glibc).or_else(|| (0..KEYS_PER_LIBRARY).find_map(of_musl))
    }

    fn code(&self, address: u64) -> Option<sent::Code<'static>> {
        let layout = self.layout;
        let object = |offset| Some(Object { address: self.field(address, offset)?, bytes: &[] });
        Some(sent::Code {
            id: address,
            mark: self.mark,
            first_line: self.memory.half_word(address.checked_add(layout.first_line.into())?)?,
            name: object(layout.name)?,
            file: object(layout.file)?,
            lines: object(layout.lines)?,
        })
    }
}
