//! An ELF file's headers, in one form for every class and byte order.

mod contents;
mod fingerprint;
mod links;
mod plt;
mod symbols;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::text::until_nul;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, ReadCache};
use rustix::io::Errno;

pub(crate) use self::contents::{Compression, Contents};
pub use self::fingerprint::Fingerprint;
pub(crate) use self::links::{
    DEBUG_DIRECTORY, path_of, relative, with_suffix, without_deleted_mark,
};
pub(crate) use self::plt::Plt;
pub(crate) use self::symbols::SymbolLoader;
use crate::Error;
use crate::diagnostics::{DESCRIPTOR_REMEDY, Diagnostics, lacks_descriptors};
use crate::root::open_regular;

/// Notes are small. This keeps a bad header from costing a large read.
const LARGEST_NOTES: u64 = 64 << 10;
const MOST_NOTE_HEADERS: usize = 64;
/// Section names are cut here, since many headers can point at one long string.
const LONGEST_NAME: usize = 64;

pub(crate) struct Section {
    name: Vec<u8>,
    kind: elf::SectionType,
    flags: u64,
    pub address: u64,
    offset: u64,
    pub size: u64,
    link: usize,
    alignment: u64,
}

impl Section {
    fn has_flag(&self, flag: elf::SectionFlags) -> bool {
        self.flags & flag.0 != 0
    }

    fn has_data(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.size > 0
    }

    fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub kind: elf::ProgramType,
    pub is_executable: bool,
    pub offset: u64,
    pub file_size: u64,
    pub address: u64,
    memory_size: u64,
    alignment: u64,
}

pub(crate) struct Elf {
    /// For messages, and to find files beside this one.
    pub path: PathBuf,
    pub contents: Arc<Contents>,
    /// Empty when the file has none.
    pub build_id: Vec<u8>,
    pub machine: elf::Machine,
    pub is_64: bool,
    pub is_go: bool,
    pub entry: u64,
    endian: Endianness,
    pub segments: Vec<Segment>,
    sections: Vec<Section>,
    /// Whether the section headers are unreadable, as in a file that was cut short.
    pub is_damaged: bool,
    diagnostics: Arc<Diagnostics>,
}

impl Elf {
    /// Also opens a compressed file, as kernel modules often are.
    pub fn open(path: &Path, diagnostics: &Arc<Diagnostics>) -> io::Result<Self> {
        let file = open_regular(path)?;
        let named = Contents::named(path, &file)?;
        let open = Contents::open(file)?;
        if let Some(compression) =
            open.read(0, 4).ok().and_then(|start| Compression::of_file(&start))
        {
            let inflated = compression.inflate(&open.read(0, open.length())?)?;
            return Self::from_bytes(inflated, path, diagnostics);
        }
        let elf = Self::parse(Arc::new(open), path, diagnostics)?;
        Ok(Self { contents: Arc::new(named), ..elf })
    }

    pub fn from_file(file: File, path: &Path, diagnostics: &Arc<Diagnostics>) -> io::Result<Self> {
        Self::parse(Arc::new(Contents::open(file)?), path, diagnostics)
    }

    pub fn from_bytes(
        bytes: Vec<u8>,
        path: &Path,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        Self::parse(Arc::new(Contents::Memory(bytes)), path, diagnostics)
    }

    pub fn parse(
        contents: Arc<Contents>,
        path: &Path,
        diagnostics: &Arc<Diagnostics>,
    ) -> io::Result<Self> {
        let mut elf = Self {
            path: path.to_owned(),
            contents,
            build_id: Vec::new(),
            machine: elf::EM_NONE,
            is_64: false,
            is_go: false,
            entry: 0,
            endian: Endianness::Little,
            segments: Vec::new(),
            sections: Vec::new(),
            is_damaged: false,
            diagnostics: diagnostics.clone(),
        };
        let parsed = match elf.contents.read(0, 5).as_deref() {
            Ok(b"\x7fELF\x01") => elf.read_headers::<FileHeader32<Endianness>>(),
            Ok(b"\x7fELF\x02") => elf.read_headers::<FileHeader64<Endianness>>(),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(Errno::from_io_error(cause)
                    .map_or(io::Error::other(cause.to_string()), Into::into));
            }
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "not an ELF file")),
        };
        parsed.map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause.to_string()))?;
        elf.build_id = elf.read_build_id().unwrap_or_default();
        elf.is_go = [".go.buildinfo", ".gopclntab"].iter().any(|name| elf.section(name).is_some());
        Ok(elf)
    }

    fn read_headers<H: FileHeader<Endian = Endianness>>(&mut self) -> object::Result<()> {
        let data = &ReadCache::new(contents::Cursor { contents: &self.contents, position: 0 });
        let header = H::parse(data)?;
        let endian = header.endian()?;
        (self.endian, self.machine) = (endian, header.e_machine(endian));
        (self.is_64, self.entry) = (header.is_type_64(), header.e_entry(endian).into());
        self.segments = (header.program_headers(endian, data)?.iter())
            .map(|segment| Segment {
                kind: segment.p_type(endian),
                is_executable: segment.p_flags(endian).0 & elf::PF_X.0 != 0,
                offset: segment.p_offset(endian).into(),
                file_size: segment.p_filesz(endian).into(),
                address: segment.p_vaddr(endian).into(),
                memory_size: segment.p_memsz(endian).into(),
                alignment: segment.p_align(endian).into(),
            })
            .collect();

        let Ok(sections) = header.section_headers(endian, data) else {
            self.is_damaged = true;
            return Ok(());
        };
        let names = header.shstrndx(endian, data).ok().and_then(|at| sections.get(at as usize));
        let names = names.and_then(|names| names.data(endian, data).ok()).unwrap_or_default();
        self.sections = (sections.iter())
            .map(|section| {
                let name = names.get(section.sh_name(endian) as usize..).unwrap_or_default();
                Section {
                    name: until_nul(&name[..name.len().min(LONGEST_NAME)]).to_vec(),
                    kind: section.sh_type(endian),
                    flags: section.sh_flags(endian).0,
                    address: section.sh_addr(endian).into(),
                    offset: section.sh_offset(endian).into(),
                    size: section.sh_size(endian).into(),
                    link: section.sh_link(endian) as usize,
                    alignment: section.sh_addralign(endian).into(),
                }
            })
            .collect();
        Ok(())
    }

    fn read_build_id(&self) -> Option<Vec<u8>> {
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
        let segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        (sections.map(|notes| (notes.offset, notes.size, notes.alignment)))
            .chain(segments.map(|notes| (notes.offset, notes.file_size, notes.alignment)))
            .take(MOST_NOTE_HEADERS)
            .find_map(|(offset, size, alignment)| {
                let notes = self.contents.read(offset, size.min(LARGEST_NOTES)).ok()?;
                build_id_in_notes(&notes, self.endian, alignment)
            })
    }

    pub fn endian(&self) -> gimli::RunTimeEndian {
        match self.endian {
            Endianness::Little => gimli::RunTimeEndian::Little,
            Endianness::Big => gimli::RunTimeEndian::Big,
        }
    }

    /// A 32-bit value in the file's byte order.
    pub fn word(&self, bytes: &[u8]) -> Option<u32> {
        let bytes = *bytes.first_chunk()?;
        let is_big = self.endian.is_big_endian();
        Some(if is_big { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    /// A section that has contents in this file. `.debug_x` also finds the older `.zdebug_x`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        let name = name.as_bytes();
        self.sections.iter().filter(|section| section.has_data()).find(|section| {
            section.name == name || section.name.strip_prefix(b".z") == name.get(1..)
        })
    }

    /// The contents of the named section, inflated.
    pub fn read_named(&self, name: &str) -> Option<Vec<u8>> {
        self.read_section(self.section(name)?)
    }

    pub fn read_section(&self, section: &Section) -> Option<Vec<u8>> {
        let bytes = self.read(section.offset, if section.has_data() { section.size } else { 0 })?;
        let (compression, header_size) = if section.has_flag(elf::SHF_COMPRESSED) {
            let is_zstd = self.word(&bytes)? == elf::ELFCOMPRESS_ZSTD.0;
            let compression = if is_zstd { Compression::Zstd } else { Compression::Zlib };
            (compression, if self.is_64 { 24 } else { 12 })
        } else if section.name.starts_with(b".zdebug") {
            (Compression::Zlib, 12)
        } else if section.name == b".gnu_debugdata" {
            (Compression::Xz, 0)
        } else {
            return Some(bytes);
        };
        let inflated = compression.inflate(bytes.get(header_size..)?);
        let name = String::from_utf8_lossy(&section.name);
        inflated.map_err(|cause| self.warn_damaged(&format!("{name}: {cause}"))).ok()
    }

    /// Failures go to the diagnostics: a bad header as a warning, a changed file as an error.
    pub fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        if !self.contents.contains(offset, length) {
            self.warn_damaged("it ends before its contents do");
            return None;
        }
        if length > contents::LARGEST_PIECE {
            self.warn_damaged("a section is over 4 GiB");
            return None;
        }
        let fail = |cause| {
            let remedy =
                if lacks_descriptors(&cause) { DESCRIPTOR_REMEDY } else { "run the command again" };
            let Error(message) = Error::io("read", &self.path)(cause);
            self.diagnostics.fail(Error(format!("{message}; {remedy}")));
        };
        self.contents.read(offset, length).map_err(fail).ok()
    }

    /// Up to `length` bytes at a link-time address, as far as its segment goes.
    pub fn read_loaded(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let load = self.loads().find(|load| address.wrapping_sub(load.address) < load.file_size)?;
        let skipped = address.wrapping_sub(load.address);
        self.read(load.offset.checked_add(skipped)?, length.min(load.file_size - skipped))
    }

    pub fn warn_damaged(&self, cause: &str) {
        let path = self.path.display();
        self.diagnostics.warn(format!("{path} is damaged ({cause}), so names may be missing"));
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    /// Whether it holds the code itself, which a separate debug file does not.
    pub fn has_code(&self) -> bool {
        self.section(".text").is_some()
    }

    /// Whether no other file of its build could tell more.
    pub fn is_complete(&self) -> bool {
        self.has_dwarf() && self.symtab_size() > 0
    }

    /// The size of the full symbol table, or 0 in a stripped file.
    pub fn symtab_size(&self) -> u64 {
        self.section_of_kind(elf::SHT_SYMTAB).map_or(0, |section| section.size)
    }

    fn section_of_kind(&self, kind: elf::SectionType) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind && section.size > 0)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The link-time address of a file offset. lld and mold let segments share a file page, so
    /// this goes by the exact offset, never by the offset of the mapping.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holding =
            || self.loads().filter(|load| offset.wrapping_sub(load.offset) < load.file_size);
        let load = holding().find(|load| load.is_executable).or_else(|| holding().next())?;
        Some(load.address.wrapping_add(offset.wrapping_sub(load.offset)))
    }

    /// Like [`Self::address_of`], from a debug file alone. objcopy drops the offsets, but linkers
    /// put each segment at the first offset that is congruent to its address.
    pub fn address_in_original(&self, offset: u64) -> Option<u64> {
        if self.has_code() {
            return self.address_of(offset);
        }
        let mut end = 0u64;
        for load in self.loads() {
            let start = end.checked_add(load.address.wrapping_sub(end) % load.alignment.max(1))?;
            end = start.checked_add(load.memory_size)?;
            if load.is_executable {
                return (start..end)
                    .contains(&offset)
                    .then(|| load.address.wrapping_add(offset - start));
            }
            // After zero-filled data, sizes in memory no longer tell offsets.
            let mut zeroed = self.sections.iter().filter(|section| section.name == b".bss");
            if zeroed.any(|bss| bss.address.wrapping_sub(load.address) < load.memory_size) {
                return None;
            }
        }
        None
    }
}

pub(crate) fn build_id_in_notes(
    notes: &[u8],
    endian: Endianness,
    alignment: u64,
) -> Option<Vec<u8>> {
    // Notes have one layout in both classes.
    let mut notes = NoteIterator::<FileHeader64<Endianness>>::new(endian, alignment, notes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == b"GNU" && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec());
        }
    }
    None
}
