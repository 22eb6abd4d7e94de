//! The frames of Java, from HotSpot's code cache and interpreter.
//!
//! The walker asks about each process in which it meets generated code or a JVM's library. Given the
//! `layout`, it steps through Java frames and leaves a `note` of each, which `names` looks up.

mod code;
mod fuzz;
mod jvm;
mod layout;
mod methods;
mod names;
mod note;
mod peek;
mod streams;
mod tables;
#[cfg(test)]
mod tests;
mod threads;
mod unloading;
mod unwind;

use dwell_kernel::tracer::hotspot::{JavaHint, JavaSubject, Shape, State, Tables};
use dwell_kernel::tracer::{Facts, Hint, Mark};
use dwell_symbols::{Exports, Source, Step, Visit};
use dwell_tasks::Space;
use hashbrown::HashMap;

pub use self::fuzz::fuzz;
use self::jvm::{Jvm, Starting};
use self::layout::Unusable;
use self::note::Note;
use self::unwind::{Frame, Unwinder};
use super::{Draft, Remarks, Runtime, Unwinding};
use crate::stream::End;

/// For so long after its last stack or its exit, we keep what we know of a process.
const EPOCHS_KEPT: u32 = 8;

enum Kind {
    /// It has no JVM yet.
    Other,
    /// Its JVM's tables cannot be read: it has only just begun, or has exited.
    Unread,
    Starting(Box<Starting>),
    Refused,
    Running(Box<Jvm>),
}

struct Process {
    image: u64,
    kind: Kind,
    last_epoch: u32,
}

pub struct Hotspot {
    tables: Tables,
    processes: HashMap<u32, Process>,
    epoch: u32,
    /// The copy for which we last looked at its process, which is done once for each.
    last_copy: u64,
}

impl Hotspot {
    pub fn new(tables: Tables) -> Self {
        Self { tables, processes: HashMap::new(), epoch: 0, last_copy: 0 }
    }

    /// Finds out what the process of a copy is, and tells the walker of any change. `library` is an
    /// address in a JVM's library, if the stack has one.
    fn meet(
        &mut self,
        unwinding: &Unwinding,
        library: Option<u64>,
        remarks: &mut Remarks,
    ) -> &mut Kind {
        let (pid, image) = (unwinding.copy.pid, unwinding.copy.image);
        let new = || Process { image, kind: Kind::Other, last_epoch: 0 };
        let process = self.processes.entry(pid).or_insert_with(new);
        let is_new = process.image != image || process.last_epoch == 0;
        if process.image != image {
            *process = new();
        }
        process.last_epoch = self.epoch + 1;
        let is_settled = match process.kind {
            Kind::Other => !is_new && library.is_none(),
            Kind::Unread | Kind::Starting(_) => self.last_copy == unwinding.copy.id.0,
            Kind::Refused | Kind::Running(_) => true,
        };
        if !is_settled {
            self.last_copy = unwinding.copy.id.0;
            let before = std::mem::replace(&mut process.kind, Kind::Other);
            process.kind =
                advance(before, pid, unwinding.space, library).unwrap_or_else(|reason| {
                    remarks.refuse("Java", &reason);
                    Kind::Refused
                });
            process.describe(&self.tables, remarks);
        }
        &mut process.kind
    }

    fn jvm(&mut self, pid: u32) -> Option<&mut Jvm> {
        match &mut self.processes.get_mut(&pid)?.kind {
            Kind::Running(jvm) => Some(jvm),
            _ => None,
        }
    }
}

impl Process {
    fn describe(&self, tables: &Tables, remarks: &mut Remarks) {
        let (state, shape) = match &self.kind {
            Kind::Running(jvm) => (State::HOTSPOT_READY, jvm.layout.shape),
            Kind::Refused => (State::HOTSPOT_REFUSED, Shape::default()),
            _ => (State::HOTSPOT_ABSENT, Shape::default()),
        };
        if let Err(error) = tables.describe(self.image, state, shape) {
            remarks.refuse("Java", &error.to_string());
        }
    }
}

/// Takes a process as far as it can go now. The error is the reason for refusing it.
fn advance(kind: Kind, pid: u32, space: &Space, library: Option<u64>) -> Result<Kind, String> {
    let by_name = || space.maps().find(|map| map.image.dso.short_name.starts_with("libjvm.so"));
    let starting = match (kind, library.or_else(|| by_name().map(|map| map.start))) {
        (Kind::Starting(starting), _) => starting,
        (_, None) => return Ok(Kind::Other),
        (_, Some(address)) => match Starting::open(pid, space, address) {
            Ok(starting) => starting.into(),
            Err(Unusable::ForNow) => return Ok(Kind::Unread),
            Err(Unusable::ForGood(reason)) => return Err(reason),
        },
    };
    match starting.layout() {
        Ok(layout) => Ok(Kind::Running(starting.finish(layout).into())),
        Err(Unusable::ForNow) => Ok(Kind::Starting(starting)),
        Err(Unusable::ForGood(reason)) => Err(reason),
    }
}

impl Runtime for Hotspot {
    fn recognise(&mut self, exports: &Exports, _: &mut Remarks) -> Option<Mark> {
        exports.find(jvm::SIGNATURE).map(|_| Mark::HOTSPOT)
    }

    fn visit(
        &mut self,
        visit: &Visit,
        mark: Option<Mark>,
        unwinding: &mut Unwinding,
        remarks: &mut Remarks,
    ) -> Step {
        let (copy, registers) = (unwinding.copy, visit.registers);
        let is_in_library = mark == Some(Mark::HOTSPOT);
        let source = || unwinding.space.map_at(registers.pc())?.image.source.as_ref();
        if !is_in_library
            && !matches!(source(), Some(Source::JitMap { .. } | Source::JitDump { .. }))
        {
            return Step::Native;
        }
        let jvm = match self.meet(unwinding, is_in_library.then_some(registers.pc()), remarks) {
            Kind::Running(jvm) if jvm.layout.shape.code.contains(registers.pc()) => jvm,
            Kind::Unread if !is_in_library => {
                unwinding.hints.push(Note::Unknown.hint(visit.depth));
                return Step::Native;
            }
            Kind::Starting(_) if !is_in_library => {
                unwinding.hints.push(Note::NAMELESS_STUB.hint(visit.depth));
                return Step::Native;
            }
            _ => return Step::Native,
        };
        // A resumed copy begins with the call, and not with its return address.
        let is_resumed = visit.depth == 0 && copy.start.is_return_address;
        let frame = Frame {
            pc: if is_resumed { copy.start.pc } else { registers.pc() },
            sp: registers.sp(),
            fp: registers.fp().unwrap_or(0),
            is_return_address: visit.is_return_address || is_resumed,
        };
        let stack = |address| copy.word(address);
        let (note, caller) =
            Unwinder { memory: &jvm.memory, shape: &jvm.layout.shape, stack }.step(frame);
        // Under a Java frame, readers hide the stub that called it.
        let note = note.or(unwinding.hints.is_empty().then_some(Note::NAMELESS_STUB));
        unwinding.hints.extend(note.map(|note| note.hint(visit.depth)));
        match caller {
            Some(Frame { pc, sp, fp, .. }) => Step::To { pc, sp, fp },
            None => Step::End(dwell_symbols::End::Failed),
        }
    }

    fn finish_copy(&mut self, unwinding: &mut Unwinding, sent: &[Hint], remarks: &mut Remarks) {
        let copy = unwinding.copy;
        // The walker may have forgotten the answer, or we may not have come as far as it did.
        if let Some(question) = sent.iter().find(|it| it.kind().0 == JavaHint::HINT_JAVA_QUESTION.0)
        {
            self.meet(unwinding, Some(question.value).filter(|address| *address != 0), remarks);
            self.processes[&copy.pid].describe(&self.tables, remarks);
        }
        let Some(jvm) = self.jvm(copy.pid) else { return };
        // The walker tells of other threads itself, but has not seen those that it finds waiting.
        if copy.miss.is_none() {
            jvm.name_thread((copy.pid, copy.tid), copy.thread_pointer, copy.time, remarks);
        }
        let archive = jvm.layout.shape.archive;
        let may_be_freed = |hint: &&mut Hint| match Note::of(hint) {
            Some(Note::Interpreted { method, .. }) => !archive.contains(method),
            note => matches!(note, Some(Note::Compiled { .. })),
        };
        let mut doubtful = unwinding.hints.iter_mut().filter(may_be_freed).peekable();
        if doubtful.peek().is_some()
            && jvm.quiet_since().is_none_or(|since| since > copy.time)
            && !unloading::still_sleeps(copy.tid, copy.switches)
        {
            doubtful.for_each(|hint| *hint = Note::Unknown.hint(hint.depth.into()));
        }
    }

    fn hear(&mut self, facts: &Facts, remarks: &mut Remarks) {
        let Some(jvm) = self.jvm(facts.pid) else { return };
        match (JavaSubject(facts.subject.0), facts.bytes.first_chunk().copied()) {
            (JavaSubject::SUBJECT_JAVA_THREAD, Some(pointer)) => {
                let pointer = u64::from_ne_bytes(pointer);
                jvm.name_thread((facts.pid, facts.tid), pointer, facts.time, remarks)
            }
            // The sooner an unloading is seen, the fewer copies are in doubt.
            (JavaSubject::SUBJECT_JAVA_NEWS, _) => drop(jvm.quiet_since()),
            _ => {}
        }
    }

    fn name(&mut self, draft: &mut Draft, _: &mut Remarks) {
        let mut jvm = self.jvm(draft.pid);
        for hint in draft.hints {
            let slot = draft.slots.get_mut(usize::from(hint.depth));
            let Some((note, slot)) = Note::of(hint).zip(slot) else { continue };
            let frame =
                jvm.as_mut().and_then(|jvm| jvm.names.frame(&jvm.memory, &jvm.layout, note));
            slot.hosted.push(frame.unwrap_or_else(|| match note {
                Note::Stub { .. } | Note::BetweenMethods => names::label("[stub]"),
                _ => {
                    draft.end = draft.end.or(End::WithoutRuntime);
                    names::label("[unknown Java method]")
                }
            }));
        }
    }

    fn begin_epoch(&mut self) {
        self.epoch += 1;
        self.processes.retain(|_, process| {
            if let Kind::Running(jvm) = &mut process.kind
                && jvm.is_running()
            {
                jvm.names.begin_epoch();
                jvm.quiet_since();
                process.last_epoch = self.epoch;
            }
            process.last_epoch + EPOCHS_KEPT > self.epoch
        });
    }
}
