//! What a wait's stack and object say: where it was, in what manner, and for what.

use std::borrow::Cow;

use dwell_format::wakes::State;

use super::{Object, StackRef, ThreadId, Timeline, Wait};
use crate::Frame;
use crate::brief::{is_of_script_library, is_script, own_functions};
use crate::report::frame_labels;

/// Only under these is the word past a futex its owner.
const MUTEX_CALLS: [&str; 3] =
    ["pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_mutex_clocklock"];
/// Parts of names, in lower case.
const LOCK_CALLS: [&str; 18] = [
    "mutex_lock",
    "mutex_timedlock",
    "mutex_clocklock",
    "rwlock",
    "rwsem_down",
    "lll_lock_wait",
    "lock_contended",
    "lock_slow",
    "lockslow",
    "lockacquire",
    "objectmonitor::enter",
    "take_gil",
    "[gil wait]",
    "reentrantlock.lock",
    "readlock.lock",
    "writelock.lock",
    "locks_lock_inode_wait",
    "do_lock_file_wait",
];
/// Python's conditions, queues and joins are made of these too.
const PYTHON_LOCK_CALLS: [&str; 4] =
    ["pythread_acquire_lock", "acquire_timed", "pymutex_lock", "rlock_acquire"];
/// A lock is asked for within this many native functions of the wait, the kernel's aside, or within
/// as many of Python or Java.
const LOCK_DEPTH: usize = 12;

/// The way in which a thread waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Manner {
    Lock,
    /// In the kernel, where no signal reaches it. Mostly for a disk.
    Uninterruptible,
    /// For a thread or a process to end.
    Child,
    Sleep,
    /// For input, a condition, or anything else.
    Event,
    Cpu,
}

/// The names at a frame, innermost first.
fn names(frame: &Frame) -> impl DoubleEndedIterator<Item = &str> {
    let inlined = frame.inlined.iter().map(|inlined| &*inlined.name);
    inlined.chain(frame.symbol.as_ref().map(|symbol| &*symbol.name))
}

/// The names next to a wait, in lower case. `frames` come innermost first.
fn near_wait<'a>(frames: impl Iterator<Item = &'a Frame> + Clone) -> Vec<String> {
    let of = |is_kernel, is_of_script| {
        let frames = frames.clone().filter(move |it| it.is_kernel == is_kernel);
        frames.filter(move |it| is_script(it) == is_of_script).flat_map(names)
    };
    let user = of(false, false).take(LOCK_DEPTH).chain(of(false, true).take(LOCK_DEPTH));
    of(true, false).chain(user).map(str::to_lowercase).collect()
}

pub(crate) fn asks_for_lock<'a>(frames: impl Iterator<Item = &'a Frame> + Clone) -> bool {
    let script = frames.clone().find(|frame| is_script(frame));
    let is_in_own_script = script.is_some_and(|frame| !is_of_script_library(frame));
    let calls = LOCK_CALLS.iter().chain(PYTHON_LOCK_CALLS.iter().filter(|_| is_in_own_script));
    near_wait(frames).iter().any(|name| {
        calls.clone().any(|call| name.contains(call)) || name == "flock" || name == "lockf"
    })
}

impl Timeline {
    /// Every function, innermost first.
    pub fn all_functions(&self, stack: StackRef) -> Vec<Cow<'_, str>> {
        self.stack(stack).flat_map(frame_labels).collect()
    }

    /// The program's own functions in the brief form of the stack, innermost first.
    pub fn functions(&self, stack: StackRef) -> Vec<&str> {
        let mut functions = own_functions(self.stack(stack));
        if let [_, .., "main"] = functions[..] {
            functions.pop();
        }
        functions
    }

    pub fn manner(&self, state: State, stack: StackRef) -> Manner {
        if matches!(state, State::Preempted | State::New) {
            return Manner::Cpu;
        }
        let near = near_wait(self.stack(stack));
        let has = |parts: &[&str]| near.iter().any(|name| parts.iter().any(|it| name.contains(it)));
        if asks_for_lock(self.stack(stack)) {
            Manner::Lock
        } else if has(&[
            "kernel_wait",
            "wait4",
            "waitpid",
            "waitid",
            "pthread_join",
            "clockjoin",
            "thread.join",
            "vfork",
        ]) {
            Manner::Child
        } else if state == State::Uninterruptible {
            Manner::Uninterruptible
        } else if has(&["nanosleep", "time_sleep", "java.lang.thread.sleep"]) {
            Manner::Sleep
        } else {
            Manner::Event
        }
    }

    /// Whether `wait` was for Python's global interpreter lock.
    pub fn is_for_gil(&self, wait: &Wait) -> bool {
        self.stack(wait.stack).flat_map(names).any(|name| name == "[GIL wait]")
    }

    fn is_mutex(&self, wait: &Wait) -> bool {
        let names = self.stack(wait.stack).filter(|frame| !frame.is_kernel).flat_map(names);
        names.take(LOCK_DEPTH).any(|name| MUTEX_CALLS.iter().any(|call| name.contains(call)))
    }

    /// The id of the thread or process that held the lock which `wait` was for.
    pub fn holder(&self, wait: &Wait) -> Option<i32> {
        match self.object(wait)? {
            Object::Futex { owner, .. } => owner.filter(|_| self.is_mutex(wait)),
            Object::FileLock { holder, .. } => holder.as_ref().map(|&(pid, _)| pid),
            Object::Other(_) => None,
        }
    }

    /// What `wait` was for, in words.
    pub fn object_text(&self, wait: &Wait) -> Option<String> {
        Some(match self.object(wait)? {
            &Object::Futex { address, .. } => {
                let kind = if self.is_mutex(wait) { "mutex" } else { "futex" };
                match self.variable(wait.thread, address) {
                    Some(name) => format!("{kind} {name}"),
                    None => format!("{kind} {address:#x}"),
                }
            }
            Object::FileLock { path, .. } => format!("the lock on {path}"),
            Object::Other(text) => text.to_string(),
        })
    }

    /// Only code is mapped in a recording, and a binary's variables follow its code.
    fn variable(&self, thread: ThreadId, address: u64) -> Option<String> {
        let maps = self.spaces.get(&self.thread(thread).pid)?.maps();
        let map = maps.filter(|map| map.start <= address).max_by_key(|map| map.start)?;
        let (offset, distance) = (map.start.wrapping_sub(map.bias), address - map.start);
        let (name, within) = map.image.binary()?.variable(offset, distance.try_into().ok()?)?;
        Some(if within == 0 { name.to_string() } else { format!("{name}+{within:#x}") })
    }
}
