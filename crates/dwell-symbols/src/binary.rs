//! One source of code, whatever its kind.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::cache::Member;
use crate::context::Context;
use crate::image::Image;
use crate::jit::Jit;
use crate::kernel::{Kernel, Module};
use crate::notes::Seen;
use crate::{Code, MappedFile, Source, SourceInfo, Symbol};

pub(crate) enum Kind {
    Image(Box<Image>),
    Kernel(Box<Kernel>),
    Module(Box<Module>),
    Jit(Box<Jit>),
}

/// Offsets are file offsets for ELF files and the vDSO, and runtime addresses for the rest.
pub struct Binary {
    /// Never reused, unlike the binary's address, so that unwinders can key their rules by it.
    pub(crate) serial: u64,
    pub(crate) kind: Kind,
    /// How many of its maps the recorder has seen that have not reached the table of tasks yet.
    pub(crate) maps_under_way: AtomicU32,
}

impl Binary {
    pub(crate) fn new(source: Source, seen: Option<Seen>, context: Arc<Context>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let kind = match source {
            Source::Elf { path, build_id, inode } => {
                Kind::Image(Image::file(context, path, build_id, inode, seen).into())
            }
            Source::Vdso { build_id } => Kind::Image(Image::vdso(context, build_id).into()),
            Source::Kernel { build_id, reference } => {
                Kind::Kernel(Kernel::new(context, build_id, reference).into())
            }
            Source::Module { name, path, build_id, start } => {
                Kind::Module(Module::new(context, &name, path, build_id, start).into())
            }
            Source::JitMap { pid } => Kind::Jit(Jit::new(context, pid, None).into()),
            Source::JitDump { path, pid } => Kind::Jit(Jit::new(context, pid, Some(path)).into()),
        };
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        Self { serial, kind, maps_under_way: AtomicU32::new(0) }
    }

    /// Reads this open file instead of searching. Only the first call counts, before any lookup.
    pub fn supply(&self, file: File) {
        if let Kind::Image(image) = &self.kind {
            image.supply(file);
        }
    }

    /// Like [`Self::supply`], for a file that the recorder has identified.
    pub fn supply_mapped(&self, file: &MappedFile) {
        if let Kind::Image(image) = &self.kind {
            image.supply_mapped(file);
        }
    }

    /// Whether a file that is supplied now would count.
    pub fn awaits_file(&self) -> bool {
        matches!(&self.kind, Kind::Image(image) if image.awaits_file())
    }

    /// A map of this binary has reached the table of tasks. See [`crate::Library::expect_map`].
    pub fn map_arrived(&self) {
        let less = |count: u32| count.checked_sub(1);
        let _ = self.maps_under_way.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
    }

    /// The process that generated this code began during the recording.
    pub fn observe_birth(&self) {
        if let Kind::Jit(jit) = &self.kind {
            jit.observe_birth();
        }
    }

    /// Loads the symbols now, for a caller that has a thread to spare.
    pub fn preload(&self) {
        match &self.kind {
            Kind::Kernel(kernel) => kernel.preload(),
            Kind::Jit(jit) => jit.preload(),
            _ => drop(self.symbol(0, 0)),
        }
    }

    /// `version` comes from [`Self::version_at`], or is 0 for the newest code.
    pub fn symbol(&self, offset: u64, version: u32) -> Option<Symbol> {
        match &self.kind {
            Kind::Image(image) => image.symbol(offset),
            Kind::Kernel(kernel) => kernel.symbol(offset),
            Kind::Module(module) => module.symbol(offset),
            Kind::Jit(jit) => jit.symbol(offset, version),
        }
    }

    /// Like [`Self::symbol`], for an address that no sample holds: a miss is no cause for a warning.
    pub fn symbol_if_known(&self, offset: u64) -> Option<Symbol> {
        match &self.kind {
            Kind::Jit(jit) => jit.symbol_in_dump(offset),
            _ => self.symbol(offset, 0),
        }
    }

    /// The whole function that starts at `offset`, or the reason why it cannot be had.
    pub fn code(&self, offset: u64, version: u32) -> Result<Code, String> {
        match &self.kind {
            Kind::Image(image) => image.code(offset),
            Kind::Kernel(kernel) => kernel.code(offset),
            Kind::Module(_) => Err(
                "dwell does not disassemble kernel modules, whose code is final only once loaded; \
                 `objdump -dr` shows it as built"
                    .to_owned(),
            ),
            Kind::Jit(jit) => jit.code(offset, version),
        }
    }

    /// The variable that lies `distance` bytes from the code at `offset`, and how far into it that is.
    pub fn variable(&self, offset: u64, distance: i64) -> Option<(Arc<str>, u64)> {
        let Kind::Image(image) = &self.kind else { return None };
        image.variable(offset, distance)
    }

    /// Inline frames and source lines. The first call loads the debug information.
    pub fn source(&self, offset: u64) -> SourceInfo {
        match &self.kind {
            Kind::Image(image) => image.source(offset),
            Kind::Kernel(kernel) => kernel.source(offset),
            Kind::Module(_) | Kind::Jit(_) => None,
        }
        .unwrap_or_default()
    }

    /// Whether one address can hold different code at different times.
    pub fn is_versioned(&self) -> bool {
        matches!(&self.kind, Kind::Jit(jit) if jit.has_dump())
    }

    /// Identifies the code that `address` held at `time`.
    pub fn version_at(&self, address: u64, time: u64) -> u32 {
        match &self.kind {
            Kind::Jit(jit) => jit.version_at(address, time),
            _ => 0,
        }
    }

    /// The files that another machine needs to repeat the lookups made so far.
    pub(crate) fn members(&self) -> Vec<Member> {
        match &self.kind {
            Kind::Image(image) => image.members(),
            Kind::Kernel(kernel) => kernel.members(),
            Kind::Module(module) => module.members(),
            Kind::Jit(jit) => jit.members(),
        }
    }
}

impl std::fmt::Debug for Binary {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Binary({})", self.serial)
    }
}
