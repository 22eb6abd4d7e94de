//! Turns hints into frames, and remembers them so that they outlive the code and the process.

use std::hash::Hash;
use std::sync::Arc;

use dwell_format::notes::{Place, RuntimeFrame};
use hashbrown::HashMap;

use super::code::Compiled;
use super::layout::Layout;
use super::methods::{Body, Method};
use super::note::Note;
use super::peek::Peek;

const RUNTIME: &str = "[Java]";
/// What has not been used is forgotten once so many others have been.
const MOST_RECENT: usize = 1 << 15;

#[derive(Default)]
pub struct Names {
    frames: Recent<Note, Arc<RuntimeFrame>>,
    /// By address and fingerprint.
    methods: Recent<(u64, u32), Arc<Method>>,
    /// By number, each with the methods of its scopes so far. They are large, so they last an epoch.
    compilations: Recent<u32, (Compiled, HashMap<u32, Arc<Method>>)>,
}

/// A frame for what has no name.
pub fn label(text: &str) -> Arc<RuntimeFrame> {
    RuntimeFrame::new(RUNTIME, Place::label(text), Vec::new()).into()
}

impl Names {
    pub fn frame(
        &mut self,
        memory: &impl Peek,
        layout: &Layout,
        note: Note,
    ) -> Option<Arc<RuntimeFrame>> {
        let Self { frames, methods, compilations } = self;
        let mut method = |address, fingerprint| {
            let read = || Method::read(memory, layout, address, fingerprint).map(Arc::new);
            methods.get_or_read((address, fingerprint), read).cloned()
        };
        let places = || match note {
            Note::Interpreted { method: address, fingerprint, bytecode } => {
                Some(vec![method(address, fingerprint)?.place(bytecode.into())])
            }
            Note::Compiled { address, number, is_call } => {
                let read =
                    || Some((Compiled::read(memory, layout, address, number)?, HashMap::new()));
                let (compiled, known) = compilations.get_or_read(number, read)?;
                let scopes = compiled.scopes(layout, address, is_call)?;
                let mut new = Vec::new();
                for scope in scopes.iter().filter(|scope| !known.contains_key(&scope.method)) {
                    let address = compiled.method(memory, *scope)?;
                    let body = Body::of(memory, &layout.shape, address)?;
                    new.push((
                        scope.method,
                        method(address, body.fingerprint(memory, &layout.shape)?)?,
                    ));
                }
                if !new.is_empty() && !compiled.is_alive(memory, layout) {
                    return None;
                }
                known.extend(new);
                Some(scopes.iter().rev().map(|it| known[&it.method].place(it.bytecode)).collect())
            }
            Note::BetweenMethods => Some(vec![Place::label("[interpreter]")]),
            Note::Stub { name } => Some(vec![Place::label(&format!("[{}]", memory.text(name)?))]),
            Note::Unknown => None,
        };
        let read = || {
            let mut inlined = { places }()?;
            Some(RuntimeFrame::new(RUNTIME, inlined.pop()?, inlined).into())
        };
        frames.get_or_read(note, read).cloned()
    }

    pub fn begin_epoch(&mut self) {
        self.compilations.age();
    }
}

/// A cache that keeps what was used since it last aged, and in the spell before.
struct Recent<K, V> {
    new: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { new: HashMap::new(), old: HashMap::new() }
    }
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    fn get_or_read(&mut self, key: K, read: impl FnOnce() -> Option<V>) -> Option<&mut V> {
        if !self.new.contains_key(&key) {
            let value = self.old.remove(&key).or_else(read)?;
            if self.new.len() == MOST_RECENT {
                self.age();
            }
            self.new.insert(key, value);
        }
        self.new.get_mut(&key)
    }

    fn age(&mut self) {
        self.old = std::mem::take(&mut self.new);
    }
}
