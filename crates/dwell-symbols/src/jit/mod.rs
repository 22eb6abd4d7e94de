//! Names of code that a process generated while it ran.

pub(crate) mod dump;
mod follower;
mod keep;
pub(crate) mod map;
mod records;

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use hashbrown::HashMap;

use self::dump::{JitDump, Unwinding};
use self::follower::Follower;
use self::map::JitMap;
use crate::binary::{Binary, Kind};
use crate::cache::{self, Member};
use crate::context::Context;
use crate::diagnostics::lock;
use crate::elf::Contents;
use crate::root::open_regular;
use crate::{Code, InstructionSet, JitProcess, SourceInfo, Symbol, code};

const LARGEST_MAP: u64 = 1 << 30;
const NO_MAP: &str = "generated code has no names without a /tmp/perf-PID.map; have the runtime \
    write one, as `node --perf-basic-prof` does";
const SAME_CLOCK: &str =
    "record with -k set to the clock that the runtime logs, in its time namespace";
/// Runtimes log some code a little after it has begun to run, but not this many nanoseconds.
const LONGEST_DELAY: u64 = 5_000_000_000;

/// A file that was read, or whether there was one that could not be used.
type Loaded<T> = Result<(T, PathBuf), bool>;

pub(crate) struct Jit {
    context: Arc<Context>,
    pid: i32,
    dump_path: Option<PathBuf>,
    map: OnceLock<Loaded<JitMap>>,
    dump: OnceLock<Loaded<JitDump>>,
    /// In the recorder, which reads the dump as it grows.
    follower: Mutex<Option<Follower>>,
    was_born_in_recording: AtomicBool,
    /// Set by a sample that lies long before all of the dump.
    has_early_sample: AtomicBool,
    /// The addresses that were looked up, and whether each had a name.
    asked: Mutex<HashMap<u64, bool>>,
}

impl Binary {
    /// For the recorder: takes unwind records from this jitdump as they are written.
    pub fn follow_dump(&self, file: File) {
        if let Kind::Jit(jit) = &self.kind {
            *lock(&jit.follower) = Some(Follower::new(file));
        }
    }

    /// Whether the dump that is followed has shown code that takes its unwind record to cross.
    pub fn needs_unwind_records(&self) -> bool {
        let Kind::Jit(jit) = &self.kind else { return false };
        lock(&jit.follower).as_mut().is_some_and(Follower::needs_records)
    }

    /// Like [`Self::source`], with the `version` of [`Self::symbol`].
    pub fn source_of_version(&self, offset: u64, version: u32) -> SourceInfo {
        let Kind::Jit(jit) = &self.kind else { return self.source(offset) };
        let line = jit.dump().and_then(|dump| dump.line(offset, version));
        SourceInfo { line, ..SourceInfo::default() }
    }
}

impl Jit {
    pub fn new(context: Arc<Context>, pid: i32, dump_path: Option<PathBuf>) -> Self {
        let (map, dump, was_born_in_recording, has_early_sample, asked) = Default::default();
        let follower = Mutex::default();
        Self {
            context,
            pid,
            dump_path,
            map,
            dump,
            follower,
            was_born_in_recording,
            has_early_sample,
            asked,
        }
    }

    pub fn has_dump(&self) -> bool {
        self.dump_path.is_some()
    }

    pub fn observe_birth(&self) {
        self.was_born_in_recording.store(true, Relaxed);
    }

    fn subject(&self) -> String {
        format!("the generated code of process {}", self.pid)
    }

    /// Reads the copy that the recorder kept, or else the process's own file. That one may still
    /// grow, so only what it holds now is read.
    fn load<T>(
        &self,
        cache_name: &str,
        path: &Path,
        parse: impl Fn(io::Take<File>) -> io::Result<T>,
    ) -> Loaded<T> {
        let context = &self.context;
        let in_cache = |name: &str| context.cache_path(context.in_recording_entry(name));
        let began = lock(&context.jit_processes).get(&self.pid).and_then(|process| process.began);
        let dated = began.and_then(|began| in_cache(&cache::dated(cache_name, began)));
        let kept = dated.filter(|path| path.exists()).or_else(|| in_cache(cache_name));
        for (path, is_kept) in
            kept.map(|kept| (kept, true)).into_iter().chain([(context.rooted(path), false)])
        {
            let parsed = open_regular(&path).and_then(|file| {
                let metadata = file.metadata()?;
                // What lies under --symfs is the user's own choice.
                let is_trusted = is_kept || context.options.symfs.is_some();
                match (!is_trusted).then(|| self.objection(&path, &metadata)).flatten() {
                    Some(objection) => Ok(Err(objection)),
                    None => parse(file.take(metadata.len())).map(Ok),
                }
            });
            let looked =
                |outcome: &str| context.diagnostics.looked(self.subject(), path.display(), outcome);
            let problem = match parsed {
                Ok(Ok(parsed)) => return Ok((parsed, path)),
                Ok(Err(objection)) => objection,
                Err(cause)
                    if cause.kind() == io::ErrorKind::NotFound || is_kept && !path.exists() =>
                {
                    looked("no such file");
                    continue;
                }
                Err(cause) => format!("cannot be read ({cause}), so JIT frames have no names"),
            };
            looked(&problem);
            self.warn(&path, &problem);
            return Err(true);
        }
        Err(false)
    }

    /// A recording without notes tells no user, and of a process's start only whether it was seen.
    fn objection(&self, path: &Path, file: &Metadata) -> Option<String> {
        if let Some(process) = lock(&self.context.jit_processes).get(&self.pid) {
            return process.objection(file);
        }
        let began =
            self.context.options.started_at.filter(|_| self.was_born_in_recording.load(Relaxed));
        let objection = JitProcess { began, ..JitProcess::default() }.objection(file);
        let owner = file.uid();
        if objection.is_none() && owner != 0 && owner != rustix::process::geteuid().as_raw() {
            let doubt = format!(
                "belongs to uid {owner}, and the recording does not say whose process {} was; its \
                 names are right only if it was that user's",
                self.pid
            );
            self.warn(path, &doubt);
        }
        objection
    }

    fn warn(&self, path: &Path, problem: &str) {
        self.context.diagnostics.warn(format!("{} {problem}", path.display()));
    }

    fn map_path(&self) -> PathBuf {
        Path::new("/tmp").join(cache::jit_map_name(self.pid))
    }

    fn map(&self) -> &Loaded<JitMap> {
        self.map.get_or_init(|| {
            let (map, path) =
                self.load(&cache::jit_map_name(self.pid), &self.map_path(), |mut file| {
                    if file.limit() > LARGEST_MAP {
                        return Err(io::Error::other("it is over 1 GiB"));
                    }
                    let mut text = Vec::new();
                    file.read_to_end(&mut text)?;
                    Ok(JitMap::parse(text))
                })?;
            if let Some(problem) = map.problem() {
                self.warn(&path, &problem);
            }
            Ok((map, path))
        })
    }

    fn dump(&self) -> Option<&JitDump> {
        let own_path = self.dump_path.as_ref()?;
        let load = || {
            let parse = |file| JitDump::parse(BufReader::new(file));
            let loaded = self.load(&cache::jit_dump_name(self.pid), own_path, parse);
            match &loaded {
                Ok((dump, path)) if dump.is_cut => self.warn(
                    path,
                    "ends in a damaged record, so the last JIT functions have no names",
                ),
                Err(false) => self.context.diagnostics.missing(own_path.display()),
                _ => {}
            }
            loaded
        };
        self.dump.get_or_init(load).as_ref().ok().map(|(dump, _)| dump)
    }

    pub fn preload(&self) {
        if self.dump().is_none() {
            let _ = self.map();
        }
    }

    /// The remedy, if the dump is known to be on another clock than the samples.
    fn clock_remedy(&self, dump: &JitDump) -> Option<&'static str> {
        let options = &self.context.options;
        let start = options.started_on_clock.filter(|_| self.was_born_in_recording.load(Relaxed));
        let ends_before_its_process = (dump.times.zip(start))
            .is_some_and(|((_, last), start)| last.saturating_add(LONGEST_DELAY) < start);
        if dump.counts_cycles {
            Some(
                "have the runtime log CLOCK_MONOTONIC, not cycles (unset JITDUMP_USE_ARCH_TIMESTAMP)",
            )
        } else if !options.monotonic_clock {
            Some("record with -k mono")
        } else {
            ends_before_its_process.then_some(SAME_CLOCK)
        }
    }

    pub fn version_at(&self, address: u64, time: u64) -> u32 {
        let Some(dump) = self.dump().filter(|dump| self.clock_remedy(dump).is_none()) else {
            return 0;
        };
        if time != 0
            && dump.times.is_some_and(|(first, _)| time.saturating_add(LONGEST_DELAY) < first)
        {
            self.has_early_sample.store(true, Relaxed);
            return 0;
        }
        if dump.reuses_addresses { dump.version_at(address, time) } else { 0 }
    }

    pub fn symbol(&self, address: u64, version: u32) -> Option<Symbol> {
        let in_dump = self.dump().and_then(|dump| dump.symbol(address, version));
        let symbol = in_dump.or_else(|| match self.map() {
            Ok((map, _)) => map.symbol(address),
            Err(was_there) => {
                if self.dump().is_none() {
                    self.context.diagnostics.found_no_names(self.subject());
                }
                if !was_there && !self.has_dump() {
                    self.context.diagnostics.warn(NO_MAP.into());
                }
                None
            }
        });
        lock(&self.asked).insert(address, symbol.is_some());
        symbol
    }

    /// The unwind record of the code at `address` at `time`, or in the recorder of the newest.
    pub fn unwinding(&self, address: u64, time: u64) -> Option<Unwinding> {
        self.dump_path.as_ref()?;
        if let Some(follower) = &mut *lock(&self.follower) {
            return follower.unwinding(address);
        }
        let dump = self.dump().filter(|dump| dump.has_unwind_records)?;
        dump.unwinding(address, self.version_at(address, time))
    }

    pub fn symbol_in_dump(&self, address: u64) -> Option<Symbol> {
        self.dump()?.symbol(address, 0)
    }

    pub fn code(&self, address: u64, version: u32) -> Result<Code, String> {
        const UNLOGGED: &str = "only a jitdump holds generated code; have the runtime write one, as \
            `node --perf-prof` does, and record with -k mono";
        let dump = self.dump().and(self.dump.get()).and_then(|loaded| loaded.as_ref().ok());
        let (dump, path) = dump.ok_or(UNLOGGED)?;
        let (position, size) = dump.bytes_of(address, version).ok_or(UNLOGGED)?;
        let instruction_set = InstructionSet::of(dump.machine)?;
        let mut bytes = vec![0; code::checked_size(size)? as usize];
        let read = open_regular(path).and_then(|file| file.read_exact_at(&mut bytes, position));
        read.map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        Ok(Code { instruction_set, offset: address, address, bytes, built_by: None })
    }

    /// What only shows once every frame has been looked up.
    pub fn doubts(&self) -> Vec<String> {
        let dump = self.dump.get().and_then(|dump| dump.as_ref().ok()).map(|(dump, _)| dump);
        let path = match (&self.dump_path, dump, self.map.get()) {
            (Some(path), Some(_), _) => path.clone(),
            (_, _, Some(Ok(_))) => self.map_path(),
            _ => return Vec::new(),
        };
        let (path, mut doubts) = (path.display(), Vec::new());
        let is_early = self.has_early_sample.load(Relaxed);
        if let Some(remedy) =
            dump.and_then(|dump| self.clock_remedy(dump)).or(is_early.then_some(SAME_CLOCK))
        {
            doubts.push(format!(
                "{path} is on another clock than the samples, so an address shows its newest code, \
                 whatever it held when sampled; {remedy}"
            ));
        }
        let (named, all) = self.coverage();
        if named * 2 < all {
            doubts.push(format!(
                "{path} names only {named} of the {all} places that were sampled in generated code; \
                 have the runtime write it from its start, or again at the end of the recording (for \
                 Java, `jcmd PID Compiler.perfmap`)"
            ));
        }
        if lock(&self.context.jit_processes)
            .get(&self.pid)
            .is_some_and(|process| process.has_namesake)
        {
            doubts.push(format!(
                "several processes with generated code had the id {}, and all are named by the last {path}",
                self.pid
            ));
        }
        doubts
    }

    /// How many addresses had a name, and how many there were.
    fn coverage(&self) -> (usize, usize) {
        let asked = lock(&self.asked);
        // A return address is looked up a byte early, and only on a miss as it is.
        let is_retried = |address: u64| asked.contains_key(&address.wrapping_add(1));
        let unnamed =
            asked.iter().filter(|&(&address, &is_named)| !is_named && !is_retried(address));
        let named = asked.values().filter(|&&is_named| is_named).count();
        (named, named + unnamed.count())
    }

    pub fn members(&self) -> Vec<Member> {
        let member = |name: String, path: &PathBuf| {
            let contents = Contents::growing(open_regular(path).ok()?).ok()?;
            Some(Member::new(
                self.context.in_recording_entry(&name)?,
                Path::new(&name),
                Arc::new(contents),
            ))
        };
        let map = self
            .map
            .get()
            .and_then(|map| member(cache::jit_map_name(self.pid), &map.as_ref().ok()?.1));
        let dump = self
            .dump
            .get()
            .and_then(|dump| member(cache::jit_dump_name(self.pid), &dump.as_ref().ok()?.1));
        map.into_iter().chain(dump).collect()
    }
}
