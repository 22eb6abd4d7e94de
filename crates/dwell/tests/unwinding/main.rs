//! Stacks through code that has no unwind tables, or odd ones, by every way of unwinding.
#![cfg(target_arch = "x86_64")]

mod assembly;
mod generated;
mod libraries;

use std::path::PathBuf;

use dwell_testkit::{Run, Scratch, ScriptSample, compile, has_root, parse_script};

const GUESSED: &str = "a guessed caller";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// The walker in the kernel, for samples and waits.
    Walker,
    /// The recorder, on the kernel's copies.
    Recorder,
    /// The reader, on the same.
    Reader,
}

fn ways() -> Vec<Way> {
    [Way::Recorder, Way::Reader].into_iter().chain(has_root().then_some(Way::Walker)).collect()
}

fn with_work(source: &str) -> String {
    [include_str!("programs/work.h"), source].concat()
}

/// With frame pointers, by which a wrong step would skip a caller unnoticed.
fn program(file: &str, source: &str) -> PathBuf {
    compile(file, &with_work(source), &["-fno-omit-frame-pointer"])
}

struct Profile {
    way: Way,
    samples: Vec<ScriptSample>,
    /// What the reader warned of, which includes what the recorder did.
    warnings: String,
}

impl Profile {
    fn of(scratch: &Scratch, way: Way, command: &str) -> Self {
        let flags = match way {
            Way::Walker => "--off-cpu",
            Way::Recorder => "-e cpu-clock:u --call-graph dwarf,30000",
            Way::Reader => "-e cpu-clock:u --keep-stacks",
        };
        scratch.dwell(&format!("record -k mono {flags} -- {command}")).succeeds();
        let script = scratch.dwell("script --no-inline").succeeds();
        Self { way, samples: parse_script(&script.stdout), warnings: script.stderr }
    }

    /// The stacks that have a function in them, from their root down to it.
    #[track_caller]
    fn callers(&self, function: &str) -> Vec<Vec<&str>> {
        let stacks = self.samples.iter().filter_map(|sample| {
            let mut names = sample.symbols();
            names.reverse();
            names.truncate(names.iter().position(|name| *name == function)? + 1);
            Some(names)
        });
        let stacks: Vec<_> = stacks.collect();
        assert!(stacks.len() >= 3, "{:?}: {} stacks have {function}", self.way, stacks.len());
        stacks
    }

    /// Every stack that has the last function of the path has all of it. `..` stands for any frames.
    #[track_caller]
    fn assert_path(&self, path: &str) {
        let path: Vec<_> = path.split(' ').collect();
        for names in self.callers(path[path.len() - 1]) {
            assert!(matches(&path, &names), "{:?}: {names:?} is not {path:?}", self.way);
        }
    }

    /// `work` has a function that runs and one that waits.
    #[track_caller]
    fn assert_work_under(&self, path: &str) {
        self.assert_path(&format!("{path} work spin"));
        if self.way == Way::Walker {
            self.assert_path(&format!("{path} work nap usleep"));
        }
    }

    #[track_caller]
    fn assert_guessed(&self, expected: bool) {
        assert_eq!(self.warnings.contains(GUESSED), expected, "{:?}: {}", self.way, self.warnings);
    }
}

fn matches(path: &[&str], names: &[&str]) -> bool {
    match path {
        [] => names.is_empty(),
        ["..", rest @ ..] => (0..=names.len()).any(|skipped| matches(rest, &names[skipped..])),
        [first, rest @ ..] => names.first() == Some(first) && matches(rest, &names[1..]),
    }
}
