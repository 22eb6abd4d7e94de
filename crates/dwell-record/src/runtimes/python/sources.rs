//! Finds the qualified names that Python 3.9 and 3.10 do not keep, in their source files.

use std::io::Read;
use std::path::Path;

use dwell_symbols::Root;
use hashbrown::HashMap;

use super::outline::Outline;

const LARGEST_SOURCE: u64 = 4 << 20;
const MOST_ROOTS: usize = 32;

#[derive(Default)]
pub struct Sources {
    /// Held, since a process may exit before all its code has arrived. With whether it stays.
    roots: HashMap<u32, (Root, bool)>,
    outlines: HashMap<(u32, String), Outline>,
}

impl Sources {
    pub fn qualified(
        &mut self,
        pid: u32,
        file: &str,
        name: &str,
        first_line: u32,
    ) -> Option<String> {
        if self.roots.len() > MOST_ROOTS {
            self.roots.clear();
        }
        if !self.roots.contains_key(&pid) {
            self.roots.insert(pid, (Root::of_process(pid as i32).ok()?, true));
        }
        let (root, stays) = self.roots.get_mut(&pid)?;
        *stays = true;
        let read = || {
            let mut source = Vec::new();
            root.open(Path::new(file)).ok()?.take(LARGEST_SOURCE).read_to_end(&mut source).ok()?;
            Some(Outline::of(&String::from_utf8_lossy(&source)))
        };
        let outline =
            self.outlines.entry((pid, file.into())).or_insert_with(|| read().unwrap_or_default());
        outline.qualified(name, first_line).filter(|_| name != "<module>")
    }

    pub fn begin_epoch(&mut self) {
        let lives = |pid: &u32| Path::new(&format!("/proc/{pid}")).exists();
        self.roots.retain(|pid, (_, stays)| std::mem::replace(stays, lives(pid)));
        self.outlines.clear();
    }
}
