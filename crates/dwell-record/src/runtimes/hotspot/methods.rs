//! Reads a method's name, file and lines.

use dwell_format::notes::Place;
use dwell_kernel::tracer::hotspot::Shape;

use super::layout::Layout;
use super::peek::{Bytes, Peek};
use super::streams::{Lines, Scope, Stream, decode_name};

const HAS_LINES: u16 = 1;

pub struct Method {
    /// Without a line.
    place: Place,
    lines: Lines,
}

/// The part of a method that does not change as it runs. Its bytecode follows it.
pub struct Body {
    address: u64,
    fields: Bytes,
    pub code: u64,
    pub code_bytes: u16,
}

impl Body {
    pub fn of(memory: &impl Peek, shape: &Shape, method: u64) -> Option<Self> {
        let address = memory.pointer(method, shape.method_body)?;
        let fields = memory.copy(address, shape.body_bytes)?;
        let code_bytes = fields.u16(0, shape.body_code_bytes)?;
        Some(Self { address, fields, code: address + u64::from(shape.body_bytes), code_bytes })
    }

    fn class(&self, memory: &impl Peek, shape: &Shape) -> Option<u64> {
        memory.pointer(self.fields.pointer(0, shape.body_pool)?, shape.pool_class)
    }

    /// The symbols of its own name and of its class's.
    fn names(&self, memory: &impl Peek, shape: &Shape) -> Option<[u64; 2]> {
        let pool = self.fields.pointer(0, shape.body_pool)?;
        let own = constant(memory, shape, pool, self.fields.u16(0, shape.body_name)?.into())?;
        Some([own, memory.pointer(self.class(memory, shape)?, shape.class_name)?])
    }

    /// The twin of the walker's `method_fingerprint`.
    pub fn fingerprint(&self, memory: &impl Peek, shape: &Shape) -> Option<u32> {
        if shape.archive.contains(self.address) {
            return Some(0);
        }
        let mut hash = mix(self.address ^ u64::from(self.code_bytes) << 48);
        for symbol in self.names(memory, shape)? {
            let head = if shape.archive.contains(symbol) { 0 } else { memory.word(symbol)? >> 16 };
            hash = mix(mix(hash ^ symbol) ^ head);
        }
        Some((hash >> 32) as u32)
    }

    fn lines(&self, memory: &impl Peek, layout: &Layout) -> Option<Lines> {
        if self.fields.u16(0, layout.body_flags)? & HAS_LINES == 0 {
            return Some(Lines::default());
        }
        let start = self.code + u64::from(self.code_bytes);
        let end = self.address + 8 * u64::from(self.fields.u32(0, layout.body_size)?);
        Stream::new(&memory.bytes(start, end.checked_sub(start)?)?, layout.packing).lines()
    }
}

impl Method {
    /// `None` unless the method at `address` has this fingerprint, also when all has been read.
    pub fn read(
        memory: &impl Peek,
        layout: &Layout,
        address: u64,
        fingerprint: u32,
    ) -> Option<Self> {
        let shape = &layout.shape;
        let own_body = || {
            let body = Body::of(memory, shape, address)?;
            (body.fingerprint(memory, shape)? == fingerprint).then_some(body)
        };
        let body = own_body()?;
        let [name, class] = body.names(memory, shape)?.map(|name| symbol(memory, layout, name));
        let (name, class, lines) = (name?, class?, body.lines(memory, layout)?);
        // What links a method handle has a small pool of its own, without the file.
        let pool = memory.pointer(body.class(memory, shape)?, layout.class_pool)?;
        let file = match memory.u16(pool, layout.pool_file)? {
            0 => String::new(),
            index => {
                let package = &class[..class.rfind('/').map_or(0, |slash| slash + 1)];
                let file = symbol(memory, layout, constant(memory, shape, pool, index.into())?)?;
                format!("{package}{file}")
            }
        };
        own_body()?;
        let function = format!("{}.{name}", without_address(&class).replace('/', "."));
        let first_line = lines.0.iter().map(|entry| entry.1).min().unwrap_or(0);
        Some(Self { place: Place::new(function.as_bytes(), file.as_bytes(), first_line, 0), lines })
    }

    pub fn place(&self, bytecode: u32) -> Place {
        let line = self.lines.at(bytecode).filter(|_| bytecode != Scope::OUTERMOST.bytecode);
        Place { line: line.unwrap_or(0), ..self.place.clone() }
    }
}

/// An entry of a class's constant pool that is a symbol.
pub fn constant(memory: &impl Peek, shape: &Shape, pool: u64, index: u32) -> Option<u64> {
    memory.pointer(pool + u64::from(shape.pool_bytes), 8 * u64::from(index))
}

pub fn symbol(memory: &impl Peek, layout: &Layout, address: u64) -> Option<String> {
    let length = memory.u16(address, layout.symbol_length)?;
    Some(decode_name(&memory.bytes(address + u64::from(layout.symbol_text), length.into())?))
}

/// The name of a hidden class, such as a lambda's, ends in an address that differs in each run.
fn without_address(class: &str) -> &str {
    match class.rsplit_once("+0x") {
        Some((name, digits)) if digits.bytes().all(|digit| digit.is_ascii_hexdigit()) => name,
        _ => class,
    }
}

fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (word ^ word >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
