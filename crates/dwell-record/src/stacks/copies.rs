//! Unwinds the copies that come in samples, and those that the walker sends.

use dwell_format::attr::field;
use dwell_format::callchain::{self, TRUNCATED};
use dwell_format::{Sample, Words};
use dwell_kernel::tracer::{self, CopyStart, MAX_WAIT_FRAMES};
use dwell_symbols::{Goroutine, Machine, Place, Registers, Step, Unwinder, Visit};
use dwell_tasks::{Cut, Memory, Space, StackCopy};

use crate::plan::Shape;
use crate::stream::{End, Frame, Recorded, Stack};

/// The stack of one of the kernel's samples, or `None` if the record is to be stored as it is.
pub fn of_record(
    recorded: &Recorded,
    shape: &Shape,
    space: Option<&Space>,
    unwinder: &mut Unwinder,
) -> Option<Stack> {
    let (record, attr) = (recorded.record(), &shape.opened);
    let may_be_cut = attr.samples(field::CALLCHAIN)
        && !attr.samples(field::STACK_USER)
        && record.bytes.len() > 8 * shape.most_frames;
    if space.is_none() && !may_be_cut {
        return None;
    }
    let sample = Sample::parse(attr, record).ok()?;
    let mut stack = Stack { frames: frames_of_chain(sample.callchain), ..Stack::default() };
    match space {
        // A kernel thread has no user stack.
        Some(_) if sample.user_registers.abi == 0 => {}
        Some(space) => {
            let copy = StackCopy::of_sample(&sample, attr, Machine::HOST);
            let (addresses, end) =
                unwind(&copy, End::CutAtSampleCopy, space, unwinder, |_| Step::Native);
            stack.frames.extend(addresses.into_iter().map(Frame::Native));
            stack.end = end;
        }
        // The kernel does not say whether a chain of that length ended by itself.
        None if stack.frames.len() >= shape.most_frames => {
            stack.frames.truncate(shape.most_frames.saturating_sub(1));
            stack.end = End::CutAtKernelLimit;
        }
        None => return None,
    }
    Some(stack)
}

fn frames_of_chain(chain: Words<'_>) -> Vec<Frame> {
    let mut kind: fn(u64) -> Frame = Frame::Native;
    let frames = chain.iter().filter_map(|word| {
        match word {
            callchain::KERNEL => kind = Frame::Kernel,
            callchain::USER => kind = Frame::Native,
            _ if callchain::is_marker(word) => {
                kind = Frame::Foreign;
                return Some(kind(word));
            }
            _ => return Some(kind(word)),
        }
        None
    });
    frames.collect()
}

/// The addresses in a copy from the walker, as a call chain has them.
pub fn of_walker(
    copy: &tracer::StackCopy,
    space: &Space,
    unwinder: &mut Unwinder,
    guide: impl FnMut(&Visit) -> Step,
) -> (Vec<u64>, End) {
    let CopyStart { pc, sp, fp, link, is_return_address, ref all_registers, goroutine } =
        copy.start;
    let registers = Machine::HOST.and_then(|host| match all_registers {
        Some((mask, values)) => Registers::from_perf(host, *mask, values.iter().copied()),
        None => {
            let place = if is_return_address { Place::ReturnAddress } else { Place::UnderSignal };
            Some(Registers::minimal(host, pc, sp, fp).with_link_register(link).at(place))
        }
    });
    let goroutine =
        goroutine.map(|[bottom, top, sp, pc, link]| Goroutine { bottom, top, sp, pc, link });
    let registers = registers.map(|registers| registers.with_goroutine(goroutine));
    let memory = |address| copy.word(address);
    let filled = copy.is_partial.then_some(copy.size() as u64);
    let user_address = all_registers.is_some().then_some(pc);
    let whole = StackCopy { registers, memory, filled, user_address, time: copy.time };
    let (addresses, end) = unwind(&whole, End::CutAtWalkerCopy, space, unwinder, guide);
    (addresses, if copy.is_after_guess { end.or(End::Guessed) } else { end })
}

fn unwind(
    copy: &StackCopy<impl Memory>,
    too_short: End,
    space: &Space,
    unwinder: &mut Unwinder,
    guide: impl FnMut(&Visit) -> Step,
) -> (Vec<u64>, End) {
    let mut addresses = Vec::new();
    let end = match copy.unwind_guided(unwinder, space, guide, &mut addresses) {
        None if unwinder.has_guessed() => End::Guessed,
        None => End::Whole,
        Some(Cut::CopyTooShort { .. }) => too_short,
        Some(Cut::Failed | Cut::OtherProcessor) => End::CutUnwinding,
    };
    addresses.pop_if(|last| *last == TRUNCATED);
    (addresses, end)
}

/// As the walker does it under `--call-graph fp`: the chain ends, unmarked, where it breaks off.
pub fn follow_frame_pointers(copy: &tracer::StackCopy) -> Vec<u64> {
    let (mut frames, mut fp) = (vec![copy.start.pc], copy.start.fp);
    while let Some((caller_fp, address)) = copy.word(fp).zip(copy.word(fp.wrapping_add(8)))
        && address != 0
        && caller_fp != fp
        && frames.len() <= MAX_WAIT_FRAMES
    {
        frames.push(Machine::HOST.map_or(address, |host| host.code_address(address)));
        fp = caller_fp;
    }
    frames
}
