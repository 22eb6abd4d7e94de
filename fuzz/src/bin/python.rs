//! The memory of a CPython process, and its line tables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_record::fuzz::python(bytes));
