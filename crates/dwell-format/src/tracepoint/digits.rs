//! Numbers and text appended to a line, without the cost of `core::fmt`.

use crate::text::printable;

pub(super) fn push_decimal(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// At least `width` lower-case digits, and at most 16.
pub(super) fn push_hex(number: u64, width: u32, out: &mut Vec<u8>) {
    let digits = (64 - number.leading_zeros()).div_ceil(4).max(width).clamp(1, 16);
    out.extend((0..digits).rev().map(|at| b"0123456789abcdef"[(number >> (4 * at)) as usize & 15]));
}

pub(super) fn push_address(address: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(b"0x");
    push_hex(address, 1, out);
}

pub(super) fn push_hex_bytes(bytes: &[u8], separator: &[u8], out: &mut Vec<u8>) {
    for (at, &byte) in bytes.iter().enumerate() {
        if at > 0 {
            out.extend_from_slice(separator);
        }
        push_hex(byte.into(), 2, out);
    }
}

/// Escapes whatever was appended from `start` on that could drive a terminal or end the line.
pub(super) fn make_printable(start: usize, out: &mut Vec<u8>) {
    // Without an early exit the loop is vectorised.
    if out[start..].iter().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~')) {
        return;
    }
    let text = out.split_off(start);
    out.extend_from_slice(printable(&text).as_bytes());
}
