//! Made-up samples in aarch64 code and in a jitdump.

use dwell_format::Sample;
use dwell_format::record::{Body, Mmap, misc};
use dwell_testkit::{Recording, has_tool};

use super::*;

const PID: i32 = 4_000_001;
const BASE: u64 = 0x40_0000;

fn sample(recording: &mut Recording, ip: u64, count: u64) {
    (0..count)
        .for_each(|time| recording.add(0, Sample { ip, ..Recording::plain(10 + time, 0, PID) }));
}

#[test]
fn aarch64_is_read_on_any_machine() {
    if !has_tool("clang") || !has_tool("ld.lld") {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("a.c", "long share(long a, long b) {\n    return a / b;\n}\n");
    let flags = "--target=aarch64-linux-gnu -O2 -g -nostdlib -shared -fuse-ld=lld a.c -o a.so";
    scratch.tool("clang", flags).succeeds();
    let sdiv = 0x9ac1_0c00u32.to_le_bytes();
    let offset = scratch.read("a.so").windows(4).position(|word| word == sdiv).unwrap() as u64;
    let mut recording = Recording::new(0);
    recording.map(1, PID, BASE..BASE + 0x1_0000, scratch.join("a.so"));
    sample(&mut recording, BASE + offset, 1);
    sample(&mut recording, BASE + offset + 4, 3);
    recording.write(&scratch.join("perf.data"));
    let lines = lines(&annotate(&scratch, ""));
    assert_eq!(lines[0], "100.00% a.c:2 return a / b;");
    assert!(lines[1].starts_with("25.00%") && lines[1].ends_with("sdiv x0, x0, x1"), "{lines:?}");
    assert!(lines[2].starts_with("75.00%") && lines[2].ends_with("← ret"), "{lines:?}");
}

/// A function that is generated at `BASE` and then moved on by 0x100.
fn jitdump(code: &[u8], claimed_size: u64, has_lines: bool) -> Vec<u8> {
    let halves = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
    let bytes =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let header = bytes(&[halves(0x4a69_5444, 1), halves(40, 62), halves(0, PID as u32), 0, 0]);
    let size = 16 + 40 + 4 + code.len() as u32;
    let load = bytes(&[halves(0, size), 1, 0, BASE, BASE, claimed_size, 7]);
    let moved = bytes(&[halves(1, 64), 2, 0, 0, BASE, BASE + 0x100, claimed_size, 7]);
    let line = |at, number| [&bytes(&[BASE + at, halves(number, 0)]), &b"main.js\0"[..]].concat();
    let lines = [bytes(&[halves(2, 32 + 48), 1, BASE, 2]), line(0, 1), line(3, 2)].concat();
    let lines = if has_lines { &lines[..] } else { &[] };
    [&header, lines, &load, &b"hot\0"[..], code, &moved].concat()
}

#[test]
fn generated_code_comes_from_the_jitdump() {
    let scratch = Scratch::new();
    let code = [0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3];
    let dump = scratch.write(format!("jit-{PID}.dump"), jitdump(&code, 6, false));
    let mut recording = Recording::new(0);
    recording.map(1, PID, 0x1000..0x2000, &dump);
    let (pid, path) = (PID, b"//anon");
    let map = Mmap {
        misc: misc::USER,
        pid,
        tid: pid,
        start: BASE,
        length: 0x1000,
        path,
        ..Mmap::default()
    };
    recording.other(2, 0, PID, Body::Mmap(map));
    sample(&mut recording, BASE + 0x103, 4);
    sample(&mut recording, BASE + 0x100, 1);
    recording.write(&scratch.join("perf.data"));
    assert_eq!(
        lines(&annotate(&scratch, "hot -M intel")),
        ["20.00% > 400100: dec rdi", "80.00% 400103: ↑ jne 0x400100", "400105: ← ret"]
    );
    assert!(annotate(&scratch, "hot").stderr.contains("no usable source lines"));
    scratch.write(&dump, jitdump(&code, 6, true));
    scratch.write("main.js", "do n--;\nwhile (n);\n");
    let listed = lines(&annotate(&scratch, "hot"));
    assert_eq!(
        [&*listed[0], &listed[2]],
        ["20.00% main.js:1 do n--;", "80.00% main.js:2 while (n);"]
    );
    scratch.write(&dump, jitdump(&code, 0x80, false));
    scratch.dwell("annotate hot").fails_with("only a jitdump holds generated code");
}
