//! Drives the programs from the start of a recording to its end.

use std::cell::RefCell;
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use libbpf_rs::{Iter, Link, MapCore, MapFlags, RingBuffer, RingBufferBuilder};
use rustix::event::{Timespec, epoll};

use super::copy::Assembler;
use super::load::{attach_hooks, load_skeleton};
use super::skel::{TracerSkel, types};
use super::support::{Kernel, OLDEST_KERNEL};
use super::{Message, OpenWait, Rules, Settings, State, Wait};
use crate::bpf::{self, Error};
use crate::target::Thread;

/// So many threads' stacks fit in the smallest ring, whatever their size.
const THREADS_BETWEEN_DRAINS: usize = 16;
/// What the programs could not do, since the recording began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Threads for whose state the kernel had no memory.
    pub unfollowed_threads: u64,
    /// Samples that found the ring full.
    pub samples: u64,
    /// Waits of which the kernel reported only one end, and their nanoseconds.
    pub estimated_waits: u64,
    pub estimated_time: u64,
    /// Waits that were due a message of their own, and found the ring full.
    pub summed_waits: u64,
    /// Nanoseconds for which neither the ring nor the totals had room, in the order of [`State::ALL`].
    pub unplaced_time: [u64; State::ALL.len()],
}

impl Losses {
    /// What has been added to the counts of an earlier time.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            unfollowed_threads: self.unfollowed_threads - earlier.unfollowed_threads,
            samples: self.samples - earlier.samples,
            estimated_waits: self.estimated_waits - earlier.estimated_waits,
            estimated_time: self.estimated_time - earlier.estimated_time,
            summed_waits: self.summed_waits - earlier.summed_waits,
            unplaced_time: std::array::from_fn(|state| {
                self.unplaced_time[state] - earlier.unplaced_time[state]
            }),
        }
    }
}

#[derive(Default)]
struct Inbox {
    messages: Vec<Message>,
    bytes_left: usize,
}

pub struct Tracer {
    hooks: Vec<Link>,
    mark_targets: Link,
    ring: RingBuffer<'static>,
    /// The ring itself is readable whenever it holds anything. This only after a wake-up.
    wake_ups: OwnedFd,
    inbox: Rc<RefCell<Inbox>>,
    skeleton: TracerSkel<'static>,
}

impl Tracer {
    /// Loads the programs and begins to follow the targets. Nothing counts before [`Self::start`].
    /// [`super::check_support`] must have passed.
    pub fn load(settings: &Settings) -> Result<(Self, Rules), Error> {
        let kernel = Kernel::running();
        let action = match kernel.version() {
            Some(version) if version < OLDEST_KERNEL => {
                let ((major, minor, _), release) = (OLDEST_KERNEL, kernel.release);
                format!(
                    "record waits on Linux {release} (--off-cpu needs {major}.{minor} or later)"
                )
            }
            _ => "load the off-CPU programs".to_owned(),
        };
        bpf::attempt(&action, || Self::attach(load_skeleton(settings)?, settings))
    }

    fn attach(
        skeleton: TracerSkel<'static>,
        settings: &Settings,
    ) -> libbpf_rs::Result<(Self, Rules)> {
        let inbox = Rc::<RefCell<Inbox>>::default();
        let (filled, mut copies) = (inbox.clone(), Assembler::default());
        let mut builder = RingBufferBuilder::new();
        builder.add(&skeleton.maps.messages, move |record| {
            let inbox = &mut *filled.borrow_mut();
            inbox.messages.extend(Message::decode(record, &mut copies));
            inbox.bytes_left = inbox.bytes_left.saturating_sub(record.len());
            // A busy producer would keep the caller here for ever.
            if inbox.bytes_left == 0 { -libc::EAGAIN } else { 0 }
        })?;
        let ring = builder.build()?;
        let wake_ups = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(std::io::Error::from)?;
        let (data, on_edge) =
            (epoll::EventData::new_u64(0), epoll::EventFlags::IN | epoll::EventFlags::ET);
        epoll::add(&wake_ups, &skeleton.maps.messages, data, on_edge)
            .map_err(std::io::Error::from)?;

        // The hooks need what the first pass learns about the recorder, and the second finds
        // the threads that began before the hooks were in place.
        let mark_targets = skeleton.progs.mark_targets.attach()?;
        read_all(&mark_targets)?;
        let hooks = attach_hooks(&skeleton, settings)?;
        if settings.waits.is_some() {
            read_all(&mark_targets)?;
        }
        let rules = Rules::of(&skeleton, settings)?;
        let mut tracer = Self { hooks, mark_targets, ring, wake_ups, inbox, skeleton };
        tracer.variables().targets_are_marked = true;
        Ok((tracer, rules))
    }

    /// For [`crate::event::EventFd::set_program`], on an event that samples the target alone.
    pub fn program_for_samples(&self) -> BorrowedFd<'_> {
        self.skeleton.progs.on_sample.as_fd()
    }

    /// The same for an event that samples a whole CPU. It keeps the samples of followed threads.
    pub fn program_for_cpu_samples(&self) -> BorrowedFd<'_> {
        self.skeleton.progs.on_cpu_sample.as_fd()
    }

    /// The threads that are followed at this moment, those of one process together.
    pub fn followed(&self) -> Result<Vec<Thread>, Error> {
        let bytes = bpf::attempt("list the followed threads", || read_all(&self.mark_targets))?;
        let ids: Vec<_> = bytes.as_chunks().0.iter().map(|id| u32::from_ne_bytes(*id)).collect();
        let mut threads: Vec<_> =
            ids.as_chunks().0.iter().map(|&[pid, tid]| Thread { pid, tid }).collect();
        threads.retain(|thread| thread.tid != 0);
        threads.sort_unstable();
        Ok(threads)
    }

    /// Starts the clock at `now`. The search finds the threads that are waiting already.
    pub fn start(&mut self, now: u64) -> Result<Search, Error> {
        self.variables().started_at = now;
        let open = || Iter::new(&self.skeleton.progs.find_waits.attach()?);
        bpf::attempt("find the waiting threads", open).map(Search)
    }

    /// The messages so far, in order, up to about `bytes` of them. Also says whether that was all.
    pub fn take_messages(&mut self, bytes: usize) -> (Vec<Message>, bool) {
        // A failure leaves the descriptor readable, which costs a pass too many.
        let _ = epoll::wait(
            &self.wake_ups,
            &mut [MaybeUninit::<epoll::Event>::uninit()],
            Some(&Timespec::default()),
        );
        self.inbox.borrow_mut().bytes_left = bytes;
        let is_all = self.ring.consume_raw() >= 0;
        (std::mem::take(&mut self.inbox.borrow_mut().messages), is_all)
    }

    /// Makes a checkpoint at `now`. Later waits go to other totals, and stacks are sent afresh.
    pub fn begin_epoch(&mut self, now: u64) {
        let variables = self.variables();
        variables.checkpoint_at = now;
        variables.epoch += 1;
    }

    /// Takes one cgroup for another among the targets, from the next epoch on.
    pub fn replace_cgroup(&self, old: u64, new: u64) -> Result<(), Error> {
        let cgroups = &self.skeleton.maps.target_cgroups;
        // A cgroup that was named twice has been replaced already.
        let _ = cgroups.delete(&old.to_ne_bytes());
        bpf::attempt("follow the cgroup", || {
            cgroups.update(&new.to_ne_bytes(), &[1], MapFlags::ANY)
        })
    }

    /// Makes the last checkpoint at `now`. Call [`Self::open_waits`] and then [`Self::detach`].
    pub fn stop(&mut self, now: u64) {
        self.variables().stopped_at = now;
        self.variables().checkpoint_at = now;
    }

    pub fn detach(&mut self) {
        self.hooks.clear();
    }

    /// The waits that were open at the last checkpoint and began before `begins.end`. Those that
    /// began within `begins` come with their kernel frames.
    pub fn open_waits(&mut self, begins: std::ops::Range<u64>) -> Result<Vec<OpenWait>, Error> {
        let variables = self.variables();
        (variables.report_frames_after, variables.report_waits_before) = (begins.start, begins.end);
        let list = || read_all(&self.skeleton.progs.list_open_waits.attach()?);
        let bytes = bpf::attempt("list the open waits", list)?;
        let mut rest = &bytes[..];
        Ok(std::iter::from_fn(|| OpenWait::decode(&mut rest)).collect())
    }

    /// Empties the totals of the previous epoch, or of this one too. Programs that were running
    /// when an epoch began may add to the previous one for a moment longer.
    pub fn take_totals(&mut self, with_current: bool) -> Result<Vec<Wait>, Error> {
        let current = self.variables().epoch % 2;
        let halves = [1 - current].into_iter().chain(with_current.then_some(current));
        let totals =
            halves.map(|half| bpf::attempt("read the totals of waits", || self.take_half(half)));
        Ok(totals.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn take_half(&self, half: u32) -> libbpf_rs::Result<Vec<Wait>> {
        let (maps, any) = (&self.skeleton.maps, MapFlags::ANY);
        let table = if half == 0 { &maps.even_totals } else { &maps.odd_totals };
        // One batch: libbpf-rs takes a short batch for the last, and the kernel's often are.
        let entries = table.lookup_and_delete_batch(table.max_entries(), any, any)?;
        let mut totals: Vec<_> = entries.filter_map(|(_, total)| Wait::decode(&total)).collect();
        let (quick, free) = (&maps.quick_totals, [0; size_of::<types::quick_total>()]);
        let slots = (0..).zip(quick.lookup_batch(quick.max_entries(), any, any)?);
        for (_, (key, slot)) in slots
            .filter(|(index, (_, slot))| index * 2 / quick.max_entries() == half && *slot != free)
        {
            totals.extend(Wait::decode(&slot[std::mem::offset_of!(types::quick_total, total)..]));
            quick.update(&key, &free, any)?;
        }
        Ok(totals)
    }

    pub fn losses(&mut self) -> Losses {
        let types::losses {
            unfollowed_threads,
            samples,
            estimated_waits,
            estimated_time,
            summed_waits,
            unplaced_time,
        } = self.variables().losses;
        Losses {
            unfollowed_threads,
            samples,
            estimated_waits,
            estimated_time,
            summed_waits,
            unplaced_time,
        }
    }

    fn variables(&mut self) -> &mut types::bss {
        self.skeleton.maps.bss_data.as_deref_mut().expect("libbpf maps the variables at load")
    }
}

/// Readable when many messages wait, or an urgent one.
impl AsFd for Tracer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake_ups.as_fd()
    }
}

/// A pass over the threads that were waiting at the start, each of which sends a copy of its stack.
pub struct Search(Iter);

impl Search {
    /// Finds a few more, or says that none are left. Take the messages in between.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let read = || read_some(&mut self.0, &mut [0; THREADS_BETWEEN_DRAINS]);
        Ok(bpf::attempt("find the waiting threads", read)? > 0)
    }
}

/// Runs an iterator over all tasks, and gives what it wrote.
pub(super) fn read_all(link: &Link) -> libbpf_rs::Result<Vec<u8>> {
    let (mut iterator, mut all, mut buffer) = (Iter::new(link)?, Vec::new(), [0; 16 << 10]);
    loop {
        match read_some(&mut iterator, &mut buffer)? {
            0 => return Ok(all),
            length => all.extend(&buffer[..length]),
        }
    }
}

fn read_some(iterator: &mut Iter, buffer: &mut [u8]) -> libbpf_rs::Result<usize> {
    loop {
        match iterator.read(buffer) {
            // The kernel takes a break after a million tasks without output.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
            outcome => return Ok(outcome?),
        }
    }
}
