//! Recursion, folded.

use std::sync::Arc;

use super::steps::{Functions, Step};

/// The most functions in a cycle that is looked for.
const LONGEST_CYCLE: usize = 24;
const BEFORE_DEPTH: &str = " [up to ";
const AFTER_DEPTH: &str = " deep]";

/// Keeps the last of each series of equal runs of functions, so `a b a b c` becomes `a b c`. No
/// function leaves the stack and the innermost stays, so each keeps its Self and its Children.
/// Also gives the functions that were taken out.
pub(super) fn without_repeats<T, F: PartialEq>(
    stack: impl Iterator<Item = T>,
    function: impl Fn(&T) -> F,
) -> (Vec<T>, Vec<F>) {
    let (mut kept, mut folded) = (Vec::new(), Vec::new());
    for call in stack {
        kept.push(call);
        let end = kept.len();
        let repeats = |&length: &usize| {
            let is_same =
                |back| function(&kept[end - back]) == function(&kept[end - length - back]);
            (1..=length).all(is_same)
        };
        if let Some(length) = (1..=LONGEST_CYCLE.min(end / 2)).find(repeats) {
            folded.extend(kept.drain(end - 2 * length..end - length).map(|call| function(&call)));
        }
    }
    (kept, folded)
}

/// [`without_repeats`], noting how deep each function went.
pub(super) fn fold(steps: &[Step], functions: &mut Functions) -> Vec<Step> {
    let (kept, mut folded) = without_repeats(steps.iter().copied(), |step| step.function);
    folded.sort_unstable();
    folded.dedup();
    for function in folded {
        let depth = steps.iter().filter(|step| step.function == function).count();
        functions.note_depth(function, depth);
    }
    kept
}

/// A function has one name for all depths, or each depth would be a branch of its own.
pub(super) fn with_depth(name: &Arc<str>, depth: usize) -> Arc<str> {
    match depth {
        0 => name.clone(),
        // A label stands for many functions, and has no depth.
        _ if name.starts_with('[') => name.clone(),
        _ => format!("{name}{BEFORE_DEPTH}{depth}{AFTER_DEPTH}").into(),
    }
}

/// A function's name as it was before its recursion was folded.
pub fn without_depth(name: &str) -> &str {
    let parts = name.strip_suffix(AFTER_DEPTH).and_then(|rest| rest.rsplit_once(BEFORE_DEPTH));
    parts.map_or(name, |(name, _)| name)
}
