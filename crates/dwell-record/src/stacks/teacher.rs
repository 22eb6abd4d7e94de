//! Loads into the kernel the rules that its walker lacked.

use std::collections::VecDeque;

use dwell_kernel::bpf;
use dwell_kernel::tracer::{
    BinaryNumber, CHUNK_BYTES, Chunk, GoSwitch, MOST_CHUNKS, Mark, Miss, Return, Rule, Rules,
};
use dwell_symbols::{
    AddressSpace, Base, Basis, Binary, Landing, Machine, SimpleRule, Source, StackSwitch,
    SwitchKind, Unwinder,
};
use dwell_tasks::Space;
use hashbrown::{HashMap, HashSet};

/// Past this many, all numbers are forgotten, and new ones are given as the walker asks.
const MOST_BINARIES: usize = 1 << 12;

/// Where rules go: the only flow upstream.
pub trait RuleStore: Send {
    fn foresee(&mut self, space: u64, address: u64) -> Result<Option<Miss>, bpf::Error>;
    fn name_file(&mut self, file: u64, binary: BinaryNumber) -> Result<(), bpf::Error>;
    fn place_moved_text(&mut self, file: u64, bias: u64) -> Result<(), bpf::Error>;
    fn set_chunk(
        &mut self,
        binary: BinaryNumber,
        index: u32,
        chunk: Option<&Chunk>,
    ) -> Result<(), bpf::Error>;
}

impl RuleStore for Rules {
    fn foresee(&mut self, space: u64, address: u64) -> Result<Option<Miss>, bpf::Error> {
        Rules::foresee(self, space, address)
    }

    fn name_file(&mut self, file: u64, binary: BinaryNumber) -> Result<(), bpf::Error> {
        Rules::name_file(self, file, binary)
    }

    fn place_moved_text(&mut self, file: u64, bias: u64) -> Result<(), bpf::Error> {
        Rules::place_moved_text(self, file, bias)
    }

    fn set_chunk(
        &mut self,
        binary: BinaryNumber,
        index: u32,
        chunk: Option<&Chunk>,
    ) -> Result<(), bpf::Error> {
        Rules::set_chunk(self, binary, index, chunk)
    }
}

pub struct Teacher {
    store: Box<dyn RuleStore>,
    /// A file keeps its number, though we may come to know it as more than one binary.
    by_file: HashMap<u64, BinaryNumber>,
    by_serial: HashMap<u64, BinaryNumber>,
    /// For the binaries whose file is not known, the space in which we last asked for it.
    asked_in: HashMap<u64, u64>,
    numbered: u32,
    loaded: HashSet<(BinaryNumber, u32)>,
    oldest_first: VecDeque<(BinaryNumber, u32)>,
}

impl Teacher {
    pub fn new(store: Box<dyn RuleStore>) -> Self {
        let (by_file, by_serial, asked_in, loaded, oldest_first) = Default::default();
        Self { store, by_file, by_serial, asked_in, numbered: 0, loaded, oldest_first }
    }

    /// Answers a miss, and those that the walk would have next, at the addresses of `callers`.
    pub fn teach(
        &mut self,
        miss: Miss,
        callers: impl Iterator<Item = u64>,
        space: &Space,
        unwinder: &mut Unwinder,
        mark: &mut impl FnMut(&Binary) -> Option<Mark>,
    ) -> Result<(), bpf::Error> {
        if self.by_file.len().max(self.by_serial.len()) >= MOST_BINARIES {
            self.by_file.clear();
            self.by_serial.clear();
            self.asked_in.clear();
        }
        if !self.name_file(miss, space, mark)? {
            return Ok(());
        }
        for address in [miss.address].into_iter().chain(callers) {
            let Some((binary, offset)) = space.find(address).filter(|_| !is_jit(space, address))
            else {
                continue;
            };
            // Asking takes a pass over all tasks, so we ask only where the answer may be new.
            let serial = binary.serial();
            let is_unnamed =
                !self.by_serial.contains_key(&serial) || self.asked_in.contains_key(&serial);
            if is_unnamed
                && self.asked_in.insert(serial, miss.space) != Some(miss.space)
                && let Some(next) = self.store.foresee(miss.space, address)?
            {
                self.name_file(next, space, mark)?;
            }
            let number = self.number(binary, mark(binary));
            self.load(binary, number, offset, unwinder)?;
        }
        Ok(())
    }

    /// Tells the kernel which binary its file is, and says whether we know.
    fn name_file(
        &mut self,
        miss: Miss,
        space: &Space,
        mark: &mut impl FnMut(&Binary) -> Option<Mark>,
    ) -> Result<bool, bpf::Error> {
        let number = match space.find(miss.address) {
            // While it has no number, the stacks through its code come here, where the records are.
            Some((binary, _)) if binary.needs_unwind_records() => return Ok(true),
            _ if is_jit(space, miss.address) => BinaryNumber::JIT,
            Some((binary, offset)) if offset == miss.offset || miss.may_be_in_moved_text() => {
                if miss.may_be_in_moved_text() {
                    self.store.place_moved_text(miss.file, miss.address.wrapping_sub(offset))?;
                }
                let number = self
                    .by_file
                    .get(&miss.file)
                    .copied()
                    .unwrap_or_else(|| self.number(binary, mark(binary)));
                self.by_file.insert(miss.file, number);
                self.by_serial.insert(binary.serial(), number);
                self.asked_in.remove(&binary.serial());
                number
            }
            // We disagree with the kernel, so our maps are stale, and would teach every process wrong.
            _ => return Ok(false),
        };
        self.store.name_file(miss.file, number).map(|()| true)
    }

    fn number(&mut self, binary: &Binary, mark: Option<Mark>) -> BinaryNumber {
        *self.by_serial.entry(binary.serial()).or_insert_with(|| {
            self.numbered = self.numbered.wrapping_add(1);
            BinaryNumber::new(self.numbered.wrapping_sub(1), mark)
        })
    }

    fn load(
        &mut self,
        binary: &Binary,
        number: BinaryNumber,
        offset: u64,
        unwinder: &mut Unwinder,
    ) -> Result<(), bpf::Error> {
        let index = (offset / CHUNK_BYTES) as u32;
        if !self.loaded.insert((number, index)) {
            return Ok(());
        }
        if self.oldest_first.len() == MOST_CHUNKS
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.loaded.remove(&oldest);
            self.store.set_chunk(oldest.0, oldest.1, None)?;
        }
        self.oldest_first.push_back((number, index));
        self.store.set_chunk(number, index, Some(&chunk_of(binary, index, unwinder)))
    }
}

fn is_jit(space: &Space, address: u64) -> bool {
    let source = space.map_at(address).and_then(|map| map.image.source.as_ref());
    matches!(source, Some(Source::JitMap { .. } | Source::JitDump { .. }))
}

/// The rules for the code at `index` times [`CHUNK_BYTES`] in a binary.
pub fn chunk_of(binary: &Binary, index: u32, unwinder: &mut Unwinder) -> Chunk {
    let start = u64::from(index) * CHUNK_BYTES;
    let Some(host) = Machine::HOST else { return Chunk::new([]) };
    let (runs, landings) = unwinder.simple_rules(binary, start..start + CHUNK_BYTES, host);
    let returns = landings.into_iter().map(kernel_return);
    let runs = runs
        .iter()
        .map(|&(length, rule, basis)| (length, kernel_rule(rule), basis == Basis::Guess));
    Chunk::new(runs).with_returns(returns)
}

fn kernel_return(landing: Landing) -> Return {
    match landing {
        Landing::Call => Return::ToCall,
        Landing::DirectCall => Return::ToDirectCall,
        Landing::Trampoline => Return::ToTrampoline,
        Landing::Nothing => Return::Never,
    }
}

fn kernel_rule(rule: SimpleRule) -> Rule {
    match rule {
        SimpleRule::Offsets { base, cfa, return_address, frame_pointer } => Rule::Offsets {
            from_fp: base == Base::FramePointer,
            cfa,
            return_address,
            fp: frame_pointer,
        },
        SimpleRule::FramePointer => Rule::FramePointer,
        SimpleRule::Signal { pc, sp, fp } => Rule::Signal { pc, sp, fp },
        SimpleRule::Switch(StackSwitch { kind, frame_bytes }) => {
            let kind = match kind {
                SwitchKind::SystemStack => GoSwitch::SystemStack,
                SwitchKind::GrowsStack => GoSwitch::GrowsStack,
                SwitchKind::CallsC(offset) => GoSwitch::CallsC(offset),
                SwitchKind::KeepsFramePointer => GoSwitch::KeepsFramePointer,
            };
            Rule::Switch { kind, frame_bytes }
        }
        SimpleRule::Outermost => Rule::Outermost,
        SimpleRule::Inexpressible => Rule::NeedsCopy,
    }
}
