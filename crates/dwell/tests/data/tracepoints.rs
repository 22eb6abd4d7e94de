use dwell_format::tracepoint::{Abi, Format, Shape, TracingData};
use dwell_testkit::*;

use crate::recording::*;

/// Small numbers and short strings, on which C and perf's looser arithmetic agree.
fn payload(format: &Format) -> Vec<u8> {
    let end = format.fields.iter().map(|field| field.offset + field.size).max().unwrap();
    let mut raw = vec![0; end.next_multiple_of(8) as usize + 64];
    for (serial, field) in format.fields.iter().enumerate().filter(|(_, field)| !field.is_common())
    {
        let (at, size) = (field.offset as usize, field.size as usize);
        match field.shape {
            Shape::Scalar => raw[at] = 1 + serial as u8 % 3,
            Shape::Dynamic { relative } => {
                let start = raw.len() - if relative { at + size } else { 0 };
                raw[at..at + 4].copy_from_slice(&(32 << 16 | start as u32).to_ne_bytes());
                raw.extend(b"abc".iter().chain(&[0; 29]));
            }
            // Of these, only a socket address starts with a number that matters.
            Shape::Array(28) => raw[at..at + 8].copy_from_slice(&[2, 0, 0, 80, 10, 0, 0, 1]),
            Shape::Array(_) | Shape::Trailing => raw[at] = b'a',
        }
    }
    raw[..2].copy_from_slice(&(format.id as u16).to_ne_bytes());
    raw
}

#[test]
fn this_kernels_tracepoints_print_as_in_perf() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let Some(tracefs) = dwell_kernel::system::tracefs() else {
        return skip("tracefs is not mounted");
    };
    let names = std::fs::read_to_string(tracefs.join("available_events")).unwrap();
    let names = names.lines().filter_map(|name| name.split_once(':'));
    let data = TracingData::from_tracefs(&tracefs, names).unwrap();
    let mut recording = of_tracepoints(&data);
    for (event, (system, text)) in data.formats.iter().enumerate() {
        let format = Format::parse(system, text, Abi::NATIVE).unwrap();
        recording.add(event, hit(SECOND + event as u64, &payload(&format)));
    }
    let scratch = recording.save();
    let ours = scratch.dwell("script -F event,trace").succeeds().stdout;
    let theirs = scratch.tool("perf", "script -F event,trace").succeeds().stdout;
    assert_eq!(ours.lines().count(), data.formats.len());
    // perf 6.1 gives up on many newer formats, and misprints some.
    let theirs = sorted_lines(&theirs);
    let is_parsed = |line: &&&str| !line.contains("FAILED TO PARSE");
    let same = ours.lines().filter(|line| theirs.binary_search(line).is_ok()).count();
    let parsed = theirs.iter().filter(is_parsed).count();
    assert!(same * 100 >= parsed * 95, "{same} of {parsed}");
}

#[test]
fn the_corpus_tracepoints_print_as_perf_7_2_printed_them() {
    let Some(corpus) = corpus() else { return };
    let expected = std::fs::read_to_string(corpus.join("own/tracepoints-7.2.script")).unwrap();
    let found = Scratch::new()
        .dwell("script -f -i")
        .arg(corpus.join("own/tracepoints-7.2.data"))
        .succeeds();
    // Kernel function names need that kernel, and perf forgets the names of exited threads.
    let comparable = |line: &str| -> Vec<String> {
        let is_function =
            |word: &&str| word.starts_with("call_site=") || word.starts_with("function=");
        line[16..].split(' ').filter(|word| !is_function(word)).map(str::to_owned).collect()
    };
    assert_eq!(found.stdout.lines().count(), expected.lines().count());
    for (found, expected) in found.stdout.lines().zip(expected.lines()) {
        assert_eq!(comparable(found), comparable(expected));
    }
}
