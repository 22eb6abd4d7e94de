//! /tmp/perf-PID.map.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_symbols::fuzz::jit_map(bytes));
