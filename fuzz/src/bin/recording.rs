//! perf.data in any container: the header, the features and every record.

#![no_main]

use dwell_format::record::{Body, Record, kind};
use dwell_format::tracepoint::NoNames;
use dwell_format::{Features, Header, Reader, Sample, offcpu};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = dwell_fuzz::file_of(bytes);
    let Ok(mut reader) = Reader::open(file.path()) else { return };
    let header = reader.header().clone();
    read_features(&header.features);
    while let Ok(Some(block)) = reader.next_block() {
        for (_, record) in block.records() {
            read_record(&header, record);
        }
    }
});

fn read_features(features: &Features) {
    for (bit, _) in features.iter() {
        let _ = (features.string(bit), features.word(bit));
    }
    let _ = (features.cpu_counts(), features.command_line(), features.sample_times());
    let _ = (features.clock_data(), features.groups(), features.build_ids());
}

fn read_record(header: &Header, record: Record<'_>) -> Option<()> {
    let _ = Body::parse(record);
    let event = header.events.get(header.events.origin(record).ok()?.event)?;
    if record.kind == kind::SAMPLE {
        let mut sample = Sample::parse(&event.attr, record).ok()?;
        sample.counters(&event.attr).for_each(drop);
        if offcpu::is_embedded(event) {
            offcpu::unpack(&mut sample).ok()?;
        }
        header.formats.get(event.attr.config)?.render(sample.raw, &NoNames, &mut Vec::new());
    }
    None
}
