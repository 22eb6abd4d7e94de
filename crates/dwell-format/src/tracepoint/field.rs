//! One field of a tracepoint's payload.

use super::digits::{make_printable, push_address, push_decimal, push_hex_bytes};
use crate::text::until_nul;

/// Where a field's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar,
    /// This many elements in place.
    Array(u32),
    /// The field locates its elements: from the payload's start, or from its own end if `relative`.
    Dynamic {
        relative: bool,
    },
    /// A flexible array member: everything from the field's offset on.
    Trailing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub offset: u32,
    pub size: u32,
    pub signed: bool,
    pub shape: Shape,
    /// Bytes in one element, or in the scalar.
    pub element_size: u32,
    /// An array of `char`, `u8` or `s8`.
    pub is_text: bool,
    pub is_pointer: bool,
    /// Declared with `long`, which the kernel uses for addresses.
    pub is_long: bool,
    big_endian: bool,
}

impl Field {
    /// Reads `unsigned long args[6];\toffset:16;\tsize:48;\tsigned:0;`.
    pub(super) fn parse(line: &str, abi: super::Abi) -> Option<Self> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?;
        let mut number = |key: &str| parts.next()?.strip_prefix(key)?.trim().parse::<u32>().ok();
        let (offset, size) = (number("offset:")?, number("size:")?);
        // Kernels before 2.6.33 do not say.
        let signed = number("signed:").is_some_and(|signed| signed != 0);

        let (declaration, bound) = match declaration.strip_suffix(']') {
            Some(rest) => {
                let (declaration, bound) = rest.split_once('[')?;
                (declaration.trim_end(), Some(bound))
            }
            None => (declaration, None),
        };
        let (type_name, name) = declaration.split_at(declaration.rfind([' ', '*', ']'])? + 1);
        let is_pointer = type_name.contains('*');
        let declared_size = if is_pointer {
            Some(abi.long_size.into())
        } else {
            type_size(type_name.split([' ', '[']), abi.long_size).map(u32::from)
        };
        let count = bound.and_then(|bound| bound.trim().parse::<u32>().ok()).filter(|&n| n > 0);
        let (shape, element_size) = if type_name.starts_with("__data_loc") {
            (Shape::Dynamic { relative: false }, declared_size.unwrap_or(1))
        } else if type_name.starts_with("__rel_loc") {
            (Shape::Dynamic { relative: true }, declared_size.unwrap_or(1))
        } else if size == 0 {
            (Shape::Trailing, declared_size.unwrap_or(1))
        } else if bound.is_some() {
            // The bound may be an expression or an enumerator's name.
            let element = count.map(|count| size / count).or(declared_size).unwrap_or(1).max(1);
            (Shape::Array(size / element), element)
        } else {
            (Shape::Scalar, size)
        };
        let is_text = shape != Shape::Scalar
            && element_size == 1
            && ["char", "u8", "s8"].iter().any(|name| type_name.contains(name));
        (!name.is_empty()).then(|| Self {
            name: name.to_owned(),
            offset,
            size,
            signed,
            shape,
            element_size,
            is_text,
            is_pointer,
            is_long: type_name.contains("long"),
            big_endian: abi.big_endian,
        })
    }

    /// Whether every tracepoint has this field.
    pub fn is_common(&self) -> bool {
        self.name.starts_with("common_")
    }

    /// Whether it is one integer.
    pub fn is_number(&self) -> bool {
        self.shape == Shape::Scalar && matches!(self.size, 1 | 2 | 4 | 8)
    }

    /// Its bytes, or those that it locates. `None` when they lie outside the payload.
    #[inline]
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let rest = raw.get(self.offset as usize..)?;
        let own = rest.get(..self.size as usize)?;
        match self.shape {
            Shape::Scalar | Shape::Array(_) => Some(own),
            Shape::Trailing => Some(rest),
            Shape::Dynamic { relative } => {
                let locator = self.unsigned(own);
                let from = if relative { &rest[own.len()..] } else { raw };
                let from = from.get(locator as usize & 0xffff..)?;
                // The first kernels with dynamic fields stored no length.
                if own.len() == 2 { Some(from) } else { from.get(..(locator >> 16) as usize) }
            }
        }
    }

    /// A scalar's value, sign-extended if it is signed.
    #[inline]
    pub fn number(&self, raw: &[u8]) -> Option<u64> {
        Some(self.element(raw.get(self.offset as usize..)?.get(..self.size as usize)?))
    }

    /// One element's value, sign-extended if the field is signed.
    #[inline]
    pub fn element(&self, bytes: &[u8]) -> u64 {
        let value = self.unsigned(bytes);
        if self.signed && (1..8).contains(&bytes.len()) {
            let unused = 64 - 8 * bytes.len();
            ((value << unused) as i64 >> unused) as u64
        } else {
            value
        }
    }

    #[inline]
    fn unsigned(&self, bytes: &[u8]) -> u64 {
        read_unsigned(bytes, self.big_endian)
    }

    /// Appends the value as it stands in `name=value`: printable, and `?` if the payload lacks it.
    pub fn render(&self, raw: &[u8], out: &mut Vec<u8>) {
        let Some(bytes) = self.bytes(raw) else { return out.push(b'?') };
        if self.is_number() {
            if self.is_pointer || self.is_long {
                push_address(self.unsigned(bytes), out);
            } else if self.signed {
                push_decimal(self.element(bytes) as i64, out);
            } else {
                push_decimal(self.element(bytes), out);
            }
        } else if self.is_text && looks_like_text(until_nul(bytes)) {
            let start = out.len();
            out.extend_from_slice(until_nul(bytes));
            make_printable(start, out);
        } else {
            out.extend_from_slice(b"ARRAY[");
            push_hex_bytes(bytes, b", ", out);
            out.push(b']');
        }
    }
}

fn looks_like_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_ok_and(|text| text.chars().all(|c| c.is_whitespace() || !c.is_control()))
}

/// An integer of 1, 2, 4 or 8 bytes. Any other size gives 0.
#[inline]
pub(super) fn read_unsigned(bytes: &[u8], big_endian: bool) -> u64 {
    let value = match *bytes {
        [a] => return a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => return 0,
    };
    if big_endian { value.swap_bytes() >> (64 - 8 * bytes.len()) } else { value }
}

/// The size of the integer type that these words name, if it is one of C's or the kernel's own.
pub(super) fn type_size<'a>(words: impl Iterator<Item = &'a str>, long_size: u8) -> Option<u8> {
    let (mut size, mut longs) = (None, 0);
    for word in words {
        match word.trim_start_matches('_') {
            "char" | "u8" | "s8" | "uint8_t" | "int8_t" | "u_char" => return Some(1),
            "short" | "u16" | "s16" | "le16" | "be16" | "uint16_t" | "int16_t" => return Some(2),
            "u32" | "s32" | "le32" | "be32" | "uint32_t" | "int32_t" | "uint" | "pid_t"
            | "gfp_t" | "dev_t" => return Some(4),
            "u64" | "s64" | "le64" | "be64" | "uint64_t" | "int64_t" | "loff_t" | "ktime_t"
            | "sector_t" => return Some(8),
            "size_t" | "ssize_t" | "ulong" | "uintptr_t" => return Some(long_size),
            "int" | "unsigned" | "signed" => size = Some(4),
            "long" => longs += 1,
            _ => {}
        }
    }
    match longs {
        0 => size,
        1 => Some(long_size),
        _ => Some(8),
    }
}
