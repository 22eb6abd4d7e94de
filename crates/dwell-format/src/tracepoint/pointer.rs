//! The kernel's `%p` extensions that print what the pointer points to.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::Abi;
use super::digits::{push_decimal, push_hex, push_hex_bytes};
use super::field::read_unsigned;

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

/// Whether `%p` followed by these letters is one of them.
pub(super) fn prints_bytes(extension: &[u8]) -> bool {
    matches!(
        extension,
        [b'M' | b'm' | b'U' | b'h' | b'b', ..] | [b'I' | b'i', b'4' | b'6' | b'S', ..]
    )
}

/// `width` counts bytes for `%*ph` and bits for `%*pb`. `None` when there are too few bytes.
pub(super) fn write(
    extension: &[u8],
    bytes: &[u8],
    width: Option<usize>,
    abi: Abi,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (&kind, options) = extension.split_first()?;
    let has = |option: u8| options.contains(&option);
    match (kind, options.first()) {
        (b'M' | b'm', _) => {
            let mut address = *bytes.first_chunk::<6>()?;
            if has(b'R') {
                address.reverse();
            }
            let separator: &[u8] = match kind {
                b'm' => b"",
                _ if has(b'F') => b"-",
                _ => b":",
            };
            push_hex_bytes(&address, separator, out);
        }
        (b'U', _) => push_uuid(*bytes.first_chunk()?, options.first().copied(), out),
        (b'h', _) => {
            let separator: &[u8] = match options.first() {
                Some(b'C') => b":",
                Some(b'D') => b"-",
                Some(b'N') => b"",
                _ => b" ",
            };
            push_hex_bytes(&bytes[..width.unwrap_or(1).min(bytes.len())], separator, out);
        }
        (b'b', Some(b'l')) => push_bit_list(bytes, width?, abi, out),
        (b'b', _) => push_bitmap(bytes, width?, abi, out),
        (_, Some(b'4')) => push_ipv4(*bytes.first_chunk()?, extension, abi, out),
        (_, Some(b'6')) => push_ipv6(*bytes.first_chunk()?, extension, out),
        _ => {
            let (family, port) = (bytes.get(..2)?, read_unsigned(bytes.get(2..4)?, true));
            match read_unsigned(family, abi.big_endian) {
                AF_INET => push_ipv4(*bytes[4..].first_chunk()?, extension, abi, out),
                AF_INET6 => {
                    out.extend(has(b'p').then_some(b'['));
                    push_ipv6(*bytes.get(8..)?.first_chunk()?, extension, out);
                    out.extend(has(b'p').then_some(b']'));
                }
                // An address that was never filled in.
                _ => return Some(()),
            }
            if has(b'p') {
                out.push(b':');
                push_decimal(port, out);
            }
        }
    }
    Some(())
}

fn push_ipv4(mut address: [u8; 4], extension: &[u8], abi: Abi, out: &mut Vec<u8>) {
    if extension.contains(&b'l') || (extension.contains(&b'h') && !abi.big_endian) {
        address.reverse();
    }
    let [a, b, c, d] = address;
    // A Vec accepts every write.
    let _ = match extension[0] {
        b'i' => write!(out, "{a:03}.{b:03}.{c:03}.{d:03}"),
        _ => write!(out, "{}", Ipv4Addr::from(address)),
    };
}

fn push_ipv6(address: [u8; 16], extension: &[u8], out: &mut Vec<u8>) {
    if extension[0] == b'i' {
        push_hex_bytes(&address, b"", out);
    } else if extension.contains(&b'c') {
        let _ = write!(out, "{}", Ipv6Addr::from(address));
    } else {
        for (at, group) in Ipv6Addr::from(address).segments().into_iter().enumerate() {
            out.extend((at > 0).then_some(b':'));
            push_hex(group.into(), 4, out);
        }
    }
}

fn push_uuid(mut uuid: [u8; 16], option: Option<u8>, out: &mut Vec<u8>) {
    let start = out.len();
    for (at, group) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
        if at < 3 && matches!(option, Some(b'l' | b'L')) {
            uuid[group.clone()].reverse();
        }
        out.extend((at > 0).then_some(b'-'));
        push_hex_bytes(&uuid[group], b"", out);
    }
    if matches!(option, Some(b'B' | b'L')) {
        out[start..].make_ascii_uppercase();
    }
}

/// The kernel keeps bitmaps in arrays of `long`.
fn bit(bytes: &[u8], index: usize, abi: Abi) -> bool {
    let flip = if abi.big_endian { usize::from(abi.long_size) - 1 } else { 0 };
    bytes.get((index / 8) ^ flip).is_some_and(|byte| byte >> (index % 8) & 1 != 0)
}

/// As `00000001,0000000f`.
pub(super) fn push_bitmap(bytes: &[u8], bits: usize, abi: Abi, out: &mut Vec<u8>) {
    let bits = bits.min(8 * bytes.len());
    for start in (0..bits).step_by(32).rev() {
        let count = (bits - start).min(32);
        let word = (0..count).map(|at| u64::from(bit(bytes, start + at, abi)) << at).sum();
        push_hex(word, count.div_ceil(4) as u32, out);
        out.extend((start > 0).then_some(b','));
    }
}

/// As `0-3,32`.
pub(super) fn push_bit_list(bytes: &[u8], bits: usize, abi: Abi, out: &mut Vec<u8>) {
    let (bits, start) = (bits.min(8 * bytes.len()), out.len());
    let mut from = 0;
    while let Some(first) = (from..bits).find(|&at| bit(bytes, at, abi)) {
        from = (first..bits).find(|&at| !bit(bytes, at, abi)).unwrap_or(bits);
        out.extend((out.len() > start).then_some(b','));
        push_decimal(first, out);
        if from - first > 1 {
            out.push(b'-');
            push_decimal(from - 1, out);
        }
    }
}
