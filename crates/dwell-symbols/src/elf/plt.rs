//! Names for PLT stubs, which have no symbols.
//!
//! Linkers order and size their stubs differently, so each stub is decoded to the GOT slot that
//! it jumps through, and named after that slot's relocation.

use std::sync::Arc;

use dwell_format::text::until_nul;
use hashbrown::HashMap;
use object::Endianness;
use object::elf::{self, Rela64, Sym64};
use object::read::elf::{Rela, Sym};

use super::symbols::whole_items;
use super::{Elf, Section};
use crate::Symbol;
use crate::demangle::display_name;
use crate::table::SymbolTable;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const STUB_SIZE: u64 = 16;

/// Stubs by address. Each is named only when asked, since that takes two reads of the file.
pub(crate) struct Plt(Vec<(u64, Target)>);

enum Target {
    Symbol {
        table: usize,
        index: u32,
    },
    /// The relocation of an indirect function gives only an address.
    Address(u64),
}

impl Elf {
    pub fn plt_section(&self, address: u64) -> Option<&Section> {
        let is_plt =
            |section: &Section| SECTIONS.iter().any(|name| name.as_bytes() == section.name);
        self.sections.iter().find(|section| section.contains(address) && is_plt(section))
    }
}

impl Plt {
    pub fn load(elf: &Elf) -> Self {
        let mut stubs_by_slot = HashMap::new();
        for section in SECTIONS.iter().filter_map(|name| elf.section(name)) {
            let code = elf.read_section(section).unwrap_or_default();
            // Every stub is 8-byte aligned. The start of one must not be decoded again as another.
            let mut at = 0;
            while at < code.len() {
                let address = section.address.wrapping_add(at as u64);
                let decoded = match elf.machine {
                    elf::EM_X86_64 => x86_64_slot(&code[at..], address),
                    elf::EM_AARCH64 => aarch64_slot(&code[at..], address),
                    _ => None,
                };
                if let Some((slot, _)) = decoded {
                    stubs_by_slot.insert(slot, address);
                }
                at += decoded.map_or(8, |(_, length)| length.next_multiple_of(8));
            }
        }

        let mut stubs = Vec::new();
        let is_dynamic =
            |table: &&Section| table.kind == elf::SHT_RELA && table.has_flag(elf::SHF_ALLOC);
        for table in elf.sections.iter().filter(is_dynamic).filter(|_| elf.is_64) {
            let relocations = elf.read_section(table).unwrap_or_default();
            for relocation in whole_items::<Rela64<Endianness>>(&relocations) {
                let Some(start) = stubs_by_slot.remove(&relocation.r_offset(elf.endian)) else {
                    continue;
                };
                let target = match relocation.r_sym(elf.endian, false) {
                    0 => Target::Address(relocation.r_addend(elf.endian) as u64),
                    index => Target::Symbol { table: table.link, index },
                };
                stubs.push((start, target));
            }
        }
        stubs.sort_by_key(|stub| stub.0);
        Self(stubs)
    }

    /// The header and the code for lazy binding go by the name of their section.
    pub fn find(
        &self,
        elf: &Elf,
        symbols: &SymbolTable,
        section: &Section,
        address: u64,
    ) -> Symbol {
        let before = &self.0[..self.0.partition_point(|stub| stub.0 <= address)];
        let stub =
            before.last().filter(|stub| section.contains(stub.0) && address - stub.0 < STUB_SIZE);
        let Some(&(start, ref target)) = stub else {
            return Symbol { name: display_name(&section.name), start: section.address };
        };
        let target = match *target {
            Target::Symbol { table, index } => symbol_name(elf, table, index),
            Target::Address(address) => symbols.find(address).map(|found| found.name),
        };
        let target = target.unwrap_or_else(|| format!("offset_{start:#x}").into());
        Symbol { name: format!("{target}@plt").into(), start }
    }
}

/// Reads one name, as the dynamic strings of a large binary take megabytes.
fn symbol_name(elf: &Elf, table: usize, index: u32) -> Option<Arc<str>> {
    const LONGEST: u64 = 4096;
    let size = size_of::<Sym64<Endianness>>() as u64;
    let table = elf.sections.get(table)?;
    let names = elf.sections.get(table.link)?;
    let symbol = elf.read(table.offset.checked_add(u64::from(index) * size)?, size)?;
    let at = u64::from(whole_items::<Sym64<Endianness>>(&symbol).first()?.st_name(elf.endian));
    let name = elf.read(names.offset.checked_add(at)?, names.size.checked_sub(at)?.min(LONGEST))?;
    Some(display_name(until_nul(&name)))
}

/// The slot and length of `[endbr64] [mov $index, %r11d] [bnd] jmp *slot(%rip)`.
fn x86_64_slot(stub: &[u8], address: u64) -> Option<(u64, usize)> {
    let mut rest = stub.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(stub);
    if let [0x41, 0xbb, _, _, _, _, after @ ..] = rest {
        rest = after;
    }
    rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let (displacement, rest) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let length = stub.len() - rest.len();
    let next = address.wrapping_add(length as u64);
    Some((next.wrapping_add_signed(i32::from_le_bytes(*displacement).into()), length))
}

/// The slot and length of `[bti c] adrp x16, page; ldr x17, [x16, #offset]`.
fn aarch64_slot(stub: &[u8], address: u64) -> Option<(u64, usize)> {
    let word = |at: usize| Some(u32::from_le_bytes(*stub.get(at..)?.first_chunk()?));
    let at = if word(0)? == 0xd503_245f { 4 } else { 0 };
    let (adrp, ldr) = (word(at)?, word(at + 4)?);
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = (adrp >> 3 & 0x1f_fffc) | (adrp >> 29 & 3);
    let pages = i64::from((pages << 11) as i32 >> 11);
    let page = (address.wrapping_add(at as u64) & !0xfff).wrapping_add_signed(pages << 12);
    Some((page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8), at + 8))
}
