//! What a test needs of the machine. Each probe announces the skip when it answers no.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Says that the calling test is skipped, which under CI is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let under_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!under_ci, "{test} would be skipped, which CI does not allow: {reason}");
    // The test runner captures `eprintln!` and would hide this line.
    let _ = std::io::stderr().write_all(format!("skipped {test}: {reason}\n").as_bytes());
}

/// Whether the tests run as root.
#[track_caller]
pub fn has_root() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        skip("it needs root");
    }
    root
}

/// Whether a program is installed.
#[track_caller]
pub fn has_tool(name: &str) -> bool {
    let found = find_tool(name).is_some();
    if !found {
        skip(&format!("it needs {name}; scripts/install-packages test installs it"));
    }
    found
}

pub(crate) fn find_tool(name: &str) -> Option<PathBuf> {
    tool_directories().into_iter().map(|directory| directory.join(name)).find(|path| path.is_file())
}

/// The user's PATH, after the test tools that are not system packages and before root's tools.
pub(crate) fn tool_directories() -> Vec<PathBuf> {
    let tools = tool_cache();
    let mut directories = vec![tools.join("python/bin"), tools.join("node/node_modules/.bin")];
    directories.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    directories.extend(["/usr/sbin", "/sbin"].map(PathBuf::from));
    directories
}

/// Where the scripts put what they fetch for the tests.
pub fn tool_cache() -> PathBuf {
    let home = || Path::new(&std::env::var_os("HOME").unwrap_or_default()).join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("dwell-tests")
}

/// The directory of recordings from many versions of perf: `DWELL_CORPUS`, or
/// `../shared/corpus` beside the checkout.
#[track_caller]
pub fn corpus() -> Option<PathBuf> {
    let beside = || crate::repository().with_file_name("shared").join("corpus");
    let directory = std::env::var_os("DWELL_CORPUS").map_or_else(beside, PathBuf::from);
    if directory.join("expected.tsv").is_file() {
        return Some(directory);
    }
    skip(&format!("there is no corpus in {}", directory.display()));
    None
}

/// One row of the corpus's `expected.tsv`.
#[derive(Debug)]
pub struct CorpusFile {
    /// The path inside the corpus, such as `own/killed-7.2.data`.
    pub name: String,
    pub path: PathBuf,
    pub samples: u64,
    pub period_sum: Option<u64>,
    pub read_by_perf_6_1: bool,
}

/// Every recording of the corpus; none where there is no corpus.
#[track_caller]
pub fn corpus_files() -> Vec<CorpusFile> {
    let Some(directory) = corpus() else { return Vec::new() };
    let table = std::fs::read_to_string(directory.join("expected.tsv")).expect("expected.tsv");
    let parse = |row: &str| {
        let columns: Vec<_> = row.split('\t').collect();
        CorpusFile {
            name: columns[0].to_owned(),
            path: directory.join(columns[0]),
            samples: columns[1].parse().expect("a count of samples"),
            period_sum: columns[2].parse().ok(),
            read_by_perf_6_1: columns[3].contains("6.1"),
        }
    };
    table.lines().skip(1).map(parse).collect()
}
