//! One source of code, whatever its kind.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::cache::Member;
use crate::image::Image;
use crate::jit::Jit;
use crate::kernel::{Kernel, Module};
use crate::library::Context;

/// What a recording says about some code. A build id is empty when it is unknown.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// `inode` tells apart files of one path that have no build id. It is 0 when unknown.
    Elf {
        path: PathBuf,
        build_id: Vec<u8>,
        inode: u64,
    },
    Vdso {
        build_id: Vec<u8>,
    },
    /// `reference` is a symbol and its address during the recording.
    Kernel {
        build_id: Vec<u8>,
        reference: Option<(String, u64)>,
    },
    Module {
        name: String,
        path: PathBuf,
        build_id: Vec<u8>,
        start: u64,
    },
    JitMap {
        pid: i32,
    },
    /// Addresses that the dump lacks are looked up in the process's JIT map.
    JitDump {
        path: PathBuf,
        pid: i32,
    },
}

/// Two symbols of one name stay apart by their `start`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    /// Demangled and printable.
    pub name: Arc<str>,
    /// Counted like the offset that was looked up.
    pub start: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    pub name: Arc<str>,
    pub line: Option<SourceLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceInfo {
    /// The functions inlined here, innermost first.
    pub inlined: Vec<Inlined>,
    /// The place in the function that they were inlined into.
    pub line: Option<SourceLine>,
}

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
}

impl Binary {
    pub(crate) fn new(source: Source, context: Arc<Context>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let kind = match source {
            Source::Elf { path, build_id, inode } => {
                Kind::Image(Image::file(context, path, build_id, inode).into())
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
        Self { serial: SERIALS.fetch_add(1, Ordering::Relaxed), kind }
    }

    /// Reads this open file instead of searching. Only the first call counts, before any lookup.
    pub fn supply(&self, file: File) {
        if let Kind::Image(image) = &self.kind {
            image.supply(file);
        }
    }

    /// Loads the symbols now, for a caller that has a thread to spare.
    pub fn preload(&self) {
        match &self.kind {
            Kind::Kernel(kernel) => kernel.preload(),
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
