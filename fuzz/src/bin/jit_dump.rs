//! A jitdump file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_symbols::fuzz::jit_dump(bytes));
