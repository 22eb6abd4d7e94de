//! The command that dwell runs: forked, then held until the events are ready.

#![allow(unsafe_code)]

use std::ffi::{CString, OsString, c_char};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;

use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};

use super::Error;

/// A child process. Dropping one that has not been waited for kills it.
pub struct Workload {
    pid: Pid,
    name: String,
    /// Readable once it has exited.
    exited: OwnedFd,
    gate: Option<Gate>,
    status: Option<ExitStatus>,
}

struct Gate {
    /// A byte lets the child exec. If we die first, the end of file makes it leave.
    go: File,
    /// Carries the errno of a failed exec, and closes on a good one.
    failure: File,
}

impl Workload {
    /// Forks, and holds the child before its exec. Call this before raising the descriptor
    /// limit: every workload gets the limit that stood at the first call.
    pub fn spawn(command: &[OsString], stdout_to_stderr: bool) -> Result<Self, Error> {
        static DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();
        let limit = *DESCRIPTOR_LIMIT.get_or_init(|| process::getrlimit(Resource::Nofile));
        let name = command.first().ok_or(Error::NoCommand(String::new()))?;
        let name = name.to_string_lossy().into_owned();
        let failed = |cause: io::Error| Error::io(format!("run '{name}'"), cause);
        let words: Result<Vec<_>, _> = command.iter().map(|w| CString::new(w.as_bytes())).collect();
        let words = words.map_err(|cause| failed(cause.into()))?;
        let argv: Vec<_> = words.iter().map(|w| w.as_ptr()).chain([std::ptr::null()]).collect();
        let pipe = || pipe_with(PipeFlags::CLOEXEC).map_err(|cause| failed(cause.into()));
        let ((wait, go), (failure, report)) = (pipe()?, pipe()?);

        // SAFETY: the child runs only `hold_then_exec`, which neither allocates nor takes a lock,
        // and `argv` is a null-terminated list of C strings that outlive the call.
        let pid = unsafe {
            // Were it ignored, the kernel would discard the command's status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            let pid = libc::fork();
            if pid == 0 {
                libc::close(go.as_raw_fd());
                let _ = process::setrlimit(Resource::Nofile, limit);
                hold_then_exec(&argv, wait.as_raw_fd(), report.as_raw_fd(), stdout_to_stderr);
            }
            pid
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(|| failed(io::Error::last_os_error()))?;
        let exited = process::pidfd_open(pid, PidfdFlags::empty()).map_err(|e| failed(e.into()))?;
        let gate = Some(Gate { go: go.into(), failure: failure.into() });
        Ok(Self { pid, name, exited, gate, status: None })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets the command exec, and returns once it has, or has failed to.
    pub fn start(&mut self) -> Result<(), Error> {
        let Some(mut gate) = self.gate.take() else { return Ok(()) };
        let mut errno = [0; 4];
        // A child that a signal has already ended cannot be written to; its status tells the story.
        if gate.go.write_all(&[1]).is_err() || gate.failure.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        self.wait()?;
        let cause = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
        Err(match cause.kind() {
            ErrorKind::NotFound => Error::NoCommand(self.name.clone()),
            _ => Error::io(format!("run '{}'", self.name), cause),
        })
    }

    /// Blocks until the command has exited.
    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        let (_, status) = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()))
            .and_then(|reaped| reaped.ok_or(Errno::CHILD))
            .map_err(|cause| Error::io(format!("wait for '{}'", self.name), cause))?;
        Ok(*self.status.insert(ExitStatus::from_raw(status.as_raw())))
    }

    pub(super) fn signal(&self, signal: Signal) {
        // Until it is reaped, the pid is still this child's.
        if self.status.is_none() {
            let _ = process::kill_process(self.pid, signal);
        }
    }
}

/// Readable once the command has exited.
impl AsFd for Workload {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.exited.as_fd()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.wait();
    }
}

/// The status that a shell would give: the exit code, or 128 plus the signal.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// # Safety
/// To be called in a forked child only, with a null-terminated list of C strings.
unsafe fn hold_then_exec(argv: &[*const c_char], wait: RawFd, report: RawFd, redirect: bool) -> ! {
    // SAFETY: plain system calls on our own descriptors and on locals of the stated sizes.
    unsafe {
        // The Rust runtime ignores SIGPIPE, and an exec would pass that on.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        if redirect {
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        let mut byte = 0_u8;
        loop {
            match libc::read(wait, (&raw mut byte).cast(), 1) {
                1 => break,
                -1 if *libc::__errno_location() == libc::EINTR => {}
                _ => libc::_exit(1),
            }
        }
        libc::execvp(argv[0], argv.as_ptr());
        let errno = *libc::__errno_location();
        libc::write(report, (&raw const errno).cast(), size_of_val(&errno));
        libc::_exit(127)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Workload {
        Workload::spawn(&["sh", "-c", script].map(OsString::from), false).unwrap()
    }

    #[test]
    fn the_status_is_the_commands() {
        for (script, code) in [("exit 7", 7), ("kill -9 $$", 137), ("kill -PIPE $$", 141)] {
            let mut workload = shell(script);
            workload.start().unwrap();
            assert_eq!(exit_code(workload.wait().unwrap()), code);
        }
    }

    #[test]
    fn a_command_that_is_never_started_never_runs() {
        let scratch = tempfile::tempdir().unwrap();
        let mark = scratch.path().join("ran");
        drop(shell(&format!("touch {}", mark.display())));
        assert!(!mark.exists());
    }

    #[test]
    fn a_failed_exec_says_why() {
        let start =
            |name: &str| Workload::spawn(&[name.into()], false).unwrap().start().unwrap_err();
        assert_eq!(start("no-such").to_string(), "cannot run 'no-such': command not found");
        assert!(start("/").to_string().starts_with("cannot run '/': Permission denied"));
    }
}
