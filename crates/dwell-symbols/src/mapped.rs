//! A binary that the recorder has opened, held within a budget until it is copied and unmapped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use rustix::process::{Resource, getrlimit};

use crate::elf::{Contents, DEBUG_DIRECTORY, Elf, Segment, with_suffix, without_deleted_mark};
use crate::{Fingerprint, Root, build_id};

/// A file up to this size is read whole for its fingerprint anyway.
const SMALL_FILE: u64 = 256 << 10;
const MEMORY_BUDGET: u64 = 16 << 20;
/// Events, rings and BPF need the rest of the descriptors.
const SHARE_OF_DESCRIPTORS: u64 = 4;
/// A damaged file can have thousands of segments.
const MOST_PLACES: usize = 16;

#[derive(Clone)]
pub struct MappedFile {
    /// Empty when it has none.
    pub build_id: Vec<u8>,
    pub fingerprint: Fingerprint,
    pub(crate) contents: Arc<Contents>,
    pub(crate) debug_file: Option<Arc<Contents>>,
    pub(crate) package: Option<Arc<Contents>>,
    /// The dwz file, with its id.
    pub(crate) supplement: Option<(Vec<u8>, Arc<Contents>)>,
}

impl MappedFile {
    /// `None` if it is not an ELF file.
    pub fn read(file: File) -> io::Result<Option<Self>> {
        let elf = match Elf::from_file(file, Path::new(""), &Arc::default()) {
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return Ok(None),
            opened => opened?,
        };
        let fingerprint = Fingerprint::of(&elf)?;
        let Elf { build_id, contents, .. } = elf;
        Ok(Some(Self {
            build_id,
            fingerprint,
            contents,
            debug_file: None,
            package: None,
            supplement: None,
        }))
    }
}

/// Where a binary's code is, in a process that has its page at `offset` mapped at `address`: the
/// addresses, and by how much they exceed the offsets. Segments may share a page of the file, and
/// then each gives an answer.
pub fn code_beside(file: File, address: u64, offset: u64) -> Vec<(Range<u64>, u64)> {
    const PAGE: u64 = 4096;
    let Ok(elf) = Elf::from_file(file, Path::new(""), &Arc::default()) else { return Vec::new() };
    let pages = |load: &Segment| {
        let end = load.offset.checked_add(load.file_size)?.checked_next_multiple_of(PAGE)?;
        Some((load.offset & !(PAGE - 1)..end, load.address.wrapping_sub(load.offset)))
    };
    let mapped = elf.loads().filter_map(pages).filter(|(offsets, _)| offsets.contains(&offset));
    let bases = mapped.map(|(_, shift)| address.wrapping_sub(offset).wrapping_sub(shift));
    let code = || elf.loads().filter(|load| load.is_executable).filter_map(pages);
    let places = bases.flat_map(|base| {
        code().map(move |(offsets, shift)| {
            let bias = base.wrapping_add(shift);
            (bias.wrapping_add(offsets.start)..bias.wrapping_add(offsets.end), bias)
        })
    });
    let mut places: Vec<_> = places.take(MOST_PLACES).collect();
    places.dedup();
    places
}

/// Decides how files are held: small ones in memory, others open, and past both budgets by their
/// paths, which is enough unless they are removed.
pub struct Holder {
    descriptor_budget: usize,
    open: Vec<Weak<Contents>>,
    in_memory: Vec<(Weak<Contents>, u64)>,
    /// Whether any file has been held by its path alone.
    pub ran_short: bool,
}

impl Default for Holder {
    fn default() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let descriptor_budget = (limit / SHARE_OF_DESCRIPTORS) as usize;
        Self { descriptor_budget, open: Vec::new(), in_memory: Vec::new(), ran_short: false }
    }
}

impl Holder {
    /// `path` under `root` is where the file may be opened again.
    pub fn hold(&mut self, file: &mut MappedFile, root: &Arc<Root>, path: &Path) {
        file.contents = self.lighten(&file.contents, root, path);
    }

    fn lighten(&mut self, open: &Arc<Contents>, root: &Arc<Root>, path: &Path) -> Arc<Contents> {
        self.open.retain(|contents| contents.strong_count() > 0);
        self.in_memory.retain(|(contents, _)| contents.strong_count() > 0);
        let (length, used) = (open.length(), self.in_memory.iter().map(|held| held.1).sum::<u64>());
        if length <= SMALL_FILE
            && used + length <= MEMORY_BUDGET
            && let Ok(bytes) = open.read(0, length)
        {
            let contents = Arc::new(Contents::Memory(bytes));
            self.in_memory.push((Arc::downgrade(&contents), length));
            return contents;
        }
        if self.open.len() >= self.descriptor_budget
            && let Some(contents) = open.reached_by(root, path)
        {
            self.ran_short = true;
            return Arc::new(contents);
        }
        self.open.push(Arc::downgrade(open));
        open.clone()
    }

    /// Adds the debug files that lie under `root` and that a reader outside it would not find.
    pub fn hold_debug_files(&mut self, file: &mut MappedFile, root: &Arc<Root>, path: &Path) {
        let Ok(main) = Elf::parse(file.contents.clone(), path, &Arc::default()) else { return };
        let (path, id) = (without_deleted_mark(path), &main.build_id);
        let open =
            |place: &PathBuf| Elf::from_file(root.open(place).ok()?, place, &Arc::default()).ok();
        let mut hold = |elf: &Elf| {
            let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
            let is_outside_too = elf.path.metadata().map(identity).ok()
                == root.metadata(&elf.path).map(identity).ok();
            (!is_outside_too).then(|| self.lighten(&elf.contents, root, &elf.path))
        };
        let link = main.debug_link().map(|(name, _)| name);
        let places =
            debug_places(path, id, link.as_deref(), Path::to_owned, DEBUG_DIRECTORY.as_ref());
        // Without an id it takes a CRC of the whole file to be sure, which is left to the reader.
        let matches = |elf: &Elf| {
            elf.path != path && build_id::same(&elf.build_id, id) && elf.agrees_on_code(&main)
        };
        let debug_file =
            places.iter().filter(|_| !main.is_complete()).filter_map(open).find(matches);
        file.debug_file = debug_file.as_ref().and_then(&mut hold);
        file.package = open(&with_suffix(path, ".dwp")).as_ref().and_then(&mut hold);

        let with_dwarf = debug_file.as_ref().unwrap_or(&main);
        let Some((name, id)) = with_dwarf.supplement_link() else { return };
        let by_id = Path::new(DEBUG_DIRECTORY).join(build_id::link_name(&id) + ".debug");
        let places = [with_dwarf.path.with_file_name("").join(name), by_id];
        let supplement = places.iter().filter_map(open).find(|elf| is_supplement(elf, &id));
        file.supplement = supplement.as_ref().and_then(hold).map(|contents| (id, contents));
    }
}

/// Where the debug file of the binary at `path` may be, the most specific place first. `rooted`
/// says where a directory of the recorded machine is.
pub(crate) fn debug_places(
    path: &Path,
    id: &[u8],
    link: Option<&Path>,
    rooted: impl Fn(&Path) -> PathBuf,
    debug_directory: &Path,
) -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let Some(name) = link {
        let directory = path.parent().unwrap_or(Path::new(""));
        let beside = rooted(directory);
        places.extend([beside.join(name), beside.join(".debug").join(name)]);
        places.push(debug_directory.join(crate::elf::relative(directory)).join(name));
    }
    if build_id::is_known(id) {
        // Debug packages may predate the merge of /lib into /usr/lib.
        for path in ["/", "/usr"].iter().filter_map(|top| path.strip_prefix(top).ok()) {
            let mirrored = debug_directory.join(path);
            places.extend([with_suffix(&mirrored, ".debug"), mirrored]);
        }
        places.push(debug_directory.join(build_id::link_name(id) + ".debug"));
    }
    places
}

/// Whether this is the dwz file that has `id`.
pub(crate) fn is_supplement(elf: &Elf, id: &[u8]) -> bool {
    build_id::same(&elf.build_id, id)
        || elf.section(".debug_sup").is_some()
            && elf.supplement_link().is_some_and(|(_, own)| own == id)
}
