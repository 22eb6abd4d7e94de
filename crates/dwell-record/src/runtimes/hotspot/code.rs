//! The code cache: which blob holds an address, and which methods were compiled into a place there.

use dwell_kernel::tracer::hotspot::Shape;

use super::layout::{Layout, Pointer};
use super::peek::{Bytes, Peek};
use super::streams::{Scope, Stream};
use crate::runtimes::memory::Memory;

const FREE_SEGMENT: u8 = 0xff;
const MOST_HOPS: usize = 4096;
/// An entry of the table of places begins with its offset in the code and that of its scope.
const PLACE_BYTES: usize = 16;

/// A piece of generated code, as it was when this was read.
pub struct Blob {
    pub address: u64,
    fields: Bytes,
}

impl Blob {
    pub fn holding(memory: &impl Peek, shape: &Shape, address: u64) -> Option<Self> {
        let heap = shape.heaps.iter().find(|heap| heap.range.contains(address))?;
        let mut segment = (address - heap.range.start) >> shape.segment_shift;
        for _ in 0..MOST_HOPS {
            match memory.u8(heap.segments, segment)? {
                0 => {
                    return Self::of(
                        memory,
                        shape,
                        heap.range.start + (segment << shape.segment_shift),
                    );
                }
                FREE_SEGMENT => break,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }

    fn of(memory: &impl Peek, shape: &Shape, block: u64) -> Option<Self> {
        let address = block + u64::from(shape.block_bytes);
        // The heap may end after a small blob.
        let fields = memory.copy(address, shape.nmethod_bytes);
        let fields = fields.or_else(|| memory.copy(address, shape.blob_bytes))?;
        (memory.u8(block, shape.block_is_used)? != 0).then_some(Self { address, fields })
    }

    /// The number of its compilation, which is never used again. `None` for a stub.
    pub fn number(&self, shape: &Shape) -> Option<u32> {
        let is_nmethod = self.fields.u16(0, shape.blob_header_bytes)? == shape.nmethod_bytes;
        self.fields.u32(0, shape.nmethod_number).filter(|_| is_nmethod)
    }

    /// The address of a stub's name.
    pub fn name(&self, shape: &Shape) -> Option<u64> {
        self.fields.pointer(0, shape.blob_name)
    }

    /// `None` where a stub does not say.
    pub fn frame_bytes(&self, shape: &Shape) -> Option<u64> {
        let words = self.fields.u32(0, shape.blob_frame_words)?;
        (words as i32 > 0).then_some(8 * u64::from(words))
    }

    pub fn prologue_end(&self, shape: &Shape) -> Option<u64> {
        let length = self.fields.u16(0, shape.blob_prologue_end)?;
        Some(self.place(shape, shape.blob_code)? + u64::from(length))
    }

    /// If `pc` marks a frame that awaits deoptimisation, where in the frame its true place is.
    pub fn original_pc_offset(&self, shape: &Shape, pc: u64) -> Option<u64> {
        let handlers = [shape.nmethod_deoptimiser, shape.nmethod_handle_deoptimiser];
        let is_marked = handlers.iter().any(|field| self.place(shape, *field) == Some(pc));
        self.fields.u32(0, shape.nmethod_original_pc).filter(|_| is_marked).map(u64::from)
    }

    fn place(&self, shape: &Shape, field: u16) -> Option<u64> {
        self.follow(match shape.has_offsets {
            0 => Pointer { base: Some(field), offset: None },
            _ => Pointer { base: None, offset: Some(field) },
        })
    }

    fn follow(&self, Pointer { base, offset }: Pointer) -> Option<u64> {
        let base = base.map_or(Some(self.address), |field| self.fields.pointer(0, field))?;
        Some(base + u64::from(offset.map_or(Some(0), |field| self.fields.u32(0, field))?))
    }
}

/// What a compiled method says of itself.
pub struct Compiled {
    number: u32,
    code: u64,
    method: u64,
    metadata: u64,
    /// In order, the offset at which a described instruction ends, and that of its scope.
    places: Vec<(u32, u32)>,
    scopes: Vec<u8>,
}

impl Compiled {
    /// What it reads is to be trusted only if it is [`Self::is_alive`] afterwards.
    pub fn read(memory: &impl Peek, layout: &Layout, address: u64, number: u32) -> Option<Self> {
        let (shape, info) = (&layout.shape, &layout.debug_info);
        let blob = Blob::holding(memory, shape, address)?;
        blob.number(shape).filter(|own| *own == number)?;
        let between = |start, end| match (blob.follow(start), blob.follow(end)) {
            (Some(start), Some(end)) => memory.bytes(start, end.checked_sub(start)?),
            // The wrapper of a native method has none.
            _ => Some(Vec::new()),
        };
        let places = Bytes(between(info.places, info.places_end)?);
        let place = |at: usize| places.half_word(at as u64).zip(places.half_word(at as u64 + 4));
        let places = (0..places.0.len()).step_by(PLACE_BYTES).filter_map(place);
        Some(Self {
            number,
            code: blob.place(shape, shape.blob_code)?,
            method: blob.fields.pointer(0, layout.nmethod_method)?,
            metadata: blob.follow(info.metadata).unwrap_or(0),
            places: places.filter(|(_, scope)| *scope != 0).collect(),
            scopes: between(info.scopes, info.scopes_end)?,
        })
    }

    /// While it is, so are the methods that it names.
    pub fn is_alive(&self, memory: &impl Peek, layout: &Layout) -> bool {
        Blob::holding(memory, &layout.shape, self.code).is_some_and(|blob| {
            blob.number(&layout.shape) == Some(self.number)
                && blob.fields.pointer(0, layout.nmethod_method) == Some(self.method)
                && blob.follow(layout.debug_info.metadata).unwrap_or(0) == self.metadata
        })
    }

    /// The address of the method of a scope.
    pub fn method(&self, memory: &impl Peek, scope: Scope) -> Option<u64> {
        match scope.method.checked_sub(1) {
            None => Some(self.method),
            Some(index) => memory.pointer(self.metadata, 8 * u64::from(index)),
        }
    }

    /// The methods at an instruction, outermost first.
    ///
    /// Calls and safepoints are described. Between them the compiler may have put code of any method
    /// that it inlined, so there we give only those that the places on both sides have in common.
    pub fn scopes(&self, layout: &Layout, address: u64, is_call: bool) -> Option<Vec<Scope>> {
        let offset = u32::try_from(address.checked_sub(self.code)?).ok()?;
        let scopes_at = |index: usize| match self.places.get(index) {
            Some(&(_, scope)) => Stream::new(&self.scopes, layout.packing).scopes(scope),
            None => Some(Vec::new()),
        };
        let next = self.places.partition_point(|(end, _)| *end <= offset);
        let mut scopes = scopes_at(next)?;
        let is_described = is_call && self.places.get(next).is_some_and(|it| it.0 - 1 == offset);
        if !is_described && !layout.describes_every_instruction {
            let before = scopes_at(next.wrapping_sub(1))?;
            // Two scopes are one if they have the same method and the same callers.
            let same = before.iter().zip(&scopes).take_while(|(a, b)| a == b).count();
            let method = |scopes: &[Scope]| scopes.get(same).map(|scope| scope.method);
            scopes.truncate((same + usize::from(method(&before) == method(&scopes))).max(1));
        }
        if scopes.is_empty() {
            scopes.push(Scope::OUTERMOST);
        }
        Some(scopes)
    }
}
