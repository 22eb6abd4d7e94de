//! Gives samples and waits their frames. Copies are unwound here, and teach the kernel its rules.

mod copies;
#[cfg(all(test, target_arch = "x86_64"))]
mod in_user_space;
mod known;
mod teacher;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use dwell_format::attr::flag;
use dwell_kernel::tracer::{self, MAX_WAIT_FRAMES, StackEnd, Wake};
use dwell_symbols::{Binary, Unwinder, Visit};
use dwell_tasks::Space;

use self::known::Known;
pub use self::teacher::RuleStore;
use self::teacher::Teacher;
use crate::plan::Shape;
use crate::runtimes::{Runtimes, Unwinding};
use crate::stream::{End, Event, Fields, Frame, Kind, Loss, Sample, Stack, Wait};

/// A thread is worth starting for this many bytes of stack copies.
const BYTES_PER_WORKER: usize = 4 << 20;
const MOST_WORKERS: usize = 8;
/// In checkpoints. An unwinder remembers the rules of binaries that are long gone.
const UNWINDER_LIFE: u32 = 32;
/// For a wait with frames of Python or Java, each of which may take several native ones.
const MOST_MIXED_FRAMES: usize = 3072;

pub struct Stacks {
    shapes: Vec<Shape>,
    /// One for each thread that may unwind.
    unwinders: Vec<Unwinder>,
    known: Known,
    teacher: Option<Teacher>,
    runtimes: Runtimes,
    frame_pointers_only: bool,
    /// Since the unwinders were new.
    checkpoints: u32,
}

impl Stacks {
    pub fn new(
        shapes: Vec<Shape>,
        rules: Option<Box<dyn RuleStore>>,
        runtimes: Runtimes,
        frame_pointers_only: bool,
    ) -> Self {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
        let unwinders = (0..workers).map(|_| Unwinder::default()).collect();
        Self {
            shapes,
            unwinders,
            known: Known::default(),
            teacher: rules.map(Teacher::new),
            runtimes,
            frame_pointers_only,
            checkpoints: 0,
        }
    }

    /// Takes the stacks and copies out of the events, and puts their frames where they belong.
    /// Gives the events that the runtimes have to add.
    pub fn resolve(&mut self, events: &mut Vec<Event>) -> Vec<Event> {
        events.retain_mut(|event| {
            self.runtimes.observe(event);
            match &mut event.kind {
                Kind::Walked(walked) => {
                    self.known.add_walked(walked.id, known::stack_of(walked, &mut self.runtimes))
                }
                Kind::Copy(copy, space) => {
                    let Err(error) = self.unwind(copy, &space.take().unwrap_or_default()) else {
                        return false;
                    };
                    event.kind = Kind::Loss(Loss::RulesRefused(error.to_string()).into());
                }
                Kind::Sample(Sample { event, fields: Fields::Walked(walked), stack, .. }) => {
                    *stack = Some(self.stack_of_walked(walked, *event as usize).into());
                }
                Kind::Wait(wait) => self.fill_ended(wait),
                Kind::Checkpoint(checkpoint) => {
                    checkpoint.totals.iter_mut().for_each(|total| self.fill_ended(total));
                    checkpoint
                        .open
                        .iter_mut()
                        .for_each(|(wait, frames)| self.fill_open(wait, frames));
                    self.known.begin_epoch();
                    self.runtimes.begin_epoch();
                    self.checkpoints = (self.checkpoints + 1) % UNWINDER_LIFE;
                    if self.checkpoints == 0 {
                        self.unwinders.fill_with(Unwinder::default);
                    }
                }
                _ => {}
            }
            !matches!(event.kind, Kind::Walked(_) | Kind::Hints(_) | Kind::Facts(_))
        });
        self.unwind_records(events);
        self.runtimes.take_remarks()
    }

    /// Keeps the frames even if the rules cannot be loaded.
    fn unwind(
        &mut self,
        copy: &tracer::StackCopy,
        space: &Space,
    ) -> Result<(), dwell_kernel::bpf::Error> {
        let unwinder = &mut self.unwinders[0];
        let mut unwinding = Unwinding { copy, space, hints: Vec::new() };
        let guide = |visit: &Visit| self.runtimes.visit(visit, &mut unwinding);
        let (addresses, end) = match self.frame_pointers_only {
            true => (copies::follow_frame_pointers(copy), End::Whole),
            false => copies::of_walker(copy, space, unwinder, guide),
        };
        let (frames, end) = self.runtimes.name_copy(unwinding, &addresses, end);
        // The same addresses may be other code in another version of the space.
        self.known.add_copied(copy.id, Stack { key: hash(&frames, space.version), frames, end });
        let Some((teacher, miss)) = self.teacher.as_mut().zip(copy.miss) else { return Ok(()) };
        let callers = addresses.iter().skip(1).map(|address| address.wrapping_sub(1));
        teacher.teach(miss, callers, space, unwinder, &mut |binary: &Binary| {
            self.runtimes.mark(binary)
        })
    }

    fn stack_of_walked(&mut self, sample: &tracer::Sample, event: usize) -> Stack {
        let shape = &self.shapes[event];
        let mut stack = known::stack_of(&sample.user, &mut self.runtimes);
        if let Some(rest) =
            (sample.user.end == StackEnd::Copied).then(|| self.known.get(sample.user.id)).flatten()
        {
            self.known.release(sample.user.id);
            stack.frames.extend_from_slice(&rest.frames);
            stack.end = rest.end.or(stack.end);
        }
        if !shape.stored.has_flag(flag::EXCLUDE_CALLCHAIN_KERNEL) {
            stack.frames.splice(..0, sample.kernel_frames.iter().copied().map(Frame::Kernel));
        }
        limit_sample(&mut stack, shape);
        stack
    }

    fn fill(&mut self, wait: &mut Wait) {
        let mut user_stack = |id| {
            let mut stack = self.known.get(id)?;
            // As the kernel's walk would cut it, so that both give one stack.
            let is_mixed = || stack.frames.iter().any(|it| matches!(it, Frame::Runtime { .. }));
            let is_long = stack.frames.len() > MAX_WAIT_FRAMES;
            let most = if is_long && is_mixed() { MOST_MIXED_FRAMES } else { MAX_WAIT_FRAMES };
            if stack.frames.len() > most {
                let stack = Arc::make_mut(&mut stack);
                stack.frames.truncate(most);
                stack.end = End::CutAtDepth(most as u16);
            }
            Some(stack)
        };
        wait.user = user_stack(wait.measured.user_stack);
        if let Wake::Thread { stack, .. } = wait.measured.wake {
            wait.waker = user_stack(stack);
        }
        wait.kernel =
            self.known.get(wait.measured.kernel_stack).filter(|stack| stack.end == End::Whole);
    }

    fn fill_ended(&mut self, wait: &mut Wait) {
        self.fill(wait);
        self.known.release(wait.measured.user_stack);
        if let Wake::Thread { stack, .. } = wait.measured.wake {
            self.known.release(stack);
        }
    }

    fn fill_open(&mut self, wait: &mut Wait, kernel_frames: &[u64]) {
        self.fill(wait);
        if !kernel_frames.is_empty() {
            let frames: Vec<_> = kernel_frames.iter().copied().map(Frame::Kernel).collect();
            wait.kernel = Some(Stack { key: hash(&frames, 0), frames, end: End::Whole }.into());
        }
    }

    /// The kernel's own samples depend on nothing else, so many of them are shared out.
    fn unwind_records(&mut self, events: &mut [Event]) {
        let size = |event: &Event| match &event.kind {
            Kind::Sample(Sample { fields: Fields::Recorded(record), space: Some(_), .. }) => {
                record.range.len()
            }
            _ => 0,
        };
        let workers = (events.iter().map(size).sum::<usize>() / BYTES_PER_WORKER)
            .clamp(1, self.unwinders.len());
        let shapes = &self.shapes[..];
        let work = move |(unwinder, share): (&mut Unwinder, &mut [Event])| {
            for event in share {
                if let Kind::Sample(Sample {
                    event,
                    fields: Fields::Recorded(record),
                    space,
                    stack,
                    ..
                }) = &mut event.kind
                {
                    let shape = &shapes[*event as usize];
                    *stack = copies::of_record(record, shape, space.take().as_deref(), unwinder)
                        .map(Box::new);
                    stack.iter_mut().for_each(|stack| limit_sample(stack, shape));
                }
            }
        };
        let share_size = events.len().div_ceil(workers).max(1);
        let mut shares = self.unwinders.iter_mut().zip(events.chunks_mut(share_size));
        let Some(own) = shares.next() else { return };
        std::thread::scope(|scope| {
            shares.for_each(|share| drop(scope.spawn(move || work(share))));
            work(own);
        });
    }
}

/// The mark of a cut counts as a frame, since perf reads no more than the limit.
fn limit_sample(stack: &mut Stack, shape: &Shape) {
    if stack.frames.len() + usize::from(!matches!(stack.end, End::Whole | End::Guessed))
        > shape.most_frames
    {
        stack.frames.truncate(shape.most_frames.saturating_sub(1));
        stack.end = End::CutAtDepth(shape.most_frames as u16);
    }
}

fn hash(frames: &[Frame], seed: u64) -> u64 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    (frames, seed).hash(&mut hasher);
    hasher.finish()
}
