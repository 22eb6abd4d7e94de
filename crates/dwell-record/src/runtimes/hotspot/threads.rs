//! Reads the whole name of a thread from its Java object.

use hashbrown::HashMap;

use super::layout::Layout;
use super::methods::{constant, symbol};
use super::peek::Peek;
use super::streams::Stream;
use super::tables::Tables;

const LONGEST_NAME: u32 = 255;
const MOST_THREADS: u32 = 1 << 16;

/// Where a JVM keeps its threads and their names.
pub struct Threads {
    list: u64,
    list_length: u64,
    list_threads: u64,
    thread_system: u64,
    system_pointer: u64,
    thread_object: u64,
    object_name: u32,
    string_bytes: u32,
    string_coder: u32,
    array_length: u32,
    /// The base and the shift of references, if they are compressed.
    compression: Option<(u64, u32)>,
    /// From a thread pointer to the JVM's own structure, as they were when we last looked.
    known: HashMap<u64, u64>,
}

impl Threads {
    /// `None` until the JVM has loaded its first classes.
    pub fn new(memory: &impl Peek, tables: &Tables, layout: &Layout) -> Option<Self> {
        let get = |name| tables.get(name).ok();
        let field =
            |class, name| field(memory, tables, layout, memory.pointer(0, get(class)?)?, name);
        let thread = "vmClasses::_klasses[static_cast<int>(vmClassID::Thread_klass_knum)]";
        let string = "vmClasses::_klasses[static_cast<int>(vmClassID::String_klass_knum)]";
        let object_name = field(thread, "name")?;
        let flags = ["UseCompressedOops", "UseCompressedClassPointers", "UseCompactObjectHeaders"];
        let [short_references, short_classes, short_headers] = tables.flags(memory, flags)?;
        let base = memory.word(get("CompressedOops::_base|CompressedOops::_narrow_oop._base")?)?;
        let shift = get("CompressedOops::_shift|CompressedOops::_narrow_oop._shift")?;
        Some(Self {
            list: get("ThreadsSMRSupport::_java_thread_list")?,
            list_length: get("ThreadsList::_length")?,
            list_threads: get("ThreadsList::_threads")?,
            thread_system: get("Thread::_osthread|JavaThread::_osthread")?,
            system_pointer: get("OSThread::_pthread_id")?,
            thread_object: get("JavaThread::_threadObj")?,
            object_name,
            string_bytes: field(string, "value")?,
            string_coder: field(string, "coder")?,
            array_length: if short_headers {
                8
            } else if short_classes {
                12
            } else {
                16
            },
            compression: short_references.then_some((base, memory.half_word(shift)?.min(16))),
            known: HashMap::new(),
        })
    }

    /// The name of which the kernel has kept `cut`. The collector may be moving the objects, so
    /// nothing counts that does not agree with that.
    pub fn name(&mut self, memory: &impl Peek, thread_pointer: u64, cut: &[u8]) -> Option<String> {
        let thread = self.find(memory, thread_pointer)?;
        let object = uncoloured(memory.word(memory.pointer(thread, self.thread_object)?)?);
        let string = self.reference(memory, object, self.object_name)?;
        let array = self.reference(memory, string, self.string_bytes)?;
        let length = memory.u32(array, self.array_length)?.min(2 * LONGEST_NAME);
        let bytes = memory.bytes(array + u64::from(self.array_length) + 4, length.into())?;
        let units: Vec<_> = match memory.u8(string, self.string_coder)? {
            0 => bytes.iter().map(|byte| u16::from(*byte)).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect(),
        };
        let name = String::from_utf16_lossy(&units[..units.len().min(LONGEST_NAME as usize)]);
        (name.len() > cut.len() && name.as_bytes().starts_with(cut)).then_some(name)
    }

    fn find(&mut self, memory: &impl Peek, wanted: u64) -> Option<u64> {
        let Self { thread_system, system_pointer, .. } = *self;
        let pointer_of =
            |thread| memory.pointer(memory.pointer(thread, thread_system)?, system_pointer);
        if let Some(thread) =
            self.known.remove(&wanted).filter(|it| pointer_of(*it) == Some(wanted))
        {
            return Some(thread);
        }
        self.known.clear();
        let list = memory.pointer(0, self.list)?;
        let length = u64::from(memory.u32(list, self.list_length)?.min(MOST_THREADS));
        let threads = memory.copy(memory.pointer(list, self.list_threads)?, 8 * length)?;
        // New threads are at the end. After an attach all are asked for, so those passed are kept.
        for thread in (0..length).rev().filter_map(|index| threads.pointer(0, 8 * index)) {
            match pointer_of(thread) {
                Some(pointer) if pointer == wanted => return Some(thread),
                pointer => self.known.extend(pointer.zip(Some(thread))),
            }
        }
        None
    }

    fn reference(&self, memory: &impl Peek, object: u64, field: u32) -> Option<u64> {
        let address = match self.compression {
            Some((base, shift)) => base.checked_add(u64::from(memory.u32(object, field)?) << shift),
            None => memory.word(object.checked_add(field.into())?).map(uncoloured),
        };
        address.filter(|address| *address < super::peek::ADDRESS_LIMIT)
    }
}

/// The generational ZGC shifts a reference to just above one of four bits, which it sets in turn.
fn uncoloured(reference: u64) -> u64 {
    const TURNS: u64 = 0xf000;
    match reference >> 48 {
        0 => reference,
        _ => reference >> ((reference & TURNS).trailing_zeros() + 1).min(16),
    }
}

/// The offset of a field in the objects of a class.
fn field(
    memory: &impl Peek,
    tables: &Tables,
    layout: &Layout,
    class: u64,
    name: &str,
) -> Option<u32> {
    let pointer = |name| memory.pointer(class, tables.get(name).ok()?);
    // An array is its length, and then its elements.
    let elements =
        |array: u64, size| memory.bytes(array + 4, size * u64::from(memory.half_word(array)?));
    let fields = match pointer("InstanceKlass::_fieldinfo_stream") {
        Some(array) => Stream::new(&elements(array, 1)?, layout.packing).fields()?,
        None => {
            // Each is six numbers of 16 bits. The second is the name, and the last two hold the offset.
            let unpack = |&[_, _, name_0, name_1, _, _, _, _, a, b, c, d]: &[u8; 12]| {
                (u16::from_le_bytes([name_0, name_1]).into(), u32::from_le_bytes([a, b, c, d]) >> 2)
            };
            let declared =
                memory.u16(class, tables.get("InstanceKlass::_java_fields_count").ok()?)?;
            let bytes = elements(pointer("InstanceKlass::_fields")?, 2)?;
            bytes.as_chunks().0.iter().take(declared.into()).map(unpack).collect()
        }
    };
    let pool = memory.pointer(class, layout.class_pool)?;
    let name_at = |index| symbol(memory, layout, constant(memory, &layout.shape, pool, index)?);
    fields.into_iter().find(|(index, _)| name_at(*index).as_deref() == Some(name)).map(|it| it.1)
}
