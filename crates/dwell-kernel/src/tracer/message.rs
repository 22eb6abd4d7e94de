//! What the programs send through their ring, as owned values.

use zerocopy::FromBytes;

use super::copy::Assembler;
use super::skel::types::{
    command_line_header, message_kind, object, sample_header, stack_end, stack_header, stack_id,
};
use super::{Call, Facts, Hints, StackCopy, Wait};

/// Names the frames of a [`Walked`] stack, a [`StackCopy`], or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u64);

impl StackId {
    /// There are no frames, as in a kernel thread's user stack.
    pub const EMPTY: Self = Self(stack_id::STACK_EMPTY.0 as u64);
    /// The ring had no room for them.
    pub const LOST: Self = Self(stack_id::STACK_LOST.0 as u64);
    pub const UNREADABLE: Self = Self(stack_id::STACK_UNREADABLE.0 as u64);

    /// Such an id serves one wait or sample alone.
    pub fn has_copy(self) -> bool {
        self.0 & 1 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEnd {
    Complete,
    /// Complete, but a caller was a guess.
    Guessed,
    TooDeep,
    Failed,
    /// The rest is in the copy with the same id.
    Copied,
    Lost,
}

/// The frames that the programs found themselves, innermost first.
#[derive(Clone, Debug)]
pub struct Walked {
    pub id: StackId,
    pub is_kernel: bool,
    pub frames: Vec<u64>,
    pub end: StackEnd,
    /// The id of its [`Hints`], or 0.
    pub hints: u64,
}

impl Walked {
    fn new(header: stack_header, frames: &[u8]) -> Self {
        let end = match stack_end(header.end.into()) {
            stack_end::END_COMPLETE => StackEnd::Complete,
            stack_end::END_GUESSED => StackEnd::Guessed,
            stack_end::END_TOO_DEEP => StackEnd::TooDeep,
            stack_end::END_COPIED => StackEnd::Copied,
            stack_end::END_LOST => StackEnd::Lost,
            _ => StackEnd::Failed,
        };
        Self {
            id: StackId(header.id),
            is_kernel: header.is_kernel != 0,
            frames: words(frames).take(header.frames.into()).collect(),
            end,
            hints: header.hints,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    /// The id of the perf event's descriptor.
    pub descriptor: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub cpu: u32,
    pub is_in_kernel: bool,
    pub ip: u64,
    pub period: u64,
    pub address: u64,
    pub cgroup: u64,
    pub kernel_frames: Vec<u64>,
    pub user: Walked,
}

#[derive(Clone, Debug)]
pub struct CommandLine {
    pub pid: u32,
    pub time: u64,
    /// Each ends in NUL.
    pub words: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Message {
    Wait(Wait),
    /// Comes before the waits that name it, and again after each checkpoint while it is in use.
    Stack(Walked),
    Sample(Box<Sample>),
    Copy(Box<StackCopy>),
    /// Comes just before the wait of the same thread that it belongs to.
    Call(Box<Call>),
    CommandLine(CommandLine),
    Hints(Hints),
    Facts(Facts),
}

impl Message {
    /// `None` for a part of a later message.
    pub(super) fn decode(record: &[u8], copies: &mut Assembler) -> Option<Self> {
        Some(match message_kind(u32::from(*record.first()?)) {
            message_kind::MESSAGE_WAIT => Self::Wait(Wait::decode(record)?),
            message_kind::MESSAGE_STACK => {
                let (header, frames) = stack_header::read_from_prefix(record).ok()?;
                Self::Stack(Walked::new(header, frames))
            }
            message_kind::MESSAGE_SAMPLE => Self::Sample(decode_sample(record)?.into()),
            message_kind::MESSAGE_COPY => Self::Copy(copies.finish(record)?.into()),
            message_kind::MESSAGE_PIECE => return copies.take_piece(record).and(None),
            message_kind::MESSAGE_LINKS => return copies.take_links(record).and(None),
            message_kind::MESSAGE_HINTS => Self::Hints(Hints::decode(record)?),
            message_kind::MESSAGE_FACTS => Self::Facts(Facts::decode(record)?),
            message_kind::MESSAGE_OBJECT => {
                Self::Call(Call(object::read_from_bytes(record).ok()?).into())
            }
            _ => {
                let (header, words) = command_line_header::read_from_prefix(record).ok()?;
                let ending: &[u8] = if header.is_cut == 0 { b"" } else { b"...\0" };
                let words = [words, ending].concat();
                Self::CommandLine(CommandLine { pid: header.pid, time: header.time, words })
            }
        })
    }
}

fn decode_sample(record: &[u8]) -> Option<Sample> {
    let (header, frames) = sample_header::read_from_prefix(record).ok()?;
    Some(Sample {
        descriptor: header.event,
        pid: header.pid as i32,
        tid: header.tid as i32,
        time: header.time,
        cpu: header.cpu,
        is_in_kernel: header.is_in_kernel != 0,
        ip: header.ip,
        period: header.period,
        address: header.address,
        cgroup: header.cgroup,
        kernel_frames: words(frames).skip(header.user.frames.into()).collect(),
        user: Walked::new(header.user, frames),
    })
}

pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))
}
