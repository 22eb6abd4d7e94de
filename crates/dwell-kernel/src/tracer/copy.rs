//! A stack that the programs had no rules to walk.

use zerocopy::FromBytes;

use super::StackId;
use super::skel::types::{copy_header, links, miss};

const PAGE: usize = 4096;

/// A run of a process's memory.
#[derive(Clone, Debug)]
pub struct Piece {
    pub address: u64,
    bytes: Vec<u8>,
    /// A bit for each page that could not be read.
    missing_pages: [u64; 4],
}

impl Piece {
    pub fn new(address: u64, bytes: Vec<u8>) -> Self {
        Self { address, bytes, missing_pages: [0; 4] }
    }

    /// The word at `address`, if this piece has it.
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.address)?).ok()?;
        let word = self.bytes.get(offset..)?.first_chunk()?;
        let page = offset / PAGE;
        let is_missing =
            self.missing_pages.get(page / 64).is_some_and(|bits| bits >> (page % 64) & 1 != 0);
        (!is_missing).then(|| u64::from_ne_bytes(*word))
    }
}

/// The registers from which a copy is to be unwound.
#[derive(Clone, Debug, Default)]
pub struct CopyStart {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub link: u64,
    pub is_return_address: bool,
    /// At the top of the stack: a mask and values, as in a perf sample. `None` at the frame where
    /// the kernel's own walk stopped.
    pub all_registers: Option<(u64, Vec<u64>)>,
    /// For one of Go's threads: the bottom and top of its goroutine's stack, and the stack pointer,
    /// program counter and link register that this saved.
    pub goroutine: Option<[u64; 5]>,
}

/// Where the walk found no rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Miss {
    pub address: u64,
    /// In the file that is mapped there.
    pub offset: u64,
    /// The programs' name for that file.
    pub file: u64,
    /// Their name for the process's mappings at that moment.
    pub space: u64,
}

impl Miss {
    /// Whether it is in what may be a copy of a binary's text, whose offset the programs lack.
    pub fn may_be_in_moved_text(&self) -> bool {
        self.offset == self.address
    }

    /// `None` where no file is mapped.
    pub(super) fn new(miss { address, offset, file, space }: miss) -> Option<Self> {
        (file != 0).then_some(Self { address, offset, file, space })
    }
}

#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    pub id: StackId,
    /// The process whose maps explain it.
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The id of the [`super::Hints`] about a copy from the top, or 0.
    pub hints: u64,
    /// The programs' name for the process, from one exec to the next.
    pub image: u64,
    pub thread_pointer: u64,
    /// How often the thread had left a CPU. While that stays, a thread that waited still does.
    pub switches: u32,
    pub start: CopyStart,
    pub miss: Option<Miss>,
    /// Whether the stack may go on past the first piece.
    pub is_partial: bool,
    /// Whether the walk that it resumes has guessed a caller.
    pub is_after_guess: bool,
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

/// Joins the messages that make up a copy.
#[derive(Default)]
pub(super) struct Assembler {
    /// Further pieces of copies that are yet to come, oldest first.
    early: Vec<(u64, Vec<Piece>)>,
}

impl Assembler {
    /// Each CPU has few copies under way. Older pieces belong to one that found the ring full.
    const MOST_EARLY: usize = 256;

    fn keep(&mut self, id: u64, pieces: Vec<Piece>) {
        if self.early.len() == Self::MOST_EARLY {
            self.early.remove(0);
        }
        self.early.push((id, pieces));
    }

    pub fn take_piece(&mut self, record: &[u8]) -> Option<()> {
        let (header, piece) = decode_pages(record)?;
        self.keep(header.id, vec![piece]);
        Some(())
    }

    pub fn take_links(&mut self, record: &[u8]) -> Option<()> {
        let (links, _) = links::read_from_prefix(record).ok()?;
        let mut address = links.first_address;
        let pieces = links.records.iter().take(links.count as usize).map(|frame| {
            let bytes = [frame.caller_fp.to_ne_bytes(), frame.return_address.to_ne_bytes()];
            Piece::new(std::mem::replace(&mut address, frame.caller_fp), bytes.concat())
        });
        self.keep(links.id, pieces.collect());
        Some(())
    }

    pub fn finish(&mut self, record: &[u8]) -> Option<StackCopy> {
        let (header, piece) = decode_pages(record)?;
        let early = self.early.extract_if(.., |(id, _)| *id == header.id);
        Some(StackCopy {
            id: StackId(header.id),
            pid: header.pid,
            tid: header.tid,
            time: header.time,
            hints: header.hints,
            image: header.image,
            thread_pointer: header.thread_pointer,
            switches: header.switches,
            start: CopyStart {
                pc: header.pc,
                sp: header.sp,
                fp: header.fp,
                link: header.link,
                is_return_address: header.is_return_address != 0,
                all_registers: (header.is_resumed == 0).then(|| perf_registers(&header.registers)),
                goroutine: Some(header.goroutine).filter(|it| it.thread != 0).map(|it| {
                    [it.bottom, it.top, it.sp, it.pc, it.links[usize::from(it.links[0] == 0)]]
                }),
            },
            miss: Miss::new(header.miss),
            is_partial: header.is_partial != 0,
            is_after_guess: header.is_after_guess != 0,
            pieces: std::iter::once(piece).chain(early.flat_map(|(_, pieces)| pieces)).collect(),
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
    let (header, bytes) = copy_header::read_from_prefix(record).ok()?;
    let copy_header { address, missing_pages, .. } = header;
    Some((header, Piece { address, bytes: bytes.to_vec(), missing_pages }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_has_no_words_outside_it_or_in_its_missing_pages() {
        let piece =
            Piece { address: 0x1000, bytes: vec![1; 3 * PAGE], missing_pages: [0b010, 0, 0, 0] };
        let word = Some(0x0101_0101_0101_0101);
        let read = [0xff8, 0x1000, 0x2000, 0x2ff8, 0x3ff8, 0x3ffc].map(|at| piece.word(at));
        assert_eq!(read, [None, word, None, None, word, None]);
    }
}
