//! Samples and waits as the file holds them.

use dwell_format::notes::OpenWait;
use dwell_format::offcpu::{self, Extent, WaitState};
use dwell_format::record::misc;
use dwell_format::text::until_nul;
use dwell_format::{Words, callchain, wakes};
use dwell_kernel::tracer::{self, Object, State, Wake};
use hashbrown::HashSet;

use crate::plan::Shape;
use crate::stream::{End, Fields, Frame, Sample, Stack, Wait};

/// Past this many, runtimes' frames are named anew.
const MOST_NAMED: usize = 1 << 18;

/// Puts the stacks one after another in `chain`, with perf's markers and our mark of the end.
/// The runtimes' frames that are not yet `named` get their notes in `out`.
fn fill_chain<'a>(
    chain: &mut Vec<u64>,
    stacks: impl IntoIterator<Item = &'a Stack>,
    named: &mut HashSet<u64>,
    out: &mut Vec<u8>,
) {
    if named.len() > MOST_NAMED {
        named.clear();
    }
    chain.clear();
    let mut marker = 0;
    let mut push = |wanted: u64, word: u64| {
        if std::mem::replace(&mut marker, wanted) != wanted && wanted != 0 {
            chain.push(wanted);
        }
        chain.push(word);
    };
    for stack in stacks {
        for frame in &stack.frames {
            match *frame {
                Frame::Kernel(address) => push(callchain::KERNEL, address),
                Frame::Native(address) => push(callchain::USER, address),
                Frame::Runtime { ref frame, is_hosted } => {
                    if named.insert(frame.id()) {
                        frame.encode(out);
                    }
                    push(callchain::USER, frame.word(is_hosted))
                }
                Frame::Foreign(word) => push(0, word),
            }
        }
        match stack.end {
            End::Whole | End::Guessed | End::WithoutRuntime => {}
            End::Lost => push(callchain::USER, callchain::STACK_LOST),
            _ => push(callchain::USER, callchain::TRUNCATED),
        }
    }
}

/// Buffers for call chains, and the ids of the runtimes' frames that the file has named.
#[derive(Default)]
pub struct Chains {
    own: Vec<u64>,
    waker: Vec<u64>,
    named: HashSet<u64>,
}

impl Chains {
    pub fn sample(&mut self, sample: &Sample, shape: &Shape, out: &mut Vec<u8>) {
        let fields = match &sample.fields {
            Fields::Recorded(recorded) if sample.stack.is_none() => {
                return out.extend_from_slice(recorded.record().bytes);
            }
            Fields::Recorded(recorded) => {
                let Ok(fields) = dwell_format::Sample::parse(&shape.opened, recorded.record())
                else {
                    return;
                };
                fields
            }
            Fields::Walked(walked) => dwell_format::Sample {
                misc: if walked.is_in_kernel { misc::KERNEL } else { misc::USER },
                id: walked.descriptor,
                ip: walked.ip,
                pid: walked.pid,
                tid: walked.tid,
                time: walked.time,
                addr: walked.address,
                cpu: walked.cpu,
                period: walked.period,
                cgroup: walked.cgroup,
                ..Default::default()
            },
        };
        fill_chain(&mut self.own, sample.stack.as_deref(), &mut self.named, out);
        dwell_format::Sample { callchain: Words::new(&self.own), ..fields }
            .encode(&shape.stored, out);
    }

    fn fill(&mut self, wait: &Wait, out: &mut Vec<u8>) {
        fill_chain(
            &mut self.own,
            [wait.kernel.as_deref(), wait.user.as_deref()].into_iter().flatten(),
            &mut self.named,
            out,
        );
    }

    /// `events` are those for blocked and for preempted time.
    pub fn waited(
        &mut self,
        wait: &Wait,
        is_total: bool,
        events: &[dwell_format::Event; 2],
        out: &mut Vec<u8>,
    ) {
        self.fill(wait, out);
        let tracer::Wait {
            pid,
            tid,
            cpu,
            cgroup,
            state,
            begin,
            end,
            duration,
            runnable,
            count,
            ..
        } = wait.measured;
        let sample = offcpu::Wait {
            pid: pid as i32,
            tid: tid as i32,
            time: end,
            cpu,
            duration,
            extent: Extent { begin, waits: count, runnable },
            cgroup,
            is_total,
            state: sleep_state(state).unwrap_or_default(),
            chain: &self.own,
        };
        sample.encode(&events[usize::from(state == State::Preempted)], out);
    }

    pub fn opened(&mut self, wait: &Wait, out: &mut Vec<u8>) {
        self.fill(wait, out);
        let tracer::Wait { pid, tid, cpu, cgroup, state, begin, .. } = wait.measured;
        let (pid, tid, state, chain) =
            (pid as i32, tid as i32, sleep_state(state), self.own.clone());
        OpenWait { pid, tid, begin, cpu, cgroup, state, chain }.encode(out);
    }

    pub fn edge(&mut self, wait: &Wait, encoder: &mut wakes::Encoder, out: &mut Vec<u8>) {
        let tracer::Wait {
            pid,
            tid,
            state,
            begin,
            end,
            runnable,
            marks,
            ref wake,
            lost_before,
            ..
        } = wait.measured;
        self.fill(wait, out);
        fill_chain(&mut self.waker, wait.waker.as_deref(), &mut self.named, out);
        let cause = match *wake {
            Wake::None => wakes::Cause::None,
            Wake::Unknown => wakes::Cause::Unknown,
            Wake::Timer => wakes::Cause::Timer,
            Wake::Disk => wakes::Cause::Disk,
            Wake::Network => wakes::Cause::Network,
            Wake::Interrupt => wakes::Cause::Interrupt,
            Wake::Thread { pid, tid, .. } => {
                let stack = numbered(pid, [None, wait.waker.as_deref()], &self.waker);
                wakes::Cause::Thread { pid: pid as i32, tid: tid as i32, stack }
            }
            Wake::Outsider { pid, tid, ref name } => {
                wakes::Cause::Outside { pid: pid as i32, tid: tid as i32, name: until_nul(name) }
            }
        };
        let was_woken = !matches!(wake, Wake::None | Wake::Unknown);
        let edge = wakes::Wait {
            pid: pid as i32,
            tid: tid as i32,
            begin,
            woken: was_woken.then_some(if marks.is_first { begin } else { end - runnable }),
            end,
            state: match state {
                _ if marks.is_first => wakes::State::New,
                State::Interruptible => wakes::State::Interruptible,
                State::Uninterruptible => wakes::State::Uninterruptible,
                State::Preempted => wakes::State::Preempted,
            },
            marks: wakes::Marks {
                is_throttled: marks.is_throttled,
                is_found: marks.is_found,
                is_cut: marks.is_open,
            },
            stack: numbered(pid, [wait.kernel.as_deref(), wait.user.as_deref()], &self.own),
            cause,
            object: wait.object.as_ref().map(stored_object),
            lost_before: lost_before.into(),
        };
        encoder.wait(&edge, out);
    }
}

fn numbered<'a>(
    pid: u32,
    parts: [Option<&Stack>; 2],
    chain: &'a [u64],
) -> Option<wakes::Stack<'a>> {
    let [kernel, user] = parts.map(|part| part.map_or(0, |stack| stack.key));
    let key =
        xxhash_rust::xxh3::xxh3_64(zerocopy::IntoBytes::as_bytes(&[kernel, user, pid.into()]));
    (!chain.is_empty()).then_some(wakes::Stack { key, chain })
}

fn sleep_state(state: State) -> Option<WaitState> {
    match state {
        State::Interruptible => Some(WaitState::Interruptible),
        State::Uninterruptible => Some(WaitState::Uninterruptible),
        State::Preempted => None,
    }
}

fn stored_object(object: &Object) -> wakes::Object<'_> {
    match object {
        &Object::Futex { address, owner } => {
            wakes::Object::Futex { address, owner: owner.map(|tid| tid as i32) }
        }
        Object::File { path } => wakes::Object::File { path },
        &Object::Pipe { inode } => wakes::Object::Pipe { inode },
        Object::Socket { peer } => wakes::Object::Socket { peer: peer.as_bytes() },
        Object::FileLock { path, holder } => wakes::Object::FileLock {
            path,
            holder: holder.as_ref().map(|(pid, name)| (*pid as i32, &name[..])),
        },
    }
}
