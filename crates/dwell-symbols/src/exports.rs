//! What a binary exports, by which the recorder knows a language's runtime and finds its tables.

use object::elf::{SHN_UNDEF, Sym64};
use object::{LittleEndian, pod};

use crate::Binary;
use crate::binary::Kind;
use crate::elf::Elf;

/// The dynamic symbols of a 64-bit little-endian binary. All addresses are as it was linked.
pub struct Exports<'a> {
    elf: &'a Elf,
    names: Vec<u8>,
    symbols: std::cell::OnceCell<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Export {
    pub address: u64,
    pub size: u64,
}

impl Binary {
    pub fn exports(&self) -> Option<Exports<'_>> {
        let Kind::Image(image) = &self.kind else { return None };
        let elf = image.main().filter(|elf| elf.is_64)?;
        Some(Exports { elf, names: elf.read_named(".dynstr")?, symbols: Default::default() })
    }
}

impl Exports<'_> {
    /// A symbol that this binary defines. To learn that there is none takes one search of its names.
    pub fn find(&self, name: &str) -> Option<Export> {
        self.find_by_prefix(&format!("{name}\0"))
    }

    /// For a C++ function, whose name ends with the types of its arguments.
    pub fn find_by_prefix(&self, name: &str) -> Option<Export> {
        let name = name.as_bytes();
        memchr::memmem::find(&self.names, name)?;
        let bytes = self.symbols.get_or_init(|| self.elf.read_named(".dynsym").unwrap_or_default());
        let symbols: &[Sym64<LittleEndian>] = pod::slice_from_all_bytes(bytes).ok()?;
        let is_it = |symbol: &&Sym64<LittleEndian>| {
            let own = self.names.get(symbol.st_name.get(LittleEndian) as usize..);
            symbol.st_shndx.get(LittleEndian) != SHN_UNDEF
                && own.is_some_and(|own| own.starts_with(name))
        };
        let symbol = symbols.iter().find(is_it)?;
        Some(Export {
            address: symbol.st_value.get(LittleEndian),
            size: symbol.st_size.get(LittleEndian),
        })
    }

    /// For messages.
    pub fn path(&self) -> &std::path::Path {
        &self.elf.path
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.elf.address_of(offset)
    }

    /// `None` where the file holds nothing, as for zeroed data.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let load =
            self.elf.loads().find(|load| address.wrapping_sub(load.address) < load.file_size)?;
        load.offset.checked_add(address.wrapping_sub(load.address))
    }

    /// The bytes in the file, before any relocation.
    pub fn read(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.elf.read(self.offset_of(address)?, length)
    }
}
