//! Reading a recording from any container: file, pipe or directory, compressed or not.
//!
//! Files are read, never mapped, so one that shrinks gives an error and not a signal.

mod block;
mod file;
mod head;
mod inflate;
mod pipe;
mod spans;
mod stream;
mod window;

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use block::{BUFFER_SIZE, Pool};
pub use block::{Block, Place};
use head::Head;
pub(crate) use pipe::EVENT_UPDATE_NAME;
pub use spans::SPAN_BYTES;
use stream::{Shape, Stream};
use window::{Source, Window};

use crate::cursor::Cursor;
use crate::features::bit;
use crate::tracepoint::Formats;
use crate::{Error, Events, Features, MAGIC, Result, swap};

const OLD_MAGIC: u64 = u64::from_le_bytes(*b"PERFFILE");
const PIPE_HEADER_SIZE: usize = 16;
const DIRECTORY_VERSION: u64 = 1;

/// What a recording says about itself.
#[derive(Debug)]
pub struct Header {
    pub events: Events,
    /// All but the events' descriptions, which are in `events`.
    pub features: Features,
    pub formats: Formats,
    /// Features that are malformed, or in the other byte order with a layout that we do not know.
    pub unread_features: Vec<u8>,
    /// Where the records are. `None` in pipe mode.
    pub data: Option<Range<u64>>,
    /// Whether it was written in the other byte order, which raw data is still in.
    pub is_swapped: bool,
    /// Of the file, or of a directory's main file. `None` for a true pipe.
    pub metadata: Option<std::fs::Metadata>,
}

/// Gives a recording's records once, in the order in which they are stored.
pub struct Reader {
    header: Arc<Header>,
    storage: Storage,
    stream: Stream,
    /// The lengths of the files that are still to come, last first.
    later_lengths: Vec<u64>,
    is_known_cut: bool,
    warnings: Vec<String>,
    aux_bytes: u64,
    bytes_before: u64,
    total_bytes: Option<u64>,
}

/// Reads parts of a recording again, from any thread.
#[derive(Clone)]
pub struct Storage {
    main: Option<Arc<File>>,
    /// The other files of a directory. They are opened at need: there may be thousands.
    parts: Arc<[PathBuf]>,
    pool: Pool,
    is_swapped: bool,
}

impl Reader {
    /// Opens a file, a FIFO, a directory, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::from_file(std::io::stdin().as_fd().try_clone_to_owned()?.into(), None);
        }
        if path.is_dir() {
            let main = path.join("data");
            return if main.is_file() {
                Self::from_file(File::open(main)?, Some(path))
            } else {
                Err(Error::Foreign)
            };
        }
        Self::from_file(File::open(path)?, path.parent().filter(|_| path.ends_with("data")))
    }

    /// `directory` is where to look for the other files, if this one says that there are any.
    pub fn from_file(file: File, directory: Option<&Path>) -> Result<Self> {
        let pool = Pool::default();
        let metadata = Some(file.metadata()?).filter(|metadata| metadata.is_file());
        let (main, source) = match &metadata {
            Some(metadata) => {
                let file = Arc::new(file);
                (Some((file.clone(), metadata.len())), Source::File(file, metadata.len()))
            }
            None => {
                // A roomy pipe gives whole blocks. Anything else refuses, which is fine.
                let _ = rustix::pipe::fcntl_setpipe_size(&file, 4 * BUFFER_SIZE);
                (None, Source::Pipe(file))
            }
        };
        let mut window = Window::new(source, 0, pool.clone());
        let (swapped, header_size) = read_magic(&mut window)?;
        let mut head = Head::new(swapped);
        let mut shape = Shape { swapped, ..Shape::default() };
        let (stream, layout) = if header_size == PIPE_HEADER_SIZE as u64 {
            window.consume(PIPE_HEADER_SIZE);
            let mut stream = Stream::new(window, shape);
            pipe::read_head(&mut stream, &mut head)?;
            (stream, None)
        } else if let Some((file, length)) = &main {
            let layout = file::read_head(file, *length, header_size, &mut head)?;
            shape.is_unfinished = layout.is_unfinished;
            let source = Source::File(file.clone(), layout.data.end);
            (Stream::new(Window::new(source, layout.data.start, pool.clone()), shape), Some(layout))
        } else {
            return Self::from_file(spool(window)?, None);
        };
        let (events, formats) = head.take_events(stream.window.offset())?;
        let parts = directory_parts(directory, &mut head, shape.is_unfinished)?;
        let later_lengths: Vec<_> =
            parts.iter().rev().map(|part| Ok(part.metadata()?.len())).collect::<Result<_>>()?;
        let header = Header {
            events,
            features: head.features,
            formats,
            unread_features: head.unread_features,
            data: layout.as_ref().map(|layout| layout.data.clone()),
            is_swapped: swapped,
            metadata,
        };
        Ok(Self {
            header: Arc::new(header),
            total_bytes: main
                .as_ref()
                .map(|(_, length)| length + later_lengths.iter().sum::<u64>()),
            storage: Storage {
                main: main.map(|(file, _)| file),
                parts: parts.into(),
                pool,
                is_swapped: swapped,
            },
            stream,
            later_lengths,
            is_known_cut: layout.is_some_and(|layout| layout.is_cut),
            warnings: head.warnings,
            aux_bytes: 0,
            bytes_before: 0,
        })
    }

    /// Whether `file` starts as a recording does.
    pub fn has_magic(file: &File) -> bool {
        let mut word = [0; 8];
        window::read_at(file, &mut word, 0).is_ok() && is_magic(u64::from_ne_bytes(word))
    }

    pub fn header(&self) -> &Arc<Header> {
        &self.header
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The next records. AUX and tracing data come without the payload that follows them.
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            if let Some(mut block) = self.stream.next_block()? {
                if self.header.is_swapped {
                    swap_block(&self.header.events, &mut block)?;
                }
                return Ok(Some(block));
            }
            let leftover = std::mem::take(&mut self.stream.leftover);
            if leftover > 0 && !self.is_known_cut {
                let offset = self.stream.window.offset().saturating_sub(leftover);
                if self.header.data.is_some() && self.storage.parts.is_empty() {
                    return Err(Error::damaged(offset, "a record runs past the end of the data"));
                }
                self.warnings.push(format!(
                    "the recording is cut short in a record at offset {offset:#x}: whatever \
                     followed is missing"
                ));
            }
            let Some(length) = self.later_lengths.pop() else { return Ok(None) };
            let shape = Shape { file: self.stream.shape.file + 1, ..self.stream.shape };
            let source = Source::File(self.storage.file(shape.file)?, length);
            self.bytes_before += self.stream.window.offset();
            self.aux_bytes += self.stream.aux_bytes;
            self.stream = Stream::new(Window::new(source, 0, self.storage.pool.clone()), shape);
        }
    }

    /// The bytes read so far, and how many there are if that is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.bytes_before + self.stream.window.offset(), self.total_bytes)
    }

    /// The bytes of hardware trace skipped so far.
    pub fn aux_bytes(&self) -> u64 {
        self.aux_bytes + self.stream.aux_bytes
    }

    /// What has been found missing so far.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Storage {
    fn file(&self, number: usize) -> Result<Arc<File>> {
        match number.checked_sub(1) {
            Some(part) => Ok(Arc::new(File::open(&self.parts[part])?)),
            None => Ok(self
                .main
                .clone()
                .ok_or_else(|| std::io::Error::other("a pipe cannot be read twice"))?),
        }
    }

    /// Whether [`Storage::reread`] can bring back a block from this place.
    pub fn holds(&self, place: Place) -> bool {
        place.is_verbatim && self.main.is_some() && !self.is_swapped
    }

    pub fn reread(&self, place: Place, length: usize) -> Result<Block> {
        let is_large = (BUFFER_SIZE / 2..=BUFFER_SIZE).contains(&length);
        let mut block = if is_large {
            self.pool.block(self.pool.take(), 0..length, place)
        } else {
            Block::new(vec![0; length], place)
        };
        window::read_at(&*self.file(place.file)?, block.bytes_mut(), place.offset)?;
        Ok(block)
    }

    /// The records in `range` of a file in our byte order. Frames there must be independent.
    pub fn read_range(&self, range: Range<u64>) -> Result<Vec<Block>> {
        let window =
            Window::new(Source::File(self.file(0)?, range.end), range.start, self.pool.clone());
        let mut stream = Stream::new(window, Shape::default());
        let blocks =
            std::iter::from_fn(|| stream.next_block().transpose()).collect::<Result<_>>()?;
        match stream.leftover {
            0 => Ok(blocks),
            _ => Err(Error::damaged(range.start, "a record runs past the end of its block")),
        }
    }

    /// Bytes of the main file as they are stored.
    pub fn read_bytes(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        window::read_at(&*self.file(0)?, bytes, offset)
    }
}

fn is_magic(word: u64) -> bool {
    [word, word.swap_bytes()].iter().any(|word| [MAGIC, OLD_MAGIC].contains(word))
}

/// Whether the byte order is the other one, and the header's size.
fn read_magic(window: &mut Window) -> Result<(bool, u64)> {
    window.ensure(PIPE_HEADER_SIZE)?;
    let bytes = window.bytes();
    let word = |at: usize| Cursor::new(bytes.get(at..).unwrap_or_default()).u64();
    let magic =
        word(0).map_err(|_| if bytes.is_empty() { Error::Empty } else { Error::Foreign })?;
    if !is_magic(magic) {
        return Err(Error::Foreign);
    }
    let size = word(8).map_err(|_| Error::damaged(8, "the file ends before its header does"))?;
    // The old magic is text, the same in both orders, so only the size can tell.
    let swapped = magic == MAGIC.swap_bytes() || magic != MAGIC && size > size.swap_bytes();
    Ok((swapped, if swapped { size.swap_bytes() } else { size }))
}

/// Copies a file that arrives through a pipe to disk: its features are at its end.
fn spool(mut window: Window) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    while window.ensure(1)? {
        std::io::Write::write_all(&mut file, window.bytes())?;
        window.consume(window.bytes().len());
    }
    Ok(file)
}

fn directory_parts(
    directory: Option<&Path>,
    head: &mut Head,
    is_unfinished: bool,
) -> Result<Vec<PathBuf>> {
    let version = head.features.word(bit::DIR_FORMAT);
    if let Some(version) = version.filter(|&version| version > DIRECTORY_VERSION) {
        return Err(Error::Newer { what: "directory layout", version });
    }
    let mut parts = Vec::new();
    if let Some(directory) = directory.filter(|_| version.is_some() || is_unfinished) {
        for entry in Path::new(".").join(directory).read_dir()? {
            let path = entry?.path();
            let number = path.extension().and_then(|suffix| suffix.to_str()?.parse::<u32>().ok());
            if let Some(number) =
                number.filter(|_| path.with_extension("").ends_with("data") && path.is_file())
            {
                parts.push((number, path));
            }
        }
        parts.sort();
    }
    if version.is_some() && parts.last().is_none_or(|last| last.0 as usize + 1 != parts.len()) {
        let warning = "the recording is a directory, and some of its files data.0, data.1, ... are \
                       missing with their samples; name the whole directory";
        head.warnings.push(warning.to_owned());
    }
    Ok(parts.into_iter().map(|(_, path)| path).collect())
}

fn swap_block(events: &Events, block: &mut Block) -> Result<()> {
    let mut position = 0;
    while let Some((_, size)) = stream::peek(&block.bytes()[position..], true) {
        let result = swap::record(events, &mut block.bytes_mut()[position..position + size]);
        result.map_err(|cause| block.damaged(position, cause))?;
        position += size;
    }
    Ok(())
}
