//! A recording from a big-endian machine, laid out here byte by byte.

use super::*;

/// Big-endian fields, each a width in bytes and a value.
fn fields(fields: &[(usize, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(width, value)| value.to_be_bytes()[8 - width..].to_vec()).collect()
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn record(kind: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [fields(&[(4, kind), (2, 2), (2, 8 + body.len() as u64)]), body].concat()
}

/// Samples ip, tid, time, call chain, cpu and period. Bit fields start at the top bit.
fn attr() -> Vec<u8> {
    let (sample_id_all, exclude_kernel, precise_ip_1) =
        (1 << (63 - 18), 1 << (63 - 5), 1 << (63 - 16));
    let flags = sample_id_all | exclude_kernel | precise_ip_1;
    [fields(&[(4, 1), (4, 64)]), words(&[2, 1, 0x1a7, 0, flags, 0, 0])].concat()
}

fn records() -> Vec<u8> {
    let ids = fields(&[(4, 10), (4, 11)]);
    let trailer = |time| [&ids[..], &words(&[time]), &fields(&[(4, 3), (4, 0)])].concat();
    let chain = words(&[3, -512i64 as u64, 0x1010, 0x1020]);
    [
        record(9, &[&words(&[0x1010]), &trailer(2 * SECOND), &words(&[77]), &chain]),
        record(3, &[&ids, b"server\0\0", &trailer(1)]),
        record(1, &[&ids, &words(&[0x1000, 0x1000, 0x500]), b"/absent\0", &trailer(2)]),
    ]
    .concat()
}

fn pipe() -> Vec<u8> {
    [b"2ELIFREP", &words(&[16])[..], &record(64, &[&attr(), &words(&[1])]), &records()].concat()
}

/// With a host name and a build id, whose bits lie in a long of `long_size` bytes.
fn file(long_size: usize) -> Vec<u8> {
    let (records, mut bits) = (records(), fields(&[(long_size, 0b1100)]));
    bits.resize(32, 0);
    let build_id =
        record(0, &[&fields(&[(4, u32::MAX.into())]), &[0xab; 20], &[0; 4], b"/absent\0"]);
    let host = [&fields(&[(4, 8)])[..], b"s390\0\0\0\0"].concat();
    let (size, id_size) = (records.len() as u64, build_id.len() as u64);
    let header = words(&[104, 80, 112, 80, 192, size, 0, 0]);
    let table = words(&[224 + size, id_size, 224 + size + id_size, 12]);
    [
        b"2ELIFREP",
        &header[..],
        &bits,
        &words(&[1]),
        &attr(),
        &words(&[104, 8]),
        &records,
        &table,
        &build_id,
        &host,
    ]
    .concat()
}

#[test]
fn files_and_pipes_are_read_and_indexed() {
    let scratch = Scratch::new();
    let expected = [
        "server 10/11 [003] 2.000000: 77 page-faults:uhp:",
        "510 [unknown] (/absent)",
        "520 [unknown] (/absent)",
    ];
    for (bytes, has_features) in [(pipe(), false), (file(8), true), (file(4), true)] {
        scratch.write("perf.data", bytes);
        scratch.dwell("data index -f").succeeds();
        for input in ["perf.data", "perf.data.out"] {
            assert_eq!(script_of(&scratch, &format!("-F +pid -i {input}")), expected);
            if has_features {
                let listed = scratch.dwell(&format!("buildid-list -i {input}")).succeeds().stdout;
                assert_eq!(listed, format!("{} /absent\n", "ab".repeat(20)));
            }
        }
    }
}
