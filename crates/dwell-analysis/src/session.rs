//! One pass over a recording, in one file or several: what every reading command is built on.

use std::fs::File;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::attr::{field, flag, software};
use dwell_format::features::bit;
use dwell_format::index::Total;
use dwell_format::offcpu;
use dwell_format::text::counted;
use dwell_format::{Header, Reader, Words};
use dwell_symbols::{Library, Machine as Processor};
use dwell_tasks::Tasks;
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use crate::aggregate::Tables;
use crate::causes::{self, Selection, Timeline};
use crate::frames::{FrameTable, Naming};
use crate::input::open_series;
use crate::item::Decoder;
use crate::pipeline::{self, Batch, Loader, Scanner, Skim, Sorter};
use crate::resolver::CACHED_FRAMES;
use crate::span::Source;
use crate::{
    Detail, Dso, Error, Filter, Input, Item, Profile, Resolver, Stopwatch, Summary, Times, Windows,
    plan,
};

#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// In no particular unit. A pipe has no total.
    Reading {
        done: u64,
        total: Option<u64>,
    },
    Naming,
    Finished,
}

#[derive(Clone, Default)]
pub struct Options {
    /// 0 is one for each core.
    pub jobs: usize,
    pub filter: Filter,
    pub inlines: bool,
    pub lines: bool,
    /// Keep the native frames that run those of Python and Java.
    pub interpreter_frames: bool,
    /// Frames of Python and Java get their lines and inlined calls, whatever `inlines` says.
    pub runtime_sources: bool,
    pub max_stack: Option<usize>,
    /// Whether [`Session::render`] also gives the records that are not samples.
    pub other_records: bool,
    /// Gives a wait that reaches into the time of the filter as it was recorded, and not clipped.
    pub keeps_waits_whole: bool,
    /// What the recording itself tells is filled in.
    pub symbols: dwell_symbols::Options,
    /// From an earlier session on the same run, to be used in place of a new one.
    pub library: Option<Arc<Library>>,
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// Leaves tables for the end of the process to free. Doing it piece by piece takes a tenth
    /// of a short run.
    pub skips_teardown: bool,
    /// For tests: hold nothing in memory that could be read again, and make tiny batches.
    pub is_cramped: bool,
    pub stopwatch: Arc<Stopwatch>,
}

impl Options {
    pub fn job_count(&self) -> usize {
        match self.jobs {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            jobs => jobs,
        }
    }

    /// One worker's part of caches that hold `entries` in all, so that memory hardly follows jobs.
    pub fn share_of(&self, entries: usize) -> usize {
        entries / self.jobs.clamp(2, 64)
    }

    fn discard<T>(&self, table: T) {
        if self.skips_teardown {
            std::mem::forget(table);
        }
    }
}

/// [`Session::profile`], [`Session::render`], [`Session::timeline`] and [`Session::skim`] each use
/// the input up.
pub struct Session {
    /// Never empty. They all have the events of the first.
    inputs: Vec<Arc<Input>>,
    options: Options,
    /// One for each run.
    libraries: Vec<Arc<Library>>,
    expects_symbols: bool,
    expects_wakes: bool,
    windows: Windows,
    /// That of a single input, which may be a pipe.
    reader: Option<Reader>,
    /// As the pass left them.
    tasks: Option<Tasks>,
    summary: Summary,
    dsos: Vec<Arc<Dso>>,
    warnings: Vec<String>,
}

impl Session {
    /// `-` is standard input.
    pub fn open(path: &Path, options: Options) -> Result<Self, Error> {
        let takes_shares = matches!(options.filter.times, Times::Percent(_));
        let source = Source::new(path, takes_shares).map_err(Error::reading(path))?;
        Self::open_source(path, source, options)
    }

    /// For a file that `name` does not lead to.
    pub fn of_file(name: &Path, file: Arc<File>, options: Options) -> Result<Self, Error> {
        Self::open_source(name, Source::Kept(file), options)
    }

    fn open_source(path: &Path, source: Source, options: Options) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let (input, reader) = Input::open(path, source, &mut warnings)?;
        Ok(Self { reader: Some(reader), warnings, ..Self::new(vec![input.into()], options)? })
    }

    /// Reads one file or more as one profile, in the order of their times.
    pub fn open_all(paths: &[PathBuf], options: Options) -> Result<Self, Error> {
        if let [path] = paths {
            return Self::open(path, options);
        }
        let mut warnings = Vec::new();
        let inputs = open_series(paths, &mut warnings)?.into_iter().map(Arc::new).collect();
        Ok(Self { warnings, ..Self::new(inputs, options)? })
    }

    fn new(inputs: Vec<Arc<Input>>, mut options: Options) -> Result<Self, Error> {
        let header = &inputs[0].header;
        check_filter(header, &options.filter)?;
        options.jobs = options.job_count();
        let mut libraries = Vec::from_iter(options.library.clone());
        for run in inputs.chunk_by(|one, other| one.run == other.run).skip(libraries.len()) {
            let mut library = Library::new(symbol_options(run, options.symbols.clone()));
            if let Some(first) = libraries.first() {
                // Their ids hold across recordings.
                library.runtime_frames = first.runtime_frames.clone();
            }
            library.check()?;
            libraries.push(Arc::new(library));
        }
        options.discard(libraries.clone());
        let mut session = Self {
            summary: Summary::new(header.events.len()),
            inputs,
            options,
            libraries,
            expects_symbols: false,
            expects_wakes: false,
            windows: Windows::default(),
            reader: None,
            tasks: None,
            dsos: Vec::new(),
            warnings: Vec::new(),
        };
        session.windows = match &session.options.filter.times {
            Times::All => Windows::default(),
            Times::Nanoseconds(ranges) => Windows::of_nanoseconds(ranges),
            Times::Percent(shares) => {
                session.require_one_clock("a percentage in --time")?;
                Windows::of_shares(shares, session.sample_times()?.unwrap_or_default())
            }
        };
        Ok(session)
    }

    pub fn inputs(&self) -> &[Arc<Input>] {
        &self.inputs
    }

    /// Of the first file.
    pub fn path(&self) -> &Path {
        &self.inputs[0].path
    }

    /// The events and tracepoint formats, and the first file's features.
    pub fn header(&self) -> &Arc<Header> {
        &self.inputs[0].header
    }

    /// For `what` lays samples out by their times.
    pub fn require_one_clock(&self, what: &'static str) -> Result<(), Error> {
        let timed: Vec<_> = self.inputs.iter().filter_map(|it| Some((it, it.span?))).collect();
        let clash = timed.windows(2).find(|pair| {
            let [(before, (_, end)), (after, (start, _))] = [pair[0], pair[1]];
            before.run != after.run && (start < end || !before.shares_clock_with(after))
        });
        let Some([(first, _), (other, _)]) = clash else { return Ok(()) };
        Err(Error::OtherClock { first: first.path.clone(), other: other.path.clone(), what })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// One for each run.
    pub fn libraries(&self) -> &[Arc<Library>] {
        &self.libraries
    }

    /// That of the first run, for [`Options::library`].
    pub fn shared_library(&self) -> Arc<Library> {
        self.libraries[0].clone()
    }

    fn check_libraries(&self) -> Result<(), Error> {
        Ok(self.libraries.iter().try_for_each(|library| library.check())?)
    }

    /// For a command that learns from the header what it will show of frames.
    pub fn expect_to_show(&mut self, symbols: bool, inlines: bool, lines: bool) {
        self.expects_symbols = symbols;
        self.options.inlines &= inlines;
        self.options.lines = lines;
    }

    /// From the first sample, or the begin of the earliest wait, to the last sample. May take a pass
    /// of its own. `None` without samples, for a pipe that does not state it, and for files of
    /// several clocks.
    pub fn sample_times(&self) -> Result<Option<(u64, u64)>, Error> {
        if let [only] = &self.inputs[..] {
            return only.source.span(&only.header).map_err(Error::reading(&only.path));
        }
        let first = &self.inputs[0];
        let has_one_clock = self.inputs.iter().all(|input| input.shares_clock_with(first));
        let spans = self.inputs.iter().filter_map(|input| input.span.filter(|_| has_one_clock));
        Ok(spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1))))
    }

    /// The time that the filter keeps.
    pub fn windows(&self) -> &Windows {
        &self.windows
    }

    /// After a pass: the last name of a thread, or `:TID`.
    pub fn thread_name(&self, tid: i32) -> Option<Arc<str>> {
        self.tasks.as_ref().map(|tasks| tasks.comm(tid))
    }

    /// Complete after a pass.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// After a pass: everything that was mapped, sorted.
    pub fn dsos(&self) -> &[Arc<Dso>] {
        &self.dsos
    }

    /// After a pass: whatever was lost, cut, skipped or guessed.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.warnings.clone();
        warnings.extend(self.summary.warnings(self.header(), self.stored_totals().as_deref()));
        let mut said = hashbrown::HashSet::new();
        let of_names = self.libraries.iter().flat_map(|library| library.warnings());
        warnings.extend(of_names.filter(|warning| said.insert(warning.clone())));
        warnings
    }

    /// By event, if indexes tell them.
    fn stored_totals(&self) -> Option<Vec<Total>> {
        let mut sums = vec![Total::default(); self.header().events.len()];
        for input in &self.inputs {
            let index = input.index.as_ref().filter(|_| input.repeats_until().is_none())?;
            for (sum, total) in sums.iter_mut().zip(&index.totals) {
                sum.samples = sum.samples.saturating_add(total.samples);
                sum.period = sum.period.saturating_add(total.period);
            }
        }
        Some(sums)
    }

    /// Reads the records and looks into no sample, for [`Session::summary`] and [`Session::dsos`].
    pub fn skim(&mut self) -> Result<(), Error> {
        let result = self.pass(false, || (), |(), _, (): &mut ()| Ok(()), |()| Ok(()));
        self.report(Progress::Finished);
        result.map(drop)
    }

    /// Adds the samples up.
    pub fn profile(&mut self, detail: Detail) -> Result<Profile, Error> {
        self.expects_symbols = true;
        let result = self.add_up(detail);
        self.report(Progress::Finished);
        let profile = result?;
        self.check_libraries()?;
        Ok(profile)
    }

    /// What the filter means for waits and paths.
    pub fn selection(&self) -> Selection {
        Selection { filter: self.options.filter.clone(), windows: self.windows.clone() }
    }

    /// Gathers the waits of every thread, whatever the filter, since a path may lead to any.
    pub fn timeline(&mut self) -> causes::Result<Timeline> {
        if !self.options.filter.cpus.is_empty() {
            return Err(causes::Error::Cpus);
        }
        self.require_one_clock("following waits")?;
        let filters = (take(&mut self.options.filter), take(&mut self.windows));
        (self.expects_symbols, self.expects_wakes, self.options.other_records) = (true, true, true);
        let timeline = Timeline::read(self);
        (self.options.filter, self.windows) = filters;
        self.warnings.extend(timeline.iter().flat_map(Timeline::warnings));
        timeline
    }

    /// Like [`Session::timeline`], in a pass beside the session's own.
    pub fn timeline_aside(&self) -> causes::Result<Timeline> {
        if matches!(self.inputs[0].source, Source::Stream(_)) {
            return Err(causes::Error::Pipe);
        }
        let mut options = Options { progress: None, ..self.options.clone() };
        options.filter.times = Times::All;
        let mut aside = Self::new(self.inputs.clone(), options)?;
        aside.libraries = self.libraries.clone();
        aside.timeline()
    }

    /// The critical path of the threads and the time that the filter chooses.
    pub fn critical_path(&mut self) -> causes::Result<Profile> {
        Timeline::require_wakers(self.header())?;
        self.timeline()?.critical_path(&self.selection())
    }

    fn add_up(&mut self, detail: Detail) -> Result<Profile, Error> {
        let header = self.header().clone();
        let (frames, tables) = (self.frame_table(), Tables::new(&header, detail, &self.options));
        let new_resolver = self.resolver_maker();
        // The threads that are left out still count towards 100%, which only the index can tell.
        let filter = &self.options.filter;
        let totals = self.stored_totals().filter(|_| {
            !filter.tids.is_empty() && filter.cpus.is_empty() && self.windows.keeps_all()
        });
        let totals = totals.filter(|_| !plan::reads_counters(&header.events));
        let workers = self.pass(
            totals.is_some(),
            || (tables.counter(), new_resolver(&frames)),
            |(counter, resolver), batch, (): &mut ()| {
                tables.count(counter, resolver, batch).map_err(Error::reading(&batch.input.path))
            },
            |()| Ok(()),
        )?;
        self.report(Progress::Naming);
        workers.iter().for_each(|(_, resolver)| self.summary.cuts.add(&resolver.cuts));
        workers.into_par_iter().for_each(|(mut counter, _)| tables.collect(&mut counter));
        let mut profile = tables.finish(&frames, &self.options.filter.places);
        self.options.discard(frames);
        let totals = totals.iter().flatten().zip(&self.summary.open_waits);
        for (event, (stored, open)) in profile.events.iter_mut().zip(totals) {
            event.unfiltered_samples = stored.samples.saturating_add(open.samples);
            event.unfiltered_period = stored.period.saturating_add(open.period);
        }
        Ok(profile)
    }

    /// Has workers `render` the wanted items into outputs, a window of time each, and hands those to
    /// `deliver` in time order. An output is used again, so `deliver` must leave it empty.
    pub fn render<State: Send, Out: Default + Send, E: From<Error> + Send>(
        &mut self,
        new_state: impl Fn() -> State + Sync,
        render: impl Fn(&mut State, Item<'_>, &mut Resolver<'_>, &mut Out) -> Result<(), E> + Sync,
        deliver: impl FnMut(&mut Out) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let (header, places) = (self.header().clone(), self.options.filter.places.clone());
        let (frames, decoder, new_resolver) =
            (self.frame_table(), Decoder::new(&header.events), self.resolver_maker());
        let workers = self.pass(
            true,
            || (new_state(), new_resolver(&frames)),
            |(state, resolver), batch, out| {
                for task in &batch.tasks {
                    let rendered = decoder.visit(batch, task, |item| {
                        if let Item::Sample(view) = item {
                            let is_wanted = view.thread.is_wanted
                                && (places.is_empty()
                                    || places.admits(frames.frame(resolver.leaf(view))));
                            if !is_wanted {
                                return Ok(());
                            }
                            resolver.count(view);
                        }
                        render(state, item, resolver, out)
                    });
                    rendered.map_err(Error::reading(&batch.input.path))?.transpose()?;
                }
                Ok(())
            },
            deliver,
        );
        self.report(Progress::Finished);
        for (_, resolver) in workers? {
            self.summary.cuts.add(&resolver.cuts);
            self.options.discard(resolver);
        }
        self.options.discard(frames);
        Ok(self.check_libraries()?)
    }

    fn frame_table(&self) -> FrameTable {
        let Options { inlines, lines, interpreter_frames, runtime_sources, .. } = self.options;
        let naming = Naming {
            inlines,
            lines,
            preloads: self.preloads(),
            interpreter_frames,
            runtime_sources,
        };
        FrameTable::new(naming, self.libraries[0].runtime_frames.clone())
    }

    fn preloads(&self) -> bool {
        self.expects_symbols && self.options.jobs > 1
    }

    fn resolver_maker(&self) -> impl Fn(&FrameTable) -> Resolver<'_> + Sync + use<> {
        let processor = self
            .header()
            .features
            .string(bit::ARCH)
            .map_or(Processor::HOST, |name| Processor::from_name(&name));
        let max_stack = self.options.max_stack.unwrap_or(usize::MAX);
        let header = self.header().clone();
        let room = self.options.share_of(CACHED_FRAMES);
        move |frames| Resolver::new(frames, processor, max_stack, room, &header)
    }

    fn report(&self, progress: Progress) {
        if let Some(report) = &self.options.progress {
            report(progress);
        }
    }

    fn start_skim(&mut self, number: usize, skips_threads: bool) -> Result<Skim, Error> {
        let input = self.inputs[number].clone();
        let reader = self.reader.take().map_or_else(|| input.reopen(), Ok)?;
        let (header, filter) = (reader.header().clone(), &self.options.filter);
        let repeated = input.repeats_until();
        let windows = repeated.map_or_else(|| self.windows.clone(), |end| self.windows.after(end));
        self.summary.estimates.are_of_overlaps |= repeated.is_some();
        let plan = (input.index.as_ref())
            .map(|index| plan::blocks(index, &header.events, filter, &windows, skips_threads));
        let library = self.libraries[input.run].clone();
        let has_perf_totals = header.events.iter().any(offcpu::is_by_perf);
        let mut tasks = match self.tasks.take() {
            Some(tasks) if self.inputs[number - 1].run == input.run => tasks,
            Some(tasks) => tasks.successor(library, has_perf_totals),
            None => Tasks::new(library, has_perf_totals),
        };
        header.features.build_ids().into_iter().for_each(|entry| tasks.learn_build_id(entry));
        let samples_kernel = header.events.iter().any(|it| !it.attr.has_flag(flag::EXCLUDE_KERNEL));
        tasks.preloads_kernel = self.preloads() && samples_kernel;
        let scanner = Scanner::new(header, filter.clone(), windows);
        let budget = if self.options.is_cramped { 0 } else { pipeline::MEMORY_BUDGET };
        let sorter = Sorter::new(Loader::new(reader, scanner, plan, self.options.jobs), budget);
        let mut skim = Skim::new(input, sorter, tasks, take(&mut self.summary));
        skim.state.passes_other_records = self.options.other_records;
        skim.state.passes_wakes = self.expects_wakes;
        skim.state.keeps_waits_whole = self.options.keeps_waits_whole;
        if self.options.is_cramped {
            skim.state.batch_bytes = 1;
        }
        Ok(skim)
    }

    fn pass<Worker: Send, Out: Default + Send, E: From<Error> + Send>(
        &mut self,
        skips_threads: bool,
        new_worker: impl Fn() -> Worker + Sync,
        work: impl Fn(&mut Worker, &Batch, &mut Out) -> Result<(), E> + Sync,
        deliver: impl FnMut(&mut Out) -> Result<(), E> + Send,
    ) -> Result<Vec<Worker>, E> {
        assert!(self.tasks.is_none(), "a session makes one pass");
        let Options { jobs, stopwatch, .. } = self.options.clone();
        let (mut number, mut current) = (0, None);
        let next = || loop {
            let skim = match &mut current {
                Some(skim) => skim,
                None if number == self.inputs.len() => return Ok(None),
                None => current.insert(self.start_skim(number, skips_threads)?),
            };
            self.report_reading(number, skim);
            if let Some(step) =
                skim.next_step().map_err(Error::reading(&self.inputs[number].path))?
            {
                return Ok(Some(step));
            }
            current.take().into_iter().for_each(|skim| self.keep_findings(number, skim));
            number += 1;
        };
        let workers = pipeline::run(jobs, &stopwatch, next, new_worker, work, deliver);
        current.into_iter().for_each(|skim| self.keep_findings(number, skim));
        workers
    }

    fn report_reading(&self, number: usize, skim: &Skim) {
        const STEPS: u64 = 1000;
        let (mut done, mut total) = skim.sorter.loader.progress();
        if self.inputs.len() > 1 {
            done = number as u64 * STEPS + done * STEPS / total.unwrap_or(done).max(1);
            total = Some(self.inputs.len() as u64 * STEPS);
        }
        self.report(Progress::Reading { done, total });
    }

    fn keep_findings(&mut self, number: usize, skim: Skim) {
        let (Skim { sorter, mut state, .. }, input) = (skim, &self.inputs[number]);
        let reader = &sorter.loader.reader;
        let mut warnings = reader.warnings().to_vec();
        let aux_blocks =
            input.index.iter().flat_map(|index| &index.blocks).filter(|block| block.count == 0);
        let aux_bytes = reader.aux_bytes() + aux_blocks.map(|block| block.size).sum::<u64>();
        if aux_bytes > 0 {
            warnings.push(format!("skipped {aux_bytes} bytes of AUX data (a hardware trace), which dwell does not decode; perf does"));
        }
        let is_backward =
            input.header.events.iter().any(|event| event.attr.has_flag(flag::WRITE_BACKWARD));
        if sorter.late_records > 0 && !is_backward {
            let records = counted(sorter.late_records, "record");
            warnings.push(format!(
                "found {records} out of time order, so samples nearby may have stale names"
            ));
        }
        if self.inputs.len() > 1 {
            state.summary.notes.end_file(&input.path);
            warnings.iter_mut().for_each(|it| *it = format!("{}: {it}", input.path.display()));
        }
        self.warnings.extend(warnings);
        self.dsos.extend(state.tasks.images().map(|image| image.dso.clone()));
        self.dsos.sort();
        self.dsos.dedup();
        (self.summary, self.tasks) = (state.summary, Some(state.tasks));
    }
}

fn check_filter(header: &Header, filter: &Filter) -> Result<(), Error> {
    let mut sampled = header.events.iter().filter(|event| !event.attr.is_software(software::DUMMY));
    if let Some(event) =
        sampled.clone().find(|event| !filter.cpus.is_empty() && !event.attr.samples(field::CPU))
    {
        return Err(Error::NoCpus(event.name.clone()));
    }
    match sampled.find(|event| filter.times != Times::All && !event.attr.samples(field::TIME)) {
        Some(event) => Err(Error::NoTimes(event.name.clone())),
        None => Ok(()),
    }
}

fn symbol_options(run: &[Arc<Input>], options: dwell_symbols::Options) -> dwell_symbols::Options {
    let header = &run[0].header;
    let recording_id = Some(header.features.recording_id().unwrap_or_else(|| derived_id(header)));
    let written = run.iter().filter_map(|input| input.header.metadata.as_ref()?.modified().ok());
    let recorded_at = written.max();
    dwell_symbols::Options { recording_id, recorded_at, ..options.for_recording(header) }
}

/// An id for a recording by perf, from what indexing it leaves alone.
fn derived_id(header: &Header) -> [u8; 16] {
    let mut hash = Xxh3::new();
    for feature in [bit::HOSTNAME, bit::CMDLINE, bit::BUILD_ID] {
        hash.update(header.features.get(feature).unwrap_or_default());
    }
    header.events.iter().for_each(|event| hash.update(Words::new(&event.ids).as_bytes()));
    hash.digest128().to_le_bytes()
}
