//! The table's header and its index of functions.

use std::ops::Range;

use dwell_format::text::until_nul;

use super::module::Module;
use super::{Function, Memory, Refusal, u32_at, u64_at};

/// No function's tree of inlined calls is larger, so this much is read past the last one's start.
const LARGEST_TREE: u64 = 1 << 20;
/// How many trees must be well formed for the place of all to be believed.
const TREES_CHECKED: usize = 16;

/// Named by the first release that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    /// Holds addresses, where the later ones hold offsets.
    Go116,
    Go118,
    Go120,
}

impl Version {
    pub fn of(header: &[u8]) -> Result<Self, Refusal> {
        match u32_at(header, 0).ok_or(Refusal::Layout)? {
            0xffff_fffa => Ok(Self::Go116),
            0xffff_fff0 => Ok(Self::Go118),
            0xffff_fff1 => Ok(Self::Go120),
            other => Err(Refusal::Version(other)),
        }
    }

    /// The size of an address, and of each half of an entry of the index.
    pub fn address_bytes(self) -> usize {
        if self == Self::Go116 { 8 } else { 4 }
    }
}

/// Where each part of the table starts.
pub(super) struct Parts {
    pub names: usize,
    /// For each compilation unit, the places of its files' names.
    pub units: usize,
    pub files: usize,
    /// The values that change along each function's code, such as its line.
    pub values: usize,
    /// The index, and after it each function's record.
    pub functions: usize,
}

pub(crate) struct Table {
    pub(super) bytes: Vec<u8>,
    pub(super) version: Version,
    pub(super) parts: Parts,
    /// The unit in which the lengths of code are given.
    pub(super) instruction_bytes: u64,
    text: u64,
    count: usize,
    /// The trees of inlined calls, which lie outside the table, and the place that the first has.
    pub(super) trees: Option<(u64, Vec<u8>)>,
}

impl Table {
    pub(super) fn load(module: &Module, memory: Memory<'_>) -> Result<Self, Refusal> {
        let length = module.table.end - module.table.start;
        let bytes = memory(module.table.start, length).ok_or(Refusal::Layout)?;
        let version = Version::of(&bytes)?;
        let mut table = Self::parse(bytes, version, module).ok_or(Refusal::Layout)?;
        table.trees = table.load_trees(module, memory);
        Ok(table)
    }

    fn parse(bytes: Vec<u8>, version: Version, module: &Module) -> Option<Self> {
        let &[_, _, _, _, 0, 0, instruction_bytes @ 1..=4, 8, ..] = bytes.as_slice() else {
            return None;
        };
        let word = |index: usize| {
            usize::try_from(u64_at(&bytes, index * 8)?).ok().filter(|&it| it <= bytes.len())
        };
        let (first, text) = if version == Version::Go116 { (3, 0) } else { (4, module.text) };
        let parts = Parts {
            names: word(first)?,
            units: word(first + 1)?,
            files: word(first + 2)?,
            values: word(first + 3)?,
            functions: word(first + 4)?,
        };
        let (count, instruction_bytes) = (word(1)?, instruction_bytes.into());
        let table = Self { bytes, version, parts, instruction_bytes, text, count, trees: None };
        // They differ if the linker has moved pieces of the code apart, and all names would be off.
        (module.code == table.code()?).then_some(table)
    }

    fn load_trees(&self, module: &Module, memory: Memory<'_>) -> Option<(u64, Vec<u8>)> {
        let with_trees = || {
            let functions = (0..self.count).filter_map(|index| self.function(index));
            functions.filter_map(|function| Some((function.tree_place()?, function)))
        };
        let places = || with_trees().map(|(place, _)| place);
        let Some((first, last)) = places().min().zip(places().max()) else {
            return Some((0, Vec::new()));
        };
        let checked: Vec<_> = with_trees().take(TREES_CHECKED).collect();
        let holds_trees = |base: &u64| {
            let names = checked.iter().map(|(place, function)| {
                let start = memory(base.checked_add(*place)?, Function::LARGEST_CALL)?;
                function.name_of_outermost_call(&start)
            });
            // Zeroes would pass for calls of the first function.
            names.collect::<Option<Vec<_>>>().is_some_and(|names| names.iter().any(|&it| it != 0))
        };
        let bases = if self.version == Version::Go116 { &[0] } else { &module.data_bases[..] };
        let base = bases.iter().copied().find(holds_trees)?;
        let length = (last - first).saturating_add(LARGEST_TREE);
        Some((first, memory(base.checked_add(first)?, length)?))
    }

    /// From the first function to the end of the last.
    pub fn code(&self) -> Option<Range<u64>> {
        Some(self.entry(0)?..self.entry(self.count)?)
    }

    /// Whether it can tell what was inlined where.
    pub fn has_inlined_calls(&self) -> bool {
        self.trees.is_some()
    }

    /// A number of the size that addresses have in this version.
    pub(super) fn number_at(&self, offset: usize) -> Option<u64> {
        match self.version {
            Version::Go116 => u64_at(&self.bytes, offset),
            _ => u32_at(&self.bytes, offset).map(u64::from),
        }
    }

    fn in_index(&self, position: usize) -> Option<u64> {
        self.number_at(self.parts.functions + position * self.version.address_bytes())
    }

    /// One past the last function, this gives its end.
    fn entry(&self, index: usize) -> Option<u64> {
        self.text.checked_add(self.in_index(2 * index)?)
    }

    fn function(&self, index: usize) -> Option<Function<'_>> {
        let record = self.parts.functions.checked_add(self.in_index(2 * index + 1)? as usize)?;
        let is_its_record = self.number_at(record)? == self.in_index(2 * index)?;
        let code = self.entry(index)?..self.entry(index + 1)?;
        (is_its_record && !code.is_empty()).then(|| Function::new(self, code, record))
    }

    /// The function that holds a link-time address, in its code or in the padding after that.
    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.entry(middle)? <= address { low = middle } else { high = middle }
        }
        self.function(low).filter(|function| function.code.contains(&address))
    }

    /// `None` unless a string starts there.
    pub(super) fn string(&self, part: usize, offset: u32) -> Option<&[u8]> {
        let (before, rest) = self.bytes.get(part..)?.split_at_checked(offset as usize)?;
        Some(until_nul(rest)).filter(|it| !it.is_empty() && before.last().is_none_or(|&it| it == 0))
    }
}
