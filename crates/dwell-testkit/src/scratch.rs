//! A test's own directory, and commands that know nothing of the user's set-up.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Run;
use crate::needs::tool_directories;

const NOBODY: u32 = 65534;

/// The binary under test: `DWELL_BINARY`, or the one that cargo built beside the test.
pub fn dwell_binary() -> PathBuf {
    std::env::var_os("DWELL_BINARY").map_or_else(|| build_directory().join("dwell"), PathBuf::from)
}

/// `target/debug`, found from the test's own place in `target/debug/deps`.
pub(crate) fn build_directory() -> PathBuf {
    let test = std::env::current_exe().expect("the test's path");
    test.ancestors().nth(2).expect("a target directory").to_owned()
}

/// An empty working directory with a home directory beside it, both removed on drop.
pub struct Scratch {
    top: tempfile::TempDir,
    work: PathBuf,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        let top = tempfile::Builder::new().prefix("dwell-test-").tempdir().expect("a directory");
        let scratch = Self { work: top.path().join("work"), top };
        for directory in [&scratch.work, &scratch.home()] {
            fs::create_dir(directory).expect("a directory");
        }
        scratch
    }

    /// The working directory.
    pub fn path(&self) -> &Path {
        &self.work
    }

    /// What commands see as `HOME`. dwell's cache is below it.
    pub fn home(&self) -> PathBuf {
        self.top.path().join("home")
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.work.join(name)
    }

    /// Creates a file, with the directories above it.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a directory");
        fs::write(&path, contents).expect("a written file");
        path
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.join(name);
        match fs::read(&path) {
            Ok(contents) => contents,
            Err(error) => panic!("{}: {error}", path.display()),
        }
    }

    #[track_caller]
    pub fn read_text(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8(self.read(name)).expect("UTF-8")
    }

    /// The names in the working directory, sorted.
    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.work).expect("the directory");
        let mut names: Vec<_> =
            entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    /// Any program, to be run here with the binary under test first on its PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut directories = tool_directories();
        directories.insert(0, dwell_binary().parent().expect("a parent").to_owned());
        let mut command = Command::new(program);
        command.current_dir(&self.work).stdin(Stdio::null());
        command.env("PATH", std::env::join_paths(directories).expect("a valid PATH"));
        command.env("HOME", self.home()).env("LC_ALL", "C.UTF-8").env("TZ", "UTC");
        for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "DEBUGINFOD_URLS", "COLUMNS"] {
            command.env_remove(name);
        }
        command.env_remove("DWELL_CACHE_DIR").env_remove("DWELL_CACHE_SIZE");
        // Cargo points this at its build directories, where every workload would then search.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }

    /// `dwell` with `words` split at white space. Add paths and the like with `arg`.
    pub fn dwell(&self, words: &str) -> Command {
        self.tool(dwell_binary(), words)
    }

    /// Any program with `words` split at white space.
    pub fn tool(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = self.command(program);
        command.args(words.split_whitespace());
        command
    }

    /// A bash script that stops at the first failure, for pipes and redirections.
    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-e", "-o", "pipefail", "-c", script]);
        command
    }

    /// Copies a program into the working directory, where it runs as `./NAME`.
    pub fn install(&self, program: impl AsRef<Path>) -> PathBuf {
        let copy = self.join(program.as_ref().file_name().expect("a file name"));
        self.copy_program(program.as_ref(), &copy);
        copy
    }

    /// `dwell` as an ordinary user, for a test that runs as root. That user may not reach the
    /// checkout, so give it workloads through [`Scratch::install`].
    pub fn dwell_as_nobody(&self, words: &str) -> Command {
        let copy = self.top.path().join("dwell");
        if !copy.exists() {
            self.copy_program(&dwell_binary(), &copy);
        }
        fs::set_permissions(self.top.path(), Permissions::from_mode(0o755)).expect("a mode");
        for directory in [&self.work, &self.home()] {
            std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).expect("an owner");
        }
        let mut command = self.tool(copy, words);
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    /// A copy made by this process could still be open for writing in a child that another
    /// test is forking, and then it would not run.
    fn copy_program(&self, from: &Path, to: &Path) {
        self.tool("install", "-m 755").arg(from).arg(to).succeeds();
    }
}
