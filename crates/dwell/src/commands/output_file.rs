//! The one file that a command makes of a recording.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use dwell_analysis::Session;
use dwell_format::output::PendingFile;
use flate2::Compression;
use flate2::write::GzEncoder;

const BUFFER_BYTES: usize = 1 << 18;

/// `-` is standard output, and a name that ends in `.gz` is gzipped. The file takes its name only
/// when it is whole.
pub struct OutputFile {
    path: PathBuf,
    sink: Sink,
}

enum Sink {
    Stdout(File),
    File(PendingFile),
}

impl OutputFile {
    /// Refuses the recording itself, and any other existing file unless `replace` is set.
    pub fn create(path: &Path, session: &Session, replace: bool) -> anyhow::Result<Self> {
        if path != Path::new("-") {
            super::data::check_output(path, session, replace)?;
        }
        Self::unchecked(path)
    }

    /// For when there is no recording yet to compare it with.
    pub fn unchecked(path: &Path) -> anyhow::Result<Self> {
        let sink = match path == Path::new("-") {
            true => Sink::Stdout(crate::reading::raw_stdout()?),
            false => Sink::File(PendingFile::create(path, 0o666).with_context(|| failure(path))?),
        };
        Ok(Self { path: path.to_owned(), sink })
    }

    /// For formats that are not text, whose bytes would drive a terminal.
    pub fn refuse_terminal(&self) -> anyhow::Result<()> {
        ensure!(
            !self.file().is_terminal(),
            "this format is binary and cannot go to a terminal; name a file, or redirect it"
        );
        Ok(())
    }

    fn file(&self) -> &File {
        match &self.sink {
            Sink::Stdout(file) => file,
            Sink::File(pending) => pending.file(),
        }
    }

    pub fn write_with<E: Into<anyhow::Error>>(
        self,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<(), E>,
    ) -> anyhow::Result<()> {
        let buffered = |out: &mut (dyn Write + Send)| {
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
            write(&mut out).map_err(Into::into)?;
            anyhow::Ok(out.flush()?)
        };
        let written = if self.path.extension().is_some_and(|extension| extension == "gz") {
            let mut gzip = GzEncoder::new(self.file(), Compression::default());
            buffered(&mut gzip).and_then(|()| Ok(gzip.try_finish()?))
        } else {
            buffered(&mut self.file())
        };
        let committed = written.and_then(|()| match self.sink {
            Sink::Stdout(_) => Ok(()),
            Sink::File(pending) => Ok(pending.commit()?),
        });
        // A failure to read the recording names that instead.
        committed.map_err(|error| match error.is::<io::Error>() {
            true => error.context(failure(&self.path)),
            false => error,
        })
    }
}

fn failure(path: &Path) -> String {
    match path == Path::new("-") {
        true => "cannot write to standard output".to_owned(),
        false => format!("cannot write {}", path.display()),
    }
}
