//! Where the counts go.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use dwell_format::output::{PendingFile, open_live};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

pub struct Sink {
    destination: Destination,
    name: String,
}

enum Destination {
    Stderr,
    Stdout,
    Inherited(File),
    /// Written as counts arrive, so that it can be followed.
    Live(File),
    Pending(PendingFile),
}

impl Sink {
    pub fn open(path: Option<&Path>, append: bool, is_live: bool) -> anyhow::Result<Self> {
        let Some(path) = path else {
            return Ok(Self { destination: Destination::Stderr, name: "standard error".into() });
        };
        if path == Path::new("-") {
            return Ok(Self { destination: Destination::Stdout, name: "standard output".into() });
        }
        let destination = if append || is_live {
            open_live(path, append).map(Destination::Live)
        } else {
            PendingFile::create(path, 0o666).map(Destination::Pending)
        };
        let name = path.display().to_string();
        Ok(Self {
            destination: destination.with_context(|| format!("cannot create {name}"))?,
            name,
        })
    }

    /// For `--log-fd`. The descriptor stays open for the command, as in perf.
    pub fn inherit(fd: i32, append: bool) -> anyhow::Result<Self> {
        let file = File::from(dwell_kernel::control::inherited_output(fd).with_context(|| {
            format!(
                "descriptor {fd} of --log-fd is not open for writing: open it in dwell's caller"
            )
        })?);
        if append {
            fcntl_setfl(&file, fcntl_getfl(&file)? | OFlags::APPEND)?;
        }
        Ok(Self { destination: Destination::Inherited(file), name: format!("descriptor {fd}") })
    }

    pub fn is_stderr(&self) -> bool {
        matches!(self.destination, Destination::Stderr)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.destination, Destination::Live(_) | Destination::Pending(_))
    }

    /// Writes through, in one piece.
    pub fn write(&mut self, text: &str) -> anyhow::Result<()> {
        let out: &mut dyn Write = match &mut self.destination {
            Destination::Stderr => &mut io::stderr(),
            Destination::Stdout => &mut io::stdout(),
            Destination::Live(file) | Destination::Inherited(file) => file,
            Destination::Pending(file) => file,
        };
        let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
        written.with_context(|| format!("cannot write {}", self.name))
    }

    pub fn finish(self) -> anyhow::Result<()> {
        let Destination::Pending(file) = self.destination else { return Ok(()) };
        file.commit().with_context(|| format!("cannot write {}", self.name))
    }
}
