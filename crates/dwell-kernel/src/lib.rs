//! The kernel's side: perf events, rings, counters, processes, cgroups and BPF programs.
//!
//! Internal to dwell: this interface may change in any release.

pub mod allocator;
pub mod bpf;
pub mod control;
pub mod counter;
pub mod event;
pub mod name_service;
pub mod ring;
pub mod system;
pub mod target;
pub mod tracer;
