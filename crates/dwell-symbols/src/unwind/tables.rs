//! `.eh_frame` and `.debug_frame`: from an address to its row.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use object::elf::PT_GNU_EH_FRAME;

use super::machine::{Description, REGISTER_COUNT};
use super::rule::{Cfa, Row, Value};
use crate::elf::Elf;
use crate::jit::dump::Unwinding;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

const ADDRESS_SIZE: u8 = 8;

pub(crate) struct Tables {
    is_debug_frame: bool,
    data: Vec<u8>,
    bases: BaseAddresses,
    index: Index,
}

enum Index {
    /// The linker's own table, `.eh_frame_hdr`.
    Header(Vec<u8>),
    /// The first address and the offset of each entry, sorted.
    Built(Vec<(u64, usize)>),
}

impl Tables {
    pub fn eh_frame(elf: &Elf) -> Option<Self> {
        let mut bases = BaseAddresses::default();
        let segment = elf.segments.iter().find(|segment| segment.kind == PT_GNU_EH_FRAME);
        let header = segment.and_then(|segment| {
            bases = bases.clone().set_eh_frame_hdr(segment.address);
            let bytes = elf.read(segment.offset, segment.file_size)?;
            let parsed = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, ADDRESS_SIZE).ok()?;
            parsed.table()?;
            Some((parsed.eh_frame_ptr().direct().ok()?, bytes))
        });
        let (address, data) = match elf.section(".eh_frame") {
            Some(section) => (section.address, elf.read_section(section)?),
            // Without section headers its size is unknown, but it ends within its segment.
            None => {
                let address = header.as_ref()?.0;
                let load =
                    elf.loads().find(|load| address.wrapping_sub(load.address) < load.file_size)?;
                let skipped = address.wrapping_sub(load.address);
                (address, elf.read(load.offset.checked_add(skipped)?, load.file_size - skipped)?)
            }
        };
        let bases = bases.set_eh_frame(address);
        let index = match header {
            Some((_, bytes)) => Index::Header(bytes),
            None => build_index(&eh_frame(&data), &bases),
        };
        Some(Self { is_debug_frame: false, data, bases, index })
    }

    pub fn debug_frame(elf: &Elf) -> Option<Self> {
        let data = elf.read_named(".debug_frame")?;
        let bases = BaseAddresses::default();
        let index = build_index(&debug_frame(&data), &bases);
        Some(Self { is_debug_frame: true, data, bases, index })
    }

    /// A jitdump's table is written as if it lay right after its code. Runtimes differ on the padding
    /// in between, so a table of one function is placed by that.
    pub fn generated(Unwinding { code, table }: &Unwinding) -> Self {
        let placed = |address| {
            let bases = BaseAddresses::default().set_eh_frame(address);
            let index = build_index(&eh_frame(table), &bases);
            Self { is_debug_frame: false, data: table.to_vec(), bases, index }
        };
        let address = code.start.wrapping_add((code.end - code.start).wrapping_add(7) & !7);
        let tables = placed(address);
        match &tables.index {
            Index::Built(entries) if entries.len() == 1 && entries[0].0 != code.start => {
                placed(address.wrapping_add(code.start).wrapping_sub(entries[0].0))
            }
            _ => tables,
        }
    }

    /// The row at `address`, and for how many bytes from there it holds.
    pub(super) fn row(
        &self,
        address: u64,
        machine: &Description,
        scratch: &mut UnwindContext<usize>,
    ) -> Option<(Row, u64)> {
        if self.is_debug_frame {
            let mut section = debug_frame(&self.data);
            section.set_vendor(machine.vendor);
            self.row_in(&section, address, machine, scratch)
        } else {
            let mut section = eh_frame(&self.data);
            section.set_vendor(machine.vendor);
            self.row_in(&section, address, machine, scratch)
        }
    }

    /// The offset of the last entry that starts at or before `address`.
    fn entry_for(&self, address: u64) -> Option<usize> {
        match &self.index {
            Index::Header(bytes) => {
                let header =
                    EhFrameHdr::new(bytes, LittleEndian).parse(&self.bases, ADDRESS_SIZE).ok()?;
                let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                entry.checked_sub(header.eh_frame_ptr().direct().ok()?)?.try_into().ok()
            }
            Index::Built(entries) => {
                let after = entries.partition_point(|&(start, _)| start <= address);
                Some(entries[after.checked_sub(1)?].1)
            }
        }
    }

    fn row_in<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
        machine: &Description,
        scratch: &mut UnwindContext<usize>,
    ) -> Option<(Row, u64)> {
        let offset = self.entry_for(address)?.into();
        let entry = section.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()?;
        if !entry.contains(address) {
            return None;
        }
        let frame_size = |row: &UnwindTableRow<usize>| match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset }
                if register.0 == u16::from(machine.stack_pointer) =>
            {
                offset
            }
            _ => i64::MAX,
        };
        let (mut rows, mut largest) = (entry.rows(section, &self.bases, scratch).ok()?, 0);
        let row = loop {
            let row = rows.next_row().ok()??;
            if row.contains(address) {
                break row;
            }
            largest = largest.max(frame_size(row));
        };
        // Compilers do not describe an epilogue's pops. A slot that the stack has shrunk past has
        // been popped, unlike one in the red zone, and its register holds the value again.
        let is_popped = |rule: &RegisterRule<usize>| {
            matches!(rule, RegisterRule::Offset(offset)
                if frame_size(row) < offset.saturating_neg() && offset.saturating_neg() <= largest)
        };

        let number = |register: gimli::Register| u8::try_from(register.0).ok();
        let code = |expression: &UnwindExpression<usize>| {
            Some(expression.get(section).ok()?.0.slice().into())
        };
        let value = |rule: &RegisterRule<usize>| {
            Some(match rule {
                RegisterRule::Offset(offset) => Value::AtCfaPlus((*offset).try_into().ok()?),
                RegisterRule::ValOffset(offset) => Value::CfaPlus((*offset).try_into().ok()?),
                RegisterRule::Register(register) => Value::Register(number(*register)?),
                RegisterRule::Expression(expression) => Value::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Value::Expression(code(expression)?),
                _ => Value::Undefined,
            })
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::RegisterPlus(number(*register)?, (*offset).try_into().ok()?)
            }
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let column = entry.cie().return_address_register();
        let return_address = match row.register(column) {
            None | Some(RegisterRule::SameValue) => Value::Register(number(column)?),
            Some(rule) => value(&rule)?,
        };
        let saved = (row.registers())
            .filter(|(register, _)| *register != column && usize::from(register.0) < REGISTER_COUNT)
            .filter(|(_, rule)| *rule != RegisterRule::SameValue && !is_popped(rule))
            .map(|(register, rule)| Some((number(*register)?, value(rule)?)))
            .collect::<Option<_>>()?;
        let length = row.end_address().saturating_sub(address);
        Some((Row { cfa, return_address, saved, is_signal: entry.is_signal_trampoline() }, length))
    }
}

fn eh_frame(data: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(data, LittleEndian);
    section.set_address_size(ADDRESS_SIZE);
    section
}

fn debug_frame(data: &[u8]) -> DebugFrame<Slice<'_>> {
    let mut section = DebugFrame::new(data, LittleEndian);
    section.set_address_size(ADDRESS_SIZE);
    section
}

fn build_index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        // The entries of functions that the linker discarded start at 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    Index::Built(index)
}
