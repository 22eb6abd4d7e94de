//! What every picture of a profile shares, and the tables and call trees of `report`.

mod forest;
mod keys;
mod label;
mod stacks;
mod table;
#[cfg(test)]
mod tests;
mod threads;
mod tree;
mod view;
mod weight;

pub use keys::{Cell, SortKey};
pub use label::{Nanoseconds, frame_labels, function_label};
pub use stacks::{NodeId, NodeKey, Site, Stacks};
pub use table::{Entry, Rank, Table, TableOptions};
pub use threads::{Thread, starvation, threads};
pub use tree::{Branch, Node, Order, Prune, Start};
pub use view::{Choice, ChoiceError, EventKind, View, choose_views, join_kinds_of_core};
pub use weight::Weight;
