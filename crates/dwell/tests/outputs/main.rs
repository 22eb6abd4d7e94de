//! Every command that writes, against each kind of thing that its output's name can be.

use dwell_testkit::{Run, Scratch, has_root};

const REFUSAL: &str = "is a symbolic link that another user (uid 65534) owns";
const RECORDING: &[u8] = include_bytes!("../releases/0.1.0/plain.data");

/// What a command makes under the name that it is given.
#[derive(Clone, Copy, PartialEq)]
enum Makes {
    Stream,
    File,
    Directory,
}

fn dwell(scratch: &Scratch, command: &str, output: &str) -> std::process::Command {
    scratch.dwell(&command.replace("OUT", output))
}

fn with_recording() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("perf.data", RECORDING);
    scratch
}

fn refuses_another_users_links(command: &str, makes: Makes) {
    if !has_root() {
        return;
    }
    let scratch = with_recording();
    let setup = "mkdir -p home safe/empty; echo precious > safe/file
        for name in file empty missing; do ln -s ../safe/$name home/$name; done
        ln -s ../safe home/directory; ln -s /dev/null home/device; chown -hR 65534 home
        ln -s ../safe/file in-ours; mkdir ours; mv in-ours ours/planted; chown -h 65534 ours/planted
        ln -s home/missing ours-to-theirs";
    scratch.sh(setup).succeeds();
    let state =
        || scratch.sh("ls -lRi --full-time safe home ours; cat safe/file").succeeds().stdout;
    let before = state();
    let mut outputs = vec!["home/missing", "home/directory/new", "ours-to-theirs", "ours/planted"];
    outputs.extend(match makes {
        Makes::Stream => &["home/file", "home/device"][..],
        Makes::File => &["home/file"],
        Makes::Directory => &["home/empty", "home/empty/", "home/empty/."],
    });
    for output in outputs {
        dwell(&scratch, command, output).fails_with(REFUSAL);
        assert_eq!(state(), before, "{output}");
    }
}

fn follows_our_own_links(command: &str, makes: Makes) {
    let scratch = with_recording();
    scratch.sh("mkdir real; ln -s real directory; ln -s directory/out link").succeeds();
    dwell(&scratch, command, "link").succeeds();
    let real = scratch.join("real/out").symlink_metadata().unwrap();
    assert!(real.len() > 0 && real.is_dir() == (makes == Makes::Directory));
    assert!(scratch.join("link").is_symlink());
}

fn streams(command: &str) {
    let scratch = with_recording();
    let to = |output| format!("dwell {}", command.replace("OUT", output));
    let script = [
        format!("mkfifo fifo; cat fifo > 1 & {}; wait; test -p fifo", to("fifo")),
        format!("{} | cat > 2", to("/dev/stdout")),
        format!("{} 7> 3", to("/dev/fd/7")),
        format!("{}; test -c /dev/null", to("/dev/null")),
        "for file in 1 2 3; do test -s $file; done".to_owned(),
    ];
    scratch.sh(&script.join("\n")).succeeds();
}

macro_rules! commands {
    ($($name:ident: $makes:ident, $command:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn another_users_link_is_refused() {
                refuses_another_users_links($command, Makes::$makes);
            }

            #[test]
            fn our_own_links_fifos_and_devices_work() {
                follows_our_own_links($command, Makes::$makes);
                if Makes::$makes == Makes::Stream {
                    streams($command);
                }
            }
        }
    )*};
}

commands! {
    record: Stream, "record -N -e cpu-clock:u -o OUT -- true";
    stat: Stream, "stat -e faults:u -o OUT -- true";
    stat_appending: Stream, "stat -e faults:u --append -o OUT -- true";
    stat_live: Stream, "stat -e faults:u -I 1000 -o OUT -- true";
    flamegraph: Stream, "flamegraph -i perf.data -o OUT";
    folded: Stream, "data convert -f --to-folded OUT";
    json: Stream, "data convert -f --to-json OUT";
    archive: Stream, "archive -f -o OUT";
    inject: Stream, "inject -o OUT";
    index: File, "data index -f -o OUT";
    ctf: Directory, "data convert -f --to-ctf OUT";
    man_pages: Directory, "generate man OUT";
}

#[test]
fn files_with_timestamps_go_through_no_other_users_link() {
    for flag in ["--overwrite", "--switch-output"] {
        let command = format!("record -N -e cpu-clock:u {flag} -o OUT -- true");
        refuses_another_users_links(&command, Makes::File);
    }
}

#[test]
fn links_beside_or_inside_an_output_are_not_written_through() {
    if !has_root() {
        return;
    }
    let scratch = with_recording();
    let setup = "echo precious > victim; mkdir home; cp perf.data home/out
        for name in out.old dwell.1; do ln -s ../victim home/$name; done; chown -hR 65534 home";
    scratch.sh(setup).succeeds();
    scratch.dwell("record -N -e cpu-clock:u -o home/out -- true").succeeds();
    assert_eq!(scratch.read("home/out.old"), RECORDING);
    scratch.dwell("generate man home").fails_with(REFUSAL);
    assert_eq!(scratch.read_text("victim"), "precious\n");
}

#[test]
fn the_cache_is_neither_filled_nor_pruned_through_another_users_link() {
    if !has_root() {
        return;
    }
    for (link, entry) in [("cache", "v1/build-id/ab"), ("cache/v1/build-id", "ab")] {
        let scratch = Scratch::new();
        scratch.write(format!("safe/{entry}/file"), "precious");
        let plant = format!("mkdir -p $(dirname {link}); ln -s $PWD/safe {link}");
        scratch.sh(&format!("{plant}; chown -h 65534 {link}")).succeeds();
        let state = || scratch.sh("ls -lRi --full-time safe").succeeds().stdout;
        let before = state();
        for command in ["record -e cpu-clock:u -- true", "cache prune --all"] {
            let outcome = scratch.dwell(command).env("DWELL_CACHE_DIR", "cache").outcome();
            assert!(outcome.stderr.contains(REFUSAL), "{outcome}");
            assert_eq!(state(), before, "{command}");
        }
    }
}

#[test]
fn an_ordinary_user_follows_roots_links_and_no_others() {
    if !has_root() {
        return;
    }
    let scratch = Scratch::new();
    let setup =
        "for owner in 0 65534 1; do ln -s to-$owner of-$owner; chown -h $owner of-$owner; done";
    scratch.sh(setup).succeeds();
    let stat = |link: &str| scratch.dwell_as_nobody(&format!("stat -n -o {link} -- true"));
    stat("of-0").succeeds();
    stat("of-65534").succeeds();
    stat("of-1").fails_with("another user (uid 1)");
    assert_eq!(scratch.files(), ["of-0", "of-1", "of-65534", "to-0", "to-65534"]);
}

/// There, root's links seem to be those of a user who has no number.
#[test]
fn standard_output_has_its_name_in_a_user_namespace() {
    if has_root() {
        let script = "unshare --user dwell stat -n -o /dev/stdout -- true | cat";
        assert!(Scratch::new().sh(script).succeeds().stdout.contains("time elapsed"));
    }
}
