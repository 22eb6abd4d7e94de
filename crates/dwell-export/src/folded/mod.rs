//! The folded module.
