//! Python, Go and Java.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::*;

/// Debian's, then conda-forge's.
const PYTHONS: [&str; 7] = ["debian", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];

/// Copies the files under a directory of the guest's root that are `wanted`.
fn add_tree(guest: &mut Guest, directory: &Path, wanted: &dyn Fn(&str) -> bool) {
    let root = Arch::Aarch64.root();
    for entry in fs::read_dir(root.join(directory)).expect("a directory").flatten() {
        let inside = directory.join(entry.file_name());
        // Debian's links lead to /etc, which is the root's too.
        let file = match fs::read_link(entry.path()) {
            Ok(target) if target.has_root() => root.join(target.strip_prefix("/").unwrap()),
            _ => entry.path(),
        };
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            add_tree(guest, &inside, wanted);
        } else if file.is_file() && wanted(&inside.to_string_lossy()) {
            guest.copy(file, Path::new("/").join(inside));
        }
    }
}

fn with_libraries() -> Option<Guest> {
    let mut guest = guest("-smp 1", &[])?;
    guest.program("python3");
    add_tree(&mut guest, "lib/aarch64-linux-gnu".as_ref(), &|_| true);
    Some(guest)
}

static PYTHON: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let mut guest = with_libraries()?;
    guest.write("orders.py", include_str!("programs/orders.py"));
    let starts = |path: &str| {
        let is_used =
            ["/os.py", "/encodings/__init__.py", "/aliases.py", "/utf_8.py", "/latin_1.py"];
        let is_old = path.contains("3.9/") || path.contains("3.10/");
        let is_unfrozen = ["/codecs.py", "/io.py", "/abc.py"].iter().any(|it| path.ends_with(it));
        is_used.iter().any(|it| path.ends_with(it)) || is_old && is_unfrozen
    };
    let mut script = String::new();
    for name in PYTHONS {
        let home = if name == "debian" { "usr".into() } else { format!("opt/{name}") };
        let python = format!("{home}/bin/python3");
        guest.copy(Arch::Aarch64.root().join(&python), format!("/{python}"));
        add_tree(&mut guest, &Path::new(&home).join("lib"), &starts);
        script += &format!("/{python} -X utf8 -S orders.py\n");
    }
    guest.write("all", script);
    add_step(&mut guest, "python", "record --off-cpu -F 499 -- sh -e all");
    let attach = "python3 -X utf8 -S orders.py hang > log & await hangs log
        record --off-cpu -p $! -- sleep 0.3; kill $!";
    add_step(&mut guest, "attached", attach);
    Some(guest.boot())
});

#[test]
#[ignore = "make arm"]
fn python_has_its_frames_in_both_threads() {
    let Some(boot) = &*PYTHON else { return };
    let mut samples = parse_script(&read(boot, "python", "script -F +pid").stdout);
    samples.retain(|sample| sample.comm == "python3");
    let mut pids: Vec<_> = samples.iter().map(|sample| sample.pid).collect();
    pids.sort();
    pids.dedup();
    assert_eq!(pids.len(), PYTHONS.len());
    for (pid, name) in pids.into_iter().zip(PYTHONS) {
        let own: Vec<_> = samples.iter().filter(|it| it.pid == pid).cloned().collect();
        for caller in ["serve", "<module>"] {
            let under: Vec<_> = own.iter().filter(|it| it.is_under(caller)).cloned().collect();
            // Twenty sleeps of 20 ms, of which the first may come before the interpreter is known.
            let slept = period_under(&under, "offcpu-time", "rank");
            assert!(slept >= 380_000_000, "{name}: {slept} ns under {caller}");
            assert!(period_under(&under, "cpu-clock", "rank") > 0, "{name}: {caller}");
        }
        assert!(own.iter().any(|sample| sample.is_under("[GIL wait]")), "{name}");
    }
}

#[test]
#[ignore = "make arm"]
fn a_python_that_waits_already_has_its_frames() {
    let Some(boot) = &*PYTHON else { return };
    assert_chain(&samples(boot, "attached"), "hang <module>");
}

/// Each with whether it is built with C.
fn go_commands() -> Option<[(&'static str, PathBuf, bool); 3]> {
    has_tool("go").then_some(())?;
    Some([
        ("old", go("1.16.10")?, false),
        ("debian", "go".into(), true),
        ("new", go("1.26.3")?, true),
    ])
}

static GO: LazyLock<Option<Boot>> = LazyLock::new(|| {
    let (mut guest, scratch) = (with_libraries()?, Scratch::new());
    for (name, go, with_c) in go_commands()? {
        let mut build = scratch.command(go);
        build.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols/phases"));
        build.envs([("GOARCH", "arm64"), ("CC", "aarch64-linux-gnu-gcc")]);
        build.env("CGO_ENABLED", if with_c { "1" } else { "0" });
        build.env("GOCACHE", tool_cache().join("go-build"));
        build.args(["build", "-o"]).arg(scratch.join(name)).succeeds();
        guest.copy(scratch.join(name), name);
        add_step(&mut guest, name, "record --wakers -F 999 -- ./$N");
    }
    add_step(&mut guest, "pointers", "record -g -e cpu-clock -- ./new");
    Some(guest.boot())
});

#[test]
#[ignore = "make arm"]
fn go_is_followed_across_its_stacks() {
    let Some(boot) = &*GO else { return };
    for (name, _, with_c) in go_commands().unwrap() {
        let samples = samples(boot, name);
        let in_c = [
            "c_spins runtime.asmcgocall runtime.cgocall main._Cfunc_c_spins main.callsC",
            "c_naps runtime.asmcgocall runtime.cgocall main._Cfunc_c_naps main.napsInC",
            "crosscall2 calledBack c_calls_back runtime.asmcgocall runtime.cgocall",
        ];
        let in_go = [
            "phases/assembly.Bare main.assembles",
            "phases/assembly.ClobbersFramePointer main.assembles",
            "main.collects main.main runtime.main runtime.goexit",
            "runtime.copystack runtime.newstack runtime.morestack",
            "time.Since main.readsClock main.main runtime.main runtime.goexit",
            "syscall.Nanosleep main.nap main.feed",
        ];
        for chain in in_go.iter().chain(in_c.iter().filter(|_| with_c)) {
            assert_chain(&samples, chain);
        }
        let stacks: Vec<_> = samples.iter().map(user_stack).collect();
        let count = |part: &str| stacks.iter().filter(|stack| stack.contains(part)).count();
        assert!(count("runtime.morestack main.descend main.descend") > 10, "{name}");
        let switch = "runtime.callers.func1 runtime.systemstack runtime.callers";
        assert!(count(switch) > 10, "{name}");
        assert!(count("clock_gettime runtime.nanotime1") > 0, "{name}");
        // Waits are kept to 256 frames.
        let is_cut = |it: &&String| it.ends_with("[truncated]") && it.split(' ').count() < 250;
        let cut: Vec<_> = stacks.iter().filter(is_cut).collect();
        assert!(cut.len() * 100 <= stacks.len(), "{name}: of {}, {cut:#?}", stacks.len());
        let waits = read(boot, name, "waits --longest 1 --json -S syscall.Read").stdout;
        assert_says(&waits, &[r#""syscall.Write","main.feed""#]);
    }
}

#[test]
#[ignore = "make arm"]
fn go_keeps_the_caller_of_a_leaf_under_frame_pointers() {
    let Some(boot) = &*GO else { return };
    assert_chain(&samples(boot, "pointers"), "phases/assembly.Bare main.assembles");
}

#[test]
#[ignore = "make arm"]
fn java_is_refused_by_name() {
    let Some(mut guest) = with_libraries() else { return };
    let is_needed = |path: &str| !path.contains("/zero/") && !path.contains("/legal/");
    add_tree(&mut guest, "usr/lib/jvm".as_ref(), &is_needed);
    add_tree(&mut guest, "usr/lib/aarch64-linux-gnu".as_ref(), &|it| it.contains("libstdc++"));
    let script = "record --off-cpu -F 499 -- /usr/lib/jvm/java-*/bin/java -Xshare:off -version";
    add_step(&mut guest, "java", script);
    let boot = guest.boot();
    let notice = "no Java frames, since dwell reads HotSpot only on x86-64";
    assert_says(&boot.succeeded("java").stderr, &["OpenJDK", notice]);
    let script = read(&boot, "java", "script");
    assert_says(&script.stderr, &[notice]);
    assert!(script.stdout.contains("libjvm.so") && !script.stdout.contains("[Java]"));
}
