//! The text of records that are not samples.

use std::fmt::Write;

use dwell_format::record::{Body, FileId, Mmap, Record, kind, misc};
use dwell_format::text::{hex, printable};

const MAP_SHARED: u32 = 1;

pub fn describe(record: Record<'_>) -> String {
    let mut text = format!("PERF_RECORD_{}", kind::name(record.kind).unwrap_or_default());
    let _ = match Body::parse(record).ok().flatten() {
        Some(Body::Comm(comm)) => {
            let exec = if comm.is_exec { " exec" } else { "" };
            write!(text, "{exec}: {}:{}/{}", printable(comm.name), comm.pid, comm.tid)
        }
        Some(Body::Fork(task) | Body::Exit(task)) => {
            write!(text, "({}:{}):({}:{})", task.pid, task.tid, task.parent_pid, task.parent_tid)
        }
        Some(Body::Mmap(mmap)) => write!(text, " {}", describe_mmap(&mmap)),
        Some(Body::Lost { count, .. } | Body::LostSamples { count }) => {
            write!(text, " lost {count}")
        }
        Some(Body::Cgroup { id, path }) => write!(text, " cgroup: {id} {}", printable(path)),
        _ => write!(text, " {}", describe_switch(record)),
    };
    text
}

/// C's `%#x`, which leaves 0 bare.
fn number(value: u64) -> String {
    if value == 0 { "0".to_owned() } else { format!("{value:#x}") }
}

fn describe_mmap(mmap: &Mmap<'_>) -> String {
    let letter = |bit, letter| if mmap.prot & bit != 0 { letter } else { '-' };
    let sharing = if mmap.flags & MAP_SHARED != 0 { 's' } else { 'p' };
    let access = format!("{}{}{}{sharing}", letter(1, 'r'), letter(2, 'w'), letter(4, 'x'));
    let file = match mmap.file {
        FileId::Absent => {
            format!("]: {}", if mmap.misc & misc::MMAP_DATA != 0 { 'r' } else { 'x' })
        }
        FileId::BuildId(id) => format!(" <{}>]: {access}", hex(id)),
        FileId::Inode { major, minor, inode, generation } => {
            format!(" {major:02x}:{minor:02x} {inode} {generation}]: {access}")
        }
    };
    let (start, length, pgoff) = (number(mmap.start), number(mmap.length), number(mmap.pgoff));
    format!(
        "{}/{}: [{start}({length}) @ {pgoff}{file} {}",
        mmap.pid,
        mmap.tid,
        printable(mmap.path)
    )
}

fn describe_switch(record: Record<'_>) -> String {
    let is_out = record.misc & misc::SWITCH_OUT != 0;
    let direction = match (is_out, record.misc & misc::SWITCH_OUT_PREEMPT != 0) {
        (false, _) => "IN",
        (true, false) => "OUT",
        (true, true) => "OUT preempt",
    };
    match record.body().as_chunks().0 {
        [pid, tid, ..] if record.kind == kind::SWITCH_CPU_WIDE => {
            let (pid, tid) = (i32::from_ne_bytes(*pid), i32::from_ne_bytes(*tid));
            format!(
                "{direction:11}  {} pid/tid: {pid:5}/{tid:<5}",
                if is_out { "next" } else { "prev" }
            )
        }
        _ => format!("{direction:11}"),
    }
}
