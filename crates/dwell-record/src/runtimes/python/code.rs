//! A code object, and the frames that have been seen in it.

use std::sync::Arc;

use dwell_format::notes::{Place, RuntimeFrame};
use dwell_kernel::tracer::python::{self as sent, Layout, Object};
use hashbrown::HashMap;

use super::{RUNTIME, lines, objects};
use crate::runtimes::memory::Memory;

pub struct Code {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    minor: u8,
    /// `None` if it could not be read.
    lines: Option<Vec<u8>>,
    /// By the offset in the bytecode.
    frames: HashMap<u32, Arc<RuntimeFrame>>,
}

impl Code {
    /// `process` is asked for what the copies lack. Pages that were not resident hold code that is
    /// built into the interpreter or long idle, which is still there.
    pub fn of<M: Memory>(
        sent: &sent::Code,
        layout: &Layout,
        process: impl Fn() -> Option<M>,
    ) -> Option<Self> {
        let string = |object: Object| match object.bytes {
            [] => objects::string(&process()?, layout, object.address),
            _ => objects::string(&object, layout, object.address),
        };
        let lines = objects::bytes(&sent.lines, sent.lines.address).or_else(|| {
            objects::bytes(&process()?, sent.lines.address)
                .filter(|it| objects::continues(sent.lines, it))
        });
        let (name, file) = (string(sent.name)?, string(sent.file).unwrap_or_default());
        Some(Self {
            name,
            file,
            first_line: sent.first_line,
            minor: layout.minor,
            lines,
            frames: HashMap::new(),
        })
    }

    /// From 3.13 a frame of this code follows that of `__init__`. Python's tracebacks omit it too.
    pub fn is_shim(&self) -> bool {
        self.name == "__init__" && self.file == "__init__"
    }

    /// Whether its first variable is the thread's `threading.Thread`.
    pub fn starts_thread(&self) -> bool {
        self.name.ends_with("_bootstrap") && self.file.contains("threading")
    }

    pub fn frame_at(&mut self, offset: u32) -> Arc<RuntimeFrame> {
        let frame = self.frames.entry(offset).or_insert_with(|| {
            let line = match &self.lines {
                // It has not begun.
                _ if (offset as i32) < 0 => Some(self.first_line),
                table => table
                    .as_ref()
                    .and_then(|it| lines::line_at(self.minor, it, self.first_line, offset)),
            };
            let place = Place::new(
                self.name.as_bytes(),
                self.file.as_bytes(),
                self.first_line,
                line.unwrap_or(0),
            );
            RuntimeFrame::new(RUNTIME, place, Vec::new()).into()
        });
        frame.clone()
    }
}
