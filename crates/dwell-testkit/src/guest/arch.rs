//! What differs between the guest's architectures.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::needs::{find_tool, tool_cache};
use crate::{Run, Scratch, dwell_binary, has_tool, repository, skip};

const ARM_LOADER: &str = "/lib/ld-linux-aarch64.so.1";
const ARM_LIBRARIES: [&str; 2] = ["lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu"];
const ARM_PROGRAMS: [&str; 4] = ["usr/bin", "usr/sbin", "bin", "sbin"];

/// The guest's processor. The host's is x86-64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    pub(super) fn qemu(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86_64",
            Self::Aarch64 => "qemu-system-aarch64",
        }
    }

    pub(super) fn qemu_arguments(self) -> &'static str {
        match self {
            Self::X86_64 => "",
            // A server's core with a PMU, which is far quicker to emulate than `max`.
            Self::Aarch64 => "-machine virt -cpu neoverse-n1",
        }
    }

    pub(super) fn kernel_arguments(self) -> &'static str {
        match self {
            Self::X86_64 => "console=ttyS0 no_timer_check tsc=reliable",
            Self::Aarch64 => "console=ttyAMA0",
        }
    }

    /// What the names of its compilers and binutils begin with.
    pub(crate) fn tool_prefix(self) -> &'static str {
        match self {
            Self::X86_64 => "",
            Self::Aarch64 => "aarch64-linux-gnu-",
        }
    }

    /// Whether the host has the emulator and the guest's programs. Announces the skip if not.
    #[track_caller]
    pub(super) fn is_available(self) -> bool {
        if !cfg!(target_arch = "x86_64") {
            skip("the guest needs an x86-64 host");
            return false;
        }
        has_tool(self.qemu())
            && match self {
                Self::X86_64 => has_tool("busybox"),
                Self::Aarch64 => {
                    has_tool("aarch64-linux-gnu-gcc") && fetch("fetch-arm-root", &self.root())
                }
            }
    }

    /// `DWELL_GUEST_KERNEL` or the distribution's, fetched on first use. For aarch64, `DWELL_ARM_KERNEL`.
    #[track_caller]
    pub(super) fn usual_kernel(self) -> Option<PathBuf> {
        match (self, std::env::var_os("DWELL_GUEST_KERNEL")) {
            (Self::Aarch64, _) => path_in("DWELL_ARM_KERNEL"),
            (Self::X86_64, Some(path)) => Some(path.into()),
            (Self::X86_64, None) => {
                Some(tool_cache().join("vmlinuz")).filter(|path| fetch("fetch-guest-kernel", path))
            }
        }
    }

    /// The binary under test. For aarch64, `DWELL_ARM_BINARY`.
    #[track_caller]
    pub(super) fn usual_dwell(self) -> Option<PathBuf> {
        match self {
            Self::X86_64 => Some(dwell_binary()),
            Self::Aarch64 => path_in("DWELL_ARM_BINARY"),
        }
    }

    /// The directory on the host under which its programs and libraries lie.
    pub fn root(self) -> PathBuf {
        match self {
            Self::X86_64 => "/".into(),
            Self::Aarch64 => tool_cache().join("arm-root"),
        }
    }

    /// An absolute path stands for itself.
    pub(super) fn find_program(self, program: &Path) -> Option<PathBuf> {
        match self {
            Self::X86_64 => find_tool(&program.to_string_lossy()),
            Self::Aarch64 => self.find_in(&ARM_PROGRAMS, program),
        }
    }

    fn find_in(self, directories: &[&str], name: &Path) -> Option<PathBuf> {
        let mut paths = directories.iter().map(|directory| self.root().join(directory).join(name));
        paths.find(|path| path.is_file())
    }

    /// The libraries that a program loads, by their paths in the guest.
    pub(super) fn libraries(self, program: &Path) -> BTreeSet<PathBuf> {
        if self == Self::X86_64 {
            // ldd fails on a static program, which needs nothing.
            let listed = Scratch::new().command("ldd").arg(program).outcome().stdout;
            let paths = listed.split_whitespace().filter(|word| word.starts_with('/'));
            return paths.map(PathBuf::from).collect();
        }
        let (mut libraries, mut pending) = (BTreeSet::new(), vec![program.to_owned()]);
        while let Some(file) = pending.pop() {
            let listed = Scratch::new().tool("aarch64-linux-gnu-readelf", "-d").arg(file).outcome();
            for line in listed.stdout.lines().filter(|line| line.contains("(NEEDED)")) {
                let name = line.split(['[', ']']).nth(1).expect(line);
                let found = self.find_in(&ARM_LIBRARIES, name.as_ref()).expect(name);
                let inside = found.strip_prefix(self.root()).expect("a path in the root");
                libraries.insert(ARM_LOADER.into());
                if libraries.insert(Path::new("/").join(inside)) {
                    pending.push(found);
                }
            }
        }
        libraries
    }
}

#[track_caller]
fn path_in(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        skip(&format!("it needs {variable}; make arm sets it"));
    }
    path
}

/// Runs a script that does nothing once `path` is there. Announces the skip if it fails.
#[track_caller]
fn fetch(script: &str, path: &Path) -> bool {
    let fetch = Command::new(repository().join("scripts").join(script)).arg(path).outcome();
    if fetch.code != 0 {
        skip(&format!("{script} failed: {}", fetch.stderr.trim()));
    }
    fetch.code == 0
}
