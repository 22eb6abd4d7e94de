//! A worker's way from a sample to its frames.

use dwell_format::attr::field;
use dwell_format::notes::RuntimeFrame;
use dwell_format::record::misc;
use dwell_format::{Header, Words, callchain};
use dwell_symbols::{Machine as Processor, Unwinder};
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;
use zerocopy::IntoBytes;

use crate::cuts::{Cuts, Flaw};
use crate::frames::{FrameKey, FrameTable};
use crate::{Frame, FrameId, SampleView, runtimes};
use dwell_tasks::{Cut, SkippedCaller, Space, StackCopy};

/// Over all workers. A cache is emptied when it has its share, which only costs look-ups.
pub(crate) const CACHED_FRAMES: usize = 7 << 16;
const DEPTHS: usize = 256;
const WARMED_LINES: usize = 128;
const GUEST_MARKERS: [u64; 3] = [-2048i64 as u64, -2176i64 as u64, -2560i64 as u64];

/// A sample's frames, sampled frame first.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    /// An id stands for one frame throughout a pass, but differs from run to run.
    pub ids: &'a [FrameId],
    /// Where each frame was in memory.
    pub addresses: &'a [u64],
    table: &'a FrameTable,
}

impl<'a> Stack<'a> {
    pub fn frame(self, id: FrameId) -> &'a Frame {
        self.table.frame(id)
    }

    /// Equal for equal stacks of one pass.
    pub fn digest(self) -> u128 {
        xxh3_128(self.ids.as_bytes())
    }

    pub fn frames(self) -> impl DoubleEndedIterator<Item = &'a Frame> + ExactSizeIterator {
        self.ids.iter().map(move |&id| self.table.frame(id))
    }
}

/// Whose addresses are being looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    User,
    Kernel,
    /// A guest's or a hypervisor's.
    Foreign,
}

impl Mode {
    fn of(view: &SampleView<'_>) -> Self {
        match view.sample.misc & misc::CPUMODE {
            misc::KERNEL => Self::Kernel,
            misc::USER => Self::User,
            _ => Self::Foreign,
        }
    }

    #[inline]
    fn space<'a>(self, view: &SampleView<'a>) -> Option<&'a Space> {
        match self {
            Self::User => Some(&view.thread.space),
            Self::Kernel => Some(&view.thread.kernel),
            Self::Foreign => None,
        }
    }

    /// With an address, this tells a frame. For a return address, add 1.
    #[inline]
    fn tag(self, view: &SampleView<'_>) -> u64 {
        let version = self.space(view).map_or(0, |space| space.version);
        version << 2 | u64::from(self == Self::Kernel) << 1
    }
}

pub struct Resolver<'a> {
    table: &'a FrameTable,
    processor: Option<Processor>,
    max_stack: usize,
    room: usize,
    /// By address, then the space's version with the frame's flags.
    by_address: HashMap<(u64, u64), FrameId>,
    by_key: HashMap<FrameKey, FrameId>,
    /// The last that `by_address` gave at each distance from the outer end of a chain, where
    /// one stack mostly has what the one before it had.
    by_depth: Box<[((u64, u64), FrameId); DEPTHS]>,
    unwinder: Unwinder,
    /// The user frames of the sample that was prepared last, if it had a stack copy.
    unwound: Vec<u64>,
    /// Or the caller that its chain lacks.
    skipped: Option<SkippedCaller>,
    ids: Vec<FrameId>,
    addresses: Vec<u64>,
    /// Set when a frame's name depended on the sample's time.
    pub(crate) used_time: bool,
    /// Whether the recorder marked every stack that it cut, as dwell does.
    are_cuts_marked: bool,
    pub(crate) cuts: Cuts,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        table: &'a FrameTable,
        processor: Option<Processor>,
        max_stack: usize,
        room: usize,
        header: &Header,
    ) -> Self {
        Self {
            table,
            processor,
            max_stack,
            room,
            by_address: HashMap::new(),
            by_key: HashMap::new(),
            by_depth: Box::new([((0, u64::MAX), FrameId(0)); DEPTHS]),
            unwinder: Unwinder::default(),
            unwound: Vec::new(),
            skipped: None,
            ids: Vec::new(),
            addresses: Vec::new(),
            used_time: false,
            are_cuts_marked: header.features.recording_id().is_some(),
            cuts: Cuts::new(header.events.len()),
        }
    }

    pub fn frame(&self, id: FrameId) -> &'a Frame {
        self.table.frame(id)
    }

    /// Whether the sample's own address may be in a frame that is hidden.
    #[inline]
    pub(crate) fn leaf_needs_chain(&self, view: &SampleView<'_>) -> bool {
        self.table.hides_frames()
            && Mode::of(view) == Mode::User
            && view.sample.callchain.iter().any(|word| RuntimeFrame::split_word(word).is_some())
    }

    /// The frame of the sample's own address, or the one that is shown in its place.
    pub fn leaf(&mut self, view: &SampleView<'_>) -> FrameId {
        if self.leaf_needs_chain(view) {
            return self.prepared_stack(view).ids[0];
        }
        self.locate(view, Mode::of(view), view.sample.ip, false)
    }

    /// The frame of any address of the sample's thread, such as the one that faulted.
    pub fn place(&mut self, view: &SampleView<'_>, address: u64) -> FrameId {
        let is_user = view.thread.space.map_at(address).is_some();
        self.locate(view, if is_user { Mode::User } else { Mode::Kernel }, address, false)
    }

    /// Never empty. Ask once for each sample: stacks that were cut are counted here.
    pub fn stack(&mut self, view: &SampleView<'_>) -> Stack<'_> {
        self.prepare(view);
        self.prepared_stack(view)
    }

    /// Counts a sample that will be shown. A lost stack has no sampled frame either, so it matters
    /// even where callers do not.
    #[inline]
    pub(crate) fn count(&mut self, view: &SampleView<'_>) {
        self.cuts.count_sample(view.event_index, view.sample.period);
        if view.sample.ip == callchain::STACK_LOST {
            self.count_flaw(view, Flaw::Lost);
        }
    }

    fn count_flaw(&mut self, view: &SampleView<'_>, flaw: Flaw) {
        self.cuts.count_flaw(view.event_index, view.sample.period, flaw);
    }

    /// Unwinds the sample's stack copy, and counts what is wrong with its stack. Gives the user
    /// frames that its chain lacks.
    #[inline]
    pub(crate) fn prepare(&mut self, view: &SampleView<'_>) -> Words<'_> {
        let (attr, chain) = (&view.layout.attr, view.sample.callchain);
        self.forget_unwound();
        self.cuts.has_seen_stacks |=
            attr.samples(field::CALLCHAIN | field::STACK_USER) || !chain.is_empty();
        if attr.samples(field::STACK_USER) && view.sample.user_registers.abi != 0 {
            self.unwind(view);
        } else if self.processor == Some(Processor::Aarch64) {
            let space = &view.thread.space;
            self.skipped = SkippedCaller::of(&view.sample, attr, space, &mut self.unwinder);
        }
        if let Some(flaw) = Flaw::of_chain(view.layout, chain, self.are_cuts_marked)
            && view.sample.ip != callchain::STACK_LOST
        {
            self.count_flaw(view, flaw);
        }
        Words::new(
            self.skipped.as_ref().map_or(&self.unwound, |it| std::slice::from_ref(&it.address)),
        )
    }

    pub(crate) fn has_unwound(&self) -> bool {
        !self.unwound.is_empty() || self.skipped.is_some()
    }

    /// Makes it as if a sample without a stack copy had been prepared last.
    pub(crate) fn forget_unwound(&mut self) {
        self.unwound.clear();
        self.skipped = None;
    }

    fn unwind(&mut self, view: &SampleView<'_>) {
        // The copy has left the cache since it was read, and a walk would wait for each line in turn.
        let lines = view.sample.user_stack.iter().step_by(64).take(WARMED_LINES);
        std::hint::black_box(lines.fold(0, |sum, byte| sum ^ byte));
        let copy = StackCopy::of_sample(&view.sample, &view.layout.attr, self.processor);
        let flaw = match copy.unwind(&mut self.unwinder, &view.thread.space, &mut self.unwound) {
            None if self.unwinder.has_guessed() => Flaw::Guessed,
            None => return,
            Some(Cut::CopyTooShort { needed }) => {
                self.cuts.copy_needed = self.cuts.copy_needed.max(needed);
                Flaw::CopyTooShort
            }
            Some(Cut::Failed) => Flaw::NotUnwound,
            Some(Cut::OtherProcessor) => Flaw::OtherProcessor,
        };
        self.count_flaw(view, flaw);
    }

    #[inline]
    pub(crate) fn prepared_stack(&mut self, view: &SampleView<'_>) -> Stack<'_> {
        self.ids.clear();
        self.addresses.clear();
        let (mut mode, mut is_return) = (Mode::User, false);
        let (user_tag, mut tag) = (mode.tag(view), mode.tag(view));
        let chain = view.sample.callchain;
        for (word, depth) in chain.iter().zip((0..chain.len()).rev()) {
            if !callchain::is_marker(word) {
                self.push(view, mode, (word, tag | u64::from(is_return)), depth);
                is_return = true;
                continue;
            }
            is_return = false;
            mode = match word {
                callchain::KERNEL => Mode::Kernel,
                // A copy gives the user frames better than frame pointers did.
                callchain::USER if !self.unwound.is_empty() => break,
                callchain::USER => Mode::User,
                callchain::USER_DEFERRED => break,
                _ if word == callchain::HYPERVISOR || GUEST_MARKERS.contains(&word) => {
                    Mode::Foreign
                }
                // A frame pointer led into data, and what follows is no better.
                _ => break,
            };
            tag = mode.tag(view);
        }
        if let Some(caller) = self.skipped.filter(|it| it.depth <= self.ids.len()) {
            self.push(view, Mode::User, (caller.address, user_tag | 1), 0);
            self.ids[caller.depth..].rotate_right(1);
            self.addresses[caller.depth..].rotate_right(1);
        }
        for index in 0..self.unwound.len() {
            // As perf does, callers in a copy are shown at their call.
            let word = self.unwound[index];
            let is_caller = index > 0 && word != callchain::TRUNCATED;
            let depth = self.unwound.len() - index;
            self.push(view, Mode::User, (word.wrapping_sub(is_caller.into()), user_tag), depth);
        }
        if self.table.hides_frames() {
            runtimes::hide_machinery(self.table, &mut self.ids, &mut self.addresses);
        }
        self.ids.truncate(self.max_stack);
        self.addresses.truncate(self.max_stack);
        if self.ids.is_empty() {
            self.push(view, Mode::of(view), (view.sample.ip, Mode::of(view).tag(view)), 0);
        }
        Stack { ids: &self.ids, addresses: &self.addresses, table: self.table }
    }

    #[inline(always)]
    fn push(&mut self, view: &SampleView<'_>, mode: Mode, key: (u64, u64), depth: usize) {
        let ((address, tag), slot) = (key, depth % DEPTHS);
        let id = match self.by_depth[slot] {
            (known, id) if known == key => id,
            _ => match self.by_address.get(&key) {
                Some(&id) => {
                    self.by_depth[slot] = (key, id);
                    id
                }
                None => self.locate(view, mode, address, tag & 1 == 1),
            },
        };
        self.ids.push(id);
        self.addresses.push(address);
    }

    #[inline]
    fn locate(
        &mut self,
        view: &SampleView<'_>,
        mode: Mode,
        address: u64,
        is_return: bool,
    ) -> FrameId {
        let (is_kernel, tag) = (mode == Mode::Kernel, mode.tag(view) | u64::from(is_return));
        match self.by_address.get(&(address, tag)) {
            Some(&id) => id,
            None => {
                let key = FrameKey { offset: address, is_kernel, is_return, version: 0, image: 0 };
                self.locate_anew(mode.space(view), key, tag, view.sample.time)
            }
        }
    }

    #[cold]
    fn locate_anew(
        &mut self,
        space: Option<&Space>,
        mut key: FrameKey,
        tag: u64,
        time: u64,
    ) -> FrameId {
        let address = key.offset;
        let is_stand_in = matches!(address, callchain::TRUNCATED | callchain::STACK_LOST);
        let map = space.filter(|_| !is_stand_in).and_then(|space| space.map_at(address));
        let image = map.map_or(&self.table.unknown, |map| &map.image);
        key.image = image.id;
        key.offset = address.wrapping_sub(map.map_or(0, |map| map.bias));
        key.is_return &= map.is_some();
        key.is_kernel &= !is_stand_in;
        let versioned = image.binary().filter(|binary| binary.is_versioned());
        if let Some(binary) = versioned {
            key.version = binary.version_at(key.offset.saturating_sub(key.is_return.into()), time);
            self.used_time = true;
        }
        if self.by_address.len().max(self.by_key.len()) >= self.room {
            self.by_address.clear();
            self.by_key.clear();
        }
        let id = *self.by_key.entry(key).or_insert_with(|| self.table.intern(key, image));
        if versioned.is_none() {
            self.by_address.insert((address, tag), id);
        }
        id
    }
}
