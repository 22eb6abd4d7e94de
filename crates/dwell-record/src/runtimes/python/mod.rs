//! The frames of CPython. `bpf/python.h` says what each hint carries.

mod builds;
mod code;
mod fuzzing;
mod lines;
mod live;
mod objects;
mod outline;
mod placing;
mod sources;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use dwell_format::notes::{Place, RuntimeFrame};
use dwell_kernel::tracer::python::{self as sent, Layout, Style, Tables};
use dwell_kernel::tracer::{Facts, Hint, HintKind, Mark, StackCopy};
use dwell_symbols::{Exports, Step, Visit};
use hashbrown::HashMap;
use zerocopy::IntoBytes;

use self::code::Code;
pub use self::fuzzing::fuzz;
use self::placing::{Host, Run};
use self::sources::Sources;
use super::memory::Live;
use super::{Draft, Remarks, Runtime, Unwinding};
use crate::stream::End;

const RUNTIME: &str = "[Python]";
/// The walker sends a code object again every 16 epochs while it is in use.
const EPOCHS_KEPT: u32 = 20;

pub struct Python {
    tables: Tables,
    /// In the order of their marks.
    layouts: Vec<Layout>,
    /// By id, each with the epoch in which it came.
    codes: HashMap<u64, (Code, u32)>,
    /// The name that each thread was last given, with that epoch.
    threads: HashMap<u32, (String, u32)>,
    sources: Sources,
    epoch: u32,
    gil_wait: Arc<RuntimeFrame>,
    unknown: Arc<RuntimeFrame>,
}

impl Python {
    pub fn new(tables: Tables) -> Self {
        let label = |text| RuntimeFrame::new(RUNTIME, Place::label(text), Vec::new()).into();
        let (layouts, codes, threads, sources, epoch) = Default::default();
        let (gil_wait, unknown) = (label("[GIL wait]"), label("[unknown Python function]"));
        Self { tables, layouts, codes, threads, sources, epoch, gil_wait, unknown }
    }

    fn layout(&self, mark: Mark) -> Option<Layout> {
        self.layouts.get(usize::from(mark.0.checked_sub(Mark::FIRST_PYTHON.0)?)).copied()
    }

    fn mark(&mut self, layout: Layout) -> Result<Mark, String> {
        let known = self.layouts.iter().position(|known| known.as_bytes() == layout.as_bytes());
        let number = known.unwrap_or(self.layouts.len()) + usize::from(Mark::FIRST_PYTHON.0);
        let mark = Mark(number.try_into().map_err(|_| "too many builds of it have run")?);
        if known.is_none() {
            self.tables.set_layout(mark, &layout).map_err(|error| error.to_string())?;
            self.layouts.push(layout);
        }
        Ok(mark)
    }

    fn learn_code(&mut self, pid: u32, sent: &sent::Code) -> Option<()> {
        let layout = self.layout(sent.mark)?;
        let mut code = Code::of(sent, &layout, || Live::open(pid).ok())?;
        if layout.minor <= 10
            && let Some(name) = self.sources.qualified(pid, &code.file, &code.name, code.first_line)
        {
            code.name = name;
        }
        self.codes.insert(sent.id, (code, self.epoch));
        Some(())
    }

    fn name_thread(
        &mut self,
        pid: u32,
        tid: u32,
        thread: sent::Thread,
        remarks: &mut Remarks,
    ) -> Option<()> {
        self.codes.get(&thread.code).filter(|(code, _)| pid != tid && code.starts_thread())?;
        let (layout, memory) = (self.layout(Mark(thread.mark as u8))?, Live::open(pid).ok()?);
        let name = objects::attribute(&memory, &layout, thread.first_variable, "_name")?;
        let name = objects::string(&memory, &layout, name)?;
        if self.threads.insert(tid, (name.clone(), self.epoch)).is_none_or(|(old, _)| old != name) {
            remarks.name_thread(pid, tid, thread.time, name.into_bytes());
        }
        Some(())
    }

    /// The hints of a thread for which the walker sent none, if it has not run since.
    fn read_waiting(
        &mut self,
        copy: &StackCopy,
        mark: Mark,
        remarks: &mut Remarks,
    ) -> Option<Vec<Hint>> {
        let memory = Live::open(copy.pid).ok().filter(|_| live::still_waits(copy))?;
        let reader = live::Reader { memory: &memory, layout: &self.layout(mark)?, mark };
        let mut found = reader.read(copy.thread_pointer, live::awaited_futex(copy))?;
        let id_of = |address: u64| xxhash_rust::xxh3::xxh3_64([address, copy.id.0].as_bytes());
        for code in found.codes {
            self.learn_code(copy.pid, &sent::Code { id: id_of(code.id), ..code });
        }
        let mut code = 0;
        for hint in found.hints.iter_mut().filter(|it| it.kind() == HintKind::HINT_PYTHON_FRAME) {
            hint.value = id_of(hint.value);
            code = hint.value;
        }
        live::still_waits(copy).then_some(())?;
        let thread = sent::Thread {
            code,
            first_variable: found.first_variable,
            time: copy.time,
            mark: mark.0.into(),
        };
        self.name_thread(copy.pid, copy.tid, thread, remarks);
        Some(found.hints)
    }

    /// Also says whether every frame has its name.
    fn runs(&mut self, hints: &[Hint], is_one_each: bool) -> (Vec<Run>, bool) {
        let (mut runs, mut run, mut is_named) = (Vec::new(), Run::default(), true);
        for hint in hints {
            match (hint.kind(), self.codes.get_mut(&hint.value)) {
                (HintKind::HINT_PYTHON_FRAME, Some((code, _))) if code.is_shim() => {}
                (HintKind::HINT_PYTHON_FRAME, Some((code, _))) => {
                    run.frames.push(code.frame_at(hint.more))
                }
                (HintKind::HINT_PYTHON_FRAME, None) => {
                    run.frames.push(self.unknown.clone());
                    is_named = false;
                }
                (HintKind::HINT_PYTHON_ENTRY, _) => run.entry = Some(hint.value),
                _ => continue,
            }
            if is_one_each || run.entry.is_some() {
                runs.push(std::mem::take(&mut run));
            }
        }
        runs.push(run);
        runs.retain(|run| !run.frames.is_empty());
        (runs, is_named)
    }
}

fn is_host(hint: &&Hint) -> bool {
    hint.kind() == HintKind::HINT_PYTHON_HOST
}

fn mark_of_host(host: &Hint) -> Mark {
    Mark((host.more / 2) as u8)
}

impl Runtime for Python {
    fn recognise(&mut self, exports: &Exports, remarks: &mut Remarks) -> Option<Mark> {
        let layout =
            builds::layout_of(exports).or_else(|| builds::greenlet_layout(exports).map(Ok))?;
        let mark = layout.and_then(|layout| self.mark(layout));
        mark.map_err(|reason| remarks.refuse("Python", &reason)).ok()
    }

    fn visit(
        &mut self,
        visit: &Visit,
        mark: Option<Mark>,
        unwinding: &mut Unwinding,
        _: &mut Remarks,
    ) -> Step {
        if let Some((mark, layout)) = mark.and_then(|mark| Some((mark, self.layout(mark)?))) {
            let is_inside =
                |&[start, length]: &[u32; 2]| (visit.offset as u32).wrapping_sub(start) < length;
            let is_loop = layout.loops.iter().any(is_inside);
            if Style(layout.style.into()) == Style::PYTHON_GREENLET {
                return if is_loop {
                    Step::End(dwell_symbols::End::Complete)
                } else {
                    Step::Native
                };
            }
            let more = 2 * u32::from(mark.0) + u32::from(is_loop);
            let host =
                Hint::new(HintKind::HINT_PYTHON_HOST, visit.depth, visit.registers.sp(), more);
            unwinding.hints.extend((is_loop || layout.minor > 10).then_some(host));
        }
        Step::Native
    }

    fn finish_copy(&mut self, unwinding: &mut Unwinding, sent: &[Hint], remarks: &mut Remarks) {
        let of_frames = HintKind::HINT_PYTHON_FRAME.0..=HintKind::HINT_PYTHON_END.0;
        let mut frames: Vec<_> =
            sent.iter().filter(|it| of_frames.contains(&it.kind().0)).copied().collect();
        if frames.is_empty()
            && let Some(mark) = unwinding.hints.iter().find(is_host).map(mark_of_host)
        {
            frames = self.read_waiting(unwinding.copy, mark, remarks).unwrap_or_default();
        }
        unwinding.hints.extend(frames);
    }

    fn hear(&mut self, facts: &Facts, remarks: &mut Remarks) {
        if let Some(code) = sent::Code::of(facts) {
            self.learn_code(facts.pid, &code);
        } else if let Some(thread) = sent::Thread::of(facts) {
            self.name_thread(facts.pid, facts.tid, thread, remarks);
        }
    }

    fn name(&mut self, draft: &mut Draft, _: &mut Remarks) {
        let hints = draft.hints;
        let find = |kind| hints.iter().find(|hint| hint.kind() == kind);
        let layout = hints.iter().find(is_host).and_then(|host| self.layout(mark_of_host(host)));
        let (runs, is_named) = self.runs(hints, layout.is_some_and(|layout| layout.minor <= 10));
        let host =
            |it: &Hint| Host { depth: it.depth.into(), sp: it.value, is_loop: it.more & 1 != 0 };
        let hosts = hints.iter().filter(is_host).map(host);
        let hosts: Vec<_> = hosts.filter(|host| host.depth < draft.slots.len()).collect();
        let count = runs.iter().map(|run| run.frames.len()).sum::<usize>();
        let last_host = placing::place(draft, &hosts, runs);
        if find(HintKind::HINT_PYTHON_GIL).is_some() {
            placing::mark_inside(draft, &hosts, self.gil_wait.clone());
        }
        let cut = match find(HintKind::HINT_PYTHON_END).map(|end| end.more) {
            Some(0) if is_named => return,
            None if count == 0 && !hosts.iter().any(|host| host.is_loop) => return,
            None if count > 0 => End::CutAtDepth(count as u16),
            Some(1) if count > 0 => End::CutUnwinding,
            _ => return draft.end = draft.end.or(End::WithoutRuntime),
        };
        // What lies further out would seem to have called the last Python frame.
        draft.slots.truncate(last_host.map_or(usize::MAX, |depth| depth + 1));
        draft.end = cut;
    }

    fn begin_epoch(&mut self) {
        self.epoch += 1;
        self.codes.retain(|_, (_, epoch)| *epoch + EPOCHS_KEPT > self.epoch);
        self.threads.retain(|_, (_, epoch)| *epoch + EPOCHS_KEPT > self.epoch);
        self.sources.begin_epoch();
    }
}
