//! Which function to list.

use std::cmp::Reverse;
use std::sync::Arc;

use dwell_format::offcpu::TimeKind;
use dwell_symbols::{Code, SourceDigest, SourceInfo};
use hashbrown::HashMap;

use super::Cost;
use crate::brief::{Credit, is_label, is_script};
use crate::compare::function_identity;
use crate::report::View;
use crate::{Dso, Frame, Profile, SourceLine, Symbol};

/// A function with code of its own, known by one of its frames.
#[derive(Clone, Copy, Debug)]
pub struct Function<'a> {
    frame: &'a Frame,
    symbol: &'a Symbol,
}

impl<'a> Function<'a> {
    pub fn at(frame: &'a Frame) -> Option<Self> {
        Some(Self { frame, symbol: frame.symbol.as_ref().filter(|_| !is_label(frame))? })
    }

    /// Like [`Function::at`], for a frame of a brief view of `profile`, which may be a mere label.
    pub fn behind(frame: &Frame, profile: &'a Profile) -> Option<Self> {
        let is_it = |other: &&Frame| match &frame.origin {
            Some(origin) => other.origin.as_ref() == Some(origin),
            None => is_script(frame) && (&other.dso, other.offset) == (&frame.dso, frame.offset),
        };
        Self::at(profile.frames.iter().find(is_it)?)
    }

    /// Whether it is in Python or Java, and so has lines and no instructions.
    pub fn is_script(&self) -> bool {
        is_script(self.frame)
    }

    /// Of a script's function, whose offsets count its lines.
    pub(super) fn first_line(&self) -> Option<SourceLine> {
        let place = self.frame.line.clone().filter(|_| self.is_script())?;
        let within = self.frame.offset.checked_sub(self.symbol.start)?;
        let line = place.line.checked_sub(within.try_into().ok()?)?;
        Some(SourceLine { line, ..place })
    }

    pub fn name(&self) -> &'a str {
        &self.symbol.name
    }

    pub fn dso(&self) -> &'a Arc<Dso> {
        &self.frame.dso
    }

    /// A JIT puts different code at one address, even under one name.
    fn key(&self) -> (&'a Symbol, &'a Dso, u32) {
        (self.symbol, &self.frame.dso, self.frame.origin.as_ref().map_or(0, |it| it.version))
    }

    pub(super) fn holds(&self, frame: &Frame) -> bool {
        Function::at(frame).is_some_and(|other| other.key() == self.key())
    }

    /// Its machine code, or why there is none.
    pub(super) fn code(&self) -> Result<Code, String> {
        let program = self.name().strip_prefix("bpf_prog_").and_then(|it| it.split('_').next());
        match (&self.frame.origin, program) {
            (Some(origin), _) => origin.binary.code(self.symbol.start, origin.version),
            (None, Some(tag)) if self.frame.is_kernel => Err(format!(
                "a recording does not hold the code of a BPF program; while that is loaded, \
                 `bpftool prog dump jited tag {tag}` shows it"
            )),
            (None, _) if self.is_script() => {
                Err("its lines were not recorded, or were left out by --no-inline".to_owned())
            }
            (None, _) => Err("the recording holds only its name".to_owned()),
        }
    }

    /// Loads debug information.
    pub(super) fn source_digests(&self) -> Vec<SourceDigest> {
        let origin = self.frame.origin.as_ref();
        origin.map(|origin| origin.binary.source_digests(self.symbol.start)).unwrap_or_default()
    }

    pub(super) fn source_at(&self, offset: u64) -> SourceInfo {
        let origin = self.frame.origin.as_ref();
        origin.map(|it| it.binary.source_of_version(offset, it.version)).unwrap_or_default()
    }

    /// The function at an offset in the same binary.
    pub(super) fn name_at(&self, offset: u64) -> Option<String> {
        let symbol = self.frame.origin.as_ref()?.binary.symbol_if_known(offset)?;
        Some(match offset.wrapping_sub(symbol.start) {
            0 => symbol.name.to_string(),
            within => format!("{}+{within:#x}", symbol.name),
        })
    }
}

/// What the frame's binary says, or else what the frame itself does, as an interpreter's would.
pub(super) fn source_of(frame: &Frame) -> SourceInfo {
    let found =
        frame.origin.as_ref().map(|it| it.binary.source_of_version(it.instruction, it.version));
    let own = || SourceInfo { inlined: frame.inlined.clone(), line: frame.line.clone() };
    found.filter(|source| source.line.is_some()).unwrap_or_else(own)
}

/// Whether the frame's function is `name`, or a compiler's copy or part of it.
pub fn is_named(frame: &Frame, name: &str) -> bool {
    frame.symbol.as_ref().is_some_and(|symbol| is_spelt(&symbol.name, name))
}

/// Whether a function of this name was inlined at the frame. Loads debug information.
pub fn inlining(frame: &Frame, name: &str) -> bool {
    source_of(frame).inlined.iter().any(|inlined| is_spelt(&inlined.name, name))
}

fn is_spelt(function: &str, name: &str) -> bool {
    // Nearly all names differ at once, and only those of V8 change at their start.
    let may_be = function.bytes().next() == name.bytes().next() || name.starts_with("JS:");
    may_be && (function == name || function_identity(function) == name)
}

/// The functions of the frames that `admits`, with what they cost. Those that ran longest come
/// first, and then those that waited longest themselves, and not through another of the program's.
pub fn functions<'a>(
    profile: &'a Profile,
    view: &View,
    admits: impl Fn(&Frame) -> bool,
) -> Vec<(Function<'a>, Cost)> {
    let admitted = |frame| Function::at(frame).filter(|_| admits(frame));
    let of_frame: Vec<Option<Function>> = profile.frames.iter().map(admitted).collect();
    let mut costs: HashMap<_, (Function, Cost)> = HashMap::new();
    let credit = Credit::new(profile);
    for row in profile.rows.iter().filter(|row| view.events.contains(&row.event)) {
        let stack = profile.stack(row.stack);
        let is_wait = profile.events[row.event].time.is_some_and(TimeKind::is_wait);
        // A script's Self takes in the native code that it runs, which keeps its own.
        let script = credit.innermost_script(row).filter(|&id| !is_wait && id != row.leaf);
        let credited =
            [if is_wait { credit.of(row).0 } else { row.leaf }].into_iter().chain(script);
        let callers = stack.iter().map(|&id| (id, Cost::default()));
        for (id, cost) in callers.chain(credited.map(|id| (id, Cost::of(profile, row, true)))) {
            if let Some(function) = of_frame[id.0 as usize] {
                costs.entry(function.key()).or_insert((function, Cost::default())).1.add(cost);
            }
        }
    }
    let mut functions: Vec<_> = costs.into_values().collect();
    functions.sort_by_key(|(function, cost)| (Reverse((cost.own, cost.blocked)), function.key()));
    functions
}
