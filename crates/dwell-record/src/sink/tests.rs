use std::fs::File;
use std::path::Path;
use std::time::Duration;

use dwell_format::notes::{Cause, Gaps, Note, OpenWaits};
use dwell_format::offcpu::{Extent, Layout};
use dwell_format::record::{Body, kind, records};
use dwell_format::{Reader, Sample};
use dwell_kernel::tracer::{self, StackEnd};
use dwell_testkit::Scratch;

use super::*;
use crate::gate::Gate;
use crate::order::Order;
use crate::pipeline::Stages;
use crate::replay::{
    self, checkpoint, ended, exec, map, measured, sample, sample_of, seam, stack, walked,
};
use crate::stacks::Stacks;
use crate::stream::{Ask, Kind, Loss};
use crate::tasks::Follower;
use crate::waits::Waits;
use crate::{Destination, Files, Remote, RingOptions};

fn blueprint() -> Blueprint {
    let shape = replay::shape();
    let event =
        dwell_format::Event { attr: shape.opened.clone(), name: "cpu-clock".into(), ids: vec![1] };
    let remedies = Remedies { ring_bytes: 1 << 20, ..Remedies::default() };
    let (sampled, layout) = (vec![(event, shape)], Some(Layout::Plain));
    Blueprint { sampled, layout, remedies, ..Blueprint::default() }
}

fn stages(path: &Path) -> Stages {
    stages_for(Destination::File(Output::open(path).unwrap()))
}

fn stages_for(destination: Destination) -> Stages {
    let (sink, mut output) = destination.open(blueprint(), 0, &Remote::new().unwrap().0).unwrap();
    output.as_mut().map(Output::publish).transpose().unwrap();
    let mut stages = Stages {
        order: Order::default(),
        tasks: Follower::new(replay::table(), vec![false], false),
        stacks: Stacks::new(vec![replay::shape()], None, Default::default(), false),
        gate: Gate::new(true),
        triggers: None,
        waits: Waits::new(0, false),
        sink,
    };
    stages.start(Vec::new()).unwrap();
    stages
}

/// A line for each name, map and sample, with the waits that were left open, and the gaps.
fn read(path: &Path) -> (Vec<String>, Gaps) {
    let mut reader = Reader::open(path).unwrap();
    let events = reader.header().events.clone();
    let (mut lines, mut gaps, mut open) = (Vec::new(), Gaps::default(), OpenWaits::default());
    let describe = |record| {
        let event = &events[events.origin(record).unwrap().event];
        let sample = Sample::parse(&event.attr, record).unwrap();
        let begin = Extent::of(event, &sample).map_or(sample.time, |extent| extent.begin);
        format!(
            "{} {begin}-{} {:x?}",
            event.name,
            sample.time,
            Vec::from_iter(sample.callchain.iter().skip(1))
        )
    };
    let blocks: Vec<_> = std::iter::from_fn(|| reader.next_block().unwrap()).collect();
    for (_, record) in blocks.iter().flat_map(|block| block.records()) {
        match (Body::parse(record).unwrap(), Note::parse(record).unwrap()) {
            (Some(Body::Comm(comm)), _) => lines.push(format!("name {}", comm.name.escape_ascii())),
            (Some(Body::Mmap(map)), _) => lines.push(format!("map {}", map.path.escape_ascii())),
            (_, Some(note)) => {
                open.observe(note).unwrap();
                gaps = Gaps::parse(note).unwrap().unwrap_or(gaps);
            }
            _ if record.kind == kind::SAMPLE => lines.push(describe(record)),
            _ => {}
        }
    }
    let left_open = open.samples(&events);
    lines.extend(records(&left_open).map(describe));
    (lines, gaps)
}

/// Two programs in turn, a loss, and the stack of the waits to come.
fn history() -> Vec<Event> {
    let estimated = tracer::Losses { estimated_waits: 2, ..Default::default() };
    vec![
        exec(1, "old"),
        map(2, 0x1000, "/old"),
        exec(3, "new"),
        map(4, 0x1000, "/new"),
        sample(5),
        Kind::Loss(Loss::Tracer(estimated).into()).at(6),
        Kind::Loss(Loss::LateCpu(3).into()).at(6),
        stack(8, &[0x1020], StackEnd::Complete),
    ]
}

fn causes(Gaps(gaps): Gaps) -> Vec<Cause> {
    gaps.iter().map(|gap| gap.cause).collect()
}

#[test]
fn each_part_of_a_series_stands_alone_with_its_own_losses() {
    let scratch = Scratch::new();
    let output = Output::open(&scratch.join("a")).unwrap();
    let files = Files { output, every: None, size: None, report: Box::new(drop) };
    let mut stages = stages_for(Destination::Series(files));
    let mut events = history();
    events.extend([
        seam(100, &[measured(10, 100, 8)], |it| (it.cuts, it.asks) = (true, vec![Ask::FILE])),
        ended(measured(10, 130, 8)),
        sample(140),
        checkpoint(200, true, &[], &[]),
    ]);
    stages.take(events, 200).unwrap();
    stages.sink.finish().unwrap();

    let parts = Vec::from_iter(scratch.files().iter().map(|name| read(&scratch.join(name))));
    let [(first, first_gaps), (second, second_gaps)] = parts.try_into().unwrap();
    assert_eq!(first[4..], ["cpu-clock 5-5 [1010]", "offcpu-time 10-100 [1020]"]);
    assert_eq!(
        second,
        ["name new", "map /new", "offcpu-time 100-130 [1020]", "cpu-clock 140-140 [1010]"]
    );
    assert_eq!(causes(first_gaps), [Cause::SWITCH_INS_ESTIMATED, Cause::LATE_CPUS]);
    assert_eq!(causes(second_gaps), [Cause::LATE_CPUS]);
}

/// What a ring holds after `events`, with one wait still open at 400.
fn window(nanoseconds: u64, memory: usize, mut events: Vec<Event>) -> (Vec<String>, Gaps) {
    let (window, scratch) = (Duration::from_nanos(nanoseconds), Scratch::new());
    let mut stages = stages_for(Destination::Ring(RingOptions { window, memory, files: None }));
    let (reply, snapshot) = std::sync::mpsc::channel();
    events.push(seam(400, &[measured(380, 400, 8)], |it| it.asks = vec![Ask::Snapshot(reply)]));
    stages.take(events, 400).unwrap();
    let file = File::create(scratch.join("a")).unwrap();
    snapshot.recv().unwrap().write(None, "a", file).unwrap();
    read(&scratch.join("a"))
}

#[test]
fn a_snapshot_has_each_wait_in_one_piece_and_nothing_from_before_its_window() {
    let mut events = history();
    events.extend([100, 200, 300].map(|at| seam(at, &[measured(10, at, 8)], |_| {})));
    events.extend([ended(measured(10, 350, 8)), sample(360)]);
    let (lines, gaps) = window(200, 1 << 20, events);
    let (before, after) = ("offcpu-time 200-350 [1020]", "offcpu-time 380-400 [1020]");
    assert_eq!(lines, ["name new", "map /new", before, "cpu-clock 360-360 [1010]", after]);
    assert_eq!(causes(gaps), [Cause::LATE_CPUS]);
}

#[test]
fn a_ring_that_is_short_of_memory_keeps_the_latest_and_says_so() {
    let mut events = history();
    events.extend((10..380).map(sample));
    let (lines, gaps) = window(400, 8 << 10, events);
    assert_eq!(lines[..2], ["name new", "map /new"]);
    let samples = &lines[2..lines.len() - 1];
    assert!((40..100).contains(&samples.len()), "{}", samples.len());
    let latest = (380 - samples.len()..380).map(|time| format!("cpu-clock {time}-{time} [1010]"));
    assert_eq!(samples, Vec::from_iter(latest));
    assert!(gaps.has(Cause::WINDOW_SHORTENED), "{gaps:?}");
}

#[test]
fn a_sink_that_is_never_finished_still_shows_an_open_wait() {
    let scratch = Scratch::new();
    let mut stages = stages(&scratch.join("killed"));
    let events = vec![
        stack(8, &[0x1020], StackEnd::Complete),
        checkpoint(100, false, &[], &[measured(10, 100, 8)]),
    ];
    stages.take(events, 100).unwrap();
    let has_wait = || read(&scratch.join("killed")).0 == ["offcpu-time 10-900 [1020]"];
    dwell_testkit::wait_until("a flush", || stages.take(Vec::new(), 900).is_ok() && has_wait());
}

#[test]
fn each_gap_is_stored_with_its_share_of_the_time_and_its_remedy() {
    let scratch = Scratch::new();
    let mut stages = stages(&scratch.join("a.data"));
    let lose = |loss| Kind::Loss(Box::new(loss)).at(1);
    // One of three samples is cut, but it is most of the time.
    let events = vec![
        sample(1),
        sample_of(2, 1, walked(8, &[0x1010], StackEnd::Failed)),
        stack(8, &[1, 2], StackEnd::TooDeep),
        ended(measured(0, 700, 8)),
        lose(Loss::Samples { count: 1, cpu: 0, descriptor: 1 }),
        lose(Loss::Tracer(tracer::Losses {
            estimated_waits: 2,
            estimated_time: 50,
            ..Default::default()
        })),
        lose(Loss::LateCpu(3)),
        checkpoint(800, true, &[], &[]),
    ];
    stages.take(events, u64::MAX).unwrap();
    let summary = stages.sink.finish().unwrap().summary.unwrap().to_string();
    let expected = [
        (
            Cause::SAMPLES_LOST,
            "1 sample lost to a full ring (try -m 4M, or a lower -F), 10.0% of the time",
        ),
        (
            Cause::CUT_UNWINDING,
            "1 stack cut where unwinding failed, in code without tables or frame pointers, 10.0% of the time",
        ),
        (Cause::CUT_AT_DEPTH, "1 of the waits' stacks cut at 2 frames, 70.0% of the time"),
        (
            Cause::SWITCH_INS_ESTIMATED,
            "2 waits estimated from CPU time, as the kernel skipped a switch, 5.0% of the time",
        ),
        (Cause::LATE_CPUS, "nothing sampled on CPU 3, which came online later (record again)"),
    ];
    let Gaps(gaps) = read(&scratch.join("a.data")).1;
    assert_eq!(Vec::from_iter(gaps.iter().map(|gap| (gap.cause, &gap.text[..]))), expected);
    assert!(summary.ends_with(&expected.map(|(_, text)| text).join("; ")), "{summary}");
}

/// A killed recording that this sink made: a cut sample, a total, an account of gaps, a wait that
/// was announced and ended, and one that is still open.
#[test]
fn version_2_of_waits_and_version_1_of_notes_still_open() {
    let scratch = Scratch::new();
    let path = scratch.write("old.data", include_bytes!("waits-v2.data"));
    let (lines, gaps) = read(&path);
    let expected = [
        "cpu-clock 2-2 [1010, ffffffffffffe001]",
        "offcpu-time 3-9 [1020]",
        "offcpu-time 10-150 [1020]",
        "offcpu-time 160-900 [1020]",
    ];
    assert_eq!(lines, expected);
    assert!(gaps.has(Cause::CUT_UNWINDING) && gaps.0.len() == 1, "{gaps:?}");

    let mut reader = Reader::open(&path).unwrap();
    let events = reader.header().events.clone();
    let block = reader.next_block().unwrap().unwrap();
    let total =
        block.records().map(|(_, record)| record).filter(|it| it.kind == kind::SAMPLE).nth(1);
    let total = Sample::parse(&events[1].attr, total.unwrap()).unwrap();
    assert_eq!(
        (total.period, Extent::of(&events[1], &total)),
        (5, Some(Extent { begin: 3, waits: 2, runnable: 1 }))
    );
}
