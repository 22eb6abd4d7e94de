//! The patterns of `--hide` and `--focus`.

use std::fmt;
use std::str::FromStr;

use super::roles::without_version;
use crate::{Dso, Frame};

/// A whole name of a function or a binary, in which `*` stands for any text. Names are full of
/// brackets and dots, so nothing else is special.
#[derive(Clone, Debug)]
pub struct Pattern(String);

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "" => Err("name a function or a binary; * stands for any text"),
            _ => Ok(Self(text.to_owned())),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Pattern {
    pub(super) fn matches(&self, function: Option<&str>, dso: &Dso) -> bool {
        let names = function.into_iter().flat_map(|name| [name, without_version(name)]);
        // A path is matched only on purpose, or `*parse*` would take in a whole directory.
        let path = self.0.starts_with('/').then_some(&*dso.path);
        names.chain([&*dso.short_name]).chain(path).any(|name| self.is_spelt(name))
    }

    pub(super) fn matches_in(&self, frame: &Frame) -> bool {
        let inlined = frame.inlined.iter().map(|inlined| Some(&*inlined.name));
        let mut names = inlined.chain([frame.symbol.as_ref().map(|symbol| &*symbol.name)]);
        names.any(|name| self.matches(name, &frame.dso))
    }

    fn is_spelt(&self, name: &str) -> bool {
        let mut parts = self.0.split('*');
        let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
        rest.is_some_and(|rest| rest.ends_with(last))
    }
}
