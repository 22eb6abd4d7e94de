//! Says why a program shows no frames of its language, where the walker does not take its samples.

use dwell_tasks::Change;
use hashbrown::HashMap;

use super::Remarks;

pub struct Unseen {
    reason: &'static str,
    /// The processes that have mapped what looks like a runtime.
    languages: HashMap<i32, &'static str>,
}

impl Unseen {
    pub fn new(reason: &'static str) -> Self {
        Self { reason, languages: HashMap::new() }
    }

    pub fn follow(&mut self, change: &Change) {
        match *change {
            Change::Map(ref map) => {
                self.languages.extend(language_of(&map.path).map(|it| (map.place.pid, it)))
            }
            Change::Fork(task) => {
                let inherited = self.languages.get(&task.parent_pid).copied();
                self.languages.extend(inherited.map(|it| (task.pid, it)));
            }
            Change::Exit(task) if task.pid == task.tid => drop(self.languages.remove(&task.pid)),
            Change::Name { pid, is_exec: true, .. } => drop(self.languages.remove(&pid)),
            _ => {}
        }
    }

    #[inline]
    pub fn sampled(&mut self, pid: i32, remarks: &mut Remarks) {
        if !self.languages.is_empty()
            && let Some(language) = self.languages.remove(&pid)
        {
            remarks.refuse(language, self.reason);
        }
    }
}

/// Only a notice hangs on this, so the name of the file will do.
fn language_of(path: &[u8]) -> Option<&'static str> {
    let name = path.rsplit(|&byte| byte == b'/').next()?;
    let is_python = name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python3");
    is_python.then_some("Python").or(name.starts_with(b"libjvm.so").then_some("Java"))
}
