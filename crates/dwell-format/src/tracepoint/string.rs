//! Expressions that `%s` prints: fields, literals and the kernel's `__print_*` helpers.

use hashbrown::HashMap;

use super::digits::{push_address, push_decimal, push_hex, push_hex_bytes};
use super::lexer::unescape;
use super::number::{Number, Payload, Type};
use super::pointer::{push_bit_list, push_bitmap};
use crate::text::until_nul;

/// The kernel's constant strings by address, for the tracepoints that store only a pointer.
#[derive(Debug, Default)]
pub(super) struct Constants(HashMap<u64, Vec<u8>>);

impl Constants {
    /// Reads lines such as `0xffffffff82825f24 : "thaw_processes"`.
    pub fn parse(printk_formats: &[u8]) -> Self {
        let entry = |line: &str| {
            let (address, text) = line.strip_prefix("0x")?.split_once(" : \"")?;
            let text = text.strip_suffix('"')?;
            let text = unescape(text.strip_suffix("\\n").unwrap_or(text));
            Some((u64::from_str_radix(address, 16).ok()?, text))
        };
        Self(String::from_utf8_lossy(printk_formats).lines().filter_map(entry).collect())
    }
}

/// A value and the names that it may have.
#[derive(Clone, Debug)]
pub(super) struct Named {
    pub value: Number,
    /// The value's own size: what has no name prints that wide.
    pub size: u8,
    pub names: Vec<(u64, Vec<u8>)>,
}

#[derive(Clone, Debug)]
pub(super) enum Text {
    Literal(Vec<u8>),
    Field(usize),
    /// A pointer to one of the kernel's [`Constants`].
    Pointer(Number),
    Choice(Number, Box<[Text; 2]>),
    Flags {
        named: Named,
        separator: Vec<u8>,
    },
    Symbolic(Named),
    Hex {
        field: usize,
        length: Number,
        separator: &'static [u8],
    },
    /// Without a count, the whole field.
    Array {
        field: usize,
        count: Option<Number>,
        element_size: usize,
    },
    Bitmap(usize),
    BitList(usize),
}

impl Text {
    /// `None` when the payload is too short for it.
    pub fn write(&self, payload: &Payload, constants: &Constants, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Field(field) => out.extend_from_slice(until_nul(payload.bytes(*field)?)),
            Self::Pointer(address) => {
                let address = address.value(payload)?;
                match constants.0.get(&address) {
                    Some(text) => out.extend_from_slice(text),
                    None if address == 0 => out.extend_from_slice(b"(null)"),
                    None => push_hex(address, 1, out),
                }
            }
            Self::Choice(condition, texts) => {
                texts[usize::from(condition.value(payload)? == 0)]
                    .write(payload, constants, out)?;
            }
            Self::Flags { named, separator } => {
                let mut left = Type::unsigned(named.size).convert(named.value.value(payload)?);
                let mut before: &[u8] = b"";
                for (mask, name) in &named.names {
                    if *mask != 0 && left & mask == *mask {
                        out.extend_from_slice(before);
                        out.extend_from_slice(name);
                        before = separator;
                        left &= !mask;
                    }
                }
                if left != 0 {
                    out.extend_from_slice(before);
                    push_address(left, out);
                }
            }
            Self::Symbolic(named) => {
                let value = named.value.value(payload)?;
                let bits = Type::unsigned(named.size).convert(value);
                match named.names.iter().find(|(key, _)| *key == value || *key == bits) {
                    Some((_, name)) => out.extend_from_slice(name),
                    None => push_address(bits, out),
                }
            }
            Self::Hex { field, length, separator } => {
                let bytes = payload.bytes(*field)?;
                let length = length.value(payload)?.min(bytes.len() as u64) as usize;
                push_hex_bytes(&bytes[..length], separator, out);
            }
            Self::Array { field, count, element_size } => {
                let count = count.as_ref().map_or(Some(u64::MAX), |count| count.value(payload))?;
                let elements = payload.bytes(*field)?.chunks_exact(*element_size);
                for (at, element) in (0..count).zip(elements) {
                    if at > 0 {
                        out.push(b' ');
                    }
                    push_decimal(payload.unsigned(element), out);
                }
            }
            Self::Bitmap(field) => {
                push_bitmap(payload.bytes(*field)?, usize::MAX, payload.abi, out)
            }
            Self::BitList(field) => {
                push_bit_list(payload.bytes(*field)?, usize::MAX, payload.abi, out);
            }
        }
        Some(())
    }
}
