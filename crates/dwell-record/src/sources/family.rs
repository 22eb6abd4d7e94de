//! Which running threads belong to the target.

use std::cell::RefCell;
use std::os::unix::fs::MetadataExt;

use dwell_kernel::target::{self, Cgroup, Parents, Target, Tasks, Thread};
use dwell_kernel::tracer::{Scope, Tracer};

use crate::Error;

/// The target's processes, with the children that they start while we attach.
pub struct Family<'a> {
    target: &'a Target,
    /// Where waits are recorded, the BPF programs decide, so that every thread has all or nothing.
    tracer: Option<&'a Tracer>,
    pids: RefCell<Vec<u32>>,
    parents: RefCell<Parents>,
    /// The children that ran before, unless they are wanted.
    strangers: Vec<u32>,
}

impl<'a> Family<'a> {
    pub fn new(target: &'a Target, tracer: Option<&'a Tracer>, with_descendants: bool) -> Self {
        let pids =
            if let Tasks::Processes(pids) = &target.tasks { pids.clone() } else { Vec::new() };
        let has_strangers = !(pids.is_empty() || with_descendants || tracer.is_some());
        let mut parents = Parents::default();
        let strangers = if has_strangers { parents.children_of(&pids) } else { Vec::new() };
        Self { target, tracer, pids: pids.into(), parents: parents.into(), strangers }
    }

    /// At this moment, those of one process together.
    pub fn sampled(&self) -> Result<Vec<Thread>, Error> {
        Ok(match (&self.target.tasks, self.tracer) {
            (Tasks::Processes(_) | Tasks::User(_), Some(tracer)) => tracer.followed()?,
            (Tasks::Processes(_), None) => {
                let mut pids = self.pids.borrow_mut();
                loop {
                    let mut children = self.parents.borrow_mut().children_of(&pids);
                    children.retain(|child| !self.strangers.contains(child));
                    if children.is_empty() {
                        break target::threads_of(&pids);
                    }
                    pids.extend(children);
                }
            }
            _ => self.target.threads(),
        })
    }

    /// Any thread of a process may map the code that another runs.
    pub fn tracked(&self) -> Result<Vec<Thread>, Error> {
        match self.target.tasks {
            Tasks::Threads(_) => Ok(target::threads_of(&processes_of(&self.target.threads()))),
            _ => self.sampled(),
        }
    }

    /// The running children that are not recorded.
    pub fn left_out(&self) -> Result<Vec<u32>, Error> {
        let (Tasks::Processes(_), Some(tracer)) = (&self.target.tasks, self.tracer) else {
            return Ok(self.strangers.clone());
        };
        let mut children =
            self.parents.borrow_mut().children_of(&processes_of(&tracer.followed()?));
        // Some were born, and followed, since the list was made.
        let followed = processes_of(&tracer.followed()?);
        children.retain(|&child| {
            followed.binary_search(&child).is_err() && target::procfs::is_alive(child)
        });
        Ok(children)
    }
}

pub fn processes_of(threads: &[Thread]) -> Vec<u32> {
    let mut pids: Vec<_> = threads.iter().map(|thread| thread.pid).collect();
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// Whom the BPF programs are to follow, and in which cgroups. `command` is the held workload.
pub fn scope(
    target: &Target,
    command: Option<u32>,
    with_descendants: bool,
) -> Result<(Scope, Vec<u64>), Error> {
    let id = |cgroup: &Cgroup| match cgroup.path.metadata() {
        Ok(directory) => Ok(directory.ino()),
        Err(cause) => Err(Error::io(format!("read the cgroup {}", cgroup.path.display()), cause)),
    };
    let scope = match (&target.tasks, command) {
        (Tasks::Command, Some(pid)) => Scope::Command(pid),
        (Tasks::Threads(tids), _) => Scope::Threads(tids.clone()),
        (Tasks::All, _) => Scope::Everything,
        (Tasks::Cgroups(cgroups), _) => {
            return Ok((Scope::Everything, cgroups.iter().map(id).collect::<Result<_, _>>()?));
        }
        _ => Scope::Processes { pids: processes_of(&target.threads()), with_descendants },
    };
    Ok((scope, Vec::new()))
}
