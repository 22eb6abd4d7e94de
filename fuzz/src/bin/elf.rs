//! An ELF file's symbols, lines and unwind tables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dwell_symbols::fuzz::elf(bytes));
