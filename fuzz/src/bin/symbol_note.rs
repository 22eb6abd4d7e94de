//! The payloads of the notes about files, JITs and the frames of runtimes.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_symbols::fuzz::note(bytes));
