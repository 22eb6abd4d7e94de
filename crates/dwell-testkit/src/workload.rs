//! Programs whose behaviour is known, compiled once for all tests.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use crate::scratch::build_directory;
use crate::{Arch, Run, Scratch, repository};

/// `workloads/NAME.c`, built as distributions build programs: without frame pointers.
pub fn workload(name: &str) -> PathBuf {
    workload_with(name, &[])
}

/// `workloads/NAME.c` with further compiler flags.
pub fn workload_with(name: &str, flags: &[&str]) -> PathBuf {
    workload_by("", name, flags)
}

fn workload_by(tool_prefix: &str, name: &str, flags: &[&str]) -> PathBuf {
    let file = format!("{name}.c");
    let source = fs::read_to_string(repository().join("workloads").join(&file)).expect(&file);
    compile_by(tool_prefix, &file, &source, flags)
}

impl Arch {
    /// [`workload_with`], for a guest.
    pub fn workload(self, name: &str, flags: &[&str]) -> PathBuf {
        workload_by(self.tool_prefix(), name, flags)
    }

    /// [`compile`], for a guest.
    pub fn compile(self, file: &str, source: &str, flags: &[&str]) -> PathBuf {
        compile_by(self.tool_prefix(), file, source, flags)
    }
}

/// Compiles `source` with `-O2 -g` and `flags`. The end of `file` picks the language: `.c`,
/// `.cc`, `.S`, or `.bpf.c` for a BPF object. The result has the file's name up to the first
/// dot and is shared between tests, so change only a copy.
pub fn compile(file: &str, source: &str, flags: &[&str]) -> PathBuf {
    compile_by("", file, source, flags)
}

fn compile_by(tool_prefix: &str, file: &str, source: &str, flags: &[&str]) -> PathBuf {
    let (name, language) = file.split_once('.').expect("a file name with an extension");
    let (compiler, defaults) = match language {
        "cc" => (format!("{tool_prefix}g++"), "-pthread"),
        "bpf.c" => ("clang".to_owned(), "-target bpf -c"),
        _ => (format!("{tool_prefix}gcc"), "-pthread -fomit-frame-pointer"),
    };
    let mut hasher = DefaultHasher::new();
    (&compiler, file, source, defaults, flags).hash(&mut hasher);
    let directory = build_directory().join(format!("workloads/{:016x}", hasher.finish()));
    fs::create_dir_all(&directory).expect("a directory");

    let lock = fs::File::create(directory.join("lock")).expect("a lock file");
    rustix::fs::flock(&lock, rustix::fs::FlockOperation::LockExclusive).expect("a lock");
    let (program, done) = (directory.join(name), directory.join("done"));
    if !done.exists() {
        fs::write(directory.join(file), source).expect("a written source");
        let words = format!("-O2 -g {defaults} {file} -o {name}");
        Scratch::new().tool(compiler, &words).args(flags).current_dir(&directory).succeeds();
        fs::write(done, "").expect("a marker");
    }
    program
}

/// What `waits` measured of itself: lines of `FUNCTION on|off NANOSECONDS`.
#[derive(Debug)]
pub struct Phases {
    /// Each function that ran, with its CPU time.
    pub running: Vec<(String, u64)>,
    /// Each function that waited, with its time off the CPU.
    pub waiting: Vec<(String, u64)>,
}

impl Phases {
    /// Picks those lines out of `output`, which must hold some.
    #[track_caller]
    pub fn parse(output: &str) -> Self {
        let of_kind = |wanted: &str| -> Vec<_> {
            let phase = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
                [name, kind, time] if kind == wanted => Some((name.to_owned(), time.parse().ok()?)),
                _ => None,
            };
            output.lines().filter_map(phase).collect()
        };
        let phases = Self { running: of_kind("on"), waiting: of_kind("off") };
        assert!(phases.running.len() + phases.waiting.len() > 0, "no phases in:\n{output}");
        phases
    }

    /// The nanoseconds that `function` printed.
    #[track_caller]
    pub fn of(&self, function: &str) -> u64 {
        let mut phases = self.running.iter().chain(&self.waiting);
        phases.find(|(name, _)| name == function).expect(function).1
    }

    pub fn total_waiting(&self) -> u64 {
        self.waiting.iter().map(|(_, time)| time).sum()
    }
}
