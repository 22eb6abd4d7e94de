//! Numbers distinct values in the order of their first use, as most viewers' formats want them.

use std::hash::Hash;

use hashbrown::{Equivalent, HashMap};

pub(crate) struct Table<T> {
    indexes: HashMap<T, u32>,
    values: Vec<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { indexes: HashMap::new(), values: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    pub fn index(&mut self, value: T) -> u32 {
        *self.indexes.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }

    /// Like [`Table::index`], but copies `value` only when it is new.
    pub fn index_of<V>(&mut self, value: &V) -> u32
    where
        V: ToOwned<Owned = T> + Equivalent<T> + Hash + ?Sized,
    {
        self.indexes.get(value).copied().unwrap_or_else(|| self.index(value.to_owned()))
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}
