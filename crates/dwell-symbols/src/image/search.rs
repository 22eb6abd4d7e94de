//! Where a binary and its debug files may be, and whether a file found there is the right one.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dwell_format::text::{hex, until_nul};

use super::{Image, Place};
use crate::build_id;
use crate::cache;
use crate::debuginfod::Artifact;
use crate::elf::Elf;

/// The outcome of the search for the mapped file.
#[derive(Default)]
pub(super) struct Main {
    pub elf: Option<Elf>,
    /// Why the first file that was there could not be used.
    rejection: Option<String>,
}

impl Image {
    fn open(&self, path: &Path) -> io::Result<Elf> {
        Elf::open(path, &self.context.diagnostics)
    }

    /// The recorded path, less the mark that the kernel gives to an unlinked file.
    fn plain_path(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        path_of(path.strip_suffix(b" (deleted)").unwrap_or(path))
    }

    /// The places that may hold a copy of the mapped file, best first.
    fn copies(&self) -> Vec<PathBuf> {
        let (context, id) = (&self.context, &self.build_id);
        let mut paths = self.other_paths.clone();
        if !build_id::is_known(id) {
            // Nothing can verify such a file, so the copy made while recording goes first.
            paths.extend(context.cached_for_recording(&self.cache_name()));
            paths.extend(self.path.is_absolute().then(|| context.rooted(&self.path)));
            return paths;
        }
        paths.extend(self.path.is_absolute().then(|| context.rooted(self.plain_path())));
        if let (Some(symfs), Some(name)) = (&context.options.symfs, self.plain_path().file_name()) {
            paths.push(symfs.join(name));
        }
        paths.extend(context.cached(id, cache::BINARY));
        paths.extend(
            context.cached_by_perf(id, if self.place == Place::Vdso { "vdso" } else { "elf" }),
        );
        paths
    }

    pub(super) fn find_main(&self) -> Main {
        let mut main = Main::default();
        let has_id = build_id::is_known(&self.build_id);
        for path in self.copies() {
            if self.consider(&mut main, &path, self.open(&path)) {
                if !has_id {
                    self.warn_if_newer(&path);
                }
                break;
            }
        }
        let is_found = |main: &Main| main.elf.as_ref().is_some_and(|elf| !elf.is_damaged);
        if !is_found(&main)
            && self.place == Place::Vdso
            && (has_id || self.context.runs_recorded_release())
        {
            let bytes = crate::vdso::running().unwrap_or_default();
            let elf = Elf::from_bytes(bytes, &self.path, &self.context.diagnostics);
            self.consider(&mut main, &self.path, elf);
        }
        if main.elf.is_none() && self.place != Place::Kernel {
            let id = build_id::unpadded(&self.build_id);
            main.elf = self.context.download(id, Artifact::Executable, &self.path);
        }
        if let Some(elf) = main.elf.as_ref().filter(|elf| elf.is_damaged) {
            elf.warn_damaged("its section headers are cut off");
        }
        main
    }

    /// Takes a file that matches, and returns whether the search is over.
    pub(super) fn consider(&self, main: &mut Main, path: &Path, opened: io::Result<Elf>) -> bool {
        let path = path.display();
        let rejection = match opened {
            Ok(elf)
                if !build_id::is_known(&self.build_id)
                    || build_id::same(&elf.build_id, &self.build_id) =>
            {
                return !main.elf.insert(elf).is_damaged;
            }
            Ok(elf) => format!(
                "{path} is not the file that was recorded (build id {}, recorded {})",
                if elf.build_id.is_empty() { "none".into() } else { hex(&elf.build_id) },
                hex(build_id::unpadded(&self.build_id)),
            ),
            Err(cause) if is_absent(&cause) => return false,
            Err(cause) => format!("cannot read {path} ({cause})"),
        };
        main.rejection.get_or_insert(rejection);
        false
    }

    fn warn_if_newer(&self, path: &Path) {
        let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
        let is_newer = modified
            .zip(self.context.options.recorded_at)
            .is_some_and(|(file, recording)| file > recording);
        if is_newer && path == self.path {
            self.context.diagnostics.warn(format!(
                "{} changed after the recording, which has no build id for it, so its names may be wrong",
                path.display()
            ));
        }
    }

    /// Why a file that was there could not be used.
    pub fn rejection(&self) -> Option<&str> {
        self.main.get()?.rejection.as_deref()
    }

    /// Tells the user why this binary has no names.
    pub fn explain_absence(&self) {
        let diagnostics = &self.context.diagnostics;
        let path = self.path.as_os_str().as_bytes();
        if let Some(rejection) = self.rejection() {
            diagnostics.warn(format!(
                "{rejection}, so its frames show offsets; put the recorded file under --symfs"
            ));
        } else if self.place == Place::Vdso || (path.starts_with(b"/") && !path.starts_with(b"//"))
        {
            diagnostics.missing(self.path.display());
        }
    }

    /// Every matching file that may know more than the mapped one.
    pub(super) fn find_companions(&self) -> Vec<Elf> {
        let main = self.main();
        if main.is_some_and(|main| main.has_dwarf() && main.symtab_size() > 0) {
            return Vec::new();
        }
        let (context, id) = (&self.context, self.id());
        let debug_directory = context.debug_directory();
        let link = main.and_then(debug_link);

        let mut paths = Vec::new();
        paths.extend(self.cached_companion(cache::DEBUG));
        if let Some((name, _)) = &link {
            let directory = self.plain_path().parent().unwrap_or(Path::new(""));
            let beside = context.rooted(directory);
            paths.extend([beside.join(name), beside.join(".debug").join(name)]);
            paths.push(debug_directory.join(relative(directory)).join(name));
        }
        if build_id::is_known(id) {
            paths.push(debug_directory.join(build_id::link_name(id) + ".debug"));
            paths.extend(context.cached_by_perf(id, "debug"));
            if self.path.is_absolute() {
                let path = relative(self.plain_path());
                // Debug packages may predate the merge of /lib into /usr/lib.
                for path in [Some(path), path.strip_prefix("usr").ok()].into_iter().flatten() {
                    let mirrored = debug_directory.join(path);
                    paths.extend([with_suffix(&mirrored, ".debug"), mirrored]);
                }
            }
            paths.extend(self.copies());
        }

        let mut found: Vec<Elf> = Vec::new();
        let mut stale = None;
        for path in paths {
            if main.into_iter().chain(&found).any(|elf| elf.path == path) {
                continue;
            }
            let Ok(elf) = self.open(&path) else { continue };
            let matches = if build_id::is_known(id) {
                build_id::same(&elf.build_id, id)
            } else {
                link.as_ref().is_some_and(|(_, expected)| checksum(&elf) == Some(*expected))
            };
            if matches {
                found.push(elf);
            } else if elf.section(".text").is_none() {
                stale.get_or_insert(path);
            }
        }
        if let Some(stale) = stale.filter(|_| found.is_empty()) {
            let (stale, path) = (stale.display(), self.path.display());
            context
                .diagnostics
                .warn(format!("{stale} belongs to another build of {path}, and is not used"));
        }
        found
    }

    fn cached_companion(&self, kind: &str) -> Option<PathBuf> {
        self.context.options.cache.as_ref()?.find(&self.companion_name(kind)?)
    }

    /// The file that dwz moved shared debug information to, and its id.
    pub(super) fn find_supplement(&self, debug_file: &Elf) -> Option<(Vec<u8>, Elf)> {
        let context = &self.context;
        let (name, id) = supplement_link(debug_file)?;
        // A relative name counts from the real file, not from its link under `.build-id`.
        let real = debug_file.path.canonicalize().unwrap_or_else(|_| debug_file.path.clone());
        let debug_directory = context.debug_directory();
        let paths = [
            real.parent().map(|directory| directory.join(&name)),
            Some(context.rooted(&self.plain_path().with_file_name("").join(&name))),
            name.strip_prefix("/usr/lib/debug").ok().map(|rest| debug_directory.join(rest)),
            Some(debug_directory.join(build_id::link_name(&id) + ".debug")),
            context.cached(&id, cache::DEBUG),
        ];
        let matches = |elf: &Elf| {
            build_id::same(&elf.build_id, &id)
                || elf.section(".debug_sup").is_some()
                    && supplement_link(elf).is_some_and(|(_, own)| own == id)
        };
        let local = paths.iter().flatten().filter_map(|path| self.open(path).ok()).find(matches);
        let found = local.or_else(|| context.download(&id, Artifact::DebugInfo, &name));
        if found.is_none() {
            context.diagnostics.warn(format!(
                "{} was not found, so {} lacks some inline frames",
                name.display(),
                self.path.display()
            ));
        }
        Some((id, found?))
    }

    /// The `.dwp` file. Its units are matched one by one, by their ids.
    pub(super) fn find_package(&self) -> Option<Elf> {
        let beside = with_suffix(&self.context.rooted(self.plain_path()), ".dwp");
        let paths = self.cached_companion(cache::PACKAGE).into_iter().chain([beside]);
        paths.into_iter().find_map(|path| self.open(&path).ok())
    }

    /// The files that may be a unit's `.dwo`: where it was compiled, then beside the binary.
    pub(super) fn split_files(&self, compiled_at: &Path) -> impl Iterator<Item = Elf> {
        let beside = compiled_at.file_name().map(|name| self.plain_path().with_file_name(name));
        let paths = [Some(compiled_at.to_owned()), beside];
        paths.into_iter().flatten().filter_map(|path| self.open(&self.context.rooted(&path)).ok())
    }
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(super) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The name and CRC of the debug file.
fn debug_link(elf: &Elf) -> Option<(PathBuf, u32)> {
    let link = elf.read_named(".gnu_debuglink")?;
    let name = until_nul(&link);
    let checksum = elf.word(link.get((name.len() + 1).next_multiple_of(4)..)?)?;
    Some((path_of(name).to_owned(), checksum))
}

/// The name and id of the supplementary file, in GNU's form or DWARF 5's.
fn supplement_link(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    // DWARF 5 has a version and a flag before the name, and a length before the id.
    let (link, before_name, before_id) = match elf.read_named(".gnu_debugaltlink") {
        Some(link) => (link, 0, 0),
        None => (elf.read_named(".debug_sup")?, 3, 1),
    };
    let name = until_nul(link.get(before_name..)?);
    let id = link.get(before_name + name.len() + 1 + before_id..)?;
    Some((path_of(name).to_owned(), id.to_vec()))
}

fn checksum(elf: &Elf) -> Option<u32> {
    let mut reader = elf.contents.reader();
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match reader.read(&mut buffer).ok()? {
            0 => return Some(hasher.finalize()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
