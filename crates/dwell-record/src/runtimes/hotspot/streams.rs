//! HotSpot's packed data: line tables, the scopes of compiled code, and the fields of a class.

/// Reads numbers of one to five bytes, of which a byte below 192 is the last.
#[derive(Clone)]
pub struct Stream<'a> {
    bytes: std::slice::Iter<'a, u8>,
    packing: Packing,
}

/// What is added to each byte of a number.
#[derive(Clone, Copy, Debug, Default)]
pub enum Packing {
    #[default]
    Plain = 0,
    /// From JDK 20.
    WithoutZeros = 1,
}

/// From the bytecode index at which each line begins, in the order of the class file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lines(pub Vec<(u32, u32)>);

/// One method of those that were inlined into each other at some place in compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// Into the code's metadata, from 1.
    pub method: u32,
    pub bytecode: u32,
}

impl Scope {
    /// The method that was compiled, at no known line.
    pub const OUTERMOST: Self = Self { method: 0, bytecode: u32::MAX };
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], packing: Packing) -> Self {
        Self { bytes: bytes.iter(), packing }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = *self.bytes.next()?;
            sum =
                sum.checked_add(u32::from(byte.checked_sub(self.packing as u8)?) << (6 * place))?;
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }

    /// Each entry is a step from the last: in one byte, or in two numbers after 255. 0 ends them.
    pub fn lines(mut self) -> Option<Lines> {
        let (mut lines, mut bytecode, mut line) = (Vec::new(), 0u32, 0u32);
        loop {
            let steps = match *self.bytes.next()? {
                0 => return Some(Lines(lines)),
                255 => (self.signed()?, self.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            bytecode = bytecode.checked_add_signed(steps.0)?;
            line = line.checked_add_signed(steps.1)?;
            lines.push((bytecode, line));
        }
    }

    /// The scope at `offset` and those around it, outermost first.
    pub fn scopes(self, mut offset: u32) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while offset != 0 {
            let mut scope = Self::new(self.bytes.as_slice().get(offset as usize..)?, self.packing);
            // A caller is written before its callee, so damage cannot lead in a circle.
            offset = scope.unsigned().filter(|caller| *caller < offset)?;
            // Indexes count from -1, which stands for a method's entry.
            let (method, bytecode) = (scope.unsigned()?, scope.unsigned()?.saturating_sub(1));
            scopes.push(Scope { method, bytecode });
        }
        scopes.reverse();
        Some(scopes)
    }

    /// For each field that a class declares, the constant that names it and its offset.
    pub fn fields(mut self) -> Option<Vec<(u32, u32)>> {
        // A field with one of these flags has a number more: its value, generic type or group.
        const LONGER: u32 = 1 | 1 << 2 | 1 << 4;
        let (declared, _injected) = (self.unsigned()?, self.unsigned()?);
        let field = |_| {
            let [name, _type, offset, _access, flags] = [(); 5].map(|()| self.unsigned());
            (0..(flags? & LONGER).count_ones()).try_for_each(|_| self.unsigned().map(drop))?;
            name.zip(offset)
        };
        (0..declared).map(field).collect()
    }
}

impl Lines {
    /// As the JVM has it: the first entry at that index, or else the last of the nearest before it.
    pub fn at(&self, bytecode: u32) -> Option<u32> {
        let before = || self.0.iter().filter(|entry| entry.0 < bytecode).max_by_key(|it| it.0);
        self.0.iter().find(|entry| entry.0 == bytecode).or_else(before).map(|entry| entry.1)
    }
}

/// Names in a class file are UTF-16, with each unit encoded as in UTF-8.
pub fn decode_name(bytes: &[u8]) -> String {
    let (mut units, mut rest) = (Vec::with_capacity(bytes.len()), bytes);
    let low = |byte: u8| u16::from(byte & 0x3f);
    loop {
        let (unit, length) = match *rest {
            [] => return String::from_utf16_lossy(&units),
            [first @ ..0x80, ..] => (first.into(), 1),
            [first @ 0xc0..0xe0, last, ..] => (low(first) << 6 | low(last), 2),
            [first @ 0xe0..0xf0, next, last, ..] => {
                (u16::from(first) << 12 | low(next) << 6 | low(last), 3)
            }
            _ => (char::REPLACEMENT_CHARACTER as u16, 1),
        };
        units.push(unit);
        rest = &rest[length..];
    }
}
