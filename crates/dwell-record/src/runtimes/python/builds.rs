//! Tells from a binary which CPython it holds, and where that keeps things.

use dwell_kernel::tracer::python::{Layout, Style};
use dwell_symbols::{Export, Exports};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};

const TYPE_TO_BASIC_SIZE: u64 = 32;
const RELEASE_CANDIDATE: u8 = 0xc;

/// `None` for a binary that is no interpreter, and an error for one that is unknown.
pub fn layout_of(exports: &Exports) -> Option<Result<Layout, String>> {
    let run =
        exports.find("_PyEval_EvalFrameDefault").or_else(|| exports.find("PyEval_EvalFrameEx"))?;
    let layout = known_layout(exports).and_then(|layout| {
        // Compilers split functions only on x86.
        let is_split = layout.minor <= 10 && cfg!(target_arch = "x86_64");
        let cold = is_split.then(|| cold_part(exports, run)).flatten();
        let in_file = |part| in_file(exports, part);
        let hot = in_file(run).ok_or("is damaged")?;
        Ok(Layout { loops: [hot, cold.and_then(in_file).unwrap_or_default()], ..layout })
    });
    let known = "dwell knows the usual builds of CPython 3.9 to 3.14";
    Some(layout.map_err(|what| format!("{} {what} ({known})", exports.path().display())))
}

/// For the module behind gevent. Its greenlets take turns on one stack, so each ends where it began.
pub fn greenlet_layout(exports: &Exports) -> Option<Layout> {
    let base = exports.find_by_prefix("_ZN8greenlet12UserGreenlet15inner_bootstrapE")?;
    let loops = [in_file(exports, base)?, [0; 2]];
    Some(Layout { style: Style::PYTHON_GREENLET.0 as u8, loops, ..Layout::default() })
}

fn in_file(exports: &Exports, code: Export) -> Option<[u32; 2]> {
    Some([exports.offset_of(code.address)? as u32, code.size as u32])
}

fn known_layout(exports: &Exports) -> Result<Layout, String> {
    let word = |name, offset| {
        let bytes = exports.read(exports.find(name)?.address.checked_add(offset)?, 8)?;
        Some(u64::from_le_bytes(bytes.try_into().ok()?))
    };
    let [level, _, minor, major] = match word("Py_Version", 0) {
        Some(version) => (version as u32).to_le_bytes(),
        // Older ones keep their version as text alone, but each added a function.
        None if exports.find("PyIter_Send").is_some() => [0xf0, 0, 10, 3],
        None if exports.find("PyCMethod_New").is_some() => [0xf0, 0, 9, 3],
        None => return Err("is older than Python 3.9".into()),
    };
    let version = format!("Python {major}.{minor}");
    let layout = Some(minor).filter(|_| major == 3).and_then(layout_by_version);
    match layout {
        None => Err(format!("is {version}")),
        Some(_) if level >> 4 < RELEASE_CANDIDATE => Err(format!("is a preview of {version}")),
        // A larger header of objects moves this field, and changes its value.
        Some(layout) if word("PyCode_Type", TYPE_TO_BASIC_SIZE) != Some(code_size(&layout)) => {
            Err(format!("is a free-threaded or otherwise unusual build of {version}"))
        }
        Some(layout) => Ok(layout),
    }
}

fn code_size(layout: &Layout) -> u64 {
    if layout.bytecode == 0 { 176 } else { layout.bytecode.into() }
}

/// Each version as it differs from the one before.
#[rustfmt::skip]
pub fn layout_by_version(minor: u8) -> Option<Layout> {
    let before = || layout_by_version(minor - 1);
    let layout = match minor {
        9 => Layout {
            style: Style::PYTHON_ONE_EACH.0 as u8,
            thread_id: 176, top_frame: 24,
            caller: 24, code: 32, position: 104, locals: 360,
            gil_pointer: 16, gil_offset: 352,
            name: 112, file: 104, lines: 120, first_line: 40,
            ascii_text: 48, wide_text: 72,
            ..Layout::default()
        },
        10 => Layout { position: 96, locals: 352, ..before()? },
        11 => Layout {
            style: Style::PYTHON_FLAGGED.0 as u8,
            thread_id: 152, top_frame: 56, has_cframe: 1, cframe_frame: 8,
            caller: 48, position: 56, owner: 68, locals: 72,
            gil_pointer: 40, gil_offset: 360,
            name: 128, file: 112, lines: 136, first_line: 72, bytecode: 184,
            ..before()?
        },
        12 => Layout {
            style: Style::PYTHON_SHIMMED.0 as u8,
            thread_id: 136, cframe_frame: 0,
            caller: 8, code: 0, owner: 70,
            gil_pointer: 384, gil_offset: 0,
            first_line: 68, version: 92, bytecode: 192,
            ascii_text: 40, wide_text: 56,
            ..before()?
        },
        13 => Layout { thread_id: 152, top_frame: 72, has_cframe: 0, gil_pointer: 16, bytecode: 200, ..before()? },
        14 => Layout { owner: 74, locals: 80, bytecode: 208, ..before()? },
        _ => return None,
    };
    Some(Layout { minor, ..layout })
}

/// The blocks that the compiler moved out of a function, which have no symbol once it is stripped.
/// Only they are reached from it by conditional jumps.
fn cold_part(exports: &Exports, function: Export) -> Option<Export> {
    const LONGEST_BLOCK: u64 = 1024;
    let is_conditional = |it: &Instruction| {
        it.op0_kind() == OpKind::NearBranch64
            && !matches!(it.mnemonic(), Mnemonic::Jmp | Mnemonic::Call)
    };
    let bytes = exports.read(function.address, function.size)?;
    let targets: Vec<_> = Decoder::with_ip(64, &bytes, function.address, DecoderOptions::NONE)
        .into_iter()
        .filter(is_conditional)
        .map(|jump| jump.near_branch_target())
        .filter(|target| target.wrapping_sub(function.address) >= function.size)
        .collect();
    let (&first, &last) = targets.iter().min().zip(targets.iter().max())?;
    let bytes = exports.read(last, LONGEST_BLOCK)?;
    let mut block = Decoder::with_ip(64, &bytes, last, DecoderOptions::NONE).into_iter();
    let end = block.find(|it| it.mnemonic() == Mnemonic::Jmp)?.next_ip();
    Some(Export { address: first, size: end.checked_sub(first)? })
        .filter(|it| it.size < 2 * function.size)
}
