//! The command of `--on-output`.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// One that takes this long is told of. By default the end of dwell waits no longer.
const LONG: Duration = Duration::from_secs(10);

pub struct Hook {
    words: Vec<String>,
    timeout: Option<Duration>,
}

pub struct Run {
    child: Child,
    path: PathBuf,
    began: Instant,
    is_told_of: bool,
}

impl Hook {
    /// Splits as a shell would, and expands nothing. The path of a program needs no quotes.
    pub fn words(text: &str) -> Result<Vec<String>, String> {
        if text.contains('/') && Path::new(text).is_file() {
            return Ok(vec![text.to_owned()]);
        }
        let words = shlex::split(text).filter(|words| !words.is_empty());
        words.ok_or_else(|| "expected a program, perhaps with arguments, and no open quote".into())
    }

    pub fn new(words: Vec<String>, timeout: Option<Duration>) -> Self {
        Self { words, timeout }
    }

    /// How long the end of dwell waits for the last runs.
    pub fn grace(&self) -> Duration {
        self.timeout.unwrap_or(LONG)
    }

    /// `None` after a failure, which has been told.
    pub fn start(&self, path: &Path) -> Option<Run> {
        let is_like_flag = path.as_os_str().as_encoded_bytes().starts_with(b"-");
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .arg(Path::new(if is_like_flag { "." } else { "" }).join(path));
        // In a group of its own, Ctrl-C lets it finish, and its children can be ended with it.
        let spawned = command.stdin(Stdio::null()).process_group(0).spawn();
        let failed = |cause| self.tell(path, format_args!("cannot be run: {cause}"));
        let (child, path) = (spawned.map_err(failed).ok()?, path.to_owned());
        Some(Run { child, path, began: Instant::now(), is_told_of: false })
    }

    /// Says whether the run is over, and makes it so if it has had its time or `must_end`.
    pub fn check(&self, run: &mut Run, must_end: bool) -> bool {
        let age = run.began.elapsed();
        match run.child.try_wait() {
            Ok(Some(status)) if status.success() => {}
            Ok(Some(status)) => self.tell(&run.path, format_args!("failed ({status})")),
            Err(cause) => self.tell(&run.path, format_args!("cannot be waited for: {cause}")),
            Ok(None) if must_end || age >= self.timeout.unwrap_or(DEFAULT_TIMEOUT) => {
                // It may have exited this moment.
                let _ = kill_process_group(Pid::from_child(&run.child), Signal::KILL);
                let _ = run.child.kill().and_then(|()| run.child.wait());
                let text =
                    format_args!("hung, and was killed after {age:.1?} (see --on-output-timeout)");
                self.tell(&run.path, text);
            }
            Ok(None) => {
                if age >= LONG {
                    self.tell_if_new(run);
                }
                return false;
            }
        }
        true
    }

    /// Says, once, that it is still running.
    pub fn tell_if_new(&self, run: &mut Run) {
        if !std::mem::replace(&mut run.is_told_of, true) {
            self.tell(
                &run.path,
                format_args!("is still running after {:.1?}", run.began.elapsed()),
            );
        }
    }

    pub fn tell(&self, path: &Path, what: impl std::fmt::Display) {
        crate::notice(format_args!("--on-output {} for {} {what}", self.words[0], path.display()));
    }
}
