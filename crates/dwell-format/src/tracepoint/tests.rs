use std::sync::Arc;

use proptest::prelude::*;

use super::*;

const LITTLE_64: Abi = Abi { big_endian: false, long_size: 8 };
const BIG_32: Abi = Abi { big_endian: true, long_size: 4 };
const FUNCTION: u64 = 0xc100_0000;

struct OneFunction;

impl KernelNames for OneFunction {
    fn function(&self, address: u64) -> Option<(Arc<str>, u64)> {
        (FUNCTION..FUNCTION + 0x100).contains(&address).then(|| ("work".into(), FUNCTION))
    }
}

/// A format with a field of each shape.
fn format_text(print_fmt: &str, abi: Abi) -> Vec<u8> {
    let long = abi.long_size;
    format!(
        "name: demo\nID: 7\nformat:
\tfield:int common_pid;\toffset:0;\tsize:4;\tsigned:1;

\tfield:int minus;\toffset:4;\tsize:4;\tsigned:1;
\tfield:unsigned long ip;\toffset:8;\tsize:{long};\tsigned:0;
\tfield:char comm[TASK_COMM_LEN];\toffset:16;\tsize:4;\tsigned:0;
\tfield:u16 pair[2];\toffset:20;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:24;\tsize:4;\tsigned:0;
\tfield:__rel_loc u8[] near;\toffset:28;\tsize:4;\tsigned:0;
\tfield:__u8 addr[16];\toffset:32;\tsize:16;\tsigned:0;

print fmt: {print_fmt}\n"
    )
    .into_bytes()
}

fn payload(abi: Abi) -> Vec<u8> {
    let number = |value: u64, size: usize| match abi.big_endian {
        true => value.to_be_bytes()[8 - size..].to_vec(),
        false => value.to_le_bytes()[..size].to_vec(),
    };
    let long = abi.long_size.into();
    [
        number(42, 4),
        number(-2i64 as u64, 4),
        number(FUNCTION + 0x1b, long),
        vec![0; 8 - long],
        b"full".to_vec(),
        number(5, 2),
        number(0x300, 2),
        number(4 << 16 | 48, 4),
        number(8 << 16 | 20, 4),
        vec![0x20, 1, 0x0d, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xab],
        b"a\x1bb\0".to_vec(),
        number(2, 2),
        vec![0x1f, 0x90, 10, 0, 0, 1],
    ]
    .concat()
}

fn line(format: &Format, raw: &[u8]) -> String {
    let mut out = Vec::new();
    format.render(raw, &OneFunction, &mut out);
    String::from_utf8(out).unwrap()
}

fn print(print_fmt: &str, abi: Abi) -> String {
    line(&Format::parse("test", &format_text(print_fmt, abi), abi).unwrap(), &payload(abi))
}

#[track_caller]
fn check(print_fmt: &str, expected: &str) {
    for abi in [LITTLE_64, BIG_32] {
        assert_eq!(print(print_fmt, abi), expected, "{abi:?}");
    }
}

#[test]
fn conversions_follow_printf() {
    check(
        r#""%d %u %hhx %05d %-4d|%+d", REC->minus, REC->minus, REC->minus, REC->minus, 1, 1"#,
        "-2 4294967294 fe -0002 1   |+1",
    );
    check(
        r#""%#x %#06X %#x %#o %5.3d %c 100%%\n", 255, 255, 0, 8, 7, 'R'"#,
        "0xff 0X00FF 0 010   007 R 100%",
    );
    check(
        r#""%6s|%-6s|" "%.*s|%*d|", REC->comm, REC->comm, 2, REC->comm, -3, 1"#,
        "  full|full  |fu|1  |",
    );
}

#[test]
fn expressions_follow_c() {
    check(
        r#""%d %d %d", 1 + 2 * 3 - 4 - 1, 1 << 2 + 1 | 1, REC->minus / 2 + (REC->minus >> 1)"#,
        "2 9 -2",
    );
    check(
        r#""%d %d %d", REC->minus < 0, REC->minus < 0U, !REC->minus || ~REC->minus == 1"#,
        "1 0 1",
    );
    check(
        r#""%d %d %d", (u8)REC->minus, (signed char)0x80, (REC)->pair[REC->pair[0] - 4]"#,
        "254 -128 768",
    );
    check(r#""%s %d", REC->minus > 0 ? "a" : REC->minus ? "b" : "c", REC->ent.pid"#, "b 42");
    check(r#""%d", ({ int x = (REC->pair[1]); int y = (128); ((x) < (y) ? (x) : (y)); })"#, "128");
    check(r#""%d", REC->minus > 0 && 1 / (REC->minus + 2)"#, "0");
}

#[test]
fn long_has_the_recorded_size() {
    let print_fmt = r#""%lx %zu", (unsigned long)REC->minus, sizeof(long)"#;
    assert_eq!(print(print_fmt, LITTLE_64), "fffffffffffffffe 8");
    assert_eq!(print(print_fmt, BIG_32), "fffffffe 4");
}

#[test]
fn helpers_name_values_and_show_the_rest() {
    check(
        r#""%s", __print_flags(REC->pair[0] | 0x30, "|", { (( gfp_t)1), "A" }, { NOT_EXPORTED, "B" }, { 1UL << 2, "C" }, { -1, ((void *)0) })"#,
        "A|C|0x30",
    );
    check(
        r#""%s %s", __print_symbolic(REC->minus, { -2, "ENOENT" }), __print_symbolic(REC->minus, { 1, "X" }, { })"#,
        "ENOENT 0xfffffffe",
    );
    check(
        r#""%s %s", __print_hex(REC->addr, 3), __print_hex_str(REC->comm, 99)"#,
        "20 01 0d 66756c6c",
    );
    check(
        r#""%s %u", __print_array(REC->pair, 2, sizeof(u16)), __get_dynamic_array_len(path)"#,
        "5 768 4",
    );
}

#[test]
fn pointers_print_functions_and_addresses() {
    check(r#""%ps %pS %pS %p", REC->ip, (void *)REC->ip, 16, 0"#, "work work+0x1b 0x10 (nil)");
    check(
        r#""%pI4 %pi4 %pI6c %pM", REC->addr, REC->addr, REC->addr, REC->addr"#,
        "32.1.13.184 032.001.013.184 2001:db8::ab 20:01:0d:b8:00:00",
    );
    check(r#""%pUL %2phC", REC->addr, REC->addr"#, "B80D0120-0000-0000-0000-0000000000AB 20:01");
    check(r#""%pISpc", __get_rel_dynamic_array(near)"#, "10.0.0.1:8080");
    check(r#""%*pbl %36pb", 8, &REC->minus, &REC->minus"#, "1-7 fffffffe");
}

#[test]
fn control_characters_are_escaped() {
    check("\"\x07%s%c\", __get_str(path), 10", "\\x07a\\x1bb\\x0a");
}

#[test]
fn what_cannot_be_evaluated_prints_as_fields() {
    let deep = format!(r#""%d", {}1{}"#, "(".repeat(50_000), ")".repeat(50_000));
    let long = format!(r#""%d", 1{}"#, "+REC->ip".repeat(10_000));
    let doubling =
        format!(r#""%d", ({{ int x = REC->minus; {} x; }})"#, "int x = x + x;".repeat(60));
    for print_fmt in [
        r#""%u", jiffies_to_msecs(REC->ip)"#,
        r#""%d", REC->minus == NOT_EXPORTED"#,
        r#""%d", 1 / (REC->minus + 2)"#,
        r#""%d", REC->pair[2]"#,
        r#""%d %d", 1"#,
        &deep,
        &long,
        &doubling,
    ] {
        let line = print(print_fmt, LITTLE_64);
        assert!(
            line.starts_with("minus=-2 ip=0xc100001b comm=full pair=ARRAY[05, 00, 00, 03] "),
            "{line}"
        );
    }
    assert_eq!(print(r#""%*d", 2000000000, 1"#, LITTLE_64).len(), 256);
}

#[test]
fn a_short_payload_shows_what_it_holds() {
    let format = Format::parse("test", &format_text(r#""%s", REC->comm"#, BIG_32), BIG_32).unwrap();
    assert_eq!(
        line(&format, &payload(BIG_32)[..8]),
        "minus=-2 ip=? comm=? pair=? path=? near=? addr=?"
    );
}

#[test]
fn tracing_data_round_trips_with_its_constant_strings() {
    for abi in [LITTLE_64, BIG_32] {
        let formats = vec![("test".into(), format_text(r#""%s %s", REC->ip, REC->ip + 1"#, abi))];
        let printk_formats = b"0xc100001b : \"Start context switch\"\n".to_vec();
        let data = TracingData { abi, printk_formats, ..TracingData::new(formats) };
        let bytes = data.encode();
        assert_eq!(TracingData::decode(&bytes).unwrap(), data);
        let formats = Formats::parse(&bytes).unwrap();
        assert_eq!(line(formats.get(7).unwrap(), &payload(abi)), "Start context switch c100001c");
        assert!(formats.get(8).is_none());
        assert_eq!(Formats::parse(&bytes[..300]).unwrap_err(), Error::Cut("a format"));
    }
}

proptest! {
    #[test]
    fn scrambled_formats_and_payloads_give_one_printable_line(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"0189%*([{,\"'\\?:-&/\n\xff"[..])), 0..6),
        raw in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..80),
    ) {
        let print_fmt = r#""%*d %.*s %s %pISpc %s", REC->minus, REC->pair[REC->minus] / 2, 3, __get_str(path),
            __print_flags(REC->ip, "|", { 1, "A" }), REC->addr, __print_array(REC->addr, REC->ip, 4)"#;
        let mut text = format_text(print_fmt, LITTLE_64);
        for (at, byte) in edits {
            *at.get_mut(&mut text) = byte;
        }
        if let Ok(format) = Format::parse("test", &text, LITTLE_64) {
            prop_assert!(!line(&format, &raw).contains(char::is_control));
        }
    }
}
