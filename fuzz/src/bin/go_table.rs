//! The table of a Go program, with the module that leads to it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_symbols::fuzz::go_table(bytes));
