//! Binaries: finding them, their symbols and lines, and their unwind rules.
//!
//! Everything loads on first use and is read with `pread`, so a file that shrinks is an error
//! instead of a SIGBUS. Internal to dwell: this interface may change in any release.

mod binary;
mod build_id;
mod cache;
mod code;
mod context;
mod debuginfod;
mod demangle;
mod diagnostics;
mod elf;
mod environment;
mod exports;
pub mod fuzz;
mod go;
mod image;
mod jit;
mod kallsyms;
mod kernel;
mod library;
mod mapped;
mod notes;
mod options;
mod root;
mod runtime_frames;
mod source;
mod symbol;
mod table;
mod unwind;
mod vdso;

pub use binary::Binary;
pub use build_id::{file_build_id, kernel_build_id, module_build_id, vdso_build_id};
pub use cache::{Cache, CacheEntry, Totals, parse_size};
pub use code::{Code, InstructionSet, SourceDigest};
pub use debuginfod::{DebuginfodOptions, Progress};
pub use diagnostics::{DESCRIPTOR_REMEDY, Error, lacks_descriptors};
pub use elf::Fingerprint;
pub use exports::{Export, Exports};
pub use library::Library;
pub use mapped::{Holder, MappedFile, code_beside};
pub use notes::{FileNote, JitNote, JitProcess, Miss, Seen};
pub use options::Options;
pub use root::{Root, open_regular};
pub use runtime_frames::RuntimeFrames;
pub use source::Source;
pub use symbol::{Inlined, SourceInfo, SourceLine, Symbol};
pub use unwind::*;
