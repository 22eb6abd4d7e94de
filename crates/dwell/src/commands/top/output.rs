//! Keeping a command off the terminal that the browser has.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

const MOST_BYTES: usize = 64 << 10;
/// A child of the command may keep the pipe open for ever.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// The end of what the command has written.
pub struct Kept {
    /// With how many bytes came before it.
    tail: Arc<Mutex<(VecDeque<u8>, usize)>>,
    closed: Receiver<()>,
}

/// Calls `spawn` while none of the standard streams is a terminal.
pub fn kept_off_the_screen<T>(spawn: impl FnOnce() -> T) -> io::Result<(T, Kept)> {
    type Replace = fn(BorrowedFd) -> rustix::io::Result<()>;
    let ((mut reader, writer), nothing) = (io::pipe()?, File::open("/dev/null")?);
    let streams: [(BorrowedFd, Replace, BorrowedFd); 3] = [
        (rustix::stdio::stdin(), |it| dup2_stdin(it), nothing.as_fd()),
        (rustix::stdio::stdout(), |it| dup2_stdout(it), writer.as_fd()),
        (rustix::stdio::stderr(), |it| dup2_stderr(it), writer.as_fd()),
    ];
    let terminals: Vec<_> = streams.into_iter().filter(|it| it.0.is_terminal()).collect();
    let own = terminals.iter().map(|it| it.0.try_clone_to_owned());
    let own: Vec<OwnedFd> = own.collect::<io::Result<_>>()?;
    let replaced = terminals.iter().try_for_each(|(_, replace, other)| replace(*other));
    let spawned = replaced.map(|()| spawn());
    terminals.iter().zip(&own).try_for_each(|((_, replace, _), own)| replace(own.as_fd()))?;

    let (open, closed) = channel();
    let kept = Kept { tail: Arc::default(), closed };
    let tail = kept.tail.clone();
    std::thread::spawn(move || {
        let (_open, mut buffer) = (open, [0; 1 << 14]);
        while let Ok(length @ 1..) = reader.read(&mut buffer) {
            let (bytes, dropped) = &mut *tail.lock().unwrap_or_else(PoisonError::into_inner);
            bytes.extend(&buffer[..length]);
            *dropped += bytes.drain(..bytes.len().saturating_sub(MOST_BYTES)).len();
        }
    });
    Ok((spawned?, kept))
}

impl Kept {
    pub fn print(&self) {
        let _ = self.closed.recv_timeout(LAST_WORDS);
        let (bytes, dropped) = &mut *self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        if *dropped > 0 {
            crate::notice(format_args!(
                "the first {dropped} bytes of the command's output were dropped; --stdio keeps all"
            ));
        }
        // The terminal may be gone.
        let _ = io::stdout().write_all(bytes.make_contiguous());
        let _ = io::stdout().flush();
    }
}
