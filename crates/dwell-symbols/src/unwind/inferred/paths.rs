//! Follows every path from an instruction, those that cross the fewest doubtful calls first.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::instruction::{Flow, Instruction};
use super::state::{State, Term};
use super::text::{Returns, Text};

/// Unrolled ciphers and transforms have the longest paths, of some thousands of instructions.
const MOST_STEPS: usize = 20_000;
const STACK_ALIGNMENT: i32 = 16;

#[derive(Clone)]
pub struct Path {
    address: u64,
    pub state: State,
    /// The stack pointer at each call that may not have returned. What lies after one that did not
    /// is another function's code.
    pub doubtful_calls: Vec<Term>,
    /// The same at the first of its other calls.
    first_sure_call: Option<Term>,
}

impl Path {
    /// Whether its doubtful calls were made on a stack as aligned as the ABI demands, given the
    /// caller's stack pointer. A path that has run into the next function is off by a word.
    pub fn is_aligned_with(&self, top: Term) -> bool {
        self.doubtful_calls.iter().all(|&sp| is_aligned(sp, top))
    }

    /// Whether it has called a function that can return with less care. That is allowed within a
    /// binary, but also happens where the function does not return with these arguments.
    pub fn has_odd_call(&self, top: Term) -> bool {
        self.first_sure_call.is_some_and(|sp| !is_aligned(sp, top))
    }
}

fn is_aligned(sp: Term, top: Term) -> bool {
    top.above(sp).is_none_or(|size| size > 0 && size % STACK_ALIGNMENT == 0)
}

pub struct Paths {
    pending: VecDeque<Path>,
    /// The stack pointer and the number of doubtful calls with which each instruction was reached.
    seen: HashMap<u64, (Term, usize)>,
    /// A loop moves the stack pointer, so its distance from the return address is not constant.
    pub is_unsteady: bool,
}

impl Paths {
    pub fn from(address: u64) -> Self {
        let first = Path {
            address,
            state: State::new(),
            doubtful_calls: Vec::new(),
            first_sure_call: None,
        };
        Self { pending: [first].into(), seen: HashMap::new(), is_unsteady: false }
    }

    /// An instruction that was not seen yet, and the path up to it. That ends there, unless it is
    /// given to [`Self::follow`].
    pub fn next(&mut self, text: &mut Text) -> Option<(Instruction, Path)> {
        while self.seen.len() < MOST_STEPS {
            let path = self.pending.pop_front()?;
            let (sp, calls) = (path.state.sp(), path.doubtful_calls.len());
            if let Some(&(earlier, earlier_calls)) = self.seen.get(&path.address) {
                self.is_unsteady |= calls == earlier_calls && sp.above(earlier).unwrap_or(0) != 0;
                continue;
            }
            self.seen.insert(path.address, (sp, calls));
            if let Some(instruction) = text.instruction(path.address) {
                return Some((instruction, path));
            }
        }
        None
    }

    pub fn follow(&mut self, instruction: &Instruction, mut path: Path, text: &mut Text) {
        path.address = instruction.end;
        match instruction.flow {
            Flow::Next => path.state.execute(instruction),
            Flow::Branch(address) => {
                path.state.execute(instruction);
                self.pending.push_front(Path { address, ..path.clone() });
            }
            Flow::Jump(target) => path.address = target,
            Flow::Call(callee) => {
                match text.returns(callee) {
                    Returns::Never => return,
                    Returns::Perhaps => {
                        path.state.call();
                        path.doubtful_calls.push(path.state.sp());
                        return self.pending.push_back(path);
                    }
                    // Assembly knows which registers its own subroutines leave alone, and relies
                    // on no others.
                    Returns::Surely => _ = path.first_sure_call.get_or_insert(path.state.sp()),
                }
            }
            _ => return,
        }
        self.pending.push_front(path);
    }
}
