//! Guesses at what a mistyped name meant.

use super::{Sysfs, catalog};

/// A [`hint`] from among this machine's events.
pub fn suggestion(typed: &str, sysfs: &Sysfs) -> String {
    hint(typed, catalog(sysfs).0.into_iter().flat_map(|entry| entry.names))
}

/// "; did you mean 'x'?", or nothing if no name is close. A name also matches by its last part,
/// so that `sched_switch` finds `sched:sched_switch`.
pub fn hint(typed: &str, known: impl IntoIterator<Item = String>) -> String {
    let typed = typed.to_lowercase();
    let limit = (typed.len() / 3).clamp(1, 4);
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let last_part = name.trim_end_matches('/').rsplit([':', '/']).next().unwrap_or_default();
        [name.as_str(), last_part]
            .into_iter()
            .filter(|candidate| candidate.len().abs_diff(typed.len()) <= limit)
            .map(|candidate| strsim::osa_distance(&typed, candidate))
            .min()
    };
    let scored = known.into_iter().filter_map(|name| Some((distance(&name)?, name)));
    match scored.min_by_key(|&(distance, _)| distance) {
        Some((distance, name)) if distance <= limit => format!("; did you mean '{name}'?"),
        _ => String::new(),
    }
}
