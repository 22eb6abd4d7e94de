//! Follows the files in which JIT compilers name their code. They grow until the process exits.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dwell_kernel::target::procfs;
use dwell_symbols::{
    Binary, DESCRIPTOR_REMEDY, JitNote, JitProcess, Library, Root, Source, lacks_descriptors,
};
use hashbrown::HashMap;
use rustix::time::{ClockId, clock_gettime};

use super::keeper::Keeper;
use super::roots::Roots;

/// A recorder may run for months.
const MOST_PROBLEMS: usize = 1000;

pub struct Jits {
    /// Without one, files are not followed, but the recording still says whose they must be.
    keeper: Option<Arc<Keeper>>,
    /// The unwinder's, which is handed each jitdump.
    library: Option<Arc<Library>>,
    /// Shared by the processes that have our root.
    own_tmp: Option<Arc<Root>>,
    processes: HashMap<u32, Process>,
    /// When each live process began, as far as it has been seen or asked.
    births: HashMap<u32, SystemTime>,
    /// Whole records, for the recording.
    pub notes: Vec<u8>,
    problems: BTreeSet<String>,
}

struct Process {
    pid: u32,
    owner: JitProcess,
    /// Its `/tmp`, which stays reachable after its mounts are gone, and the map's name there.
    map_place: Option<(Arc<Root>, PathBuf)>,
    map: Option<Growing>,
    dump: Option<Growing>,
    /// Held so that the library does not forget which file it follows.
    followed: Option<Arc<Binary>>,
    /// Why its map could not be used when last tried.
    problem: Option<String>,
    /// Its main thread has exited; others may run on.
    exited: bool,
}

struct Growing {
    source: Source,
    file: Arc<File>,
    kept_bytes: u64,
}

impl Growing {
    fn new(source: Source, file: File) -> Self {
        Self { source, file: Arc::new(file), kept_bytes: 0 }
    }
}

impl Jits {
    pub fn new(keeper: Option<Arc<Keeper>>, library: Option<Arc<Library>>) -> Self {
        let own_tmp = Root::host().and_then(|root| root.directory(Path::new("/tmp")));
        let (processes, births, notes, problems) = Default::default();
        Self {
            keeper,
            library,
            own_tmp: own_tmp.ok().map(Arc::new),
            processes,
            births,
            notes,
            problems,
        }
    }

    /// A process has anonymous code, which a `/tmp/perf-PID.map` may name now or later.
    pub fn expect_map(&mut self, pid: u32, tid: u32, roots: &mut Roots) {
        if self.processes.contains_key(&pid) {
            return;
        }
        roots.observe(pid, tid);
        let is_foreign = roots.view(pid).is_some();
        let inner_pid =
            procfs::status(tid).map(|status| status.inner_pid).or((!is_foreign).then_some(pid));
        let tmp = match roots.of(pid) {
            _ if self.keeper.is_none() => None,
            Some(root) if is_foreign => root.directory(Path::new("/tmp")).ok().map(Arc::new),
            _ => self.own_tmp.clone(),
        };
        let map_place = tmp.zip(inner_pid.map(|pid| format!("perf-{pid}.map").into()));
        let mut process = Process {
            pid,
            owner: JitProcess::default(),
            map_place,
            map: None,
            dump: None,
            followed: None,
            problem: None,
            exited: false,
        };
        let began = *self
            .births
            .entry(pid)
            .or_insert_with(|| start_of(pid).unwrap_or(SystemTime::UNIX_EPOCH));
        // A process that is gone already most likely ran as its parent does, or as we do.
        let ours = || [rustix::process::geteuid().as_raw(); 2];
        let users = users_of(tid).or_else(|| users_of(roots.parent(pid)?)).unwrap_or_else(ours);
        process.learn(users, began, &mut self.notes);
        process.look_for_map(&mut self.notes);
        self.processes.insert(pid, process);
    }

    /// The process has mapped this file, so it is its own.
    pub fn found_dump(&mut self, pid: u32, path: &Path, file: File) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let source = Source::JitDump { path: path.to_owned(), pid: pid as i32 };
        if let Some((library, file)) = self.library.as_ref().zip(file.try_clone().ok()) {
            process.followed.insert(library.binary(source.clone())).follow_dump(file);
        }
        process.dump = self.keeper.is_some().then(|| Growing::new(source, file));
    }

    /// A child inherits its parent's code, and may write a map of its own.
    pub fn forked(&mut self, child: u32, parent: u32, time: SystemTime, roots: &mut Roots) {
        self.close(child);
        self.births.insert(child, time);
        if self.processes.contains_key(&parent) {
            self.expect_map(child, child, roots);
        }
    }

    /// The command that we start was forked before the recording, and may be gone before it is asked.
    pub fn began_program(&mut self, pid: u32, time: SystemTime) {
        self.close(pid);
        self.births.entry(pid).or_insert_with(|| start_of(pid).unwrap_or(time));
    }

    pub fn exited(&mut self, pid: u32) {
        self.births.remove(&pid);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.exited = true;
            // Whoever waits for the process may remove the file next.
            process.look_for_map(&mut self.notes);
        }
    }

    /// Keeps the files of a process as they now stand, and stops following them.
    fn close(&mut self, pid: u32) {
        if let Some(mut process) = self.processes.remove(&pid) {
            process.look_for_map(&mut self.notes);
            process.keep(self.keeper.as_deref(), |size, _| size > 0);
            self.problems.extend(process.problem.filter(|_| self.problems.len() < MOST_PROBLEMS));
        }
    }

    /// Keeps what has grown by a quarter, so that a killed recorder leaves most names behind
    /// while the copying stays in proportion.
    pub fn refresh(&mut self) {
        let mut gone = Vec::new();
        for (&pid, process) in &mut self.processes {
            if process.exited && !procfs::threads(pid).into_iter().any(procfs::is_alive) {
                gone.push(pid);
                continue;
            }
            if process.map.is_none() {
                process.look_for_map(&mut self.notes);
            }
            process.keep(self.keeper.as_deref(), |size, kept| size > kept + kept / 4);
        }
        gone.into_iter().for_each(|pid| self.close(pid));
    }

    /// Keeps all that has grown, for a file that is finished while the recording goes on.
    pub fn keep_now(&mut self) {
        for process in self.processes.values_mut() {
            process.look_for_map(&mut self.notes);
            process.keep(self.keeper.as_deref(), |size, kept| size != kept);
        }
    }

    /// Gives a warning about the maps that were left out.
    pub fn finish(mut self) -> Option<String> {
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.close(pid);
        }
        let first = self.problems.pop_first()?;
        Some(match self.problems.len() {
            0 => first,
            others => format!("{first} ({others} more JIT maps were left out)"),
        })
    }
}

impl Process {
    fn learn(&mut self, users: [u32; 2], began: SystemTime, notes: &mut Vec<u8>) {
        for note in users.map(|user| JitNote { pid: self.pid as i32, user, began }) {
            if self.owner.learn(&note) {
                note.encode(notes);
            }
        }
    }

    /// A runtime may replace its map. If it removes it, the one that is already open serves.
    fn look_for_map(&mut self, notes: &mut Vec<u8>) {
        // It may have changed its user since, as servers do.
        if let Some((users, began)) = self
            .owner
            .began
            .filter(|_| !self.exited)
            .and_then(|began| Some((users_of(self.pid)?, began)))
        {
            self.learn(users, began, notes);
        }
        let Some((tmp, name)) = &self.map_place else { return };
        let problem = match tmp
            .open(name)
            .and_then(|file| Ok((self.owner.objection(&file.metadata()?), file)))
        {
            Ok((None, file)) => {
                let inode = |file: &File| file.metadata().ok().map(|it| it.ino());
                let same = self.map.as_ref().filter(|old| inode(&old.file) == inode(&file));
                let kept_bytes = same.map_or(0, |old| old.kept_bytes);
                let source = Source::JitMap { pid: self.pid as i32 };
                self.map = Some(Growing { kept_bytes, ..Growing::new(source, file) });
                None
            }
            Ok((objection, _)) => objection,
            Err(cause) if lacks_descriptors(&cause) => {
                Some(format!("was not kept for lack of file descriptors; {DESCRIPTOR_REMEDY}"))
            }
            Err(_) => return,
        };
        self.problem = problem
            .filter(|_| self.map.is_none())
            .map(|problem| format!("/tmp/{} {problem}", name.display()));
    }

    fn keep(&mut self, keeper: Option<&Keeper>, is_due: impl Fn(u64, u64) -> bool) {
        for growing in self.map.iter_mut().chain(&mut self.dump) {
            let size = growing.file.metadata().map_or(0, |metadata| metadata.len());
            if let Some(keeper) = keeper.filter(|_| is_due(size, growing.kept_bytes)) {
                growing.kept_bytes = size;
                keeper.keep_jit_file(
                    growing.source.clone(),
                    growing.file.clone(),
                    self.owner.began,
                );
            }
        }
    }
}

/// The real user, and the effective one, who owns the directory in /proc.
fn users_of(tid: u32) -> Option<[u32; 2]> {
    Some([procfs::status(tid)?.uid, fs::metadata(format!("/proc/{tid}")).ok()?.uid()])
}

/// Up to a tick early.
fn start_of(pid: u32) -> Option<SystemTime> {
    let ticks_per_second = rustix::param::clock_ticks_per_second();
    let since_boot = Duration::from_millis(procfs::start_time(pid)? * 1000 / ticks_per_second);
    let (now, uptime) = (SystemTime::now(), clock_gettime(ClockId::Boottime));
    now.checked_sub(Duration::try_from(uptime).ok()?.checked_sub(since_boot)?)
}
