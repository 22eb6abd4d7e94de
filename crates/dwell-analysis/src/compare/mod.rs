//! What changed between two profiles, and whether chance could explain it.

mod identity;
mod lines;
mod noise;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

pub(crate) use self::identity::without_suffixes;
pub use self::identity::{binary_identity, function_identities, function_identity};
pub use self::noise::{Amount, DEFAULT_DRIFT, Judge, Judgement, Spent, Verdict};
use crate::brief::{Credit, is_script, is_system, without_count};
use crate::report::View;
use crate::{Frame, Profile, Row};

/// The samples of one recording.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub profile: &'a Profile,
    pub view: &'a View,
}

impl<'a> Side<'a> {
    pub fn rows(self) -> impl Iterator<Item = &'a Row> + Clone {
        self.profile.rows.iter().filter(|row| self.view.events.contains(&row.event))
    }
}

/// What tells changes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Comm,
    Dso,
    Function,
    /// Tells functions apart too.
    Line,
    Path,
}

pub struct Options<'a> {
    pub keys: &'a [Key],
    /// Credit callers too.
    pub children: bool,
}

/// The values of the keys that were asked for. The others are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'a> {
    pub comm: &'a str,
    pub dso: &'a str,
    pub function: &'a str,
    pub is_kernel: bool,
    /// Without its directories, which differ between checkouts.
    pub file: &'a str,
    /// In the new build, or 0.
    pub line: u32,
    /// Outermost first.
    pub path: Vec<&'a str>,
}

#[derive(Debug)]
pub struct Change<'a> {
    pub place: Place<'a>,
    /// Where the line stood in the old build, if it has moved.
    pub old_line: Option<u32>,
    pub judgement: Judgement,
}

/// The changes in one way of spending time.
#[derive(Debug)]
pub struct Section<'a> {
    pub spent: Spent,
    pub total: Judgement,
    /// What a change is a share of.
    pub whole: u64,
    /// The real ones first, and then the larger.
    pub changes: Vec<Change<'a>>,
}

/// One side's frames, each as the identities of its functions, innermost first.
pub struct Named<'a> {
    side: Side<'a>,
    functions: Vec<Vec<String>>,
}

type Amounts<'a> = HashMap<Place<'a>, Amount>;

impl<'a> Named<'a> {
    pub fn new(side: Side<'a>) -> Self {
        let names = |frame| function_identities(frame).map(Into::into).collect();
        Self { side, functions: side.profile.frames.iter().map(names).collect() }
    }

    /// The places that a row counts for.
    fn places(&self, row: &'a Row, credit: &Credit, options: &Options) -> Vec<Place<'_>> {
        let profile = self.side.profile;
        let stack = profile.stack(row.stack);
        let has = |key| options.keys.contains(&key);
        let mut shared = Place::default();
        if has(Key::Comm) {
            shared.comm = without_count(&row.comm);
        }
        if has(Key::Path) {
            let functions = stack.iter().flat_map(|id| &self.functions[id.0 as usize]);
            shared.path = functions.rev().map(String::as_str).collect();
            // Frames without names differ in number from build to build.
            shared.path.dedup_by(|one, other| one == other && one.starts_with('['));
        }
        let place = |id: crate::FrameId, level: usize| {
            let (frame, mut place) = (profile.frame(id), shared.clone());
            if has(Key::Dso) {
                place.dso = binary_identity(&frame.dso);
            }
            if has(Key::Function) || has(Key::Line) {
                place.function = &self.functions[id.0 as usize][level];
                place.is_kernel = frame.is_kernel;
            }
            let line = frame.inlined.get(level).map_or(&frame.line, |inlined| &inlined.line);
            if let Some(line) = line.as_ref().filter(|_| has(Key::Line)) {
                place.file = line.file.rsplit('/').next().unwrap_or_default();
                place.line = line.line;
            }
            place
        };
        if options.children {
            let levels = |&id| (0..=profile.frame(id).inlined.len()).map(move |level| (id, level));
            let frames = stack.iter().chain([&row.leaf]);
            let mut places: Vec<_> = frames.flat_map(levels).map(|it| place(it.0, it.1)).collect();
            places.sort_unstable();
            places.dedup();
            return places;
        }
        let (frame, level) = credit.of(row);
        vec![place(frame, level)]
    }

    fn add_up(&self, options: &Options) -> BTreeMap<Spent, (Amount, Amounts<'_>)> {
        let mut sections: BTreeMap<Spent, (Amount, Amounts)> = BTreeMap::new();
        let credit = Credit::new(self.side.profile);
        for row in self.side.rows() {
            let (spent, amount) = (Spent::of(row), Amount::of(row));
            let (total, amounts) = sections.entry(spent).or_default();
            total.add(amount);
            for place in self.places(row, &credit, options) {
                amounts.entry(place).or_default().add(amount);
            }
        }
        sections
    }
}

/// A section for each way in which either side spent time.
pub fn compare<'a>(
    old: &'a Named<'a>,
    new: &'a Named<'a>,
    judge: &Judge,
    options: &Options,
) -> Vec<Section<'a>> {
    let (mut before, mut after) = (old.add_up(options), new.add_up(options));
    let tests = before.values().chain(after.values()).map(|(_, amounts)| amounts.len()).sum();
    let is_rebuilt =
        builds(old.side.profile) != builds(new.side.profile) || has_moved_scripts(old, new);
    let section = |spent| {
        let (before, after) = (before.remove(&spent), after.remove(&spent));
        if before.is_none() && after.is_none() {
            return None;
        }
        let ((old_total, before), (new_total, after)) =
            (before.unwrap_or_default(), after.unwrap_or_default());
        let shifts = if is_rebuilt { lines::shifts(&before, &after) } else { HashMap::new() };
        let mut pairs: HashMap<Place, (Amount, Amount, Option<u32>)> = HashMap::new();
        for (mut place, amount) in before {
            let old_line = place.line;
            if let Some(&shift) = shifts.get(&lines::function_of(&place)) {
                place.line = old_line.saturating_add_signed(shift);
            }
            let moved_from = (place.line != old_line).then_some(old_line);
            let pair = pairs.entry(place).or_default();
            pair.0.add(amount);
            pair.2 = moved_from;
        }
        after.into_iter().for_each(|(place, amount)| pairs.entry(place).or_default().1 = amount);
        let change = |(place, (old, new, old_line))| Change {
            place,
            old_line,
            judgement: judge.judge(old, new, tests),
        };
        let mut changes: Vec<Change> = pairs.into_iter().map(change).collect();
        let rank = |change: &Change| (change.judgement.verdict, Reverse(change.judgement.size()));
        changes.sort_unstable_by(|a, b| (rank(a), &a.place).cmp(&(rank(b), &b.place)));
        let total = judge.judge(old_total, new_total, tests);
        Some(Section { spent, total, whole: judge.old_whole(spent), changes })
    };
    [Spent::Running, Spent::Blocked, Spent::Runnable].into_iter().filter_map(section).collect()
}

/// The ids of the builds whose lines are known.
fn builds(profile: &Profile) -> Vec<&[u8]> {
    let lined = profile.frames.iter().filter(|frame| frame.line.is_some() && !is_system(frame));
    let mut ids: Vec<&[u8]> = lined.map(|frame| &*frame.dso.build_id).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// A function in Python or Java has no build, but its symbol's start follows from its first line.
fn has_moved_scripts<'a>(old: &'a Named<'a>, new: &'a Named<'a>) -> bool {
    let starts = |named: &'a Named<'a>| {
        let frames = named.side.profile.frames.iter().zip(&named.functions);
        let scripts = frames.filter(|(frame, _)| is_script(frame));
        let start = |(frame, names): (&Frame, &'a Vec<String>)| {
            Some((names.last()?, frame.symbol.as_ref()?.start))
        };
        let mut starts: HashMap<_, HashSet<u64>> = HashMap::new();
        scripts.filter_map(start).for_each(|it| _ = starts.entry(it.0).or_default().insert(it.1));
        starts
    };
    let old = starts(old);
    starts(new).iter().any(|(name, new)| old.get(name).is_some_and(|old| old.is_disjoint(new)))
}

/// Says so if only one side can tell which functions were inlined.
pub fn unequal_debug_information(old: &Profile, new: &Profile) -> Option<String> {
    let own = |profile: &Profile, has: fn(&Frame) -> bool| {
        profile.frames.iter().filter(|frame| !is_system(frame)).any(has)
    };
    let lacks_what = |one: &Profile, other: &Profile| {
        !own(one, |frame| frame.line.is_some()) && own(other, |frame| !frame.inlined.is_empty())
    };
    let side = [("old", old, new), ("new", new, old)].into_iter().find(|it| lacks_what(it.1, it.2));
    side.map(|(side, ..)| {
        format!(
            "the {side} build has no debug information, so its inlined functions count for their \
             callers; compare with --no-inline"
        )
    })
}
