//! One pass over one recording: what every reading command is built on.

use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::attr::{field, flag, software};
use dwell_format::features::bit;
use dwell_format::index::Index;
use dwell_format::offcpu;
use dwell_format::text::counted;
use dwell_format::{Header, Reader, Words};
use dwell_symbols::{Library, Machine as Processor};
use dwell_tasks::Tasks;
use xxhash_rust::xxh3::Xxh3;

use crate::aggregate::Tables;
use crate::causes::{self, Selection, Timeline};
use crate::frames::{FrameTable, Naming};
use crate::item::Decoder;
use crate::pipeline::{self, Batch, Skim, Sorter};
use crate::span::Source;
use crate::{Detail, Dso, Error, Filter, Item, Profile, Resolver, Summary, Times, Windows, plan};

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
    pub max_stack: Option<usize>,
    /// Whether [`Session::render`] also gives the records that are not samples.
    pub other_records: bool,
    /// Gives a wait that reaches into the time of the filter as it was recorded, and not clipped.
    pub keeps_waits_whole: bool,
    /// What the recording itself tells is filled in.
    pub symbols: dwell_symbols::Options,
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    /// Leaves tables for the end of the process to free. Doing it piece by piece takes a tenth
    /// of a short run.
    pub skips_teardown: bool,
    /// For tests: hold nothing in memory that could be read again, and make tiny batches.
    pub is_cramped: bool,
}

impl Options {
    fn discard<T>(&self, table: T) {
        if self.skips_teardown {
            std::mem::forget(table);
        }
    }
}

/// [`Session::profile`], [`Session::render`], [`Session::timeline`] and [`Session::skim`] each use
/// the input up.
pub struct Session {
    path: PathBuf,
    header: Arc<Header>,
    options: Options,
    library: Arc<Library>,
    index: Option<Index>,
    expects_symbols: bool,
    expects_wakes: bool,
    windows: Windows,
    source: Source,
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
        let source = Source::new(path, takes_shares).map_err(read_error(path))?;
        Self::open_source(path, source, options)
    }

    fn open_source(path: &Path, source: Source, mut options: Options) -> Result<Self, Error> {
        let reader = source.open().map_err(read_error(path))?;
        let header = reader.header().clone();
        check_filter(&header, &options.filter)?;
        if options.jobs == 0 {
            options.jobs = std::thread::available_parallelism().map_or(1, usize::from);
        }
        let library = Arc::new(Library::new(symbol_options(&header, options.symbols.clone())));
        library.check()?;
        options.discard(library.clone());
        let mut warnings = Vec::new();
        let index = Index::read(&reader).unwrap_or_else(|cause| {
            warnings.push(format!(
                "{cause}, so the recording is read without it; run `dwell data index` again"
            ));
            None
        });
        let mut session = Self {
            path: path.to_owned(),
            summary: Summary::new(header.events.len()),
            index: index.filter(Index::is_split),
            header,
            options,
            library,
            expects_symbols: false,
            expects_wakes: false,
            windows: Windows::default(),
            source,
            reader: Some(reader),
            tasks: None,
            dsos: Vec::new(),
            warnings,
        };
        session.windows = match &session.options.filter.times {
            Times::All => Windows::default(),
            Times::Nanoseconds(ranges) => Windows::of_nanoseconds(ranges),
            Times::Percent(shares) => {
                Windows::of_shares(shares, session.sample_times()?.unwrap_or_default())
            }
        };
        Ok(session)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The events, features and tracepoint formats.
    pub fn header(&self) -> &Arc<Header> {
        &self.header
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn library(&self) -> &Library {
        &self.library
    }

    /// For a command that learns from the header what it will show of frames.
    pub fn expect_to_show(&mut self, symbols: bool, inlines: bool, lines: bool) {
        self.expects_symbols = symbols;
        self.options.inlines &= inlines;
        self.options.lines = lines;
    }

    /// From the first sample, or the begin of the earliest wait, to the last sample. May take a pass
    /// of its own. `None` without samples, and for a pipe that does not state it.
    pub fn sample_times(&self) -> Result<Option<(u64, u64)>, Error> {
        self.source.span(&self.header).map_err(read_error(&self.path))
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
        let totals = self.index.as_ref().map(|index| &index.totals[..]);
        warnings.extend(self.summary.warnings(&self.header, totals));
        warnings.extend(self.library.warnings());
        warnings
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
        self.library.check()?;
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
        let filters = (take(&mut self.options.filter), take(&mut self.windows));
        (self.expects_symbols, self.expects_wakes, self.options.other_records) = (true, true, true);
        let timeline = Timeline::read(self);
        (self.options.filter, self.windows) = filters;
        self.warnings.extend(timeline.iter().flat_map(Timeline::warnings));
        timeline
    }

    /// Like [`Session::timeline`], in a pass beside the session's own.
    pub fn timeline_aside(&self) -> causes::Result<Timeline> {
        if matches!(self.source, Source::Stream(_)) {
            return Err(causes::Error::Pipe);
        }
        let mut options = Options { progress: None, ..self.options.clone() };
        options.filter.times = Times::All;
        let mut aside = Self::open_source(&self.path, self.source.clone(), options)?;
        aside.library = self.library.clone();
        aside.timeline()
    }

    /// The critical path of the threads and the time that the filter chooses.
    pub fn critical_path(&mut self) -> causes::Result<Profile> {
        Timeline::require_wakers(&self.header)?;
        self.timeline()?.critical_path(&self.selection())
    }

    fn add_up(&mut self, detail: Detail) -> Result<Profile, Error> {
        let (header, path) = (self.header.clone(), self.path.clone());
        let (frames, tables) = (self.frame_table(), Tables::new(&header, detail));
        let new_resolver = self.resolver_maker();
        // The threads that are left out still count towards 100%, which only the index can tell.
        let filter = &self.options.filter;
        let totals = self.index.as_ref().filter(|_| {
            !filter.tids.is_empty() && filter.cpus.is_empty() && self.windows.keeps_all()
        });
        let totals = totals
            .filter(|_| !plan::reads_counters(&header.events))
            .map(|index| index.totals.clone());
        let workers = self.pass(
            totals.is_some(),
            || (tables.counter(), new_resolver(&frames)),
            |(counter, resolver), batch, (): &mut ()| {
                tables.count(counter, resolver, batch).map_err(read_error(&path))
            },
            |()| Ok(()),
        )?;
        self.report(Progress::Naming);
        for (mut counter, resolver) in workers {
            tables.collect(&mut counter);
            self.summary.cuts.add(&resolver.cuts);
        }
        let mut profile = tables.finish(&frames, &self.options.filter.places);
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
        let (header, path, places) =
            (self.header.clone(), self.path.clone(), self.options.filter.places.clone());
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
                    rendered.map_err(read_error(&path))?.transpose()?;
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
        Ok(self.library.check().map_err(Error::from)?)
    }

    fn frame_table(&self) -> FrameTable {
        let Options { inlines, lines, interpreter_frames, .. } = self.options;
        let naming = Naming { inlines, lines, preloads: self.preloads(), interpreter_frames };
        FrameTable::new(naming, self.library.runtime_frames.clone())
    }

    fn preloads(&self) -> bool {
        self.expects_symbols && self.options.jobs > 1
    }

    fn resolver_maker(&self) -> impl Fn(&FrameTable) -> Resolver<'_> + Sync + use<> {
        let processor = self
            .header
            .features
            .string(bit::ARCH)
            .map_or(Processor::HOST, |name| Processor::from_name(&name));
        let max_stack = self.options.max_stack.unwrap_or(usize::MAX);
        let header = self.header.clone();
        move |frames| Resolver::new(frames, processor, max_stack, &header)
    }

    fn report(&self, progress: Progress) {
        if let Some(report) = &self.options.progress {
            report(progress);
        }
    }

    fn start_skim(&mut self, reader: Reader, skips_threads: bool) -> Skim {
        let (events, filter) = (&self.header.events, &self.options.filter);
        let plan = self
            .index
            .as_ref()
            .map(|index| plan::blocks(index, events, filter, &self.windows, skips_threads));
        let has_perf_totals = events.iter().any(offcpu::is_by_perf);
        let mut tasks = Tasks::new(self.library.clone(), has_perf_totals);
        self.header.features.build_ids().into_iter().for_each(|entry| tasks.learn_build_id(entry));
        let samples_kernel = events.iter().any(|event| !event.attr.has_flag(flag::EXCLUDE_KERNEL));
        tasks.preloads_kernel = self.preloads() && samples_kernel;
        let budget = if self.options.is_cramped { 0 } else { pipeline::MEMORY_BUDGET };
        let mut skim = Skim::new(
            Sorter::new(reader, plan, budget),
            tasks,
            filter.clone(),
            self.windows.clone(),
        );
        skim.state.passes_other_records = self.options.other_records;
        skim.state.passes_wakes = self.expects_wakes;
        skim.state.keeps_waits_whole = self.options.keeps_waits_whole;
        if self.options.is_cramped {
            skim.state.batch_bytes = 1;
        }
        skim
    }

    fn pass<Worker: Send, Out: Default + Send, E: From<Error> + Send>(
        &mut self,
        skips_threads: bool,
        new_worker: impl Fn() -> Worker + Sync,
        work: impl Fn(&mut Worker, &Batch, &mut Out) -> Result<(), E> + Sync,
        deliver: impl FnMut(&mut Out) -> Result<(), E> + Send,
    ) -> Result<Vec<Worker>, E> {
        let reader = self.reader.take().expect("a session makes one pass");
        let mut skim = self.start_skim(reader, skips_threads);
        let (path, progress) = (&self.path, &self.options.progress);
        let next = || {
            if let Some(report) = progress {
                let (done, total) = skim.sorter.progress();
                report(Progress::Reading { done, total });
            }
            Ok(skim.next_batch().map_err(read_error(path))?)
        };
        let workers = pipeline::run(self.options.jobs, next, new_worker, work, deliver);
        self.keep_findings(skim);
        workers
    }

    fn keep_findings(&mut self, skim: Skim) {
        let Skim { sorter, state, .. } = skim;
        self.warnings.extend_from_slice(sorter.reader.warnings());
        let aux_blocks =
            self.index.iter().flat_map(|index| &index.blocks).filter(|block| block.count == 0);
        let aux_bytes = sorter.reader.aux_bytes() + aux_blocks.map(|block| block.size).sum::<u64>();
        if aux_bytes > 0 {
            self.warnings.push(format!("skipped {aux_bytes} bytes of AUX data (a hardware trace), which dwell does not decode; perf does"));
        }
        let is_backward =
            self.header.events.iter().any(|event| event.attr.has_flag(flag::WRITE_BACKWARD));
        if sorter.late_records > 0 && !is_backward {
            let records = counted(sorter.late_records, "record");
            self.warnings.push(format!(
                "found {records} out of time order, so samples nearby may have stale names"
            ));
        }
        self.dsos = state.tasks.images().map(|image| image.dso.clone()).collect();
        self.dsos.sort();
        self.dsos.dedup();
        (self.summary, self.tasks) = (state.summary, Some(state.tasks));
    }
}

fn read_error(path: &Path) -> impl Fn(dwell_format::Error) -> Error {
    move |source| Error::Read { path: path.to_owned(), source }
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

fn symbol_options(header: &Header, options: dwell_symbols::Options) -> dwell_symbols::Options {
    let recording_id = header.features.recording_id().unwrap_or_else(|| derived_id(header));
    dwell_symbols::Options { recording_id: Some(recording_id), ..options.for_recording(header) }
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
