//! Inline frames and source lines, from DWARF.

use std::sync::{Arc, Mutex, OnceLock};

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use dwell_format::text::printable;
use gimli::{Dwarf, DwarfPackage, SectionId};
use hashbrown::HashMap;

use super::Image;
use super::scopes::{Reader, Scopes, is_c_plus_plus};
use crate::demangle::display_name;
use crate::diagnostics::lock;
use crate::elf::{Elf, path_of};
use crate::{Inlined, SourceDigest, SourceInfo, SourceLine};

pub(super) struct Lines {
    state: Mutex<State>,
    package: OnceLock<Option<DwarfPackage<Reader>>>,
}

struct State {
    /// Parses each unit on first use, in cells that only one thread may touch.
    context: addr2line::Context<Reader>,
    /// Many frames share each name.
    functions: HashMap<Vec<u8>, Arc<str>>,
    files: HashMap<String, Arc<str>>,
    scopes: Scopes,
}

impl Lines {
    pub fn load(image: &Image, elf: &Elf) -> Option<Self> {
        let load = |elf| Dwarf::load(|id| section(elf, id, Some(id.name())));
        let mut dwarf = load(elf).ok()?;
        let supplement = image.find_supplement(elf);
        if let Some((_, supplement)) = &supplement {
            dwarf.set_sup(load(supplement).ok()?);
        }
        let context = addr2line::Context::from_dwarf(dwarf);
        let context = context.map_err(|cause| elf.warn_damaged(&format!("DWARF: {cause}"))).ok()?;
        let state = State {
            context,
            functions: HashMap::new(),
            files: HashMap::new(),
            scopes: Scopes::default(),
        };
        Some(Self { state: Mutex::new(state), package: OnceLock::new() })
    }

    pub fn find(&self, image: &Image, address: u64) -> Option<SourceInfo> {
        let State { context, functions, files, scopes } = &mut *lock(&self.state);
        let mut lookup = context.find_frames(address);
        let frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(image, &load).map(Arc::new));
                }
            }
        };
        let mut line_of = |location: Option<addr2line::Location<'_>>| {
            let location = location?;
            let (path, line) = (location.file?, location.line?);
            let file = files.entry_ref(path).or_insert_with(|| printable(path.as_bytes()).into());
            Some(SourceLine { file: file.clone(), line })
        };
        let Ok(mut frames) = frames else {
            return Some(SourceInfo {
                inlined: Vec::new(),
                line: line_of(context.find_location(address).ok()?),
            });
        };

        let mut found = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            found.push(frame);
        }
        let outer = found.pop()?;
        let inlined = found.into_iter().map(|frame| {
            let raw =
                frame.function.as_ref().map_or(&b"[inlined]"[..], |function| function.name.bytes());
            // GCC gives no mangled name to a function that other files cannot call.
            // The skeleton of a split unit names no language.
            let language = frame.function.as_ref().and_then(|function| function.language);
            let lacks_scope = !raw.starts_with(b"_Z") && language.is_none_or(is_c_plus_plus);
            let scoped = frame.dw_die_offset.filter(|_| lacks_scope).and_then(|offset| {
                scopes.function_name(context.find_dwarf_and_unit(address).skip_all_loads()?, offset)
            });
            let name = scoped.unwrap_or_else(|| {
                functions.entry_ref(raw).or_insert_with(|| display_name(raw)).clone()
            });
            Inlined { name, line: line_of(frame.location) }
        });
        Some(SourceInfo { inlined: inlined.collect(), line: line_of(outer.location) })
    }

    fn split_unit(&self, image: &Image, load: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let package = self.package.get_or_init(|| {
            let elf = image.find_package()?;
            let empty = Reader::new(Arc::new([]), elf.endian());
            DwarfPackage::load(|id| section(&elf, id, id.dwo_name()), empty).ok()
        });
        if let Some(Ok(Some(unit))) =
            package.as_ref().map(|all| all.find_cu(load.dwo_id, &load.parent))
        {
            return Some(unit);
        }
        let directory = path_of(load.comp_dir.as_ref().map_or(b"", |directory| directory.bytes()));
        let path = directory.join(path_of(load.path.as_ref()?.bytes()));
        let unit = image.split_files(&path).find_map(|elf| {
            let mut dwarf = Dwarf::load(|id| section(&elf, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            holds_unit(&dwarf, load.dwo_id).then_some(dwarf)
        });
        if unit.is_none() {
            image.context.diagnostics.warn(format!(
                "the .dwo files of {0} are missing or from another build, so it lacks inline frames; \
                 put them, or {0}.dwp, beside it",
                image.path.display()
            ));
        }
        unit
    }
}

impl Image {
    pub fn source_digests(&self, offset: u64) -> Option<Vec<SourceDigest>> {
        let (address, state) = (self.address_of(offset)?, lock(&self.lines()?.state));
        let unit = state.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let header = unit.line_program.as_ref()?.header();
        let path = |value| Some(path_of(unit.attr_string(value).ok()?.bytes()).to_owned());
        let base = path_of(unit.comp_dir.as_ref().map_or(b"", |directory| directory.bytes()));
        let digest = |file: &gimli::FileEntry<Reader>| {
            // The first directory is that of the compilation.
            let directory = file.directory(header).filter(|_| file.directory_index() != 0);
            let directory = directory.and_then(path).unwrap_or_default();
            let name = base.join(directory.join(path(file.path_name())?));
            let name = printable(name.as_os_str().as_encoded_bytes());
            Some(SourceDigest { file: name.into(), md5: *file.md5() })
        };
        let files = header.file_names().iter().filter(|file| *file.md5() != [0; 16]);
        Some(files.filter_map(digest).collect())
    }
}

fn holds_unit(dwarf: &Dwarf<Reader>, id: gimli::DwoId) -> bool {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()?)
        .any(|header| dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(id)))
}

/// Reads a section, unless it only describes variables, types or macros.
fn section(elf: &Elf, id: SectionId, name: Option<&str>) -> gimli::Result<Reader> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    // A package's index slices every section, so none can be left out there.
    let is_needed = !matches!(
        id,
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
    ) || elf.section(".debug_cu_index").is_some();
    let bytes = name.filter(|_| is_needed).and_then(|name| elf.read_named(name));
    Ok(Reader::new(bytes.unwrap_or_default().into(), elf.endian()))
}
