//! Made-up events, with which each stage is tested without a kernel.

use std::sync::Arc;

use dwell_format::Attr;
use dwell_format::attr::{field, flag, kind};
use dwell_format::record::{FileId, Mmap, Task, misc};
use dwell_kernel::tracer::{self, CopyStart, Piece, StackCopy, StackEnd, StackId, Walked};
use dwell_symbols::{FileNote, Library, Miss, Options, Seen};
use dwell_tasks::{Change, Tasks};

use crate::plan::Shape;
use crate::stream::{Checkpoint, Event, Fields, Kind, Reporter, Sample, Wait};

/// The one process, with one thread.
pub const PID: i32 = 7;
pub const PERIOD: u64 = 100;

pub fn table() -> Tasks {
    Tasks::live(Arc::new(Library::new(Options::default())))
}

/// Of a clock whose samples the walker takes.
pub fn shape() -> Shape {
    let sample_type =
        field::IDENTIFIER | field::IP | field::TID | field::TIME | field::PERIOD | field::CALLCHAIN;
    let attr =
        Attr { kind: kind::SOFTWARE, sample_type, flags: flag::SAMPLE_ID_ALL, ..Attr::default() };
    Shape { opened: attr.clone(), stored: attr, most_frames: 5 }
}

fn change(time: u64, change: Change) -> Event {
    Kind::Task(Box::new((Reporter { pid: PID, tid: PID, ..Reporter::default() }, change))).at(time)
}

pub fn exec(time: u64, name: &str) -> Event {
    change(time, Change::Name { pid: PID, tid: PID, name: name.into(), is_exec: true })
}

pub fn exit(time: u64) -> Event {
    change(time, Change::Exit(Task { pid: PID, tid: PID, ..Task::default() }))
}

/// A megabyte of code. `//anon` is a JIT's, which is followed by its frame pointers.
pub fn map(time: u64, start: u64, path: &str) -> Event {
    let file = FileId::Inode { major: 0, minor: 0, inode: 0, generation: 0 };
    let (misc, pid, tid, path) = (misc::USER, PID, PID, path.as_bytes());
    change(
        time,
        Change::Map(
            Mmap {
                misc,
                pid,
                tid,
                start,
                length: 1 << 20,
                pgoff: 0,
                file,
                prot: 5,
                flags: 2,
                path,
            }
            .into(),
        ),
    )
}

pub fn walked(id: u64, frames: &[u64], end: StackEnd) -> Walked {
    Walked { id: StackId(id), is_kernel: false, frames: frames.to_vec(), end, hints: 0 }
}

pub fn stack(id: u64, frames: &[u64], end: StackEnd) -> Event {
    Kind::Walked(walked(id, frames, end).into()).at(0)
}

/// A resumed copy whose frame pointers lead through `frames`.
pub fn copy(time: u64, id: u64, frames: &[u64]) -> Event {
    const SP: u64 = 0x7000_0000;
    let callers = frames.get(1..).unwrap_or_default();
    let records = (1..).zip(callers).flat_map(|(depth, &caller)| {
        [if depth == callers.len() { 0 } else { SP + 16 * depth as u64 }, caller]
    });
    let pieces = vec![Piece::new(SP, records.flat_map(u64::to_ne_bytes).collect())];
    let start = CopyStart {
        pc: frames.first().copied().unwrap_or(1),
        sp: SP,
        fp: SP,
        is_return_address: true,
        ..CopyStart::default()
    };
    let copy =
        StackCopy { id: StackId(id), pid: PID as u32, time, start, pieces, ..StackCopy::default() };
    Kind::Copy(copy.into(), None).at(time)
}

pub fn sample_of(time: u64, descriptor: u64, user: Walked) -> Event {
    let (pid, tid, period) = (PID, PID, PERIOD);
    let (is_in_kernel, ip, address, cgroup, kernel_frames) = (false, 0, 0, 0, Vec::new());
    let walked = tracer::Sample {
        descriptor,
        pid,
        tid,
        time,
        cpu: 0,
        is_in_kernel,
        ip,
        period,
        address,
        cgroup,
        kernel_frames,
        user,
    };
    let (reporter, fields) =
        (Reporter { pid, tid, cpu: 0, descriptor }, Fields::Walked(walked.into()));
    Kind::Sample(Sample { event: 0, reporter, period, fields, space: None, stack: None }).at(time)
}

pub fn sample_from(time: u64, descriptor: u64) -> Event {
    sample_of(time, descriptor, walked(8, &[0x1010], StackEnd::Complete))
}

pub fn sample(time: u64) -> Event {
    sample_from(time, 1)
}

pub fn measured(begin: u64, end: u64, stack: u64) -> tracer::Wait {
    let (pid, tid, user_stack) = (PID as u32, PID as u32, StackId(stack));
    tracer::Wait {
        pid,
        tid,
        serial: 1,
        begin,
        end,
        duration: end - begin,
        count: 1,
        user_stack,
        ..Default::default()
    }
}

pub fn ended(wait: tracer::Wait) -> Event {
    Kind::Wait(Wait::from(wait).into()).at(wait.end)
}

pub fn checkpoint(at: u64, cuts: bool, totals: &[tracer::Wait], open: &[tracer::Wait]) -> Event {
    let totals = totals.iter().copied().map(Wait::from).collect();
    let open = open.iter().map(|&wait| (wait.into(), Vec::new())).collect();
    Kind::Checkpoint(Checkpoint { at, cuts, totals, open, ..Checkpoint::default() }.into()).at(at)
}

/// A checkpoint that lists every open wait, and at which a file may begin.
pub fn seam(at: u64, open: &[tracer::Wait], change: impl FnOnce(&mut Checkpoint)) -> Event {
    let mut event = checkpoint(at, false, &[], open);
    if let Kind::Checkpoint(checkpoint) = &mut event.kind {
        (checkpoint.is_seam, checkpoint.lists_before) = (true, u64::MAX);
        change(checkpoint);
    }
    event
}

/// The note that goes before a [`map`] of this path.
pub fn note_of(path: &str) -> Event {
    let seen = Seen::Missed { cause: Miss::Gone, mapped_at: std::time::UNIX_EPOCH };
    let mut notes = Vec::new();
    FileNote { path: path.into(), inode: 0, build_id: Vec::new(), seen }.encode(&mut notes);
    Kind::Notes(notes).at(0)
}
