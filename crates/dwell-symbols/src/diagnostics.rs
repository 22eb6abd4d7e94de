//! What went wrong while files were loaded lazily, kept for the command to print at its end.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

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

/// No lock in this crate guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Diagnostics {
    warnings: Mutex<BTreeSet<String>>,
    missing: Mutex<BTreeSet<String>>,
    failure: Mutex<Option<Error>>,
}

impl Diagnostics {
    pub fn warn(&self, message: String) {
        // A path may hold a newline, and a warning is one line.
        let message = dwell_format::text::printable(message.as_bytes()).into_owned();
        lock(&self.warnings).insert(message);
    }

    /// Notes a file that was not found. They share one warning, as a foreign recording has many.
    pub fn missing(&self, name: impl Display) {
        let name = dwell_format::text::printable(name.to_string().as_bytes()).into_owned();
        lock(&self.missing).insert(name);
    }

    pub fn fail(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
    }

    pub fn check(&self) -> Result<(), Error> {
        lock(&self.failure).clone().map_or(Ok(()), Err)
    }

    pub fn warnings(&self) -> Vec<String> {
        const LISTED: usize = 3;
        let mut warnings: Vec<String> = lock(&self.warnings).iter().cloned().collect();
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
