//! Where to cut stacks, so that millions of frames too thin for any file are never made nodes.

use std::collections::BinaryHeap;
use std::ops::Range;

use dwell_analysis::{Profile, Row, StackId};
use rayon::prelude::*;

/// In place of a label: no thread is shown, or the path has ended.
const NONE: u32 = u32::MAX;

/// How the labels of stacks are found.
pub struct Paths<'a> {
    pub profile: &'a Profile,
    /// By frame, innermost first.
    pub frames: &'a [Vec<u32>],
    pub reverse: bool,
}

pub struct Cuts {
    /// For each row, how many of its labels to keep.
    pub lengths: Vec<u32>,
    /// The nodes that this leaves out, if they have any width.
    pub omitted: usize,
}

/// A row, some way along its path.
#[derive(Clone, Copy)]
struct Cursor {
    row: u32,
    stack: StackId,
    thread: u32,
    /// Of the frames and the thread, how many it has passed, and how many labels of the next.
    parts: u32,
    labels: u32,
    /// The last that it passed.
    label: u32,
}

impl Paths<'_> {
    /// Only the `kept` widest nodes keep their children. `rows` come with the label of their thread.
    pub fn cut<'r>(&self, rows: impl Iterator<Item = (&'r Row, Option<u32>)>, kept: usize) -> Cuts {
        let (mut cursors, mut periods) = (Vec::new(), Vec::new());
        for (row, (&Row { stack, period, .. }, thread)) in (0..).zip(rows) {
            let cursor = Cursor {
                row,
                stack,
                thread: thread.unwrap_or(NONE),
                parts: 0,
                labels: 0,
                label: NONE,
            };
            cursors.extend((period > 0).then_some(cursor));
            periods.push(period);
        }
        let mut widest = BinaryHeap::from([(u64::MAX, 0u32, 0, cursors.len())]);
        for _ in 0..kept {
            let Some((_, depth, start, end)) = widest.pop() else { break };
            for child in self.children(&mut cursors, start..end) {
                let rows = cursors[child.clone()].iter().map(|cursor| periods[cursor.row as usize]);
                let width = rows.fold(0, u64::saturating_add);
                widest.push((width, depth + 1, child.start, child.end));
            }
        }
        let (mut lengths, thin) = (vec![u32::MAX; periods.len()], widest.into_vec());
        for &(_, depth, start, end) in &thin {
            cursors[start..end].iter().for_each(|cursor| lengths[cursor.row as usize] = depth);
        }
        let beneath = |&(.., start, end): &(_, _, usize, usize)| {
            let (mut cursors, mut count) = (cursors[start..end].to_vec(), 0);
            let mut pending = Vec::from_iter(Some(0..cursors.len()));
            while let Some(node) = pending.pop() {
                pending.extend(self.children(&mut cursors, node).inspect(|_| count += 1));
            }
            count
        };
        Cuts { lengths, omitted: thin.par_iter().map(beneath).sum() }
    }

    /// Takes the rows of a node one step on, and gathers those of each child.
    fn children(
        &self,
        cursors: &mut [Cursor],
        node: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        const WORTH_THREADS: usize = 1 << 14;
        let (mut end, cursors) = (node.start, &mut cursors[node]);
        match cursors.len() {
            ..WORTH_THREADS => cursors.iter_mut().for_each(|cursor| self.advance(cursor)),
            _ => cursors.par_iter_mut().for_each(|cursor| self.advance(cursor)),
        }
        cursors.par_sort_unstable_by_key(|cursor| (cursor.label, cursor.row));
        let children =
            cursors.chunk_by(|one, other| one.label == other.label).filter_map(|child| {
                end += child.len();
                (child[0].label != NONE).then(|| end - child.len()..end)
            });
        children.collect::<Vec<_>>().into_iter()
    }

    fn advance(&self, cursor: &mut Cursor) {
        let stack = self.profile.stack(cursor.stack);
        let nth = |count: usize, passed: u32| {
            let from_outermost = count.checked_sub(passed as usize + 1)?;
            Some(if self.reverse { passed as usize } else { from_outermost })
        };
        let part = nth(stack.len() + usize::from(cursor.thread != NONE), cursor.parts);
        let labels = part.map_or(&[][..], |part| match stack.get(part) {
            Some(frame) => &self.frames[frame.0 as usize],
            None => std::slice::from_ref(&cursor.thread),
        });
        cursor.label = nth(labels.len(), cursor.labels).map_or(NONE, |index| labels[index]);
        cursor.labels += 1;
        if cursor.labels as usize >= labels.len() {
            (cursor.parts, cursor.labels) = (cursor.parts + 1, 0);
        }
    }
}
