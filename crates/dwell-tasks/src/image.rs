//! What lies behind a mapping: a file, the kernel, a module, JIT code or a BPF program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dwell_format::features::BuildIdEntry;
use dwell_format::notes::Note;
use dwell_format::record::{FileId, Ksymbol, Mmap, misc};
use dwell_format::text::printable;
use dwell_symbols::{Binary, Library, Source, Symbol};
use hashbrown::{HashMap, HashSet};

const KERNEL: &[u8] = b"[kernel.kallsyms]";
const PROT_EXEC: u32 = 4;
const MAP_HUGETLB: u32 = 0x40000;

/// A mapped file, the kernel, a module or a process's JIT code.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dso {
    /// As `script` prints it.
    pub path: Arc<str>,
    /// As `report` prints it.
    pub short_name: Arc<str>,
    /// Empty when the recording gives none.
    pub build_id: Vec<u8>,
}

pub struct Image {
    /// In order of first appearance, after the unknown image.
    pub id: u32,
    pub dso: Arc<Dso>,
    pub names: Names,
    pub source: Option<Source>,
    is_preloading: AtomicBool,
}

pub enum Names {
    None,
    Binary(Arc<Binary>),
    /// The image is this one function.
    Single(Symbol),
}

impl Image {
    /// Stands for all memory that no record explains.
    pub fn unknown() -> Self {
        let name: Arc<str> = "[unknown]".into();
        let dso = Dso { path: name.clone(), short_name: name, build_id: Vec::new() };
        Self {
            id: 0,
            dso: Arc::new(dso),
            names: Names::None,
            source: None,
            is_preloading: false.into(),
        }
    }

    /// Starts loading its symbols aside, once.
    pub fn preload(&self) {
        if let Some(binary) =
            self.binary().filter(|_| !self.is_preloading.swap(true, Relaxed)).cloned()
        {
            rayon::spawn(move || binary.preload());
        }
    }

    #[inline]
    pub fn binary(&self) -> Option<&Arc<Binary>> {
        match &self.names {
            Names::Binary(binary) => Some(binary),
            _ => None,
        }
    }
}

/// Makes one image for each thing that is mapped, however often.
pub(super) struct Catalog {
    library: Arc<Library>,
    images: HashMap<(Vec<u8>, Option<Source>), Arc<Image>>,
    build_ids: HashMap<Vec<u8>, Vec<u8>>,
    /// The device and inode first mapped at each path whose id comes from `build_ids`.
    first_files: HashMap<Vec<u8>, ((u32, u32), u64)>,
    /// The paths that `build_ids` was given several ids for.
    ambiguous_paths: HashSet<Vec<u8>>,
    /// The processes that began during the recording.
    born: HashSet<i32>,
    kernel_build_id: Vec<u8>,
    pub count: u32,
}

impl Catalog {
    pub fn new(library: Arc<Library>) -> Self {
        Self {
            library,
            images: HashMap::new(),
            build_ids: HashMap::new(),
            first_files: HashMap::new(),
            ambiguous_paths: HashSet::new(),
            born: HashSet::new(),
            kernel_build_id: Vec::new(),
            count: 0,
        }
    }

    pub fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.images.values()
    }

    pub fn learn(&mut self, entry: BuildIdEntry) {
        // The kernel's entry is named after its vmlinux, if the recorder found one.
        if entry.is_kernel && (entry.path == KERNEL || module_name(&entry.path).is_none()) {
            self.kernel_build_id = entry.id;
        } else {
            if self.build_ids.get(&entry.path).is_some_and(|earlier| *earlier != entry.id) {
                self.ambiguous_paths.insert(entry.path.clone());
            }
            self.build_ids.insert(entry.path, entry.id);
        }
    }

    /// Forgets the images of JIT code that belong to a process which is gone.
    pub fn forget_process(&mut self, pid: i32) {
        self.images.remove(&(jit_map_path(pid), Some(Source::JitMap { pid })));
        self.born.remove(&pid);
    }

    /// Takes what the recorder found out about a file or a JIT.
    pub fn observe_note(&mut self, note: Note<'_>) {
        self.library.observe_note(note);
    }

    /// A process was forked, or began a new program, during the recording.
    pub fn observe_birth(&mut self, pid: i32) {
        self.born.insert(pid);
    }

    /// Forgets the images that no space holds, and soon after closes and frees their binaries.
    /// Call it about once a second.
    pub fn release_unmapped(&mut self) {
        self.images.retain(|_, image| Arc::strong_count(image) > 1);
        self.library.release_unused();
    }

    /// Whether a process's mapping holds code that no binary backs.
    pub fn is_jit_code(&self, mmap: &Mmap<'_>) -> bool {
        is_jit_code(mmap) && self.noted(mmap).is_none()
    }

    /// The build id and inode of a file that its record knows by inode, and a note describes.
    fn noted(&self, mmap: &Mmap<'_>) -> Option<(Vec<u8>, u64)> {
        let FileId::Inode { inode: inode @ 1.., .. } = mmap.file else { return None };
        Some((self.library.noted_build_id(Path::new(OsStr::from_bytes(mmap.path)), inode)?, inode))
    }

    /// The build id and inode of a file that no note describes by inode.
    fn identity(&mut self, mmap: &Mmap<'_>) -> (Vec<u8>, u64) {
        let build_id = self.build_id(mmap);
        let is_replaced = match mmap.file {
            FileId::Inode { inode, .. } if build_id.is_empty() => return (build_id, inode),
            FileId::Inode { major, minor, inode, .. } => {
                let (device, first) =
                    *self.first_files.entry_ref(mmap.path).or_insert(((major, minor), inode));
                device == (major, minor) && first != inode
            }
            FileId::Absent => false,
            FileId::BuildId(_) => return (build_id, 0),
        };
        if is_replaced || self.ambiguous_paths.contains(mmap.path) {
            self.library.observe_shared_path(&to_path(mmap.path));
        }
        (build_id, 0)
    }

    fn build_id(&self, mmap: &Mmap<'_>) -> Vec<u8> {
        match mmap.file {
            FileId::BuildId(id) if !id.is_empty() => id.to_vec(),
            _ => self.build_ids.get(mmap.path).cloned().unwrap_or_default(),
        }
    }

    fn make(
        &mut self,
        path: &[u8],
        short_name: &[u8],
        names: Names,
        source: Option<Source>,
    ) -> Arc<Image> {
        let build_id = match &source {
            Some(
                Source::Elf { build_id, .. }
                | Source::Vdso { build_id }
                | Source::Kernel { build_id, .. }
                | Source::Module { build_id, .. },
            ) => build_id.clone(),
            _ => Vec::new(),
        };
        let dso = Dso {
            path: printable(path).into(),
            short_name: printable(short_name).into(),
            build_id,
        };
        self.count += 1;
        Arc::new(Image {
            id: self.count,
            dso: Arc::new(dso),
            names,
            source,
            is_preloading: false.into(),
        })
    }

    pub fn image(&mut self, path: &[u8], short_name: &[u8], source: Option<Source>) -> Arc<Image> {
        let key = (path.to_vec(), source);
        if let Some(image) = self.images.get(&key) {
            return image.clone();
        }
        let names =
            key.1.clone().map_or(Names::None, |source| Names::Binary(self.library.binary(source)));
        let image = self.make(path, short_name, names, key.1.clone());
        self.images.insert(key, image.clone());
        image
    }

    pub fn jit(&mut self, pid: i32, dump: Option<&PathBuf>) -> Arc<Image> {
        let source =
            dump.map_or(Source::JitMap { pid }, |path| Source::JitDump { path: path.clone(), pid });
        let image =
            self.image(&jit_map_path(pid), format!("[JIT] tid {pid}").as_bytes(), Some(source));
        if let Some(binary) = image.binary().filter(|_| self.born.contains(&pid)) {
            binary.observe_birth();
        }
        image
    }

    pub fn function(&mut self, symbol: &Ksymbol<'_>) -> Arc<Image> {
        let only = Symbol { name: printable(symbol.name).into(), start: symbol.start };
        self.make(symbol.name, symbol.name, Names::Single(only), None)
    }

    /// The image and bias of a process's mapping that is not JIT code.
    pub fn user(&mut self, mmap: &Mmap<'_>) -> (Arc<Image>, u64) {
        let noted = self.noted(mmap);
        let (source, pgoff) = if mmap.path == b"[vdso]" {
            (Some(Source::Vdso { build_id: self.build_id(mmap) }), 0)
        } else if is_anonymous(mmap) && noted.is_none() {
            (None, mmap.start)
        } else if mmap.path.starts_with(b"[") {
            (None, mmap.pgoff)
        } else {
            let (build_id, inode) = noted.unwrap_or_else(|| self.identity(mmap));
            (Some(Source::Elf { path: to_path(mmap.path), build_id, inode }), mmap.pgoff)
        };
        let short_name = if source.is_some() { base_name(mmap.path) } else { mmap.path };
        let image = self.image(mmap.path, short_name, source);
        if let Some(binary) = image.binary() {
            binary.map_arrived();
        }
        (image, mmap.start.wrapping_sub(pgoff))
    }

    /// The image of a mapping in kernel mode. Its offsets are addresses.
    pub fn kernel(&mut self, mmap: &Mmap<'_>) -> Option<Arc<Image>> {
        let mut build_id = self.build_id(mmap);
        // Old recorders cut the name before its closing bracket.
        if let Some(suffix) = mmap.path.strip_prefix(&KERNEL[..KERNEL.len() - 1]) {
            if build_id.is_empty() {
                build_id.clone_from(&self.kernel_build_id);
            }
            let symbol = String::from_utf8_lossy(suffix.get(1..).unwrap_or_default()).into_owned();
            let reference = (mmap.pgoff != 0 && !symbol.is_empty()).then_some((symbol, mmap.pgoff));
            return Some(self.image(KERNEL, KERNEL, Some(Source::Kernel { build_id, reference })));
        }
        if !matches!(mmap.path.first(), Some(b'/' | b'[')) {
            return None;
        }
        let name = module_name(mmap.path).unwrap_or_else(|| base_name(mmap.path).to_vec());
        let source = Source::Module {
            name: String::from_utf8_lossy(&name).into_owned(),
            path: to_path(mmap.path),
            build_id,
            start: mmap.start,
        };
        Some(self.image(mmap.path, &name, Some(source)))
    }
}

fn jit_map_path(pid: i32) -> Vec<u8> {
    format!("/tmp/perf-{pid}.map").into_bytes()
}

pub(super) fn to_path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

pub(super) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// `[a_b]` for `a-b.ko` or `a-b.ko.xz`.
fn module_name(path: &[u8]) -> Option<Vec<u8>> {
    if path.starts_with(b"[") {
        return Some(path.to_vec());
    }
    let name = base_name(path);
    let suffixes: [&[u8]; 4] = [b".ko", b".ko.xz", b".ko.gz", b".ko.zst"];
    let stem = suffixes.into_iter().find_map(|suffix| name.strip_suffix(suffix))?;
    let stem = stem.iter().map(|&byte| if byte == b'-' { b'_' } else { byte });
    Some([b'['].into_iter().chain(stem).chain([b']']).collect())
}

fn is_anonymous(mmap: &Mmap<'_>) -> bool {
    let prefixes: [&[u8]; 8] = [
        b"//anon",
        b"/dev/zero",
        b"/anon_hugepage",
        b"[stack",
        b"/SYSV",
        b"[heap]",
        b"[anon",
        b"/memfd:",
    ];
    let is_elf_in_memory = matches!(mmap.file, FileId::BuildId(id) if !id.is_empty());
    (mmap.flags & MAP_HUGETLB != 0 || prefixes.iter().any(|prefix| mmap.path.starts_with(prefix)))
        && !is_elf_in_memory
}

/// Whether a process's mapping holds code that no file backs.
pub fn is_jit_code(mmap: &Mmap<'_>) -> bool {
    let is_executable = match mmap.file {
        FileId::Absent => mmap.misc & misc::MMAP_DATA == 0,
        _ => mmap.prot & PROT_EXEC != 0,
    };
    is_executable && is_anonymous(mmap)
}

/// Whether a process's mapping announces its jitdump file.
pub fn is_jitdump(mmap: &Mmap<'_>) -> bool {
    let number =
        base_name(mmap.path).strip_prefix(b"jit-").and_then(|rest| rest.strip_suffix(b".dump"));
    number.is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit))
}
