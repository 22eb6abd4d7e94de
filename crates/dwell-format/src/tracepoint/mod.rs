//! The tracepoint module.
