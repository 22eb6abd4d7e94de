//! Tables written here, in each version, from programs that are made up.

use proptest::prelude::*;

use super::table::Version;
use super::*;

const TEXT: u64 = 0x40_0000;
/// The image holds the module, then the trees, then the table.
const TREES: usize = 0x200;

/// An instruction of four bytes.
#[derive(Clone, Debug)]
struct Instruction {
    frame: i32,
    line: i32,
    /// How many calls deep it is inlined.
    depth: usize,
}

/// The instruction at each depth from 0 on is the site of the next call.
fn function() -> impl Strategy<Value = Vec<Instruction>> {
    prop::collection::vec((0..1 << 20, 0..100_000, 0..4_usize), 4..20).prop_map(|code| {
        let instruction = |(index, (frame, line, depth))| Instruction {
            frame,
            line,
            depth: if index < 4 { index } else { depth },
        };
        code.into_iter().enumerate().map(instruction).collect()
    })
}

fn program() -> impl Strategy<Value = (Version, Vec<Vec<Instruction>>)> {
    let version = prop::sample::select(&[Version::Go116, Version::Go118, Version::Go120][..]);
    (version, prop::collection::vec(function(), 1..6))
}

fn put(bytes: &mut Vec<u8>, size: usize, numbers: impl IntoIterator<Item = usize>) {
    numbers.into_iter().for_each(|number| bytes.extend(&number.to_le_bytes()[..size]));
}

fn add_string(strings: &mut Vec<u8>, text: String) -> usize {
    strings.extend(text.bytes().chain([0]));
    strings.len() - text.len() - 1
}

fn add_series(bytes: &mut Vec<u8>, values: impl Iterator<Item = i32>) -> usize {
    let (start, mut previous) = (bytes.len(), -1);
    for run in values.collect::<Vec<_>>().chunk_by(i32::eq) {
        let change = run[0] - std::mem::replace(&mut previous, run[0]);
        for mut number in [(change << 1 ^ change >> 31) as usize, run.len() * 4] {
            while number >= 0x80 {
                bytes.push(number as u8 | 0x80);
                number >>= 7;
            }
            bytes.push(number as u8);
        }
    }
    bytes.push(0);
    start
}

/// The program's memory from address 0.
fn image(version: Version, functions: &[Vec<Instruction>]) -> Vec<u8> {
    let (is_old, is_new) = (version == Version::Go116, version == Version::Go120);
    let size = version.address_bytes();
    let [mut names, mut units, mut files, mut index, mut records, mut trees] =
        [(); 6].map(|()| vec![]);
    let (mut values, mut entry) = (vec![0], if is_old { TEXT as usize } else { 0 });
    let first_entry = entry;
    for (number, code) in functions.iter().enumerate() {
        put(&mut index, size, [entry, (functions.len() + 1) * 2 * size + records.len()]);
        let name = add_string(&mut names, format!("main.f{number}"));
        let tree = trees.len() + if is_old { TREES } else { 0 };
        for depth in 0..4 {
            put(&mut units, 4, [add_string(&mut files, format!("/{number}/{depth}.go"))]);
            let name = add_string(&mut names, format!("main.f{number}.{}", depth + 1));
            let call: &[_] =
                if is_new { &[0, name, depth * 4, 0] } else { &[0, 0, 0, name, depth * 4] };
            put(&mut trees, 4, call.iter().copied());
        }
        let mut series =
            |value: fn(&Instruction) -> i32| add_series(&mut values, code.iter().map(value));
        let (frames, lines) = (series(|it| it.frame), series(|it| it.line));
        let (files, calls) = (series(|it| it.depth as i32), series(|it| it.depth as i32 - 1));
        put(&mut records, size, [entry]);
        put(&mut records, 4, [name, 0, 0, frames, files, lines, 3, number * 4]);
        put(&mut records, 4, is_new.then_some(1));
        put(&mut records, 4, [4 << 24, 0, 0, calls]);
        records.resize(records.len().next_multiple_of(size), 0);
        put(&mut records, size, [0, 0, 0, tree]);
        entry += code.len() * 4;
    }
    put(&mut index, size, [entry, 0]);

    let start = (TREES + trees.len()).next_multiple_of(8);
    let (mut image, mut table, mut offset) = (Vec::new(), Vec::new(), 128);
    let magic = [0xffff_fffa, 0xffff_fff0, 0xffff_fff1][version as usize];
    put(&mut table, 8, [magic | 0x0801 << 48, functions.len(), 0]);
    put(&mut table, 8, (!is_old).then_some(0));
    put(&mut image, 8, [start]);
    let mut parts = [names, units, files, values, [index, records].concat()];
    for part in &mut parts {
        part.resize(part.len().next_multiple_of(8), 0);
        put(&mut table, 8, [offset]);
        put(&mut image, 8, [start + offset, part.len(), part.len()]);
        offset += part.len();
    }
    table.resize(128, 0);
    let text = TEXT as usize;
    put(&mut image, 8, [0, 0, 0, 0, text, text + entry - first_entry, text]);
    image.resize(if is_new { 40 * 8 } else { 38 * 8 }, 0);
    put(&mut image, 8, [TREES]);
    image.resize(TREES, 0);
    image.extend(trees);
    image.resize(start, 0);
    [image, table, parts.concat()].concat()
}

fn sample() -> Vec<u8> {
    let code: Vec<_> = (0..4).map(|depth| Instruction { frame: 8, line: 7, depth }).collect();
    image(Version::Go120, &[code.clone(), code])
}

#[test]
fn an_unknown_version_and_code_that_lies_elsewhere_are_refused() {
    let refusal = |place: usize| {
        let mut image = sample();
        image[place] += 1;
        Table::in_image(&image).err()
    };
    let table = u64_at(&sample(), 0).unwrap() as usize;
    assert_eq!(refusal(table), Some(Refusal::Version(0xffff_fff2)));
    assert_eq!(refusal(21 * 8), Some(Refusal::Layout));
}

#[test]
fn without_the_trees_inlined_code_gets_no_line() {
    let mut image = sample();
    image[40 * 8] += 4;
    let table = Table::in_image(&image).unwrap();
    let has_source = |address| table.function_at(address).unwrap().source_at(address).is_some();
    assert_eq!(
        [table.has_inlined_calls(), has_source(TEXT), has_source(TEXT + 4)],
        [false, true, false]
    );
}

#[test]
fn the_fuzzers_seed_is_a_whole_table() {
    assert_eq!(include_bytes!("seed.bin")[..], sample());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_address_has_what_was_written((version, functions) in program()) {
        let table = Table::in_image(&image(version, &functions)).unwrap();
        let mut address = TEXT;
        prop_assert!(table.function_at(address - 1).is_none());
        for (number, code) in functions.iter().enumerate() {
            let start = address;
            for instruction in code.iter().flat_map(|instruction| [instruction; 4]) {
                let function = table.function_at(address).unwrap();
                let symbol = function.symbol().unwrap();
                prop_assert_eq!((symbol.name.to_string(), symbol.start), (format!("main.f{number}"), start));
                let frame = function.frame_sizes().find(|(code, _)| code.contains(&address));
                prop_assert_eq!(frame.unwrap().1, instruction.frame);

                let line = |depth: usize| {
                    let line = if depth == instruction.depth { instruction.line } else { code[depth].line };
                    Some(crate::SourceLine { file: format!("/{number}/{depth}.go").into(), line: line as u32 })
                };
                let call = |depth| crate::Inlined { name: format!("main.f{number}.{depth}").into(), line: line(depth) };
                let inlined = (1..=instruction.depth).rev().map(call).collect();
                prop_assert_eq!(function.source_at(address), Some(crate::SourceInfo { inlined, line: line(0) }));
                address += 1;
            }
        }
        prop_assert!(table.function_at(address).is_none());
    }

    #[test]
    fn damage_causes_no_panic(
        (version, functions) in program(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0xff), any::<u8>()]), 1..40),
    ) {
        let mut image = image(version, &functions);
        for (place, byte) in changes {
            *place.get_mut(&mut image) = byte;
            crate::fuzz::go_table(&image);
        }
    }
}
