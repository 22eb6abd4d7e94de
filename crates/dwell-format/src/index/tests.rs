use std::fs::File;
use std::os::unix::fs::FileExt;

use super::*;
use crate::attr::{field, flag};
use crate::features::bit;
use crate::record::{Body, Comm, Trailer, kind};
use crate::{
    Attr, Event, Features, Origin, Reader, Sample, Words, WriteOptions, Writer, callchain,
};

const TIMED: u64 = field::IP | field::TID | field::TIME | field::PERIOD | field::CALLCHAIN;

struct Recording {
    attr: Attr,
    records: Vec<u8>,
}

impl Recording {
    fn new(sample_type: u64) -> Self {
        let attr = Attr { sample_type, flags: flag::SAMPLE_ID_ALL, ..Attr::default() };
        Self { attr, records: Vec::new() }
    }

    fn sample(&mut self, time: u64, cpu: u32, tid: i32, chain: &[u64]) {
        let (ip, callchain) = (self.records.len() as u64, Words::new(chain));
        let sample = Sample { ip, time, cpu, tid, period: 3, callchain, ..Sample::default() };
        sample.encode(&self.attr, &mut self.records);
    }

    fn other(&mut self, time: u64, cpu: u32, tid: i32, body: Body<'_>) {
        body.encode(
            &self.attr,
            &Trailer { time, cpu, tid, ..Trailer::default() },
            &mut self.records,
        );
    }

    /// Indexes it, with both files compressed or neither.
    fn indexed(&self, zstd_level: Option<i32>) -> File {
        let (input, output) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        let events = [Event { attr: self.attr.clone(), ids: vec![1], name: "demo".into() }];
        let mut features = Features::default();
        features.set(200, b"someone else's".to_vec());
        let options = WriteOptions { pipe: false, zstd_level };
        let mut writer =
            Writer::create(input.try_clone().unwrap(), &events, &features, options).unwrap();
        writer.write_records(&self.records).unwrap();
        writer.finish_round().unwrap();
        writer.finish(&features).unwrap();
        let options = Options { zstd_level, scratch_directory: &std::env::temp_dir() };
        rewrite(&mut open(&input), &output, &options, |_| {}).unwrap();
        output
    }
}

fn open(file: &File) -> Reader {
    Reader::from_file(file.try_clone().unwrap(), None).unwrap()
}

/// Every record in file order, each block read alone and checked against its entry.
fn read_by_index(file: &File) -> (Index, Vec<(Origin, Vec<u8>)>) {
    let reader = open(file);
    assert_eq!(reader.header().features.get(200), Some(&b"someone else's"[..]));
    let index = Index::read(&reader).unwrap().unwrap();
    let mut all = Vec::new();
    for block in &index.blocks {
        let before = all.len();
        for piece in reader.storage().read_range(block.offset..block.offset + block.size).unwrap() {
            for (_, record) in piece.records() {
                let origin = reader.header().events.origin(record).unwrap();
                assert!((block.first_time..=block.last_time).contains(&origin.time));
                if index.is_split() {
                    assert_eq!(record.kind == kind::SAMPLE, block.samples);
                }
                assert!(
                    !block.samples
                        || block.may_hold_thread(origin.tid as u32) && block.cpu == origin.cpu
                );
                all.push((origin, record.bytes.to_vec()));
            }
        }
        assert_eq!(all.len() - before, block.count as usize);
    }
    (index, all)
}

#[test]
fn others_come_first_and_then_each_cpu_in_time_order() {
    let mut recording = Recording::new(TIMED | field::CPU);
    for serial in 0..30_000u64 {
        // Long ordered stretches, then disorder with many ties, across several runs.
        let (time, cpu) = match serial {
            ..10_000 => (serial % 1000 + serial / 3000 * 900, serial / 1000 % 3),
            _ => (serial * 7919 % 5003, serial % 2),
        };
        let chain = vec![serial; if serial % 5000 == 0 { 8000 } else { 20 }];
        recording.sample(1 + time, 2 - cpu as u32, cpu as i32, &chain);
        if serial % 777 == 0 {
            recording.other(40_000 - serial, 0, 1, Body::Comm(Comm::default()));
        }
    }
    let events =
        crate::Events::new(vec![Event { attr: recording.attr.clone(), ..Event::default() }])
            .unwrap();
    let mut expected: Vec<_> = crate::record::records(&recording.records).collect();
    expected.sort_by_cached_key(|&record| {
        let origin = events.origin(record).unwrap();
        (origin.cpu.filter(|_| record.kind == kind::SAMPLE), origin.time)
    });
    for zstd_level in [None, Some(1)] {
        let (index, found) = read_by_index(&recording.indexed(zstd_level));
        assert!(
            found
                .iter()
                .map(|(_, bytes)| &bytes[..])
                .eq(expected.iter().map(|record| record.bytes))
        );
        assert_eq!(index.totals, [Total { samples: 30_000, period: 90_000 }]);
        assert!(index.blocks.iter().all(|block| !block.may_hold_thread(1234)));
    }
}

#[test]
fn threads_without_a_cpu_share_64_parts() {
    let mut recording = Recording::new(TIMED);
    (0..20_000)
        .for_each(|serial| recording.sample(20_000 - serial, 0, serial as i32 % 10_000, &[]));
    let (index, found) = read_by_index(&recording.indexed(None));
    assert_eq!((index.blocks.last().unwrap().part, found.len()), (64, 20_000));
    let falls = found.windows(2).filter(|pair| pair[0].0.time > pair[1].0.time);
    assert_eq!(falls.count(), 63);
    assert!(index.blocks.iter().filter(|block| block.may_hold_thread(5000)).count() < 16);
}

#[test]
fn records_without_times_keep_their_order() {
    let mut recording = Recording::new(field::IP | field::TID);
    recording.sample(0, 0, 1, &[]);
    recording.other(0, 0, 1, Body::Comm(Comm { is_exec: true, ..Comm::default() }));
    recording.sample(0, 0, 1, &[]);
    let (index, found) = read_by_index(&recording.indexed(None));
    assert!(!index.is_split());
    assert_eq!(
        found.into_iter().flat_map(|(_, bytes)| bytes).collect::<Vec<_>>(),
        recording.records
    );
}

#[test]
fn deferred_chains_join_their_samples() {
    use callchain::{KERNEL, TRUNCATED, USER, USER_DEFERRED};
    let mut recording = Recording::new(TIMED | field::CPU);
    let deferred = |cookie, chain| Body::DeferredChain { cookie, chain: Words::new(chain) };
    // The thread moved, and its new CPU's ring was drained first.
    recording.other(30, 1, 7, deferred(5, &[0xa, 0xb]));
    recording.sample(10, 0, 7, &[KERNEL, 1, USER_DEFERRED, 5]);
    recording.sample(20, 0, 7, &[KERNEL, 2, USER_DEFERRED, 5]);
    recording.sample(25, 0, 8, &[KERNEL, 3, USER_DEFERRED, 5]);
    recording.sample(40, 0, 7, &[&[4; 5000][..], &[USER_DEFERRED, 6]].concat());
    recording.other(50, 0, 7, deferred(6, &[0xc; 5000]));
    let (_, found) = read_by_index(&recording.indexed(None));
    let chain = |(_, bytes): &(Origin, Vec<u8>)| {
        let record = crate::record::Record::first(bytes).unwrap();
        Sample::parse(&recording.attr, record).unwrap().callchain.iter().collect()
    };
    let chains: Vec<Vec<u64>> = found.iter().map(chain).collect();
    assert_eq!(chains[..2], [[KERNEL, 1, USER, 0xa, 0xb], [KERNEL, 2, USER, 0xa, 0xb]]);
    assert_eq!(chains[2], [KERNEL, 3, USER_DEFERRED, 5]);
    assert!(chains[3].ends_with(&[0xc, TRUNCATED]));
}

#[test]
fn damage_and_staleness_are_noticed() {
    let mut recording = Recording::new(TIMED);
    (1..10).for_each(|time| recording.sample(time, 0, 1, &[]));
    let file = recording.indexed(None);
    let reader = open(&file);
    let table = reader.header().features.get(bit::INDEX).unwrap();
    for at in 0..table.len() {
        let mut changed = table.to_vec();
        changed[at] ^= 2;
        let expected = match at {
            8..12 => Unusable::Version(1 ^ 2 << (8 * (at - 8))),
            _ => Unusable::Damaged,
        };
        assert_eq!(Index::decode(&changed), Err(expected));
        assert_eq!(Index::decode(&table[..at]), Err(Unusable::Damaged));
    }
    let first = Index::read(&reader).unwrap().unwrap().blocks[0].offset;
    file.write_all_at(&recording.records[recording.records.len() / 9 * 8..], first).unwrap();
    assert_eq!(Index::read(&reader), Err(Unusable::Stale));
}
