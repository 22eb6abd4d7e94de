//! The flame graph's numbers, and its command line. `browser` tests its script.

use std::collections::HashMap;

use dwell_testkit::{Phases, Run, Scratch, assert_within, has_root, workload};
use serde_json::Value;

use crate::fixture::{CLOCK, Fixture, MS, SERVER, server};

/// The tree that a flame graph holds for its script.
pub struct Graph {
    pub data: Value,
    /// Each frame's path below the root, joined by `/`, then its width and its parts.
    pub frames: Vec<(String, u64, Vec<u64>)>,
}

impl Graph {
    pub fn parse(svg: &str) -> Self {
        let (_, rest) = svg.split_once(r#"type="application/json">"#).expect("data");
        let data: Value = serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap();
        let numbers: Vec<u64> = serde_json::from_value(data["nodes"].clone()).unwrap();
        let mut path = Vec::new();
        let frames = numbers.chunks(6 + data["parts"].as_array().unwrap().len()).map(|node| {
            path.truncate(node[1] as usize);
            path.push(data["labels"][node[0] as usize][0].as_str().unwrap());
            (path[1..].join("/"), node[4], node[6..].to_vec())
        });
        Self { frames: frames.collect(), data }
    }

    pub fn draw(scratch: &Scratch, flags: &str) -> Self {
        Self::parse(&scratch.dwell(&format!("flamegraph -o - {flags}")).succeeds().stdout)
    }

    pub fn total(&self) -> u64 {
        self.frames[0].1
    }

    /// The width and the parts of the first frame whose path ends so, in milliseconds.
    #[track_caller]
    pub fn at(&self, end: &str) -> (u64, Vec<u64>) {
        let (_, width, parts) = self.frames.iter().find(|frame| frame.0.ends_with(end)).expect(end);
        (width / MS, parts.iter().map(|part| part / MS).collect())
    }
}

#[test]
fn the_wall_view_divides_each_frame() {
    let scratch = server();
    scratch.dwell("flamegraph").succeeds();
    let svg = scratch.read_text("flamegraph.svg");
    let graph = Graph::parse(&svg);
    assert_eq!(graph.at(""), (3000, vec![550, 50, 2400]));
    assert_eq!(graph.at("server/main/serve"), (2100, vec![100, 0, 2000]));
    assert_eq!(graph.at("worker/main/serve"), (100, vec![50, 50, 0]));
    for still in ["<title>serve: 2.100 s</title>", ">preempted 50.000 ms</text>"] {
        assert!(svg.contains(still), "{still}");
    }
    assert_eq!(Graph::draw(&scratch, "--merge-threads").at("main/serve").0, 2200);
}

#[test]
fn reversed_it_starts_at_the_sampled_functions() {
    let graph = Graph::draw(&server(), "--reverse -e offcpu-time");
    let paths: Vec<_> = graph.frames.iter().map(|frame| (frame.0.as_str(), frame.1 / MS)).collect();
    let expected = [
        ("", 2400),
        ("lock", 400),
        ("lock/main", 400),
        ("lock/main/worker", 400),
        ("read", 2000),
        ("read/serve", 2000),
        ("read/serve/main", 2000),
        ("read/serve/main/server", 2000),
    ];
    assert_eq!(paths, expected);
}

/// The server as `perf.data`, and as `base.data` before `write` came and `log` went.
pub fn two_versions() -> Scratch {
    let mut base = Fixture::new("alpha");
    base.sample(CLOCK, MS, SERVER, &["main", "parse"], 800 * MS);
    base.sample(CLOCK, 2 * MS, SERVER, &["main", "log"], 300 * MS);
    let scratch = server();
    base.recording.write(&scratch.join("base.data"));
    scratch
}

#[test]
fn a_comparison_shows_what_came_and_what_went() {
    let scratch = two_versions();
    let graph = Graph::draw(&scratch, "-e cpu-clock --diff base.data");
    assert_eq!(graph.at("").1, [1100, 550]);
    assert_eq!(graph.at("main/log"), (300, vec![300, 0]));
    assert_eq!(graph.at("serve/write"), (100, vec![0, 100]));
    assert_eq!(graph.at("main/parse").1, [800, 400]);

    let shares = Graph::draw(&scratch, "-e cpu-clock --diff base.data --normalize");
    assert_eq!(shares.frames[0].2, [550 * MS, 550 * MS]);
    assert_eq!(shares.at("main/parse").1, [400, 400]);
}

#[test]
fn unlike_events_are_not_compared() {
    let scratch = server();
    let mut base = Fixture::new("alpha");
    base.recording.events.truncate(1);
    base.recording.write(&scratch.join("base.data"));
    scratch.dwell("flamegraph --diff base.data").fails_with("no offcpu-time, only cpu-clock");
    scratch.dwell("flamegraph --diff base.data -e page-faults").fails_with("no page-faults");
    assert_eq!(scratch.files(), ["base.data", "perf.data"]);
}

#[test]
fn a_huge_tree_loses_its_thinnest_frames_and_says_so() {
    let mut fixture = Fixture::new("alpha");
    let name = |index: u64| format!("{index}<{}>", "T".repeat(4000));
    for index in 1..=1500 {
        fixture.sample(CLOCK, MS + index, SERVER, &["main".to_owned(), name(index)], index);
    }
    let svg = fixture.recording.save().dwell("flamegraph -o -").succeeds().stdout;
    assert!(svg.len() < 5_000_000, "{}", svg.len());
    let graph = Graph::parse(&svg);
    let omitted = graph.data["omitted"].as_u64().unwrap();
    assert!((1..1400).contains(&omitted), "{omitted}");
    assert_eq!(graph.frames.iter().map(|frame| frame.1).min(), Some(omitted + 1));
    assert_eq!(
        graph.frames[2],
        ("server/main".into(), 1500 * 1501 / 2, vec![1500 * 1501 / 2, 0, 0])
    );
}

#[test]
fn cutting_thin_frames_early_changes_nothing() {
    let mut fixture = Fixture::new("alpha");
    for index in 0..2000 {
        let name = |depth: u64| format!("f{}", (index >> depth.min(6)) % (2 + depth % 50));
        let stack: Vec<_> = (0..100 + index % 20).map(name).collect();
        fixture.sample(CLOCK, MS + index, SERVER, &stack, index % 97);
    }
    let scratch = fixture.recording.save();
    let draw = |way: &str| scratch.sh(&format!("{way} dwell flamegraph -o -")).succeeds().stdout;
    let svg = draw("");
    assert!(Graph::parse(&svg).data["omitted"].as_u64().unwrap() > 50_000);
    assert!(svg == draw("DWELL_TEST_CRAMPED=1"));
}

#[test]
fn a_huge_comparison_keeps_the_weights_of_the_frames_that_it_loses() {
    let (mut base, mut now) = (Fixture::new("alpha"), Fixture::new("alpha"));
    let mut expected: HashMap<String, [u64; 3]> = HashMap::new();
    for index in 0..2000 {
        let name = |depth: u64| match depth {
            1 => format!("f{index}"),
            _ => format!("f{}", index % 7),
        };
        let stack: Vec<_> = (0..100).map(name).collect();
        let (old, new) = (1 + index % 97, 1 + index % 89);
        base.sample(CLOCK, MS + index, SERVER, &stack, old);
        now.sample(CLOCK, MS + index, SERVER, &stack, new);
        let mut path = String::new();
        for name in ["server"].into_iter().chain(stack.iter().map(String::as_str)) {
            path.extend([if path.is_empty() { "" } else { "/" }, name]);
            let [width, base, now] = expected.entry(path.clone()).or_default();
            (*width, *base, *now) = (*width + old.max(new), *base + old, *now + new);
        }
    }
    let scratch = now.recording.save();
    base.recording.write(&scratch.join("base.data"));
    let graph = Graph::draw(&scratch, "-e cpu-clock --diff base.data");
    let drawn = &graph.frames[1..];
    for (path, width, parts) in drawn {
        assert_eq!([*width, parts[0], parts[1]], expected[path], "{path}");
    }
    let thinnest = drawn.iter().map(|frame| frame.1).min().unwrap();
    let lost = expected.values().filter(|weights| weights[0] < thinnest).count();
    assert!(lost > 50_000 && drawn.len() > 50_000, "{lost} of {}", expected.len());
    assert_eq!(graph.data["omitted"], lost);
    assert_eq!(drawn.len() + lost, expected.len());
}

#[test]
fn a_loss_is_written_in_the_picture() {
    let mut fixture = Fixture::server("alpha");
    let lost = dwell_format::record::Body::Lost { id: 1, count: 5 };
    fixture.recording.other(5000 * MS, 0, SERVER, lost);
    let svg = fixture.recording.save().dwell("flamegraph -o -").succeeds().stdout;
    assert!(svg.contains(">5 samples ("), "the still picture lacks it");
    assert!(Graph::parse(&svg).data["notes"][0].as_str().unwrap().contains("lost while recording"));
}

#[test]
fn timed_a_command_is_recorded_and_drawn_in_one_step() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.join("tmp")).unwrap();
    let mut command = scratch.dwell("flamegraph --off-cpu -F 999 -o waits.svg --");
    let outcome = command.arg(workload("waits")).env("TMPDIR", scratch.join("tmp")).succeeds();
    let graph = Graph::parse(&scratch.read_text("waits.svg"));
    let parts = graph.at("main/long_sleep").1;
    let measured = Phases::parse(&outcome.stdout).of("long_sleep");
    assert_within("long_sleep", (parts[1] + parts[2]) * MS, measured, 10.0);
    assert_eq!(graph.data["title"], "waits");
    assert_eq!(scratch.files(), ["tmp", "waits.svg"]);
    assert_eq!(scratch.join("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn naming_the_waits_records_them() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.dwell("flamegraph -e offcpu-time -- sleep 0.1").succeeds();
    let graph = Graph::parse(&scratch.read_text("flamegraph.svg"));
    assert!(graph.data["summary"].as_str().unwrap().ends_with(" of offcpu-time"));
    assert!(graph.total() >= 90 * MS, "{}", graph.total());
}

#[test]
fn the_commands_status_is_passed_on_and_its_recording_outlives_a_failure() {
    if !has_root() {
        return;
    }
    let scratch = server();
    assert_eq!(scratch.dwell("flamegraph -- sh -c").arg("exit 3").outcome().code, 3);
    assert!(scratch.read_text("flamegraph.svg").ends_with("</svg>\n"));

    let mut full = scratch.dwell("flamegraph -o /dev/full -- true");
    let outcome = full.env("TMPDIR", scratch.path()).fails_with("No space left");
    let kept = outcome.stderr.lines().find_map(|line| line.split_once("kept the recording as "));
    scratch.dwell("evlist -i").arg(kept.unwrap().1).succeeds();
}

#[test]
fn a_mistake_is_found_before_the_command_runs() {
    let scratch = server();
    for (flags, cause) in [
        ("-o absent/out.svg", "cannot write absent/out.svg"),
        ("-o -", "would mix"),
        ("-F fast", "invalid value 'fast'"),
        ("--diff absent.data", "cannot read absent.data"),
        ("-i perf.data", "cannot be used with"),
    ] {
        scratch.dwell(&format!("flamegraph {flags} -- touch ran")).fails_with(cause);
    }
    assert_eq!(scratch.files(), ["perf.data"]);
}

#[test]
fn the_title_names_the_target_and_not_the_command_that_timed_it() {
    let mut fixture = Fixture::server("alpha");
    let words = ["dwell", "record", "-p", "100", "--", "sleep", "1"];
    fixture.recording.features.set_command_line(&words);
    assert_eq!(Graph::draw(&fixture.recording.save(), "").data["title"], "server (pid 100)");
}
