//! What the programs send, as owned values.

use super::skel::types::{
    copy_header, frame_record, links, message_kind, stack_end, total, wait_header, wait_key,
    wait_state,
};

const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    Interruptible,
    Uninterruptible,
    Preempted,
}

impl State {
    /// In the order of the programs' `wait_state`.
    pub const ALL: [Self; 3] = [Self::Interruptible, Self::Uninterruptible, Self::Preempted];
}

/// One of the two tables of totals: the programs fill one while the other is emptied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Even,
    Odd,
}

/// What the waits of one total have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitKey {
    pub pid: u32,
    pub tid: u32,
    /// Unique to the thread, as its tid is not.
    pub serial: u32,
    pub cpu: u32,
    pub cgroup: u64,
    pub state: State,
    /// A hash of the address space and of the frames that the kernel knew; 0 for a lost stack.
    pub stack: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub duration: u64,
    /// When the last of the waits ended, on `CLOCK_MONOTONIC`.
    pub time: u64,
}

/// What follows the user frames of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEnd {
    Complete,
    Cut,
    /// The frames of the thread's last copy with this value of [`StackCopy::is_found`].
    Copied {
        is_found: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub key: WaitKey,
    pub total: Total,
    /// Set below the threshold. Later waits with the same key may then be summed in that half.
    pub half: Option<Half>,
    pub kernel_frames: Vec<u64>,
    pub user_frames: Vec<u64>,
    pub end: StackEnd,
}

/// A run of a process's memory.
#[derive(Clone, Debug)]
pub struct Piece {
    pub address: u64,
    bytes: Vec<u8>,
    missing_pages: u64,
}

impl Piece {
    pub fn new(address: u64, bytes: Vec<u8>) -> Self {
        Self { address, bytes, missing_pages: 0 }
    }

    /// The word at `address`, if this piece has it.
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        let word = self.bytes.get(offset..)?.first_chunk()?;
        (self.missing_pages >> (offset / PAGE) & 1 == 0).then(|| u64::from_ne_bytes(*word))
    }
}

/// The registers from which a copy is to be unwound.
#[derive(Clone, Debug)]
pub struct CopyStart {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub link: u64,
    pub is_return_address: bool,
    /// At the top of the stack: a mask and values, as in a perf sample.
    pub all_registers: Option<(u64, Vec<u64>)>,
}

impl CopyStart {
    /// Whether this is the frame at which the kernel's own walk stopped.
    pub fn is_resumed(&self) -> bool {
        self.all_registers.is_none()
    }
}

/// A stack that the kernel had no rules to walk.
#[derive(Clone, Debug)]
pub struct StackCopy {
    /// The [`WaitKey::serial`] of the thread whose wait it belongs to.
    pub serial: u32,
    /// The process whose maps explain it.
    pub pid: u32,
    pub time: u64,
    /// The address space for which the rules that it teaches hold.
    pub space: u64,
    /// Whether the thread was waiting already when the recording began.
    pub is_found: bool,
    pub start: CopyStart,
    pub pieces: Vec<Piece>,
}

impl StackCopy {
    pub fn word(&self, address: u64) -> Option<u64> {
        self.pieces.iter().find_map(|piece| piece.word(address))
    }

    /// The bytes of stack that it holds.
    pub fn size(&self) -> usize {
        self.pieces.iter().map(|piece| piece.bytes.len()).sum()
    }
}

#[derive(Clone, Debug)]
pub enum Message {
    Wait(Wait),
    Copy(StackCopy),
}

/// Turns the ring's records into messages.
#[derive(Default)]
pub(super) struct Decoder {
    /// Further pieces of the copies that are yet to come, by serial: one CPU's at most each.
    early_pieces: Vec<(u32, Piece)>,
}

impl Decoder {
    pub fn decode(&mut self, record: &[u8]) -> Option<Message> {
        match message_kind(u32::from(*record.first()?)) {
            message_kind::MESSAGE_WAIT => {
                let wait = decode_wait(record)?;
                // Any that are left belong to a copy for which the ring had no room.
                self.early_pieces.retain(|(serial, _)| *serial != wait.key.serial);
                Some(Message::Wait(wait))
            }
            message_kind::MESSAGE_COPY => self.decode_copy(record).map(Message::Copy),
            message_kind::MESSAGE_PIECE => {
                let (header, piece) = decode_pages(record)?;
                self.early_pieces.push((header.serial, piece));
                None
            }
            _ => {
                let (links, _) = split::<links>(record)?;
                let mut address = links.first_address;
                for frame in links.records.iter().take(links.count.into()) {
                    let frame_record { caller_fp, return_address } = *frame;
                    let bytes = [caller_fp.to_ne_bytes(), return_address.to_ne_bytes()].concat();
                    self.early_pieces.push((links.serial, Piece::new(address, bytes)));
                    address = caller_fp;
                }
                None
            }
        }
    }

    fn decode_copy(&mut self, record: &[u8]) -> Option<StackCopy> {
        let (header, piece) = decode_pages(record)?;
        let early = self.early_pieces.extract_if(.., |(serial, _)| *serial == header.serial);
        let pieces = std::iter::once(piece).chain(early.map(|(_, piece)| piece)).collect();
        let start = CopyStart {
            pc: header.pc,
            sp: header.sp,
            fp: header.fp,
            link: header.link,
            is_return_address: header.is_return_address != 0,
            all_registers: (header.is_resumed == 0).then(|| perf_registers(&header.registers)),
        };
        Some(StackCopy {
            serial: header.serial,
            pid: header.pid,
            time: header.time,
            space: header.space,
            is_found: header.is_found != 0,
            start,
            pieces,
        })
    }
}

/// Puts the kernel's `pt_regs` in the order of perf's register numbers.
fn perf_registers(saved: &[u64]) -> (u64, Vec<u64>) {
    if cfg!(target_arch = "x86_64") {
        // ax, bx, cx, dx, si, di, bp, sp, ip; then, as numbers 16 to 23, r8 to r15.
        const PLACES: [usize; 17] = [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
        (0xff_01ff, PLACES.map(|place| saved[place]).to_vec())
    } else {
        ((1 << saved.len()) - 1, saved.to_vec())
    }
}

fn decode_pages(record: &[u8]) -> Option<(copy_header, Piece)> {
    let (header, bytes) = split::<copy_header>(record)?;
    let copy_header { address, missing_pages, .. } = header;
    Some((header, Piece { address, bytes: bytes.to_vec(), missing_pages }))
}

fn decode_wait(record: &[u8]) -> Option<Wait> {
    let (header, rest) = split::<wait_header>(record)?;
    let mut frames = rest.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let half = if header.half == 0 { Half::Even } else { Half::Odd };
    Some(Wait {
        key: header.key.into(),
        total: header.total.into(),
        half: (header.is_short != 0).then_some(half),
        user_frames: frames.by_ref().take(header.user_frames.into()).collect(),
        kernel_frames: frames.skip(header.own_frames.into()).collect(),
        end: match stack_end(header.end.into()) {
            stack_end::END_COMPLETE => StackEnd::Complete,
            stack_end::END_COPIED => StackEnd::Copied { is_found: false },
            stack_end::END_FOUND => StackEnd::Copied { is_found: true },
            _ => StackEnd::Cut,
        },
    })
}

pub(super) fn decode_total(key: &[u8], value: &[u8]) -> Option<(WaitKey, Total)> {
    Some((split::<wait_key>(key)?.0.into(), split::<total>(value)?.0.into()))
}

impl From<wait_key> for WaitKey {
    fn from(key: wait_key) -> Self {
        let wait_key { stack, cgroup, pid, tid, serial, cpu, state } = key;
        let state = match wait_state(state.into()) {
            wait_state::STATE_INTERRUPTIBLE => State::Interruptible,
            wait_state::STATE_UNINTERRUPTIBLE => State::Uninterruptible,
            _ => State::Preempted,
        };
        Self { pid, tid, serial, cpu: cpu.into(), cgroup, state, stack }
    }
}

impl From<total> for Total {
    fn from(total { duration, time }: total) -> Self {
        Self { duration, time }
    }
}

/// A C struct of integers alone, for which any bytes are a valid value.
trait Integers: Copy {}
impl Integers for copy_header {}
impl Integers for links {}
impl Integers for total {}
impl Integers for wait_header {}
impl Integers for wait_key {}

#[allow(unsafe_code)]
fn split<T: Integers>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    // SAFETY: `head` is as long as a `T`, and any bytes make a valid one.
    Some((unsafe { head.as_ptr().cast::<T>().read_unaligned() }, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_has_no_words_outside_it_or_in_its_missing_pages() {
        let piece = Piece { address: 0x1000, bytes: vec![1; 3 * PAGE], missing_pages: 0b010 };
        let word = Some(0x0101_0101_0101_0101);
        let read = [0xff8, 0x1000, 0x2000, 0x2ff8, 0x3ff8, 0x3ffc].map(|at| piece.word(at));
        assert_eq!(read, [None, word, None, None, word, None]);
    }
}
