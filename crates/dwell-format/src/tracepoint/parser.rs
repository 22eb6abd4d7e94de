//! Turns the arguments of a `print fmt`, which are C, into expressions. Constants are folded.
//!
//! Every step gives `None` for what it cannot express, and the tracepoint then prints its fields.

use super::field::type_size;
use super::lexer::{Token, tokens, unescape};
use super::number::{Number, Operator, Type};
use super::string::{Named, Text};
use super::{Abi, Field, Shape};

/// The kernel's GFP masks nest about 20 deep.
const MAX_DEPTH: u32 = 100;
/// Operations left to run time, in one format. This bounds the recursion of evaluation too.
const MAX_OPERATIONS: u32 = 1000;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Number(Number, Type),
    /// An array field, or the address of any field.
    Bytes(usize),
    Text(Text),
    /// It depends on an enumerator or a variable whose value the kernel did not export.
    Unknown,
}

impl Value {
    pub fn into_number(self) -> Option<Number> {
        match self {
            Self::Number(number, _) => Some(number),
            _ => None,
        }
    }

    pub fn into_bytes(self) -> Option<usize> {
        match self {
            Self::Bytes(field) => Some(field),
            _ => None,
        }
    }

    pub fn into_text(self) -> Option<Text> {
        match self {
            Self::Number(address, _) => Some(Text::Pointer(address)),
            Self::Bytes(field) => Some(Text::Field(field)),
            Self::Text(text) => Some(text),
            Self::Unknown => None,
        }
    }

    fn constant(value: u64, of: Type) -> Self {
        Self::Number(Number::Constant(of.convert(value)), of)
    }
}

/// The template of a `print fmt`, and its arguments.
pub(super) fn parse(text: &str, fields: &[Field], abi: Abi) -> Option<(Vec<u8>, Vec<Value>)> {
    let tokens = tokens(text)?;
    let mut parser =
        Parser { rest: &tokens, fields, abi, locals: Vec::new(), depth: 0, operations: 0 };
    let template = parser.literal()?;
    let mut arguments = Vec::new();
    while parser.eat(",") && !parser.rest.is_empty() {
        parser.spend(1)?;
        arguments.push(parser.expression()?);
    }
    parser.rest.is_empty().then_some((template, arguments))
}

/// A variable of a statement expression. Each use gets a copy.
struct Local<'a> {
    name: &'a str,
    number: Number,
    of: Type,
    operations: u32,
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    fields: &'a [Field],
    abi: Abi,
    locals: Vec<Local<'a>>,
    depth: u32,
    operations: u32,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<Token<'a>> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.rest.first() == Some(&Token::Mark(mark)) && self.next().is_some()
    }

    fn expect(&mut self, mark: &str) -> Option<()> {
        self.eat(mark).then_some(())
    }

    fn spend(&mut self, operations: u32) -> Option<()> {
        self.operations += operations;
        (self.operations <= MAX_OPERATIONS).then_some(())
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Value>) -> Option<Value> {
        self.depth += 1;
        let value = if self.depth <= MAX_DEPTH { parse(self) } else { None };
        self.depth -= 1;
        value
    }

    /// Adjacent string literals, joined.
    fn literal(&mut self) -> Option<Vec<u8>> {
        let mut text: Option<Vec<u8>> = None;
        while let [Token::String(part), rest @ ..] = self.rest {
            text.get_or_insert_default().extend(unescape(part));
            self.rest = rest;
        }
        text
    }

    fn expression(&mut self) -> Option<Value> {
        self.nested(Self::conditional)
    }

    /// An expression and the mark that must follow it.
    fn before(&mut self, mark: &str) -> Option<Value> {
        let value = self.expression()?;
        self.expect(mark).map(|()| value)
    }

    fn conditional(&mut self) -> Option<Value> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Some(condition);
        }
        let (yes, no) = (self.before(":")?, self.expression()?);
        let condition = match condition {
            Value::Number(condition, _) => condition,
            Value::Unknown => return Some(Value::Unknown),
            // An array's address is never null.
            Value::Bytes(_) | Value::Text(_) => return Some(yes),
        };
        if let Number::Constant(condition) = condition {
            return Some(if condition != 0 { yes } else { no });
        }
        self.spend(1)?;
        Some(match (yes, no) {
            (Value::Unknown, _) | (_, Value::Unknown) => Value::Unknown,
            (Value::Number(yes, a), Value::Number(no, b)) => {
                let choice = Number::Choice(Box::new([condition, yes, no]));
                self.cast(a.common(b), Value::Number(choice, a))?
            }
            (yes, no) => {
                Value::Text(Text::Choice(condition, Box::new([yes.into_text()?, no.into_text()?])))
            }
        })
    }

    /// Operators that bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Option<Value> {
        let mut left = self.unary()?;
        while let [Token::Mark(mark), rest @ ..] = self.rest
            && let Some((operator, precedence)) = Operator::from_mark(mark)
            && precedence > floor
        {
            self.rest = rest;
            let right = self.binary(precedence)?;
            left = self.combine(operator, left, right)?;
        }
        Some(left)
    }

    fn combine(&mut self, operator: Operator, left: Value, right: Value) -> Option<Value> {
        let (left, a, right, b) = match (left, right) {
            (Value::Number(left, a), Value::Number(right, b)) => (left, a, right, b),
            (Value::Unknown, _) | (_, Value::Unknown) => return Some(Value::Unknown),
            _ => return None,
        };
        let (within, result) = operator.types(a, b);
        if let (Number::Constant(left), Number::Constant(right)) = (&left, &right) {
            return Some(Value::constant(operator.apply(within, *left, *right)?, result));
        }
        self.spend(1)?;
        Some(Value::Number(Number::Binary(operator, within, Box::new([left, right])), result))
    }

    fn cast(&mut self, to: Type, value: Value) -> Option<Value> {
        Some(match value {
            Value::Number(Number::Constant(value), _) => Value::constant(value, to),
            Value::Number(number, _) if to.size == 8 => Value::Number(number, to),
            Value::Number(number, _) => {
                self.spend(1)?;
                Value::Number(Number::Cast(to, Box::new(number)), to)
            }
            other => other,
        })
    }

    fn unary(&mut self) -> Option<Value> {
        if let Some(to) = self.cast_prefix() {
            let value = self.nested(Self::unary)?;
            return match to {
                Some(to) => self.cast(to, value),
                None => Some(value),
            };
        }
        let [Token::Mark(mark @ ("-" | "+" | "~" | "!" | "&" | "*")), rest @ ..] = self.rest else {
            return self.postfix();
        };
        self.rest = rest;
        let value = self.nested(Self::unary)?;
        let int = |value: i64| Value::constant(value as u64, Type::INT);
        match (*mark, value) {
            ("-", value) => self.combine(Operator::Subtract, int(0), value),
            ("+", value) => Some(value),
            ("~", value) => self.combine(Operator::BitXor, int(-1), value),
            ("!", value) => self.combine(Operator::Equal, int(0), value),
            ("&", Value::Number(Number::Field(field), _) | Value::Bytes(field)) => {
                Some(Value::Bytes(field))
            }
            _ => None,
        }
    }

    /// Takes `(type)` if that comes next. The inner `None` is a typedef that we do not know.
    fn cast_prefix(&mut self) -> Option<Option<Type>> {
        let [Token::Mark("("), inside @ ..] = self.rest else { return None };
        let words = inside.iter().take_while(|token| matches!(token, Token::Name(_))).count();
        let stars = inside[words..].iter().take_while(|&&token| token == Token::Mark("*")).count();
        let (name, [Token::Mark(")"), rest @ ..]) = inside.split_at(words + stars) else {
            return None;
        };
        let to = self.type_named(name);
        let operand_follows = match rest.first() {
            Some(Token::Mark(mark)) => matches!(*mark, "(" | "~" | "!"),
            other => other.is_some(),
        };
        // A lone unknown name in parentheses may as well be a value.
        if words == 0 || (words == 1 && to.is_none() && !operand_follows) {
            return None;
        }
        self.rest = rest;
        Some(to)
    }

    fn type_named(&self, name: &[Token]) -> Option<Type> {
        if name.contains(&Token::Mark("*")) {
            return Some(Type::unsigned(self.abi.long_size));
        }
        let words = name.iter().filter_map(|token| match token {
            Token::Name(word) => Some(word.trim_start_matches('_')),
            _ => None,
        });
        let is_unsigned = |word: &str| {
            ["u", "le", "be"].iter().any(|prefix| word.starts_with(prefix))
                || matches!(word, "size_t" | "gfp_t" | "dev_t" | "sector_t")
        };
        let signed = !words.clone().any(is_unsigned);
        Some(Type { size: type_size(words, self.abi.long_size)?, signed })
    }

    fn postfix(&mut self) -> Option<Value> {
        let value = self.primary()?;
        if !self.eat("[") {
            return Some(value);
        }
        let (at, index) = (value.into_bytes()?, self.before("]")?.into_number()?);
        let of = element_type(&self.fields[at])?;
        self.spend(1)?;
        Some(Value::Number(Number::Element(at, Box::new(index)), of))
    }

    fn primary(&mut self) -> Option<Value> {
        use Token::{Mark, Name};
        if let Some(text) = self.literal() {
            return Some(Value::Text(Text::Literal(text)));
        }
        if let [Name("REC"), Mark("->"), rest @ ..]
        | [Mark("("), Name("REC"), Mark(")"), Mark("->"), rest @ ..] = self.rest
        {
            self.rest = rest;
            if let [Name("ent"), Mark("."), Name(member), rest @ ..] = rest {
                self.rest = rest;
                return self.field_value(self.field_named(&format!("common_{member}"))?);
            }
            let field = self.field()?;
            return self.field_value(field);
        }
        match self.next()? {
            Token::Number(text) => self.integer(text),
            Token::Character(byte) => Some(Value::constant(byte.into(), Type::INT)),
            Mark("(") if self.eat("{") => self.statements(),
            Mark("(") => self.before(")"),
            Name(function) if self.eat("(") => self.call(function),
            Name(name) => self.variable(name),
            _ => None,
        }
    }

    fn field_named(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    fn field(&mut self) -> Option<usize> {
        let Token::Name(name) = self.next()? else { return None };
        self.field_named(name)
    }

    fn field_value(&self, at: usize) -> Option<Value> {
        let field = &self.fields[at];
        if field.is_number() {
            Some(Value::Number(Number::Field(at), element_type(field)?))
        } else {
            Some(Value::Bytes(at))
        }
    }

    fn integer(&self, text: &str) -> Option<Value> {
        let digits = text.trim_end_matches(['u', 'U', 'l', 'L']);
        let suffix = text[digits.len()..].to_ascii_lowercase();
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
            [b'0', _, ..] => (digits, 8),
            _ => (digits, 10),
        };
        let value = u64::from_str_radix(digits, radix).ok()?;
        let least = [4, self.abi.long_size, 8].get(suffix.matches('l').count()).copied()?;
        let unsigned = suffix.contains('u');
        let candidates = [(4, true), (4, false), (8, true), (8, false)];
        let fits = |of: &Type| {
            let allowed =
                if of.signed { !unsigned } else { unsigned || radix != 10 || of.size == 8 };
            allowed
                && of.size >= least
                && value.unbounded_shr(8 * u32::from(of.size) - u32::from(of.signed)) == 0
        };
        let of = candidates.into_iter().map(|(size, signed)| Type { size, signed }).find(fits)?;
        Some(Value::constant(value, of))
    }

    fn variable(&mut self, name: &str) -> Option<Value> {
        if let Some(local) = self.locals.iter().rfind(|local| local.name == name) {
            let value = Value::Number(local.number.clone(), local.of);
            return self.spend(local.operations).map(|()| value);
        }
        // Kernels before 4.1 left these enumerators as names.
        const SOFTIRQS: [&str; 10] = [
            "HI",
            "TIMER",
            "NET_TX",
            "NET_RX",
            "BLOCK",
            "BLOCK_IOPOLL",
            "TASKLET",
            "SCHED",
            "HRTIMER",
            "RCU",
        ];
        let softirq = |name| SOFTIRQS.iter().position(|known| Some(*known) == name);
        let value = match name {
            "false" | "NULL" | "HRTIMER_NORESTART" => Some(0),
            "true" | "HRTIMER_RESTART" => Some(1),
            // The page array's address is not recorded. As in perf, a page prints as its number.
            "vmemmap_base" | "vmemmap" | "mem_map" => Some(0),
            _ => softirq(name.strip_suffix("_SOFTIRQ")),
        };
        Some(value.map_or(Value::Unknown, |value| Value::constant(value as u64, Type::INT)))
    }

    /// The rest of `({ int x = a; int y = b; x < y ? x : y; })`, which `min` and `max` expand to.
    fn statements(&mut self) -> Option<Value> {
        let outer = self.locals.len();
        loop {
            let words =
                self.rest.iter().take_while(|token| matches!(token, Token::Name(_))).count();
            let ([declared @ .., Token::Name(name)], [Token::Mark("="), rest @ ..]) =
                self.rest.split_at(words)
            else {
                break;
            };
            self.rest = rest;
            let before = self.operations;
            let (to, value) = (self.type_named(declared)?, self.before(";")?);
            let Value::Number(number, of) = self.cast(to, value)? else { return None };
            self.spend(1)?;
            self.locals.push(Local { name, number, of, operations: self.operations - before });
        }
        let value = self.before(";")?;
        self.locals.truncate(outer);
        self.expect("}").and(self.expect(")")).map(|()| value)
    }

    /// The rest of a call, after its opening parenthesis.
    fn call(&mut self, function: &str) -> Option<Value> {
        let size_type = Type::unsigned(self.abi.long_size);
        let value = match function.replace("__get_rel_", "__get_").as_str() {
            "__get_str" | "__get_dynamic_array" | "__get_sockaddr" => Value::Bytes(self.field()?),
            "__get_dynamic_array_len" => {
                Value::Number(Number::Length(self.field()?), Type::unsigned(4))
            }
            "__get_bitmask" => Value::Text(Text::Bitmap(self.field()?)),
            "__get_cpumask" => Value::Text(Text::BitList(self.field()?)),
            "__print_flags" | "__print_flags_u64" => {
                let value = self.before(",")?;
                let separator = self.literal()?;
                Value::Text(Text::Flags { named: self.names(value)?, separator })
            }
            "__print_symbolic" | "__print_symbolic_u64" => {
                let value = self.expression()?;
                Value::Text(Text::Symbolic(self.names(value)?))
            }
            "__print_hex" | "__print_hex_str" => Value::Text(Text::Hex {
                field: self.before(",")?.into_bytes()?,
                length: self.expression()?.into_number()?,
                separator: if function == "__print_hex" { b" " } else { b"" },
            }),
            "__print_array" => Value::Text(Text::Array {
                field: self.before(",")?.into_bytes()?,
                count: Some(self.before(",")?.into_number()?),
                element_size: self.element_size()?,
            }),
            "__print_dynamic_array" => Value::Text(Text::Array {
                field: self.field().filter(|_| self.eat(","))?,
                count: None,
                element_size: self.element_size()?,
            }),
            "__builtin_expect" => {
                let value = self.before(",")?;
                self.expression().map(|_| value)?
            }
            "sizeof" => Value::constant(self.size_of()?, size_type),
            _ => return None,
        };
        self.expect(")").map(|()| value)
    }

    fn element_size(&mut self) -> Option<usize> {
        match self.expression()?.into_number()? {
            Number::Constant(size @ (1 | 2 | 4 | 8)) => Some(size as usize),
            _ => None,
        }
    }

    fn size_of(&mut self) -> Option<u64> {
        let is_type = |token: &&Token| matches!(token, Token::Name(_) | Token::Mark("*"));
        let (name, rest) = self.rest.split_at(self.rest.iter().take_while(is_type).count());
        if rest.first() == Some(&Token::Mark(")")) {
            self.rest = rest;
            return Some(self.type_named(name)?.size.into());
        }
        match self.expression()? {
            Value::Number(_, of) => Some(of.size.into()),
            Value::Bytes(at) if matches!(self.fields[at].shape, Shape::Array(_)) => {
                Some(self.fields[at].size.into())
            }
            _ => None,
        }
    }

    /// `, { value, "name" }` any number of times. An entry whose value is unknown never matches.
    fn names(&mut self, value: Value) -> Option<Named> {
        let Value::Number(value, of) = value else { return None };
        let mut names = Vec::new();
        while self.eat(",") && self.eat("{") {
            if self.eat("}") {
                continue;
            }
            let (key, name) = (self.before(",")?, self.expression()?);
            self.eat(",");
            self.expect("}")?;
            if let (Value::Number(Number::Constant(key), _), Value::Text(Text::Literal(name))) =
                (key, name)
            {
                names.push((key, name));
            }
        }
        Some(Named { value, size: of.size, names })
    }
}

fn element_type(field: &Field) -> Option<Type> {
    let size = field.element_size;
    matches!(size, 1 | 2 | 4 | 8).then_some(Type { size: size as u8, signed: field.signed })
}
