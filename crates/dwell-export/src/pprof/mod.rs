//! The pprof module.
