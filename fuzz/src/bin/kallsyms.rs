//! /proc/kallsyms.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_symbols::fuzz::kallsyms(bytes));
