//! The table of threads and processes.

mod describe;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use dwell_format::features::BuildIdEntry;
use dwell_format::notes::Note;
use dwell_format::record::{Body, Comm, Ksymbol, Mmap, Task, misc};
use dwell_format::text::printable;
use dwell_symbols::{Library, Source};
use hashbrown::HashMap;

use crate::image::{self, Catalog};
use crate::{Image, Map, Mapping, Names, Space, is_jitdump};
use describe::Origins;

/// Threads keep their names and maps until so many more have exited: samples follow an exit.
const KEPT_EXITS: usize = 2048;
/// While recording, maps hold binaries open, and serve only the last moments of an exit.
const KEPT_EXITS_WHILE_RECORDING: usize = 32;

struct Thread {
    pid: i32,
    comm: Option<Arc<str>>,
    /// Its place in the order of exits.
    exit: Option<u64>,
}

#[derive(Default)]
struct Process {
    space: Arc<Space>,
    threads: usize,
    jitdump: Option<PathBuf>,
}

pub struct Tasks {
    catalog: Catalog,
    threads: HashMap<i32, Thread>,
    processes: HashMap<i32, Process>,
    kernel: Arc<Space>,
    empty: Arc<Space>,
    cgroups: Arc<HashMap<u64, Arc<str>>>,
    exits: VecDeque<(i32, u64)>,
    kept_exits: usize,
    /// Only while recording.
    origins: Option<Origins>,
    /// Whether to start loading the running kernel's symbols as soon as it is mapped.
    pub preloads_kernel: bool,
    /// Numbers both versions of spaces and exits.
    counter: u64,
}

impl Tasks {
    /// For reading. An exec keeps the old maps: samples inside it still have the old callers.
    /// perf's off-CPU totals come at the very end, and need `keeps_every_thread`.
    pub fn new(library: Arc<Library>, keeps_every_thread: bool) -> Self {
        Self {
            catalog: Catalog::new(library),
            threads: HashMap::new(),
            processes: HashMap::new(),
            kernel: Arc::default(),
            empty: Arc::default(),
            cgroups: Arc::default(),
            exits: VecDeque::new(),
            kept_exits: if keeps_every_thread { usize::MAX } else { KEPT_EXITS },
            origins: None,
            preloads_kernel: false,
            counter: 0,
        }
    }

    /// For recording. An exec drops the old maps, since a stale one would give a wrong rule.
    pub fn live(library: Arc<Library>) -> Self {
        let (origins, kept_exits) = (Some(Origins::default()), KEPT_EXITS_WHILE_RECORDING);
        Self { origins, kept_exits, ..Self::new(library, false) }
    }

    /// The table for reading another recording, whose images and versions are told from this one's.
    pub fn successor(&self, library: Arc<Library>, keeps_every_thread: bool) -> Self {
        let mut next = Self::new(library, keeps_every_thread);
        (next.counter, next.catalog.count) = (self.counter, self.catalog.count);
        next
    }

    pub fn space(&self, pid: i32) -> &Arc<Space> {
        self.processes.get(&pid).map_or(&self.empty, |process| &process.space)
    }

    pub fn kernel(&self) -> &Arc<Space> {
        &self.kernel
    }

    pub fn cgroups(&self) -> &Arc<HashMap<u64, Arc<str>>> {
        &self.cgroups
    }

    pub fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.catalog.images()
    }

    pub fn comm(&self, tid: i32) -> Arc<str> {
        match self.threads.get(&tid).and_then(|thread| thread.comm.clone()) {
            Some(comm) => comm,
            None if tid == 0 => "swapper".into(),
            None => format!(":{tid}").into(),
        }
    }

    /// Records must come in time order.
    pub fn apply(&mut self, body: &Body<'_>) {
        if let Some(origins) = &mut self.origins {
            origins.apply(body);
        }
        match body {
            Body::Mmap(mmap) if mmap.misc & misc::CPUMODE == misc::KERNEL => self.map_kernel(mmap),
            Body::Mmap(mmap) => self.map_user(mmap),
            Body::Comm(comm) => self.rename(comm),
            Body::Fork(task) => self.fork(task),
            Body::Exit(task) => self.exit(task.tid),
            Body::Ksymbol(symbol) => self.change_kernel_code(symbol),
            // A recorder's own word for a cgroup that was removed.
            Body::Cgroup { id, path: [] } if self.origins.is_some() => {
                Arc::make_mut(&mut self.cgroups).remove(id);
            }
            Body::Cgroup { id, path } => {
                Arc::make_mut(&mut self.cgroups).insert(*id, printable(path).into());
            }
            Body::Lost { .. } | Body::LostSamples { .. } | Body::DeferredChain { .. } => {}
        }
    }

    pub fn observe_note(&mut self, note: Note<'_>) {
        self.catalog.observe_note(note);
    }

    /// Forgets the threads that have exited, and lets go of the binaries that nobody maps any more.
    /// A recorder calls it once a second.
    pub fn release_unmapped(&mut self) {
        while !self.exits.is_empty() {
            self.forget_oldest_exit();
        }
        self.catalog.release_unmapped();
    }

    /// In a pipe, an id may come after the mappings of its file.
    pub fn learn_build_id(&mut self, entry: BuildIdEntry) {
        let path = image::to_path(&entry.path);
        let is_old = |image: &Image| matches!(&image.source, Some(Source::Elf { path: old, build_id, .. }) if *old == path && build_id.is_empty());
        if self.catalog.images().any(|image| is_old(image)) {
            let source = Source::Elf { path: path.clone(), build_id: entry.id.clone(), inode: 0 };
            let new = self.catalog.image(&entry.path, image::base_name(&entry.path), Some(source));
            for process in self.processes.values_mut() {
                swap_image(&mut process.space, is_old, &new, &mut self.counter);
            }
        }
        self.catalog.learn(entry);
    }

    fn thread(&mut self, pid: i32, tid: i32) -> &mut Thread {
        if self.threads.get(&tid).is_none_or(|thread| thread.pid != pid) {
            self.add_thread(pid, tid, None);
        }
        self.threads.entry(tid).or_insert(Thread { pid, comm: None, exit: None })
    }

    fn add_thread(&mut self, pid: i32, tid: i32, comm: Option<Arc<str>>) {
        self.processes.entry(pid).or_default().threads += 1;
        self.remove_thread(tid);
        self.threads.insert(tid, Thread { pid, comm, exit: None });
    }

    fn remove_thread(&mut self, tid: i32) {
        if let Some(Thread { pid, .. }) = self.threads.remove(&tid)
            && let Some(process) = self.processes.get_mut(&pid)
        {
            process.threads -= 1;
            if process.threads == 0 {
                self.processes.remove(&pid);
                self.catalog.forget_process(pid);
            }
        }
    }

    fn rename(&mut self, comm: &Comm<'_>) {
        let thread = self.thread(comm.pid, comm.tid);
        thread.comm = Some(printable(comm.name).into());
        if comm.is_exec {
            // A thread that execs takes over the id of its leader, which has just exited.
            thread.exit = None;
            let process = self.processes.entry(comm.pid).or_default();
            process.jitdump = None;
            if self.origins.is_some() {
                process.space = self.empty.clone();
                if process.threads > 1 {
                    self.end_other_threads(comm.pid, comm.tid);
                }
            }
            self.catalog.observe_birth(comm.pid);
        }
    }

    /// No record ends the id that a thread had before its exec.
    fn end_other_threads(&mut self, pid: i32, survivor: i32) {
        let others = self.threads.iter().filter(|(_, it)| it.pid == pid && it.exit.is_none());
        let others = Vec::from_iter(others.map(|(&tid, _)| tid).filter(|&tid| tid != survivor));
        others.into_iter().for_each(|tid| self.exit(tid));
    }

    fn fork(&mut self, task: &Task) {
        let parent =
            self.threads.get(&task.parent_tid).filter(|parent| parent.pid == task.parent_pid);
        self.add_thread(task.pid, task.tid, parent.and_then(|parent| parent.comm.clone()));
        if task.pid == task.tid && task.pid != task.parent_pid {
            let inherits = task.misc & misc::FORK_EXEC == 0;
            let space = if inherits { self.space(task.parent_pid) } else { &self.empty }.clone();
            let process = self.processes.entry(task.pid).or_default();
            (process.space, process.jitdump) = (space, None);
            if inherits && task.time != 0 {
                self.catalog.observe_birth(task.pid);
            }
        }
    }

    fn exit(&mut self, tid: i32) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        self.counter += 1;
        thread.exit = Some(self.counter);
        self.exits.push_back((tid, self.counter));
        if self.exits.len() > self.kept_exits {
            self.forget_oldest_exit();
        }
    }

    fn forget_oldest_exit(&mut self) {
        if let Some((tid, exit)) = self.exits.pop_front()
            && self.threads.get(&tid).is_some_and(|thread| thread.exit == Some(exit))
        {
            self.remove_thread(tid);
        }
    }

    fn map_user(&mut self, mmap: &Mmap<'_>) {
        self.thread(mmap.pid, mmap.tid);
        let process = self.processes.entry(mmap.pid).or_default();
        if is_jitdump(mmap) {
            process.jitdump = Some(image::to_path(mmap.path));
            let new = self.catalog.jit(mmap.pid, process.jitdump.as_ref());
            let is_old = |image: &Image| matches!(image.source, Some(Source::JitMap { .. }));
            swap_image(&mut process.space, is_old, &new, &mut self.counter);
        }
        let (image, bias) = if self.catalog.is_jit_code(mmap) {
            (self.catalog.jit(mmap.pid, process.jitdump.as_ref()), 0)
        } else {
            self.catalog.user(mmap)
        };
        let origin = self.origins.is_some().then(|| Arc::new(Mapping::from(*mmap)));
        let map = Map {
            start: mmap.start,
            end: mmap.start.saturating_add(mmap.length),
            bias,
            image,
            origin,
        };
        insert(&mut process.space, map, &mut self.counter);
    }

    fn map_kernel(&mut self, mmap: &Mmap<'_>) {
        let Some(image) = self.catalog.kernel(mmap) else { return };
        if matches!(image.source, Some(Source::Kernel { .. }))
            && std::mem::take(&mut self.preloads_kernel)
            && dwell_symbols::kernel_build_id().is_some_and(|id| id == image.dso.build_id)
        {
            // /proc/kallsyms is slow to read, and every worker would wait for the one that reads it.
            image.preload();
        }
        let is_unbounded = mmap.start == 0 && mmap.length == 0;
        let end = if is_unbounded { u64::MAX } else { mmap.start.saturating_add(mmap.length) };
        insert(
            &mut self.kernel,
            Map { start: mmap.start, end, bias: 0, image, origin: None },
            &mut self.counter,
        );
    }

    fn change_kernel_code(&mut self, symbol: &Ksymbol<'_>) {
        let (start, end) = (symbol.start, symbol.start.saturating_add(symbol.length.into()));
        let old = self.kernel.map_at(start);
        if !symbol.is_removed {
            let image = self.catalog.function(symbol);
            insert(
                &mut self.kernel,
                Map { start, end, bias: 0, image, origin: None },
                &mut self.counter,
            );
        } else if let Some(old) = old.filter(|old| matches!(old.image.names, Names::Single(_))) {
            let (start, end) = (old.start, old.end);
            changed(&mut self.kernel, &mut self.counter).replace(start, end, None);
        }
    }
}

fn changed<'a>(space: &'a mut Arc<Space>, counter: &mut u64) -> &'a mut Space {
    let space = Arc::make_mut(space);
    *counter += 1;
    space.version = *counter;
    space
}

fn insert(space: &mut Arc<Space>, map: Map, counter: &mut u64) {
    if map.start < map.end && !space.covers(&map) {
        changed(space, counter).replace(map.start, map.end, Some(map));
    }
}

fn swap_image(
    space: &mut Arc<Space>,
    is_old: impl Fn(&Image) -> bool,
    new: &Arc<Image>,
    counter: &mut u64,
) {
    let old: Vec<_> = space.maps().filter(|map| is_old(&map.image)).cloned().collect();
    for map in old {
        insert(space, Map { image: new.clone(), ..map }, counter);
    }
}
