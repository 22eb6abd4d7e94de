//! Loads the programs, and drives them from the start of a recording to its end.

use std::io::Read;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{
    Iter, Link, MapCore, MapFlags, MapHandle, OpenObject, RingBuffer, RingBufferBuilder,
};

use super::message::{Decoder, decode_total};
use super::skel::{OffcpuSkel, OffcpuSkelBuilder, types};
use super::{Half, Message, Rules, Scope, Settings, State, Total, WaitKey};
use crate::bpf::{self, Error};
use crate::system::{self, Capability};

const FEATURE: &str = "--off-cpu";
const OLDEST_KERNEL: (u32, u32) = (6, 1);
/// Until this release the tracepoints of the lock on a process's maps format a cgroup's path, under
/// a global lock, at every page fault. The exit from system calls is then the cheaper hook.
const CHEAP_MAP_LOCK_KERNEL: (u32, u32) = (6, 14);
/// So many threads' stacks fit in the smallest ring, whatever their size.
const THREADS_BETWEEN_DRAINS: usize = 32;

/// Fails with what this process or this kernel lacks.
pub fn check_support() -> Result<(), Error> {
    bpf::require(FEATURE, &[Capability::Bpf, Capability::Perfmon])?;
    bpf::require_btf(FEATURE)
}

/// What the programs could not do.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Threads for whose state the kernel had no memory.
    pub unfollowed_threads: u64,
    /// Nanoseconds for which neither the ring nor the totals had room.
    pub unplaced_time: Vec<(State, u64)>,
}

pub struct Tracer {
    hooks: Vec<Link>,
    open_waits: Link,
    close_waits: Link,
    ring: RingBuffer<'static>,
    received: mpsc::Receiver<Message>,
    skeleton: OffcpuSkel<'static>,
}

impl Tracer {
    /// Loads the programs and begins to follow the targets. No wait counts before [`Self::start`].
    pub fn load(settings: &Settings) -> Result<(Self, Rules), Error> {
        check_support()?;
        let release = system::kernel_release();
        let action = match version(&release) {
            Some(version) if version < OLDEST_KERNEL => {
                let (major, minor) = OLDEST_KERNEL;
                format!(
                    "record waits on Linux {release} ({FEATURE} needs {major}.{minor} or later)"
                )
            }
            _ => "load the off-CPU programs".to_owned(),
        };
        bpf::attempt(&action, || Self::attach(load_skeleton(settings)?, settings))
    }

    fn attach(
        skeleton: OffcpuSkel<'static>,
        settings: &Settings,
    ) -> libbpf_rs::Result<(Self, Rules)> {
        let (sender, received) = mpsc::channel();
        let mut decoder = Decoder::default();
        let mut bytes_left = settings.ring_bytes as usize;
        let ring_bytes = bytes_left;
        let mut builder = RingBufferBuilder::new();
        builder.add(&skeleton.maps.messages, move |record| {
            if let Some(message) = decoder.decode(record) {
                // The receiver lives as long as the ring.
                let _ = sender.send(message);
            }
            // Pause after each ringful, or a busy producer would keep the caller here for ever.
            let left = bytes_left.checked_sub(record.len());
            bytes_left = left.unwrap_or(ring_bytes);
            if left.is_some() { 0 } else { -libc::EAGAIN }
        })?;
        let ring = builder.build()?;

        // The hooks need what the first pass learns about the recorder, and the second finds
        // the threads that began before the hooks were in place.
        let programs = &skeleton.progs;
        let mark_targets = programs.mark_targets.attach()?;
        iterate(&mark_targets, || ())?;
        let mut hooks = vec![
            programs.on_new_task.attach()?,
            programs.on_exec.attach()?,
            programs.on_switch.attach()?,
        ];
        if !settings.frame_pointers_only {
            let is_cheap = version(&system::kernel_release()) >= Some(CHEAP_MAP_LOCK_KERNEL);
            let hook =
                if is_cheap { &programs.on_maps_unlocked } else { &programs.on_syscall_exit };
            hooks.push(hook.attach()?);
        }
        iterate(&mark_targets, || ())?;

        let rules = Rules::new(MapHandle::try_from(&skeleton.maps.rules)?);
        let (open_waits, close_waits) =
            (programs.open_waits.attach()?, programs.close_waits.attach()?);
        let mut tracer = Self { hooks, open_waits, close_waits, ring, received, skeleton };
        tracer.variables().targets_are_marked = true;
        Ok((tracer, rules))
    }

    /// Starts the clock. Threads that are waiting already count from now.
    pub fn start(&mut self) -> Result<(), Error> {
        bpf::attempt("find the waiting threads", || iterate(&self.open_waits, || self.consume()))
    }

    /// Stops the clock and ends the open waits. Messages and totals remain to be taken.
    pub fn stop(&mut self) -> Result<(), Error> {
        bpf::attempt("end the open waits", || iterate(&self.close_waits, || self.consume()))?;
        self.hooks.clear();
        Ok(())
    }

    /// Every message that was sent before this call, in order, and perhaps some later ones.
    pub fn take_messages(&mut self) -> Vec<Message> {
        self.consume();
        self.received.try_iter().collect()
    }

    fn consume(&self) {
        // Only the callback's pause makes this fail. It may come at any point of the first round.
        if self.ring.consume_raw() < 0 {
            self.ring.consume_raw();
        }
    }

    /// While paused, a stack that needs a copy is lost instead.
    pub fn pause_copies(&mut self, paused: bool) {
        self.variables().copies_paused = paused;
    }

    /// Sends later waits to the other half of the totals, and returns the half that they leave.
    /// Programs that are running now may still add to it.
    pub fn swap_halves(&mut self) -> Half {
        let current = &mut self.variables().current_half;
        *current ^= 1;
        if *current == 1 { Half::Even } else { Half::Odd }
    }

    /// Empties one half of the totals. Each leaves out its first wait, which came as a message,
    /// unless its stack was lost.
    pub fn take_totals(&mut self, half: Half) -> Result<Vec<(WaitKey, Total)>, Error> {
        let maps = &self.skeleton.maps;
        let map = if half == Half::Even { &maps.even_totals } else { &maps.odd_totals };
        bpf::attempt("read the totals of waits", || {
            // One batch: libbpf-rs takes a short batch for the last, and the kernel's often are.
            let entries =
                map.lookup_and_delete_batch(map.max_entries(), MapFlags::ANY, MapFlags::ANY)?;
            Ok(entries.filter_map(|(key, value)| decode_total(&key, &value)).collect())
        })
    }

    /// When [`Self::stop`] ran, on the clock of the waits.
    pub fn stopped_at(&mut self) -> u64 {
        self.variables().stopped_at
    }

    pub fn counters(&mut self) -> Counters {
        let variables = self.variables();
        Counters {
            unfollowed_threads: variables.unfollowed_threads,
            unplaced_time: State::ALL.into_iter().zip(variables.unplaced_time).collect(),
        }
    }

    fn variables(&mut self) -> &mut types::bss {
        self.skeleton.maps.bss_data.as_deref_mut().expect("libbpf maps the variables at load")
    }
}

/// Readable while messages wait, though a sleeping poll is woken only once there are many.
impl AsFd for Tracer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.skeleton.maps.messages.as_fd()
    }
}

fn load_skeleton(settings: &Settings) -> libbpf_rs::Result<OffcpuSkel<'static>> {
    let (scope, ids) = match &settings.scope {
        Scope::Command(pid) => (types::scope::SCOPE_COMMAND, std::slice::from_ref(pid)),
        Scope::Processes(pids) => (types::scope::SCOPE_PROCESSES, &pids[..]),
        Scope::Threads(tids) => (types::scope::SCOPE_THREADS, &tids[..]),
        Scope::Everything => (types::scope::SCOPE_EVERYTHING, &[][..]),
    };
    let widen = |ids: &[u32]| ids.iter().copied().map(u64::from).collect::<Vec<_>>();
    let (ids, cpus) = (widen(ids), widen(settings.cpus.as_deref().unwrap_or_default()));

    // The skeleton borrows this slot, one pointer wide, and frees what it holds.
    let storage: &mut MaybeUninit<OpenObject> = Box::leak(Box::new_uninit());
    let mut open = OffcpuSkelBuilder::default().open(storage)?;
    let maps = &mut open.maps;
    let constants = maps.rodata_data.as_deref_mut().expect("libbpf maps the constants at open");
    constants.scope = scope;
    constants.threshold = settings.threshold.as_nanos().try_into().unwrap_or(u64::MAX);
    constants.ring_bytes = settings.ring_bytes.into();
    constants.frame_pointers_only = settings.frame_pointers_only;
    constants.filter_cpus = settings.cpus.is_some();
    constants.filter_cgroups = !settings.cgroup_ids.is_empty();
    constants.key_by_cgroup = settings.key_by_cgroup;
    constants.key_by_cpu = settings.key_by_cpu;
    maps.messages.set_max_entries(settings.ring_bytes)?;
    let room = |set: &[u64]| set.len().max(1) as u32;
    maps.target_ids.set_max_entries(room(&ids))?;
    maps.target_cpus.set_max_entries(room(&cpus))?;
    maps.target_cgroups.set_max_entries(room(&settings.cgroup_ids))?;

    let skeleton = open.load()?;
    let maps = &skeleton.maps;
    let sets = [
        (&maps.target_ids, &ids),
        (&maps.target_cpus, &cpus),
        (&maps.target_cgroups, &settings.cgroup_ids),
    ];
    for (map, members) in sets {
        for member in members {
            map.update(&member.to_ne_bytes(), &[1], MapFlags::ANY)?;
        }
    }
    Ok(skeleton)
}

/// Runs an iterator over all tasks, with a call to `between` after every few that it handles.
fn iterate(link: &Link, between: impl Fn()) -> libbpf_rs::Result<()> {
    let mut iterator = Iter::new(link)?;
    loop {
        match iterator.read(&mut [0; THREADS_BETWEEN_DRAINS]) {
            Ok(0) => return Ok(()),
            Ok(_) => between(),
            // The kernel takes a break after a million tasks without output.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_by_number() {
        assert_eq!(version("6.1.0-28-cloud-amd64"), Some(OLDEST_KERNEL));
        assert!(version("5.15.0").unwrap() < OLDEST_KERNEL);
        assert!(version("6.12+unreleased").unwrap() > OLDEST_KERNEL);
    }
}
