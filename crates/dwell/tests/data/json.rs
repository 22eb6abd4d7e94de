use dwell_testkit::*;
use serde_json::{Value, json};

use crate::recording::*;

fn converted(scratch: &Scratch, options: &str) -> Value {
    scratch.dwell(&format!("data convert -f --to-json ours.json {options}")).succeeds();
    serde_json::from_slice(&scratch.read("ours.json")).unwrap()
}

#[test]
fn the_layout_is_perfs_with_event_and_period_added() {
    if !(has_root() && has_tool("perf")) {
        return;
    }
    let scratch = Scratch::new();
    let record = "record -N -B -g --sample-cpu -k monotonic -e page-faults:u -c 3 -- ls";
    scratch.tool("perf", record).succeeds();
    scratch.tool("perf", "data convert --to-json theirs.json").succeeds();
    let theirs: Value = serde_json::from_slice(&scratch.read("theirs.json")).unwrap();
    let ours = converted(&scratch, "--no-inline");
    assert_eq!(ours["linux-perf-json-version"], theirs["linux-perf-json-version"]);
    assert_eq!(ours["headers"], theirs["headers"]);
    let (ours, theirs) =
        (ours["samples"].as_array().unwrap(), theirs["samples"].as_array().unwrap());
    assert!(ours.len() == theirs.len() && ours.len() > 10);
    for (ours, theirs) in ours.iter().zip(theirs) {
        for key in ["timestamp", "pid", "tid", "cpu", "comm"] {
            assert_eq!(ours[key], theirs[key], "{key}");
        }
        assert_eq!(ours["callchain"][0]["ip"], theirs["callchain"][0]["ip"]);
        if theirs["callchain"][0]["symbol"].is_string() {
            assert_eq!(ours["callchain"][0]["dso"], theirs["callchain"][0]["dso"]);
        }
        assert_eq!((&ours["event"], &ours["period"]), (&json!("page-faults:u"), &json!(3)));
    }
    assert!(ours.iter().any(|sample| sample["callchain"][0]["symbol"].is_string()));
}

#[test]
fn every_corpus_file_gives_its_samples_and_periods() {
    let scratch = Scratch::new();
    for file in corpus_files() {
        let document = converted(&scratch, &format!("-i {}", file.path.display()));
        let samples = document["samples"].as_array().unwrap();
        let period: u64 = samples.iter().map(|sample| sample["period"].as_u64().unwrap()).sum();
        assert_eq!(
            (samples.len() as u64, period),
            (file.samples, file.period_sum.unwrap_or(period)),
            "{}",
            file.name
        );
    }
}

#[test]
fn tracepoint_fields_are_strings_that_hide_no_key() {
    let sample = &converted(&awkward_tracepoint().save(), "")["samples"][0];
    assert_eq!((&sample["pid"], &sample["pid_dupl_1"]), (&json!(7), &json!("99")));
    assert_eq!((&sample["event"], &sample["event_dupl_1"]), (&json!("demo:hit"), &json!("-3")));
    assert_eq!(sample["perf_ip"], "0xabc");
}

#[test]
fn odd_names_and_no_samples_are_still_json() {
    let mut recording = two_busy_threads(1);
    recording.exec(10, 0, 10, "a\"\\\n");
    let scratch = recording.save();
    let sample = &converted(&scratch, "")["samples"][0];
    assert_eq!(sample["comm"], "a\"\\\\x0a");
    assert_eq!(sample["callchain"], json!([{ "ip": "0x1000", "dso": "a\"\\\\x0a" }]));
    assert_eq!(converted(&scratch, "--cpu 1")["samples"], json!([]));
    scratch.dwell("data convert --to-json ours.json").fails_with("-f");
    scratch.dwell("data convert --to-json - --wall").fails_with("cannot be used with");
}
