//! Integer expressions, with C's types and conversions.

use super::field::read_unsigned;
use super::{Abi, Field};

/// What an expression reads.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub raw: &'a [u8],
    pub fields: &'a [Field],
    pub abi: Abi,
}

impl<'a> Payload<'a> {
    #[inline]
    pub fn bytes(&self, field: usize) -> Option<&'a [u8]> {
        self.fields[field].bytes(self.raw)
    }

    pub fn unsigned(&self, bytes: &[u8]) -> u64 {
        read_unsigned(bytes, self.abi.big_endian)
    }
}

/// An integer type. Its values are held in 64 bits, sign-extended if it is signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type {
    /// 1, 2, 4 or 8.
    pub size: u8,
    pub signed: bool,
}

impl Type {
    pub const INT: Self = Self { size: 4, signed: true };

    pub fn unsigned(size: u8) -> Self {
        Self { size, signed: false }
    }

    #[inline]
    pub fn convert(self, value: u64) -> u64 {
        let unused = 64 - 8 * u32::from(self.size);
        if self.signed {
            ((value << unused) as i64 >> unused) as u64
        } else {
            value << unused >> unused
        }
    }

    pub fn promoted(self) -> Self {
        if self.size < 4 { Self::INT } else { self }
    }

    /// C's usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        let rank = |of: &Self| (of.size, !of.signed);
        std::cmp::max_by_key(self.promoted(), other.promoted(), rank)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    BitAnd,
    BitXor,
    BitOr,
    And,
    Or,
}

impl Operator {
    /// The operator with its precedence: higher binds tighter.
    pub fn from_mark(mark: &str) -> Option<(Self, u8)> {
        Some(match mark {
            "*" => (Self::Multiply, 10),
            "/" => (Self::Divide, 10),
            "%" => (Self::Remainder, 10),
            "+" => (Self::Add, 9),
            "-" => (Self::Subtract, 9),
            "<<" => (Self::ShiftLeft, 8),
            ">>" => (Self::ShiftRight, 8),
            "<" => (Self::Less, 7),
            "<=" => (Self::LessOrEqual, 7),
            ">" => (Self::Greater, 7),
            ">=" => (Self::GreaterOrEqual, 7),
            "==" => (Self::Equal, 6),
            "!=" => (Self::NotEqual, 6),
            "&" => (Self::BitAnd, 5),
            "^" => (Self::BitXor, 4),
            "|" => (Self::BitOr, 3),
            "&&" => (Self::And, 2),
            "||" => (Self::Or, 1),
            _ => return None,
        })
    }

    /// The type that it works in, and the type of its result.
    pub fn types(self, left: Type, right: Type) -> (Type, Type) {
        let common = left.common(right);
        match self {
            Self::ShiftLeft | Self::ShiftRight => (left.promoted(), left.promoted()),
            Self::Less
            | Self::LessOrEqual
            | Self::Greater
            | Self::GreaterOrEqual
            | Self::Equal
            | Self::NotEqual
            | Self::And
            | Self::Or => (common, Type::INT),
            _ => (common, common),
        }
    }

    /// `None` for a division by zero.
    #[inline]
    pub fn apply(self, within: Type, left: u64, right: u64) -> Option<u64> {
        let (a, b) = (within.convert(left), within.convert(right));
        let order = || if within.signed { (a as i64).cmp(&(b as i64)) } else { a.cmp(&b) };
        let shift = right.min(64) as u32;
        Some(within.convert(match self {
            Self::Multiply => a.wrapping_mul(b),
            Self::Divide if within.signed => (a as i64).checked_div(b as i64)? as u64,
            Self::Divide => a.checked_div(b)?,
            Self::Remainder if within.signed => (a as i64).checked_rem(b as i64)? as u64,
            Self::Remainder => a.checked_rem(b)?,
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::ShiftLeft => a.unbounded_shl(shift),
            Self::ShiftRight if within.signed => (a as i64).unbounded_shr(shift) as u64,
            Self::ShiftRight => a.unbounded_shr(shift),
            Self::Less => order().is_lt().into(),
            Self::LessOrEqual => order().is_le().into(),
            Self::Greater => order().is_gt().into(),
            Self::GreaterOrEqual => order().is_ge().into(),
            Self::Equal => (a == b).into(),
            Self::NotEqual => (a != b).into(),
            Self::BitAnd => a & b,
            Self::BitXor => a ^ b,
            Self::BitOr => a | b,
            Self::And => (a != 0 && b != 0).into(),
            Self::Or => (a != 0 || b != 0).into(),
        }))
    }
}

/// Fields go by their position in the format.
#[derive(Clone, Debug)]
pub(super) enum Number {
    Constant(u64),
    Field(usize),
    /// The bytes in an array field.
    Length(usize),
    Element(usize, Box<Number>),
    Cast(Type, Box<Number>),
    Binary(Operator, Type, Box<[Number; 2]>),
    /// A condition, and the values for true and for false.
    Choice(Box<[Number; 3]>),
}

impl Number {
    /// `None` when the payload is too short for it, or on a division by zero.
    #[inline]
    pub fn value(&self, payload: &Payload) -> Option<u64> {
        // Most operands are leaves, which then cost no call.
        match self {
            Self::Constant(value) => Some(*value),
            Self::Field(field) => payload.fields[*field].number(payload.raw),
            _ => self.computed(payload),
        }
    }

    fn computed(&self, payload: &Payload) -> Option<u64> {
        match self {
            Self::Constant(_) | Self::Field(_) => self.value(payload),
            Self::Length(field) => Some(payload.bytes(*field)?.len() as u64),
            Self::Element(at, index) => {
                let field = &payload.fields[*at];
                let mut elements = payload.bytes(*at)?.chunks_exact(field.element_size as usize);
                Some(field.element(elements.nth(index.value(payload)?.try_into().ok()?)?))
            }
            Self::Cast(to, number) => Some(to.convert(number.value(payload)?)),
            Self::Binary(operator, within, operands) => {
                match (operator, operands[0].value(payload)?) {
                    (Operator::And, 0) => Some(0),
                    (Operator::Or, 1..) => Some(1),
                    (_, left) => operator.apply(*within, left, operands[1].value(payload)?),
                }
            }
            Self::Choice(parts) => {
                parts[if parts[0].value(payload)? != 0 { 1 } else { 2 }].value(payload)
            }
        }
    }
}
