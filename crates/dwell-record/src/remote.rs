//! How other threads steer a recording.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use rustix::event::{EventfdFlags, eventfd};

use crate::stream::Ask;
use crate::{Error, Snapshot};

pub enum Request {
    /// Of one event or of all. The reply says whether there is such an event.
    Enable {
        enables: bool,
        event: Option<String>,
        reply: Sender<bool>,
    },
    Ask(Ask),
    Ping(Sender<()>),
    Stop,
}

/// A call that waits for its effect also returns when the recording ends.
#[derive(Clone)]
pub struct Remote {
    queue: Sender<Request>,
    bell: Arc<OwnedFd>,
    wants_file: Arc<AtomicBool>,
}

/// The recorder's end of a [`Remote`].
pub struct Requests {
    queue: Receiver<Request>,
    pub(crate) remote: Remote,
}

impl Remote {
    pub fn new() -> Result<(Self, Requests), Error> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|cause| Error::io("make a descriptor", cause.into()))?;
        let (sender, queue) = channel();
        let remote = Self { queue: sender, bell: bell.into(), wants_file: Arc::default() };
        Ok((remote.clone(), Requests { queue, remote }))
    }

    /// Starts or stops one event, or all. `Some(false)` if there is no such event.
    pub fn enable(&self, enables: bool, event: Option<String>) -> Option<bool> {
        self.call(|reply| Request::Enable { enables, event, reply })
    }

    /// Finishes the current file of a series, or writes a ring's window to one.
    pub fn finish_file(&self) {
        self.call(|done| Request::Ask(Ask::File { _done: Some(done) }));
    }

    /// Setting it does the same without waiting, and is safe in a signal handler.
    pub fn file_flag(&self) -> Arc<AtomicBool> {
        self.wants_file.clone()
    }

    /// What a ring holds now.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.call(|reply| Request::Ask(Ask::Snapshot(reply)))
    }

    /// Returns once the recording runs.
    pub fn ping(&self) {
        self.call(Request::Ping);
    }

    pub fn stop(&self) {
        self.send(Request::Stop);
    }

    pub(crate) fn send(&self, request: Request) {
        // Neither fails while the recording lasts.
        let _ = self.queue.send(request);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn call<T>(&self, request: impl FnOnce(Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = channel();
        self.send(request(reply));
        answer.recv().ok()
    }
}

impl Requests {
    /// Those that have come. Never blocks.
    pub(crate) fn take(&self) -> Vec<Request> {
        let _ = rustix::io::read(&self.remote.bell, &mut [0; 8]);
        let is_flagged = self.remote.wants_file.swap(false, Ordering::SeqCst);
        let flagged = is_flagged.then_some(Request::Ask(Ask::FILE));
        flagged.into_iter().chain(self.queue.try_iter()).collect()
    }
}

/// Readable when a request has come.
impl AsFd for Requests {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.remote.bell.as_fd()
    }
}
