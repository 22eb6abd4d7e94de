//! A `print fmt`, compiled: literal text and printf conversions, each bound to its arguments.

use std::io::Write;

use super::digits::{make_printable, push_address, push_decimal, push_hex};
use super::number::{Number, Payload, Type};
use super::parser::{self, Value};
use super::string::{Constants, Text};
use super::{Abi, Field, KernelNames, pointer};

/// The kernel's longest is a few kilobytes.
const MAX_SOURCE: usize = 128 << 10;
const MAX_PADDING: usize = 256;
/// Room for the largest payload in hexadecimal.
pub(super) const MAX_LINE: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Printer {
    /// Each conversion, after the literal text that leads up to it.
    steps: Vec<(Vec<u8>, Conversion)>,
    tail: Vec<u8>,
}

#[derive(Debug)]
struct Conversion {
    style: Style,
    width: Option<Number>,
    precision: Option<Number>,
    argument: Argument,
}

#[derive(Clone, Copy, Debug, Default)]
struct Style {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What leads a number that is not negative.
    plus: Option<u8>,
}

#[derive(Debug)]
enum Argument {
    /// With its conversion letter.
    Integer(Number, Type, u8),
    Character(Number),
    Text(Text),
    Address(Number),
    Function {
        address: Number,
        with_offset: bool,
    },
    /// A field under a `%p` extension.
    Pointee(usize, Vec<u8>),
}

impl Printer {
    /// `None` if the source needs something that a recording cannot tell, or is not understood.
    pub fn compile(source: &str, fields: &[Field], abi: Abi) -> Option<Self> {
        if source.len() > MAX_SOURCE {
            return None;
        }
        let (template, arguments) = parser::parse(source, fields, abi)?;
        let mut arguments = arguments.into_iter();
        let mut rest = template.strip_suffix(b"\n").unwrap_or(&template);
        let (mut steps, mut literal) = (Vec::new(), Vec::new());
        while let Some(&byte) = rest.split_off_first() {
            if byte != b'%' || eat(&mut rest, b'%') {
                literal.push(byte);
            } else {
                let conversion = Conversion::parse(&mut rest, &mut arguments, abi)?;
                steps.push((one_line(&std::mem::take(&mut literal)), conversion));
            }
        }
        Some(Self { steps, tail: one_line(&literal) })
    }

    /// `None` when the payload does not hold what the format describes.
    pub fn write(
        &self,
        payload: &Payload,
        constants: &Constants,
        names: &dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let start = out.len();
        for (literal, conversion) in &self.steps {
            out.extend_from_slice(literal);
            conversion.write(payload, constants, names, out)?;
            if out.len() - start > MAX_LINE {
                return None;
            }
        }
        out.extend_from_slice(&self.tail);
        make_printable(start, out);
        Some(())
    }
}

/// A few formats lay themselves out with tabs and newlines.
fn one_line(literal: &[u8]) -> Vec<u8> {
    literal.iter().map(|&byte| if matches!(byte, b'\n' | b'\t') { b' ' } else { byte }).collect()
}

fn eat(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && rest.split_off_first().is_some()
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().take_while(|byte| wanted(byte)).count());
    taken
}

impl Conversion {
    /// Reads what follows a `%`.
    fn parse(
        rest: &mut &[u8],
        arguments: &mut impl Iterator<Item = Value>,
        abi: Abi,
    ) -> Option<Self> {
        let flags = take_while(rest, |byte| b"-0#+ ".contains(byte));
        let has = |flag: &u8| flags.contains(flag);
        let style = Style {
            left: has(&b'-'),
            zeros: has(&b'0'),
            alternate: has(&b'#'),
            plus: [b'+', b' '].into_iter().find(has),
        };
        let mut count = |rest: &mut &[u8]| {
            if eat(rest, b'*') {
                return arguments.next()?.into_number();
            }
            let digits = str::from_utf8(take_while(rest, u8::is_ascii_digit)).ok()?;
            Some(Number::Constant(if digits.is_empty() {
                0
            } else {
                digits.parse::<u16>().ok()?.into()
            }))
        };
        let has_width = matches!(rest.first(), Some(b'*' | b'1'..=b'9'));
        let width = if has_width { Some(count(rest)?) } else { None };
        let precision = if eat(rest, b'.') { Some(count(rest)?) } else { None };
        let size = match take_while(rest, |byte| b"hlLzZtj".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"ll" | b"L" | b"j" => 8,
            _ => abi.long_size,
        };
        let value = arguments.next()?;
        let argument = match *rest.split_off_first()? {
            b'd' | b'i' => {
                Argument::Integer(value.into_number()?, Type { size, signed: true }, b'd')
            }
            letter @ (b'u' | b'x' | b'X' | b'o') => {
                Argument::Integer(value.into_number()?, Type::unsigned(size), letter)
            }
            b'c' => Argument::Character(value.into_number()?),
            b's' => Argument::Text(value.into_text()?),
            b'p' => match take_while(rest, u8::is_ascii_alphanumeric) {
                extension if pointer::prints_bytes(extension) => {
                    Argument::Pointee(value.into_bytes()?, extension.to_vec())
                }
                [kind @ (b's' | b'f' | b'S' | b'F' | b'B'), ..] => Argument::Function {
                    address: value.into_number()?,
                    with_offset: kind.is_ascii_uppercase(),
                },
                // `%pa` takes the address of the number.
                [b'a', ..] => Argument::Address(Number::Field(value.into_bytes()?)),
                _ => Argument::Address(value.into_number()?),
            },
            _ => return None,
        };
        Some(Self { style, width, precision, argument })
    }

    #[inline]
    fn write(
        &self,
        payload: &Payload,
        constants: &Constants,
        names: &dyn KernelNames,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let int = |number: &Option<Number>| match number {
            Some(number) => number.value(payload).map(|value| Some(value as i32)),
            None => Some(None),
        };
        let width = int(&self.width)?;
        // A negative precision is none, and a negative width aligns to the left.
        let precision = int(&self.precision)?.and_then(|count| usize::try_from(count).ok());
        let left = self.style.left || width.is_some_and(i32::is_negative);
        let width = width.map(|width| width.unsigned_abs() as usize);
        let address = |number: &Number| {
            Some(Type::unsigned(payload.abi.long_size).convert(number.value(payload)?))
        };

        let start = out.len();
        match &self.argument {
            Argument::Integer(number, of, letter) => {
                let digits =
                    self.style.push_integer(of.convert(number.value(payload)?), *letter, out);
                match (precision, width) {
                    (Some(precision), _) => pad(out, digits, digits, precision, b'0'),
                    (None, Some(width)) if self.style.zeros && !left => {
                        pad(out, start, digits, width, b'0');
                    }
                    _ => {}
                }
            }
            Argument::Character(number) => {
                out.extend(Some(number.value(payload)? as u8).filter(|&byte| byte != 0));
            }
            Argument::Text(text) => {
                text.write(payload, constants, out)?;
                if let Some(precision) = precision {
                    out.truncate(start + precision);
                }
            }
            Argument::Address(number) => push_pointer(address(number)?, out),
            Argument::Function { address: number, with_offset } => {
                push_function(address(number)?, *with_offset, names, out);
            }
            Argument::Pointee(field, extension) => {
                pointer::write(extension, payload.bytes(*field)?, width, payload.abi, out)?;
                if matches!(extension[0], b'h' | b'b') {
                    return Some(());
                }
            }
        }
        if let Some(width) = width {
            let at = if left { out.len() } else { start };
            pad(out, start, at, width, b' ');
        }
        Some(())
    }
}

impl Style {
    /// Returns where the digits start, after any sign or prefix.
    #[inline]
    fn push_integer(self, mut value: u64, letter: u8, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        match letter {
            b'd' if (value as i64) < 0 => {
                out.push(b'-');
                value = value.wrapping_neg();
            }
            b'd' => out.extend(self.plus),
            b'x' | b'X' if self.alternate && value != 0 => out.extend_from_slice(b"0x"),
            b'o' if self.alternate && value != 0 => out.push(b'0'),
            _ => {}
        }
        let digits = out.len();
        match letter {
            b'x' => push_hex(value, 1, out),
            b'X' => {
                push_hex(value, 1, out);
                out[start..].make_ascii_uppercase();
            }
            // A Vec accepts every write.
            b'o' => _ = write!(out, "{value:o}"),
            _ => push_decimal(value, out),
        }
        digits
    }
}

/// Inserts `fill` at `at` until what follows `start` is `width` bytes long.
#[inline]
fn pad(out: &mut Vec<u8>, start: usize, at: usize, width: usize, fill: u8) {
    let end = out.len();
    let missing = width.min(MAX_PADDING).saturating_sub(end - start);
    if missing > 0 {
        out.resize(end + missing, fill);
        out.copy_within(at..end, at + missing);
        out[at..at + missing].fill(fill);
    }
}

/// As the C library prints `%p`.
fn push_pointer(address: u64, out: &mut Vec<u8>) {
    match address {
        0 => out.extend_from_slice(b"(nil)"),
        _ => push_address(address, out),
    }
}

fn push_function(address: u64, with_offset: bool, names: &dyn KernelNames, out: &mut Vec<u8>) {
    let Some((name, start)) = names.function(address) else { return push_pointer(address, out) };
    out.extend_from_slice(name.as_bytes());
    if with_offset {
        out.push(b'+');
        push_address(address.wrapping_sub(start), out);
    }
}
