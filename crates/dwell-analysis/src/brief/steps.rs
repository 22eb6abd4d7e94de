//! Stacks taken apart into single functions, and put together again.

use std::sync::Arc;

use hashbrown::HashMap;

use super::plumbing::{self, Part, binary_label};
use super::recursion::with_depth;
use super::roles::{Call, Company, Role, without_version};
use crate::intern::Stacks;
use crate::{Dso, Frame, FrameId, Inlined, Profile, StackId, Symbol};

/// One function on a stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub function: usize,
    /// `None` for a label that stands for several frames.
    site: Option<Site>,
}

#[derive(Clone, Copy, Debug)]
struct Site {
    frame: FrameId,
    /// An index into the frame's inlined functions, or their count for the function that holds them.
    level: usize,
    /// Of the frame on its stack.
    position: usize,
}

pub(super) struct Function {
    pub name: Option<Arc<str>>,
    pub dso: Arc<Dso>,
    pub is_kernel: bool,
    pub role: Role,
    /// The most times that one stack held it, if it was ever folded.
    pub depth: usize,
    /// Of its symbol, if it is not always inlined.
    start: u64,
}

/// A name and a binary. Python's modules reuse names, so there the symbol's start counts too.
type Identity = (Option<Arc<str>>, Arc<Dso>, u64);

pub(super) struct Functions {
    all: Vec<Function>,
    numbers: HashMap<Identity, usize>,
    /// For each frame, innermost first.
    of_frame: Vec<Vec<usize>>,
    no_binary: Arc<Dso>,
}

impl Functions {
    pub fn new(profile: &Profile, drops_versions: bool) -> Self {
        let name: Arc<str> = "[unknown]".into();
        let no_binary = Arc::new(Dso { path: name.clone(), short_name: name, build_id: vec![] });
        let mut table = Self { all: vec![], numbers: HashMap::new(), of_frame: vec![], no_binary };
        let shown = |name: &Arc<str>| match without_version(name) {
            plain if drops_versions && plain.len() < name.len() => plain.into(),
            _ => name.clone(),
        };
        for frame in &profile.frames {
            let inlined = frame.inlined.iter().map(|inlined| Some(&inlined.name));
            let names = inlined.chain([frame.symbol.as_ref().map(|symbol| &symbol.name)]);
            let symbol = frame.symbol.as_ref().filter(|_| &*frame.dso.path == "[Python]");
            let number = |(name, call): (Option<_>, Call)| {
                let identity =
                    (name.map(shown), frame.dso.clone(), symbol.map_or(0, |it| it.start));
                table.number(identity, frame.is_kernel, call.role)
            };
            let numbers: Vec<usize> = names.zip(Call::all_at(frame)).map(number).collect();
            if let Some(symbol) = &frame.symbol {
                table.all[numbers[frame.inlined.len()]].start = symbol.start;
            }
            table.of_frame.push(numbers);
        }
        table
    }

    fn number(&mut self, identity: Identity, is_kernel: bool, role: Role) -> usize {
        *self.numbers.entry(identity).or_insert_with_key(|(name, dso, _)| {
            let (name, dso) = (name.clone(), dso.clone());
            self.all.push(Function { name, dso, is_kernel, role, depth: 0, start: 0 });
            self.all.len() - 1
        })
    }

    pub fn all(&self) -> &[Function] {
        &self.all
    }

    pub fn of(&self, step: &Step) -> &Function {
        &self.all[step.function]
    }

    pub fn note_depth(&mut self, function: usize, depth: usize) {
        let deepest = &mut self.all[function].depth;
        *deepest = depth.max(*deepest);
    }

    /// A step that reads `text`, in the binary of `like`.
    pub fn label(&mut self, text: &str, like: Option<&Step>) -> Step {
        let like = like.map(|step| self.of(step));
        let is_kernel = like.is_some_and(|function| function.is_kernel);
        let role = like.map_or(Role::Program, |function| function.role);
        let dso = like.map_or(&self.no_binary, |function| &function.dso).clone();
        Step { function: self.number((Some(text.into()), dso, 0), is_kernel, role), site: None }
    }

    /// One thread's stack without its start-up frames, and with one step for each run of the
    /// system's frames, or of frames that have no name.
    pub fn without_plumbing(&mut self, steps: &[Step], is_preempted: bool) -> Vec<Step> {
        let call = |step| {
            let &Function { ref name, ref dso, is_kernel, role, .. } = self.of(step);
            Call { name: name.as_deref(), dso, is_kernel, role }
        };
        let mut calls: Vec<Call> = steps.iter().map(call).collect();
        Company::settle_all(&mut calls);
        let labelled = |part| match part {
            Part::Kept(at) => Some((steps[at], None)),
            Part::Unnamed(at) => Some((steps[at].alone(), Some(binary_label(calls[at].dso)))),
            Part::System(run) => summary(&steps[run.clone()], &calls[run]),
        };
        let mut parts: Vec<_> =
            plumbing::parts(&calls, is_preempted).into_iter().filter_map(labelled).collect();
        if let Some(first) = steps.first().filter(|_| parts.is_empty()) {
            parts.push((first.alone(), Some("[start-up]".to_owned())));
        }
        let step = |(step, label): (Step, Option<String>)| match label {
            Some(label) => Step { site: step.site, ..self.label(&label, Some(&step)) },
            None => step,
        };
        parts.into_iter().map(step).collect()
    }

    /// Outermost first. A sampled frame that the stack lacks is added, so that it keeps its Self.
    pub fn steps(&self, stack: &[FrameId], leaf: FrameId) -> Vec<Step> {
        let functions = |frame: FrameId| &self.of_frame[frame.0 as usize];
        let lacks_leaf = functions(leaf).last() != functions(stack[0]).last();
        let frames = stack.iter().rev().copied().chain(lacks_leaf.then_some(leaf));
        let steps = frames.enumerate().flat_map(|(position, frame)| {
            functions(frame).iter().enumerate().rev().map(move |(level, &function)| Step {
                function,
                site: Some(Site { frame, level, position }),
            })
        });
        steps.collect()
    }
}

impl Step {
    /// As a frame of its own, at no place in the code.
    fn alone(self) -> Self {
        Self { site: None, ..self }
    }
}

/// For a run of the system's steps: the function that the program called, then why the kernel ran.
/// An interpreter's mere work gets no step, and is the Self of the script.
fn summary(run: &[Step], calls: &[Call<'_>]) -> Option<(Step, Option<String>)> {
    let position = |step: &Step| step.site.map(|site| site.position);
    let (step, label) = match (plumbing::called(calls), plumbing::kernel_event(calls)) {
        (Some((at, called)), Some(event)) => (run[at].alone(), format!("{called} {event}")),
        // As a call that is inlined, it would give the Self of its callees to the program.
        (Some((at, called)), None) if position(&run[at]) != run.last().and_then(position) => {
            (run[at].alone(), called.to_owned())
        }
        (Some((at, called)), None) => (run[at], called.to_owned()),
        (None, None) if calls[0].role == Role::Machinery => return None,
        (None, None) => (run[0].alone(), binary_label(calls[0].dso)),
        // In the kernel's binary, so that it is one branch from wherever the kernel was entered.
        (None, Some(event)) => (run[run.len() - 1].alone(), event),
    };
    Some((step, Some(label)))
}

/// What a new frame is made of: an old one if any, and its levels with their functions, outermost
/// first.
type Recipe = (Option<FrameId>, Vec<(usize, usize)>);

#[derive(Default)]
pub(super) struct Assembler {
    frames: HashMap<Recipe, FrameId>,
    numbers: HashMap<Vec<FrameId>, StackId>,
    stacks: Stacks,
}

impl Assembler {
    pub fn stack(&mut self, steps: &[Step]) -> StackId {
        let share_frame = |one: &Step, other: &Step| {
            one.site.zip(other.site).is_some_and(|(one, other)| one.position == other.position)
        };
        let frames = steps.chunk_by(share_frame).rev().map(|steps| {
            let level = |step: &Step| (step.site.map_or(0, |site| site.level), step.function);
            let recipe = (steps[0].site.map(|site| site.frame), steps.iter().map(level).collect());
            let next = FrameId(self.frames.len() as u32);
            *self.frames.entry(recipe).or_insert(next)
        });
        *self.numbers.entry(frames.collect()).or_insert_with_key(|frames| {
            self.stacks.push(frames);
            StackId(self.stacks.len() as u32 - 1)
        })
    }

    /// Frames are named last, when the depth of each recursion is known.
    pub fn finish(self, old: &Profile, functions: &Functions) -> (Vec<Frame>, Stacks) {
        let name = |function: &Function| Some(with_depth(function.name.as_ref()?, function.depth));
        let names: Vec<_> = functions.all.iter().map(name).collect();
        let mut recipes: Vec<_> = self.frames.into_iter().collect();
        recipes.sort_unstable_by_key(|&(_, id)| id);
        let frames = recipes.into_iter().map(|((frame, levels), _)| {
            let frame = frame.map(|id| old.frame(id));
            let line = |level: usize| {
                let frame = frame?;
                frame.inlined.get(level).map_or(&frame.line, |inlined| &inlined.line).clone()
            };
            let inlined = levels[1..].iter().rev().filter_map(|&(level, function)| {
                Some(Inlined { name: names[function].clone()?, line: line(level) })
            });
            let (level, number) = levels[0];
            let function = &functions.all[number];
            let host = frame.filter(|frame| level == frame.inlined.len());
            let start =
                host.and_then(|it| it.symbol.as_ref()).map_or(function.start, |it| it.start);
            Frame {
                dso: function.dso.clone(),
                offset: host.map_or(start, |frame| frame.offset),
                is_kernel: function.is_kernel,
                symbol: names[number].clone().map(|name| Symbol { name, start }),
                inlined: inlined.collect(),
                line: line(level),
                origin: frame.and_then(|frame| frame.origin.clone()),
            }
        });
        (frames.collect(), self.stacks)
    }
}
