//! Which recording to read.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use dwell_analysis::{Options, Session};
use dwell_format::Reader;
use dwell_format::text::{printable, quoted};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;

/// For `mut_arg("input", ..)` in a command that reads several files as one profile.
pub fn several_inputs(flag: clap::Arg) -> clap::Arg {
    flag.num_args(1..).help(
        "The recording, - for standard input, or several files or a directory of them to read as \
         one [default: a pipe on standard input, else perf.data]",
    )
}

#[derive(clap::Args, Clone)]
pub struct InputArgs {
    /// The recording, or - for standard input [default: a pipe on standard input, else perf.data]
    #[arg(short, long, value_name = "FILE", action = clap::ArgAction::Set)]
    input: Vec<PathBuf>,
    /// Accept another user's recording, and replace an existing output
    #[arg(short, long)]
    pub force: bool,
}

impl InputArgs {
    /// The same flags, for another recording.
    pub fn with(&self, path: PathBuf) -> Self {
        Self { input: vec![path], force: self.force }
    }

    /// The value of `-i`, for a shell.
    pub fn words(&self) -> Option<String> {
        let word = |path: &PathBuf| quoted(&printable(path.as_os_str().as_encoded_bytes())).into();
        let words: Vec<String> = self.input.iter().map(word).collect();
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// For a command with an argument of its own, which `-i` takes too if it follows the files.
    pub fn take_argument(&mut self) -> Option<String> {
        let has_several = self.input.len() > 1;
        let is_argument = |word: &mut PathBuf| has_several && !is_recording(word);
        self.input.pop_if(is_argument).map(|word| word.to_string_lossy().into_owned())
    }

    pub fn open(&self, options: Options) -> anyhow::Result<Session> {
        super::open_all(&self.paths()?, options)
    }

    /// Never empty.
    fn paths(&self) -> anyhow::Result<Vec<PathBuf>> {
        let default = || vec![if is_piped_in() { "-" } else { "perf.data" }.into()];
        let mut paths = Vec::new();
        for path in if self.input.is_empty() { default() } else { self.input.clone() } {
            self.check_owner(&path)?;
            match path.is_dir() && !path.join("data").is_file() {
                true => paths.extend(self.recordings_in(&path)?),
                false => paths.push(path),
            }
        }
        Ok(paths)
    }

    fn recordings_in(&self, directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let cannot_read = || format!("cannot read {}", directory.display());
        let mut paths = Vec::new();
        for entry in directory.read_dir().with_context(cannot_read)? {
            let entry = entry.with_context(cannot_read)?;
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            paths.extend(Some(entry.path()).filter(|path| !is_hidden && is_recording(path)));
        }
        ensure!(
            !paths.is_empty(),
            "{}: it is not a perf.data recording, and holds none",
            cannot_read()
        );
        paths.sort();
        paths.iter().try_for_each(|path| self.check_owner(path))?;
        Ok(paths)
    }

    /// For a command that reads one file.
    pub fn path(&self) -> anyhow::Result<PathBuf> {
        let mut paths = self.paths()?;
        ensure!(paths.len() == 1, "this reads one recording, not {}; name one", paths.len());
        Ok(paths.remove(0))
    }

    /// A recording names files for us to parse, so another user's is refused without `-f`.
    fn check_owner(&self, path: &Path) -> anyhow::Result<()> {
        if path == Path::new("-") {
            return Ok(());
        }
        let metadata = match path.metadata() {
            Ok(metadata) => metadata,
            Err(error) => bail!(
                "cannot read {}: {error}; name a recording with -i, or make one with `dwell record`",
                path.display()
            ),
        };
        let owner = metadata.uid();
        let is_denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        // Opening a FIFO would wait for a writer.
        if metadata.is_file() && File::open(path).is_err_and(is_denied) {
            bail!(
                "cannot read {}: Permission denied; it is private to uid {owner}, so use sudo or chown",
                path.display()
            );
        }
        if !self.force && owner != 0 && owner != rustix::process::geteuid().as_raw() {
            bail!(
                "{} belongs to another user (uid {owner}); use -f to read it all the same",
                path.display()
            );
        }
        Ok(())
    }

    /// For commands that need no samples understood.
    pub fn reader(&self) -> anyhow::Result<(Reader, PathBuf)> {
        let path = self.path()?;
        Ok((open_reader(&path)?, path))
    }

    /// What each file says about itself.
    pub fn headers(&self) -> anyhow::Result<String> {
        let describe = |path: &PathBuf| Ok(super::header::describe(open_reader(path)?.header()));
        self.paths()?.iter().map(describe).collect()
    }
}

fn open_reader(path: &Path) -> anyhow::Result<Reader> {
    Reader::open(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A file that cannot be opened may be one, and must not be passed over in silence.
fn is_recording(path: &Path) -> bool {
    let has_magic = |file: File| Reader::has_magic(&file);
    path.is_file() && File::open(path).map_or(true, has_magic) || path.join("data").is_file()
}

/// Whether standard input is a pipe that brings something. Waits to see.
fn is_piped_in() -> bool {
    let stdin = rustix::stdio::stdin();
    rustix::fs::fstat(stdin)
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Fifo)
        && rustix::event::poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None).is_ok()
        && rustix::io::ioctl_fionread(stdin).is_ok_and(|bytes| bytes > 0)
}
