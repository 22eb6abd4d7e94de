//! Indexed recordings: records sorted into parts and blocks, and the table that finds them.

mod blocks;
mod deferred;
mod rewrite;
mod sorter;
mod table;
#[cfg(test)]
mod tests;

pub use rewrite::{Options, RewriteError, Rewritten, rewrite};
pub use table::{Block, Index, Total, Unusable};
