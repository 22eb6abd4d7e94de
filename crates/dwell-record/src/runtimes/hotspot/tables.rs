//! The tables in which a JVM describes its own structures, for debuggers.

use hashbrown::HashMap;

use super::peek::{ADDRESS_LIMIT, Bytes, Peek};
use crate::runtimes::memory::Memory;

/// A JVM has about 900 fields, 800 types and 1,300 flags.
const MOST_ENTRIES: u64 = 1 << 13;

/// The names that were looked for in vain.
pub type Missing = &'static str;

pub struct Tables {
    /// By `Type::field` its offset, or its address if it is static. By `Type` its size.
    numbers: HashMap<String, u64>,
}

impl Tables {
    /// `export` gives the address of a symbol. `None` until the library's constructors have run.
    pub fn read(memory: &impl Peek, export: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let value = |name: &str| memory.word(export(&format!("gHotSpotVM{name}"))?);
        let mut numbers = HashMap::new();

        // The types are filled in last, so once they are there the fields are too.
        let (name, size) = (value("TypeEntryTypeNameOffset")?, value("TypeEntrySizeOffset")?);
        for entry in entries(memory, value("Types")?, value("TypeEntryArrayStride")?) {
            let Some(name) = entry.pointer(0, name) else { break };
            numbers.insert(memory.text(name)?, entry.word(size)?);
        }
        if numbers.is_empty() {
            return None;
        }

        let column = |name| value(&format!("StructEntry{name}Offset"));
        let (owner, name) = (column("TypeName")?, column("FieldName")?);
        let (is_static, offset, address) =
            (column("IsStatic")?, column("Offset")?, column("Address")?);
        for entry in entries(memory, value("Structs")?, value("StructEntryArrayStride")?) {
            let Some(owner) = entry.pointer(0, owner) else { break };
            let key = [memory.text(owner)?, memory.text(entry.pointer(0, name)?)?].join("::");
            let column = if entry.half_word(is_static)? == 0 { offset } else { address };
            numbers.insert(key, entry.word(column)?);
        }
        Some(Self { numbers })
    }

    /// The first that this JVM has of some names, which `|` parts.
    pub fn get(&self, names: &'static str) -> Result<u64, Missing> {
        let found = names.split('|').find_map(|name| self.numbers.get(name));
        found.copied().filter(|number| *number < ADDRESS_LIMIT).ok_or(names)
    }

    /// The same for a size or an offset.
    pub fn small(&self, names: &'static str) -> Result<u16, Missing> {
        self.get(names)?.try_into().or(Err(names))
    }

    /// Which of some boolean `-XX` flags are on. One that this JVM lacks is off.
    pub fn flags<const N: usize>(&self, memory: &impl Peek, names: [&str; N]) -> Option<[bool; N]> {
        let get = |name| self.get(name).ok();
        let (name, address) = (get("JVMFlag::_name")?, get("JVMFlag::_addr")?);
        let (first, mut values) = (memory.word(get("JVMFlag::flags")?)?, [false; N]);
        for flag in entries(memory, first, get("JVMFlag")?) {
            let Some(name) = flag.pointer(0, name) else { break };
            let name = memory.text(name)?;
            if let Some(index) = names.iter().position(|wanted| *wanted == name) {
                values[index] = memory.byte(flag.pointer(0, address)?)? != 0;
            }
        }
        Some(values)
    }
}

fn entries(memory: &impl Peek, start: u64, stride: u64) -> impl Iterator<Item = Bytes> {
    let stride = stride.min(256);
    (0..MOST_ENTRIES)
        .map_while(move |index| memory.copy(start.checked_add(index * stride)?, stride))
}
