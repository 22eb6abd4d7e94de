//! Running a command to its end, or beside the test.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};

use crate::{PATIENCE, wait_until};

/// Ways to run a [`Command`]. Each captures both outputs and fails the test on a hang.
pub trait Run {
    /// Starts it beside the test.
    fn start(&mut self) -> Running;

    /// Runs it to its end, whatever that is.
    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        self.start().finish()
    }

    /// Runs it and asserts exit status 0.
    #[track_caller]
    fn succeeds(&mut self) -> Outcome {
        let outcome = self.outcome();
        outcome.assert_success();
        outcome
    }

    /// Runs it and asserts an orderly failure that says `message`.
    #[track_caller]
    fn fails_with(&mut self, message: &str) -> Outcome {
        let outcome = self.outcome();
        outcome.assert_failure(message);
        outcome
    }
}

impl Run for Command {
    #[track_caller]
    fn start(&mut self) -> Running {
        let words: Vec<_> = std::iter::once(self.get_program()).chain(self.get_args()).collect();
        let command = words.join(" ".as_ref()).to_string_lossy().into_owned();
        // Unlike pipes, files never fill up and never wait for a grandchild to close them.
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        self.stdout(stdout.try_clone().expect("a descriptor"));
        self.stderr(stderr.try_clone().expect("a descriptor"));
        match self.process_group(0).spawn() {
            Ok(child) => Running { command, child, stdout, stderr, reaped: false },
            Err(error) => panic!("cannot run {command}: {error}"),
        }
    }
}

/// A command beside the test. Dropping it kills its process group.
pub struct Running {
    command: String,
    child: Child,
    stdout: File,
    stderr: File,
    reaped: bool,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process, not its children.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a delivered signal");
    }

    /// Both outputs so far, standard output first.
    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&[contents(&self.stdout), contents(&self.stderr)].concat()).into()
    }

    /// Waits until either output holds `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let what = format!("{text:?} from {}", self.command);
        wait_until(&what, || self.ends_within(Duration::ZERO) || self.printed().contains(text));
        let printed = self.printed();
        assert!(printed.contains(text), "no {what}, which ended with:\n{printed}");
    }

    /// Waits for the end.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(PATIENCE)
    }

    /// Waits for the end, and fails the test if it takes longer than `limit`.
    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Outcome {
        let ended = self.ends_within(limit);
        assert!(ended, "{} still runs after {limit:?}:\n{}", self.command, self.printed());
        let status = self.reap().expect("an exit status");
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        Outcome::new(&self.command, code, contents(&self.stdout), &contents(&self.stderr))
    }

    fn ends_within(&self, limit: Duration) -> bool {
        let pidfd = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).expect("a pidfd");
        let limit = Timespec::try_from(limit).expect("a short time");
        let ready: Result<_, Errno> =
            retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&limit)));
        ready.expect("a poll") > 0
    }

    /// The group's id cannot be reused until its leader is reaped, so the kill comes first.
    fn reap(&mut self) -> std::io::Result<std::process::ExitStatus> {
        self.reaped = true;
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.child.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = self.reap();
        }
    }
}

/// Reads without moving the offset, which the child shares.
fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().expect("a size").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("captured output");
    bytes
}

/// How a command ended. Its `Display` is meant for assertion messages.
#[derive(Clone, Debug)]
pub struct Outcome {
    command: String,
    /// The exit status as a shell gives it: 128 and the signal for a killed process.
    pub code: i32,
    /// Standard output, with invalid UTF-8 replaced.
    pub stdout: String,
    /// Standard output as it was written.
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    pub(crate) fn new(command: &str, code: i32, stdout_bytes: Vec<u8>, stderr: &[u8]) -> Self {
        Self {
            command: command.to_owned(),
            code,
            stdout: String::from_utf8_lossy(&stdout_bytes).into(),
            stdout_bytes,
            stderr: String::from_utf8_lossy(stderr).into(),
        }
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        assert!(self.code == 0, "{self}");
        self
    }

    /// Asserts a failure that is neither a panic nor a crash, with `message` on standard error.
    #[track_caller]
    pub fn assert_failure(&self, message: &str) -> &Self {
        let orderly = (1..128).contains(&self.code) && !self.stderr.contains("panicked at");
        assert!(orderly, "expected an error, but {self}");
        assert!(self.stderr.contains(message), "expected {message:?}, but {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "`{}` exited with {}", self.command, self.code)?;
        write!(out, "--- stdout\n{:.4000}\n--- stderr\n{:.8000}", self.stdout, self.stderr)
    }
}
