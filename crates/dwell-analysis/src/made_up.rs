//! Profiles told as text, for unit tests.

use std::sync::Arc;

use dwell_format::offcpu::TimeKind;

use crate::report::{View, frame_labels};
use crate::{
    Dso, EventTotal, Frame, FrameId, Inlined, Labels, Profile, Row, SourceLine, StackId, State,
    Symbol,
};

/// The period of a running sample.
pub const TICK: u64 = 250_000;

/// Each story is a thread's name, its state, its stack and a number of ticks. A stack lists frames
/// from the outermost on, each `[BINARY/]NAME[+INLINED..][#LINE]`, where `?` is no name.
pub fn profile(stories: &[(&str, State, &str, u64)]) -> Profile {
    let mut profile = Profile::default();
    for time in [TimeKind::Running, TimeKind::Blocked, TimeKind::Preempted] {
        profile.events.push(EventTotal { time: Some(time), ..Default::default() });
    }
    for &(thread, state, stack, ticks) in stories {
        let first = profile.frames.len() as u32;
        profile.frames.extend(stack.rsplit(' ').map(frame));
        profile.stacks.push(&(first..profile.frames.len() as u32).map(FrameId).collect::<Vec<_>>());
        let event = match state {
            State::Running => 0,
            State::Preempted => 2,
            _ => 1,
        };
        let tid = stories.iter().position(|story| story.0 == thread).unwrap() as i32;
        let (comm, state) = (thread.into(), Some(state));
        profile.rows.push(Row {
            labels: Labels { event, pid: 1, tid, comm, state, ..Labels::default() }.into(),
            leaf: FrameId(first),
            stack: StackId(profile.stack_count() as u32 - 1),
            samples: if event == 0 { ticks } else { 1 },
            period: ticks * TICK,
        });
    }
    profile
}

fn frame(text: &str) -> Frame {
    let (binary, text) = text.split_once('/').unwrap_or(("app", text));
    let (names, line) = text.split_once('#').unwrap_or((text, ""));
    let line = line.parse().ok().map(|line| SourceLine { file: "/src/app.c".into(), line });
    let mut names = names.split('+');
    let name = names.next().filter(|&name| name != "?");
    Frame {
        dso: Arc::new(Dso { path: binary.into(), short_name: binary.into(), build_id: vec![] }),
        offset: 0,
        is_kernel: binary == "k",
        symbol: name.map(|name| Symbol { name: name.into(), start: 0 }),
        inlined: names.rev().map(|name| Inlined { name: name.into(), line: None }).collect(),
        line,
        origin: None,
    }
}

pub fn wall() -> View {
    View { name: "wall".into(), is_path: false, ..View::critical_path() }
}

/// A row's functions from the outermost on.
pub fn functions(profile: &Profile, row: &Row) -> Vec<String> {
    let frames = profile.stack(row.stack).iter().rev();
    frames.flat_map(|&id| frame_labels(profile.frame(id)).rev()).map(Into::into).collect()
}
