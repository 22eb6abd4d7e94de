//! Steps through the Java frames of a copy, as `hotspot_frames.h` does for a walk.
//!
//! Once the walker knows a JVM, a copy begins in native code, so each Java frame in it has called
//! another. An interrupted frame is therefore only left here if it is plainly whole.

use dwell_kernel::tracer::hotspot::Shape;

use super::code::Blob;
use super::methods::Body;
use super::note::Note;
use super::peek::Peek;

/// In bytes below an interpreted frame's pointer.
const CALLER_SP: u64 = 8;
const CALLING_SP: u64 = 16;
const METHOD: u64 = 24;
const BYTECODE: u64 = 64;
const FIXED_BYTES: u64 = 72;

const RETURN_INSTRUCTION: u8 = 0xc3;
/// The longest way from the removal of a compiled frame to its return.
const EPILOGUE_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct Frame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub is_return_address: bool,
}

pub struct Unwinder<'a, M, S> {
    pub memory: &'a M,
    pub shape: &'a Shape,
    /// Gives a word of the copy.
    pub stack: S,
}

impl<M: Peek, S: Fn(u64) -> Option<u64>> Unwinder<'_, M, S> {
    /// What a frame in the code cache was running, and its caller if that can be found.
    pub fn step(&self, frame: Frame) -> (Option<Note>, Option<Frame>) {
        if frame.pc == self.shape.call_stub_return {
            let caller = self.ending_at(frame.fp.wrapping_add(16));
            return (None, caller.filter(|caller| caller.sp > frame.sp));
        }
        let found = match self.shape.interpreter.contains(frame.pc) {
            true => self.interpreted(frame),
            false => self.in_blob(frame),
        };
        let (note, caller) = found.unwrap_or((Note::Unknown, None));
        (Some(note), caller.filter(|caller| caller.sp > frame.sp))
    }

    /// The caller of a frame that ends with its frame pointer and the return address.
    fn ending_at(&self, sp: u64) -> Option<Frame> {
        let (fp, pc) = (self.below(sp, 16)?, self.below(sp, 8)?);
        (pc != 0).then_some(Frame { pc, sp, fp, is_return_address: true })
    }

    /// The same for Java code, which only generated code calls.
    fn generated_caller(&self, sp: u64) -> Option<Frame> {
        self.ending_at(sp).filter(|caller| self.shape.code.contains(caller.pc))
    }

    fn below(&self, address: u64, bytes: u64) -> Option<u64> {
        (self.stack)(address.checked_sub(bytes)?)
    }

    fn interpreted(
        &self,
        Frame { sp, fp, is_return_address, .. }: Frame,
    ) -> Option<(Note, Option<Frame>)> {
        let is_running =
            fp.saturating_sub(sp) >= FIXED_BYTES && self.below(fp, CALLING_SP) == Some(0);
        if !is_return_address && !is_running {
            return Some((Note::BetweenMethods, None));
        }
        let caller = self.generated_caller(fp.checked_add(16)?);
        let caller =
            caller.zip(self.below(fp, CALLER_SP)).map(|(caller, sp)| Frame { sp, ..caller });
        Some((self.method_of(fp).unwrap_or(Note::Unknown), caller))
    }

    fn method_of(&self, fp: u64) -> Option<Note> {
        let (method, pointer) = (self.below(fp, METHOD)?, self.below(fp, BYTECODE)?);
        let body = Body::of(self.memory, self.shape, method)?;
        // A native method has no bytecode.
        let index = if body.code_bytes == 0 { 0 } else { pointer.checked_sub(body.code)? };
        let bytecode = u16::try_from(index).ok().filter(|index| *index <= body.code_bytes)?;
        let fingerprint = body.fingerprint(self.memory, self.shape)?;
        Some(Note::Interpreted { method, fingerprint, bytecode })
    }

    fn in_blob(
        &self,
        Frame { pc, sp, fp, is_return_address: is_call }: Frame,
    ) -> Option<(Note, Option<Frame>)> {
        let shape = self.shape;
        let blob = Blob::holding(self.memory, shape, pc.checked_sub(is_call.into())?)?;
        let by_size =
            blob.frame_bytes(shape).and_then(|it| self.generated_caller(sp.checked_add(it)?));
        let Some(number) = blob.number(shape) else {
            let name = blob.name(shape)?;
            let by_pointer = || {
                let mut caller = self.ending_at(fp.checked_add(16)?)?;
                // The entry barrier's frame has a word more.
                if caller.pc == u64::MAX {
                    caller = Frame { fp: caller.fp, ..self.ending_at(fp.checked_add(24)?)? };
                }
                (self.memory.text(name)?.starts_with("upcall") || self.calls(caller.pc, &blob))
                    .then_some(caller)
            };
            return Some((Note::Stub { name }, by_size.or_else(by_pointer).filter(|_| is_call)));
        };
        let original = match blob.original_pc_offset(shape, pc) {
            Some(offset) => (self.stack)(sp.checked_add(offset)?)?,
            None => pc,
        };
        let address = original.checked_sub(is_call.into())?;
        let is_whole = || {
            let ahead = self.memory.array::<EPILOGUE_BYTES>(pc)?;
            Some(pc >= blob.prologue_end(shape)? && !ahead.contains(&RETURN_INSTRUCTION))
        };
        let caller = by_size.filter(|_| is_call || is_whole() == Some(true));
        Some((Note::Compiled { address, number, is_call }, caller))
    }

    /// Whether the instruction before `address` calls into a blob, directly or by a constant.
    fn calls(&self, address: u64, blob: &Blob) -> bool {
        let target = match self.memory.array::<5>(address.wrapping_sub(5)) {
            Some([0xe8, distance @ ..]) => {
                address.checked_add_signed(i32::from_le_bytes(distance).into())
            }
            _ => self.memory.word(address.wrapping_sub(11)),
        };
        let called = target.and_then(|target| Blob::holding(self.memory, self.shape, target));
        called.is_some_and(|called| called.address == blob.address)
    }
}
