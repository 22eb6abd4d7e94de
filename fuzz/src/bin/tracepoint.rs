//! A tracepoint's format text, then a zero byte and a payload; or all of TRACING_DATA.

#![no_main]

use dwell_format::tracepoint::{Abi, Format, Formats, NoNames};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Formats::parse(bytes);
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    let (text, payload) = bytes.split_at(end);
    for abi in [Abi::NATIVE, Abi { big_endian: true, long_size: 4 }] {
        let Ok(format) = Format::parse("system", text, abi) else { return };
        for raw in [payload, &[0; 256], &[0xff; 256]] {
            let mut line = Vec::new();
            format.render(raw, &NoNames, &mut line);
            format.render_fields(raw, &mut line);
            let line = std::str::from_utf8(&line).unwrap();
            assert!(!line.contains(char::is_control), "{line:?}");
        }
    }
});
