//! Puts Python's frames where they belong among the native ones.

use std::sync::Arc;

use dwell_format::notes::RuntimeFrame;

use crate::runtimes::Draft;
use crate::stream::End;

/// The native frame of the interpreter's loop is smaller than this.
const LOOP_FRAME_BYTES: u64 = 1024;

/// A native frame of the interpreter.
#[derive(Clone, Copy)]
pub struct Host {
    pub depth: usize,
    pub sp: u64,
    pub is_loop: bool,
}

/// The frames that one call of the interpreter's loop runs, innermost first.
#[derive(Default)]
pub struct Run {
    pub frames: Vec<Arc<RuntimeFrame>>,
    /// An address in that call's native frame, where the version has one.
    pub entry: Option<u64>,
}

/// Gives the depth of the last host that was used. Runs whose native frames are missing, because
/// the stack is cut, follow the last frame that there is.
pub fn place(draft: &mut Draft, hosts: &[Host], runs: Vec<Run>) -> Option<usize> {
    let is_whole = matches!(draft.end, End::Whole | End::Guessed);
    let loops = hosts.iter().filter(|host| host.is_loop).count();
    // In its prologue or epilogue the loop has no frame.
    let is_between_frames = is_whole && loops == runs.len() + 1 && hosts[0].depth <= 1;
    let (mut next, mut used) = (usize::from(is_between_frames), None);
    for run in runs {
        let rest = hosts.get(next..).unwrap_or_default();
        let found = match run.entry {
            Some(entry) => {
                let below = rest.iter().take_while(|host| host.sp <= entry).count();
                let is_sure =
                    |&last: &usize| below < rest.len() || entry - rest[last].sp < LOOP_FRAME_BYTES;
                below.checked_sub(1).filter(is_sure)
            }
            None => rest.iter().position(|host| host.is_loop),
        };
        match found {
            Some(index) => (next, used) = (next + index + 1, Some(rest[index].depth)),
            None if is_whole
                || run
                    .entry
                    .is_some_and(|entry| rest.first().is_some_and(|host| entry < host.sp)) => {}
            None => (next, used) = (hosts.len(), None),
        }
        let first = rest.first().filter(|_| next < hosts.len()).map(|host| host.depth);
        match used.or(first) {
            Some(depth) => draft.slots[depth].hosted.extend(run.frames),
            None => draft.slots.last_mut()?.free.extend(run.frames),
        }
    }
    used
}

/// Puts a label just inside the interpreter's innermost frame.
pub fn mark_inside(draft: &mut Draft, hosts: &[Host], label: Arc<RuntimeFrame>) {
    let depth = hosts.first().map_or(0, |host| host.depth.saturating_sub(1));
    draft.slots.iter_mut().skip(depth).take(1).for_each(|slot| slot.free.insert(0, label.clone()));
}
