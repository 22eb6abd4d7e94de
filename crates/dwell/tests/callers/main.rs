//! dwell in perf's place: what other programs run, through a link named `perf`.

mod flags;
mod inject;
mod lines;
mod real;

use std::ops::Deref;
use std::process::Command;

use dwell_testkit::*;

/// A scratch directory with `./shares`, and the link in `bin`.
struct Site(Scratch);

impl Deref for Site {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Site {
    fn new() -> Self {
        let scratch = Scratch::new();
        let flags = ["-fno-omit-frame-pointer"];
        scratch.install(compile("shares.c", include_str!("shares.c"), &flags));
        std::fs::create_dir(scratch.join("bin")).unwrap();
        std::os::unix::fs::symlink(dwell_binary(), scratch.join("bin/perf")).unwrap();
        Self(scratch)
    }

    /// The link.
    fn perf(&self, words: &str) -> Command {
        self.tool(self.join("bin/perf"), words)
    }

    fn stock_perf(&self, words: &str) -> Command {
        self.tool("perf", words)
    }

    /// A script whose `perf` is the link.
    fn linked_sh(&self, script: &str) -> Command {
        self.sh(&format!("PATH=$PWD/bin:$PATH\n{script}"))
    }

    fn samples(&self, file: &str) -> Vec<ScriptSample> {
        parse_script(&self.perf("script --ns -i").arg(file).succeeds().stdout)
    }

    /// Records `./shares` while the caller would: `steps` run beside it, and `say` sends a command.
    fn steer(&self, record: &str, steps: &str) -> Outcome {
        self.write("steps", format!("say() {{ echo $1 > ctl; head -c 5 ack >> acks; }}\n{steps}"));
        self.linked_sh(&format!("rm -f ctl ack acks; mkfifo ctl ack; {record} sh steps")).succeeds()
    }
}

/// Asserts that the samples have the heaviest stack of `shares`, whole.
#[track_caller]
fn assert_heavy_stack(samples: &[ScriptSample]) {
    let is_it = |sample: &&ScriptSample| {
        sample.symbols().windows(4).any(|names| names == ["work", "inner", "heavy", "main"])
    };
    assert!(samples.iter().filter(is_it).count() >= 3, "{samples:#?}");
}

/// A sample without a chain, as of a thread that is exiting, shows its own address.
fn has_kernel_chain(sample: &ScriptSample) -> bool {
    sample.stack.len() > 1 && sample.stack.iter().any(|frame| frame.dso == "[kernel.kallsyms]")
}
