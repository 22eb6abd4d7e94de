//! Names of code that a process generated while it ran.

pub(crate) mod dump;
pub(crate) mod map;

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use self::dump::JitDump;
use self::map::JitMap;
use crate::Symbol;
use crate::cache::{self, Member};
use crate::elf::Contents;
use crate::library::Context;
use crate::root::open_regular;

const LARGEST_MAP: u64 = 1 << 30;
const NO_MAP: &str = "generated code has no names without a /tmp/perf-PID.map; have the runtime \
    write one, as `node --perf-basic-prof` does";

pub(crate) struct Jit {
    context: Arc<Context>,
    pid: i32,
    dump_path: Option<PathBuf>,
    /// Each with the path that it was read from.
    map: OnceLock<Option<(JitMap, PathBuf)>>,
    dump: OnceLock<Option<(JitDump, PathBuf)>>,
}

impl Jit {
    pub fn new(context: Arc<Context>, pid: i32, dump_path: Option<PathBuf>) -> Self {
        Self { context, pid, dump_path, map: OnceLock::new(), dump: OnceLock::new() }
    }

    pub fn has_dump(&self) -> bool {
        self.dump_path.is_some()
    }

    /// Reads the copy that the recorder kept, or else the process's own file. That one may still
    /// grow, so only what it holds now is read.
    fn load<T>(
        &self,
        cache_name: &str,
        path: &Path,
        parse: impl Fn(io::Take<std::fs::File>) -> io::Result<T>,
    ) -> Option<(T, PathBuf)> {
        let context = &self.context;
        let path = context.cached_for_recording(cache_name).unwrap_or_else(|| context.rooted(path));
        let parsed = open_regular(&path).and_then(|file| {
            let length = file.metadata()?.len();
            parse(file.take(length))
        });
        match parsed {
            Ok(parsed) => return Some((parsed, path)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => {
                self.warn(&path, &format!("cannot be read ({cause}), so JIT frames have no names"))
            }
        }
        None
    }

    fn warn(&self, path: &Path, problem: &str) {
        self.context.diagnostics.warn(format!("{} {problem}", path.display()));
    }

    fn map(&self) -> Option<&JitMap> {
        let load = || {
            let name = cache::jit_map_name(self.pid);
            let own_path = Path::new("/tmp").join(&name);
            let loaded = self.load(&name, &own_path, |mut file| {
                if file.limit() > LARGEST_MAP {
                    return Err(io::Error::other("it is over 1 GiB"));
                }
                let mut text = Vec::new();
                file.read_to_end(&mut text)?;
                Ok(JitMap::parse(text))
            });
            let (map, path) = loaded?;
            if let Some(problem) = map.problem() {
                self.warn(&path, &problem);
            }
            Some((map, path))
        };
        self.map.get_or_init(load).as_ref().map(|(map, _)| map)
    }

    fn dump(&self) -> Option<&JitDump> {
        let own_path = self.dump_path.as_ref()?;
        let load = || {
            let name = cache::jit_dump_name(self.pid);
            let Some((dump, path)) =
                self.load(&name, own_path, |file| JitDump::parse(BufReader::new(file)))
            else {
                self.context.diagnostics.missing(own_path.display());
                return None;
            };
            if dump.is_cut {
                self.warn(
                    &path,
                    "ends in a damaged record, so the last JIT functions have no names",
                );
            }
            if dump.reuses_addresses && !self.shares_clock(&dump) {
                self.warn(
                    &path,
                    "has several functions at one address and is on another clock than the samples, \
                     so the newest is shown; record with -k mono",
                );
            }
            Some((dump, path))
        };
        self.dump.get_or_init(load).as_ref().map(|(dump, _)| dump)
    }

    fn shares_clock(&self, dump: &JitDump) -> bool {
        self.context.options.monotonic_clock && !dump.counts_cycles
    }

    pub fn version_at(&self, address: u64, time: u64) -> u32 {
        let dump = self.dump().filter(|dump| dump.reuses_addresses && self.shares_clock(dump));
        dump.map_or(0, |dump| dump.version_at(address, time))
    }

    pub fn symbol(&self, address: u64, version: u32) -> Option<Symbol> {
        let in_dump = self.dump().and_then(|dump| dump.symbol(address, version));
        if in_dump.is_some() {
            return in_dump;
        }
        if self.map().is_none() && !self.has_dump() {
            self.context.diagnostics.warn(NO_MAP.into());
        }
        self.map()?.symbol(address)
    }

    pub fn members(&self) -> Vec<Member> {
        let member = |name: String, path: &PathBuf| {
            let entry = cache::recording_entry(self.context.options.recording_id.as_ref()?);
            let contents = Contents::growing(open_regular(path).ok()?).ok()?;
            Some(Member::new(entry.join(&name), Path::new(&name), Arc::new(contents)))
        };
        let map =
            self.map.get().and_then(|map| member(cache::jit_map_name(self.pid), &map.as_ref()?.1));
        let dump = self
            .dump
            .get()
            .and_then(|dump| member(cache::jit_dump_name(self.pid), &dump.as_ref()?.1));
        map.into_iter().chain(dump).collect()
    }
}
