//! The seam for language runtimes. Each is a module here, and a header in the BPF programs.
//!
//! The walker notes *hints* about a stack, such as the code object of each Python frame. A runtime
//! turns those into named frames among the native ones. For a copy it notes the hints itself.

mod draft;
mod hotspot;
mod memory;
mod python;
mod remarks;
mod unseen;

use std::sync::Arc;

use dwell_kernel::tracer::{Facts, Hint, Hints, Mark, RuntimeTables, StackCopy};
use dwell_symbols::{Binary, Exports, Step, Visit};
use dwell_tasks::Space;
use hashbrown::HashMap;

pub use self::draft::Draft;
pub use self::remarks::Remarks;
pub use self::unseen::Unseen;
use crate::stream::{End, Event, Fields, Frame, Kind};

/// For the fuzz targets.
pub mod fuzz {
    pub use super::hotspot::fuzz as hotspot;
    pub use super::python::fuzz as python;
}

/// Past this many, binaries are looked at anew.
const MOST_BINARIES: usize = 1 << 12;

/// A copy that is being unwound.
pub struct Unwinding<'a> {
    pub copy: &'a StackCopy,
    pub space: &'a Space,
    /// Those that the runtimes have noted so far.
    pub hints: Vec<Hint>,
}

pub trait Runtime: Send {
    /// Asked once for each binary that a stack passes through, before the walker has its rules.
    fn recognise(&mut self, exports: &Exports, remarks: &mut Remarks) -> Option<Mark>;

    /// The twin of the walker's hook, for each frame of a copy. `mark` is that of its binary.
    fn visit(
        &mut self,
        _: &Visit,
        _mark: Option<Mark>,
        _: &mut Unwinding,
        _: &mut Remarks,
    ) -> Step {
        Step::Native
    }

    /// After the last frame of a copy. `sent` are the hints that the walker sent with it.
    fn finish_copy(&mut self, _: &mut Unwinding, _sent: &[Hint], _: &mut Remarks) {}

    /// Takes what its side in the kernel has sent, and passes over another's.
    fn hear(&mut self, _: &Facts, _: &mut Remarks) {}

    /// Puts its frames in, as soon as a stack that has hints arrives.
    fn name(&mut self, draft: &mut Draft, remarks: &mut Remarks);

    /// Called about once a second, to forget what is no longer used.
    fn begin_epoch(&mut self) {}
}

#[derive(Default)]
pub struct Runtimes {
    all: Vec<Box<dyn Runtime>>,
    /// By the binary's serial.
    marks: HashMap<u64, Option<Mark>>,
    /// Of this epoch and the one before.
    hints: [HashMap<u64, Arc<Hints>>; 2],
    unseen: Option<Unseen>,
    remarks: Remarks,
}

impl Runtimes {
    pub fn new(tables: Option<RuntimeTables>, unseen: Option<Unseen>) -> Self {
        let all = |tables: RuntimeTables| -> Vec<Box<dyn Runtime>> {
            vec![
                Box::new(python::Python::new(tables.python)),
                Box::new(hotspot::Hotspot::new(tables.hotspot)),
            ]
        };
        Self { all: tables.map(all).unwrap_or_default(), unseen, ..Self::default() }
    }

    pub fn mark(&mut self, binary: &Binary) -> Option<Mark> {
        if self.all.is_empty() {
            return None;
        }
        *self.marks.entry(binary.serial()).or_insert_with(|| {
            let exports = binary.exports()?;
            self.all.iter_mut().find_map(|runtime| runtime.recognise(&exports, &mut self.remarks))
        })
    }

    /// Sees each event before its stacks are resolved.
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        match (&event.kind, &mut self.unseen) {
            (Kind::Hints(hints), _) => drop(self.hints[0].insert(hints.id, hints.clone())),
            (Kind::Facts(facts), _) => {
                self.all.iter_mut().for_each(|runtime| runtime.hear(facts, &mut self.remarks))
            }
            (Kind::Task(task), Some(unseen)) => unseen.follow(&task.1),
            (Kind::Sample(sample), Some(unseen))
                if matches!(sample.fields, Fields::Recorded(_)) =>
            {
                unseen.sampled(sample.reporter.pid, &mut self.remarks)
            }
            _ => {}
        }
    }

    pub fn begin_epoch(&mut self) {
        self.hints = [HashMap::new(), std::mem::take(&mut self.hints[0])];
        if self.marks.len() > MOST_BINARIES {
            self.marks.clear();
        }
        self.all.iter_mut().for_each(|runtime| runtime.begin_epoch());
    }

    pub fn visit(&mut self, visit: &Visit, unwinding: &mut Unwinding) -> Step {
        if visit.depth == 0 {
            unwinding.hints.clear();
        }
        let mark = self.mark(visit.binary);
        let steps =
            self.all.iter_mut().map(|it| it.visit(visit, mark, unwinding, &mut self.remarks));
        steps.into_iter().find(|step| *step != Step::Native).unwrap_or(Step::Native)
    }

    /// The frames of a copy whose native ones are at `addresses`.
    pub fn name_copy(
        &mut self,
        mut unwinding: Unwinding,
        addresses: &[u64],
        end: End,
    ) -> (Vec<Frame>, End) {
        let sent = self.hints(unwinding.copy.hints);
        for runtime in &mut self.all {
            let sent = sent.as_ref().map_or(&[][..], |hints| &hints.list);
            runtime.finish_copy(&mut unwinding, sent, &mut self.remarks);
        }
        self.name(Draft::new(unwinding.copy.pid, &unwinding.hints, addresses, end))
    }

    /// The frames of a walked stack, given the id of its hints.
    pub fn name_walked(&mut self, hints: u64, addresses: &[u64], end: End) -> (Vec<Frame>, End) {
        match self.hints(hints) {
            Some(hints) => self.name(Draft::new(hints.pid, &hints.list, addresses, end)),
            None => self.name(Draft::new(0, &[], addresses, end.or(End::WithoutRuntime))),
        }
    }

    fn hints(&self, id: u64) -> Option<Arc<Hints>> {
        self.hints.iter().find_map(|hints| hints.get(&id)).cloned()
    }

    fn name(&mut self, mut draft: Draft) -> (Vec<Frame>, End) {
        for runtime in self.all.iter_mut().filter(|_| !draft.hints.is_empty()).collect::<Vec<_>>() {
            runtime.name(&mut draft, &mut self.remarks);
        }
        let end = draft.end;
        (draft.frames(), end)
    }

    /// Names of threads and refusals, since the last call.
    pub fn take_remarks(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.remarks.events)
    }
}
