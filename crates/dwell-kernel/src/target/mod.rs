//! What is observed, and for how long.

mod cgroup;
pub mod kernel_code;
mod lifetime;
pub mod procfs;
mod user;
mod workload;

use std::io;

pub use cgroup::Cgroup;
pub use lifetime::{End, Lifetime, StopSignals, Wake, is_ignored};
pub use workload::{Workload, exit_code};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("there is no thread {0}")]
    NoThread(u32),
    #[error("{tid} is a thread of process {pid}: use -t {tid} for it, or -p {pid} for them all")]
    NotAProcess { tid: u32, pid: u32 },
    #[error("there is no user '{0}'")]
    NoUser(String),
    #[error(
        "there is no user '{name}' in /etc/passwd, and getent, through which a static dwell asks \
         other sources, {failure}; give the user's number"
    )]
    NoLocalUser { name: String, failure: String },
    #[error("user {0} has no process to attach to")]
    IdleUser(u32),
    #[error("there is no cgroup '{name}' under {mount}")]
    NoCgroup { name: String, mount: String },
    #[error("cannot run '{0}': command not found")]
    NoCommand(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl Error {
    fn io(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        Self::Io { action: action.into(), cause: cause.into() }
    }
}

/// The tasks and CPUs that a command observes.
#[derive(Debug)]
pub struct Target {
    pub tasks: Tasks,
    /// The CPUs asked for, or `None` for all that are online.
    pub cpus: Option<Vec<u32>>,
}

#[derive(Debug)]
pub enum Tasks {
    /// The workload, with its threads and children.
    Command,
    /// Whole processes, with their future threads and children.
    Processes(Vec<u32>),
    /// These threads alone.
    Threads(Vec<u32>),
    /// The processes of a real user id, with their future threads and children.
    User(u32),
    /// Whatever runs in these cgroups or below them, in the order given.
    Cgroups(Vec<Cgroup>),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
}

impl Tasks {
    /// Live processes, each once.
    pub fn processes(mut pids: Vec<u32>) -> Result<Self, Error> {
        pids.sort_unstable();
        pids.dedup();
        for &id in &pids {
            let pid = procfs::status(id).ok_or(Error::NoProcess(id))?.pid;
            if pid != id {
                return Err(Error::NotAProcess { tid: id, pid });
            }
            if !procfs::threads(pid).into_iter().any(procfs::is_alive) {
                return Err(Error::NoProcess(id));
            }
        }
        Ok(Self::Processes(pids))
    }

    /// Live threads, each once.
    pub fn threads(mut tids: Vec<u32>) -> Result<Self, Error> {
        tids.sort_unstable();
        tids.dedup();
        match tids.iter().find(|&&tid| !procfs::is_alive(tid)) {
            Some(&dead) => Err(Error::NoThread(dead)),
            None => Ok(Self::Threads(tids)),
        }
    }

    /// A user, by name or number, who has a process.
    pub fn user(name: &str) -> Result<Self, Error> {
        let uid = user::user_id(name)?;
        if processes_of(uid).is_empty() { Err(Error::IdleUser(uid)) } else { Ok(Self::User(uid)) }
    }
}

impl Target {
    /// Whether events are opened on CPUs rather than on threads.
    pub fn is_system_wide(&self) -> bool {
        matches!(self.tasks, Tasks::All | Tasks::Cgroups(_))
    }

    /// Whether threads and children started later belong to the target.
    pub fn follows_children(&self) -> bool {
        matches!(self.tasks, Tasks::Command | Tasks::Processes(_) | Tasks::User(_))
    }

    /// The target's threads at this moment. A system-wide target has every thread that we can
    /// see, since any may enter its CPUs or cgroups; a command has none before it starts.
    pub fn threads(&self) -> Vec<Thread> {
        match &self.tasks {
            Tasks::Command => Vec::new(),
            Tasks::Processes(pids) => threads_of(pids),
            Tasks::Threads(tids) => tids
                .iter()
                .filter_map(|&tid| Some(Thread { pid: procfs::status(tid)?.pid, tid }))
                .collect(),
            Tasks::User(uid) => threads_of(&processes_of(*uid)),
            Tasks::Cgroups(_) | Tasks::All => threads_of(&procfs::processes()),
        }
    }
}

/// Each process's parent, read once: a target goes on starting threads while we look again.
#[derive(Default)]
pub struct Parents(hashbrown::HashMap<u32, Option<u32>>);

impl Parents {
    /// The running children of `parents` that are not among them, less dwell itself.
    pub fn children_of(&mut self, parents: &[u32]) -> Vec<u32> {
        let parents: hashbrown::HashSet<_> = parents.iter().collect();
        other_processes(|pid| {
            let read = || procfs::status(pid).map(|status| status.parent);
            self.0.entry(pid).or_insert_with(read).is_some_and(|parent| parents.contains(&parent))
                && !parents.contains(&pid)
                && procfs::is_alive(pid)
        })
    }
}

/// The threads of these processes at this moment, those of one process together.
pub fn threads_of(pids: &[u32]) -> Vec<Thread> {
    let of = |&pid: &u32| procfs::threads(pid).into_iter().map(move |tid| Thread { pid, tid });
    pids.iter().flat_map(of).collect()
}

fn processes_of(uid: u32) -> Vec<u32> {
    other_processes(|pid| procfs::status(pid).is_some_and(|status| status.uid == uid))
}

/// Leaves out dwell itself, which would otherwise observe its own observing.
fn other_processes(mut is_wanted: impl FnMut(u32) -> bool) -> Vec<u32> {
    let mut pids = procfs::processes();
    pids.retain(|&pid| pid != std::process::id() && is_wanted(pid));
    pids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_id_is_named() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let pid = child.id();
        while procfs::is_alive(pid) {
            std::thread::yield_now();
        }
        // Not yet reaped: a zombie still has its directory in /proc.
        let error = Tasks::processes(vec![std::process::id(), pid]).unwrap_err();
        assert_eq!(error.to_string(), format!("there is no process {pid}"));
        child.wait().unwrap();
        let error = Tasks::threads(vec![pid]).unwrap_err();
        assert_eq!(error.to_string(), format!("there is no thread {pid}"));
    }

    #[test]
    fn a_thread_is_not_taken_for_a_process() {
        let check = || {
            let tid = rustix::thread::gettid().as_raw_pid() as u32;
            assert!(matches!(Tasks::processes(vec![tid]), Err(Error::NotAProcess { .. })));
            let target = Target { tasks: Tasks::threads(vec![tid, tid]).unwrap(), cpus: None };
            assert_eq!(target.threads(), [Thread { pid: std::process::id(), tid }]);
        };
        std::thread::spawn(check).join().unwrap();
    }
}
