//! Which thread a pair of ids meant at a time.

use dwell_format::record::Task;

use super::{Gatherer, Track, text};
use crate::causes::{Thread, ThreadId};

impl Gatherer<'_> {
    pub(super) fn thread(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.timeline.threads[id.0 as usize]
    }

    fn add_thread(&mut self, thread: Thread) -> ThreadId {
        self.timeline.threads.push(thread);
        self.timeline.waits.add_list();
        self.timeline.ticks.add_list();
        self.tracks.push(Track::default());
        ThreadId(self.tracks.len() as u32 - 1)
    }

    /// Makes the thread that has `tid` from `time` on.
    pub(super) fn start_thread(&mut self, (pid, tid): (i32, i32), time: u64) -> ThreadId {
        let name = format!(":{tid}").into();
        let id = self.add_thread(Thread { pid, tid, name, is_followed: true, ..Thread::default() });
        self.tracks[id.0 as usize].previous = self.by_tid.insert(tid, id).map(|old| (old, time));
        self.thread(id).leader = self.by_tid.get(&pid).copied();
        id
    }

    /// The thread that had these ids at `time`. Waits arrive late, so it may be an earlier one.
    #[inline]
    pub(super) fn at(&mut self, ids: (i32, i32), time: u64) -> ThreadId {
        let Some(mut id) = self.by_tid.get(&ids.1).copied() else {
            return self.start_thread(ids, time);
        };
        while let Some((previous, until)) = self.tracks[id.0 as usize].previous
            && time < until
        {
            id = previous;
        }
        id
    }

    pub(super) fn fork(&mut self, task: Task) {
        let known = self.by_tid.get(&task.tid).copied();
        let alive = known.filter(|&id| self.timeline.thread(id).exit.is_none());
        let id = alive.unwrap_or_else(|| self.start_thread((task.pid, task.tid), task.time));
        if let Some(&parent) = self.by_tid.get(&task.parent_tid).filter(|_| alive.is_none()) {
            self.thread(id).name = self.timeline.thread(parent).name.clone();
        }
    }

    pub(super) fn saw(&mut self, id: ThreadId, from: u64, to: u64) {
        let thread = self.thread(id);
        thread.last_seen = thread.last_seen.max(to);
        self.first_time = self.first_time.min(from);
        self.timeline.span.end = self.timeline.span.end.max(to);
    }

    pub(super) fn outsider(&mut self, pid: i32, tid: i32, name: &[u8]) -> ThreadId {
        let key = (tid, name.to_vec());
        self.outsiders.get(&key).copied().unwrap_or_else(|| {
            let id = self.add_thread(Thread { pid, tid, name: text(name), ..Thread::default() });
            *self.outsiders.entry(key).or_insert(id)
        })
    }
}
