//! The frames of Python and Java: how they are shown, and which native frames they hide.

use std::sync::Arc;

use dwell_format::notes::{Place, RuntimeFrame};
use dwell_symbols::Source;
use xxhash_rust::xxh3::xxh3_64;

use crate::frames::{FrameTable, Naming};
use crate::{Dso, Frame, FrameId, Inlined, SourceLine, Symbol};

/// A function has no address, so it gets a made-up one with room for an offset for each line.
const LINE_BITS: u32 = 20;

pub(crate) fn frame_of(frame: &RuntimeFrame, naming: Naming) -> Frame {
    let Place { function, file, first_line, line } = &frame.place;
    let identity = [function.as_bytes(), file.as_bytes(), &first_line.to_le_bytes()].join(&0);
    let start = xxh3_64(&identity) >> (16 + LINE_BITS) << LINE_BITS;
    let line_of = |place: &Place| {
        let is_wanted = (naming.inlines || naming.lines) && place.line != 0;
        is_wanted.then(|| SourceLine { file: place.file.clone(), line: place.line })
    };
    let inlined = frame.inlined.iter().filter(|_| naming.inlines);
    let innermost = frame.inlined.first().filter(|_| !naming.inlines);
    let name = frame.runtime.clone();
    Frame {
        dso: Arc::new(Dso { path: name.clone(), short_name: name, build_id: Vec::new() }),
        offset: start + u64::from(line.saturating_sub(*first_line) % (1 << LINE_BITS)),
        is_kernel: false,
        symbol: Some(Symbol { name: function.clone(), start }),
        inlined: inlined
            .map(|it| Inlined { name: it.function.clone(), line: line_of(it) })
            .collect(),
        line: line_of(innermost.unwrap_or(&frame.place)),
        origin: None,
    }
}

/// Drops the runtime's own frames from a stack. They are those in the binary, or the generated
/// code, of a frame that hosts some of the language's. Inside the innermost frame of the language
/// the named ones stay, since they say what it was doing, such as sorting or collecting garbage.
pub(crate) fn hide_machinery(table: &FrameTable, ids: &mut Vec<FrameId>, addresses: &mut Vec<u64>) {
    let roles: Vec<_> =
        addresses.iter().map(|&word| RuntimeFrame::split_word(word).map(|it| it.1)).collect();
    let (Some(first), Some(last)) =
        (roles.iter().position(Option::is_some), roles.iter().rposition(Option::is_some))
    else {
        return;
    };
    let image = |index: usize| &table.interner.entries[ids[index].0 as usize].1.image;
    let is_hosted = |index: usize| roles.get(index) == Some(&Some(true));
    let mut own: Vec<_> = (0..last)
        .filter(|&index| roles[index].is_none() && is_hosted(index + 1))
        .map(|index| image(index).id)
        .collect();
    own.dedup();
    let is_generated = |index: usize| {
        matches!(image(index).source, Some(Source::JitMap { .. } | Source::JitDump { .. }))
    };
    // A stripped interpreter names few functions, and those must not get the time of the others.
    let is_named = |index: usize| !is_generated(index) && table.frame(ids[index]).symbol.is_some();
    let tells = (0..first).find(|&index| own.contains(&image(index).id)).is_some_and(is_named);
    let is_shown = |index: usize| {
        if roles[index].is_some() {
            return true;
        }
        // A stub through which the host was called, as under Python's -X perf.
        if is_hosted(index + 1) || is_generated(index) && is_hosted(index.wrapping_sub(1)) {
            return false;
        }
        index > last || !own.contains(&image(index).id) || index < first && tells && is_named(index)
    };
    let shown: Vec<_> = (0..ids.len()).map(is_shown).collect();
    let mut verdicts = shown.iter().chain(&shown).copied();
    ids.retain(|_| verdicts.next() == Some(true));
    addresses.retain(|_| verdicts.next() == Some(true));
}
