//! The distinct frames of a recording, each named once and only if asked.

use std::sync::{Arc, OnceLock};

use dwell_format::callchain;
use dwell_symbols::{Binary, RuntimeFrames};

use crate::intern::Interner;
use crate::{Frame, FrameId, Origin, Symbol, runtimes};
use dwell_tasks::{Image, Names};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FrameKey {
    pub offset: u64,
    pub is_kernel: bool,
    /// A return address, which may lie just past the function that made the call.
    pub is_return: bool,
    /// Which code was there at the time, where a JIT reuses addresses.
    pub version: u32,
    pub image: u32,
}

pub(crate) struct Slot {
    pub image: Arc<Image>,
    frame: OnceLock<Box<Frame>>,
}

/// What to find out about a frame besides its symbol.
#[derive(Clone, Copy, Default)]
pub(crate) struct Naming {
    pub inlines: bool,
    pub lines: bool,
    /// Whether a binary starts to load as soon as it has a frame.
    pub preloads: bool,
    /// Whether stacks keep the native frames that run those of Python and Java.
    pub interpreter_frames: bool,
    /// Whether those of Python and Java are named as under `inlines` in any case.
    pub runtime_sources: bool,
}

pub(crate) struct FrameTable {
    pub interner: Interner<FrameKey, Slot>,
    pub unknown: Arc<Image>,
    naming: Naming,
    runtime_frames: Arc<RuntimeFrames>,
}

impl FrameTable {
    pub fn new(naming: Naming, runtime_frames: Arc<RuntimeFrames>) -> Self {
        Self {
            interner: Interner::default(),
            unknown: Arc::new(Image::unknown()),
            naming,
            runtime_frames,
        }
    }

    /// Whether any stack so far may have frames to hide.
    #[inline]
    pub fn hides_frames(&self) -> bool {
        self.runtime_frames.has_any() && !self.naming.interpreter_frames
    }

    pub fn intern(&self, key: FrameKey, image: &Arc<Image>) -> FrameId {
        if self.naming.preloads {
            image.preload();
        }
        FrameId(self.interner.intern(key, || Slot { image: image.clone(), frame: OnceLock::new() }))
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        let (key, slot) = &self.interner.entries[id.0 as usize];
        slot.frame.get_or_init(|| Box::new(self.name(key, &slot.image)))
    }

    pub fn name(&self, key: &FrameKey, image: &Image) -> Frame {
        if let Some(frame) = self.runtime_frames.get(key.offset).filter(|_| image.id == 0) {
            let inlines = self.naming.inlines || self.naming.runtime_sources;
            return runtimes::frame_of(&frame, Naming { inlines, ..self.naming });
        }
        let mut frame = Frame {
            dso: image.dso.clone(),
            offset: key.offset,
            is_kernel: key.is_kernel,
            symbol: None,
            inlined: Vec::new(),
            line: None,
            origin: None,
        };
        match &image.names {
            Names::None => frame.symbol = stand_in(key.offset),
            Names::Single(symbol) => frame.symbol = Some(symbol.clone()),
            Names::Binary(binary) => {
                let (symbol, offset) = look_up(binary, key);
                frame.symbol = symbol;
                let version = key.version;
                frame.origin =
                    Some(Origin { binary: binary.clone(), version, instruction: offset });
                if self.naming.inlines || self.naming.lines {
                    let source = binary.source_of_version(offset, version);
                    frame.line = source.line;
                    if self.naming.inlines {
                        frame.inlined = source.inlined;
                    } else if let Some(innermost) = source.inlined.into_iter().next() {
                        frame.line = innermost.line;
                    }
                }
            }
        }
        frame
    }
}

/// The frame's symbol, and the offset of the instruction that it stands for.
fn look_up(binary: &Binary, key: &FrameKey) -> (Option<Symbol>, u64) {
    let call = key.offset.saturating_sub(key.is_return.into());
    let at = |offset| binary.symbol(offset, key.version);
    // A kernel chain also holds interrupted addresses, which may be a function's very first.
    let symbol = if key.is_kernel { at(key.offset) } else { at(call).or_else(|| at(key.offset)) };
    let offset = symbol.as_ref().map_or(call, |symbol| call.max(symbol.start));
    (symbol, offset)
}

fn stand_in(address: u64) -> Option<Symbol> {
    let name = match address {
        callchain::TRUNCATED => "[truncated]",
        callchain::STACK_LOST => "[stack lost]",
        _ => return None,
    };
    Some(Symbol { name: name.into(), start: address })
}
