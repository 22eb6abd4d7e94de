//! HotSpot, in each version that the manual claims.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use dwell_testkit::{
    Outcome, Phases, Run, Scratch, ScriptSample, assert_within, compile, has_root, jdk,
    parse_script, repository, wait_until,
};

const VERSIONS: [u32; 3] = [17, 21, 25];
const BLOCKED: &str = "offcpu-time";
const RUNNING: &str = "cpu-clock";
const UNKNOWN: &str = "[unknown Java method]";

/// Each with a directory to work in.
fn jdks() -> impl Iterator<Item = (PathBuf, Scratch)> {
    let versions = if has_root() { &VERSIONS[..] } else { &[] };
    versions.iter().filter_map(|version| jdk(*version)).map(|jdk| (jdk, Scratch::new()))
}

/// The directory of all the programs' classes, which the first JDK to ask compiles.
fn classes(jdk: &Path) -> &'static Path {
    static CLASSES: OnceLock<PathBuf> = OnceLock::new();
    CLASSES.get_or_init(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("java");
        let programs = repository().join("crates/dwell/tests/runtimes/programs");
        let sources = ["Chain", "Churn", "Shapes", "Stuck"];
        let sources = sources.map(|name| programs.join(name).with_extension("java"));
        let scratch = Scratch::new();
        let mut javac = scratch.tool(jdk.join("javac"), "--release 11 -encoding UTF-8 -d");
        javac.arg(&directory).arg(repository().join("workloads/Layers.java"));
        javac.args(sources).succeeds();
        directory
    })
}

fn record(scratch: &Scratch, flags: &str, jdk: &Path, words: &str) -> Command {
    let mut command = scratch.dwell(&format!("record -e cpu-clock {flags} --"));
    command.arg(jdk.join("java")).args(words.split_whitespace()).env("CLASSPATH", classes(jdk));
    command
}

fn samples(scratch: &Scratch) -> Vec<ScriptSample> {
    parse_script(&scratch.dwell("script").succeeds().stdout)
}

/// Outermost first, with those that were inlined and without stubs.
fn methods(sample: &ScriptSample) -> Vec<&str> {
    let mut binary = "";
    let frames = sample.stack.iter().rev().filter(|frame| {
        binary = if frame.dso == "inlined" { binary } else { &frame.dso };
        binary == "[Java]" && !frame.symbol.starts_with('[')
    });
    frames.map(|frame| frame.symbol.as_str()).collect()
}

/// The percentage of the running time that is in stacks with all their frames and names.
fn whole_share(samples: &[ScriptSample]) -> f64 {
    let running = || samples.iter().filter(|sample| sample.is(RUNNING));
    let whole = running().filter(|it| !it.is_under("[truncated]") && !it.is_under(UNKNOWN));
    100.0 * whole.count() as f64 / running().count() as f64
}

/// The Java frames of each wait, innermost first, as `Class.method:LINE;...`.
fn waits_with_lines(scratch: &Scratch) -> HashSet<String> {
    let script = scratch.dwell("script -F event,ip,sym,dso,srcline").succeeds().stdout;
    let of_sample = |sample: &str| {
        let lines: Vec<_> = sample.lines().map(str::trim).chain([""]).collect();
        let place = |pair: &[&str]| {
            let line = pair[1].split_once(".java:").map(|it| it.1.trim_end_matches(" (inlined)"));
            let (_, name) = pair[0].split_once(' ').filter(|_| !pair[0].contains(".java:"))?;
            let is_java = line.is_some() || name.ends_with("([Java])") || name.contains("$$Lambda");
            let name = name.split(' ').next().filter(|name| is_java && !name.starts_with('['))?;
            Some(format!("{name}:{}", line.unwrap_or("0")))
        };
        lines.windows(2).filter_map(place).collect::<Vec<_>>().join(";")
    };
    script.split("\n\n").filter(|sample| sample.contains(BLOCKED)).map(of_sample).collect()
}

/// The same for a thread in the last of the JVM's own dumps that has it in `method`.
fn dumped(output: &str, method: &str) -> Option<String> {
    let frame = |line: &str| {
        let (name, place) = line.strip_prefix("\tat ")?.strip_suffix(')')?.split_once('(')?;
        let (class, method) = name.rsplit_once('.')?;
        let line = place.rsplit_once(':').map_or("0", |(_, line)| line);
        Some(format!("{}.{method}:{line}", class.split("/0x").next()?))
    };
    let waits = |thread: &&str| thread.contains(method) && !thread.contains("RUNNABLE");
    let thread = output.rsplit("\n\n").skip(1).find(waits)?;
    Some(thread.lines().filter_map(frame).collect::<Vec<_>>().join(";"))
}

#[track_caller]
fn assert_waits_as_dumped(scratch: &Scratch, output: &str, methods: [&str; 2]) {
    let seen = waits_with_lines(scratch);
    for method in methods {
        let told = dumped(output, method).expect(output);
        assert!(seen.contains(&told), "the JVM has {told}\nand dwell {seen:#?}");
    }
}

fn only_child(pid: u32) -> String {
    let children = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("children"));
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    tasks.flatten().flat_map(children).collect::<String>().trim().to_owned()
}

#[test]
fn timed_each_phase_lies_under_its_method_and_why_blames_the_holder() {
    for (jdk, scratch) in jdks() {
        let recorder = record(&scratch, "--wakers -F 999", &jdk, "Layers").start();
        recorder.wait_for("crunch on");
        let (dump, methods_that_wait) =
            (format!("kill -QUIT {}", only_child(recorder.pid())), ["backOff", "updateLedger"]);
        wait_until("a dump of both waits", || {
            let printed = recorder.printed();
            let has_both = methods_that_wait.iter().all(|it| dumped(&printed, it).is_some());
            has_both || printed.contains("backOff off") || scratch.sh(&dump).outcome().code != 0
        });
        let output = recorder.finish().assert_success().stdout.clone();
        assert_waits_as_dumped(&scratch, &output, methods_that_wait);

        let (phases, samples) = (Phases::parse(&output), samples(&scratch));
        for (phase, caller, percent) in
            [("crunch", "main", 10.0), ("backOff", "main", 5.0), ("updateLedger", "run", 5.0)]
        {
            let is_it =
                |pair: &[&str]| pair[0].ends_with(caller) && pair[1] == format!("Layers.{phase}");
            let under = samples.iter().filter(|sample| methods(sample).windows(2).any(is_it));
            let time = under.map(|sample| sample.period).sum();
            assert_within(&format!("{phase} on {jdk:?}"), time, phases.of(phase), percent);
        }

        let Outcome { stdout: answer, stderr, .. } = scratch.dwell("why").succeeds();
        assert!(!stderr.contains("perf-PID.map"), "{stderr}");
        let (_, wait) = answer.split_once("Layers.updateLedger").expect(&answer);
        let cause = wait.split("\n\n").next().and_then(|it| it.split_once("cause"));
        assert!(cause.expect(&answer).1.contains("Layers.backOff"), "{answer}");
    }
}

#[test]
fn a_method_inlined_into_a_loop_shows_where_the_compiler_describes_it() {
    for (jdk, scratch) in jdks() {
        let words = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints Layers";
        record(&scratch, "--call-graph dwarf -F 999", &jdk, words).succeeds();
        let samples = samples(&scratch);
        let busy = || samples.iter().filter(|sample| sample.is_under("Layers.checksum"));
        let inlined = busy().filter(|sample| {
            methods(sample) == ["Layers.main", "Layers.crunch", "Layers.checksum", "Layers.mix"]
                && sample.stack[0].dso == "inlined"
        });
        assert!(2 * inlined.count() > busy().count(), "{jdk:?}");
    }
}

#[test]
fn stacks_agree_with_the_jvm_through_lambdas_reflection_jni_and_recompilation() {
    for (jdk, scratch) in jdks() {
        let headers =
            ["../include", "../include/linux"].map(|it| format!("-I{}", jdk.join(it).display()));
        let source = include_str!("programs/shapes_jni.c");
        let library = compile("shapes.c", source, &["-shared", "-fPIC", &headers[0], &headers[1]]);
        // The flag makes each compilation end before the program goes on.
        let mut recorder = record(&scratch, "--off-cpu -F 99", &jdk, "-Xbatch Shapes");
        let output = recorder.arg(library).succeeds().stdout;
        let told: HashSet<_> = output.lines().collect();
        let waits = waits_with_lines(&scratch);
        let callers =
            waits.iter().filter_map(|wait| wait.split_once("Shapes.pause:")?.1.split_once(';'));
        let seen: HashSet<_> = callers.map(|(_, callers)| callers).collect();
        assert!(told.len() >= 10 && told == seen, "{jdk:?} has {told:#?}\nand dwell {seen:#?}");

        let samples = samples(&scratch);
        let under = |name| samples.iter().filter(move |it| it.is(BLOCKED) && it.is_under(name));
        let mut frames = under("Shapes.pause").flat_map(|sample| &sample.stack);
        assert!(frames.any(|it| it.symbol == "Shapes.round" && it.dso == "inlined"), "{jdk:?}");
        assert!(under("Shapes.pause").any(|sample| sample.comm == "prüfer of all the ledgers"));
        let callback = under("Java_Shapes_throughC").find(|it| it.is_under("Shapes.pause"));
        let mut names = callback.expect("the callback").symbols().into_iter();
        let order = ["Shapes.pause", "Java_Shapes_throughC", "Shapes.throughC", "start_thread"];
        assert!(order.iter().all(|wanted| names.any(|name| name == *wanted)), "{callback:?}");
    }
}

#[test]
fn a_sample_on_the_way_into_a_method_or_out_of_one_has_its_callers() {
    const CHAIN: [&str; 7] = ["main", "first", "second", "third", "fourth", "fifth", "arraycopy"];
    let mixed = "-XX:CompileCommand=exclude,*::second -XX:CompileCommand=exclude,*::fourth";
    for (jdk, scratch) in jdks() {
        for mode in ["-Xint", "-XX:TieredStopAtLevel=3", "-XX:-TieredCompilation", mixed] {
            let words = format!("-XX:-Inline {mode} Chain 400");
            record(&scratch, "--call-graph dwarf -F 5000", &jdk, &words).succeeds();
            let mut samples = samples(&scratch);
            let is_busy = |sample: &ScriptSample| sample.is_under("Chain.first");
            let first = samples.iter().find(|it| is_busy(it)).expect("a sample").clone();
            let last = samples.iter().rfind(|it| is_busy(it)).expect("a sample").time;
            samples.retain(|it| it.tid == first.tid && (first.time..=last).contains(&it.time));
            for sample in samples.iter().filter(|sample| !sample.is_under("[truncated]")) {
                let methods = methods(sample);
                let names = methods.iter().map(|name| name.rsplit('.').next().unwrap());
                let own: Vec<_> = names.filter(|name| CHAIN.contains(name)).collect();
                assert!(!own.is_empty() && CHAIN.starts_with(&own), "{jdk:?} {mode}: {sample:?}");
            }
            let share = whole_share(&samples);
            assert!(share >= 99.0, "{jdk:?} {mode}: {share}% is whole");
        }
    }
}

#[test]
fn a_class_never_gets_the_name_of_one_that_takes_its_place() {
    for (jdk, scratch) in jdks() {
        record(&scratch, "--off-cpu -F 999", &jdk, "Churn").succeeds();
        let mut named = HashSet::new();
        for sample in samples(&scratch).iter().filter(|sample| sample.comm.starts_with("Job")) {
            for method in methods(sample).iter().filter_map(|it| it.strip_prefix("Churn$")) {
                assert!(method.starts_with(&sample.comm), "{jdk:?}: {sample:?}");
                named.insert(sample.tid);
            }
        }
        assert!(named.len() > 30, "{jdk:?} has names for {} classes of 60", named.len());
    }
}

#[test]
fn a_running_jvm_in_a_container_has_frames_and_whole_thread_names() {
    for (jdk, scratch) in jdks() {
        // The JDK lies at a path that exists only inside.
        let inside = "mount --bind \"$0/..\" \"$HOME\" && exec \"$HOME/bin/java\" Stuck";
        let mut command = scratch.tool("unshare", "--pid --mount-proc --kill-child sh -c");
        let target = command.arg(inside).arg(&jdk).env("CLASSPATH", classes(&jdk)).start();
        target.wait_for("waiting");
        let pid = only_child(target.pid());
        wait_until("a dump of both waits", || {
            scratch.sh(&format!("kill -QUIT {pid}")).succeeds();
            dumped(&target.printed(), "Thread.sleep").is_some()
        });
        for flags in ["--call-graph dwarf", "--off-cpu"] {
            scratch.dwell(&format!("record -e cpu-clock {flags} -p {pid} -- sleep 0.3")).succeeds();
            let samples = samples(&scratch);
            let spinning = samples.iter().rfind(|it| it.is_under("Stuck.spin")).expect("a sample");
            assert!(spinning.is_under("java.lang.Thread.run") && spinning.is_under("start_thread"));
            assert_eq!(spinning.comm, "a spinner with a long name", "{jdk:?}");
        }
        assert_waits_as_dumped(&scratch, &target.printed(), ["Thread.sleep", "updateLedger"]);
        let clerk = samples(&scratch).into_iter().find(|it| it.is_under("Stuck.updateLedger"));
        assert_eq!(clerk.expect("a wait").comm, "the clerk of the ledger", "{jdk:?}");
    }
}

#[test]
fn javac_spends_its_time_in_whole_stacks() {
    const PACKAGE: &str = "java.xml/com/sun/org/apache/xerces/internal/impl/xs/traversers";
    let (sources, Some(old)) = (Scratch::new(), jdk(11)) else { return };
    sources.tool(old.join("jar"), "xf").arg(old.join("../lib/src.zip")).arg("java.xml/").succeeds();
    std::fs::remove_file(sources.join("java.xml/module-info.java")).unwrap();
    sources.sh(&format!("find {PACKAGE} -name '*.java' > files")).succeeds();
    for (jdk, scratch) in jdks() {
        let mut command = scratch.dwell("record -e cpu-clock --off-cpu -F 499 -o");
        command.arg(scratch.join("perf.data")).arg("--").arg(jdk.join("javac"));
        command.args("-implicit:none --patch-module java.xml=java.xml @files -d".split(' '));
        command.arg(scratch.path()).current_dir(sources.path()).succeeds();
        let samples = samples(&scratch);
        assert!(samples.iter().any(|it| it.is_under("com.sun.tools.javac.comp.Attr.attribClass")));
        let share = whole_share(&samples);
        assert!(share >= 99.0, "{jdk:?}: {share}% is whole");
    }
}

#[test]
fn another_version_gives_native_frames_and_one_notice() {
    let Some(jdk) = has_root().then(|| jdk(11)).flatten() else { return };
    let scratch = Scratch::new();
    let notice = record(&scratch, "--off-cpu", &jdk, "Chain 200").succeeds().stderr;
    assert_eq!(notice.matches("no Java frames").count(), 1, "{notice}");
    assert!(notice.contains("this is HotSpot 11"), "{notice}");
    let samples = samples(&scratch);
    assert!(samples.iter().any(|sample| sample.is_under("start_thread")));
    assert!(samples.iter().flat_map(|sample| &sample.stack).all(|frame| frame.dso != "[Java]"));
}
