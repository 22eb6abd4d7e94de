//! A function's machine code.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object::elf;

use crate::Binary;
use crate::binary::Kind;
use crate::elf::Elf;

/// Far above any real function. A damaged symbol can claim any size.
const LARGEST_FUNCTION: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    X86 { bits: u32 },
    Aarch64,
}

#[derive(Clone, Debug)]
pub struct Code {
    pub instruction_set: InstructionSet,
    /// Of the first byte, counted like the offset that was looked up.
    pub offset: u64,
    /// Of the first byte, as it was linked or generated.
    pub address: u64,
    pub bytes: Vec<u8>,
    /// The earliest time at which this build is known to have existed.
    pub built_by: Option<SystemTime>,
}

/// What a source file held when it was compiled. clang notes it, from DWARF 5 on.
#[derive(Clone, Debug)]
pub struct SourceDigest {
    /// As [`crate::SourceLine`] spells it.
    pub file: Arc<str>,
    pub md5: [u8; 16],
}

impl Binary {
    /// Of the files that were compiled together with the code at `offset`.
    pub fn source_digests(&self, offset: u64) -> Vec<SourceDigest> {
        let Kind::Image(image) = &self.kind else { return Vec::new() };
        image.source_digests(offset).unwrap_or_default()
    }
}

impl InstructionSet {
    pub(crate) fn of(machine: elf::Machine) -> Result<Self, String> {
        match machine {
            elf::EM_X86_64 => Ok(Self::X86 { bits: 64 }),
            elf::EM_386 => Ok(Self::X86 { bits: 32 }),
            elf::EM_AARCH64 => Ok(Self::Aarch64),
            _ => Err("dwell disassembles only x86 and aarch64".to_owned()),
        }
    }
}

pub(crate) fn checked_size(size: u64) -> Result<u64, String> {
    let refusal = || format!("its symbol claims {size} bytes, which is damage");
    (size <= LARGEST_FUNCTION).then_some(size).ok_or_else(refusal)
}

/// Up to `size` bytes at a link-time address. The offset is the file's.
pub(crate) fn read(elf: &Elf, address: u64, size: u64) -> Result<Code, String> {
    let instruction_set = InstructionSet::of(elf.machine)?;
    let lacking = || format!("{} does not hold its code", elf.path.display());
    let within = |start: u64| address.wrapping_sub(start);
    let load = elf.loads().find(|load| within(load.address) < load.file_size);
    let load = load.filter(|_| elf.has_code() || !elf.has_dwarf()).ok_or_else(lacking)?;
    let offset = load.offset.saturating_add(within(load.address));
    let size = checked_size(size.min(load.file_size - within(load.address)))?;
    let bytes = elf.read(offset, size).ok_or_else(lacking)?;
    Ok(Code { instruction_set, offset, address, bytes, built_by: None })
}

/// When a file was written. Reproducible builds date theirs to 1970, which tells nothing.
pub(crate) fn written_at(path: &Path) -> Option<SystemTime> {
    let time = path.metadata().ok()?.modified().ok()?;
    (time > SystemTime::UNIX_EPOCH + Duration::from_secs(1)).then_some(time)
}
