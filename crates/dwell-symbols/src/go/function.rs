//! One function's record: its name, and its frame's size, line and inlined calls at each address.

use std::ops::Range;

use dwell_format::text::printable;
use gimli::{EndianSlice, LittleEndian, Reader};

use super::table::Version;
use super::{Table, u32_at};
use crate::{Inlined, SourceInfo, SourceLine, Symbol};

/// The 32-bit fields that follow a record's address.
#[derive(Clone, Copy)]
enum Field {
    Name = 0,
    FrameSizes = 3,
    Files = 4,
    Lines = 5,
    SeriesCount = 6,
    Unit = 7,
}

/// After its fields a record has further series of values, and then the places of its data.
const INLINED_CALL_SERIES: usize = 2;
const TREE_DATUM: usize = 3;
const FLAG_WRITES_SP: u8 = 2;
const DEEPEST_INLINING: usize = 1000;

pub(crate) struct Function<'a> {
    table: &'a Table,
    /// With the padding up to the next function.
    pub code: Range<u64>,
    /// Where its first field is.
    fields: usize,
}

/// A node of a function's tree of inlined calls.
struct Call {
    name: u32,
    /// An instruction that has the place of the call for its line.
    site: u64,
}

impl<'a> Function<'a> {
    pub(super) const LARGEST_CALL: u64 = 20;

    pub(super) fn new(table: &'a Table, code: Range<u64>, record: usize) -> Self {
        Self { table, code, fields: record + table.version.address_bytes() }
    }

    fn field(&self, field: Field) -> Option<u32> {
        u32_at(&self.table.bytes, self.fields + 4 * field as usize)
    }

    /// The last field holds a byte each for the kind, the flags, nothing and the count of data.
    fn end_of_fields(&self) -> usize {
        self.fields + if self.table.version == Version::Go120 { 40 } else { 36 }
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.table.string(self.table.parts.names, self.field(Field::Name)?)
    }

    pub fn symbol(&self) -> Option<Symbol> {
        Some(Symbol { name: printable(self.name()?).into(), start: self.code.start })
    }

    /// Whether it moves the stack pointer in ways that its frame sizes do not show. Go 1.16 never says.
    pub fn is_flagged_as_writing_sp(&self) -> bool {
        let flags = self.table.bytes.get(self.end_of_fields() - 3);
        flags.is_some_and(|flags| flags & FLAG_WRITES_SP != 0)
    }

    /// Go's own linker also lists C functions, with nothing but their names.
    pub fn is_go(&self) -> bool {
        self.frame_sizes().next().is_some()
    }

    /// How far the stack pointer is below where it was on entry, for each stretch of the code.
    pub fn frame_sizes(&self) -> impl Iterator<Item = (Range<u64>, i32)> + 'a {
        self.series(self.field(Field::FrameSizes).unwrap_or(0))
    }

    /// Decodes pairs of a change of the value and a length of code. Offset 0 stands for no series.
    fn series(&self, offset: u32) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        let table = self.table;
        let bytes = table.bytes.get(table.parts.values + offset as usize..).filter(|_| offset != 0);
        let mut reader = EndianSlice::new(bytes.unwrap_or_default(), LittleEndian);
        let (code, mut start, mut value) = (self.code.clone(), self.code.start, -1_i32);
        let mut is_first = true;
        std::iter::from_fn(move || {
            let zigzag = reader.read_uleb128_u32().ok().filter(|&it| it != 0 || is_first)?;
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            let length = u64::from(reader.read_uleb128_u32().ok()?) * table.instruction_bytes;
            let end = start.checked_add(length).filter(|&end| end <= code.end)?;
            is_first = false;
            Some((std::mem::replace(&mut start, end)..end, value))
        })
    }

    /// `None` for the value -1 too, which means that there is nothing.
    fn value_at(&self, series: u32, address: u64) -> Option<u32> {
        self.series(series).find(|(code, _)| code.contains(&address))?.1.try_into().ok()
    }

    fn line_at(&self, address: u64) -> Option<SourceLine> {
        let Table { bytes, parts, .. } = self.table;
        let file = self.value_at(self.field(Field::Files)?, address)?;
        let file = self.field(Field::Unit)?.checked_add(file)? as usize;
        let file = self.table.string(parts.files, u32_at(bytes, parts.units + 4 * file)?)?;
        let line = self.value_at(self.field(Field::Lines)?, address)?;
        Some(SourceLine { file: printable(file).into(), line })
    }

    /// The index in the tree of the innermost call that is inlined at an address.
    fn call_index_at(&self, address: u64) -> Option<u32> {
        (self.field(Field::SeriesCount)? as usize > INLINED_CALL_SERIES).then_some(())?;
        let series = u32_at(&self.table.bytes, self.end_of_fields() + 4 * INLINED_CALL_SERIES)?;
        self.value_at(series, address)
    }

    /// Where its tree is: an address in Go 1.16, and later an offset among all functions' data.
    pub(super) fn tree_place(&self) -> Option<u64> {
        let Table { bytes, version, .. } = self.table;
        (usize::from(*bytes.get(self.end_of_fields() - 1)?) > TREE_DATUM).then_some(())?;
        let data = self.end_of_fields() + 4 * self.field(Field::SeriesCount)? as usize;
        let (data, absent) = match version {
            Version::Go116 => (data.next_multiple_of(8), 0),
            _ => (data, u32::MAX.into()),
        };
        self.table.number_at(data + TREE_DATUM * version.address_bytes()).filter(|&it| it != absent)
    }

    fn call(&self, tree: &[u8], index: u32) -> Option<Call> {
        let (size, name) = if self.table.version == Version::Go120 { (16, 4) } else { (20, 12) };
        let name = index as usize * size + name;
        let site = self.code.start.checked_add(u32_at(tree, name + 4)?.into())?;
        self.code.contains(&site).then_some(Call { name: u32_at(tree, name)?, site })
    }

    /// The place of the name in the first node of `tree`, if that can be this function's tree.
    pub(super) fn name_of_outermost_call(&self, tree: &[u8]) -> Option<u32> {
        let Call { name, site } = self.call(tree, 0)?;
        self.table.string(self.table.parts.names, name)?;
        self.call_index_at(site).is_none().then_some(name)
    }

    /// `None` rather than an inlined function's line under this one's name.
    pub fn source_at(&self, mut address: u64) -> Option<SourceInfo> {
        let mut inlined = Vec::new();
        while let Some(index) = self.call_index_at(address) {
            let (first, trees) = self.table.trees.as_ref()?;
            let tree = trees.get(self.tree_place()?.checked_sub(*first)? as usize..)?;
            let call = self.call(tree, index).filter(|_| inlined.len() < DEEPEST_INLINING)?;
            let name = self.table.string(self.table.parts.names, call.name)?;
            inlined.push(Inlined { name: printable(name).into(), line: self.line_at(address) });
            address = call.site;
        }
        Some(SourceInfo { inlined, line: Some(self.line_at(address)?) })
    }
}
