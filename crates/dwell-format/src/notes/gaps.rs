//! The recorder's account of what it lost, cut, estimated or left out.

use super::{Note, kind, put_little_endian};
use crate::TooShort;
use crate::text::printable;

const VERSION: u16 = 1;
/// With these bounds a whole account fits one note.
const LONGEST_TEXT: usize = 1000;
const MOST_GAPS: usize = 60;

/// Why something is missing. A reader may meet causes that were added after it was built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cause(pub u64);

impl Cause {
    /// Samples that found a ring full, or that the PMU dropped. `LOST` records tell of these too.
    pub const SAMPLES_LOST: Self = Self(1);
    pub const TASK_RECORDS_LOST: Self = Self(2);
    pub const DROPPED_BY_PMU: Self = Self(3);
    /// `THROTTLE` records tell of this too.
    pub const THROTTLED: Self = Self(4);
    /// These three are the stacks that end in [`crate::callchain::TRUNCATED`].
    pub const CUT_AT_COPY: Self = Self(5);
    pub const CUT_AT_DEPTH: Self = Self(6);
    pub const CUT_UNWINDING: Self = Self(7);
    /// These two are the time under [`crate::callchain::STACK_LOST`].
    pub const STACKS_LOST: Self = Self(8);
    pub const THREADS_LOST: Self = Self(9);
    pub const UNFOLLOWED_THREADS: Self = Self(10);
    pub const CHILDREN_LEFT_OUT: Self = Self(11);
    pub const PROCESSES_REFUSED: Self = Self(12);
    pub const SWITCH_INS_ESTIMATED: Self = Self(13);
    pub const LATE_CPUS: Self = Self(14);
    pub const EVENTS_ENDED_AT_EXEC: Self = Self(15);
    pub const RUNNING_TIME_DIFFERS: Self = Self(16);
    pub const NAMES_MISSING: Self = Self(17);
    pub const RULES_REFUSED: Self = Self(18);
    pub const WAKES_LOST: Self = Self(19);
    /// A program in Python or Java has native frames alone, or some of its stacks have.
    pub const RUNTIME_REFUSED: Self = Self(20);
    pub const RUNTIME_FRAMES_MISSING: Self = Self(21);
    /// The flight recorder's memory held less than its window.
    pub const WINDOW_SHORTENED: Self = Self(30);
    /// Waits were disabled between two stretches of the file.
    pub const PAUSED: Self = Self(31);
    /// A target's cgroup was made anew, and followed only a moment later.
    pub const CGROUP_REPLACED: Self = Self(32);
    /// Stacks that are whole, but in which a caller was a guess.
    pub const GUESSED: Self = Self(40);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub cause: Cause,
    /// Of whatever the cause counts: samples, stacks, threads.
    pub count: u64,
    /// The time that it affects, or 0 where that is unknown.
    pub nanoseconds: u64,
    /// All of this as a printable phrase, with its share of the time and its remedy.
    pub text: String,
}

/// Each account replaces the one before it, so a killed recording has a recent one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gaps(pub Vec<Gap>);

impl Gaps {
    /// `None` for another note. Later versions only add fields after the gaps.
    pub fn parse(note: Note<'_>) -> Result<Option<Self>, TooShort> {
        if note.kind != kind::GAPS {
            return Ok(None);
        }
        let mut fields = note.fields();
        let gaps = (0..fields.u64()?).map(|_| {
            let (cause, count, nanoseconds) = (Cause(fields.u64()?), fields.u64()?, fields.u64()?);
            let length = fields.u64()?;
            Ok(Gap { cause, count, nanoseconds, text: printable(fields.take(length)?).into() })
        });
        Ok(Some(Self(gaps.collect::<Result<_, _>>()?)))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let gaps = &self.0[..self.0.len().min(MOST_GAPS)];
        let mut payload = Vec::new();
        put_little_endian(&mut payload, &[gaps.len() as u64]);
        for gap in gaps {
            let text = &gap.text.as_bytes()[..gap.text.len().min(LONGEST_TEXT)];
            let fields = [gap.cause.0, gap.count, gap.nanoseconds, text.len() as u64];
            put_little_endian(&mut payload, &fields);
            payload.extend(text);
        }
        Note { kind: kind::GAPS, version: VERSION, payload: &payload }.encode(out);
    }

    pub fn has(&self, cause: Cause) -> bool {
        self.0.iter().any(|gap| gap.cause == cause)
    }
}
