//! What the writer writes, the reader reads: whole from a whole file, and a prefix from a cut one.

use std::fs::File;
use std::path::Path;

use dwell_format::attr::{field, flag, read_format};
use dwell_format::features::{BuildIdEntry, bit};
use dwell_format::record::{self, Body, Comm, FileId, Ksymbol, Mmap, Record, Task, Trailer, misc};
use dwell_format::{
    Attr, Error, Event, Features, Reader, Registers, Sample, Words, WriteOptions, Writer,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn attr(sample_type: u64) -> Attr {
    Attr {
        sample_type: sample_type | field::IDENTIFIER,
        read_format: read_format::GROUP | read_format::ID | read_format::TOTAL_TIME_ENABLED,
        flags: flag::SAMPLE_ID_ALL,
        sample_regs_user: 0b111,
        sample_regs_intr: 0b1,
        ..Attr::default()
    }
}

/// A sample with every field set from `words`, which has at least 24.
fn full_sample<'a>(words: &'a [u64], read: &'a [u64], branches: &'a [u64]) -> Sample<'a> {
    let bytes = Words::new(words).as_bytes();
    Sample {
        misc: misc::USER,
        id: 1,
        ip: words[0],
        pid: words[1] as i32,
        tid: words[2] as i32,
        time: words[3],
        addr: words[4],
        stream_id: words[5],
        cpu: words[6] as u32,
        period: words[7],
        read: Words::new(read),
        callchain: Words::new(&words[8..]),
        raw: &bytes[4..],
        branch_stack: Words::new(branches),
        user_registers: Registers { abi: 2, values: Words::new(&words[..3]) },
        user_stack: &bytes[..21],
        user_stack_room: 64,
        weight: words[9],
        data_src: words[10],
        transaction: words[11],
        interrupt_registers: Registers { abi: 1, values: Words::new(&words[..1]) },
        phys_addr: words[12],
        cgroup: words[13],
        data_page_size: words[14],
        code_page_size: words[15],
        aux: &bytes[..16],
    }
}

fn write(path: &Path, records: &[u8], options: WriteOptions) -> (Vec<Event>, Features) {
    let events = vec![
        Event { attr: attr(field::TIME), ids: vec![1, 2], name: "first".into() },
        Event { attr: attr(field::TID | field::RAW), ids: vec![3], name: "se:cond".into() },
    ];
    let mut features = Features::default();
    features.set_string(bit::VERSION, "1");
    features.set_command_line(&["a b", "c"]);
    features.set_recording_id([9; 16]);
    let mut writer =
        Writer::create(File::create(path).unwrap(), &events, &features, options).unwrap();
    record::records(records).for_each(|record| writer.write_records(record.bytes).unwrap());
    writer.finish(&features).unwrap();
    (events, features)
}

/// The samples, and the reader after them.
fn read(path: &Path) -> Result<(Vec<u8>, Reader), Error> {
    let mut reader = Reader::open(path)?;
    let mut samples = Vec::new();
    while let Some(block) = reader.next_block()? {
        let records = block.records().filter(|(_, record)| record.kind == record::kind::SAMPLE);
        records.for_each(|(_, record)| samples.extend(record.bytes));
    }
    Ok((samples, reader))
}

/// Samples of these lengths in words, which compress well or not at all.
fn filler(lengths: &[(usize, bool)]) -> Vec<u8> {
    let mut records = Vec::new();
    for (number, &(length, is_noise)) in (0u64..).zip(lengths) {
        let word = |index: u64| xxhash_rust::xxh3::xxh3_64(&(number << 32 | index).to_ne_bytes());
        let words: Vec<_> =
            (0..length as u64).map(|index| if is_noise { word(index) } else { number }).collect();
        record::encode(record::kind::SAMPLE, 0, &mut records, |out| {
            out.extend(Words::new(&words).as_bytes())
        });
    }
    records
}

fn containers() -> impl Strategy<Value = WriteOptions> {
    (any::<bool>(), any::<bool>())
        .prop_map(|(pipe, zstd)| WriteOptions { pipe, zstd_level: zstd.then_some(1) })
}

fn lengths() -> impl Strategy<Value = Vec<(usize, bool)>> {
    vec((prop_oneof![6 => 1..40usize, 1 => 1..8190usize, 1 => Just(8190)], any::<bool>()), 0..150)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_sample_keeps_every_choice_of_fields(fields in 0..1u64 << 25, words in vec(any::<u64>(), 24..40)) {
        let (read, branches) = ([2, words[0], 10, 1, 20, 2], [1, words[0], words[1], words[2]]);
        let sample = full_sample(&words, &read, &branches);
        for attr in [attr(fields), attr((1 << 25) - 1)] {
            let (mut first, mut second) = (Vec::new(), Vec::new());
            sample.encode(&attr, &mut first);
            let parsed = Sample::parse(&attr, Record::first(&first).unwrap()).unwrap();
            parsed.encode(&attr, &mut second);
            prop_assert_eq!(&first, &second);
            if attr.sample_type.count_ones() == 25 {
                prop_assert_eq!(parsed, sample);
                prop_assert_eq!(parsed.counters(&attr).collect::<Vec<_>>(), [(1, 10), (2, 20)]);
            }
            let cut = Record { bytes: &first[..first.len() - 8], ..Record::first(&first).unwrap() };
            prop_assert!(Sample::parse(&attr, cut).is_err());
        }
    }

    #[test]
    fn other_records_keep_their_fields(fields in 0..1u64 << 25, n: u64, id: i32, name in vec(1..=255u8, 0..40)) {
        let (attr, name) = (attr(fields | field::TIME), &name[..]);
        let mmap = Mmap { pid: id, tid: !id, start: n, length: !n, pgoff: n / 3, path: name, ..Mmap::default() };
        let task = Task { misc: 0, pid: id, parent_pid: 1, tid: 2, parent_tid: 3, time: n };
        let inode = FileId::Inode { major: 8, minor: 1, inode: n, generation: 5 };
        for body in [
            Body::Mmap(mmap),
            Body::Mmap(Mmap { file: inode, prot: 5, flags: 2, ..mmap }),
            Body::Mmap(Mmap { file: FileId::BuildId(&name[..name.len() / 2]), misc: misc::MMAP_BUILD_ID, ..mmap }),
            Body::Comm(Comm { pid: id, tid: 4, name, is_exec: n % 2 == 0 }),
            Body::Fork(task),
            Body::Exit(task),
            Body::Lost { id: 1, count: n },
            Body::LostSamples { count: n },
            Body::Ksymbol(Ksymbol { start: n, length: 9, kind: 1, is_removed: id < 0, name }),
            Body::Cgroup { id: n, path: name },
            Body::DeferredChain { cookie: n, chain: Words::from_bytes(name) },
        ] {
            let mut bytes = Vec::new();
            body.encode(&attr, &Trailer { time: n, id: 1, ..Trailer::default() }, &mut bytes);
            let record = Record::first(&bytes).unwrap();
            prop_assert_eq!(Body::parse(record), Ok(Some(body)));
            prop_assert_eq!(Trailer::parse(&attr, record).map(|trailer| (trailer.time, trailer.id)), Ok((n, 1)));
        }
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn every_container_keeps_records_events_and_features(lengths in lengths(), options in containers()) {
        let (file, records) = (tempfile::NamedTempFile::new().unwrap(), filler(&lengths));
        let (events, features) = write(file.path(), &records, options);
        let (found, reader) = read(file.path()).unwrap();
        prop_assert!(found == records);
        prop_assert_eq!(&reader.header().events[..], &events[..]);
        prop_assert_eq!(reader.header().features.command_line(), features.command_line());
        prop_assert_eq!(reader.header().features.recording_id(), Some([9; 16]));
        prop_assert!(reader.warnings().is_empty(), "{:?}", reader.warnings());
    }

    #[test]
    fn a_cut_file_gives_a_prefix_and_a_warning(lengths in lengths(), zstd: bool, kept in 0.0..1.0) {
        let (file, records) = (tempfile::NamedTempFile::new().unwrap(), filler(&lengths));
        write(file.path(), &records, WriteOptions { pipe: false, zstd_level: zstd.then_some(1) });
        let start = Reader::open(file.path()).unwrap().header().data.clone().unwrap().start;
        let length = start + ((file.as_file().metadata().unwrap().len() - start) as f64 * kept) as u64;
        file.as_file().set_len(length).unwrap();
        let (found, reader) = read(file.path()).unwrap();
        prop_assert!(records.starts_with(&found));
        let next = Record::first(&records[found.len()..]).map_or(u64::MAX / 2, |next| next.bytes.len() as u64);
        prop_assert!(zstd || start + found.len() as u64 + next > length, "a whole record was left out");
        prop_assert_eq!(reader.warnings().len(), 1);
        prop_assert_eq!(&reader.header().events[1].name, "se:cond");
    }
}

#[test]
fn build_ids_keep_their_length() {
    let entry = |id: &[u8]| BuildIdEntry {
        is_kernel: id.len() == 8,
        path: b"/a".to_vec(),
        id: id.to_vec(),
    };
    let entries = [entry(&[1; 8]), entry(&[0; 20]), entry(&[2; 16])];
    let mut features = Features::default();
    features.set_build_ids(&entries);
    assert_eq!(features.build_ids(), entries);
}

#[test]
fn a_file_that_shrinks_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), &filler(&[(8000, false); 20]), WriteOptions::default());
    let mut reader = Reader::open(file.path()).unwrap();
    assert!(reader.next_block().unwrap().is_some());
    file.as_file().set_len(300_000).unwrap();
    assert!(matches!(reader.next_block(), Err(Error::Shrank { .. })));
}
