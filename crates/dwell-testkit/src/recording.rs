//! Recordings whose content is known by construction.

use std::fs::File;
use std::path::Path;

use dwell_format::attr::{field, flag, kind};
use dwell_format::features::bit;
use dwell_format::record::{self, Body, Comm, Mmap, Task, Trailer, misc};
use dwell_format::{Attr, Event, Features, Sample, Words, WriteOptions, Writer};

use crate::Scratch;

/// Records are stored in the order in which they are added.
#[derive(Clone)]
pub struct Recording {
    pub events: Vec<Event>,
    pub features: Features,
    pub records: Vec<u8>,
    pub options: WriteOptions,
}

impl Recording {
    pub const SECOND: u64 = 1_000_000_000;
    pub const PERIOD: u64 = 1000;

    /// With one event, `cpu-clock`, that samples an id, ip, thread, time, period and these `fields`.
    pub fn new(fields: u64) -> Self {
        let basic = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::PERIOD;
        let attr = Attr {
            kind: kind::SOFTWARE,
            sample_period: Self::PERIOD,
            sample_type: basic | fields,
            flags: flag::SAMPLE_ID_ALL,
            ..Attr::default()
        };
        let mut features = Features::default();
        for feature in [bit::HOSTNAME, bit::OSRELEASE, bit::VERSION, bit::CPUDESC, bit::CPUID] {
            features.set_string(feature, "example");
        }
        features.set_string(bit::ARCH, std::env::consts::ARCH);
        features.set_cpu_counts(2, 2);
        features.set_command_line(&["dwell", "record"]);
        let events = vec![Event { attr, ids: vec![1], name: "cpu-clock".into() }];
        Self { events, features, records: Vec::new(), options: WriteOptions::default() }
    }

    /// A sample of the first event, by the main thread of process `tid` in user mode at 0x1000.
    pub fn plain(time: u64, cpu: u32, tid: i32) -> Sample<'static> {
        let (ip, period) = (0x1000, Self::PERIOD);
        Sample { misc: misc::USER, ip, pid: tid, tid, time, cpu, period, ..Sample::default() }
    }

    /// Adds `sample`, with the id of `event`.
    pub fn add(&mut self, event: usize, sample: Sample<'_>) {
        let Event { attr, ids, .. } = &self.events[event];
        Sample { id: ids[0], ..sample }.encode(attr, &mut self.records);
    }

    /// Adds a [`Recording::plain`] sample with this call chain.
    pub fn sample(&mut self, time: u64, cpu: u32, tid: i32, chain: &[u64]) {
        self.add(0, Sample { callchain: Words::new(chain), ..Self::plain(time, cpu, tid) });
    }

    pub fn other(&mut self, time: u64, cpu: u32, tid: i32, body: Body<'_>) {
        let Event { attr, ids, .. } = &self.events[0];
        let trailer = Trailer { pid: tid, tid, time, cpu, id: ids[0], ..Trailer::default() };
        body.encode(attr, &trailer, &mut self.records);
    }

    /// Maps the file at `path`, from its start, over `range` of process `pid`.
    pub fn map(
        &mut self,
        time: u64,
        pid: i32,
        range: std::ops::Range<u64>,
        path: impl AsRef<Path>,
    ) {
        let path = path.as_ref().as_os_str().as_encoded_bytes();
        let (start, length) = (range.start, range.end - range.start);
        let map = Mmap { misc: misc::USER, pid, tid: pid, start, length, path, ..Mmap::default() };
        self.other(time, 0, pid, Body::Mmap(map));
    }

    /// Names process `pid`, and a nanosecond later maps `/absent/NAME` from 0x1000 to 0x2000.
    pub fn exec(&mut self, time: u64, cpu: u32, pid: i32, name: &str) {
        let comm = Comm { pid, tid: pid, name: name.as_bytes(), is_exec: true };
        self.other(time, cpu, pid, Body::Comm(comm));
        self.map(time + 1, pid, 0x1000..0x2000, format!("/absent/{name}"));
    }

    /// Has process `parent` start thread `tid` of process `pid`.
    pub fn fork(&mut self, time: u64, parent: i32, pid: i32, tid: i32) {
        let task = Task { misc: 0, pid, tid, parent_pid: parent, parent_tid: parent, time };
        self.other(time, 0, parent, Body::Fork(task));
    }

    pub fn end_round(&mut self) {
        record::encode(record::kind::FINISHED_ROUND, 0, &mut self.records, |_| {});
    }

    pub fn write(&self, path: &Path) {
        let file = File::create(path).expect("a file for the recording");
        let writer = Writer::create(file, &self.events, &self.features, self.options);
        let written = writer.and_then(|mut writer| {
            writer.write_records(&self.records)?;
            writer.finish(&self.features)
        });
        written.expect("a written recording");
    }

    /// Writes `perf.data` in a new directory.
    pub fn save(&self) -> Scratch {
        let scratch = Scratch::new();
        self.write(&scratch.join("perf.data"));
        scratch
    }
}
