#![cfg(target_arch = "x86_64")]

use std::ops::Range;

use dwell_symbols::{AddressSpace, Base, End, Machine, Registers, SimpleRule, Unwinder};
use dwell_testkit::{compile, has_tool};

use super::*;

/// A process stopped at the end of a known chain of calls.
struct Snapshot {
    library: Library,
    registers: Registers,
    stack: Vec<u8>,
    maps: Vec<(Range<u64>, u64, Arc<Binary>)>,
}

impl AddressSpace for Snapshot {
    fn find(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        let (range, offset, binary) = self.maps.iter().find(|map| map.0.contains(&address))?;
        Some((binary, address - range.start + offset))
    }
}

fn program(flags: &[&str]) -> PathBuf {
    compile("snapshot.c", include_str!("programs/snapshot.c"), flags)
}

impl Snapshot {
    fn take(program: &Path, mode: &str) -> Self {
        let output = Scratch::new().tool(program, mode).succeeds().stdout;
        let mut lines = output.lines();
        let values: Vec<u64> = lines.next().unwrap().split(' ').map(number).collect();
        let stack = lines.next().unwrap();
        let stack =
            (0..stack.len()).step_by(2).map(|at| number(&stack[at..at + 2]) as u8).collect();
        let library = Library::new(Options::default());
        let map = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (start, end) = fields[0].split_once('-').unwrap();
            let source = match fields.get(5) {
                Some(&"[vdso]") => {
                    Source::Vdso { build_id: dwell_symbols::vdso_build_id().unwrap() }
                }
                Some(path) if path.starts_with('/') => source_of(Path::new(path)),
                _ => Source::JitMap { pid: -1 },
            };
            (number(start)..number(end), number(fields[2]), library.binary(source))
        };
        let maps = lines.filter(|line| line.contains("xp ")).map(map).collect();
        // BX, BP, SP and IP in perf's numbering.
        let registers = Registers::from_perf(Machine::X86_64, 0b1_1100_0010, values).unwrap();
        Self { library, registers, stack, maps }
    }

    fn unwind(&self, stack_size: usize) -> (Vec<String>, End) {
        let mut chain = Vec::new();
        let end = Unwinder::default().unwind(
            &self.registers,
            &self.stack[..stack_size],
            self,
            &mut chain,
        );
        let named = chain.iter().enumerate().map(|(depth, address)| {
            let (binary, offset) = self.find(address - u64::from(depth > 0)).unwrap();
            name(binary, offset)
        });
        (named.collect(), end)
    }

    /// `*` stands for a frame whose name depends on the system.
    #[track_caller]
    fn assert_chain(&self, expected: &str) {
        let (names, end) = self.unwind(self.stack.len());
        let mut pairs = expected.split(' ').zip(&names);
        assert!(pairs.all(|(expected, name)| expected == "*" || expected == name), "{names:?}");
        assert_eq!((names.last().unwrap().as_str(), end), ("_start", End::Complete), "{names:?}");
        assert_eq!(self.library.warnings().len(), usize::from(expected.contains('?')));
    }

    fn rules(&self) -> Vec<SimpleRule> {
        let (mut unwinder, mut chain) = (Unwinder::default(), Vec::new());
        unwinder.unwind(&self.registers, &self.stack, self, &mut chain);
        let rules = chain.iter().enumerate().map(|(depth, address)| {
            let (binary, offset) = self.find(address - u64::from(depth > 0)).unwrap();
            unwinder.simple_rules(binary, offset..offset + 1, Machine::X86_64).0[0].1
        });
        rules.collect()
    }
}

#[test]
fn every_linker_and_kind_of_executable() {
    for linker in ["bfd", "lld", "mold"] {
        if !has_tool(&format!("ld.{linker}")) {
            continue;
        }
        for kind in ["-pie", "-no-pie", "-static"] {
            let program = program(&[&format!("-fuse-ld={linker}"), kind]);
            Snapshot::take(&program, "plain").assert_chain("snapshot choose main");
        }
        let scratch = Scratch::new();
        let library = program(&[&format!("-fuse-ld={linker}"), "-shared", "-fPIC"]);
        scratch.tool("cc", "-o shared").arg(library).succeeds();
        Snapshot::take(&scratch.join("shared"), "plain").assert_chain("snapshot choose main");
    }
}

#[test]
fn signals_expressions_the_vdso_and_jit_code() {
    let program = program(&[]);
    for (mode, chain) in [
        ("realigned", "snapshot realigned choose main"),
        ("by-register", "snapshot by_register choose main"),
        ("signal", "snapshot handler * trap choose main"),
        ("bare-signal", "snapshot handler bare_return trap choose main"),
        ("vdso", "snapshot handler * __vdso_time choose main"),
        ("jit", "snapshot ? through_jit choose main"),
    ] {
        Snapshot::take(&program, mode).assert_chain(chain);
    }
}

#[test]
fn debug_frame_serves_from_a_debug_file() {
    let scratch = Scratch::new();
    let program = scratch.install(program(&["-fno-asynchronous-unwind-tables"]));
    scratch.sh("objcopy --only-keep-debug snapshot s.debug; objcopy -S --add-gnu-debuglink=s.debug snapshot").succeeds();
    Snapshot::take(&program, "plain").assert_chain("snapshot choose main");
}

#[test]
fn a_short_copy_is_cut_and_asks_for_what_the_next_frame_needs() {
    let snapshot = Snapshot::take(&program(&[]), "signal");
    let (whole, _) = snapshot.unwind(snapshot.stack.len());
    let mut size = 0;
    for frames in 1..whole.len() {
        let (names, End::Cut { needed }) = snapshot.unwind(size) else {
            panic!("not cut at {size}")
        };
        assert_eq!(names, whole[..frames]);
        size = needed as usize;
    }
    assert_eq!(snapshot.unwind(size), (whole, End::Complete));
}

#[test]
fn after_clone_the_parent_has_a_caller_and_the_child_has_none() {
    let code = ".text\ncall *%rax\ncaller: hlt\nmov $435, %eax\nsyscall\nafter: ret\n";
    let library = compile("clone.S", code, &["-shared", "-nostdlib", "-Wl,-e,0"]);
    let [caller, after] = ["caller", "after"].map(|label| offset_of(&library, label));
    let mut process = Snapshot::take(&program(&[]), "plain");
    process.maps = vec![(0..1 << 20, 0, process.library.binary(source_of(&library)))];
    for (result, expected) in [(7, vec![after, caller]), (0, vec![after])] {
        // AX, BP, SP and IP.
        let registers =
            Registers::from_perf(Machine::X86_64, 0b1_1100_0001, [result, 0, 0x8000, after]);
        let mut chain = Vec::new();
        let end = Unwinder::default().unwind(
            &registers.unwrap(),
            &caller.to_le_bytes(),
            &process,
            &mut chain,
        );
        assert_eq!((chain, end), (expected, End::Complete));
    }
}

#[test]
fn a_missing_binary_ends_the_walk_and_is_reported() {
    let scratch = Scratch::new();
    let program = scratch.install(program(&[]));
    let snapshot = Snapshot::take(&program, "plain");
    std::fs::remove_file(&program).unwrap();
    assert_eq!(snapshot.unwind(snapshot.stack.len()), (vec!["?".into()], End::Failed));
    assert_warns_once(&snapshot.library, program.to_str().unwrap());
}

#[test]
fn rules_are_simplified_for_a_walker_of_three_registers() {
    let program = program(&[]);
    let rules = Snapshot::take(&program, "signal").rules();
    let entry = SimpleRule::Offsets {
        base: Base::StackPointer,
        cfa: 8,
        return_address: Some(-8),
        frame_pointer: None,
    };
    assert_eq!(rules[2..4], [SimpleRule::Signal { pc: 168, sp: 160, fp: 120 }, entry]);
    assert_eq!(rules.last(), Some(&SimpleRule::Outermost));
    assert_eq!(Snapshot::take(&program, "jit").rules()[1], SimpleRule::FramePointer);
    assert_eq!(Snapshot::take(&program, "realigned").rules()[1], SimpleRule::Inexpressible);
}
