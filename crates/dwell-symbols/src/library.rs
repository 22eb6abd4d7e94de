//! All the binaries of one recording.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use dwell_format::notes::{Note, RuntimeFrame, kind};
use hashbrown::{HashMap, HashSet};

use crate::binary::Kind;
use crate::context::Context;
use crate::diagnostics::lock;
use crate::elf::Elf;
use crate::image::Image;
use crate::{
    Binary, Error, FileNote, JitNote, Options, RuntimeFrames, Seen, Source, Totals, build_id,
    cache, notes,
};

/// How many calls of [`Library::release_unused`] an unused binary outlasts. A program that is run
/// over and over should not be loaded anew each time.
const GRACE: u32 = 1;
/// The same, while one of its maps has yet to arrive. That record may have been dropped.
const GRACE_FOR_A_MAP: u32 = 60;

/// Files share a binary only if they are known to hold the same bytes. A build id does not show
/// that: patchelf and objcopy keep it, and a linker writes whichever it is told to.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Bytes(u64),
    Source(Source),
}

impl Key {
    fn of(source: &Source, seen: Option<Seen>) -> Self {
        match (source, seen) {
            (_, Some(Seen::Read(fingerprint))) => Self::Bytes(fingerprint.whole),
            (Source::Elf { path, build_id, inode }, _) => {
                let build_id = build_id::significant(build_id).to_vec();
                Self::Source(Source::Elf { path: path.clone(), build_id, inode: *inode })
            }
            (other, _) => Self::Source(other.clone()),
        }
    }
}

/// What a map record holds to find its note by.
#[derive(PartialEq, Eq, Hash)]
enum Label {
    BuildId(PathBuf, Vec<u8>),
    Inode(PathBuf, u64),
}

impl Label {
    fn of(path: &Path, build_id: &[u8], inode: u64) -> Self {
        match inode {
            0 => Self::BuildId(path.into(), build_id::significant(build_id).to_vec()),
            _ => Self::Inode(path.into(), inode),
        }
    }
}

#[derive(Default)]
struct Shelves {
    /// Each with the number of releases that have found it unused, in a row.
    binaries: HashMap<Key, (Arc<Binary>, u32)>,
    notes: HashMap<Label, FileNote>,
    /// Paths that stood for several files, where the recording does not say which was which.
    shared_paths: HashSet<PathBuf>,
}

pub struct Library {
    context: Arc<Context>,
    shelves: Mutex<Shelves>,
    pub runtime_frames: Arc<RuntimeFrames>,
}

impl Library {
    pub fn new(options: Options) -> Self {
        let context = Context::new(options);
        if let Err(error) = check_paths(&context.options) {
            context.diagnostics.fail(error);
        }
        Self {
            context: Arc::new(context),
            shelves: Mutex::default(),
            runtime_frames: Arc::default(),
        }
    }

    /// The binary of a source. Reads nothing.
    pub fn binary(&self, source: Source) -> Arc<Binary> {
        self.shelve(&mut lock(&self.shelves), source)
    }

    fn shelve(&self, shelves: &mut Shelves, source: Source) -> Arc<Binary> {
        let seen = match &source {
            Source::Elf { path, build_id, inode } => {
                shelves.notes.get(&Label::of(path, build_id, *inode)).map(|note| note.seen)
            }
            _ => None,
        };
        let create = || (Arc::new(Binary::new(source.clone(), seen, self.context.clone())), 0);
        let (binary, idle) = shelves.binaries.entry(Key::of(&source, seen)).or_insert_with(create);
        *idle = 0;
        if let (Kind::Image(image), Source::Elf { path, .. }) = (&binary.kind, &source) {
            image.add_path(path);
        }
        binary.clone()
    }

    /// Takes a note of the recording, and passes over those that are about something else.
    pub fn observe_note(&self, note: Note<'_>) {
        let understood = match note.kind {
            kind::FILE | kind::JIT if note.version != notes::VERSION => None,
            kind::FILE => {
                FileNote::parse(note.payload).map(|note| lock(&self.shelves).learn(&note))
            }
            kind::JIT => JitNote::parse(note.payload).map(|note| {
                lock(&self.context.jit_processes).entry(note.pid).or_default().learn(&note);
            }),
            kind::RUNTIME_FRAME => {
                RuntimeFrame::parse(note).ok().flatten().map(|it| self.runtime_frames.learn(it))
            }
            _ => return,
        };
        if understood.is_none() {
            self.context.diagnostics.warn(
                "the recording has notes on its binaries that are damaged or from a newer dwell, so \
                 names may come from the wrong file"
                    .into(),
            );
        }
    }

    /// The build id, perhaps empty, of the file that a note describes for this path and inode.
    pub fn noted_build_id(&self, path: &Path, inode: u64) -> Option<Vec<u8>> {
        let shelves = lock(&self.shelves);
        shelves.notes.get(&Label::Inode(path.into(), inode)).map(|note| note.build_id.clone())
    }

    /// The recording lists build ids by path alone, and this path stood for several files.
    pub fn observe_shared_path(&self, path: &Path) {
        lock(&self.shelves).shared_paths.insert(path.into());
    }

    /// For the recorder, which opens files ahead of the table of tasks: the binary of a map that is
    /// on its way there. It is not released before [`Binary::map_arrived`].
    pub fn expect_map(&self, note: &FileNote) -> Arc<Binary> {
        let mut shelves = lock(&self.shelves);
        shelves.learn(note);
        let binary = self.shelve(&mut shelves, note.source());
        binary.maps_under_way.fetch_add(1, Relaxed);
        binary
    }

    /// Closes and frees the binaries that nobody else holds, and forgets what was said of them. Call
    /// it about once a second.
    pub fn release_unused(&self) {
        self.context.diagnostics.forget_passing();
        let mut shelves = lock(&self.shelves);
        let Shelves { binaries, notes, .. } = &mut *shelves;
        let is_due = |_: &Key, (binary, idle): &mut (Arc<Binary>, u32)| {
            *idle = if Arc::strong_count(binary) > 1 { 0 } else { *idle + 1 };
            *idle > if binary.maps_under_way.load(Relaxed) > 0 { GRACE_FOR_A_MAP } else { GRACE }
        };
        let released: Vec<_> = binaries.extract_if(is_due).collect();
        if !released.is_empty() {
            notes
                .retain(|_, note| binaries.contains_key(&Key::of(&note.source(), Some(note.seen))));
        }
        // Freeing takes a while, and the thread that opens files must not wait for it.
        drop(shelves);
    }

    /// For a reader that keeps one library over the parts of a recording in progress. Forgets what
    /// a later part may know better, and the binaries that no part uses any more.
    pub fn forget_changing(&self) {
        self.context.diagnostics.is_live.store(true, Relaxed);
        let mut shelves = lock(&self.shelves);
        shelves.binaries.retain(|_, (binary, _)| match &binary.kind {
            Kind::Jit(_) => false,
            Kind::Image(image) => !image.was_missed(),
            Kind::Kernel(_) | Kind::Module(_) => true,
        });
        shelves.notes.clear();
        drop(shelves);
        lock(&self.context.jit_processes).clear();
        self.runtime_frames.clear();
        self.release_unused();
    }

    /// The one among the warnings that a recorder has to give too.
    pub fn unwinding_notice(&self) -> Option<String> {
        self.context.diagnostics.unwinding_notice()
    }

    /// What was missing, mismatched or damaged so far, each said once and in a fixed order.
    pub fn warnings(&self) -> Vec<String> {
        let binaries = self.binaries();
        let mut doubts = self.doubts_about_files(&binaries);
        for binary in &binaries {
            if let Kind::Jit(jit) = &binary.kind {
                doubts.extend(jit.doubts());
            }
        }
        doubts.sort();
        doubts.dedup();
        let diagnostics = &self.context.diagnostics;
        let doubts =
            doubts.iter().map(|text| dwell_format::text::printable(text.as_bytes()).into());
        diagnostics.warnings().into_iter().chain(doubts).chain(diagnostics.searches()).collect()
    }

    /// Where a recording without notes leaves it open whether a binary was named from its own bytes.
    fn doubts_about_files(&self, binaries: &[Arc<Binary>]) -> Vec<String> {
        let images = || {
            binaries.iter().filter_map(|binary| match &binary.kind {
                Kind::Image(image) => Some(&**image),
                _ => None,
            })
        };
        let shelves = lock(&self.shelves);
        let doubt = |image: &Image| {
            let path = image.path.display();
            if shelves.shared_paths.contains(&image.path) {
                return Some(format!(
                    "{path} stood for several files, and the recording does not say which ran when, so \
                     its names may be another's; `dwell record` tells them apart"
                ));
            }
            let namesakes = images().filter(|other| {
                other.path != image.path && build_id::same(&other.build_id, &image.build_id)
            });
            let other = image.is_borrowed().then(|| namesakes.map(|other| &other.path).min())??;
            Some(format!(
                "{path} was found by its build id alone, which {} has too, so its names may be that \
                 file's; put the recorded file under --symfs",
                other.display()
            ))
        };
        images().filter(|image| image.is_named_unchecked()).filter_map(doubt).collect()
    }

    /// Fails if a file that an option names is unusable, or if a file changed while it was read.
    pub fn check(&self) -> Result<(), Error> {
        self.context.diagnostics.check()
    }

    /// Packs the files behind every lookup made so far.
    pub fn write_archive(&self, output: impl Write) -> io::Result<Totals> {
        let members: Vec<_> = self.binaries().iter().flat_map(|binary| binary.members()).collect();
        cache::write_archive(&members, output)
    }

    pub(crate) fn binaries(&self) -> Vec<Arc<Binary>> {
        lock(&self.shelves).binaries.values().map(|(binary, _)| binary.clone()).collect()
    }
}

impl Shelves {
    fn learn(&mut self, note: &FileNote) {
        let label = Label::of(&note.path, &note.build_id, note.inode);
        self.notes.entry(label).or_insert_with(|| note.clone());
    }
}

fn check_paths(options: &Options) -> Result<(), Error> {
    if let Some(path) = &options.symfs {
        crate::Root::at(path).map_err(Error::io("use --symfs", path))?;
    }
    if let Some(path) = &options.kallsyms {
        crate::root::open_regular(path).map_err(Error::io("read --kallsyms", path))?;
    }
    if let Some(path) = &options.vmlinux {
        Elf::open(path, &Arc::default()).map_err(Error::io("read --vmlinux", path))?;
    }
    Ok(())
}
