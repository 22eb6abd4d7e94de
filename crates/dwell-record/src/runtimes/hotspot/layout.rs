//! Where one JVM keeps what we read, from its own tables.

use dwell_kernel::tracer::hotspot::{Heap, Range, Shape};

use super::peek::Peek;
use super::streams::Packing;
use super::tables::{Missing, Tables};

/// The tables leave out the frames, the instructions and the packed data, so only the versions that
/// the tests cover are trusted.
const VERSIONS: [u32; 3] = [17, 21, 25];

#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// The part that the walker needs too.
    pub shape: Shape,
    pub packing: Packing,
    pub nmethod_method: u16,
    pub debug_info: DebugInfo,
    pub body_size: u16,
    pub body_flags: u16,
    pub class_pool: u16,
    pub pool_file: u16,
    pub symbol_length: u16,
    pub symbol_text: u16,
    /// Whether the compilers describe every instruction, and not only calls and safepoints.
    pub describes_every_instruction: bool,
}

/// The fields of an nmethod that lead to its metadata, its table of places and its scopes.
#[derive(Clone, Copy, Default)]
pub struct DebugInfo {
    pub metadata: Pointer,
    pub places: Pointer,
    pub places_end: Pointer,
    pub scopes: Pointer,
    pub scopes_end: Pointer,
}

/// The sum of a field that holds an address, or else of the blob's own, and one with an offset.
#[derive(Clone, Copy, Default)]
pub struct Pointer {
    pub base: Option<u16>,
    pub offset: Option<u16>,
}

pub enum Unusable {
    /// It is still starting, or has exited.
    ForNow,
    /// With the reason, as a clause.
    ForGood(String),
}

impl From<Missing> for Unusable {
    fn from(names: Missing) -> Self {
        Self::ForGood(format!("this build of HotSpot does not describe {names}"))
    }
}

impl Layout {
    pub fn read(memory: &impl Peek, tables: &Tables) -> Result<Self, Unusable> {
        let version = version(memory, tables)?;
        let field = |names| tables.small(names);
        let mut shape = offsets(tables)?;
        find_code(memory, tables, &mut shape)?;
        let flags = tables.flags(memory, ["DebugNonSafepoints"]);
        Ok(Self {
            shape,
            packing: if version < 20 { Packing::Plain } else { Packing::WithoutZeros },
            nmethod_method: field("nmethod::_method|CompiledMethod::_method")?,
            debug_info: DebugInfo::of(tables, shape.has_offsets != 0)?,
            body_size: field("ConstMethod::_constMethod_size")?,
            body_flags: field("ConstMethod::_flags._flags|ConstMethod::_flags")?,
            class_pool: field("InstanceKlass::_constants")?,
            pool_file: field("ConstantPool::_source_file_name_index")?,
            symbol_length: field("Symbol::_length")?,
            symbol_text: field("Symbol::_body")?,
            describes_every_instruction: flags == Some([true]),
        })
    }
}

impl DebugInfo {
    fn of(tables: &Tables, lies_apart: bool) -> Result<Self, Missing> {
        let field = |name| tables.small(name).map(Some);
        if lies_apart {
            let base = field("nmethod::_immutable_data")?;
            let fixed = |name| field(name).map(|offset| Pointer { base, offset });
            return Ok(Self {
                metadata: Pointer {
                    base: field("CodeBlob::_mutable_data")?,
                    offset: field("CodeBlob::_relocation_size")?,
                },
                places: fixed("nmethod::_scopes_pcs_offset")?,
                places_end: fixed("nmethod::_scopes_data_offset")?,
                scopes: fixed("nmethod::_scopes_data_offset")?,
                scopes_end: fixed("nmethod::_immutable_data_size")?,
            });
        }
        let inside = |name| field(name).map(|offset| Pointer { base: None, offset });
        Ok(Self {
            metadata: inside("nmethod::_metadata_offset")?,
            places: inside("nmethod::_scopes_pcs_offset")?,
            places_end: inside("nmethod::_dependencies_offset")?,
            scopes: Pointer { base: field("CompiledMethod::_scopes_data_begin")?, offset: None },
            scopes_end: inside("nmethod::_scopes_pcs_offset")?,
        })
    }
}

fn version(memory: &impl Peek, tables: &Tables) -> Result<u32, Unusable> {
    let version = match tables.get("Abstract_VM_Version::_vm_security_version") {
        Ok(_) => memory.half_word(tables.get("Abstract_VM_Version::_vm_major_version")?),
        // Its HotSpot had a numbering of its own, which had reached 25.
        Err(_) => Some(8),
    };
    match version {
        None | Some(0) => Err(Unusable::ForNow),
        Some(version) if VERSIONS.contains(&version) => Ok(version),
        Some(version) => Err(Unusable::ForGood(format!(
            "this is HotSpot {version}, and dwell reads 17, 21 and 25 \
             (run it with -XX:+PreserveFramePointer, and write a perf map)"
        ))),
    }
}

fn offsets(tables: &Tables) -> Result<Shape, Missing> {
    let field = |names| tables.small(names);
    Ok(Shape {
        has_offsets: field("CodeBlob::_code_begin").is_err().into(),
        block_bytes: field("HeapBlock")?,
        block_is_used: field("HeapBlock::Header::_used")?,
        blob_bytes: field("CodeBlob")?,
        blob_name: field("CodeBlob::_name")?,
        blob_header_bytes: field("CodeBlob::_header_size")?,
        blob_code: field("CodeBlob::_code_begin|CodeBlob::_code_offset")?,
        blob_frame_words: field("CodeBlob::_frame_size")?,
        blob_prologue_end: field("CodeBlob::_frame_complete_offset")?,
        nmethod_bytes: field("nmethod")?,
        nmethod_number: field("nmethod::_compile_id")?,
        nmethod_entry: field("nmethod::_verified_entry_point|nmethod::_verified_entry_offset")?,
        nmethod_original_pc: field("nmethod::_orig_pc_offset")?,
        nmethod_deoptimiser: field(
            "CompiledMethod::_deopt_handler_begin|nmethod::_deopt_handler_offset",
        )?,
        nmethod_handle_deoptimiser: field(
            "CompiledMethod::_deopt_mh_handler_begin|nmethod::_deopt_mh_handler_offset",
        )?,
        method_body: field("Method::_constMethod")?,
        body_bytes: field("ConstMethod")?,
        body_pool: field("ConstMethod::_constants")?,
        body_code_bytes: field("ConstMethod::_code_size")?,
        body_name: field("ConstMethod::_name_index")?,
        pool_bytes: field("ConstantPool")?,
        pool_class: field("ConstantPool::_pool_holder")?,
        class_name: field("Klass::_name")?,
        ..Shape::default()
    })
}

/// Fills in the addresses, none of which changes once the interpreter has been generated.
fn find_code(memory: &impl Peek, tables: &Tables, shape: &mut Shape) -> Result<(), Unusable> {
    let pointer = |base, name| memory.pointer(base, tables.get(name)?).ok_or(Unusable::ForNow);
    let number = |base, name| memory.u32(base, tables.get(name)?).ok_or(Unusable::ForNow);
    let range = |start, end| Ok::<_, Unusable>(Range { start: start?, end: end? });

    let queue = pointer(0, "AbstractInterpreter::_code")?;
    let length = number(queue, "StubQueue::_queue_end")?;
    // When it is done, it gives back the room that it did not need.
    if length == 0 || length != number(queue, "StubQueue::_buffer_limit")? {
        return Err(Unusable::ForNow);
    }
    let start = pointer(queue, "StubQueue::_stub_buffer")?;
    shape.interpreter = Range { start, end: start + u64::from(length) };
    shape.call_stub_return = pointer(0, "StubRoutines::_call_stub_return_address")?;
    shape.code = range(pointer(0, "CodeCache::_low_bound"), pointer(0, "CodeCache::_high_bound"))?;
    let archive = range(
        pointer(0, "MetaspaceObj::_shared_metaspace_base"),
        pointer(0, "MetaspaceObj::_shared_metaspace_top"),
    );
    shape.archive = archive.unwrap_or_default();

    let heaps = pointer(0, "CodeCache::_heaps")?;
    let count = number(heaps, "GrowableArrayBase::_len")? as usize;
    let list = pointer(heaps, "GrowableArray<int>::_data")?;
    for (index, place) in (0..).zip(shape.heaps.iter_mut().take(count)) {
        let heap = memory.pointer(list, 8 * index as u64).ok_or(Unusable::ForNow)?;
        let (code, segments) =
            (heap + tables.get("CodeHeap::_memory")?, heap + tables.get("CodeHeap::_segmap")?);
        let start = |space| pointer(space, "VirtualSpace::_low_boundary");
        let range = range(start(code), pointer(code, "VirtualSpace::_high_boundary"))?;
        *place = Heap { range, segments: start(segments)? };
        shape.segment_shift = number(heap, "CodeHeap::_log2_segment_size")?.min(16) as u16;
    }
    Ok(())
}
