//! A symbol's name, which must come out as printable text.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = dwell_symbols::fuzz::demangle(bytes);
    assert!(!name.contains(char::is_control), "{name:?}");
});
