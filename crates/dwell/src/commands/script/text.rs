//! Padded numbers and names, without the cost of `format!`.

const SPACES: [u8; 32] = [b' '; 32];

#[inline]
pub fn pad(out: &mut Vec<u8>, width: usize, used: usize) {
    let count = width.saturating_sub(used);
    match SPACES.get(..count) {
        Some(spaces) => out.extend_from_slice(spaces),
        None => out.resize(out.len() + count, b' '),
    }
}

#[inline]
pub fn right(out: &mut Vec<u8>, text: &str, width: usize) {
    pad(out, width, text.len());
    out.extend_from_slice(text.as_bytes());
}

#[inline]
pub fn decimal(out: &mut Vec<u8>, value: impl itoa::Integer, width: usize) {
    right(out, itoa::Buffer::new().format(value), width);
}

/// At least `width` digits, which is at most 9.
#[inline]
pub fn zero_padded(out: &mut Vec<u8>, value: u32, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend_from_slice(&b"000000000"[..width.saturating_sub(digits.len())]);
    out.extend_from_slice(digits.as_bytes());
}

#[inline]
pub fn hex(out: &mut Vec<u8>, value: u64, width: usize) {
    let count = (value.max(1).ilog2() / 4 + 1) as usize;
    let digits: [u8; 16] =
        std::array::from_fn(|index| b"0123456789abcdef"[(value >> (60 - 4 * index)) as usize & 15]);
    pad(out, width, count);
    out.extend_from_slice(&digits[16 - count..]);
}
