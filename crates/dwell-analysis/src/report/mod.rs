//! What every picture of a profile shares, and the tables and call trees of `report`.

mod label;
mod view;

pub use label::{Nanoseconds, frame_labels, function_label};
pub use view::{Choice, ChoiceError, EventKind, View, choose_views};
