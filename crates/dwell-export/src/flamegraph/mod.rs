//! The flamegraph module.
