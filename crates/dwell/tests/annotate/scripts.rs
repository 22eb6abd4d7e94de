//! Made-up frames of Python and Java, in annotate, the brief view and diff.

use dwell_format::attr::field;
use dwell_format::callchain::USER;
use dwell_format::notes::{Place, RuntimeFrame};
use dwell_testkit::Recording;

use super::*;

const SHOP: &str = "import json

def total(rows):
    result = 0
    for row in rows:
        result += price(row)
    return json.dumps(result)

def price(row):
    return row.cost % 7
";

/// A function, its file and first line, and the line that runs.
fn place((function, file, first, line): (&str, &str, u32, u32)) -> Place {
    Place::new(function.as_bytes(), file.as_bytes(), first, line)
}

fn python(at: (&str, &str, u32, u32)) -> RuntimeFrame {
    RuntimeFrame::new("[Python]", place(at), Vec::new())
}

/// Each stack comes innermost first, beneath a native frame, and with its number of samples.
fn write(scratch: &Scratch, name: &str, stacks: &[(Vec<RuntimeFrame>, u64)]) {
    let mut recording = Recording::new(field::CALLCHAIN);
    recording.features.set_recording_id([7; 16]);
    recording.exec(1, 0, 100, "python3");
    for (frames, samples) in stacks {
        frames.iter().for_each(|frame| frame.encode(&mut recording.records));
        let words = frames.iter().map(|frame| frame.word(false));
        let chain: Vec<u64> = [USER, 0x1000].into_iter().chain(words).collect();
        (0..*samples).for_each(|_| recording.sample(10, 0, 100, &chain));
    }
    recording.write(&scratch.join(name));
}

/// With the functions `moved` lines down, and that many samples in `price`.
fn shop(moved: u32, samples: u64) -> Vec<(Vec<RuntimeFrame>, u64)> {
    let total = |line| python(("total", "shop.py", 3 + moved, line + moved));
    let price = python(("price", "shop.py", 9 + moved, 10 + moved));
    let json = |name| python((name, "/usr/lib/python3.11/json/encoder.py", 1, 2));
    let module = |file| python(("<module>", file, 1, 1));
    let stacks = [
        (vec![total(5)], 100),
        (vec![total(6)], 300),
        (vec![price, total(6)], samples),
        (vec![json("encode"), json("dumps"), total(7)], 50),
    ];
    let imported = [module("shop.py"), module("main.py")];
    stacks.map(|(frames, samples)| ([&frames[..], &imported].concat(), samples)).into()
}

#[test]
fn python_shows_its_source_with_what_each_line_ran_and_called() {
    let scratch = Scratch::new();
    scratch.write("shop.py", SHOP);
    write(&scratch, "perf.data", &shop(0, 200));
    let listing = annotate(&scratch, "total");
    assert!(listing.stdout.starts_with("# total in [Python]: 400 samples"), "{listing}");
    assert_eq!(
        lines(&listing)[..5],
        [
            "shop.py:3 def total(rows):",
            "shop.py:4 result = 0",
            "25.00% shop.py:5 for row in rows:",
            "75.00% 200.000 us shop.py:6 result += price(row)",
            "50.000 us shop.py:7 return json.dumps(result)",
        ]
    );
    assert!(listing.stdout.contains("         result += price"), "{listing}");
    assert!(!listing.stderr.contains("instructions") && !listing.stderr.contains("changed"));
    assert!(annotate(&scratch, "").stdout.starts_with("# total in"));
    assert_eq!(
        lines(&annotate(&scratch, "price --context 0"))[1],
        "100.00% shop.py:10 return row.cost % 7"
    );

    scratch.sh("touch -d tomorrow shop.py").succeeds();
    assert!(annotate(&scratch, "total").stderr.contains("the source has changed"));
}

#[test]
fn java_shows_an_inlined_method_under_its_caller() {
    let scratch = Scratch::new();
    scratch.write(
        "src/A.java",
        "class A {\n  int run() {\n    return mix();\n  }\n  int mix() { return 1; }\n}\n",
    );
    let run = place(("A.run", "A.java", 3, 3));
    let frame = RuntimeFrame::new("[Java]", run, vec![place(("A.mix", "A.java", 5, 5))]);
    write(&scratch, "perf.data", &[(vec![frame], 4)]);
    for name in ["A.run", "A.mix"] {
        let lines = lines(&annotate(&scratch, &format!("{name} --source-dir src")));
        let inlined = "100.00% | A.mix (inlined) A.java:5 int mix() { return 1; }";
        assert!(
            lines.join("\n").contains(&format!("A.java:3 return mix();\n{inlined}")),
            "{lines:#?}"
        );
    }
}

#[test]
fn the_brief_view_folds_the_library_and_keeps_modules_apart() {
    let scratch = Scratch::new();
    write(&scratch, "perf.data", &shop(0, 200));
    let folded = scratch.dwell("data convert --to-folded - --brief").succeeds().stdout;
    assert!(folded.contains("python3;<module>;<module>;total;dumps 50000\n"), "{folded}");
}

#[test]
fn diff_follows_a_python_function_that_has_moved() {
    let scratch = Scratch::new();
    write(&scratch, "old.data", &shop(0, 200));
    write(&scratch, "new.data", &shop(20, 900));
    let changes = |flags: &str| {
        let printed = scratch.dwell(&format!("diff old.data new.data --json {flags}")).succeeds();
        let json: serde_json::Value = serde_json::from_str(&printed.stdout).unwrap();
        let all = json["sections"][0]["changes"].as_array().expect("changes").iter();
        all.filter(|change| change["old"] != change["new"]).cloned().collect::<Vec<_>>()
    };
    for flags in ["", "--sort srcline"] {
        let changes = changes(flags);
        assert!(changes.len() == 1 && changes[0]["function"] == "price (shop.py)", "{changes:#?}");
    }
}
