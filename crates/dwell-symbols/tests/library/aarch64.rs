//! Made-up stacks, unwound through a cross-assembled library.

use dwell_symbols::{AddressSpace, Base, Basis, End, Machine, Registers, SimpleRule, Unwinder};
use dwell_testkit::has_tool;

use super::*;

const BASE: u64 = 0x5500_0000_0000;
const JIT: u64 = 0x6600_0000_0000;
const SP: u64 = 0x7f00_0000_0000;
const SIGNATURE: u64 = 0x005a << 48;

struct Process {
    scratch: Scratch,
    file: Arc<Binary>,
    jit: Arc<Binary>,
}

impl AddressSpace for Process {
    fn find(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        match address {
            BASE..JIT => Some((&self.file, address - BASE)),
            JIT..SP => Some((&self.jit, address)),
            _ => None,
        }
    }
}

impl Process {
    fn new() -> Option<Self> {
        if !(has_tool("clang") && has_tool("ld.lld")) {
            return None;
        }
        let scratch = Scratch::new();
        scratch.write("a.S", include_str!("programs/aarch64.S"));
        scratch
            .tool("clang", "--target=aarch64-linux-gnu -nostdlib -shared -fuse-ld=lld a.S -o a.so")
            .succeeds();
        let (library, file) = open(&source_of(&scratch.join("a.so")), Options::default());
        Some(Self { scratch, file, jit: library.binary(Source::JitMap { pid: -1 }) })
    }

    fn at(&self, label: &str) -> u64 {
        BASE + offset_of(&self.scratch.join("a.so"), label)
    }

    /// `words` gives the stack's contents by offset.
    fn unwind(&self, [pc, fp, lr]: [u64; 3], words: &[(usize, u64)]) -> (Vec<u64>, End) {
        let mut stack = [0xee; 1024];
        for &(offset, word) in words {
            stack[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
        }
        let machine = Machine::Aarch64;
        let values = [0; 29].into_iter().chain([fp, lr, SP, pc]);
        let registers =
            Registers::from_perf(machine, machine.perf_register_mask(), values).unwrap();
        let mut chain = Vec::new();
        let end = Unwinder::default().unwind(&registers, &stack, self, &mut chain);
        (chain, end)
    }
}

#[test]
fn link_register_signed_addresses_signals_and_jit_code() {
    let Some(process) = Process::new() else { return };
    let [leaf, caller, start, sigreturn] =
        ["leaf", "after_leaf", "after_signing", "sigreturn"].map(|label| process.at(label));

    let plain = process.unwind([leaf, SP, caller], &[(8, start | SIGNATURE)]);
    assert_eq!(plain, (vec![leaf, caller, start], End::Complete));

    // `leaf` interrupts itself. The signal frame holds x29, x30, sp and pc from offset 544.
    let frame = [(544, SP + 640), (552, caller), (560, SP + 640), (568, leaf), (648, start)];
    let signalled = process.unwind([leaf, 0, sigreturn], &frame);
    assert_eq!(signalled, (vec![leaf, sigreturn + 1, leaf + 1, caller, start], End::Complete));

    // The JIT frame's record is not at its top, so only the next record locates the caller's frame.
    let jitted = process.unwind([JIT, SP + 16, 0], &[(16, SP + 96), (24, caller), (104, start)]);
    assert_eq!(jitted, (vec![JIT, caller, start], End::Complete));
}

#[test]
fn a_chain_of_frame_pointers_lacks_the_caller_until_the_record_is_linked() {
    let Some(process) = Process::new() else { return };
    let [leaf, signing, caller, start] =
        ["leaf", "signing", "after_leaf", "after_signing"].map(|label| process.at(label));
    let skipped = |pc, link| Unwinder::default().skipped_caller(pc, link, &process);
    assert_eq!(skipped(leaf, caller), Some(caller));
    let in_prologue = [0, 4, 8, 12].map(|offset| skipped(signing + offset, start | SIGNATURE));
    assert_eq!(in_prologue, [Some(start), Some(start), Some(start), None]);
    // No call precedes the first, and nothing is known of the second's code.
    assert_eq!([skipped(leaf, signing + 4), skipped(JIT, caller)], [None, None]);
}

#[test]
#[ignore = "make arm"]
fn instructions_give_the_rules_of_the_c_librarys_tables() {
    let (scratch, libc) = (Scratch::new(), Path::new("/usr/aarch64-linux-gnu/lib/libc.so.6"));
    let without_tables = "-R .eh_frame -R .eh_frame_hdr -R .note.gnu.build-id -R .gnu_debuglink";
    scratch.tool("aarch64-linux-gnu-objcopy", without_tables).arg(libc).arg("bare").succeeds();
    let rules = |path: &Path| {
        let (_library, binary) = open(&source_of(path), Options::default());
        let (runs, _) =
            Unwinder::default().simple_rules(&binary, 0x30000..0xd0000, Machine::Aarch64);
        let each = |(length, rule, basis)| std::iter::repeat_n((rule, basis), length as usize);
        Vec::from_iter(runs.into_iter().flat_map(each).step_by(4))
    };
    // After a load or a store of x30, the register and its slot are both right until the next call.
    // The compiler's tables change from one to the other at any instruction in between.
    let code = std::fs::read(libc).unwrap();
    let has_both = |offset: usize| {
        let before = code[..offset].as_chunks().0.iter().rev().map(|it| u32::from_le_bytes(*it));
        let is_jump = |word: &u32| word >> 26 & 0x1f == 5 || word >> 25 == 0x6b;
        before.take_while(|word| !is_jump(word)).any(|word| {
            let is_pair = word & 0xfe00_0000 == 0xa800_0000;
            (is_pair || word >> 25 == 0x7c) && word & 31 == 30 || is_pair && word >> 10 & 31 == 30
        })
    };
    let (mut right, mut wrong, mut all) = (0, 0, 0);
    let pairs = rules(libc).into_iter().zip(rules(&scratch.join("bare")));
    for (offset, ((table, source), (read, basis))) in (0x30000..).step_by(4).zip(pairs) {
        let SimpleRule::Offsets { base: Base::StackPointer, cfa, return_address, .. } = table
        else {
            continue;
        };
        let agrees = matches!(read, SimpleRule::Offsets { cfa: size, return_address: slot, .. }
            if size == cfa
                && (slot == return_address || slot.xor(return_address).is_some() && has_both(offset)));
        if source == Basis::Tables {
            all += 1;
            right += usize::from(agrees);
            wrong += usize::from(!agrees && basis != Basis::Guess);
        }
    }
    println!("of {all} instructions, {right} are right and {wrong} wrong without being a guess");
    assert!(all > 100_000 && right * 100 > all * 90 && wrong * 500 < all);
}

#[test]
fn a_plt_stub_has_a_name_and_a_caller() {
    let Some(process) = Process::new() else { return };
    let stub = (process.at("sigreturn")..)
        .step_by(4)
        .take(32)
        .find(|at| name(&process.file, at - BASE) == "imported@plt");
    let (stub, caller, start) =
        (stub.unwrap(), process.at("after_leaf") + 4, process.at("after_signing"));
    assert_eq!(
        process.unwind([stub, SP, caller], &[(8, start)]),
        (vec![stub, caller, start], End::Complete)
    );
}
