//! The memory of a JVM, and its packed data.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_record::fuzz::hotspot(bytes));
