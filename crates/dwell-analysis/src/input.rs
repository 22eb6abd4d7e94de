//! The files that a session reads as one profile, in the order of their times.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::features::bit;
use dwell_format::index::Index;
use dwell_format::text::counted;
use dwell_format::{Attr, Event, Header, Reader, Words};
use hashbrown::HashMap;
use xxhash_rust::xxh3::Xxh3;

use crate::Error;
use crate::report::Nanoseconds;
use crate::span::Source;

/// By how much the date may have been set between two recordings of one boot.
const CLOCK_STEP: u128 = 10_000_000_000;

/// One file of a session.
pub struct Input {
    pub path: PathBuf,
    pub header: Arc<Header>,
    /// Its place among the session's.
    pub number: usize,
    /// Files that one recorder wrote share this number, and follow each other.
    pub(crate) run: usize,
    /// Its first and last instant. Known only beside other files.
    pub(crate) span: Option<(u64, u64)>,
    /// The end of the files before it in its run.
    pub(crate) after: Option<u64>,
    pub(crate) source: Source,
    pub(crate) index: Option<Index>,
}

impl Input {
    pub(crate) fn open(
        path: &Path,
        source: Source,
        warnings: &mut Vec<String>,
    ) -> Result<(Self, Reader), Error> {
        let reader = source.open().map_err(Error::reading(path))?;
        let index = Index::read(&reader).unwrap_or_else(|cause| {
            warnings.push(format!(
                "{cause}, so the recording is read without it; run `dwell data index` again"
            ));
            None
        });
        let (path, header) = (path.to_owned(), reader.header().clone());
        let index = index.filter(Index::is_split);
        Ok((
            Self { path, header, number: 0, run: 0, span: None, after: None, source, index },
            reader,
        ))
    }

    /// Files are opened one at a time, since there may be thousands.
    pub(crate) fn reopen(&self) -> Result<Reader, Error> {
        let reader = self.source.open().map_err(Error::reading(&self.path))?;
        let (now, then) = (reader.header(), &self.header);
        let is_same = now.events[..] == then.events[..]
            && now.features.clock_data() == then.features.clock_data()
            && file_id(now) == file_id(then);
        if is_same { Ok(reader) } else { Err(Error::Replaced(self.path.clone())) }
    }

    /// Up to when the files before it hold the same samples, as snapshots may. perf cuts each ring
    /// at another instant, so its files overlap in time and not in samples.
    pub(crate) fn repeats_until(&self) -> Option<u64> {
        let (after, (first, _)) = self.after.zip(self.span)?;
        (first < after && self.is_by_dwell()).then_some(after)
    }

    /// Whether it goes on where the file before it ended.
    pub(crate) fn is_seamless(&self) -> bool {
        self.after.zip(self.span).is_some_and(|(after, (first, _))| first <= after)
    }

    fn is_by_dwell(&self) -> bool {
        self.header.features.recording_id().is_some()
    }

    /// Equal for the files of one recorder. The kernel gives no id of an event twice in one boot.
    fn run_key(&self) -> u128 {
        let (features, mut hash) = (&self.header.features, Xxh3::new());
        let ids = self.header.events.iter().map(|event| Words::new(&event.ids).as_bytes());
        match features.recording_id() {
            Some(id) => hash.update(&id),
            None if ids.clone().all(<[u8]>::is_empty) => {
                hash.update(format!("{:?}", file_id(&self.header)).as_bytes())
            }
            None => {
                let said = [bit::HOSTNAME, bit::CMDLINE].map(|bit| features.get(bit));
                said.into_iter().flatten().chain(ids).for_each(|bytes| hash.update(bytes));
            }
        }
        hash.digest128()
    }

    /// The date less the samples' clock.
    fn clock_offset(&self) -> Option<i128> {
        let clock = self.header.features.clock_data()?;
        Some(i128::from(clock.wall_ns) - i128::from(clock.clock_ns))
    }

    pub(crate) fn shares_clock_with(&self, other: &Self) -> bool {
        let host = |input: &Self| input.header.features.string(bit::HOSTNAME);
        let offsets = self.clock_offset().zip(other.clock_offset());
        self.run == other.run
            || host(self) == host(other)
                && offsets.is_none_or(|(one, other)| one.abs_diff(other) < CLOCK_STEP)
    }
}

fn file_id(header: &Header) -> Option<(u64, u64)> {
    header.metadata.as_ref().map(|file| (file.dev(), file.ino()))
}

/// Orders several files, and says where they repeat each other or leave time out.
pub(crate) fn open_series(
    paths: &[PathBuf],
    warnings: &mut Vec<String>,
) -> Result<Vec<Input>, Error> {
    let mut inputs = Vec::<Input>::new();
    for path in paths {
        if Source::is_stream(path) {
            return Err(Error::PipeAmongFiles(path.clone()));
        }
        let mut own = Vec::new();
        let (mut input, _) = Input::open(path, Source::Stored(path.clone()), &mut own)?;
        warnings.extend(own.iter().map(|warning| format!("{}: {warning}", path.display())));
        inputs.first().map_or(Ok(()), |first| require_same_events(first, &input))?;
        input.span = input.source.span(&input.header).map_err(Error::reading(path))?;
        let features = &input.header.features;
        if let (Some((first, _)), Some(clock)) = (&mut input.span, features.clock_data())
            && features.recording_id().is_some()
            && features.sample_times().is_none()
        {
            // The unfinished part of a rotation states only when it began.
            *first = clock.clock_ns.min(*first);
        }
        inputs.push(input);
    }
    let has_dates = inputs.iter().all(|input| input.clock_offset().is_some());
    let mut starts = HashMap::new();
    for input in &inputs {
        let offset = input.clock_offset().filter(|_| has_dates).unwrap_or(0);
        let start = input.span.map_or(i128::MAX, |(first, _)| offset + i128::from(first));
        let earliest = starts.entry(input.run_key()).or_insert(start);
        *earliest = start.min(*earliest);
    }
    inputs.sort_by_cached_key(|input| {
        let (run, span) = (input.run_key(), input.span.unwrap_or((u64::MAX, 0)));
        (starts[&run], run, span, input.path.clone())
    });

    let mut series = Vec::<Input>::new();
    let (mut holes, mut overlaps) = (Vec::new(), Vec::new());
    for mut input in inputs {
        input.number = series.len();
        if let Some(last) = series.last().filter(|last| last.run_key() == input.run_key()) {
            (input.run, input.after) = (last.run, last.after.max(last.span.map(|span| span.1)));
            let (first, end) = input.span.unwrap_or_default();
            let is_within = input.is_by_dwell() && input.after.is_some_and(|after| end <= after);
            if input.span.is_some() && (is_within || input.span == last.span) {
                let (path, other) = (input.path.display(), last.path.display());
                warnings.push(format!("{path} holds nothing that {other} lacks, and is left out"));
                continue;
            }
            if let Some(after) = input.after.filter(|_| input.is_by_dwell() && input.span.is_some())
            {
                let list = if first > after { &mut holes } else { &mut overlaps };
                list.extend((first != after).then(|| (input.number, first.abs_diff(after))));
            }
        } else {
            input.run = series.last().map_or(0, |last| last.run + 1);
        }
        series.push(input);
    }
    let mut warn = |seams: Vec<(usize, u64)>, what: &str| {
        let Some(&(number, _)) = seams.first() else { return };
        let time = Nanoseconds(seams.iter().fold(0, |sum, seam| seam.1.saturating_add(sum)));
        let [before, after] = [number - 1, number].map(|number| series[number].path.display());
        let others = match seams.len() - 1 {
            0 => String::new(),
            others => format!(" and at {}", counted(others as u64, "other seam")),
        };
        warnings.push(format!("{time} {what}, between {before} and {after}{others}"));
    };
    warn(holes, "of the run are in none of the files");
    warn(overlaps, "of the run are in two files and count once");
    Ok(series)
}

/// Periods of different events cannot be added up, and one decoder serves all files.
fn require_same_events(first: &Input, other: &Input) -> Result<(), Error> {
    fn meaning<'a>(header: &'a Header, event: &'a Event) -> impl PartialEq + 'a {
        // The rate, and how the target was followed, change nothing in a sample.
        let attr = Attr { sample_period: 0, flags: 0, wakeup_events: 0, ..event.attr.clone() };
        let fields = header.formats.get(attr.config).map(|format| format!("{:?}", format.fields));
        (&event.name, attr, fields, header.features.string(bit::ARCH))
    }
    fn meanings(header: &Header) -> impl Iterator<Item = impl PartialEq> {
        header.events.iter().map(|event| meaning(header, event))
    }
    if meanings(&first.header).eq(meanings(&other.header)) {
        return Ok(());
    }
    Err(Error::OtherEvents { first: first.path.clone(), other: other.path.clone() })
}
