//! The counter module.
