//! A virtual machine for tests that watch a whole system or change its settings.

mod arch;
mod initramfs;

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Outcome, PATIENCE, Run, Scratch};
pub use arch::Arch;
use initramfs::Initramfs;

/// With a thread for each CPU, QEMU 7.2 can keep its translation of a breakpoint that the kernel
/// has since patched away, as when a tracepoint is switched. The guest then traps there for ever.
const QEMU_ARGUMENTS: &str = "-accel tcg,thread=single -nic none -nodefaults -display none -serial stdio \
    -no-reboot -smp 2 -m 1536 -initrd initramfs \
    -drive file=results.tar,format=raw,if=none,id=results,cache=unsafe \
    -device nvme,drive=results,serial=results";
/// Emulation can stall for long on a busy host, which the kernel's timer checks would mistake.
const KERNEL_ARGUMENTS: &str = "quiet panic=-1 mitigations=off cryptomgr.notests \
    nowatchdog init_on_alloc=0 nvme_core.io_timeout=600";
const RESULTS_SIZE: u64 = 1 << 30;

/// Two emulated CPUs without a network, holding busybox, dwell and what the test adds.
///
/// Steps run in order as root in `/work`, with proc, sysfs, tracefs, cgroup2 and bpffs mounted.
/// A boot takes seconds, so let one serve many tests, through a `LazyLock`.
pub struct Guest {
    arch: Arch,
    kernel: PathBuf,
    qemu_arguments: Vec<String>,
    files: Initramfs,
    steps: Vec<String>,
}

impl Guest {
    /// The usual one, for x86-64. `None`, after announcing the skip, where the machine cannot run it.
    #[track_caller]
    pub fn new() -> Option<Self> {
        Self::of(Arch::X86_64)
    }

    /// With the usual kernel and binary for an architecture.
    #[track_caller]
    pub fn of(arch: Arch) -> Option<Self> {
        Self::with(arch, &arch.usual_kernel()?, &arch.usual_dwell()?)
    }

    /// With any kernel that has BTF and the NVMe driver built in, and any build of dwell.
    #[track_caller]
    pub fn with(arch: Arch, kernel: &Path, dwell: &Path) -> Option<Self> {
        if !arch.is_available() {
            return None;
        }
        let mut guest = Self {
            arch,
            kernel: kernel.to_owned(),
            qemu_arguments: Vec::new(),
            files: Initramfs::default(),
            steps: Vec::new(),
        };
        guest.write("/init", include_str!("init.sh"));
        guest.add_program("/bin/busybox", &arch.find_program("busybox".as_ref())?);
        guest.add_program("/usr/bin/dwell", dwell);
        Some(guest)
    }

    /// Gives QEMU further arguments. A later `-cpu` or `-smp` replaces the usual one.
    pub fn emulate(&mut self, words: &str) -> &mut Self {
        self.qemu_arguments.extend(words.split_whitespace().map(str::to_owned));
        self
    }

    /// Adds a file. A relative path is taken from `/work`.
    pub fn write(&mut self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> &mut Self {
        self.files.add(&Path::new("/work").join(path), contents.as_ref().to_vec());
        self
    }

    /// Adds a copy of one of the host's files. A relative `path` is taken from `/work`.
    pub fn copy(&mut self, from: impl AsRef<Path>, path: impl AsRef<Path>) -> &mut Self {
        let from = from.as_ref();
        let contents = fs::read(from).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
        self.write(path, contents)
    }

    /// Puts a program in `/usr/bin`, with its libraries. A bare name is looked up in [`Arch::root`].
    pub fn program(&mut self, program: impl AsRef<Path>) -> &mut Self {
        let program = program.as_ref();
        let found = self.arch.find_program(program);
        let found = found.unwrap_or_else(|| panic!("there is no {}", program.display()));
        let name = program.file_name().expect("a file name");
        self.add_program(Path::new("/usr/bin").join(name), &found);
        self
    }

    fn add_program(&mut self, path: impl AsRef<Path>, from: &Path) {
        self.copy(from, path);
        for library in self.arch.libraries(from) {
            let inside = library.strip_prefix("/").expect("an absolute path");
            self.copy(self.arch.root().join(inside), &library);
        }
    }

    /// Adds a busybox `sh -e` script. Later steps run even if it fails, and what it leaves in
    /// the background lives on.
    pub fn step(&mut self, name: &str, script: &str) -> &mut Self {
        self.write(format!("/steps/{:03}", self.steps.len()), script);
        self.steps.push(name.to_owned());
        self
    }

    /// Boots, runs the steps and brings `/work` back.
    #[track_caller]
    pub fn boot(&self) -> Boot {
        let machine = Scratch::new();
        machine.write("initramfs", self.files.encode());
        let results = machine.join("results.tar");
        fs::File::create(&results).and_then(|disk| disk.set_len(RESULTS_SIZE)).expect("a disk");
        let mut qemu = machine.tool(self.arch.qemu(), QEMU_ARGUMENTS);
        qemu.args(self.arch.qemu_arguments().split_whitespace()).args(&self.qemu_arguments);
        qemu.arg("-kernel").arg(&self.kernel).arg("-append");
        qemu.arg(format!("{} {KERNEL_ARGUMENTS}", self.arch.kernel_arguments()));
        let console = qemu.start().finish_within(4 * PATIENCE);
        assert!(console.stdout.contains("results written"), "the guest failed: {console}");

        let work = Scratch::new();
        machine.tool("tar", "-x --no-same-owner -f results.tar outcomes").succeeds();
        work.tool("tar", "-x --no-same-owner --strip-components 1 work -f").arg(results).succeeds();
        let outcome = |(number, name): (usize, &String)| {
            let file = |kind| format!("outcomes/{number:03}.{kind}");
            let code = machine.read_text(file("code")).trim().parse().expect("an exit status");
            let (stdout, stderr) = (machine.read(file("stdout")), machine.read(file("stderr")));
            (name.clone(), Outcome::new(&format!("guest step {name}"), code, stdout, &stderr))
        };
        Boot { outcomes: self.steps.iter().enumerate().map(outcome).collect(), work }
    }
}

/// What a boot left behind.
pub struct Boot {
    outcomes: Vec<(String, Outcome)>,
    /// The guest's `/work` at the end, on the host.
    pub work: Scratch,
}

impl Boot {
    /// How a step ended, whatever that was.
    #[track_caller]
    pub fn outcome(&self, step: &str) -> &Outcome {
        &self.outcomes.iter().find(|(name, _)| name == step).expect(step).1
    }

    /// How a step ended, after asserting that it succeeded.
    #[track_caller]
    pub fn succeeded(&self, step: &str) -> &Outcome {
        self.outcome(step).assert_success()
    }
}
