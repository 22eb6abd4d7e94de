//! Python's strings, bytes and instances, as they lie in memory.

use dwell_kernel::tracer::python::{Layout, Object};

use crate::runtimes::memory::Memory;

const TO_TYPE: u64 = 8;
const TO_LENGTH: u64 = 16;
const TO_STRING_STATE: u64 = 32;
const TO_BYTES: u64 = 32;
const COMPACT: u8 = 0x20;
const ASCII: u8 = 0x40;
/// More than any `threading.Thread` has.
const MOST_ATTRIBUTES: u64 = 256;

impl Memory for Object<'_> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        buffer.copy_from_slice(self.bytes.get(start..)?.get(..buffer.len())?);
        Some(())
    }
}

/// `None` for what is no plain string.
pub fn string(memory: &impl Memory, layout: &Layout, address: u64) -> Option<String> {
    let state = memory.byte(address.checked_add(TO_STRING_STATE)?)?;
    let width =
        Some(state >> 2 & 7).filter(|width| [1, 2, 4].contains(width) && state & COMPACT != 0)?;
    let start = if state & ASCII == 0 { layout.wide_text } else { layout.ascii_text };
    let size = memory.word(address + TO_LENGTH)?.checked_mul(width.into())?;
    let bytes = memory.bytes(address.checked_add(start.into())?, size)?;
    let characters = bytes.chunks(width.into()).map(|unit| {
        let number = unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    });
    Some(characters.collect())
}

pub fn bytes(memory: &impl Memory, address: u64) -> Option<Vec<u8>> {
    memory.bytes(address.checked_add(TO_BYTES)?, memory.word(address + TO_LENGTH)?)
}

/// Whether `whole`, which was read later, begins as the copied start of a bytes object does.
pub fn continues(start: Object, whole: &[u8]) -> bool {
    let is_as_long =
        start.word(start.address.wrapping_add(TO_LENGTH)).is_none_or(|it| it == whole.len() as u64);
    is_as_long && whole.starts_with(start.bytes.get(TO_BYTES as usize..).unwrap_or_default())
}

/// An attribute of an instance of a class that is written in Python.
pub fn attribute(memory: &impl Memory, layout: &Layout, instance: u64, name: &str) -> Option<u64> {
    let field = |object: u64, offset: u64| memory.word(object.checked_add(offset)?);
    let (keys, values) = keys_and_values(memory, layout.minor, instance)?;
    // The entries follow an index. They have a hash before the key unless all keys are strings.
    let (count, index_start, index_size, hash_size) = if layout.minor <= 10 {
        let slots = field(keys, 8)?;
        (field(keys, 32)?, 40, slots.checked_mul(if slots <= 0xff { 1 } else { 2 })?, 8)
    } else {
        let [_, index_bits, kind] = memory.array(keys.checked_add(8)?)?;
        (field(keys, 24)?, 32, 1u64.checked_shl(index_bits.into())?, if kind == 0 { 8 } else { 0 })
    };
    let first_key = keys.checked_add(index_start + hash_size)?.checked_add(index_size)?;
    let key_at = |index: u64| index * (hash_size + 16);
    let index = (0..count.min(MOST_ATTRIBUTES)).find(|&index| {
        field(first_key, key_at(index))
            .and_then(|key| string(memory, layout, key))
            .is_some_and(|key| key == name)
    })?;
    match values {
        0 => field(first_key, key_at(index) + 8),
        _ => field(values, 8 * index + if layout.minor >= 13 { 8 } else { 0 }),
    }
}

/// Instances share their class's keys, and from 3.11 have a dictionary only once one is asked for.
/// The values are 0 where they lie among the keys.
fn keys_and_values(memory: &impl Memory, minor: u8, instance: u64) -> Option<(u64, u64)> {
    let field = |object: u64, offset: i64| memory.word(object.checked_add_signed(offset)?);
    let class = field(instance, TO_TYPE as i64)?;
    let dictionary = field(instance, if minor <= 10 { field(class, 288)? as i64 } else { -24 })?;
    let values = match (minor, dictionary) {
        (11, 0) => field(instance, -32)?,
        (12, tagged) if tagged & 1 != 0 => tagged.checked_add(1)?,
        (13.., 0) => instance.checked_add(field(class, 32)?)?,
        _ => return field(dictionary, 32).zip(field(dictionary, 40)),
    };
    Some((field(class, if minor == 11 { 872 } else { 880 })?, values))
}
