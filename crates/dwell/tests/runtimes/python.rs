//! CPython, in each version and way of building that the manual claims.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use dwell_testkit::{
    Outcome, Phases, Run, Scratch, ScriptSample, Signal, assert_within, compile, has_root,
    has_tool, parse_script, python, repository, wait_until,
};

const VERSIONS: [&str; 6] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
const BLOCKED: &str = "offcpu-time";
const RUNNING: &str = "cpu-clock";

fn pythons() -> Vec<PathBuf> {
    if has_root() { VERSIONS.into_iter().filter_map(python).collect() } else { Vec::new() }
}

fn one_python() -> Option<PathBuf> {
    has_root().then(|| python("3.12")).flatten()
}

fn program(name: &str) -> PathBuf {
    repository().join("crates/dwell/tests/runtimes/programs").join(name)
}

fn layers() -> PathBuf {
    repository().join("workloads/layers.py")
}

fn record(scratch: &Scratch, flags: &str, python: &Path, script: &Path, argument: &str) -> Outcome {
    let mut command = scratch.dwell(&format!("record -e cpu-clock {flags} --"));
    command.arg(python).arg(script).args(argument.split_whitespace()).succeeds()
}

fn samples(scratch: &Scratch, flags: &str) -> Vec<ScriptSample> {
    parse_script(&scratch.dwell(&format!("script {flags}")).succeeds().stdout)
}

/// Outermost first.
fn python_frames(sample: &ScriptSample) -> Vec<&str> {
    let frames = sample.stack.iter().rev().filter(|frame| frame.dso == "[Python]");
    frames.map(|frame| frame.symbol.as_str()).collect()
}

#[track_caller]
fn blocked_under<'a>(samples: &'a [ScriptSample], function: &str) -> &'a ScriptSample {
    let under = samples.iter().filter(|it| it.is(BLOCKED) && it.is_under(function));
    under.max_by_key(|sample| sample.period).expect(function)
}

#[track_caller]
fn assert_in_order(sample: &ScriptSample, outermost_first: &[&str]) {
    let mut names = sample.symbols().into_iter().rev();
    let all = outermost_first.iter().all(|wanted| names.any(|name| name.contains(wanted)));
    assert!(all, "{outermost_first:?} in {:?}", sample.symbols());
}

/// The Python frames of each wait, as shapes.py prints them.
fn waits_with_lines(scratch: &Scratch) -> HashSet<String> {
    let script = scratch.dwell("script -F event,ip,sym,dso,srcline").succeeds().stdout;
    let of_sample = |sample: &str| {
        let lines: Vec<_> = sample.lines().map(str::trim).collect();
        let place = |pair: &[&str]| {
            let (_, name) = pair[0].strip_suffix(" ([Python])")?.split_once(' ')?;
            Some(format!("{name} {}", pair[1]))
        };
        lines.windows(2).filter_map(place).collect::<Vec<_>>().join(";")
    };
    script.split("\n\n").filter(|sample| sample.contains(BLOCKED)).map(of_sample).collect()
}

fn check_shapes(scratch: &Scratch, python: &Path) {
    let told = record(scratch, "--off-cpu -F 99", python, &program("shapes.py"), "").stdout;
    let seen = waits_with_lines(scratch);
    assert!(told.lines().count() > 100, "{told}");
    for stack in told.lines() {
        assert!(seen.contains(stack), "{python:?} has {stack}\nand dwell {seen:#?}");
    }

    let samples = samples(scratch, "--no-inline");
    assert_eq!(blocked_under(&samples, "in_thread").comm, "prüfer of all the ledgers");
    let callback = blocked_under(&samples, "compare");
    assert_in_order(callback, &["_start", "through_c", "ffi_call", "qsort", "compare", "pause"]);
    let between =
        callback.stack.split(|it| ["main", "pause"].contains(&&*it.symbol)).nth(1).unwrap();
    let is_foreign = |dso: &str| {
        ["[Python]", "/_ctypes.", "/libffi", "/libc."].iter().any(|it| dso.contains(it))
    };
    assert!(between.iter().all(|frame| is_foreign(&frame.dso)), "{python:?}: {between:?}");
}

#[test]
fn stacks_are_those_that_python_prints() {
    for python in pythons() {
        check_shapes(&Scratch::new(), &python);
    }
}

#[test]
fn a_stripped_interpreter_serves_in_an_executable_and_in_a_library() {
    let (Some(old), Some(new)) = (python("3.9"), one_python()) else { return };
    let scratch = Scratch::new();
    let home = |python: &Path| python.ancestors().nth(2).unwrap().display().to_string();
    let launcher = |home: &str, program: &Path| {
        let variables = format!("PYTHONHOME={home} LD_LIBRARY_PATH=.:{home}/lib");
        let script = format!("#!/bin/sh\n{variables} exec {} \"$@\"\n", program.display());
        let path = scratch.write("launch", script);
        scratch.sh("chmod +x launch").succeeds();
        path
    };
    scratch.tool("strip", "-o stripped").arg(&old).succeeds();
    check_shapes(&scratch, &launcher(&home(&old), &scratch.join("stripped")));

    let library = format!("{}/lib/libpython3.12.so.1.0", home(&new));
    scratch.tool("strip", "-o libpython3.12.so.1.0").arg(&library).succeeds();
    let source =
        "int Py_BytesMain(int, char **); int main(int n, char **v) { return Py_BytesMain(n, v); }";
    let embedding = compile("embedding.c", source, &[&library, "-Wl,--allow-shlib-undefined"]);
    check_shapes(&scratch, &launcher(&home(&new), &embedding));
}

#[test]
fn timed_each_phase_lies_under_its_function() {
    for python in pythons().into_iter().chain(has_root().then(|| "/usr/bin/python3".into())) {
        let scratch = Scratch::new();
        let phases = Phases::parse(&record(&scratch, "--off-cpu", &python, &layers(), "").stdout);
        let samples = samples(&scratch, "");
        let time = |is_running: bool, callers: &[&str]| {
            let under = samples.iter().filter(|it| python_frames(it).starts_with(callers));
            under.filter(|it| it.is(RUNNING) == is_running).map(|it| it.period).sum()
        };
        let of_main = |phase| vec!["<module>", "main", "timed", phase];
        let thread = ["Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run", "timed"];
        for (phase, callers) in [
            ("rank", [of_main("sort_orders"), vec!["rank"]].concat()),
            ("await_worker", of_main("await_worker")),
            ("fetch_rates", [&thread[..], &["fetch_rates"]].concat()),
            ("descend", [of_main("descend"), vec!["descend"; 200]].concat()),
        ] {
            assert_within(
                &format!("{phase} of {python:?}"),
                time(false, &callers),
                phases.of(phase),
                5.0,
            );
        }
        assert_within(
            "parse_rows",
            time(true, &of_main("parse_rows")),
            phases.of("parse_rows"),
            10.0,
        );
        let deepest = blocked_under(&samples, "descend");
        assert_eq!(
            (python_frames(deepest).len(), *deepest.symbols().last().unwrap()),
            (204, "_start")
        );
    }
}

#[test]
fn a_wait_for_the_gil_is_marked_and_one_for_a_lock_is_not() {
    for python in pythons() {
        let scratch = Scratch::new();
        record(&scratch, "--off-cpu -F 99", &python, &program("contend.py"), "gil");
        let samples = samples(&scratch, "");
        let blocked = |names: &[&str]| -> u64 {
            let under = samples.iter().filter(|it| names.iter().all(|name| it.is_under(name)));
            under.filter(|it| it.is(BLOCKED)).map(|it| it.period).sum()
        };
        // The interpreter's own code may have to come from the disk.
        let waited = blocked(&["crunch"]) - blocked(&["crunch", "exc_page_fault"]);
        assert!(waited > 200_000_000, "{python:?}");
        assert_within("the GIL", blocked(&["crunch", "[GIL wait]"]), waited, 1.0);
        assert!(!blocked_under(&samples, "Thread.join").is_under("[GIL wait]"), "{python:?}");
    }
}

#[test]
fn why_names_the_function_that_holds_a_lock() {
    let Some(python) = one_python() else { return };
    let scratch = Scratch::new();
    record(&scratch, "--wakers", &python, &program("contend.py"), "lock");
    let answer = scratch.dwell("why").succeeds().stdout;
    let mut rest = answer.as_str();
    for word in ["update_ledger", "auditor", "audit_books"] {
        rest = rest.split_once(word).unwrap_or_else(|| panic!("no {word} in:\n{answer}")).1;
    }
}

#[test]
fn threads_that_wait_already_have_frames_and_names_in_a_container_too() {
    for python in pythons() {
        let scratch = Scratch::new();
        let mut command = scratch.tool("unshare", "--pid --mount-proc --kill-child");
        let target = command.arg(&python).arg(program("contend.py")).arg("stuck").start();
        target.wait_for("waiting");
        let children = format!("/proc/{0}/task/{0}/children", target.pid());
        let pid = std::fs::read_to_string(children).unwrap().trim().to_owned();
        let call = || std::fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap();
        wait_until("its sleep", || {
            ["sleep", "poll", "select"].iter().any(|it| call().contains(it))
        });
        scratch.dwell(&format!("record --off-cpu -p {pid} -- sleep 0.5")).succeeds();
        target.signal(Signal::KILL);

        let samples = samples(&scratch, "");
        let main = blocked_under(&samples, "stuck");
        assert_eq!(
            python_frames(main),
            ["<module>", "stuck", "stuck.<locals>.<lambda>"],
            "{python:?}"
        );
        let clerk = blocked_under(&samples, "update_ledger");
        assert_eq!((&*clerk.comm, python_frames(clerk).len()), ("clerk", 4), "{python:?}");
    }
}

#[test]
fn names_stay_with_the_file_and_perf_reads_its_native_frames() {
    let Some(python) = one_python().filter(|_| has_tool("perf")) else { return };
    let scratch = Scratch::new();
    record(&scratch, "--call-graph dwarf -F 500", &python, &layers(), "");
    let shown = samples(&scratch, "");
    let busy = || shown.iter().filter(|it| it.is_under("parse_rows"));
    assert!(busy().count() > 100 && busy().all(|it| !it.is_under("_PyEval_EvalFrameDefault")));
    let flat = scratch.dwell("report --stdio --no-children -g none -s sym").succeeds().stdout;
    assert!(flat.contains("[.] parse_rows"), "{flat}");

    let all = samples(&scratch, "--interpreter-frames --no-inline");
    let by_perf = parse_script(&scratch.tool("perf", "script --no-inline").succeeds().stdout);
    let in_python = |sample: &ScriptSample| -> Vec<u64> {
        sample.stack.iter().filter(|it| Path::new(&it.dso) == python).map(|it| it.address).collect()
    };
    let pairs = all.iter().zip(&by_perf).filter(|(own, _)| own.is_under("parse_rows"));
    assert_eq!(pairs.clone().count(), busy().count());
    for (own, perfs) in pairs {
        assert_in_order(own, &["_start", "<module>", "parse_rows"]);
        assert_eq!(in_python(own), in_python(perfs));
    }

    scratch.dwell("data index").succeeds();
    let later = samples(&scratch, "-i perf.data.out --time 15%-100%");
    assert!(
        later.iter().any(|it| it.is_under("main")) && later.iter().all(|it| shown.contains(it))
    );
}

#[test]
fn native_frames_alone_come_with_one_notice_unless_they_were_asked_for() {
    let Some(python) = one_python() else { return };
    let scratch = Scratch::new();
    let check = |recorded: Outcome, reason: Option<&str>| {
        let notices = recorded.stderr.matches("no Python frames").count();
        assert_eq!(notices, usize::from(reason.is_some()), "{}", recorded.stderr);
        let script = scratch.dwell("script -f").succeeds();
        assert!(script.stderr.contains(reason.unwrap_or("")), "{}", script.stderr);
        assert!(!script.stdout.is_empty() && !script.stdout.contains("[Python]"));
    };
    let run = |flags| record(&scratch, flags, &python, Path::new("-c"), "sum(range(10**7))");
    check(run("--off-cpu --no-runtime-frames"), None);
    check(run("-g"), Some("--call-graph dwarf"));
    let mut without_bpf = scratch.tool("setpriv", "--bounding-set -bpf,-sys_admin");
    let arguments =
        ["record", "--call-graph", "dwarf", "/usr/bin/python3", "-c", "sum(range(10**7))"];
    check(
        without_bpf.arg(dwell_testkit::dwell_binary()).args(arguments).succeeds(),
        Some("CAP_BPF"),
    );

    let source = "const unsigned long Py_Version = 0x036300f0;
        void _PyEval_EvalFrameDefault(void) { for (volatile int i = 0; i < 50000000; i++); }
        int main(void) { _PyEval_EvalFrameDefault(); }";
    let future = compile("future.c", source, &["-rdynamic"]);
    check(scratch.dwell("record --off-cpu").arg(future).succeeds(), Some("is Python 3.99"));
}

#[test]
fn a_web_server_under_load_has_whole_stacks() {
    let Some(python) = one_python() else { return };
    let scratch = Scratch::new();
    let server = scratch.tool(&python, "-u -m http.server -b 127.0.0.1 0").start();
    server.wait_for("http://");
    let printed = server.printed();
    let url = printed.split(['(', ')']).find(|word| word.starts_with("http://")).unwrap();
    let load = format!(
        "import urllib.request as r\nfor _ in range(500): r.build_opener(r.ProxyHandler({{}})).open('{url}').read()"
    );
    let mut record =
        scratch.dwell(&format!("record -e cpu-clock --off-cpu -p {} --", server.pid()));
    record.arg(&python).arg("-c").arg(load).succeeds();
    server.signal(Signal::KILL);

    let samples = samples(&scratch, "");
    let time = |is_wanted: &dyn Fn(&ScriptSample) -> bool| -> u64 {
        samples.iter().filter(|it| is_wanted(it)).map(|it| it.period).sum()
    };
    let is_faulty = |it: &ScriptSample| {
        ["[truncated]", "[stack lost]", "[unknown Python function]"]
            .iter()
            .any(|name| it.is_under(name))
            || it.is_under("_PyEval_EvalFrameDefault") && python_frames(it).is_empty()
    };
    assert!(
        100 * time(&is_faulty) <= time(&|_| true),
        "{} of {}",
        time(&is_faulty),
        time(&|_| true)
    );
    assert!(time(&|it| it.is(RUNNING) && it.is_under("SimpleHTTPRequestHandler.do_GET")) > 0);
}

#[test]
fn a_greenlet_is_whole_at_its_base() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let script = scratch.write(
        "switch.py",
        "import greenlet, time
def task():
    main.switch()
    for _ in range(5): time.sleep(0.05)
def start(depth): return sorted([depth - 1], key=start) if depth else worker.switch()
main, worker = greenlet.getcurrent(), greenlet.greenlet(task)
time.sleep(0.2)
start(5)
worker.switch()",
    );
    record(&scratch, "--off-cpu --off-cpu-thresh 0", Path::new("/usr/bin/python3"), &script, "");
    let samples = samples(&scratch, "");
    assert!(blocked_under(&samples, "task").period >= 50_000_000);
    for wait in samples.iter().filter(|it| it.is_under("task")) {
        assert_eq!(python_frames(wait), ["task"]);
        assert!(wait.symbols().last().unwrap().contains("inner_bootstrap"), "{:?}", wait.symbols());
    }
}
