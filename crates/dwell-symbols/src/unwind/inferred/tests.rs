//! The rules from instructions, against the tables that a compiler wrote for the same code.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use dwell_testkit::{Run, Scratch};
use proptest::prelude::*;

use super::*;
use crate::elf::Elf;
use crate::unwind::rule::Value;
use crate::unwind::{Machine, Tables};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Right,
    RightGuess,
    WrongGuess,
    Wrong,
    NoRule,
}

/// Judges every `stride`th instruction whose table goes by the stack pointer.
fn judge(path: &Path, stride: usize) -> BTreeMap<Verdict, usize> {
    let elf = Elf::open(path, &Arc::default()).unwrap();
    let (tables, machine) = (Tables::eh_frame(&elf).unwrap(), Machine::X86_64.description());
    let section = elf.section(".text").unwrap();
    let (memo, scratch) = (&mut Memo::default(), &mut gimli::UnwindContext::new());
    let text = &mut Text { contents: &elf.contents, segments: &elf.segments, memo };
    let all = text.sweep(section.address..section.address + section.size);
    let mut verdicts = BTreeMap::new();
    for address in all.iter().filter(|it| !it.is_padding).step_by(stride).map(|it| it.start) {
        let Some((truth, _)) = tables.row(address, machine, scratch) else { continue };
        if !matches!(truth.cfa, Cfa::RegisterPlus(SP, _))
            || !matches!(truth.return_address, Value::AtCfaPlus(-8))
        {
            continue;
        }
        let verdict = match infer(text, address, || None) {
            None => Verdict::NoRule,
            // Which register is the better one to go by cannot be told without running it.
            Some(Inferred { row: Some(row), .. }) if !is_by_sp(&row) => continue,
            Some(Inferred { row, is_guess }) => {
                let slot = |row: &Row| match row.value_of(FP) {
                    Some(&Value::AtCfaPlus(offset)) => Some(offset),
                    _ => None,
                };
                // Between its push and its first change, either place holds the frame pointer.
                let is_right = row.is_some_and(|row| {
                    row.cfa == truth.cfa && slot(&row).zip(slot(&truth)).is_none_or(|(a, b)| a == b)
                });
                match (is_right, is_guess) {
                    (true, false) => Verdict::Right,
                    (true, true) => Verdict::RightGuess,
                    (false, true) => Verdict::WrongGuess,
                    (false, false) => Verdict::Wrong,
                }
            }
        };
        *verdicts.entry(verdict).or_default() += 1;
    }
    verdicts
}

#[test]
fn the_c_library_without_its_tables_and_symbols_gets_the_same_rules() {
    let libc = Scratch::new().tool("cc", "-print-file-name=libc.so.6").succeeds().stdout;
    let verdicts = judge(Path::new(libc.trim()), 97);
    let (count, all) =
        (|it| verdicts.get(&it).map_or(0, |it| *it), verdicts.values().sum::<usize>());
    let right = count(Verdict::Right) + count(Verdict::RightGuess);
    assert!(all > 500 && 100 * right > 98 * all, "{verdicts:?}");
    assert!(20 * count(Verdict::RightGuess) < all, "{verdicts:?}");
    assert!(500 * count(Verdict::Wrong) < all, "{verdicts:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each step pushes a register or makes room, and the epilogue undoes them all.
    #[test]
    fn every_instruction_of_a_made_up_function_has_its_frame_size(
        steps in prop::collection::vec(prop_oneof![Just(0u8), (1..15u8).prop_map(|it| it * 8)], 0..12),
        returns in any::<bool>(),
    ) {
        let (mut code, mut sizes, mut size) = (Vec::new(), Vec::new(), 8);
        let undone = steps.iter().rev().filter(|_| returns).map(|&step| (step, false));
        for (step, grows) in steps.iter().map(|&step| (step, true)).chain(undone) {
            sizes.push((code.len(), size));
            match (step, grows) {
                (0, _) => code.push(if grows { 0x53 } else { 0x5b }),
                (_, _) => code.extend([0x48, 0x83, if grows { 0xec } else { 0xc4 }, step]),
            }
            size += i32::from(step.max(8)) * if grows { 1 } else { -1 };
        }
        sizes.push((code.len(), size));
        code.extend(if returns { &[0xc3][..] } else { &[0xeb, 0xfe] });

        let scratch = Scratch::new();
        let bytes: String = code.iter().map(|byte| format!(".byte {byte}\n")).collect();
        scratch.write("f.s", format!(".globl _start\n_start:\n{bytes}"));
        scratch.sh("as f.s -o f.o && ld f.o -o f").succeeds();
        let elf = Elf::open(&scratch.join("f"), &Arc::default()).unwrap();
        let text = &mut Text { contents: &elf.contents, segments: &elf.segments, memo: &mut Memo::default() };
        for (offset, size) in sizes {
            let entry = || Some(Entry { address: elf.entry, has_size: true });
            let found = infer(text, elf.entry + offset as u64, entry).unwrap();
            prop_assert!(!found.is_guess && found.row.unwrap().cfa == Cfa::RegisterPlus(SP, size));
        }
    }
}
