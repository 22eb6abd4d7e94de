//! Tables that give equal values one number, from any thread.

use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::FrameId;
use crate::pipeline::lock;

const SHARDS: usize = 64;

/// Uses other bits of the hash than the table does.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

/// Values numbered densely, each with something made once beside it.
pub struct Interner<Key, Value> {
    hasher: DefaultHashBuilder,
    shards: [Mutex<HashTable<u32>>; SHARDS],
    pub(crate) entries: boxcar::Vec<(Key, Value)>,
}

impl<Key, Value> Default for Interner<Key, Value> {
    fn default() -> Self {
        let shards = std::array::from_fn(|_| Mutex::default());
        Self { hasher: DefaultHashBuilder::default(), shards, entries: boxcar::Vec::new() }
    }
}

impl<Key: Hash + Eq, Value> Interner<Key, Value> {
    pub fn intern(&self, key: Key, value: impl FnOnce() -> Value) -> u32 {
        let hash = self.hasher.hash_one(&key);
        let stored = |&number: &u32| &self.entries[number as usize].0;
        let mut shard = lock(&self.shards[shard_of(hash)]);
        if let Some(&number) = shard.find(hash, |number| *stored(number) == key) {
            return number;
        }
        let number = self.entries.push((key, value())) as u32;
        shard.insert_unique(hash, number, |number| self.hasher.hash_one(stored(number)));
        number
    }

    pub fn key(&self, number: u32) -> &Key {
        &self.entries[number as usize].0
    }
}

/// Stacks, stored end to end.
pub(crate) struct StackTable {
    hasher: DefaultHashBuilder,
    shards: [Mutex<StackShard>; SHARDS],
}

#[derive(Default)]
struct StackShard {
    /// Each stack's hash and number: growing the table need not read the stacks.
    table: HashTable<(u64, u32)>,
    stacks: Stacks,
}

#[derive(Debug, Default)]
pub(crate) struct Stacks {
    pub frames: Vec<FrameId>,
    pub ends: Vec<usize>,
}

impl Stacks {
    /// Stack N is frame N alone.
    pub fn of_single_frames(count: usize) -> Self {
        Self { frames: (0..count as u32).map(FrameId).collect(), ends: (1..=count).collect() }
    }

    pub fn get(&self, index: usize) -> &[FrameId] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.frames[start..self.ends[index]]
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn push(&mut self, stack: &[FrameId]) {
        self.frames.extend(stack);
        self.ends.push(self.frames.len());
    }
}

impl Default for StackTable {
    fn default() -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            shards: std::array::from_fn(|_| Mutex::default()),
        }
    }
}

/// A shard, and a stack in it.
pub(crate) type StackPlace = (u8, u32);

impl StackTable {
    pub fn intern(&self, stack: &[FrameId]) -> StackPlace {
        let hash = self.hasher.hash_one(stack);
        let shard = shard_of(hash);
        let StackShard { table, stacks } = &mut *lock(&self.shards[shard]);
        let is_equal =
            |&(other, number): &(u64, u32)| other == hash && stacks.get(number as usize) == stack;
        let number = table.find(hash, is_equal).map(|found| found.1).unwrap_or_else(|| {
            let number = stacks.len() as u32;
            stacks.push(stack);
            table.insert_unique(hash, (hash, number), |entry| entry.0);
            number
        });
        (shard as u8, number)
    }

    pub fn into_shards(self) -> Vec<Stacks> {
        let take = |shard| {
            let mut stacks = std::mem::take(&mut lock::<StackShard>(shard).stacks);
            // Spare room in a huge page takes memory, though it was never touched.
            stacks.frames.shrink_to_fit();
            stacks
        };
        self.shards.iter().map(take).collect()
    }
}
