//! What went wrong while files were loaded lazily, kept for the command to print at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use dwell_format::text::printable;
use rustix::io::Errno;

/// A failure, with its cause and its remedy in words.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    /// For `map_err`: "cannot ACTION PATH: CAUSE".
    pub(crate) fn io<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Self + 'a {
        move |cause| Self(format!("cannot {action} {}: {cause}", path.display()))
    }
}

pub const DESCRIPTOR_REMEDY: &str = "raise the limit on open files (ulimit -n)";

pub fn lacks_descriptors(cause: &io::Error) -> bool {
    matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE))
}

/// No lock in this crate guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Diagnostics {
    warnings: Mutex<BTreeSet<String>>,
    missing: Mutex<BTreeSet<String>>,
    pub misses_goroutines: AtomicBool,
    failure: Mutex<Option<Error>>,
    /// The recording goes on, and with it the changes to the cache. A file that goes away then costs
    /// some names for a while, and is no reason to stop.
    pub is_live: AtomicBool,
    /// By what was looked for. `None` unless the user asked for them.
    searches: Option<Mutex<BTreeMap<String, Search>>>,
}

#[derive(Default)]
struct Search {
    /// Each with what was there, in the order in which they were tried.
    places: Vec<String>,
    has_failed: bool,
}

impl Diagnostics {
    pub fn new(lists_searches: bool) -> Self {
        Self { searches: lists_searches.then(Mutex::default), ..Self::default() }
    }

    /// Notes a place that was tried for the names of `subject`.
    pub fn looked(&self, subject: impl Display, place: impl Display, outcome: impl Display) {
        self.change_search(subject, |search| {
            let line = format!("{place}: {outcome}");
            if !search.places.contains(&line) {
                search.places.push(line);
            }
        });
    }

    /// Has the places that were tried for `subject` listed.
    pub fn found_no_names(&self, subject: impl Display) {
        self.change_search(subject, |search| search.has_failed = true);
    }

    pub fn lists_searches(&self) -> bool {
        self.searches.is_some()
    }

    fn change_search(&self, subject: impl Display, change: impl FnOnce(&mut Search)) {
        if let Some(searches) = &self.searches {
            change(lock(searches).entry(subject.to_string()).or_default());
        }
    }

    /// One line for each binary without names, and one for each place that was tried for it.
    pub fn searches(&self) -> Vec<String> {
        let Some(searches) = self.searches.as_ref().map(lock) else { return Vec::new() };
        let failed = searches.iter().filter(|(_, search)| search.has_failed);
        let lines = failed.flat_map(|(subject, search)| {
            let places = search.places.iter().map(|place| format!("  {place}"));
            std::iter::once(format!("looked for the names of {subject} in:")).chain(places)
        });
        lines.map(|line| printable(line.as_bytes()).into_owned()).collect()
    }

    pub fn warn(&self, message: String) {
        // A path may hold a newline, and a warning is one line.
        let message = printable(message.as_bytes()).into_owned();
        lock(&self.warnings).insert(message);
    }

    /// Notes a file that was not found. They share one warning, as a foreign recording has many.
    pub fn missing(&self, name: impl Display) {
        let name = printable(name.to_string().as_bytes()).into_owned();
        lock(&self.missing).insert(name);
    }

    /// A binary that stays loaded warns only once, so its warning must outlast a part. Those of
    /// processes that come and go must not pile up.
    pub fn forget_passing(&self) {
        const MOST_KEPT: usize = 20;
        let mut warnings = lock(&self.warnings);
        if warnings.len() > MOST_KEPT {
            warnings.clear();
        }
        lock(&self.missing).clear();
        lock(&self.failure).take();
        self.searches.iter().for_each(|searches| lock(searches).clear());
    }

    pub fn fail(&self, error: Error) {
        if self.is_live.load(Ordering::Relaxed) {
            return self.warn(error.0);
        }
        lock(&self.failure).get_or_insert(error);
    }

    pub fn check(&self) -> Result<(), Error> {
        lock(&self.failure).clone().map_or(Ok(()), Err)
    }

    pub fn unwinding_notice(&self) -> Option<String> {
        let text = "some stacks of Go are cut where it changed stacks, since a sample's copy holds only \
                    one; dwell crosses those places when it records with BPF, as root, and so does -g";
        self.misses_goroutines.load(Ordering::Relaxed).then(|| text.to_owned())
    }

    pub fn warnings(&self) -> Vec<String> {
        const LISTED: usize = 3;
        let mut warnings: Vec<String> = lock(&self.warnings).iter().cloned().collect();
        warnings.extend(self.unwinding_notice());
        let missing = lock(&self.missing);
        if !missing.is_empty() {
            let listed: Vec<&str> = missing.iter().take(LISTED).map(String::as_str).collect();
            let mut names = listed.join(", ");
            if missing.len() > LISTED {
                names += &format!(" and {} more", missing.len() - LISTED);
            }
            warnings.push(format!(
                "not found, so their frames have no names: {names}; use --symfs, or `dwell archive` \
                 on the machine that recorded"
            ));
        }
        warnings
    }
}
