use std::sync::Mutex;

use dwell_kernel::bpf;
use dwell_kernel::tracer::{BinaryNumber, CHUNK_BYTES, Chunk, Miss};

use super::*;
use crate::replay::{self, checkpoint, copy, ended, map, measured, sample_of, stack, walked};
use crate::tasks::Follower;

#[derive(Clone, Default)]
struct Taught(Arc<Mutex<Vec<String>>>);

impl RuleStore for Taught {
    fn foresee(&mut self, _: u64, _: u64) -> Result<Option<Miss>, bpf::Error> {
        Ok(None)
    }

    fn name_file(&mut self, file: u64, binary: BinaryNumber) -> Result<(), bpf::Error> {
        self.0.lock().unwrap().push(format!("file {file} is {}", binary.0));
        Ok(())
    }

    fn place_moved_text(&mut self, file: u64, bias: u64) -> Result<(), bpf::Error> {
        self.0.lock().unwrap().push(format!("file {file} lies at {bias:#x}"));
        Ok(())
    }

    fn set_chunk(
        &mut self,
        binary: BinaryNumber,
        index: u32,
        _: Option<&Chunk>,
    ) -> Result<(), bpf::Error> {
        self.0.lock().unwrap().push(format!("chunk {index} of {}", binary.0));
        Ok(())
    }
}

/// The user stack of each sample and wait, and what the kernel was taught.
fn resolve(mut events: Vec<Event>) -> (Vec<(Vec<u64>, End)>, Vec<String>) {
    let taught = Taught::default();
    Follower::new(replay::table(), vec![false], false).follow(&mut events);
    Stacks::new(vec![replay::shape()], Some(Box::new(taught.clone())), Default::default(), false)
        .resolve(&mut events);
    let stacks = events.into_iter().filter_map(|event| match event.kind {
        Kind::Sample(sample) => sample.stack.map(|stack| *stack),
        Kind::Wait(wait) => wait.user.as_deref().cloned(),
        _ => None,
    });
    let address = |frame: &Frame| if let Frame::Native(address) = frame { *address } else { 0 };
    let stacks = stacks.map(|stack| (stack.frames.iter().map(address).collect(), stack.end));
    (stacks.collect(), taught.0.lock().unwrap().clone())
}

#[test]
fn a_walk_goes_on_in_its_copy() {
    let events = vec![
        map(1, 0x1000, "//anon"),
        stack(9, &[0x1010], StackEnd::Copied),
        copy(2, 9, &[0x1020, 0x1030]),
        ended(measured(2, 3, 9)),
        copy(4, 11, &[0x1040, 0x1050]),
        sample_of(4, 1, walked(11, &[0x1010], StackEnd::Copied)),
    ];
    let expected =
        [(vec![0x1010, 0x1020, 0x1030], End::Whole), (vec![0x1010, 0x1040, 0x1050], End::Whole)];
    assert_eq!(resolve(events).0, expected);
}

#[test]
fn a_sample_past_the_limit_is_cut_and_one_at_the_limit_is_whole() {
    let of = |frames: &[u64]| sample_of(1, 1, walked(8, frames, StackEnd::Complete));
    let stacks = resolve(vec![of(&[1, 2, 3, 4, 5]), of(&[1, 2, 3, 4, 5, 6])]).0;
    assert_eq!(stacks, [(vec![1, 2, 3, 4, 5], End::Whole), (vec![1, 2, 3, 4], End::CutAtDepth(5))]);
}

#[test]
fn a_stack_is_kept_while_its_wait_is_open_and_then_forgotten() {
    let mut events = vec![stack(8, &[1], StackEnd::Complete), stack(10, &[2], StackEnd::Complete)];
    events.extend((1..20).map(|second| checkpoint(second, false, &[], &[measured(0, second, 8)])));
    events.extend([8, 10].map(|id| ended(measured(0, 30, id))));
    assert_eq!(resolve(events).0, [(vec![1], End::Whole), (vec![], End::Lost)]);
}

fn miss(time: u64, address: u64, offset: u64, file: u64) -> Event {
    let mut event = copy(time, 2 * time + 1, &[address + 1]);
    if let Kind::Copy(copy, _) = &mut event.kind {
        copy.miss = Some(Miss { address, offset, file, space: 0 });
    }
    event
}

#[test]
fn rules_are_loaded_once_for_a_file_wherever_it_is_mapped() {
    let offset = 3 * CHUNK_BYTES;
    let events = vec![
        map(1, 0x10_0000, "/no/such/library"),
        miss(2, 0x10_0000 + offset, offset, 77),
        map(3, 0x50_0000, "/the/same/by/another/name"),
        miss(4, 0x50_0000 + offset, offset, 77),
        map(5, 0x90_0000, "/memfd:jit"),
        miss(6, 0x90_0000, 0, 78),
    ];
    assert_eq!(resolve(events).1, ["file 77 is 2", "chunk 3 of 2", "file 77 is 2", "file 78 is 1"]);
}

#[test]
fn maps_that_disagree_with_the_kernel_teach_nothing() {
    let events = vec![
        map(1, 0x10_0000, "/no/such/library"),
        miss(2, 0x10_0200, 0x1200, 77),
        miss(3, 0x70_0000, 0, 78),
    ];
    assert_eq!(resolve(events).1, [""; 0]);
}

#[test]
fn moved_text_is_placed_and_other_memory_beside_a_file_is_a_jits() {
    let events = vec![
        map(1, 0x10_0000, "/no/such/library"),
        miss(2, 0x10_0200, 0x10_0200, 77),
        map(3, 0x90_0000, "//anon"),
        miss(4, 0x90_0000, 0x90_0000, 78),
    ];
    let taught = ["file 77 lies at 0x100000", "file 77 is 2", "chunk 1 of 2", "file 78 is 1"];
    assert_eq!(resolve(events).1, taught);
}
