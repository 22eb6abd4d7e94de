//! The bytes of a file, read in pieces, with a check that it is still the same file.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use crate::root::{Root, open_regular};

/// The most that is read or inflated in one piece. A sparse file can claim any size.
pub(super) const LARGEST_PIECE: u64 = 4 << 30;
/// Debug information compresses about fivefold. Far beyond that, the file is a bomb.
const LARGEST_RATIO: u64 = 200;

/// Changes when a file is written to or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl Identity {
    fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { inode: metadata.ino(), length: metadata.len(), modified }
    }
}

/// The descriptor of one of the few files that are read often. An unwinder reads code by the page,
/// and opening costs five times as much as that.
#[derive(Default)]
pub(crate) struct Held {
    opens: AtomicUsize,
    file: OnceLock<Arc<File>>,
}

static HELD_FILES: AtomicUsize = AtomicUsize::new(0);

impl Held {
    const MOST: usize = 8;
    const OFTEN: usize = 100;

    fn open(&self, path: &Path) -> io::Result<Arc<File>> {
        if let Some(file) = self.file.get() {
            return Ok(file.clone());
        }
        let file = Arc::new(open_regular(path)?);
        let one_more = |count| (count < Self::MOST).then_some(count + 1);
        if self.opens.fetch_add(1, Relaxed) == Self::OFTEN
            && HELD_FILES.fetch_update(Relaxed, Relaxed, one_more).is_ok()
        {
            self.file.get_or_init(|| file.clone());
        }
        Ok(file)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_FILES.fetch_sub(self.file.get().is_some().into(), Relaxed);
    }
}

pub(crate) enum Contents {
    /// Mostly opened again for each read, so that thousands of binaries hold few descriptors.
    Named(PathBuf, Identity, Held),
    /// Always opened again, by its path under a root.
    Rooted(Arc<Root>, PathBuf, Identity),
    Open(File, Identity),
    /// The first bytes of a file that is only appended to.
    Growing(File, u64),
    Memory(Vec<u8>),
}

impl Contents {
    pub fn named(path: &Path, file: &File) -> io::Result<Self> {
        Ok(Self::Named(path.to_owned(), Identity::of(&file.metadata()?), Held::default()))
    }

    pub fn open(file: File) -> io::Result<Self> {
        let identity = Identity::of(&file.metadata()?);
        Ok(Self::Open(file, identity))
    }

    /// The same file without its descriptor, if `path` leads to it.
    pub fn reached_by(&self, root: &Arc<Root>, path: &Path) -> Option<Self> {
        let Self::Open(_, identity) = self else { return None };
        let is_there = Identity::of(&root.metadata(path).ok()?) == *identity;
        is_there.then(|| Self::Rooted(root.clone(), path.to_owned(), *identity))
    }

    pub fn growing(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self::Growing(file, length))
    }

    pub fn length(&self) -> u64 {
        match self {
            Self::Named(_, identity, _)
            | Self::Rooted(_, _, identity)
            | Self::Open(_, identity) => identity.length,
            Self::Growing(_, length) => *length,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn contains(&self, offset: u64, length: u64) -> bool {
        offset.checked_add(length).is_some_and(|end| end <= self.length())
    }

    pub fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        if !self.contains(offset, buffer.len() as u64) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match self {
            Self::Named(path, identity, held) => {
                read_same(&*held.open(path)?, identity, offset, buffer)
            }
            Self::Rooted(root, path, identity) => {
                read_same(&root.open(path)?, identity, offset, buffer)
            }
            Self::Open(file, identity) => read_same(file, identity, offset, buffer),
            Self::Growing(file, _) => file.read_exact_at(buffer, offset),
            Self::Memory(bytes) => (&bytes[offset as usize..]).read_exact(buffer),
        }
    }

    pub fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        if !self.contains(offset, length) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if length > LARGEST_PIECE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(length as usize)?;
        buffer.resize(length as usize, 0);
        self.read_into(offset, &mut buffer)?;
        Ok(buffer)
    }

    /// Shows `visit` the bytes in `range`, a piece at a time.
    pub fn visit(&self, range: Range<u64>, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        const PIECE: u64 = 256 << 10;
        let mut buffer = vec![0; range.end.saturating_sub(range.start).min(PIECE) as usize];
        for offset in range.clone().step_by(PIECE as usize) {
            let piece = &mut buffer[..(range.end - offset).min(PIECE) as usize];
            self.read_into(offset, piece)?;
            visit(piece);
        }
        Ok(())
    }

    /// Streams the whole file.
    pub fn reader(&self) -> impl Read {
        io::BufReader::with_capacity(256 << 10, Cursor { contents: self, position: 0 })
    }
}

fn read_same(file: &File, identity: &Identity, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    let result = file.read_exact_at(buffer, offset);
    let now = Identity::of(&file.metadata()?);
    if now == *identity {
        return result;
    }
    let change = if now.length < identity.length { "shrank" } else { "changed" };
    Err(io::Error::other(format!("it {change} while it was being read")))
}

pub(super) struct Cursor<'a> {
    pub contents: &'a Contents,
    pub position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.contents.length().saturating_sub(self.position);
        let length = left.min(buffer.len() as u64) as usize;
        if length > 0 {
            self.contents.read_into(self.position, &mut buffer[..length])?;
            self.position += length as u64;
        }
        Ok(length)
    }
}

impl io::Seek for Cursor<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.position = match to {
            io::SeekFrom::Start(position) => position,
            io::SeekFrom::End(by) => self.contents.length().saturating_add_signed(by),
            io::SeekFrom::Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Zlib,
    Gzip,
    Zstd,
    Xz,
}

impl Compression {
    pub fn of_file(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', ..] => Some(Self::Xz),
            _ => None,
        }
    }

    pub fn inflate(self, mut packed: &[u8]) -> io::Result<Vec<u8>> {
        let limit = (packed.len() as u64 * LARGEST_RATIO).clamp(16 << 20, LARGEST_PIECE);
        let mut out = Limited { bytes: Vec::new(), limit };
        match self {
            Self::Zlib => {
                io::copy(&mut flate2::bufread::ZlibDecoder::new(packed), &mut out).map(drop)
            }
            Self::Gzip => {
                io::copy(&mut flate2::bufread::GzDecoder::new(packed), &mut out).map(drop)
            }
            Self::Zstd => zstd::stream::copy_decode(packed, &mut out),
            // The decoder keeps a whole block in memory before it writes any of it.
            Self::Xz if xz_size(packed).is_none_or(|size| size > limit) => {
                Err(io::Error::other("its xz data is cut, or inflates too far"))
            }
            Self::Xz => lzma_rs::xz_decompress(&mut packed, &mut out).map_err(io::Error::other),
        }?;
        Ok(out.bytes)
    }
}

/// The inflated size of an xz stream, from the headers of its LZMA2 chunks.
fn xz_size(stream: &[u8]) -> Option<u64> {
    let byte = |at: usize| stream.get(at).copied().map(usize::from);
    let length = |at: usize| Some((byte(at)? << 8 | byte(at + 1)?) + 1);
    let check_size = match byte(7)? & 15 {
        0 => 0,
        kind => 4 << ((kind - 1) / 3),
    };
    let (mut at, mut size) = (12, 0);
    // A zero ends both the list of blocks and each block's list of chunks.
    while byte(at)? != 0 {
        at += (byte(at)? + 1) * 4;
        loop {
            let (header, packed, inflated) = match byte(at)? {
                0 => break,
                1..0x80 => (3, length(at + 1)?, length(at + 1)?),
                kind => (
                    5 + usize::from(kind >= 0xc0),
                    length(at + 3)?,
                    ((kind & 0x1f) << 16) + length(at + 1)?,
                ),
            };
            at += header + packed;
            size += inflated as u64;
        }
        at = (at + 1).next_multiple_of(4) + check_size;
    }
    Some(size)
}

struct Limited {
    bytes: Vec<u8>,
    limit: u64,
}

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.bytes.len() + bytes.len()) as u64 > self.limit {
            return Err(io::Error::other(format!("it inflates to over {} bytes", self.limit)));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use dwell_testkit::{Run, Scratch, has_tool};

    use super::*;

    #[test]
    fn few_files_stay_open_and_those_still_notice_a_change() {
        let scratch = Scratch::new();
        let read_often = |number: usize| {
            let path = scratch.join(number.to_string());
            std::fs::write(&path, "abc").unwrap();
            let contents = Contents::named(&path, &File::open(&path).unwrap()).unwrap();
            (0..2 * Held::OFTEN).for_each(|_| assert_eq!(contents.read(1, 2).unwrap(), b"bc"));
            std::fs::write(&path, "a").unwrap();
            assert!(contents.read(0, 1).unwrap_err().to_string().contains("shrank"));
            contents
        };
        let is_held =
            |it: &&Contents| matches!(it, Contents::Named(.., held) if held.file.get().is_some());
        let all: Vec<_> = (0..3 * Held::MOST).map(read_often).collect();
        assert!(all.iter().filter(is_held).count() <= Held::MOST);
    }

    #[test]
    fn what_inflates_too_far_is_refused() {
        if !has_tool("xz") {
            return;
        }
        let output = |script| Scratch::new().sh(script).succeeds().stdout_bytes;
        let blocks = output("seq 100000 | xz -0 --block-size=200000");
        assert_eq!(xz_size(&blocks), Some(588_895));
        assert_eq!(Compression::Xz.inflate(&blocks).unwrap(), output("seq 100000"));
        for script in ["head -c 20M /dev/zero | xz -0", "head -c 20M /dev/zero | gzip"] {
            let bomb = output(script);
            let error = Compression::of_file(&bomb).unwrap().inflate(&bomb).unwrap_err();
            assert!(error.to_string().contains("inflates"), "{error}");
        }
    }
}
