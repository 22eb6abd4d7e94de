//! Symbols by address, with perf's rules for aliases.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};

use dwell_format::text::until_nul;
use hashbrown::HashMap;

use crate::Symbol;
use crate::demangle::display_name;
use crate::diagnostics::lock;
use crate::unwind::Extents;

const PAGE: u64 = 4096;
/// How many earlier symbols may lie between an address and a function that encloses them all.
const NESTING: usize = 16;

/// Among aliases, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    Weak,
    Local,
    Global,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub start: u64,
    /// Equal to `start` when the size is unknown.
    pub end: u64,
    /// Where the NUL-terminated name starts.
    pub name: u32,
    pub is_typed: bool,
    pub binding: Binding,
}

#[derive(Default)]
pub(crate) struct SymbolTable {
    names: Arc<Vec<u8>>,
    entries: Vec<Entry>,
    /// The starts of the symbols that have no size, in order.
    stretched: Vec<u64>,
    /// Without it, those reach the next symbol.
    extents: Option<Extents>,
    /// Few symbols are ever hit, so only those are demangled and have their aliases compared.
    /// Keyed by the index of the last alias.
    chosen: Mutex<HashMap<usize, (Symbol, u64)>>,
}

impl SymbolTable {
    pub fn new(names: Arc<Vec<u8>>, mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|entry| entry.start);
        // A label inside a function must not take the rest of that function's samples.
        let mut function = 0..0;
        entries.retain(|entry| {
            if entry.end > function.end.max(entry.start) {
                function = entry.start..entry.end;
            }
            entry.end > entry.start
                || entry.start == function.start
                || !function.contains(&entry.start)
        });
        let places = entries.chunk_by(|a, b| a.start == b.start);
        let stretched = places.filter(|aliases| aliases.iter().all(|it| it.end == it.start));
        let stretched = stretched.map(|aliases| aliases[0].start).collect();
        let mut next_start = None;
        for entry in entries.iter_mut().rev() {
            if entry.end == entry.start {
                let page_end = entry.start.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
                entry.end = next_start.unwrap_or(page_end.saturating_add(PAGE));
            }
            next_start = Some(entry.start);
        }
        Self { names, entries, stretched, extents: None, chosen: Mutex::default() }
    }

    /// Ends each symbol without a size where its code does. The functions after it may have lost
    /// their own symbols.
    pub fn measured_by(self, extents: Option<Extents>) -> Self {
        Self { extents, ..self }
    }

    fn is_stretched(&self, start: u64) -> bool {
        self.stretched.binary_search(&start).is_ok()
    }

    /// Also says whether the file gave the symbol's size.
    pub fn find_with_sizing(&self, address: u64) -> Option<(Symbol, bool)> {
        let symbol = self.find(address)?;
        let has_size = !self.is_stretched(symbol.start);
        Some((symbol, has_size))
    }

    /// The start of the first symbol at or after `address`.
    pub fn first_address_from(&self, address: u64) -> Option<u64> {
        let index = self.entries.partition_point(|entry| entry.start < address);
        self.entries.get(index).map(|entry| entry.start)
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let found = self.entries.iter().find(|entry| self.raw_name(entry) == name.as_bytes());
        found.map(|entry| entry.start)
    }

    pub fn find(&self, address: u64) -> Option<Symbol> {
        self.find_with_end(address).map(|(symbol, _)| symbol)
    }

    pub fn find_with_end(&self, address: u64) -> Option<(Symbol, u64)> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        let nearest = self.entries[..after].chunk_by(|a, b| a.start == b.start).rev();
        let mut end = after;
        for aliases in nearest.take(NESTING) {
            if aliases.iter().any(|alias| address < alias.end) {
                let (symbol, symbol_end) = self.choose(end, aliases)?;
                if address < symbol_end {
                    return Some((symbol, symbol_end));
                }
            }
            end -= aliases.len();
        }
        None
    }

    fn choose(&self, key: usize, aliases: &[Entry]) -> Option<(Symbol, u64)> {
        if let Some(known) = lock(&self.chosen).get(&key) {
            return Some(known.clone());
        }
        let named = aliases.iter().map(|entry| (entry, display_name(self.raw_name(entry))));
        let (entry, name) = named.min_by_key(|(entry, name)| {
            let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
            let is_wrapper = name.starts_with("SyS") || name.starts_with("compat_SyS");
            let strength = (entry.end > entry.start, entry.is_typed, entry.binding);
            (Reverse(strength), underscores, Reverse(name.len()), is_wrapper)
        })?;
        let extents = self.extents.as_ref().filter(|_| self.is_stretched(entry.start));
        let end = extents.map_or(entry.end, |extents| extents.end(entry.start..entry.end));
        let chosen = (Symbol { name, start: entry.start }, end);
        lock(&self.chosen).insert(key, chosen.clone());
        Some(chosen)
    }

    fn raw_name(&self, entry: &Entry) -> &[u8] {
        until_nul(self.names.get(entry.name as usize..).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::Binding::{Global, Local, Weak};
    use super::*;

    fn table(symbols: &[(&str, u64, u64, Binding)]) -> SymbolTable {
        let mut names = Vec::new();
        let mut entries = Vec::new();
        for &(name, start, size, binding) in symbols {
            let at = names.len() as u32;
            entries.push(Entry { start, end: start + size, name: at, is_typed: true, binding });
            names.extend(name.bytes().chain([0]));
        }
        SymbolTable::new(names.into(), entries)
    }

    fn name(table: &SymbolTable, address: u64) -> String {
        table.find(address).map(|symbol| symbol.name.to_string()).unwrap_or_default()
    }

    #[test]
    fn aliases_rank_as_in_perf() {
        for (loser, winner) in [
            (("unsized", 16, 0, Global), ("a", 16, 8, Weak)),
            (("weak", 16, 8, Weak), ("__a", 16, 8, Local)),
            (("local", 16, 8, Local), ("__a", 16, 8, Global)),
            (("__read", 16, 8, Global), ("_rd", 16, 8, Global)),
            (("short", 16, 8, Global), ("longer", 16, 8, Global)),
            (("SyS_read", 16, 8, Global), ("sys_read", 16, 8, Global)),
        ] {
            assert_eq!(name(&table(&[loser, winner]), 17), winner.0);
        }
        assert_eq!(name(&table(&[("one", 16, 8, Global), ("two", 16, 8, Global)]), 17), "one");
    }

    #[test]
    fn only_symbols_without_a_size_reach_the_next() {
        let table =
            table(&[("a", 0x10, 0, Local), ("b", 0x40, 8, Local), ("last", 0x1010, 0, Local)]);
        let names = [0xf, 0x3f, 0x47, 0x48, 0x2fff, 0x3000].map(|address| name(&table, address));
        assert_eq!(names, ["", "a", "b", "", "last", ""]);
    }

    #[test]
    fn a_label_inside_a_function_is_ignored() {
        let table = table(&[
            ("f", 0x10, 0x20, Local),
            ("label", 0x20, 0, Global),
            ("next", 0x30, 0, Local),
        ]);
        assert_eq!([0x28, 0x30].map(|address| name(&table, address)), ["f", "next"]);
    }

    #[test]
    fn a_function_resumes_after_a_symbol_inside_it() {
        let table = table(&[("outer", 0x10, 0x100, Global), ("inner", 0x20, 8, Local)]);
        assert_eq!([0x20, 0x28].map(|address| name(&table, address)), ["inner", "outer"]);
    }
}
