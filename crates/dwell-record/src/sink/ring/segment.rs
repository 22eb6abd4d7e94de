//! A stretch of the stream, packed to stay in memory for a while.
//!
//! It is not encoded as in a file, because what a file holds of a wait, a stack or a loss depends
//! on where that file begins.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use dwell_kernel::tracer::{self, StackId, State, Wake};
use hashbrown::HashMap;

use crate::plan::Shape;
use crate::sink::encode::Chains;
use crate::stream::{Event, Fields, Kind, Loss, Recorded, Reporter, Sample, Stack, Wait};

/// A guess at what the allocator and a table add to a small value.
const OVERHEAD: usize = 32;

enum Entry {
    /// Its record, less the stack, is the next `length` bytes of the records.
    Sample {
        time: u64,
        period: u64,
        event: u32,
        length: u16,
        stack: Option<Arc<Stack>>,
    },
    Other {
        time: u64,
        descriptor: u64,
        length: u16,
    },
    Wait {
        role: Role,
        form: u32,
        end: u64,
        duration: u64,
        runnable: u64,
    },
    Fact(Box<Event>),
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Alone,
    Total,
    Edge,
}

#[derive(Default)]
pub struct Segment {
    pub begin: u64,
    /// Whether no later segment has a total of its time.
    pub ends_at_checkpoint: bool,
    entries: Vec<Entry>,
    records: Arc<Vec<u8>>,
    /// What like waits have in common: all but their times.
    forms: Vec<Wait>,
    /// Without the stacks, which the pool counts.
    pub bytes: usize,
}

impl Segment {
    /// The events that a later file may have to restate.
    pub fn facts(&self) -> impl Iterator<Item = &Event> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Fact(event) => Some(&**event),
            _ => None,
        })
    }

    /// Samples come as records in their stored shape.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let mut offset = 0;
        let mut recorded = move |length: u16| {
            offset += u32::from(length);
            Recorded { buffer: self.records.clone(), range: offset - u32::from(length)..offset }
        };
        self.entries.iter().filter_map(move |entry| match *entry {
            Entry::Sample { time, period, event, length, ref stack } => {
                let (reporter, fields) = (Reporter::default(), Fields::Recorded(recorded(length)));
                let stack = stack.as_deref().cloned().map(Box::new);
                Some(
                    Kind::Sample(Sample { event, reporter, period, fields, space: None, stack })
                        .at(time),
                )
            }
            Entry::Other { time, descriptor, length } => {
                let reporter = Reporter { descriptor, ..Reporter::default() };
                Some(Kind::Other(reporter, recorded(length)).at(time))
            }
            Entry::Wait { role, form, end, duration, runnable } => {
                let mut wait = Box::new(self.forms[form as usize].clone());
                let begin = if role == Role::Total { wait.measured.begin } else { end - duration };
                wait.measured = tracer::Wait { begin, end, duration, runnable, ..wait.measured };
                Some(match role {
                    Role::Edge => Kind::Edge(wait).at(end),
                    _ => Kind::Waited { wait, is_total: role == Role::Total }.at(end),
                })
            }
            Entry::Fact(ref event) => Some(copy_of_fact(&event.kind)?.0.at(event.time)),
        })
    }
}

/// With the bytes that it holds. `None` for an event that is packed, or that no snapshot needs.
fn copy_of_fact(kind: &Kind) -> Option<(Kind, usize)> {
    Some(match kind {
        Kind::Task(task) => {
            let path = if let dwell_tasks::Change::Map(map) = &task.1 { map.path.len() } else { 0 };
            (Kind::Task(task.clone()), size_of_val(&**task) + path + 2 * OVERHEAD)
        }
        Kind::Notes(notes) => (Kind::Notes(notes.clone()), notes.len()),
        Kind::CommandLine(line) => {
            (Kind::CommandLine(line.clone()), line.words.len() + 2 * OVERHEAD)
        }
        Kind::Target(target) => (Kind::Target(*target), 0),
        Kind::Loss(loss) => (Kind::Loss(loss.clone()), size_of::<Loss>()),
        _ => return None,
    })
}

/// One copy of each stack, for all segments.
#[derive(Default)]
pub struct Pool {
    /// With the number of the latest segment that uses it.
    stacks: HashMap<Arc<Stack>, u64>,
    current: u64,
    oldest: u64,
    pub bytes: usize,
}

impl Pool {
    fn share(&mut self, stack: &Stack) -> Arc<Stack> {
        if let Some((shared, user)) = self.stacks.get_key_value_mut(stack) {
            *user = self.current;
            return shared.clone();
        }
        let shared = Arc::new(stack.clone());
        self.bytes += Self::size(stack);
        self.stacks.insert(shared.clone(), self.current);
        shared
    }

    /// Call it for each segment that is dropped, in their order.
    pub fn release_oldest(&mut self) {
        let unused = self.stacks.extract_if(|_, user| *user == self.oldest);
        self.bytes -= unused.map(|(stack, _)| Self::size(&stack)).sum::<usize>();
        self.oldest += 1;
    }

    fn size(stack: &Stack) -> usize {
        size_of::<Stack>() + size_of_val(&stack.frames[..]) + 3 * OVERHEAD
    }
}

/// Tells most forms apart. The rest differ in a field that seldom changes.
type FormKey = (u32, State, u32, [u64; 3], Discriminant<Wake>, u32);

/// Fills one segment after another.
#[derive(Default)]
pub struct Packer {
    pub pool: Pool,
    segment: Segment,
    records: Vec<u8>,
    forms: HashMap<FormKey, u32>,
    chains: Chains,
}

impl Packer {
    pub fn new(begin: u64) -> Self {
        Self { segment: Segment { begin, ..Segment::default() }, ..Self::default() }
    }

    pub fn begin(&self) -> u64 {
        self.segment.begin
    }

    /// Of the segment that is being filled.
    pub fn bytes(&self) -> usize {
        let Segment { entries, forms, bytes, .. } = &self.segment;
        bytes + size_of_val(&entries[..]) + size_of_val(&forms[..]) + self.records.len()
    }

    pub fn add(&mut self, Event { time, kind }: Event, shapes: &[(dwell_format::Event, Shape)]) {
        let before = self.records.len();
        let entry = match kind {
            Kind::Sample(mut sample) => {
                let stack = sample.stack.as_deref_mut().map(std::mem::take);
                self.chains.sample(&sample, &shapes[sample.event as usize].1, &mut self.records);
                let (period, event) = (sample.period, sample.event);
                let Ok(length @ 1..) = u16::try_from(self.records.len() - before) else {
                    return self.records.truncate(before);
                };
                let stack = stack.map(|stack| self.pool.share(&stack));
                Entry::Sample { time, period, event, length, stack }
            }
            Kind::Other(Reporter { descriptor, .. }, recorded) => {
                self.records.extend_from_slice(recorded.record().bytes);
                Entry::Other { time, descriptor, length: recorded.range.len() as u16 }
            }
            Kind::Waited { wait, is_total: true } => self.pack_wait(*wait, Role::Total),
            Kind::Waited { wait, is_total: false } => self.pack_wait(*wait, Role::Alone),
            Kind::Edge(wait) => self.pack_wait(*wait, Role::Edge),
            other => {
                let Some((kind, bytes)) = copy_of_fact(&other) else { return };
                self.segment.bytes += size_of::<Event>() + bytes + 2 * OVERHEAD;
                Entry::Fact(kind.at(time).into())
            }
        };
        self.segment.entries.push(entry);
    }

    fn pack_wait(&mut self, mut wait: Wait, role: Role) -> Entry {
        let tracer::Wait { begin, end, duration, runnable, serial, state, cpu, wake, .. } =
            wait.measured;
        let (user_stack, kernel_stack) = (StackId::EMPTY, StackId::EMPTY);
        wait.measured = tracer::Wait {
            begin: if role == Role::Total { begin } else { 0 },
            end: 0,
            duration: 0,
            runnable: 0,
            user_stack,
            kernel_stack,
            ..wait.measured
        };
        let waker = match wake {
            Wake::Thread { tid, .. } | Wake::Outsider { tid, .. } => tid,
            _ => 0,
        };
        let stacks = [&wait.user, &wait.kernel, &wait.waker];
        let stacks = stacks.map(|stack| stack.as_ref().map_or(0, |stack| stack.key));
        let key = (serial, state, cpu, stacks, discriminant(&wake), waker);
        let forms = &mut self.segment.forms;
        let is_it =
            |form: &u32| wait.object.is_none() && forms[*form as usize].measured == wait.measured;
        let form = self.forms.get(&key).copied().filter(is_it).unwrap_or_else(|| {
            for stack in [&mut wait.user, &mut wait.kernel, &mut wait.waker].into_iter().flatten() {
                *stack = self.pool.share(stack);
            }
            let form = forms.len() as u32;
            if role != Role::Total && wait.object.is_none() {
                self.forms.insert(key, form);
            }
            forms.push(wait);
            form
        });
        Entry::Wait { role, form, end, duration, runnable }
    }

    /// Ends the segment at `end`, where the next one begins.
    pub fn seal(&mut self, end: u64, ends_at_checkpoint: bool) -> Segment {
        let bytes = self.bytes() + size_of::<Segment>() + 4 * OVERHEAD;
        let next = Segment { begin: end, ..Segment::default() };
        let mut sealed = std::mem::replace(&mut self.segment, next);
        sealed.entries.shrink_to_fit();
        sealed.forms.shrink_to_fit();
        let records = Arc::new(self.records.clone());
        self.records.clear();
        self.forms.clear();
        self.pool.current += 1;
        Segment { ends_at_checkpoint, records, bytes, ..sealed }
    }
}
