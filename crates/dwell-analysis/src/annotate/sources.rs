//! Finding and reading source files.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use dwell_format::text::printable;
use dwell_symbols::{SourceDigest, open_regular};
use hashbrown::HashMap;

use crate::{Session, SourceLine};

const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_LINE: usize = 500;
const TAB: &[u8] = b"    ";
/// Files that are named one by one in a note.
const MOST_NAMED: usize = 3;

/// Where to look, besides the path that the compiler wrote down.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Each is tried first, with ever shorter ends of that path.
    pub directories: Vec<PathBuf>,
    pub symfs: Option<PathBuf>,
    /// When the recording was made. Code without a binary was not built later.
    pub recorded_at: Option<SystemTime>,
}

/// What tells whether a file is still the one that was compiled.
#[derive(Default)]
pub(super) struct Build {
    pub digests: Vec<SourceDigest>,
    /// For a file without a digest: it has changed if it was written later.
    pub time: Option<SystemTime>,
}

impl Sources {
    pub fn of(session: &Session) -> Self {
        let options = session.options().symbols.clone().for_recording(session.header());
        let recorded_at = options.started_at.or(options.recorded_at);
        Self { directories: Vec::new(), symfs: options.symfs, recorded_at }
    }

    pub(super) fn reader(&self, build: Build) -> Reader<'_> {
        Reader { sources: self, build, numbers: HashMap::new(), files: Vec::new() }
    }

    fn candidates(&self, path: &Path) -> Vec<PathBuf> {
        let parts: Vec<_> = path.components().filter(|part| *part != Component::RootDir).collect();
        let end = |skipped: usize| parts[skipped..].iter().collect::<PathBuf>();
        let chosen = (0..parts.len())
            .flat_map(|skipped| self.directories.iter().map(move |it| it.join(end(skipped))));
        chosen.chain(self.symfs.iter().map(|root| root.join(end(0)))).chain([path.into()]).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    OfText,
    OfDate,
}

struct File {
    path: PathBuf,
    lines: Vec<Vec<u8>>,
    change: Option<Change>,
}

pub(super) struct Reader<'a> {
    sources: &'a Sources,
    build: Build,
    numbers: HashMap<Arc<str>, usize>,
    /// Each file that was asked for, or the places that lack it. The function's own comes first.
    files: Vec<Result<File, Vec<String>>>,
}

impl Reader<'_> {
    /// The line's text with its indentation, and whether its file has changed since the build.
    pub fn text(&mut self, place: &SourceLine) -> Option<(String, bool)> {
        let number = *self.numbers.entry(place.file.clone()).or_insert(self.files.len());
        if number == self.files.len() {
            self.files.push(self.find(&place.file));
        }
        let file = self.files[number].as_ref().ok()?;
        let line = file.lines.get((place.line as usize).checked_sub(1)?)?.trim_ascii_end();
        let spaced = line.split(|&byte| byte == b'\t').collect::<Vec<_>>().join(TAB);
        Some((printable(&spaced).chars().take(LONGEST_LINE).collect(), file.change.is_some()))
    }

    /// The first candidate that is there, unless a later one has the very text that was compiled.
    fn find(&self, name: &str) -> Result<File, Vec<String>> {
        let digest = self.build.digests.iter().find(|it| *it.file == *name).map(|it| it.md5);
        let (mut misses, mut changed) = (Vec::new(), None);
        for path in self.sources.candidates(Path::new(name)) {
            match self.read(&path, digest) {
                Ok(file) if file.change == Some(Change::OfText) => changed = changed.or(Some(file)),
                Ok(file) => return Ok(file),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    misses.push(path.display().to_string());
                }
                Err(cause) => misses.push(format!("{} ({cause})", path.display())),
            }
        }
        changed.ok_or(misses)
    }

    fn read(&self, path: &Path, digest: Option<[u8; 16]>) -> io::Result<File> {
        let file = open_regular(path)?;
        let metadata = file.metadata()?;
        if metadata.len() > LARGEST_FILE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // Files of /proc have no length, and reading some of them never ends.
        let mut text = Vec::new();
        file.take(metadata.len()).read_to_end(&mut text)?;
        let is_newer = metadata.modified().ok().zip(self.build.time).is_some_and(|it| it.0 > it.1);
        let change = match digest {
            Some(digest) => (md5::compute(&text).0 != digest).then_some(Change::OfText),
            None => is_newer.then_some(Change::OfDate),
        };
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        Ok(File { path: path.to_owned(), lines, change })
    }

    /// The files that have changed, and where those that are missing were looked for.
    pub fn notes(&self) -> Vec<String> {
        let changes = [(Change::OfText, "checksum"), (Change::OfDate, "date")];
        let changed = changes.into_iter().filter_map(|(change, evidence)| {
            let files = self.files.iter().flatten().filter(|file| file.change == Some(change));
            let files = some_of(files.map(|file| file.path.display().to_string()).collect(), ", ")?;
            Some(format!(
                "the source has changed since the recorded build, to judge by its {evidence}, so \
                 the lines marked ? may not be what ran: {files}"
            ))
        });
        let missing = self.files.iter().filter_map(|file| Some(file.as_ref().err()?.join(", ")));
        let missing = some_of(missing.collect(), "; ").map(|places| {
            format!("found no source at {places}; name its directory with --source-dir")
        });
        changed.chain(missing).collect()
    }
}

fn some_of(mut files: Vec<String>, separator: &str) -> Option<String> {
    if files.len() > MOST_NAMED {
        let others = format!("and {} more", files.len() - MOST_NAMED);
        files.splice(MOST_NAMED.., [others]);
    }
    (!files.is_empty()).then(|| files.join(separator))
}
