//! The table by which a Go program prints its own stacks, `.gopclntab`. Stripping leaves it.

mod function;
mod module;
mod table;
#[cfg(test)]
mod tests;

use object::elf;

pub(crate) use self::function::Function;
pub(crate) use self::table::Table;
use crate::elf::Elf;

/// Where the linker puts the description of the module: from Go 1.26, before that, and for some
/// external linkers.
const DATA_SECTIONS: [&str; 3] = [".go.module", ".noptrdata", ".data"];
const TABLE_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const RELOCATION_BYTES: usize = 24;

/// Why a table is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("has version {0:#x}, and dwell reads those of Go 1.16 to 1.26")]
    Version(u32),
    #[error("is not for a 64-bit little-endian processor")]
    Processor,
    #[error("is damaged, or laid out unlike those of Go 1.16 to 1.26")]
    Layout,
}

/// Gives so many bytes at a link-time address, or fewer where the file's part of memory ends.
type Memory<'a> = &'a dyn Fn(u64, u64) -> Option<Vec<u8>>;

impl Table {
    pub fn of(elf: &Elf) -> Result<Self, Refusal> {
        if !elf.is_64 || elf.endian() != gimli::RunTimeEndian::Little {
            return Err(Refusal::Processor);
        }
        let relocations = elf.read_named(".rela.dyn").or_else(|| elf.read_named(".rela"));
        let memory = |address, length| {
            let mut bytes = elf.read_loaded(address, length)?;
            relocate(&mut bytes, address, relocations.as_deref().unwrap_or_default());
            Some(bytes)
        };
        let sections = |names: &'static [&str]| names.iter().filter_map(|name| elf.section(name));
        if let Some(start) = sections(&TABLE_SECTIONS).find_map(|it| elf.read_loaded(it.address, 4))
        {
            table::Version::of(&start)?;
        }
        // The table alone will not do: an external linker merges its section into another, and only
        // the module says where the code and the inlined calls are.
        let module = sections(&DATA_SECTIONS)
            .find_map(|data| module::Module::find(&memory(data.address, data.size)?));
        Self::load(&module.ok_or(Refusal::Layout)?, &memory)
    }

    /// From a program's memory, which starts at address 0.
    pub fn in_image(image: &[u8]) -> Result<Self, Refusal> {
        let memory = |address: u64, length: u64| {
            let rest = image.get(address as usize..)?;
            Some(rest[..rest.len().min(length as usize)].to_vec())
        };
        Self::load(&module::Module::find(image).ok_or(Refusal::Layout)?, &memory)
    }
}

/// Fills in the pointers of a position-independent file, which lld leaves at 0.
fn relocate(bytes: &mut [u8], address: u64, relocations: &[u8]) {
    const RELATIVE: [u32; 2] = [elf::R_X86_64_RELATIVE.0, elf::R_AARCH64_RELATIVE.0];
    for relocation in relocations.as_chunks::<RELOCATION_BYTES>().0 {
        let words = relocation.as_chunks().0;
        let place = u64::from_le_bytes(words[0]).wrapping_sub(address) as usize;
        if let Some(pointer) = bytes.get_mut(place..).and_then(|rest| rest.first_chunk_mut())
            && RELATIVE.contains(&(u64::from_le_bytes(words[1]) as u32))
        {
            *pointer = words[2];
        }
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
