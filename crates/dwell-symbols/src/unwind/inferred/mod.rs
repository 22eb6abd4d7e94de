//! Rules for x86-64 code that has no tables, from its instructions.
//!
//! Whatever a function has done to the stack, it undoes before it returns. So a path from an
//! instruction to a return shows where the return address lies, and needs no symbol. Where there is
//! no such path, one from the function's first instruction shows it too.

mod extent;
mod instruction;
mod paths;
mod state;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
mod text;

pub(crate) use self::extent::Extents;
pub(super) use self::extent::entry_code;
pub(super) use self::instruction::{FP, Flow, Instruction, SP};
use self::paths::Paths;
pub(super) use self::text::{Memo, Text};
use super::rule::{Cfa, Row};

/// How far from an instruction its function's start is looked for, and the mentions of that.
const SEARCH_BYTES: u64 = 8 << 10;
const MOST_CANDIDATES: usize = 64;

pub(super) struct Inferred {
    /// `None` for the code that a stack begins with.
    pub row: Option<Row>,
    pub is_guess: bool,
}

/// The start of the symbol around an instruction.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub address: u64,
    /// A symbol without a size may be a mere label.
    pub has_size: bool,
}

/// The row at the instruction that starts at `address`.
pub(super) fn infer(
    text: &mut Text,
    address: u64,
    entry: impl FnOnce() -> Option<Entry>,
) -> Option<Inferred> {
    match from_return(text, address) {
        Ahead::Return(inferred) => Some(inferred),
        Ahead::ReturnAfterOddCall(inferred) => {
            from_start(text, address, entry()).filter(|it| !it.is_guess).or(Some(inferred))
        }
        Ahead::Halt => {
            from_start(text, address, entry()).or(Some(Inferred { row: None, is_guess: false }))
        }
        Ahead::Unknown => from_start(text, address, entry()),
    }
}

/// What the paths from an instruction come to.
enum Ahead {
    Return(Inferred),
    ReturnAfterOddCall(Inferred),
    /// Soon, and with no way out.
    Halt,
    Unknown,
}

fn from_return(text: &mut Text, address: u64) -> Ahead {
    const LONGEST_FIRST_CODE: usize = 16;
    let mut paths = Paths::from(address);
    let mut found: Option<(Row, usize)> = None;
    let [mut is_guess, mut is_odd, mut has_halt, mut has_exit] = [false; 4];
    let mut steps = 0;
    while let Some((instruction, path)) = paths.next(text) {
        let calls = path.doubtful_calls.len();
        if found.as_ref().is_some_and(|&(_, fewest)| calls > fewest) {
            break;
        }
        steps += 1;
        has_halt |= instruction.flow == Flow::Halt
            || text.instruction(instruction.end).is_some_and(|next| {
                matches!((instruction.flow, next.flow), (Flow::Call(_), Flow::Halt))
            });
        has_exit |=
            matches!(instruction.flow, Flow::Return | Flow::TailCall | Flow::ComputedJump(_));
        let through = match instruction.flow {
            Flow::Return | Flow::TailCall => None,
            Flow::ComputedJump(Some(register)) if path.state.has_popped(register) => Some(register),
            _ => {
                paths.follow(&instruction, path, text);
                continue;
            }
        };
        let row = path.state.row_at_start(through).filter(|&(_, top)| path.is_aligned_with(top));
        match (row, &found) {
            (Some((row, top)), None) => {
                (found, is_odd) = (Some((row, calls)), path.has_odd_call(top))
            }
            (Some((row, _)), Some((first, _))) => is_guess |= contradict(&row.cfa, &first.cfa),
            (None, _) => {}
        }
    }
    match found.filter(|(row, _)| !(paths.is_unsteady && is_by_sp(row))) {
        Some((row, _)) if is_odd => {
            Ahead::ReturnAfterOddCall(Inferred { row: Some(row), is_guess })
        }
        Some((row, _)) => Ahead::Return(Inferred { row: Some(row), is_guess }),
        None if has_halt && !has_exit && steps <= LONGEST_FIRST_CODE => Ahead::Halt,
        None => Ahead::Unknown,
    }
}

fn contradict(one: &Cfa, other: &Cfa) -> bool {
    matches!((one, other), (Cfa::RegisterPlus(a, x), Cfa::RegisterPlus(b, y)) if a == b && x != y)
}

fn is_by_sp(row: &Row) -> bool {
    matches!(row.cfa, Cfa::RegisterPlus(SP, _) | Cfa::Saved { register: SP, .. })
}

/// The row by a path from the start of the function: its symbol's, or one that is searched for.
pub(super) fn from_start(text: &mut Text, address: u64, entry: Option<Entry>) -> Option<Inferred> {
    if let Some(entry) = entry.filter(|entry| entry.has_size) {
        let (row, is_reached) = from_entry(text, entry.address, address, false)?;
        return Some(Inferred { row: Some(row), is_guess: !is_reached });
    }
    let bounds = text.bounds(address);
    let first = address.saturating_sub(SEARCH_BYTES).max(bounds.start);
    let around = text.sweep(first..address.saturating_add(SEARCH_BYTES).min(bounds.end));
    let is_mentioned = |start| {
        around
            .iter()
            .any(|it| it.takes_address == Some(start) || it.flow == Flow::Call(Some(start)))
    };
    let before = &around[..around.partition_point(|it| it.start <= address)];
    let may_start = |pair: &[Instruction]| {
        let is_after_end = pair[0].is_padding
            || !pair[0].falls_through()
            || matches!(pair[0].flow, Flow::Call(_)) && pair[1].grows_stack();
        (is_after_end && !pair[1].is_padding).then_some(pair[1].start)
    };
    let nearest = before.windows(2).rev().filter_map(may_start).take(MOST_CANDIDATES);
    // From a block in the middle of a function, its frame would seem empty.
    let mut frameless = None;
    for start in nearest.chain(entry.map(|entry| entry.address)) {
        let Some((row, is_reached)) = from_entry(text, start, address, true) else { continue };
        let is_sure = is_reached && is_mentioned(start);
        if is_sure || row.cfa != Cfa::RegisterPlus(SP, 8) {
            return Some(Inferred { row: Some(row), is_guess: !is_sure });
        }
        frameless = frameless.or(Some(row).filter(|_| is_reached));
    }
    frameless.map(|row| Inferred { row: Some(row), is_guess: true })
}

/// Also says whether a path led to `address`. If none does, it is taken for a case of a switch, whose
/// frame is that of the jump.
fn from_entry(text: &mut Text, entry: u64, address: u64, is_wary: bool) -> Option<(Row, bool)> {
    let (mut paths, mut at_switch) = (Paths::from(entry), None);
    let top = state::State::new().sp();
    while let Some((instruction, path)) = paths.next(text) {
        let growth = path.state.growth();
        let is_misaligned = growth.is_some_and(|it| it % 16 != 8)
            && matches!(instruction.flow, Flow::Call(to) if text.returns(to) != text::Returns::Surely);
        let is_unbalanced = instruction.flow == Flow::Return && growth.is_some_and(|it| it != 0);
        if path.state.sp().above(top).is_some_and(|it| it > 0)
            || is_wary && (is_misaligned || is_unbalanced)
        {
            // Past a call that never returned, that tells nothing against the entry.
            if is_wary && path.doubtful_calls.is_empty() {
                return None;
            }
            continue;
        }
        if instruction.start == address {
            let row = path.state.row_at_end().filter(|row| !(paths.is_unsteady && is_by_sp(row)));
            return row.map(|row| (row, true));
        }
        if matches!(instruction.flow, Flow::ComputedJump(_))
            && instruction.start < address
            && growth != Some(0)
        {
            at_switch = at_switch.or_else(|| path.state.row_at_end());
        }
        paths.follow(&instruction, path, text);
    }
    at_switch.map(|row| (row, false))
}
