use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fuzz::{fuzz, small_layout};
use super::methods::Body;
use super::names::Names;
use super::note::Note;
use super::peek::Bytes;
use super::streams::{Lines, Packing, Scope, Stream, decode_name};

const OUTER: u64 = 0x100;
const INNER: u64 = 0x200;
const BLOB: u64 = 0x408;
const CODE: u64 = 0x600;
const NUMBER: u32 = 77;

fn packings() -> impl Strategy<Value = Packing> {
    prop_oneof![Just(Packing::Plain), Just(Packing::WithoutZeros)]
}

fn pack(out: &mut Vec<u8>, packing: Packing, mut number: u32) {
    let last_values = 192 - packing as u32;
    for _ in 0..4 {
        if number < last_values {
            break;
        }
        number -= last_values;
        out.push(192 + (number % 64) as u8);
        number /= 64;
    }
    out.push((number + packing as u32) as u8);
}

fn put(memory: &mut Bytes, address: u64, bytes: &[u8]) {
    memory.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
}

/// A method with 20 bytes of code, whose lines are 3 and from index 10 on 5.
fn put_method(memory: &mut Bytes, at: u64, class_name: &str, name: &str, hash: u8) {
    let [body, pool, class, symbols] = [8, 0x40, 0x60, 0x70].map(|offset| at + offset);
    let (name_symbol, file_symbol) = (symbols + 0x30, symbols + 0x50);
    let pointers = [(at, body), (body, pool), (pool, class), (class, symbols), (class + 8, pool)];
    for (field, target) in
        [(pool + 16, name_symbol), (pool + 24, file_symbol)].iter().chain(&pointers)
    {
        put(memory, *field, &target.to_ne_bytes());
    }
    put(memory, body + 8, &[20, 0, 0, 0, 6, 0, 0, 0, 1]);
    put(memory, body + 44, &[3, 10 << 3 | 2, 0]);
    put(memory, pool + 8, &[1]);
    for (symbol, text) in [(symbols, class_name), (name_symbol, name), (file_symbol, "A.java")] {
        put(memory, symbol, &[&[1, 0, hash, 0, text.len() as u8, 0][..], text.as_bytes()].concat());
    }
}

/// Has code of `outer`, with calls that end at 16 and 32 in `inner`, and at 48 in itself.
fn made_up_jvm() -> Bytes {
    let mut memory = Bytes(vec![0; 0x800]);
    put_method(&mut memory, OUTER, "shop/A", "outer", 1);
    put_method(&mut memory, INNER, "shop/A$$Lambda+0x7f00", "inner", 2);
    put(&mut memory, 0x20, &[0, 1, 2, 3, 4, 5, 0xff, 0xff]);
    put(&mut memory, BLOB - 4, &[1]);
    let fields = [(8, 64), (12, CODE - BLOB), (16, 4), (20, NUMBER.into()), (32, OUTER)];
    for (field, value) in fields.into_iter().chain([(40, 64), (44, 80), (48, 128), (52, 144)]) {
        put(&mut memory, BLOB + field, &(value as u32).to_ne_bytes());
    }
    put(&mut memory, BLOB + 64, &[OUTER, INNER].map(u64::to_ne_bytes).concat());
    for (index, place) in (0..).zip([[16, 4], [32, 7], [48, 10]]) {
        put(&mut memory, BLOB + 80 + 16 * index, &place.map(u32::to_ne_bytes).concat());
    }
    put(&mut memory, BLOB + 128, &[0xff, 0, 1, 1, 1, 2, 1, 1, 2, 11, 0, 1, 11]);
    // A frame in that code, for the fuzzer.
    put(&mut memory, 0, &[CODE + 16, 0x700, 0x780].map(u64::to_ne_bytes).concat());
    memory
}

/// Innermost first.
fn name(memory: &Bytes, note: Note) -> Option<String> {
    let frame = Names::default().frame(memory, &small_layout(), note)?;
    let places = frame.inlined.iter().chain([&frame.place]);
    let places = places.map(|place| format!("{} {}:{}", place.function, place.file, place.line));
    Some(places.collect::<Vec<_>>().join(", "))
}

fn compiled(offset: u64, is_call: bool) -> Note {
    Note::Compiled { address: CODE + offset, number: NUMBER, is_call }
}

#[test]
fn between_two_calls_only_the_methods_of_both_are_given() {
    let memory = made_up_jvm();
    let inner =
        |line| format!("shop.A$$Lambda.inner shop/A.java:{line}, shop.A.outer shop/A.java:3");
    assert_eq!(name(&memory, compiled(15, true)), Some(inner(3)));
    assert_eq!(name(&memory, compiled(20, false)), Some(inner(5)));
    for (offset, line) in [(8, 3), (40, 5), (60, 0)] {
        let outer = format!("shop.A.outer shop/A.java:{line}");
        assert_eq!(name(&memory, compiled(offset, false)), Some(outer));
    }
}

#[test]
fn code_that_was_freed_or_replaced_has_no_name() {
    for (address, byte) in [(BLOB - 4, 0), (BLOB + 20, 78), (BLOB + 33, 0), (0x24, 0xff)] {
        let mut memory = made_up_jvm();
        put(&mut memory, address, &[byte]);
        assert_eq!(name(&memory, compiled(15, true)), None, "{address:x}");
    }
}

#[test]
fn a_method_in_the_place_of_another_is_not_taken_for_it() {
    let (mut memory, shape) = (made_up_jvm(), small_layout().shape);
    let fingerprint =
        Body::of(&memory, &shape, OUTER).unwrap().fingerprint(&memory, &shape).unwrap();
    let note = Note::Interpreted { method: OUTER, fingerprint, bytecode: 12 };
    assert_eq!(Note::of(&note.hint(0)), Some(note));
    assert_eq!(name(&memory, note).unwrap(), "shop.A.outer shop/A.java:5");
    put_method(&mut memory, OUTER, "shop/A", "ouzel", 9);
    assert_eq!(name(&memory, note), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), ..ProptestConfig::default() })]

    #[test]
    fn lines_come_back(packing in packings(), lines in vec((0..70_000u32, 1..40u32), 0..50)) {
        let (mut bytes, mut last) = (Vec::new(), (0, 0));
        for &(bytecode, line) in &lines {
            let steps = [bytecode as i32 - last.0, line as i32 - last.1];
            match steps {
                [bytecode @ 1..31, line @ 0..8] => bytes.push((bytecode << 3 | line) as u8),
                _ => {
                    bytes.push(255);
                    steps.iter().for_each(|it| pack(&mut bytes, packing, (it << 1 ^ it >> 31) as u32));
                }
            }
            last = (bytecode as i32, line as i32);
        }
        prop_assert_eq!(Stream::new(&bytes, packing).lines(), None);
        bytes.push(0);
        prop_assert_eq!(Stream::new(&bytes, packing).lines(), Some(Lines(lines)));
    }

    #[test]
    fn scopes_come_back(packing in packings(), scopes in vec((any::<u32>(), 0..65_536u32), 0..30)) {
        let (mut bytes, mut caller) = (vec![0xff], 0);
        for &(method, bytecode) in &scopes {
            let start = bytes.len() as u32;
            [caller, method, bytecode + 1].iter().for_each(|it| pack(&mut bytes, packing, *it));
            caller = start;
        }
        let scopes = scopes.into_iter().map(|(method, bytecode)| Scope { method, bytecode });
        prop_assert_eq!(Stream::new(&bytes, packing).scopes(caller), Some(scopes.collect()));
    }

    #[test]
    fn fields_come_back(fields in vec((0..65_536u32, any::<u32>(), 0..32u32), 0..30)) {
        let (mut numbers, mut bytes) = (vec![fields.len() as u32, 0], Vec::new());
        for &(name, offset, flags) in &fields {
            numbers.extend([name, 1, offset, 2, flags]);
            numbers.extend([1, 4, 16].iter().filter(|flag| flags & **flag != 0));
        }
        numbers.iter().for_each(|number| pack(&mut bytes, Packing::WithoutZeros, *number));
        let fields = fields.into_iter().map(|(name, offset, _)| (name, offset));
        prop_assert_eq!(Stream::new(&bytes, Packing::WithoutZeros).fields(), Some(fields.collect()));
    }

    #[test]
    fn names_come_back(name: String) {
        let bytes = name.encode_utf16().flat_map(|unit| {
            let six = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
            match unit {
                1..0x80 => vec![unit as u8],
                0..0x800 => vec![0xc0 | six(6), six(0)],
                _ => vec![0xe0 | six(12), six(6), six(0)],
            }
        });
        prop_assert_eq!(decode_name(&bytes.collect::<Vec<_>>()), name);
    }

    #[test]
    fn a_damaged_jvm_causes_no_panic(damage in vec((0..0x500u64, any::<u8>()), 0..200)) {
        let mut memory = made_up_jvm();
        for (address, byte) in damage {
            put(&mut memory, address, &[byte]);
            fuzz(&memory.0);
        }
    }
}
