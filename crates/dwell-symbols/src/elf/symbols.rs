//! `.symtab` and `.dynsym`.

use std::sync::Arc;

use dwell_format::text::until_nul;
use hashbrown::HashSet;
use object::Endianness;
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Elf, Section};
use crate::table::{Binding, Entry, SymbolTable};
use crate::unwind::Extents;

/// Gathers the symbols of one or more files that describe the same binary.
#[derive(Default)]
pub(crate) struct SymbolLoader {
    names: Vec<u8>,
    entries: Vec<Entry>,
    takes_only_variables: bool,
    extents: Option<Extents>,
}

impl SymbolLoader {
    /// One that leaves out all but the variables that have a size.
    pub fn of_variables() -> Self {
        Self { takes_only_variables: true, ..Self::default() }
    }

    /// Adds the full symbol table, or the dynamic one of a stripped file.
    pub fn add(&mut self, elf: &Elf) {
        let bases: Vec<_> = (elf.sections.iter())
            .map(|section| section.has_flag(elf::SHF_ALLOC).then_some(0))
            .collect();
        self.extents = self.extents.take().or_else(|| Extents::of(elf));
        self.add_placed(elf, &bases);
    }

    /// Adds a kernel module's functions. The kernel lays out its code sections in their order
    /// from `start`, and frees the `.init` ones.
    pub fn add_module(&mut self, elf: &Elf, start: u64) {
        let mut next = start;
        let place = |section: &Section| {
            if !section.has_flag(elf::SHF_EXECINSTR) || section.name.starts_with(b".init") {
                return None;
            }
            let base = next.checked_next_multiple_of(section.alignment.max(1))?;
            next = base.checked_add(section.size)?;
            Some(base)
        };
        let bases: Vec<_> = elf.sections.iter().map(place).collect();
        self.add_placed(elf, &bases);
    }

    pub fn finish(self) -> SymbolTable {
        SymbolTable::new(Arc::new(self.names), self.entries).measured_by(self.extents)
    }

    /// `bases` has what to add to the symbols of each section, or `None` to skip them.
    fn add_placed(&mut self, elf: &Elf, bases: &[Option<u64>]) -> Option<()> {
        let table = elf.section_of_kind(elf::SHT_SYMTAB).or(elf.section_of_kind(elf::SHT_DYNSYM))?;
        let symbols = elf.read_section(table)?;
        let names = elf.read_section(elf.sections.get(table.link)?)?;
        u32::try_from(self.names.len() + names.len()).ok()?;
        if elf.is_64 {
            self.add_entries::<Sym64<Endianness>>(elf, &symbols, &names, bases);
        } else {
            self.add_entries::<Sym32<Endianness>>(elf, &symbols, &names, bases);
        }
        if self.names.is_empty() {
            self.names = names;
        } else {
            self.names.extend(names);
        }
        Some(())
    }

    fn add_entries<S: Sym<Endian = Endianness>>(
        &mut self,
        elf: &Elf,
        symbols: &[u8],
        names: &[u8],
        bases: &[Option<u64>],
    ) {
        let endian = elf.endian;
        let has_mapping_symbols =
            [elf::EM_ARM, elf::EM_AARCH64, elf::EM_RISCV].contains(&elf.machine);
        let first_name = self.names.len() as u32;
        let takes_only_variables = self.takes_only_variables;
        let entry = |symbol: &S| {
            let index = usize::from(symbol.st_shndx(endian).0);
            let base = bases.get(index).copied().flatten()?;
            let name = symbol.st_name(endian);
            let kind = symbol.st_type();
            let is_typed = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_OBJECT].contains(&kind);
            if name == 0 || name as usize >= names.len() {
                return None;
            }
            if takes_only_variables
                && (kind != elf::STT_OBJECT || symbol.st_size(endian).into() == 0)
            {
                return None;
            }
            if !is_typed {
                let is_hidden =
                    [elf::STV_HIDDEN, elf::STV_INTERNAL].contains(&symbol.st_visibility());
                let is_mapping = has_mapping_symbols && names[name as usize] == b'$';
                let section = &elf.sections[index].name;
                let may_have_labels =
                    section.windows(4).any(|word| word == b"text" || word == b"data");
                if kind != elf::STT_NOTYPE || is_hidden || is_mapping || !may_have_labels {
                    return None;
                }
            }
            let is_thumb = elf.machine == elf::EM_ARM && kind == elf::STT_FUNC;
            let start = base.wrapping_add(symbol.st_value(endian).into()) & !u64::from(is_thumb);
            let binding = match symbol.st_bind() {
                elf::STB_GLOBAL => Binding::Global,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Local,
            };
            let end = start.saturating_add(symbol.st_size(endian).into());
            Some(Entry { start, end, name: first_name + name, is_typed, binding })
        };
        self.entries.extend(whole_items::<S>(symbols).iter().filter_map(entry));
    }
}

impl Elf {
    /// Whether the full symbol tables of both files can be of one build: the functions of the
    /// smaller are all in the larger, by name and address.
    pub fn agrees_on_functions(&self, other: &Self) -> bool {
        let (one, other) = (self.function_hashes(), other.function_hashes());
        one.is_subset(&other) || other.is_subset(&one)
    }

    fn function_hashes(&self) -> HashSet<u64> {
        fn hashes<S: Sym<Endian = Endianness>>(elf: &Elf) -> Option<HashSet<u64>> {
            let table = elf.section_of_kind(elf::SHT_SYMTAB)?;
            let symbols = elf.read_section(table)?;
            let names = elf.read_section(elf.sections.get(table.link)?)?;
            let functions = whole_items::<S>(&symbols).iter().filter(|symbol| {
                symbol.st_type() == elf::STT_FUNC && symbol.st_shndx(elf.endian).0 != 0
            });
            let hash = |symbol: &S| {
                let name = names.get(symbol.st_name(elf.endian) as usize..).unwrap_or_default();
                // Many symbols can point at one long string.
                let name = until_nul(&name[..name.len().min(1024)]);
                xxh3_64_with_seed(name, symbol.st_value(elf.endian).into())
            };
            Some(functions.map(hash).collect())
        }
        let found = if self.is_64 { hashes::<Sym64<_>>(self) } else { hashes::<Sym32<_>>(self) };
        found.unwrap_or_default()
    }
}

pub(super) fn whole_items<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}
