//! The tree of all stacks, which workers grow side by side. Its ids differ from run to run.

use std::sync::Arc;

use dwell_analysis::report::frame_labels;
use dwell_analysis::{Dso, Frame, Interner, SourceLine};

use super::Category;

/// One function's place in a stack.
#[derive(PartialEq, Eq, Hash)]
pub struct Place {
    pub function: String,
    /// `None` for a label.
    pub dso: Option<Arc<Dso>>,
    pub category: Category,
    pub line: Option<SourceLine>,
    pub inline_depth: u32,
    /// At a frame with inlined calls, the function that they are in.
    pub symbol: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PlaceId(pub u32);

/// A stack: a place, called by another stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallId(pub u32);

impl CallId {
    /// The empty stack.
    pub const ROOT: Self = Self(u32::MAX);
}

#[derive(Default)]
pub struct Calls {
    places: Interner<Place, ()>,
    calls: Interner<(CallId, PlaceId), ()>,
}

impl Calls {
    /// Outermost first.
    pub fn places_of(&self, frame: &Frame) -> Vec<PlaceId> {
        let category = if frame.is_kernel { Category::Kernel } else { Category::User };
        let lines = frame.inlined.iter().map(|inlined| &inlined.line).chain([&frame.line]);
        let symbol = frame_labels(frame).next_back().filter(|_| !frame.inlined.is_empty());
        let functions = frame_labels(frame).rev().zip(lines.rev()).zip(0..);
        let places = functions.map(|((function, line), inline_depth)| Place {
            function: function.into(),
            dso: Some(frame.dso.clone()),
            category,
            line: line.clone(),
            inline_depth,
            symbol: symbol.clone().map(String::from),
        });
        places.map(|place| PlaceId(self.places.intern(place, || ()))).collect()
    }

    /// A place that is no code. Its category colours the timeline.
    pub fn label(&self, function: String, category: Category) -> PlaceId {
        let place =
            Place { function, dso: None, category, line: None, inline_depth: 0, symbol: None };
        PlaceId(self.places.intern(place, || ()))
    }

    /// `callers` with `places` added, outermost first.
    pub fn extend(&self, callers: CallId, places: &[PlaceId]) -> CallId {
        let call = |callers, &place| CallId(self.calls.intern((callers, place), || ()));
        places.iter().fold(callers, call)
    }

    pub fn place(&self, id: PlaceId) -> &Place {
        self.places.key(id.0)
    }

    /// A stack's callers and its innermost place. `None` for the root.
    pub fn split(&self, id: CallId) -> Option<(CallId, PlaceId)> {
        (id != CallId::ROOT).then(|| *self.calls.key(id.0))
    }
}
