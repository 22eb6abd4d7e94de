//! Names that outlast their binaries, their processes and their containers.

use std::fs;
use std::path::PathBuf;

use dwell_testkit::*;

use crate::{assert_time, count_under, samples, spin_with};

/// Installs, as `path`, a program whose busy function is called `function`.
fn install_as(s: &Scratch, function: &str, path: &str, flags: &[&str]) {
    let define = format!("-DSPIN={function}");
    fs::rename(s.install(spin_with(&[&[define.as_str()], flags].concat())), s.join(path)).unwrap();
}

fn jit() -> PathBuf {
    compile("jit.c", include_str!("programs/jit.c"), &[])
}

/// A shell command that runs `script` as PID 1, with a /tmp of its own.
fn contained(script: &str) -> String {
    format!("unshare -m -p -f sh -c 'mount -t tmpfs none /tmp; {script}'")
}

fn cached_files(s: &Scratch) -> Vec<Vec<u8>> {
    let found = s.command("find").arg(s.home()).args(["-type", "f"]).succeeds().stdout;
    found.lines().map(|path| fs::read(path).unwrap()).collect()
}

#[test]
fn a_binary_may_be_rebuilt_or_deleted_after_the_recording() {
    for flags in [&[][..], &["-Wl,--build-id=none"]] {
        let s = Scratch::new();
        install_as(&s, "original", "app", flags);
        let run = s.dwell("record -e cpu-clock -g ./app 50").succeeds();
        install_as(&s, "rebuilt", "app", flags);
        assert_time(&samples(&s), &run.stdout, "original", 20.0);
        fs::remove_file(s.join("app")).unwrap();
        assert_time(&samples(&s), &run.stdout, "original", 20.0);
    }
}

#[test]
fn a_binary_may_be_replaced_during_the_recording() {
    let s = Scratch::new();
    install_as(&s, "original", "app", &[]);
    install_as(&s, "rebuilt", "next", &[]);
    let mut command = s.dwell("record -e cpu-clock --call-graph dwarf sh -c");
    let run = command.arg("./app 200; mv next app; ./app 100; rm app").succeeds();
    let samples = samples(&s);
    assert_time(&samples, &run.stdout, "original", 15.0);
    assert_time(&samples, &run.stdout, "rebuilt", 15.0);
}

#[test]
fn a_binary_without_a_build_id_may_be_overwritten_during_the_recording() {
    let s = Scratch::new();
    install_as(&s, "first_version", "app", &["-Wl,--build-id=none"]);
    install_as(&s, "rebuilt", "next", &["-Wl,--build-id=none"]);
    let kept = "until grep -rqs first_version \"$HOME\"; do sleep 0.05; done";
    let script = format!("./app 100; {kept}; cp next app; ./app 100");
    let run = s.dwell("record -e cpu-clock -g sh -c").arg(script).succeeds();
    let samples = samples(&s);
    assert_time(&samples, &run.stdout, "first_version", 15.0);
    assert_time(&samples, &run.stdout, "rebuilt", 15.0);
}

#[test]
fn a_binary_may_be_gone_before_attaching() {
    let s = Scratch::new();
    install_as(&s, "original", "app", &[]);
    let target = s.tool("./app", "600000").start();
    fs::remove_file(s.join("app")).unwrap();
    let wait = "until [ $(wc -c < perf.data) -gt 20000 ]; do sleep 0.05; done 2> /dev/null";
    s.dwell(&format!("record -g -p {} sh -c", target.pid())).arg(wait).succeeds();
    drop(target);
    assert!(count_under(&samples(&s), "original") > 100);
}

#[test]
fn without_the_cache_a_rebuilt_binary_gives_no_names_rather_than_wrong_ones() {
    let s = Scratch::new();
    install_as(&s, "original", "app", &[]);
    s.dwell("record -N -g ./app 30").succeeds();
    assert!(cached_files(&s).is_empty());
    assert!(count_under(&samples(&s), "original") > 0);
    install_as(&s, "rebuilt", "app", &[]);
    let samples = samples(&s);
    assert_eq!(count_under(&samples, "original") + count_under(&samples, "rebuilt"), 0);
}

#[test]
fn a_containers_binary_is_not_the_one_at_its_path_outside() {
    if !has_root() {
        return;
    }
    for flags in [&[][..], &["-Wl,--build-id=none"]] {
        let s = Scratch::new();
        fs::create_dir(s.join("bin")).unwrap();
        install_as(&s, "outside", "bin/app", flags);
        install_as(&s, "inside", "image", flags);
        let script = "mount -t tmpfs none bin; mv image bin/app; bin/app 200";
        let run = s
            .dwell("record -e cpu-clock --call-graph dwarf unshare -m sh -c")
            .arg(script)
            .succeeds();
        let samples = samples(&s);
        assert_time(&samples, &run.stdout, "inside", 15.0);
        assert!(samples.iter().all(|sample| !sample.is_under("inside") || sample.is_under("main")));
    }
}

#[test]
fn two_thousand_short_lives_in_a_container_keep_their_names() {
    if !has_root() {
        return;
    }
    let s = Scratch::new();
    install_as(&s, "brief", "image", &[]);
    let script = contained("mv image /tmp/app; seq 2000 | xargs -P 2 -I N /tmp/app 5");
    let run = s.dwell("record -e cpu-clock -F 999 --call-graph dwarf sh -c").arg(script).succeeds();
    let mut samples = samples(&s);
    assert_time(&samples, &run.stdout, "brief", 15.0);
    samples.retain(|sample| sample.is_under("brief"));
    assert!(samples.iter().all(|sample| sample.comm == "app" && sample.is_under("main")));
    let processes: std::collections::HashSet<_> = samples.iter().map(|sample| sample.tid).collect();
    assert!(processes.len() > 1900, "{}", processes.len());
}

#[test]
fn two_jits_that_are_both_pid_1_keep_their_own_names() {
    if !has_root() {
        return;
    }
    let s = Scratch::new();
    s.install(jit());
    let (left, right) =
        (contained("exec ./jit \"left one\""), contained("CLEAN=1 exec ./jit right"));
    let run =
        s.dwell("record -e cpu-clock -g sh -c").arg(format!("{left} & {right}; wait")).succeeds();
    assert_eq!(run.stdout, "pid 1\npid 1\n");
    let samples = samples(&s);
    let tids =
        |name| samples.iter().filter(|s| s.is_under(name)).map(|s| s.tid).collect::<Vec<_>>();
    let (left, right) = (tids("left one"), tids("right"));
    assert!(left.len() > 500 && right.len() > 500, "{} and {}", left.len(), right.len());
    assert!(left.iter().all(|&tid| tid == left[0]) && !right.contains(&left[0]));
}

#[test]
fn a_jit_map_that_is_a_fifo_a_device_or_a_link_out_is_left_alone() {
    if !has_root() {
        return;
    }
    let s = Scratch::new();
    s.install(jit());
    let secret = b"0 ffffffffffff host_only\n";
    let outside = s.write("hidden/secret", secret);
    let traps =
        ["mkfifo".to_owned(), "ln -s /dev/zero".to_owned(), format!("ln -s {}", outside.display())];
    let scripts = traps.map(|make| contained(&format!("{make} /tmp/perf-1.map; exec ./jit -")));
    let script = format!("mount -t tmpfs none hidden; {} & wait", scripts.join(" & "));
    let run = s.dwell("record -g unshare -m sh -c").arg(script).succeeds();
    assert_eq!(run.stdout, "pid 1\n".repeat(3));
    assert_eq!(count_under(&samples(&s), "host_only"), 0);
    assert!(cached_files(&s).iter().all(|file| file != secret));
}

#[test]
fn an_unusable_cache_costs_only_a_warning() {
    let s = crate::scratch();
    let blocked = s.write("file", "").join("cache");
    let run = s.dwell("record -g ./spin 20").env("DWELL_CACHE_DIR", blocked).succeeds();
    assert!(run.stderr.contains("not every binary was kept"), "{run}");
    assert!(count_under(&samples(&s), "spin") > 0);
}
