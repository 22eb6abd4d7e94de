//! Runs every reader of a JVM on any bytes, which stand for its whole memory.

use dwell_kernel::tracer::hotspot::{Heap, Range, Shape};

use super::layout::{DebugInfo, Layout, Pointer};
use super::names::Names;
use super::note::Note;
use super::peek::Bytes;
use super::streams::{Packing, Stream, decode_name};
use super::tables::Tables;
use super::threads::Threads;
use super::unloading::Unloading;
use super::unwind::{Frame, Unwinder};
use crate::runtimes::memory::Memory;

pub fn fuzz(bytes: &[u8]) {
    decode_name(bytes);
    for packing in [Packing::Plain, Packing::WithoutZeros] {
        let stream = Stream::new(bytes, packing);
        stream.clone().lines().unwrap_or_default().at(7);
        stream.clone().scopes(bytes.len() as u32 / 2);
        stream.fields();
    }

    let (memory, layout, mut names) = (Bytes(bytes.to_vec()), small_layout(), Names::default());
    let unwinder = Unwinder { memory: &memory, shape: &layout.shape, stack: |at| memory.word(at) };
    let [pc, sp, fp] = [0, 8, 16].map(|at| memory.word(at).unwrap_or(0));
    for is_return_address in [false, true] {
        let mut next = Some(Frame { pc, sp, fp, is_return_address });
        while let Some(frame) = next.filter(|frame| layout.shape.code.contains(frame.pc)) {
            let note;
            (note, next) = unwinder.step(frame);
            names.frame(&memory, &layout, note.unwrap_or(Note::Unknown));
        }
    }

    // Each symbol gets a word of its own.
    let last = std::cell::Cell::new(0);
    if let Some(tables) = Tables::read(&memory, |_| Some(last.replace(last.get() + 8))) {
        let _ = Layout::read(&memory, &tables);
        Unloading::new(&memory, &tables).quiet_since(&memory, || 1);
        if let Some(mut threads) = Threads::new(&memory, &tables, &layout) {
            threads.name(&memory, pc, b"");
        }
    }
}

/// That of a JVM whose structures hold only what we read.
pub(super) fn small_layout() -> Layout {
    let code = Range { start: 0x400, end: 0x800 };
    let inside = |field| Pointer { base: None, offset: Some(field) };
    let mut shape = Shape {
        code: Range { start: 0x300, ..code },
        interpreter: Range { start: 0x300, end: 0x3f0 },
        call_stub_return: 0x3f8,
        segment_shift: 7,
        has_offsets: 1,
        block_bytes: 8,
        block_is_used: 4,
        blob_bytes: 24,
        blob_header_bytes: 8,
        blob_prologue_end: 10,
        blob_code: 12,
        blob_frame_words: 16,
        nmethod_bytes: 64,
        nmethod_number: 20,
        nmethod_original_pc: 24,
        nmethod_deoptimiser: 28,
        nmethod_handle_deoptimiser: 28,
        body_bytes: 24,
        body_code_bytes: 8,
        body_name: 10,
        pool_bytes: 16,
        ..Shape::default()
    };
    shape.heaps[0] = Heap { range: code, segments: 0x20 };
    Layout {
        shape,
        nmethod_method: 32,
        debug_info: DebugInfo {
            metadata: inside(40),
            places: inside(44),
            places_end: inside(48),
            scopes: inside(48),
            scopes_end: inside(52),
        },
        body_size: 12,
        body_flags: 16,
        class_pool: 8,
        pool_file: 8,
        symbol_length: 4,
        symbol_text: 6,
        ..Layout::default()
    }
}
